"""Compact copies: designing them, building them, and who then reads them."""

import io
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.agents import Agent, wait_for
from support.copies import design_and_build, read_copies, write_grainy
from support.models import resnet_tensors, write_model
from support.pictures import encode, exif, picture, write
from support.programs import BUILD, ROOT, Ndpipe
from support.tuning import teach_striped, write_staged, write_striped
from support.worlds import World

CLOSE = ("--agreement", 0.9999)


@pytest.fixture
def photos(tmp_path):
    write_grainy(tmp_path / "photos", 20)
    return tmp_path / "photos"


@pytest.fixture
def other(tmp_path):
    return write_model(tmp_path / "other", resnet_tensors(1))


def design(ndpipe, photos, *options, **choices):
    return ndpipe("compact", "design", photos, "--model", ndpipe.model, *options, **choices)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.*"))


def stored_bytes(ndpipe):
    return b"".join(path.read_bytes() for path in ndpipe.state.rglob("*.*"))


def test_the_trade_off_is_a_table_and_a_chart(ndpipe, photos, tmp_path):
    model = shutil.copytree(ndpipe.model, tmp_path / "<a>&\x1b\udce9")
    ndpipe = Ndpipe(ndpipe.state, model, BUILD / "asan/bin/ndpipe")
    result = design(ndpipe, photos, *CLOSE, wrapper=("setarch", "-R"))
    (chosen,) = [row for row in result.rows if row["chosen"]]
    assert chosen == result.stats["design"]
    assert (chosen["kind"], len(chosen["tables"][1])) == ("designed", 64)
    assert chosen["agreement"] >= 0.9999 - 1e-6
    assert {row["kind"] for row in result.rows} == {"original", "designed", "ordinary"}
    assert chosen["bytes"] < result.rows[0]["bytes"] / 20
    assert "10 other photos" in result.err

    chart = ElementTree.parse(ndpipe.state / "compact.svg").getroot()
    assert len(chart.findall("{*}circle")) == len(result.rows) - 1
    assert "for <a>&\\x1b\\xe9," in chart.find("{*}text").text


def test_ordinary_jpegs_have_the_standards_tables_and_sizes(ndpipe, tmp_path):
    image = Image.open(write_grainy(tmp_path / "one", 1, size=(32, 32))[0])
    rows = design(ndpipe, tmp_path / "one", "--dry-run").rows
    assert not ndpipe.state.exists()
    rows = [row for row in rows if row["kind"] == "ordinary" and row["side"] == 32]
    assert len(rows) == 8
    for row in rows:
        theirs = encode(image, quality=row["quality"], subsampling=row["chroma"], optimize=True)
        assert row["tables"] == list(Image.open(io.BytesIO(theirs)).quantization.values())
        assert row["bytes"] == pytest.approx(len(theirs), rel=0.03)


def test_budgets_are_met_or_refused(ndpipe, photos):
    def chosen(*budget):
        return design(ndpipe, photos, "--dry-run", *budget).stats["design"]

    small, large = chosen("--bytes", 330), chosen("--bytes", 700)
    assert small["bytes"] <= 330 < large["bytes"] <= 700
    assert small["agreement"] < large["agreement"]
    assert chosen("--agreement", 0.99)["bytes"] < chosen(*CLOSE)["bytes"]
    for budget in (("--bytes", 100), ("--bytes", 330, "--agreement", 0.999999), ("--time", 1e-6)):
        assert "no design is" in design(ndpipe, photos, *budget, code=1).err
    assert not ndpipe.state.exists()


@pytest.mark.long
@pytest.mark.parametrize("budget", [("--agreement", 0.8), ("--bytes", "5K"), ("--bytes", "3K")])
def test_a_small_budget_still_beats_ordinary_jpegs(ndpipe, data, budget):
    """Near the agreement of unrelated photos, ever smaller copies seem to lose no more."""
    ndpipe.model = "timm/resnet18.a1_in1k"
    result = design(ndpipe, data / "flowers/train", "--dry-run", "--sample", 12, *budget)
    ours = result.stats["design"]
    assert ours["side"] > 100
    assert ours["agreement"] > 0.75
    for row in result.rows:
        if row["kind"] == "ordinary":
            assert row["bytes"] > ours["bytes"] or row["agreement"] < ours["agreement"]


