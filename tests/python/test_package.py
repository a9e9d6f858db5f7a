"""The Python package against real agents: Dataset, offload, and installing it."""

import os
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager

import ndpipe as package
import pytest
import timm
import torch
import transformers
from PIL import Image
from support.pictures import encode, exif, picture, write
from support.programs import ROOT, Ndpipe
from support.tuning import KINDS, write_striped
from support.web import add_token, serving
from torch.utils.data import DataLoader

SIDE = 32
SETTINGS = {"input_size": (3, SIDE, SIDE), "crop_pct": 0.875, "interpolation": "bicubic"}


def stir(model):
    """So that no two tensors are equal, and no batch norm does nothing."""
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor += torch.rand_like(tensor) * 0.1
    return model.eval()


def timm_model(folder, name, **shape):
    model = stir(timm.create_model(name, num_classes=3, pretrained_cfg_overlay=SETTINGS, **shape))
    folder.mkdir()
    timm.models._hub.save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return model


def transformers_model(folder, kind, config):
    stir(kind(config)).save_pretrained(folder)
    size = f'{{"height": {SIDE}, "width": {SIDE}}}'
    text = f'{{"size": {size}, "crop_size": {size}, "image_mean": 0.5, "image_std": 0.5}}'
    (folder / "preprocessor_config.json").write_text(text)
    return kind.from_pretrained(folder)


def resnet(folder):
    torch.manual_seed(0)
    return timm_model(folder, "resnet18", channels=(16, 16, 32, 32), layers=(1, 2, 1, 1))


TOKENS = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
MODELS = {
    "timm resnet": (resnet, "layer3"),
    "timm vit": (
        lambda folder: timm_model(
            folder, "vit_tiny_patch16_224", img_size=SIDE, embed_dim=64, depth=3, num_heads=1
        ),
        "blocks.2",
    ),
    "transformers resnet": (
        lambda folder: transformers_model(
            folder,
            transformers.ResNetForImageClassification,
            transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[2, 1]),
        ),
        "resnet.encoder.stages.1",
    ),
    "transformers vit": (
        lambda folder: transformers_model(
            folder,
            transformers.ViTForImageClassification,
            transformers.ViTConfig(image_size=SIDE, intermediate_size=64, **TOKENS),
        ),
        "classifier",
    ),
    "transformers dinov2": (
        lambda folder: transformers_model(
            folder, transformers.Dinov2Model, transformers.Dinov2Config(image_size=56, **TOKENS)
        ),
        "encoder.layer.2",
    ),
}


def freeze_before(model, first):
    trains = False
    for name, parameter in model.named_parameters():
        trains |= name.startswith(first)
        parameter.requires_grad_(trains)
    return model


@contextmanager
def store_of(folder, model, numbers, *options, **choices):
    ndpipe = Ndpipe(folder / "state", model)
    ndpipe("teach", "--folders", write_striped(folder / "photos", numbers), "--model", model)
    with serving(ndpipe, folder / "photos", *options, **choices) as web:
        yield package.Store(web.url, web.token, patience=10), web


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """Two stores under ASan with 41 photos between them, four of which both have."""
    root = tmp_path_factory.mktemp("farm")
    model = resnet(root / "model")
    with ExitStack() as stack:
        pairs = [
            stack.enter_context(store_of(root / name, root / "model", numbers, flavour="asan"))
            for name, numbers in (("a", range(30)), ("b", range(26, 41)))
        ]
        yield model, [store for store, _ in pairs], root


def photos_of(dataset):
    return torch.stack([photo for photo, _ in dataset])


def test_the_three_forms_are_the_files_and_what_timm_makes_of_them(farm):
    model, stores, _ = farm
    originals = package.Dataset(stores, "originals", shuffle=False)
    assert (len(originals), originals.classes) == (41, sorted(KINDS))
    for (content, target), example in zip(originals, originals.examples, strict=True):
        with open(example.path, "rb") as file:
            assert content == file.read()
        assert f"/{originals.classes[target]}/" in example.path

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = torch.stack([transform(package.open_image(content)) for content, _ in originals])
    assert (photos_of(package.Dataset(stores, shuffle=False)) - expected).abs().max() < 0.02
    with torch.no_grad():
        theirs = torch.nn.Sequential(*list(model.children())[:6])(expected)
    for _ in ("computed", "cached"):
        ours = photos_of(package.Dataset(stores, after="layer2", shuffle=False))
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()
    assert stores[0].get("model")["blocks"][3]["cached"] == 30


