"""Every command that stores something, failed and killed at each of its writes."""

import random
import shutil
import time

import pytest
from support.copies import design_and_build, read_copies
from support.crashes import MODES, Scenario, fail_each_call, trace
from support.pictures import write, write_library
from support.programs import Ndpipe, in_mount_namespace
from support.siglip import write_colour_photos, write_siglip
from support.tuning import teach_striped, write_staged
from support.vocabularies import (
    PRIMARIES,
    SECONDARIES,
    label_colours,
    names_by_photo,
    use_vocabulary,
    write_vocabulary,
)
from support.worlds import World


def labels_of(result):
    return {row["path"]: row.get("labels") for row in result.rows}


def assert_holds(ndpipe, labels):
    ndpipe("check")
    assert labels.items() <= labels_of(ndpipe("export", "--labels")).items()


def labelling(ndpipe, library, tmp_path):
    write(library / "empty.jpg", b"")
    shutil.copy(library / "0000.jpg", library / "copy.jpg")
    expected = labels_of(Ndpipe(tmp_path / "plain", ndpipe.model)("label", library, code=3))
    ndpipe.state.parent.mkdir(exist_ok=True)

    def survived(result):
        result.out = result.out[: result.out.rfind("\n") + 1]
        assert_holds(ndpipe, labels_of(result))

    return Scenario(
        ndpipe,
        ("label", library),
        ndpipe.state.parent,
        survived,
        lambda: assert_holds(ndpipe, expected),
    )


def adding(ndpipe, library, tmp_path):
    write_library(library, 2, first=50)
    ndpipe("label", library)
    write_library(library, 3, first=60)
    (library / "0050.jpg").unlink()
    (library / "0051.jpg").rename(library / "moved.jpg")
    return labelling(ndpipe, library, tmp_path)


def changing_model(ndpipe, library, tmp_path):
    labels = labels_of(ndpipe("label", library))

    def finished():
        assert ndpipe.status()["fit"] == "pad"

    arguments = ("model", "use", "--fit", "pad")
    return Scenario(
        ndpipe, arguments, ndpipe.state, lambda _: assert_holds(ndpipe, labels), finished
    )


def labelling_by_words(ndpipe, library, tmp_path):
    ndpipe.model, photos = write_siglip(tmp_path / "siglip"), write_colour_photos(tmp_path / "c")
    expected = labels_of(label_colours(Ndpipe(tmp_path / "plain"), ndpipe.model, photos))
    use_vocabulary(ndpipe, PRIMARIES, "--model", ndpipe.model)

    def survived(_):
        ndpipe("check")
        assert labels_of(ndpipe("export", "--labels")).items() <= expected.items()

    return Scenario(
        ndpipe, ("label", photos), ndpipe.state, survived, lambda: assert_holds(ndpipe, expected)
    )


def changing_vocabulary(ndpipe, library, tmp_path):
    """The text and the labels that `relabel` leads to are both the old, or both the new."""
    label_colours(ndpipe, write_siglip(tmp_path / "siglip"), write_colour_photos(tmp_path / "c"))
    ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
    use_vocabulary(ahead, SECONDARIES)
    names = {PRIMARIES: names_by_photo(ndpipe), SECONDARIES: names_by_photo(ahead)}

    def survived(_):
        ndpipe("check")
        assert names_by_photo(ndpipe) in names.values()
        ndpipe("relabel")
        assert names_by_photo(ndpipe) == names[ndpipe("vocabulary", "show").out]

    def finished():
        assert names_by_photo(ndpipe) == names[SECONDARIES] != names[PRIMARIES]

    arguments = ("vocabulary", "use", write_vocabulary(ndpipe, SECONDARIES))
    return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)