def test_a_budget_of_time_takes_a_smaller_input(ndpipe, tmp_path):
    ndpipe.model = write_model(tmp_path / "wide", resnet_tensors(width=64, features=64), side=224)
    write_grainy(tmp_path / "p", 2, size=(64, 48))
    chosen = design(ndpipe, tmp_path / "p", "--time", 0.4).stats["design"]
    assert chosen["input"] < 224
    ndpipe("compact", "build", tmp_path / "p")
    assert f"into an input of {chosen['input']}" in ndpipe("label", tmp_path / "p").err
    assert ndpipe("model", "inspect").rows[0]["input"].startswith(f"{chosen['input']}x")


def test_copies_are_plain_upright_jpegs_and_originals_stay(ndpipe, photos):
    image = picture(1, (90, 60))
    write(photos / "turned.png", encode(image, "PNG", exif=exif(6, "2024:04:27 09:30:00")))
    write(photos / "panorama.jpg", encode(picture(2, (900, 60))))
    write(photos / "empty.jpg", b"")
    write(photos / "notes.txt", b"no photo")
    shutil.copy(photos / "0000.jpg", photos / "twin.jpg")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in photos.iterdir()}
    side = design(ndpipe, photos, "--bytes", "1K").stats["design"]["side"]
    result = ndpipe("compact", "build", photos, code=3)
    assert "empty.jpg: empty file" in result.err
    assert [result.stats[key] for key in ("copies_written", "computed", "skipped")] == [22, 0, 1]
    assert result.stats["other_files"] == 1
    assert result.stats["bytes_written"] == size_of(ndpipe.state / "copies") - 160
    assert ndpipe("compact", "build").stats["bytes_read"] == 0
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before}

    copies = {path.rpartition("/")[2]: x for path, x in read_copies(ndpipe.state).items()}
    assert all(b"\xff\xc0\x00\x11\x08" in x and b"Exif" not in x for x in copies.values())
    assert Image.open(io.BytesIO(copies["panorama.jpg"])).size == (4 * side, side)
    turned = Image.open(io.BytesIO(copies["turned.png"]))
    expected = image.transpose(Image.Transpose.ROTATE_270).resize(turned.size)
    assert turned.size == (side, side * 3 // 2)
    assert np.abs(np.asarray(turned, float) - np.asarray(expected)).mean() < 8

    row = ndpipe("label", photos, code=3).by_name["turned.png"]
    assert (row["width"], row["height"], row["taken"]) == (60, 90, "2024-04-27T09:30:00")


def test_a_new_model_reads_them_and_says_so(ndpipe, photos, other):
    first = ndpipe("label", photos)
    ndpipe("compact", "design")
    assert ndpipe("compact", "build").stats["copies_written"] == 20
    assert ndpipe("label", photos).rows == first.rows

    assert "good enough for" in ndpipe("model", "use", other).err
    ndpipe.model = None
    result = ndpipe("label", photos)
    assert "read the compact copies of 20 photos" in result.err
    assert [result.stats[key] for key in ("computed", "copies_read")] == [20, 20]
    assert result.stats["bytes_read"] == sum(map(len, read_copies(ndpipe.state).values()))
    assert result.rows[0]["model"] == str(other)
    assert ndpipe.status()["reads_copies"]

    through = ndpipe.features()
    assert ndpipe("label", photos, "--copies", "never").stats["bytes_read"] == size_of(photos)
    direct = ndpipe.features("--copies", "never")
    assert all((through[path] != direct[path]).any() for path in direct)
    assert all((row == through[path]).all() for path, row in ndpipe.features().items())


def test_features_are_the_same_whether_a_copy_is_stored_or_not(ndpipe, photos, tmp_path):
    design_and_build(ndpipe, photos)
    ndpipe("label", photos)
    stored = ndpipe.features()
    moved = shutil.copytree(photos, tmp_path / "moved")
    for path in moved.iterdir():
        write(path, path.read_bytes() + b"\0")
    like = ndpipe("search", "--like", moved / "0003.jpg").rows[0]
    assert (like["path"], like["match"]) == (str(photos / "0003.jpg"), pytest.approx(1, abs=1e-5))
    assert ndpipe("label", moved).stats["copies_written"] == 20
    made = ndpipe.features()
    assert all((made[path.replace("/photos/", "/moved/")] == x).all() for path, x in stored.items())

    assert ndpipe("compact", "remove").rows[0]["copies_removed"] == 40
    assert not list(ndpipe.state.glob("copies/*"))
    write(moved / "0000.jpg", (moved / "0000.jpg").read_bytes() + b"\0")
    assert ndpipe("label", moved).stats["copies_written"] == 0
    assert (ndpipe.features()[str(moved / "0000.jpg")] == stored[str(photos / "0000.jpg")]).all()


def test_a_model_that_needs_more_reads_originals(ndpipe, photos, tmp_path):
    design_and_build(ndpipe, photos, *CLOSE)
    keen = write_model(tmp_path / "keen", side=160)
    result = ndpipe("label", photos, "--model", keen)
    assert "not good enough" in result.err
    assert result.stats["bytes_read"] == size_of(photos)
    forced = ndpipe("label", photos, "--model", keen, "--copies", "always")
    assert "reads them all the same" in forced.err
    assert forced.stats["copies_read"] == 20


def agreement_in(result):
    return float(re.search(r"(?:originals to|agreement of) (\d\.\d+)", result.err)[1])


@pytest.mark.parametrize("asked", [False, True])
def test_another_model_needs_099_unless_less_was_asked(asked, ndpipe, photos, tmp_path):
    design_and_build(ndpipe, photos, *(("--agreement", 0.9) if asked else ()))
    keen = write_model(tmp_path / "keen", resnet_tensors(1), side=224)
    result = ndpipe("label", photos, "--model", keen)
    assert 0.9 < agreement_in(result) < 0.99
    assert result.stats["copies_read"] == (20 if asked else 0)


@pytest.mark.parametrize(
    "bar, agreement, good", [(None, 0.985, False), (None, 0.995, True), (0.97, 0.985, True)]
)
def test_verdicts_of_format_1_are_held_to_099(bar, agreement, good, tmp_path):
    """Format 1 had, where no agreement was asked, a bar of 0.02 below the design's own."""
    state = shutil.copytree(ROOT / "tests/catalogs/format-1/state", tmp_path / "state")
    with closing(sqlite3.connect(state / "catalog.db")) as db, db:
        db.execute("UPDATE suitabilities SET agreement = 0.987")
        db.execute("UPDATE designs SET bar = ?", [bar or 0.987 - 0.02])
        db.execute("INSERT INTO suitabilities VALUES (1, zeroblob(32), 32, ?, 1)", [agreement])
    Ndpipe(state)("model", "rollback", 1)
    with closing(sqlite3.connect(state / "catalog.db")) as db:
        assert db.execute("SELECT bar FROM designs").fetchall() == [(bar or 0.99,)]
        verdicts = dict(db.execute("SELECT agreement, good FROM suitabilities"))
    assert verdicts == {0.987: True, agreement: good}


def test_a_choice_of_originals_is_kept(ndpipe, photos, other):
    design_and_build(ndpipe, photos)
    ndpipe("model", "use", other, "--copies", "never")
    ndpipe.model = None
    assert ndpipe("label", photos).stats["copies_read"] == 0
    ndpipe("model", "use", "--copies", "always")
    assert ndpipe("label", photos).stats["copies_read"] == 20


def test_a_change_to_copies_names_the_heads_that_it_leaves(ndpipe, tmp_path):
    teach_striped(ndpipe, tmp_path / "striped", range(20))
    ndpipe("train", "--force")
    design_and_build(ndpipe, tmp_path / "striped")
    assert "the head 'custom' belongs" in ndpipe("model", "use", "--copies", "always").err
    assert "the head" not in ndpipe("model", "use", "--copies", "never").err


def test_int8_is_calibrated_on_what_it_reads(ndpipe, photos):
    design_and_build(ndpipe, photos)
    result = ndpipe("label", photos, "--precision", "int8")
    assert (result.stats["precision"], result.stats["copies_read"]) == ("int8", 20)
    assert ndpipe("label", photos, "--precision", "int8").stats["computed"] == 0


def test_without_a_design_or_photos_it_says_what_to_do(ndpipe, photos, tmp_path):
    assert "compact design" in ndpipe("compact", "build", photos, code=1).err
    assert "compact design" in ndpipe("label", photos, "--copies", "always", code=1).err
    assert "No such file" in design(ndpipe, tmp_path / "typo", code=1).err
    assert "none that can be read" in design(ndpipe, ndpipe.model, code=1).err
    assert "is a photo" in design(ndpipe, photos, "--chart", photos / "0000.jpg", code=2).err


def test_an_edited_photo_gets_a_new_copy_and_keeps_its_taught_label(ndpipe, photos):
    ndpipe("teach", "ours", photos / "0001.jpg", "--model", ndpipe.model)
    design_and_build(ndpipe, photos)
    write(photos / "0001.jpg", (photos / "0001.jpg").read_bytes() + b"a caption")
    write_grainy(photos / "new", 1, first=77)[0].rename(photos / "0002.jpg")
    before = read_copies(ndpipe.state)
    assert ndpipe("compact", "build", photos).stats["copies_written"] == 2
    changed = [path for path, copy in read_copies(ndpipe.state).items() if copy != before[path]]
    assert changed == [str(photos / "0002.jpg")]
    (taught,) = ndpipe("export", "--taught").rows
    assert (taught["label"], taught.get("flagged", False)) == ("ours", False)


def test_damage_is_never_read_and_is_made_good(ndpipe, photos, tmp_path):
    design_and_build(ndpipe, photos)
    sound = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "sound"), ndpipe.model)
    (pack,) = ndpipe.state.glob("copies/*")
    damaged = bytearray(pack.read_bytes()[:-1])
    damaged[400] ^= 1
    pack.write_bytes(damaged)
    checked = Ndpipe(shutil.copytree(ndpipe.state, tmp_path / "checked"))

    result = ndpipe("label", photos)
    assert result.rows == sound("label", photos).rows
    assert [result.stats[key] for key in ("copies_read", "copies_written")] == [18, 2]
    assert ndpipe("check").rows[0]["copies"] == 20

    assert checked("check", code=1).rows[0]["damaged_copies"] == 2
    assert checked("compact", "build").stats["copies_written"] == 2
    assert read_copies(checked.state) == read_copies(sound.state)


