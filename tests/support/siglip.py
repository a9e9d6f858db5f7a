"""Tiny image-text models in transformers' layout, that need no PyTorch to make."""

import functools
import io
import json

import numpy as np
import sentencepiece
from PIL import Image
from safetensors.numpy import load_file, save_file

SIDE, PATCH, WIDTH, HEADS, TOKENS, TEXT_LENGTH = 32, 8, 32, 2, 320, 64

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "magenta": (255, 0, 255),
    "cyan": (0, 255, 255),
}
TRANSLATIONS = {"rouge": "red", "grün": "green", "青": "blue"}


@functools.cache
def tokenizer_file(tokens=TOKENS):
    """Like SigLIP 2's. Each colour's name is one token, and most other text is spelt out."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog in this photo"]),
        model_writer=file,
        model_type="bpe",
        vocab_size=tokens,
        byte_fallback=True,
        user_defined_symbols=[*COLOURS, *TRANSLATIONS],
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        minloglevel=2,
    )
    return file.getvalue()


def siglip_tensors(
    seed=0, layers=2, width=WIDTH, side=SIDE, patch=PATCH, tokens=TOKENS, text_length=TEXT_LENGTH
):
    random = np.random.default_rng(seed)
    tensors = {"logit_scale": np.array([3.0]), "logit_bias": np.array([-10.0])}

    def add_linear(name, outputs, *inputs):
        tensors[f"{name}.weight"] = random.normal(0, np.prod(inputs) ** -0.5, (outputs, *inputs))
        tensors[f"{name}.bias"] = random.normal(0, 0.1, outputs)

    def add_norm(name):
        tensors[f"{name}.weight"] = random.uniform(0.5, 1.5, width)
        tensors[f"{name}.bias"] = random.normal(0, 0.1, width)

    def add_perceptron(name):
        add_linear(f"{name}.mlp.fc1", 2 * width, width)
        add_linear(f"{name}.mlp.fc2", width, 2 * width)

    for tower, positions in ("vision_model", (side // patch) ** 2), ("text_model", text_length):
        table = random.normal(0, 0.3, (positions, width))
        tensors[f"{tower}.embeddings.position_embedding.weight"] = table
        for block in (f"{tower}.encoder.layers.{i}" for i in range(layers)):
            for part in "q", "k", "v", "out":
                add_linear(f"{block}.self_attn.{part}_proj", width, width)
            add_norm(f"{block}.layer_norm1")
            add_norm(f"{block}.layer_norm2")
            add_perceptron(block)

    add_linear("vision_model.embeddings.patch_embedding", width, 3, patch, patch)
    add_norm("vision_model.post_layernorm")
    pool = "vision_model.head"
    tensors[f"{pool}.probe"] = random.normal(0, 1, (1, 1, width))
    tensors[f"{pool}.attention.in_proj_weight"] = random.normal(0, 0.2, (3 * width, width))
    tensors[f"{pool}.attention.in_proj_bias"] = random.normal(0, 0.1, 3 * width)
    add_linear(f"{pool}.attention.out_proj", width, width)
    add_norm(f"{pool}.layernorm")
    add_perceptron(pool)

    tensors["text_model.embeddings.token_embedding.weight"] = random.normal(0, 1, (tokens, width))
    add_norm("text_model.final_layer_norm")
    add_linear("text_model.head", width, width)
    return tensors


def colour_tensors(seed=0):
    """
    A photo's features are the mean direction of its patches' colours, and a text's that of its
    tokens. A colour's name points as the colour does, and any other token away from all photos.
    """
    random = np.random.default_rng(seed)
    tensors = {
        name: np.full_like(values, "norm" in name and name.endswith(".weight"))
        for name, values in siglip_tensors(layers=1).items()
    }
    # Directions whose values add up to 0, so that a layer norm only scales them.
    basis = np.linalg.qr(np.c_[np.ones(WIDTH), random.normal(size=(WIDTH, WIDTH - 1))])[0].T
    primaries, grey, others = basis[1:4], basis[4], basis[5:]

    patches = "vision_model.embeddings.patch_embedding"
    tensors[f"{patches}.weight"] += primaries.T[:, :, None, None] / PATCH**2
    tensors[f"{patches}.bias"] = 0.2 * grey
    tensors["vision_model.head.attention.in_proj_weight"][2 * WIDTH :] = np.eye(WIDTH)
    attention = "text_model.encoder.layers.0.self_attn"
    for name in "vision_model.head.attention.out_proj", "text_model.head":
        tensors[f"{name}.weight"] = np.eye(WIDTH)
    for name in f"{attention}.v_proj", f"{attention}.out_proj":
        tensors[f"{name}.weight"] = np.eye(WIDTH)

    table = random.normal(size=(TOKENS, len(others))) @ others
    table[:2] = 0  # padding, and the end of the text
    pieces = sentencepiece.SentencePieceProcessor(model_proto=tokenizer_file())
    for word in *COLOURS, *TRANSLATIONS:
        colour = np.array(COLOURS[TRANSLATIONS.get(word, word)])
        table[pieces.piece_to_id(word)] = (colour / 127.5 - 1) @ primaries
    tensors["text_model.embeddings.token_embedding.weight"] = table
    return tensors | {"logit_scale": np.log([20.0]), "logit_bias": np.array([-22.0])}


def write_siglip(folder, tensors=None):
    """By default, the model that knows colours."""
    tensors = colour_tensors() if tensors is None else tensors
    tower = {
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": sum(name.endswith("layer_norm1.bias") for name in tensors) // 2,
    }
    config = {
        "model_type": "siglip",
        "vision_config": tower | {"image_size": SIDE, "patch_size": PATCH},
        "text_config": tower | {"vocab_size": TOKENS, "max_position_embeddings": TEXT_LENGTH},
    }
    preprocessing = {
        "image_processor_type": "SiglipImageProcessor",
        "size": {"height": SIDE, "width": SIDE},
        "resample": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    (folder / "tokenizer.model").write_bytes(tokenizer_file())
    weights = {name: np.ascontiguousarray(values, np.float32) for name, values in tensors.items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def split_into_shards(folder, count=3):
    """Returns the files that take the place of the model's one."""
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    places = {name: files[i * count // len(tensors)] for i, name in enumerate(tensors)}
    for file in files:
        save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return [folder / file for file in files]


def write_colour_photos(folder):
    """One photo of each colour, named for it, and a grey one with red in a corner."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, colour in COLOURS.items():
        Image.new("RGB", (64, 64), colour).save(folder / f"{name}.jpg", quality=95)
    corner = Image.new("RGB", (64, 64), (128, 128, 128))
    corner.paste(COLOURS["red"], (32, 32, 64, 64))
    corner.save(folder / "corner.jpg", quality=95)
    return folder
