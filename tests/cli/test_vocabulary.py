"""The vocabulary of an image-text model, and the regions that are stored for it."""

import os
import pty
import re
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from support.agents import Agent, wait_for
from support.programs import ROOT, Ndpipe
from support.vocabularies import (
    PRIMARIES,
    SECONDARIES,
    cut_short,
    label_colours,
    names_by_photo,
    use_vocabulary,
)

BUILT_IN = (ROOT / "agent/head/vocabulary.txt").read_text()
SEGMENT_HEADER, RECORD_HEADER = 64, 16


@pytest.fixture
def labelled(ndpipe, tiny_siglip, colours):
    label_colours(ndpipe, tiny_siglip, colours)
    return ndpipe


def shown(ndpipe):
    return ndpipe("vocabulary", "show").out


def base_versions(ndpipe):
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db:
        return [row[0] for row in db.execute("SELECT version FROM heads WHERE name = 'base'")]


def test_changing_it_relabels_with_the_photos_gone(labelled, colours):
    before = names_by_photo(labelled)
    assert (before["red.jpg"], before["blue.jpg"], before["cyan.jpg"]) == (["red"], ["blue"], [])
    shutil.rmtree(colours)

    done = use_vocabulary(labelled, SECONDARIES)
    assert (done.stats["reused"], done.stats["bytes_read"]) == (7, 0)
    after = names_by_photo(labelled)
    assert (after["red.jpg"], after["cyan.jpg"], shown(labelled)) == ([], ["cyan"], SECONDARIES)

    labelled("vocabulary", "add", "rouge, rosso < warm", "grün")
    assert shown(labelled) == SECONDARIES + "rouge, rosso < warm\ngrün\n"
    added = names_by_photo(labelled)
    assert (added["green.jpg"], added["cyan.jpg"]) == (["grün"], ["cyan"])
    for word in "rosso", "warm":
        assert labelled("search", word).paths[0] == str(colours / "red.jpg")

    labelled("vocabulary", "reset")
    assert shown(labelled) == BUILT_IN
    assert "cyan" not in names_by_photo(labelled)["cyan.jpg"]
    assert base_versions(labelled) == [4]


def test_relabelling_gives_what_labelling_gives(labelled, tiny_siglip, colours, tmp_path):
    use_vocabulary(labelled, SECONDARIES)
    use_vocabulary(labelled, PRIMARIES + SECONDARIES)
    fresh = Ndpipe(tmp_path / "fresh")
    expected = label_colours(fresh, tiny_siglip, colours, PRIMARIES + SECONDARIES).by_name
    for name, row in labelled("export", "--labels").by_name.items():
        assert [label | {"version": 1} for label in row["labels"]] == expected[name]["labels"]


def test_followers_get_the_change_and_nothing_for_the_same_text(labelled):
    def changes_after(text):
        cursor = labelled.status()["cursor"]
        use_vocabulary(labelled, text)
        return labelled("export", "--labels", "--since", cursor).by_name

    assert changes_after(PRIMARIES) == {}
    changes = changes_after(SECONDARIES)
    assert (len(changes), changes["cyan.jpg"]["labels"][0]["name"]) == (7, "cyan")


