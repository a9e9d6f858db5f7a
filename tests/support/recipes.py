"""Deep training's recipe in PyTorch: the same warm start, held-out photos, batches and schedule."""

import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn


def scramble(value):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> shift) * factor % 2**64
    return value ^ value >> 31


@dataclass
class Start:
    """What the newest version of a head, trained alone, says of a deep one with its seed."""

    seed: int
    head: np.ndarray  # fitted without the held-out photos: the weights, and then the biases
    marks: dict  # of the other photos, by path

    @classmethod
    def read(cls, state):
        with closing(sqlite3.connect(state / "catalog.db")) as db:
            head, seed = db.execute("SELECT max(head), seed FROM trainings").fetchone()
            parts = dict(db.execute("SELECT name, data FROM parts WHERE head = ?", (head,)))
            photos = db.execute(
                "SELECT c.id, path, sha256 FROM photos p JOIN contents c ON c.id = p.content"
            ).fetchall()
        learned, held_out = (set(np.frombuffer(parts[x], "<i8")) for x in ("learned", "held out"))
        marks = {
            Path(path.decode()): int.from_bytes(digest[:8], "little")
            for content, path, digest in photos
            if content in learned and content not in held_out
        }
        return cls(seed, np.frombuffer(parts["trial"], "<f4"), marks)

    def batches(self, size, steps):
        for epoch in range(steps):
            salt = scramble((scramble(self.seed) + epoch) % 2**64)
            order = sorted(self.marks, key=lambda path: scramble(self.marks[path] ^ salt))
            yield from (order[first : first + size] for first in range(0, len(order), size))


def rate_at(step, steps):
    rising = steps // 10
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / max(steps - rising, 1))) / 2


def divide(model, split):
    """The frozen front, and the rest up to the features."""
    if split.startswith("layer"):
        layers = list(model.children())[:-1]
        at = layers.index(getattr(model, split))
        return nn.Sequential(*layers[:at]), nn.Sequential(*layers[at:])
    at = int(split.removeprefix("blocks."))
    rest = nn.Sequential(*model.blocks[at:], model.norm)
    rest.register_forward_hook(lambda _, __, tokens: tokens[:, 0])
    return lambda x: model.blocks[:at](model._pos_embed(model.patch_embed(x))), rest


@torch.no_grad()
def run_front(model, front, paths):
    """The activations by path, in fp16 as ours are."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    loader = torch.utils.data.DataLoader(
        paths,
        16,
        collate_fn=lambda some: torch.stack(
            [transform(Image.open(x).convert("RGB")) for x in some]
        ),
    )
    outputs = (front(x.contiguous(memory_format=torch.channels_last)).half() for x in loader)
    return dict(zip(paths, (row for rows in outputs for row in rows), strict=True))


def cached_activations(state, shape):
    """Ours by path, in PyTorch's `shape`, from the one segment of a first deep training."""
    (segment,) = state.glob("features/2-*.seg")
    records = np.fromfile(segment, [("header", "V16"), ("values", "<f2", shape.numel())], offset=64)
    rows = torch.tensor(records["values"])
    if len(shape) == 3:
        rows = rows.view(-1, *shape[1:], shape[0]).movedim(-1, 1)
    with closing(sqlite3.connect(state / "catalog.db")) as db:
        slots = db.execute(
            "SELECT path, slot FROM photos JOIN features USING (content) WHERE backbone = 2"
        )
        return {Path(path.decode()): rows[slot].reshape(shape) for path, slot in slots}


def gather(activations, paths):
    inputs = torch.stack([activations[path] for path in paths]).float()
    return inputs.contiguous(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs


def fine_tune(rest, activations, start, optimizer, rate, steps, size=32):
    """`rest` is in evaluation mode, so that batch norm keeps its statistics. Returns the head."""
    classes = sorted({path.parent.name for path in start.marks})
    head = nn.Linear(len(start.head) // len(classes) - 1, len(classes))
    nn.utils.vector_to_parameters(torch.tensor(start.head), head.parameters())
    weights = [*rest.parameters(), *head.parameters()]
    groups = [
        {"params": [x for x in weights if (x.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    if optimizer == "adamw":
        stepper = torch.optim.AdamW(groups, rate, fused=True)
    else:
        stepper = torch.optim.SGD(groups, rate, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(stepper, lambda step: rate_at(step, steps))
    for _, paths in zip(range(steps), start.batches(size, steps), strict=False):
        targets = torch.tensor([classes.index(path.parent.name) for path in paths])
        stepper.zero_grad()
        nn.functional.cross_entropy(head(rest(gather(activations, paths))), targets).backward()
        stepper.step()
        schedule.step()
    return head


@torch.no_grad()
def predict(rest, head, activations, paths):
    chunks = (paths[first : first + 32] for first in range(0, len(paths), 32))
    return torch.cat([head(rest(gather(activations, some))) for some in chunks])