def moving_to_a_model(ndpipe, library, tmp_path):
    """No photo is ever without a model's labels, and the head is trained just once more."""
    photos, model = write_colour_photos(tmp_path / "c"), write_siglip(tmp_path / "siglip")
    ndpipe("label", photos)
    ndpipe("teach", "warm", photos / "red.jpg", photos / "corner.jpg")
    ndpipe("teach", "cold", photos / "blue.jpg", photos / "cyan.jpg")
    ndpipe("train")
    use_vocabulary(ndpipe, PRIMARIES + SECONDARIES, "--model", model)
    ndpipe("model", "use", model)
    ndpipe.model = None
    ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
    ahead("label")
    taught, before, after = taught_in(ndpipe), names_by_photo(ndpipe), names_by_photo(ahead)

    def survived(_):
        ndpipe("check")
        assert taught_in(ndpipe) == taught
        names = names_by_photo(ndpipe)
        assert all(names[photo] in (before[photo], after[photo]) for photo in before)

    def finished():
        assert names_by_photo(ndpipe) == after
        assert [(head["version"], head["stale"]) for head in ndpipe.status()["heads"]] == [(2, 0)]

    return Scenario(ndpipe, ("label",), ndpipe.state, survived, finished)


def calibrating(ndpipe, library, tmp_path):
    labels = labels_of(ndpipe("label", library))

    def finished():
        assert ndpipe("model", "inspect").rows[0]["int8"]["photos"] == 6

    arguments = ("model", "use", "--precision", "int8")
    return Scenario(
        ndpipe, arguments, ndpipe.state, lambda _: assert_holds(ndpipe, labels), finished
    )


def erasing(command):
    def prepare(ndpipe, library, tmp_path):
        doomed = write_library(library / "0-doomed", 3, first=50)[0].parent
        ndpipe("label", library)
        ndpipe("label", library, "--fit", "pad")
        features = ndpipe.features()
        gone = [row.astype("<f2").tobytes() for path, row in features.items() if "doomed" in path]
        shutil.rmtree(doomed)
        labels = labels_of(ndpipe("label", library))

        def survived(_):
            assert_holds(ndpipe, labels)
            assert all((features[path] == row).all() for path, row in ndpipe.features().items())

        def finished():
            survived(None)
            stored = b"".join(path.read_bytes() for path in ndpipe.state.rglob("*.*"))
            assert not any(row in stored for row in gone)
            assert command == "gc" or b"doomed" not in stored

        arguments = ("gc",) if command == "gc" else ("forget", doomed)
        return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)

    return prepare


def mending(ndpipe, library, tmp_path):
    labels = labels_of(ndpipe("label", library))
    segment = next(ndpipe.state.glob("features/*"))
    segment.write_bytes(b"x" + segment.read_bytes()[1:-1])

    def survived(_):
        assert labels_of(ndpipe("export", "--labels")) == labels

    def finished():
        assert_holds(ndpipe, labels)
        assert ndpipe.status()["stale"] == 1

    return Scenario(ndpipe, ("check",), ndpipe.state, survived, finished)


def backing_up(ndpipe, library, tmp_path):
    labels = labels_of(ndpipe("label", library))
    design_and_build(ndpipe, library)
    copy = Ndpipe(tmp_path / "backups/one")
    copy.state.parent.mkdir()

    def survived(_):
        if (copy.state / "catalog.db").exists():
            assert_holds(copy, labels)
        else:
            assert "never finished" in copy("check", code=1).err

    return Scenario(
        ndpipe,
        ("backup", copy.state),
        copy.state.parent,
        survived,
        lambda: assert_holds(copy, labels),
        repeatable=False,
    )


def repairing(ndpipe, library, tmp_path):
    ndpipe("label", library)
    ndpipe("teach", "ours", *library.iterdir())
    labels, taught = labels_of(ndpipe("export", "--labels")), taught_in(ndpipe)
    database = ndpipe.state / "catalog.db"
    damaged = bytes(4096) + database.read_bytes()[4096:]
    database.write_bytes(damaged)

    def finished():
        assert_holds(ndpipe, labels)
        assert taught_in(ndpipe) == taught

    def survived(_):
        if database.read_bytes() != damaged:
            finished()

    return Scenario(ndpipe, ("repair",), ndpipe.state, survived, finished)


def replacing_a_file(ndpipe, command, tmp_path):
    ndpipe(*command, tmp_path / "whole")
    whole, file = (tmp_path / "whole").read_bytes(), write(tmp_path / "out/file", b"earlier")

    def survived(_):
        assert file.read_bytes() in (b"earlier", whole)

    def finished():
        assert file.read_bytes() == whole

    return Scenario(ndpipe, (*command, file), file.parent, survived, finished)


def exporting(ndpipe, library, tmp_path):
    ndpipe("label", library)
    return replacing_a_file(ndpipe, ("export", "--features"), tmp_path)