def test_forget_gc_and_backup_cover_them(ndpipe, photos, tmp_path):
    design_and_build(ndpipe, photos, *CLOSE)
    copies = read_copies(ndpipe.state)
    forgotten, deleted = (copies.pop(str(photos / name)) for name in ("0004.jpg", "0005.jpg"))
    ndpipe("forget", photos / "0004.jpg")
    assert forgotten[-40:] not in stored_bytes(ndpipe)
    for name in ("0004.jpg", "0005.jpg"):
        (photos / name).unlink()
    ndpipe("compact", "build", photos)
    assert deleted[-40:] not in stored_bytes(ndpipe)
    ndpipe("backup", tmp_path / "backup")
    assert read_copies(tmp_path / "backup") == read_copies(ndpipe.state) == copies

    design(ndpipe, photos, "--bytes", 400)
    ndpipe("gc")
    assert ndpipe.status()["copies"] == 18
    ndpipe("compact", "build")
    ndpipe("gc")
    assert ndpipe("check").rows[0]["copies"] == 18
    assert ndpipe.status()["copy_bytes"] == size_of(ndpipe.state / "copies") < 18 * 500


def test_the_agent_makes_them_as_photos_arrive(ndpipe, photos, other):
    design(ndpipe, photos)
    with Agent(ndpipe, photos, flavour="tsan", model=False) as agent:
        wait_for(lambda: ndpipe.status()["copies"] == 20)
        write_grainy(photos, 1, first=50)
        wait_for(lambda: ndpipe.status()["copies"] == 21 and not agent.status()["busy"])
        before = agent.status()["bytes_read"]
        ndpipe("model", "use", other)
        wait_for(lambda: agent.status()["computed"] == 42)
        assert agent.status()["bytes_read"] - before == sum(
            map(len, read_copies(ndpipe.state).values())
        )
    assert "reads compact copies" in agent.log.read_text()