def test_additions_at_the_same_time_are_all_kept(labelled):
    words = ["yellow", "magenta", "cyan", "rouge"]
    with ThreadPoolExecutor(len(words)) as pool:
        list(pool.map(lambda word: labelled("vocabulary", "add", word), words))
    assert sorted(shown(labelled).removeprefix(PRIMARIES).split()) == sorted(words)
    names = names_by_photo(labelled)
    assert [names[f"{word}.jpg"] for word in words[:3]] == [[word] for word in words[:3]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it has no labels"),
        (b"red\n\n, blue\n", "line 3 (', blue'): it has no name"),
        (b"red < a < b\n", "line 1"),
        (b"red\tscarlet\n", "it has a tab inside"),
        (b"red;colour\n", "it has a ';'"),
        (b"colour > red\n", "it has a '>'"),
        (b"* red\n* blue\n", "only groups"),
        (b"red < blue\nblue < red\n", "form a loop"),
        (b"gr\xfcn\n", "not UTF-8"),
        ("red\n".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_changes_nothing(content, cause, labelled, tmp_path):
    (tmp_path / "bad.txt").write_bytes(content)
    cursor = labelled.status()["cursor"]
    refusal = labelled("vocabulary", "use", tmp_path / "bad.txt", code=1).err
    assert f"{tmp_path}/bad.txt: " in refusal
    assert cause in refusal
    assert (shown(labelled), labelled.status()["cursor"]) == (PRIMARIES, cursor)


def test_an_addition_to_a_label_keeps_its_synonyms_and_parent_and_is_shown(labelled):
    added = labelled("vocabulary", "add", "Red, ruby", "cyan < color").err
    assert "added: red, scarlet, ruby < colour" in added and "added: cyan < color\n" in added
    assert labelled("search", "ruby").paths == labelled("search", "scarlet").paths != []


def test_an_addition_that_makes_a_loop_changes_nothing(labelled):
    assert "form a loop" in labelled("vocabulary", "add", "colour < red", code=1).err
    assert shown(labelled) == PRIMARIES


def test_a_file_as_windows_and_spreadsheets_save_it(labelled):
    before = names_by_photo(labelled)
    use_vocabulary(
        labelled, '\ufeff"red, scarlet < colour"\r\n\r\n green # as grass; or > \r\nblue,,'
    )
    assert names_by_photo(labelled) == before
    assert labelled("search", "scarlet").paths


def test_a_model_that_reads_no_text_has_none(ndpipe, library):
    ndpipe("label", library)
    assert "'ndpipe model use " in ndpipe("vocabulary", "add", "red", code=1).err
    assert shown(ndpipe) == BUILT_IN


def test_vectors_are_computed_once_a_machine_with_a_bar(tiny_siglip, colours, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TERM": "xterm"}
    first, second = (Ndpipe(tmp_path / name, tiny_siglip) for name in ("first", "second"))
    ours, theirs = pty.openpty()
    terminal = b""
    with first.start("label", colours, stderr=theirs, env=os.environ | env) as process:
        os.close(theirs)
        with suppress(OSError):  # the other end has closed
            while data := os.read(ours, 4096):
                terminal += data
        process.communicate()
    os.close(ours)
    assert b"computing the vectors of" in terminal
    assert re.search(rb"\] [\d,]+ of [\d,]+ labels", terminal)

    assert "computing" not in second("label", colours, env=env).err
    assert "of 1 label," in second("vocabulary", "add", "rouge", env=env).err


def test_labelling_needs_no_text_tower_once_the_catalog_has_them(
    ndpipe, tiny_siglip, colours, tmp_path
):
    model = shutil.copytree(tiny_siglip, tmp_path / "model")
    label_colours(ndpipe, model, colours / "blue.jpg")
    (model / "tokenizer.model").write_bytes(b"damaged")
    done = ndpipe("label", colours, env={"XDG_CACHE_HOME": tmp_path / "empty"})
    assert done.by_name["red.jpg"]["labels"][0]["name"] == "red"
    assert not (tmp_path / "empty").exists()


def test_a_running_agent_follows_it(ndpipe, tiny_siglip, colours, tmp_path):
    later = (colours / "cyan.jpg").rename(tmp_path / "cyan.jpg")
    label_colours(ndpipe, tiny_siglip, colours)
    with Agent(ndpipe, colours, "--rescan", 1):
        use_vocabulary(ndpipe, SECONDARIES)
        later.rename(colours / "cyan.jpg")
        assert wait_for(lambda: names_by_photo(ndpipe).get("cyan.jpg")) == ["cyan"]


@pytest.mark.parametrize("command", ["relabel", "label"])
def test_a_command_finishes_a_change_that_was_cut_short(command, labelled):
    before = names_by_photo(labelled)
    cut_short(labelled, SECONDARIES)
    assert "run 'ndpipe relabel'" in labelled("status").err
    labelled("gc")
    assert names_by_photo(labelled) == before

    labelled(command)
    assert names_by_photo(labelled)["cyan.jpg"] == ["cyan"]
    assert labelled("status").err == ""
    labelled("gc")
    assert base_versions(labelled) == [2]


def test_a_running_agent_finishes_a_change_that_was_cut_short(labelled, colours):
    with Agent(labelled, colours) as agent:
        wait_for(lambda: agent.status()["scans"] and not agent.status()["busy"])
        with agent.worker_frozen():
            cut_short(labelled, SECONDARIES)
            assert names_by_photo(labelled)["cyan.jpg"] == []
        wait_for(lambda: base_versions(labelled) == [2])
        assert names_by_photo(labelled)["cyan.jpg"] == ["cyan"]
        assert agent.status()["bytes_read"] == 0


def test_the_commands_for_heads(labelled, colours, tmp_path):
    base = ("--head", "base")
    for arguments in ("history",), ("rollback",), ("export", tmp_path / "head.safetensors"):
        assert "'ndpipe vocabulary show'" in labelled("model", *arguments, *base, code=1).err
    assert labelled("model", "history").rows == labelled.status()["heads"] == []
    for command in "train", "suggest":
        assert "cannot be taught" in labelled(command, *base, code=2).err
    assert labelled("relabel", *base).stats["photos"] == 0

    assert {row["name"]: row["photos"] for row in labelled("labels", "list").rows}["green"] == 1
    table = tmp_path / "truth.csv"
    table.write_text(f"path,label\n{colours}/red.jpg,red\n{colours}/blue.jpg,green\n")
    assert labelled("eval", "--csv", table, *base).rows[0]["accuracy"] == 0.5


def region_records(ndpipe):
    stored = (ndpipe.state / "features/2-000000.seg").read_bytes()[SEGMENT_HEADER:]
    size = len(stored) // ndpipe.status()["distinct"]
    return {stored[at + RECORD_HEADER : at + size] for at in range(0, len(stored), size)}


def corner_score(ndpipe):
    return ndpipe("search", "rouge", "--min-score", 0).by_name["corner.jpg"]["match"]


@pytest.mark.parametrize("command", ["forget", "gc"])
def test_erasing_a_photo_erases_its_regions(command, labelled, colours):
    before, score = region_records(labelled), corner_score(labelled)
    (colours / "red.jpg").unlink()
    labelled("label")
    labelled(command, *[colours / "red.jpg"] * (command == "forget"))
    stored = b"".join(path.read_bytes() for path in labelled.state.rglob("*.*"))
    assert sum(record in stored for record in before) == len(before) - 1 == 6
    assert corner_score(labelled) == score


def test_gc_drops_the_regions_of_a_model_that_it_drops(labelled, colours):
    kept = sorted(labelled.state.glob("features/*"))
    labelled("label", colours, "--fit", "pad")
    assert len(list(labelled.state.glob("features/*"))) == 4
    assert labelled("gc").rows[0]["models_removed"] == 1
    assert sorted(labelled.state.glob("features/*")) == kept


def test_a_backup_has_the_regions_and_the_vocabulary(labelled, tmp_path):
    backup = Ndpipe(tmp_path / "backup")
    labelled("backup", backup.state)
    assert backup("check").rows[0]["features"] == 7
    assert (shown(backup), corner_score(backup)) == (PRIMARIES, corner_score(labelled))


@pytest.mark.parametrize("files", ["2-*", "*"], ids=["regions", "both"])
def test_damaged_regions_are_found_and_computed_again(
    files, ndpipe, tiny_siglip, colours, tmp_path
):
    (expected,) = label_colours(ndpipe, tiny_siglip, colours / "corner.jpg").rows[0]["labels"]
    for file in ndpipe.state.glob(f"features/{files}"):
        file.write_bytes(file.read_bytes()[:-20] + b"\xff" * 20)
    assert "run 'ndpipe check'" in ndpipe("backup", tmp_path / "backup", code=1).err
    (report,) = ndpipe("check", code=1).rows
    assert (report["features"], report["damaged"]) == (1, 1)

    use_vocabulary(ndpipe, "red\n")
    done = ndpipe("label")
    assert done.stats["computed"] == 1
    assert done.rows[0]["labels"][0]["score"] == expected["score"]
    ndpipe("check")