def taught_in(ndpipe):
    return {(row["path"], row["label"]) for row in ndpipe("export", "--taught").rows}


def teaching(ndpipe, library, tmp_path):
    ndpipe("label", library)
    photos = sorted(library.iterdir())
    ndpipe("teach", "earlier", *photos[:3])
    before = taught_in(ndpipe)
    photos += write_library(library, 1, first=50)
    after = {(str(photos[0]), "earlier")} | {(str(path), "later") for path in photos[1:]}

    def survived(result):
        ndpipe("check")
        assert taught_in(ndpipe) in ([after] if result.code == 0 else [before, after])

    def finished():
        assert taught_in(ndpipe) == after

    arguments = ("teach", "--replace", "later", *photos[1:])
    return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)


def editing(*arguments):
    """The labels, the versions and the history change together or not at all."""

    def state_of(ndpipe):
        batches = [(row["batch"], row["undone"]) for row in ndpipe("teach", "--history").rows]
        heads = [(head["kind"], head["version"]) for head in ndpipe.status()["heads"]]
        return taught_in(ndpipe), batches, heads, labels_of(ndpipe("export", "--labels"))

    def prepare(ndpipe, library, tmp_path):
        world = World(ndpipe)
        rows = world.teach({"a": 6, "b": 6})
        ndpipe("train")
        ndpipe("teach", "--csv", world.table((path, "c") for path, _ in rows[:2]), "--replace")
        ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
        ahead(*arguments)
        before, after = state_of(ndpipe), state_of(ahead)
        assert before != after

        def survived(result):
            ndpipe("check")
            assert state_of(ndpipe) in ([after] if result.code == 0 else [before, after])

        def finished():
            labels, batches, *rest = state_of(ndpipe)
            assert (labels, batches[-3:], *rest) == after

        return Scenario(ndpipe, arguments, ndpipe.state, survived, finished, repeatable=False)

    return prepare


def publishing(command):
    """Every photo is left with the whole of one version's labels, and no lesson is lost."""

    def prepare(ndpipe, library, tmp_path):
        world = World(ndpipe)
        world.teach({"a": 8, "b": 8})
        world.rows({"a": 30, "c": 30})
        ndpipe("train")
        world.teach({"c": 8})
        if command != "train":
            ndpipe("train", "--no-publish")
        if command == "relabel":
            world.add("a", 100)
        arguments = {"train": ("train", "--force"), "rollback": ("model", "rollback", 2)}
        arguments = arguments.get(command, (command,))
        taught, before = taught_in(ndpipe), world.scores()
        ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
        ahead(*arguments)
        after = World(ahead).scores()
        assert before != after

        def survived(_):
            ndpipe("check")
            assert taught_in(ndpipe) == taught
            assert all(got in (before[path], after[path]) for path, got in world.scores().items())
            ndpipe("relabel")
            assert world.scores() in (before, after)

        def finished():
            assert world.scores() == after

        return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)

    return prepare


def training_deeply(ndpipe, library, tmp_path):
    """Whether it starts again or resumes, it ends with the same version."""
    ndpipe.model = write_staged(tmp_path / "staged")
    teach_striped(ndpipe, tmp_path / "taught", range(12))
    ndpipe("label", library)
    ndpipe("train")
    arguments = ("train", "--split", "layer3", "--steps", 5, "--checkpoint-every", 2, "--force")
    ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
    ahead(*arguments)
    before, after = World(ndpipe).scores(), World(ahead).scores()
    assert before != after

    def survived(_):
        ndpipe("check")
        scores = World(ndpipe).scores()
        assert all(got in (before[path], after[path]) for path, got in scores.items())

    def finished():
        assert World(ndpipe).scores() == after

    return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)


def designing(ndpipe, library, tmp_path):
    labels = labels_of(ndpipe("label", library))

    def finished():
        assert ndpipe("compact", "build").rows[0]["skipped"] == 0
        assert "</svg>" in (ndpipe.state / "compact.svg").read_text()

    arguments = ("compact", "design", "--sample", 1)
    return Scenario(
        ndpipe, arguments, ndpipe.state, lambda _: assert_holds(ndpipe, labels), finished
    )


