"""A whole deep training beside the same recipe in PyTorch, and its export loaded there."""

import copy

import numpy as np
import pytest
import torch
from oracles.test_gradients import make_timm
from safetensors.torch import load_file
from support import recipes
from support.programs import Ndpipe
from support.tuning import teach_striped, write_striped
from support.worlds import World

STEPS = 24
MODELS = {
    "layer3": ("resnet18", {"layers": [1, 1, 1, 1], "channels": [16, 16, 32, 32]}),
    "blocks.1": (
        "vit_tiny_patch16_224",
        {"depth": 3, "embed_dim": 24, "num_heads": 2, "img_size": 32, "patch_size": 8},
    ),
}


@pytest.mark.parametrize(("optimizer", "rate"), [("adamw", 1e-4), ("sgd", 1e-4)])
@pytest.mark.parametrize("split", MODELS)
def test_the_weights_end_where_pytorchs_do(split, optimizer, rate, tmp_path, figure):
    architecture, arguments = MODELS[split]
    torch.manual_seed(0)
    model = make_timm(tmp_path / "model", architecture, 32, **arguments).float()
    ndpipe = Ndpipe(tmp_path / "state", tmp_path / "model")
    teach_striped(ndpipe, tmp_path / "photos", range(150))
    ndpipe("train", "--seed", 3)
    start, base = recipes.Start.read(ndpipe.state), copy.deepcopy(model)
    options = ("--optimizer", optimizer, "--learning-rate", rate, "--steps", STEPS, "--force")
    ndpipe("train", "--seed", 3, "--split", split, *options)
    ndpipe("model", "export", tmp_path / "ours")

    front, rest = recipes.divide(model, split)
    paths = sorted(tmp_path.glob("photos/*/*"))
    theirs = recipes.run_front(model, front, paths)
    activations = recipes.cached_activations(ndpipe.state, theirs[paths[0]].shape)
    # A few values round to the neighbouring fp16, which can switch a ReLU. So the fronts are
    # compared by themselves, and both trainings start from the same activations.
    torch.testing.assert_close(activations, theirs, rtol=2**-10, atol=1e-5)
    recipes.fine_tune(rest, activations, start, optimizer, rate, STEPS)
    ours, before, after = load_file(tmp_path / "ours"), base.state_dict(), model.state_dict()
    head = torch.nn.Linear(*ours["weight"].shape[::-1])
    head.load_state_dict({name: ours.pop(name) for name in ("weight", "bias")})
    assert ours.keys() >= {name for name in after if (after[name] != before[name]).any()}
    moved, apart = (
        torch.cat([(after[name] - other[name]).ravel() for name in ours]).norm()
        for other in (before, ours)
    )
    figure(f"{architecture}, {optimizer}: {apart / moved:.1e} of the change from PyTorch's")
    # The keys' biases have no gradient, and AdamW makes steps of their rounding errors.
    assert apart < (0.02 if (split, optimizer) == ("blocks.1", "adamw") else 0.001) * moved

    assert not base.load_state_dict(ours, strict=False).unexpected_keys
    ndpipe("label", write_striped(tmp_path / "new", range(500, 530)))
    paths, (front, rest) = sorted(tmp_path.glob("new/*/*")), recipes.divide(base, split)
    scores = recipes.predict(rest, head, recipes.run_front(base, front, paths), paths).softmax(1)
    rows = World(ndpipe).scores()
    classes = sorted({path.parent.name for path in paths})
    pairs = [
        (score, scores[index, classes.index(name)])
        for index, path in enumerate(paths)
        for name, score in rows[str(path)].items()
    ]
    assert len(pairs) > 30 and np.abs(np.diff(pairs)).max() < 0.02
