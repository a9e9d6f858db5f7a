"""Both towers of the image-text models, their regions and their tokens, beside transformers'."""

# ruff: noqa: RUF001

import random
from itertools import pairwise, product

import numpy as np
import pytest
import torch
import transformers
from oracles.test_models import cosines, relative_error
from PIL import Image
from support.pictures import SAMPLES
from support.programs import Ndpipe, probe
from support.siglip import TOKENS, siglip_tensors, tokenizer_file, write_siglip

TOLERANCE = 1e-4

# The published models' proportions, with one or two heads and blocks. Each has the image tower's
# width, heads and hidden width, its input and patch size, and how many regions a side it gets.
SHAPES = {
    "base-patch16-224": ((64, 1, 256), (224, 16), 7, {}),
    "base-patch32-256": ((64, 1, 256), (256, 32), 4, {}),
    "base-patch16-512": ((64, 1, 256), (512, 16), 16, {}),
    "so400m-patch14-384": ((144, 2, 4304), (384, 14), 13, {}),
    "so400m-patch14-224": ((144, 2, 4304), (224, 14), 8, {"max_position_embeddings": 16}),
    "giant-opt-patch16-256": ((192, 2, 768), (256, 16), 8, {"hidden_size": 144}),
    # At their full widths they have room only for fewer and larger regions.
    "large, full width": ((1024, 16, 64), (32, 2), 5, {"hidden_size": 64}),
    "so400m, full width": ((1152, 16, 64), (55, 2), 5, {"hidden_size": 64}),
    "giant-opt, full width": ((1536, 16, 64), (32, 2), 4, {"hidden_size": 64}),
}

SCRIPTS = [
    "a dog on the beach birthday children's Straße Größe café niño İstanbul ılık phở cafe\u0301",
    "собака на пляже день рождения торт Ёлка снег їжак ґанок дети",
    "σκύλος στην παραλία γενέθλια ο δρόμος της θάλασσας ήλιος παιδιά σ’αγαπώ",
    "كلب على الشاطئ عيد ميلاد كَعْكَة أطفال ثلج می\u200cخواهم ٢٠٢٤",
    "כלב על החוף יום הולדת עוגה שָׁלוֹם ילדים שלג",
    "समुद्र तट पर कुत्ता जन्मदिन का केक बच्चे बर्फ़ पहाड़ २०२४",
    "สุนัข บนชายหาด เค้กวันเกิด เด็ก น้ำตก หิมะ ภูเขา",
    "海滩上的狗 生日蛋糕 孩子 雪山 夕陽 廚房 𠮷野家",
    "ねこ と いぬ ケーキ さくら ｶﾒﾗ がっこう コーヒー おまつり",
    "해변의 강아지 생일 케이크 아이들 눈 덮인 산 ㅋㅋ",
]
EXTRAS = "2024 3.14 1,000 ½ ① ＡＢＣ ﬁ ™ € 50% #7 a_b <b> 🐶 🎂 👍🏽 👨\u200d👩\u200d👧 🇯🇵 ❤\ufe0f"
PUNCTUATION = ["", "", "", "", *",.!?:;'\"()-/&…’«。、؟।"]
SPACES = [*" " * 12, "", "  ", "   ", *"\t\n\u0085\u00a0\u2003\u2009\u200b\u2028\u202f\u3000"]


def make_strings(count):
    """As many in each script, with a few words of the others."""
    choose = random.Random(0)
    scripts = [script.split() for script in SCRIPTS]
    for index in range(count):
        words = choose.choices(scripts[index % len(scripts)], k=choose.randint(1, 5))
        words += choose.choices(choose.choice([EXTRAS.split(), *scripts]), k=choose.randint(0, 1))
        words += choose.choices(EXTRAS.split(), k=choose.randint(0, 1))
        choose.shuffle(words)
        yield choose.choice(["", "", "", *SPACES[-4:], " "]) + "".join(
            choose.choice([str, str, str.upper, str.title])(word)
            + choose.choice(PUNCTUATION)
            + choose.choice(SPACES)
            for word in words
        )


def run_on_texts(what, model, texts):
    given = "".join(f"{text}\0" for text in texts).encode()
    return probe(what, model, data=given).reshape(len(texts), -1)