def test_deep_training_reads_them_and_serves_through_them(ndpipe, tmp_path):
    ndpipe.model = write_staged(tmp_path / "staged")
    teach_striped(ndpipe, tmp_path / "taught", range(24))
    ndpipe("label", write_striped(tmp_path / "taught/more", range(30, 36)))
    design_and_build(ndpipe, tmp_path / "taught", *CLOSE)
    plain = replace(ndpipe, state=shutil.copytree(ndpipe.state, tmp_path / "plain"))
    recipe = ("train", "--split", "layer3", "--steps", 4, "--force")
    assert plain(*recipe, "--copies", "never").stats["bytes_read"] == size_of(tmp_path / "taught")

    (tmp_path / "taught").rename(tmp_path / "away")
    result = ndpipe(*recipe, "--copies", "always")
    (tmp_path / "away").rename(tmp_path / "taught")
    assert "read compact copies" in result.err
    assert result.stats["bytes_read"] == sum(map(len, read_copies(ndpipe.state).values()))
    assert "read compact copies" in plain(*recipe).err

    for path in write_striped(tmp_path / "again", range(30, 36)).rglob("*.jpg"):
        write(path, path.read_bytes() + b"\0")
    ndpipe("label", tmp_path / "again")
    scores = World(ndpipe).scores()
    again = [path for path in scores if "/again/" in path]
    assert len(again) == 6
    for path in again:
        assert scores[path] == pytest.approx(
            scores[path.replace("/again/", "/taught/more/")], abs=1e-5
        )