def changing_copies(command):
    """Every copy that the catalog names is whole, and none that it should keep is lost."""

    def prepare(ndpipe, library, tmp_path):
        labels = labels_of(ndpipe("label", library))
        design_and_build(ndpipe, library)
        before = read_copies(ndpipe.state)
        write_library(library, 2, first=50)
        arguments = {
            "build": ("compact", "build", library),
            "forget": ("forget", library / "0000.jpg"),
            "remove": ("compact", "remove"),
        }[command]
        ahead = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "ahead"))
        ahead(*arguments)
        after = read_copies(ahead.state)
        del labels[str(library / "0000.jpg")]

        def survived(_):
            assert_holds(ndpipe, labels)
            held = read_copies(ndpipe.state).items()
            assert before.items() & after.items() <= held <= before.items() | after.items()

        def finished():
            assert read_copies(ndpipe.state) == after
            stored = b"".join(path.read_bytes() for path in ndpipe.state.rglob("*.*"))
            assert not any(before[path] in stored for path in before.keys() - after.keys())

        return Scenario(ndpipe, arguments, ndpipe.state, survived, finished)

    return prepare


def following_a_move(ndpipe, library, tmp_path):
    """A taught photo is edited and renamed. Its label is held once, and its old copy goes."""
    old, new = library / "0000.jpg", library / "edited.jpg"
    ndpipe("label", library)
    ndpipe("teach", "cat", old)
    design_and_build(ndpipe, library)
    copies = read_copies(ndpipe.state)
    erased = copies.pop(str(old))
    new.write_bytes(old.read_bytes() + b"edited")
    old.unlink()

    def survived(_):
        ndpipe("check")
        assert ndpipe("export", "--taught").paths in ([str(old)], [str(new)])
        assert copies.items() <= read_copies(ndpipe.state).items()

    def finished():
        assert ndpipe("export", "--taught").paths == [str(new)]
        assert not any(erased in path.read_bytes() for path in ndpipe.state.rglob("*.pack"))

    return Scenario(ndpipe, ("label", library), ndpipe.state, survived, finished)


def writing_sidecars(ndpipe, library, tmp_path):
    ndpipe("label", library)
    ndpipe("teach", "earlier", *library.iterdir())
    ndpipe("export", "--xmp")
    before = {path: path.read_bytes() for path in library.glob("*.xmp")}
    ndpipe("teach", "--replace", "later", *library.glob("*.jpg"))

    def is_new(path):
        return path.read_text().count("later<") == 3 and path.read_text().endswith("xmpmeta>\n")

    def survived(_):
        assert all(path.read_bytes() == old or is_new(path) for path, old in before.items())

    def finished():
        assert len(before) == 6
        assert all(map(is_new, before))

    return Scenario(ndpipe, ("export", "--xmp"), library, survived, finished)


def exporting_a_head(ndpipe, library, tmp_path):
    World(ndpipe).teach({"a": 5, "b": 5})
    ndpipe("train")
    return replacing_a_file(ndpipe, ("model", "export"), tmp_path)


SCENARIOS = {
    "first label": labelling,
    "later label": adding,
    "label by words": labelling_by_words,
    "label with no path": moving_to_a_model,
    "vocabulary use": changing_vocabulary,
    "model use": changing_model,
    "model use int8": calibrating,
    "gc": erasing("gc"),
    "forget": erasing("forget"),
    "check": mending,
    "backup": backing_up,
    "repair": repairing,
    "export": exporting,
    "teach": teaching,
    "teach a kind": editing("teach", "--kind", "tags"),
    "undo": editing("teach", "--undo", 2),
    "labels rename": editing("labels", "rename", "a", "d"),
    "labels merge": editing("labels", "merge", "a", "b", "c"),
    "labels remove": editing("labels", "remove", "a", "c"),
    "model remove": editing("model", "remove", "--head", "custom"),
    "train": publishing("train"),
    "deep train": training_deeply,
    "rollback": publishing("rollback"),
    "relabel": publishing("relabel"),
    "compact design": designing,
    "compact build": changing_copies("build"),
    "compact remove": changing_copies("remove"),
    "forget a copy": changing_copies("forget"),
    "label a moved photo": following_a_move,
    "model export": exporting_a_head,
    "sidecar export": writing_sidecars,
}