@torch.inference_mode()
def image_errors(path, model, pixels, side, backend="cpu"):
    """Of the whole photo's features, and of the regions', which divide the grid of patches."""
    tower = model.vision_model(pixels)
    size = round(tower.last_hidden_state.shape[1] ** 0.5)
    grid = tower.last_hidden_state.unflatten(1, (size, size))
    spans = [slice(*ends) for ends in pairwise(np.arange(side + 1) * size // side)]
    windows = [grid[:, rows, columns].flatten(1, 2) for rows, columns in product(spans, spans)]
    regions = torch.stack([model.vision_model.head(window) for window in windows], dim=1)

    ours = probe(backend, path, "patch_embed", "whole", data=pixels.permute(0, 2, 3, 1))
    ours = ours.reshape(len(pixels), 1 + side * side, -1)
    return (
        relative_error(ours[:, 0], tower.pooler_output.numpy()),
        relative_error(ours[:, 1:], regions.flatten(0, 1).numpy()),
    )


@torch.inference_mode()
def text_error(path, model, texts):
    ids = torch.tensor(run_on_texts("tokens", path, texts)).long()
    expected = model.text_model(ids).pooler_output.numpy()
    return relative_error(run_on_texts("text", path, texts), expected)


def assert_towers_match(path, side, backend="cpu"):
    model = transformers.SiglipModel.from_pretrained(path, dtype=torch.float32).eval()
    size = model.config.vision_config.image_size
    pixels = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    assert max(image_errors(path, model, pixels, side, backend)) < TOLERANCE
    assert text_error(path, model, ["red", "A lazy fox", "猫 🐈"]) < TOLERANCE


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_tiny_model(backend, tmp_path):
    assert_towers_match(write_siglip(tmp_path, siglip_tensors()), 2, backend)


def write_shaped(folder, name, kind=torch.float32):
    """In shards, as transformers writes the large ones."""
    (width, heads, hidden), (size, patch), _, text = SHAPES[name]
    tower = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": hidden}
    tower["num_hidden_layers"] = 2 if width < 1000 else 1
    ids = {"vocab_size": TOKENS, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = transformers.SiglipConfig(
        vision_config=tower | {"image_size": size, "patch_size": patch},
        text_config=tower | ids | {"projection_size": width} | text,
    )
    torch.manual_seed(0)
    model = transformers.SiglipModel(config)
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:  # ones and zeros would hide mistakes
            tensor += torch.randn_like(tensor) / 5
    model.vision_model.head.probe.data.normal_()
    model.to(kind).save_pretrained(folder, max_shard_size="200KB")
    transformers.SiglipImageProcessor(size={"height": size, "width": size}).save_pretrained(folder)
    (folder / "tokenizer.model").write_bytes(tokenizer_file())
    assert len(list(folder.glob("*.safetensors"))) > 1
    return folder


QUICK = ("so400m-patch14-384", "so400m-patch14-224", "giant-opt-patch16-256")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.long) for name in SHAPES]
)
def test_the_shapes_of_both_families(name, tmp_path):
    assert_towers_match(write_shaped(tmp_path, name), SHAPES[name][2])


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16], ids=str)
def test_weights_in_16_bits(kind, tmp_path):
    assert_towers_match(write_shaped(tmp_path, "base-patch32-256", kind), 4)


@pytest.fixture(
    scope="module",
    params=[
        "google/siglip2-base-patch16-224",
        pytest.param("google/siglip-base-patch16-224", marks=pytest.mark.long),
    ],
)
def real(request, tmp_path_factory):
    Ndpipe(tmp_path_factory.mktemp("pull"))("model", "pull", request.param)
    return request.param


def test_the_towers_of_a_real_model(real, tmp_path, figure):
    model = transformers.SiglipModel.from_pretrained(real).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(real)
    paths = [tmp_path / "0.jpg", tmp_path / "1.jpg"]
    for path, sample in zip(paths, sorted(SAMPLES.iterdir()), strict=False):
        Image.open(sample).resize((400, 300)).save(path, quality=95)
    pixels = processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values
    ours = torch.tensor(np.stack([probe("pixels", real, "default", path) for path in paths]))
    ours = ours.reshape(2, 224, 224, 3).permute(0, 3, 1, 2)

    whole, regions = image_errors(real, model, pixels, 7)
    text = text_error(real, model, ["a dog on the beach", "Geburtstagskuchen", "雪山 🏔"])
    with torch.inference_mode():
        features = [model.vision_model(x).pooler_output.numpy() for x in (ours, pixels)]
    likeness = cosines(*features).min()
    figure(
        f"{real}: relative errors: photos {whole:.1e}, regions {regions:.1e}, texts {text:.1e}; "
        f"from files, a cosine of {likeness:.5f}"
    )
    assert max(whole, regions, text) < TOLERANCE
    assert likeness > 0.999


def test_the_tokens_of_a_real_model(real, figure):
    """SigLIP 2 learned from lower case, but its files leave that step to the caller."""
    texts = list(make_strings(2500))
    tokenizer = transformers.AutoTokenizer.from_pretrained(real)
    given = [text.lower() for text in texts] if "siglip2" in real else texts
    expected = tokenizer(given, padding="max_length", max_length=64).input_ids
    fitting = sum(len(ids) == 64 for ids in expected)
    expected = [ids if len(ids) == 64 else [0] * 64 for ids in expected]  # the rest are refused
    ours = run_on_texts("tokens", real, texts).astype(int).tolist()
    assert [text for text, a, b in zip(texts, ours, expected, strict=True) if a != b] == []
    assert fitting >= 2000
    figure(f"{real}: the same token ids for {fitting:,} strings in {len(SCRIPTS)} scripts")