def test_shuffling_follows_the_seed_and_the_epoch_alone(farm):
    def order(stores, epoch=0, **options):
        dataset = package.Dataset(stores, "originals", **options)
        dataset.set_epoch(epoch)
        return [content for content, _ in dataset]

    stores = farm[1]
    assert order(stores) == order(stores[::-1], prefetch=0)
    assert order(stores) != order(stores, epoch=1) != order(stores, seed=1)
    assert sorted(order(stores)) == sorted(order(stores, epoch=1))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_divide_the_photos_and_follow_the_epoch(farm, start):
    dataset = package.Dataset(farm[1], head=None)
    loader = DataLoader(
        dataset, 4, num_workers=2, persistent_workers=True, multiprocessing_context=start
    )
    epochs = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append([int(target) for _, targets in loader for target in targets])
        assert sorted(epochs[-1]) == list(range(41))
    assert epochs[0] != epochs[1]


def test_ranks_get_equal_shares_that_cover_all(farm, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    seen = Counter()
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        dataset = package.Dataset(farm[1], "originals", head=None)
        share = [target for _, target in dataset]
        assert len(share) == len(dataset) == 14
        seen.update(share)
    assert sorted(seen.values()) == [1] * 40 + [2]


def train_as_rank(rank, dataset, folder):
    """As under Lightning or mp.spawn. Rank 1 is an epoch ahead before rank 0 starts."""
    address = f"file://{folder}/group"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    dataset.set_epoch(1)
    torch.distributed.barrier()
    if rank == 0:
        torch.distributed.barrier()
    # Only one has a worker that is not forked, since each takes seconds to start.
    workers = {"num_workers": 1, "multiprocessing_context": "fork" if rank else "spawn"}
    share = [target for _, target in DataLoader(dataset, None, **workers)]
    if rank == 1:
        dataset.set_epoch(2)
        torch.distributed.barrier()
    torch.save((len(dataset), share), folder / str(rank))
    torch.distributed.destroy_process_group()


def test_a_dataset_that_is_made_before_the_ranks_gives_each_its_share(farm, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dataset = package.Dataset(farm[1], head=None)
    torch.multiprocessing.start_processes(
        train_as_rank, (dataset, tmp_path), nprocs=2, start_method="fork"
    )
    for rank in range(2):
        expected = package.Dataset(farm[1], "originals", head=None, rank=rank, world_size=2)
        expected.set_epoch(1)
        assert torch.load(tmp_path / str(rank)) == (21, [target for _, target in expected])


def test_the_environments_rank_is_read_at_each_epoch(farm, monkeypatch):
    dataset = package.Dataset(farm[1], "originals", head=None, shuffle=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="no process group and no .RANK"):
        list(dataset)
    monkeypatch.setenv("RANK", "1")
    assert [target for _, target in dataset] == [*range(1, 41, 2), 0]


def test_a_token_that_may_only_view_trains_but_gets_no_files(farm, tmp_path):
    token = add_token(Ndpipe(farm[2] / "a/state"), "training", "view")
    stores = [package.Store(farm[1][0].url, token), farm[1][1]]
    dataset, _ = package.offload(freeze_before(resnet(tmp_path / "model"), "layer4"), stores)
    assert len(list(dataset)) == 41
    assert dataset.plan.others[0].cuts == ("pixels", "pixels")
    with pytest.raises(package.ScopeError, match="scope 'originals'"):
        list(package.Dataset(stores, "originals"))


def test_choosing_photos_and_the_form_of_targets(farm):
    dataset = package.Dataset(
        farm[1],
        where=lambda x: "/upright/" in x.path,
        multi_label=True,
        transform=lambda x: x.shape,
    )
    assert {(shape, tuple(target.tolist())) for shape, target in dataset} == {
        ((3, SIDE, SIDE), (0, 0, 1))
    }


def test_wrong_use_is_named(farm, monkeypatch):
    model, stores, _ = farm
    monkeypatch.delenv("NDPIPE_TOKEN", raising=False)
    secure = stores[0].url.replace("http:", "https:")
    for kind, message, call in (
        (ValueError, "NDPIPE_TOKEN", lambda: package.Dataset(stores[0].url)),
        (package.StoreError, "token", lambda: package.Dataset(stores[0].url, token="wrong")),
        (ValueError, "no block 'layer9'", lambda: package.Dataset(stores, after="layer9")),
        (package.PhotoError, "head 'pets'", lambda: package.Dataset(stores, head="pets")),
        (ValueError, "classes= lacks", lambda: package.Dataset(stores, classes=["level"])),
        (ValueError, "nothing is frozen", lambda: package.offload(model.requires_grad_(), stores)),
        (ValueError, "number of bytes", lambda: package.offload(model, stores, memory="1G")),
        (package.StoreError, "speak TLS", lambda: package.Dataset(secure, token="any")),
        (TypeError, "not a Linear", lambda: package.offload(torch.nn.Linear(1, 1), stores)),
    ):
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.parametrize("name", MODELS)
def test_the_rest_on_the_dataset_is_the_model_on_the_photos(name, tmp_path):
    make, first = MODELS[name]
    model = freeze_before(make(tmp_path / "model"), first)
    with store_of(tmp_path, tmp_path / "model", range(9)) as (store, _):
        with torch.no_grad():
            whole = model(photos_of(package.Dataset(store)))
        whole = getattr(whole, "logits", getattr(whole, "pooler_output", whole))
        blocks = [block["name"] for block in store.get("model")["blocks"]]
        for cut in (None, "originals", "pixels", blocks[0], blocks[1]):
            dataset, rest = package.offload(model, store, cut=cut)
            assert (rest(photos_of(dataset)) - whole).norm() < 0.01 * whole.norm(), cut
        trained = {id(x) for x in model.parameters() if x.requires_grad}
        assert trained == {id(x) for x in rest.parameters()}
        assert all(x.grad is None for x in model.parameters())


def test_training_the_rest_trains_the_model_wherever_the_front_runs(farm, tmp_path):
    def train(name, **options):
        model = freeze_before(resnet(tmp_path / name), "layer4")
        dataset, rest = package.offload(model, farm[1], **options)
        model.train()
        optimizer = torch.optim.SGD(rest.parameters(), 1e-3)
        for activations, targets in DataLoader(dataset, 8, drop_last=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(rest(activations), targets).backward()
            optimizer.step()
        return model.layer4[0].conv1.weight - farm[0].layer4[0].conv1.weight, dataset.plan

    first, second = (store.url for store in farm[1])
    there, plan = train("there", policy="threshold", threshold=1)
    assert plan.cuts == {first: "layer3.0", second: "layer3.0"}
    mixed, _ = train("mixed", cut={first: "pixels", second: "layer1"})
    assert 0 < (mixed - there).norm() < 0.1 * there.norm()
    text = train("chosen", epochs=3, memory=0)[1].explain()
    assert f"{first} sends the activations after layer3.0" in text
    assert "over 3 epochs within 0 MB" in text


def test_other_weights_or_another_use_of_them_are_refused(farm, tmp_path):
    model = freeze_before(resnet(tmp_path / "a"), "layer4")
    model.layer4[0].conv1.weight.data += 1
    package.offload(model, farm[1], cut="pixels")
    model.layer2[1].bn2.running_var[3] += 1e-6
    with pytest.raises(package.MismatchError, match=r"layer2\.1\.bn2\.running_var"):
        package.offload(model, farm[1])

    model = freeze_before(resnet(tmp_path / "b"), "layer4")
    model.act1 = torch.nn.Tanh()
    with pytest.raises(package.MismatchError, match="configured otherwise"):
        package.offload(model, farm[1])

    with store_of(tmp_path, tmp_path / "b", range(3), "--fit", "pad") as (odd, _):
        with pytest.raises(package.MismatchError, match="other weights or preprocessing"):
            package.Dataset([farm[1][0], odd])
        assert len(list(package.Dataset([farm[1][0], odd], "originals"))) == 30


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
def test_the_client_decodes_as_the_stores_do(fit, tmp_path):
    model = freeze_before(resnet(tmp_path / "model"), "layer1")
    write(tmp_path / "photos/level/turned.jpg", encode(picture(1, (333, 200)), exif=exif(6)))
    write(tmp_path / "photos/level/grey.jpg", encode(picture(2, (41, 90)).convert("L")))
    write(tmp_path / "photos/level/other.png", encode(Image.new("RGBA", (9, 7)), "PNG"))
    with store_of(tmp_path, tmp_path / "model", range(3), "--fit", fit) as (store, _):
        here, there = (
            photos_of(package.offload(model, store, cut=x)[0]) for x in ("originals", "stem")
        )
    assert ((here - there).flatten(1).norm(dim=1) < 0.03 * there.flatten(1).norm(dim=1)).all()


def test_lost_photos_a_restart_and_a_change_of_model(farm, tmp_path, tiny):
    with store_of(tmp_path, farm[2] / "model", range(9), "--no-fanotify") as (store, web):
        strict, lenient = (package.Dataset(store, errors=x) for x in ("raise", "skip"))
        os.unlink(strict.examples[0].path)
        with open(strict.examples[1].path, "ab") as file:
            file.write(b"\0")
        with pytest.raises(package.PhotoError, match=r"\.jpg"):
            list(strict)
        with pytest.warns(UserWarning, match="No such file|has changed") as warned:
            assert len(list(lenient)) == 7
        assert len(warned) == 2
    with pytest.raises(package.StoreError, match="gave up"):
        package.Dataset(package.Store(store.url, store.token, patience=0.3))

    got, ndpipe = [], web.agent.ndpipe
    waiting = threading.Thread(target=lambda: got.extend(lenient))
    with pytest.warns(UserWarning):
        waiting.start()
        with serving(ndpipe, tmp_path / "photos", "--http", web.port):
            waiting.join()
    assert len(got) == 7
    ndpipe.model = tiny
    with (
        serving(ndpipe, tmp_path / "photos", "--http", web.port),
        pytest.raises(package.MismatchError),
    ):
        list(lenient)


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation"]
    subprocess.run([*command, "--no-index", "--quiet"], check=True)


def test_it_installs_from_a_wheel_and_from_git_and_the_readmes_example_runs(tmp_path):
    source = shutil.copytree(ROOT / "tools/python", tmp_path / "clone/tools/python")
    script = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
    subprocess.run(script, shell=True, check=True, cwd=tmp_path / "clone")
    address = f"git+file://{tmp_path}/clone#subdirectory=tools/python"
    pip("install", "--target", tmp_path / "from-git", address)
    pip("wheel", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("ndpipe-*-py3-none-any.whl")
    pip("install", "--target", tmp_path / "from-wheel", wheel)
    files = [
        {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        for folder in (source / "ndpipe", *tmp_path.glob("from-*/ndpipe"))
    ]
    assert files == [files[0]] * 3
    assert f"VERSION := {wheel.name.split('-')[1]}\n" in (ROOT / "Makefile").read_text()

    (example,) = re.findall(r"```python\n(.*?)```", (source / "README.md").read_text(), re.DOTALL)
    with store_of(tmp_path, "timm/resnet18.a1_in1k", range(12)) as (store, web):
        token = add_token(web.agent.ndpipe, "training", "view")
        env = {"NDPIPE_STORES": store.url.removeprefix("http://"), "NDPIPE_TOKEN": token}
        env |= {"PYTHONPATH": str(tmp_path / "from-wheel")}
        command = [sys.executable, "-c", example]
        done = subprocess.run(
            command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert re.search(r"sends .*epoch 1: loss \d", done.stdout, re.DOTALL)
    assert "layer1.0.conv1.weight" in torch.load(tmp_path / "tuned.pt")
