"""The fields that each command prints on one machine, in each format and with --stats."""

from collections import defaultdict

import pytest
from support.copies import write_grainy
from support.golden import COLOURS, FORMS, assert_golden, command_of, describe, write_sure
from support.hub import Hub
from support.pictures import write, write_photo, write_tints
from support.programs import Ndpipe

# In this order, on one catalog. The words before the first argument name the expected file.
STEPS = """status
    label photos
    label broken
    label missing
    search goldfish
    search --like photos/red/0.jpg
    search --like new.jpg
    teach --folders photos
    teach red photos/red/0.jpg
    teach red photos/blue/0.jpg --not
    teach red photos/blue/0.jpg --remove
    plan
    plan --stores 4 --examples 1000 --classes 10
    plan --split layer1
    train
    train --force --seed 1
    train --no-publish --seed 2
    label photos/red --head custom
    search red
    labels list
    vocabulary add narrowboat
    eval photos
    eval photos --rows --version 1
    label new.jpg
    suggest
    suggest --wrong
    relabel
    model history
    model rollback
    model export head.safetensors
    model inspect
    model pull owner/tiny
    model list
    export --labels
    export --labels --since 0
    export --features features.npy
    export --taught
    export --xmp --dry-run
    export --xmp
    teach --xmp photos
    status
    train --split layer1 --steps 2 --force
    model history
    compact design grainy --agreement 0.9
    compact build grainy
    status
    compact remove
    teach cat photos/red/0.jpg photos/red/2.jpg --head trial --kind tags
    labels rename cat kitten --head trial
    labels merge kitten pet --head trial
    labels remove pet --head trial
    teach --undo
    teach --history
    teach --history photos/red/0.jpg
    model remove --head trial
    model use --fit pad
    forget photos/red/1.jpg --dry-run
    forget photos/red/1.jpg
    check
    gc
    backup copy
    repair
    token add viewer --scope view
    token list
    token remove viewer
    cluster init authority --nats 127.0.0.1:4222
    cluster add authority a --role store
    doctor photos""".splitlines()
MEASURED = ("plan", "compact-design", "doctor")


def run_steps(folder, form):
    write_tints(folder / "photos", COLOURS, 12)
    write_grainy(folder / "grainy", 8)
    write_photo(folder / "new.jpg")
    write(folder / "broken/empty.jpg", b"")
    model = write_sure(folder / "model")
    ndpipe, hub = Ndpipe(folder / "state", model), Hub(model, folder / "cache")
    try:
        return [
            ndpipe(*step.split(), "--format", form, code=None, cwd=folder, env=hub.env)
            for step in STEPS
        ]
    finally:
        hub.close()


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    results = {form: run_steps(tmp_path_factory.mktemp(form), form) for form in FORMS}
    texts = defaultdict(list)
    for index, step in enumerate(STEPS):
        measured = command_of(step) in MEASURED
        parts = (describe(form, results[form][index], measured) for form in FORMS)
        texts[command_of(step)].append(f"$ ndpipe {step.strip()}\n{''.join(parts)}")
    return texts


@pytest.mark.parametrize("command", dict.fromkeys(map(command_of, STEPS)))
def test_output(command, described):
    assert_golden(f"output/{command}.txt", "\n".join(described[command]))