# The quick run tries all of an export's calls, and eight of any other command's in each mode. The
# long run tries every call of each.
MATRIX = [
    (name, mode, None if name.endswith("export") else 8) for name in SCENARIOS for mode in MODES
]
MATRIX += [
    pytest.param(name, mode, None, marks=pytest.mark.long) for name, mode, most in MATRIX if most
]


@pytest.mark.parametrize(("name", "mode", "most"), MATRIX)
def test_failing_each_write_or_sync(name, mode, most, ndpipe, library, tmp_path, figure):
    calls = fail_each_call(SCENARIOS[name](ndpipe, library, tmp_path), mode, most)
    if mode == MODES[0] and not most:
        figure(f"{name}: each of {calls} writes and syncs failed in turn")


@pytest.mark.parametrize("mode", MODES)
def test_failing_each_write_of_a_download(mode, ndpipe, hub):
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    inspect = ("model", "inspect", "owner/tiny")

    def survived(_):
        result = ndpipe(*inspect, code=None, env=offline)
        assert result.code == 0 or "HF_HUB_OFFLINE" in result.err

    hub.env["HF_HOME"].mkdir()
    pull = ("model", "pull", "owner/tiny")
    fail_each_call(
        Scenario(
            ndpipe,
            pull,
            hub.env["HF_HOME"],
            survived,
            lambda: ndpipe(*inspect, env=offline),
            hub.env,
        ),
        mode,
    )


@pytest.mark.parametrize(
    "name",
    [
        "first label",
        "later label",
        "label by words",
        "gc",
        "forget",
        "compact build",
        "forget a copy",
    ],
)
def test_features_reach_the_disk_before_the_rows_that_name_them(name, ndpipe, library, tmp_path):
    """What a power cut would test, and a kill cannot."""
    unsynced, seen = set(), False
    for call, path in trace(SCENARIOS[name](ndpipe, library, tmp_path))[1]:
        if path.endswith((".seg", ".pack")) and call == "write":
            unsynced.add(path)
            seen = True
        elif call == "sync":
            unsynced.discard(path)
        assert not (unsynced and path.endswith("-wal"))
    assert seen
    assert not unsynced


def test_200_kills_at_seeded_random_moments(ndpipe, tmp_path, figure):
    write_library(tmp_path / "p", 150)
    start = time.monotonic()
    expected = labels_of(ndpipe("label", tmp_path / "p"))
    moments, duration, kills, partial = random.Random(0), time.monotonic() - start, 0, 0
    while kills < 200:
        if ndpipe.status()["photos"] == 150 or moments.random() < 0.3:
            shutil.rmtree(ndpipe.state, ignore_errors=True)
        with ndpipe.start("label", tmp_path / "p") as process:
            time.sleep(moments.uniform(0, duration))
            process.kill()
        kills += process.returncode == -9
        partial += process.returncode == -9 and ndpipe.state.exists()
        ndpipe("check", code=0 if ndpipe.state.exists() else 1)
        assert labels_of(ndpipe("export", "--labels")).items() <= expected.items()
    assert labels_of(ndpipe("label", tmp_path / "p")) == expected
    figure(f"200 kills, {partial} of them with a catalog on disk")
    assert partial >= 50


def test_a_really_full_disk(ndpipe, library, tmp_path, can_mount):
    labels = labels_of(ndpipe("label", library))
    write_library(library, 600, first=100)
    ndpipe.state.rename(tmp_path / "saved")
    ndpipe.state.mkdir()
    script = f"""
        mount -t tmpfs -o size=300k none {ndpipe.state}; cp -r {tmp_path}/saved/* {ndpipe.state}
        "$@" || status=$?
        cp -r {ndpipe.state} {tmp_path}/after; exit $status"""
    result = ndpipe("label", library, code=1, wrapper=in_mount_namespace(script))
    assert "No space left on device" in result.err
    after = Ndpipe(tmp_path / "after")
    assert_holds(after, labels | labels_of(result))
    assert after("label", library).stats["photos"] == 606


def test_results_that_cannot_be_written_are_an_error(ndpipe, library):
    for arguments in (("label", library), ("export", "--labels"), ("status",)):
        result = ndpipe(*arguments, code=1, wrapper=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
        assert "cannot write the results: No space left on device" in result.err
