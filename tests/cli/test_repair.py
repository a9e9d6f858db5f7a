"""backup and repair of a catalog with a damaged database."""

import hashlib
import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from support.catalogs import KEPT
from support.copies import design_and_build
from support.models import resnet_tensors, write_model
from support.pictures import write_library
from support.programs import Ndpipe
from support.vocabularies import PRIMARIES, label_colours

PAGE = 4096


@pytest.fixture(scope="module")
def sound(tmp_path_factory, tiny):
    """The paths and labels are long so that their tables and indexes have several levels."""
    work = tmp_path_factory.mktemp("sound")
    photos = write_library(work / "photos" / ("long " * 20), 80)
    ndpipe = Ndpipe(work / "state", tiny)
    ndpipe("label", work / "photos")
    ndpipe("teach", "first " * 15 + "label", *photos[:35])
    ndpipe("teach", "second " * 15 + "label", *photos[35:70])
    ndpipe("train")
    ndpipe("teach", "--not", "other", *photos[::9], "--group", "a group")
    ndpipe("teach", "x" * 1000, photos[0], "--head", "overflow", "--group", "y" * 1000)
    ndpipe("forget", photos[79])
    design_and_build(ndpipe, photos[0])
    return ndpipe


def query(ndpipe, sql):
    with closing(sqlite3.connect(f"file:{ndpipe.state}/catalog.db?immutable=1", uri=True)) as db:
        return db.execute(sql).fetchall()


def pages_of(ndpipe):
    """By SQLite's own account, each page's tree and kind."""
    return {
        page: rest for page, *rest in query(ndpipe, "SELECT pageno, name, pagetype FROM dbstat")
    }


def taught(ndpipe):
    return {tuple(sorted(row.items())) for row in ndpipe("export", "--taught").rows}


def damage(sound, folder, *pages, fill=bytes):
    shutil.rmtree(folder, ignore_errors=True)
    copy = Ndpipe(shutil.copytree(sound.state, folder), sound.model)
    with (folder / "catalog.db").open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * PAGE)
            file.write(fill(PAGE))
    return copy


def labels_on(ndpipe, page):
    """How many taught labels have some of their bytes in a page."""
    sql = f"SELECT iif(pagetype = 'overflow', 1, ncell) FROM dbstat WHERE pageno = {page}"
    rows = query(ndpipe, sql + " AND name = 'taught'")
    return rows[0][0] if rows else 0


def assert_survives_losing(page, sound, everything, tmp_path):
    ndpipe, backup = damage(sound, tmp_path / "damaged", page), Ndpipe(tmp_path / f"backup{page}")
    refused = ndpipe("backup", backup.state, code=1)
    assert f"{ndpipe.state}/catalog.db is damaged" in refused.err
    assert not (backup.state / "catalog.db").exists()

    lost = labels_on(sound, page)
    done = ndpipe("repair", code=None)
    (report,) = done.rows
    versions = "SELECT count(*) FROM heads WHERE name != 'base'"
    assert done.code == (3 if lost or query(ndpipe, versions) != query(sound, versions) else 0)
    kept = taught(ndpipe)
    assert kept <= everything
    assert len(kept) == len(everything) - lost
    missing = [dict(row) for row in everything - kept]
    assert sorted((row["path"], row["head"], row["label"]) for row in report["lost_labels"]) == (
        sorted((row["path"], row["head"], row["label"]) for row in missing)
    )
    assert query(ndpipe, "PRAGMA integrity_check") == [("ok",)]
    ndpipe("backup", backup.state)
    return ndpipe


def sample_of(pages):
    """One page of each kind from the trees that taught labels depend on, and of weights."""
    trees = ("sqlite_schema", "taught", "contents", "photos", "parts", "taught_by_label")
    return {tuple(kind): page for page, kind in pages.items() if kind[0] in trees}.values()


def test_a_zeroed_page_fails_the_backup_and_costs_only_its_own_labels(sound, tmp_path):
    everything, pages = taught(sound), pages_of(sound)
    kinds = {kind for tree, kind in pages.values() if tree == "taught"}
    assert kinds == {"internal", "leaf", "overflow"}
    for page in sample_of(pages):
        assert_survives_losing(page, sound, everything, tmp_path)


def base_labels(ndpipe):
    rows = ndpipe("export", "--labels", "--head", "base").rows
    return [{key: value for key, value in row.items() if key != "id"} for row in rows]


@pytest.mark.long
def test_every_page_zeroed_in_turn(sound, tmp_path, figure):
    everything, pages, labels = taught(sound), pages_of(sound), base_labels(sound)
    found = sound("search", "entity", "--min-score", 0, "--limit", 0, "--head", "base").paths
    for page, kind in sorted(pages.items()):
        try:
            ndpipe = assert_survives_losing(page, sound, everything, tmp_path)
            ndpipe("label", "--copies", "never", *[row["path"] for row in labels])
            assert base_labels(ndpipe) == labels
            search = ndpipe("search", "entity", "--min-score", 0, "--limit", 0, "--head", "base")
            assert sorted(search.paths) == sorted(found)
            ndpipe("train", "--force")
            ndpipe("gc")
            ndpipe("check")
        except AssertionError as problem:
            raise AssertionError(f"page {page}, {kind}") from problem
    figure(f"each of {len(pages)} pages zeroed in turn")


@pytest.mark.parametrize("rounds", [4, pytest.param(150, marks=pytest.mark.long)])
def test_many_pages_of_zeros_or_noise(rounds, sound, tmp_path):
    everything, pages = taught(sound), pages_of(sound)
    for seed in range(rounds):
        chance = random.Random(seed)
        hit = chance.sample([page for page in pages if pages[page][1] != "overflow"], 6)
        ndpipe = damage(sound, tmp_path / "damaged", *hit, fill=(bytes, chance.randbytes)[seed % 2])
        assert ndpipe("repair", code=None).code in (0, 3), seed
        lost = sum(labels_on(sound, page) for page in hit)
        assert query(ndpipe, "SELECT count(*) FROM taught") == [(len(everything) - lost,)], seed
        ndpipe("check")


def test_a_rebuild_changes_no_intact_row(sound, tmp_path):
    ndpipe = damage(sound, tmp_path / "damaged", 1)
    cursor = sound.status()["cursor"]
    assert ndpipe("repair").rows[0]["rebuilt"]
    for (table,) in query(sound, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
        if table not in ("counters", "spans", "sqlite_sequence"):
            rows = f"SELECT * FROM {table} ORDER BY 1, 2"
            assert query(ndpipe, rows) == query(sound, rows)
    assert "repaired" in ndpipe("export", "--labels", "--since", cursor, code=1).err
    assert len(ndpipe("export", "--labels", "--since", 0).rows) == 80

    assert (ndpipe.state / "catalog.db.damaged").read_bytes()[PAGE:] == (
        (sound.state / "catalog.db").read_bytes()[PAGE:]
    )
    ndpipe("gc")
    assert not (ndpipe.state / "catalog.db.damaged").exists()


@pytest.mark.parametrize("tree", ["sqlite_schema", "photos", "contents"])
def test_a_damaged_catalog_of_format_1(tree, tmp_path):
    old = Ndpipe(KEPT / "format-1/state")
    whole = Ndpipe(shutil.copytree(old.state, tmp_path / "whole"))
    page = min(page for page, kind in pages_of(old).items() if kind[0] == tree)
    ndpipe = damage(old, tmp_path / "damaged", page)
    ndpipe("repair")
    assert taught(ndpipe) == taught(whole)
    assert ndpipe("model", "history").rows == whole("model", "history").rows


def test_labels_that_a_crash_left_in_the_log_are_kept(sound, tmp_path):
    live = damage(sound, tmp_path / "live")
    with closing(sqlite3.connect(live.state / "catalog.db")) as other:
        other.execute("SELECT * FROM counters").fetchall()  # keeps the log in being
        live("teach", "latest", live("export", "--labels").paths[75])
        everything = taught(live)
        ndpipe = damage(live, tmp_path / "damaged", 1)
    assert (ndpipe.state / "catalog.db-wal").stat().st_size
    ndpipe("repair")
    assert taught(ndpipe) == everything


def test_forgotten_photos_stay_forgotten(sound, tmp_path):
    page = next(page for page, kind in pages_of(sound).items() if kind[0] == "forgotten")
    ndpipe, marks = damage(sound, tmp_path / "damaged", page), "SELECT digest FROM forgotten"
    ndpipe("repair")
    assert query(ndpipe, marks) == query(sound, marks) != []


def test_a_lost_version_is_named(sound, tmp_path):
    page = max(page for page, kind in pages_of(sound).items() if kind == ["parts", "leaf"])
    (report,) = damage(sound, tmp_path / "damaged", page)("repair", code=3).rows
    assert report["lost_versions"] == [{"head": "custom", "version": 1}]


@pytest.mark.parametrize("tree", ["classes", "predictions"])
def test_a_models_own_labels_are_made_again_from_the_features(tree, sound, tmp_path):
    page = min(page for page, kind in pages_of(sound).items() if kind == [tree, "leaf"])
    ndpipe = damage(sound, tmp_path / "damaged", page)
    (report,) = ndpipe("repair").rows
    assert (report["damaged_tables"], report["damaged"]) == ([tree], 0)
    for table in ("features", "classes"):
        assert query(ndpipe, f"SELECT * FROM {table}") == query(sound, f"SELECT * FROM {table}")
    assert base_labels(ndpipe) == base_labels(sound)


@pytest.mark.parametrize("config", [{}, {"problem_type": "multi_label_classification"}], ids=len)
def test_features_and_labels_outlive_the_list_of_heads(config, ndpipe, library, tmp_path):
    ndpipe.model = write_model(tmp_path / "model", resnet_tensors(classes=20), **config)
    ndpipe("label", library)
    page = next(page for page, kind in pages_of(ndpipe).items() if kind[0] == "heads")
    repaired = damage(ndpipe, tmp_path / "damaged", page)
    assert repaired("repair").rows[0]["damaged_tables"] == ["heads"]
    for table in ("heads", "features"):
        assert query(repaired, f"SELECT * FROM {table}") == query(ndpipe, f"SELECT * FROM {table}")
    assert repaired("search", "--like", library / "0000.jpg").paths
    assert repaired("label", library).stats["computed"] == 0


@pytest.mark.parametrize("tree", ["heads", "classes", "parts", "predictions", "peaks"])
def test_a_vocabularys_head_is_made_again_from_its_text(
    tree, ndpipe, tiny_siglip, colours, tmp_path
):
    label_colours(ndpipe, tiny_siglip, colours)
    shutil.rmtree(colours)
    page = min(page for page, kind in pages_of(ndpipe).items() if kind == [tree, "leaf"])
    repaired = damage(ndpipe, tmp_path / "damaged", page)
    assert repaired("repair").rows[0]["damaged_tables"] == [tree]
    assert repaired("vocabulary", "show").out == PRIMARIES
    assert base_labels(repaired) == base_labels(ndpipe)
    for word in "scarlet", "rouge":
        assert repaired("search", word).rows == ndpipe("search", word).rows != []
    assert repaired("check").rows[0]["features"] == 7


def test_a_vocabularys_changed_vectors_are_found_and_made_again(ndpipe, tiny_siglip, colours):
    label_colours(ndpipe, tiny_siglip, colours)
    before = base_labels(ndpipe)
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db, db:
        db.execute("UPDATE parts SET data = zeroblob(length(data)) WHERE name = 'weights'")
    assert "run 'ndpipe repair'" in ndpipe("check", code=1).err
    ndpipe("repair")
    assert base_labels(ndpipe) == before


def test_a_lost_vocabulary_is_named(ndpipe, tiny_siglip, colours, tmp_path):
    label_colours(ndpipe, tiny_siglip, colours, PRIMARIES + "# a long comment\n" * 400)
    page = max(page for page, kind in pages_of(ndpipe).items() if kind == ["notes", "overflow"])
    repaired = damage(ndpipe, tmp_path / "damaged", page)
    assert "'ndpipe vocabulary show'" in repaired("repair").err
    assert base_labels(repaired) == base_labels(ndpipe)


def test_labels_of_earlier_edits_are_not_counted_as_lost(ndpipe, tmp_path):
    (photo,) = write_library(tmp_path / "photos", 1)
    ndpipe("teach", "ours", photo)
    photo.write_bytes(photo.read_bytes() + b"edited")
    ndpipe("label", photo)
    assert query(ndpipe, "SELECT count(*) FROM taught") == [(2,)]
    page = next(page for page, kind in pages_of(ndpipe).items() if kind[0] == "taught")
    done = damage(ndpipe, tmp_path / "damaged", page)("repair", code=3)
    assert done.rows[0]["lost_labels"] == [{"path": str(photo), "label": "ours", "head": "custom"}]
    assert "lost 1 taught label\n" in done.err


def test_repair_leaves_alone_what_it_need_not_or_cannot_rebuild(sound, tmp_path):
    ndpipe = Ndpipe(tmp_path / "copy")
    assert "no catalog" in ndpipe("repair", code=1).err
    database = damage(sound, ndpipe.state).state / "catalog.db"
    before = hashlib.sha256(database.read_bytes()).digest()
    assert not ndpipe("repair").rows[0]["rebuilt"]
    assert hashlib.sha256(database.read_bytes()).digest() == before

    database.write_bytes(bytes(3 * PAGE))
    assert "can be read: restore it" in ndpipe("repair", code=1).err
    assert [path.name for path in ndpipe.state.glob("catalog*")] == ["catalog.db"]
    database.unlink()
    assert "missing or empty" in ndpipe("repair", code=1).err


def test_a_catalog_that_is_in_use_is_not_rebuilt(sound, tmp_path):
    page = next(page for page, kind in pages_of(sound).items() if kind[0] == "photos_by_sequence")
    ndpipe = damage(sound, tmp_path / "damaged", page)
    with ndpipe.start("export", "--labels", pipesize=4096) as reader:
        reader.stdout.read(1)
        assert f"process {reader.pid} (ndpipe export) has it open" in ndpipe("repair", code=1).err
        reader.stdout.read()
    ndpipe("repair")


@pytest.mark.parametrize("files", ["features/*", "copies/*"])
def test_damaged_features_or_copies_fail_the_backup_until_they_are_mended(files, sound, tmp_path):
    ndpipe, backup = damage(sound, tmp_path / "damaged"), Ndpipe(tmp_path / "backup")
    file = next(ndpipe.state.glob(files))
    file.write_bytes(file.read_bytes()[:-20] + b"\xff" * 20)
    assert "run 'ndpipe check'" in ndpipe("backup", backup.state, code=1).err
    assert "never finished" in backup("status", code=1).err
    ndpipe("repair")
    ndpipe("backup", backup.state)
    backup("check")


def open_to_others(folder):
    """What a user who may enter `folder` can read there."""
    return [path.name for path in folder.iterdir() if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_a_backup_in_an_existing_folder_is_private(sound, tmp_path):
    folder = tmp_path / "shared"
    folder.mkdir(0o755)
    sound("backup", folder, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert sorted(path.name for path in folder.iterdir()) == ["catalog.db", "copies", "features"]
    for each in (folder, folder / "features", folder / "copies"):
        assert open_to_others(each) == []


def test_a_catalog_in_an_existing_folder_is_private(ndpipe, library):
    ndpipe.state.mkdir(0o755, parents=True)
    ndpipe("label", library)
    assert open_to_others(ndpipe.state) == []


@pytest.mark.parametrize(("mode", "umask"), [(0o600, "000"), (0o640, "077")])
def test_new_files_get_the_permissions_of_the_database(mode, umask, ndpipe, library):
    wrapper = ["sh", "-c", f'umask {umask}; exec "$@"', "sh"]
    ndpipe("model", "use", ndpipe.model)
    ndpipe.state.chmod(0o755)
    (ndpipe.state / "catalog.db").chmod(mode)
    ndpipe("label", library, wrapper=wrapper)
    ndpipe("compact", "design", library, "--sample", 6, wrapper=wrapper)
    ndpipe("compact", "build", library, wrapper=wrapper)
    made = [path for path in ndpipe.state.rglob("*") if path.name != "lock"]
    assert {path.suffix for path in made} == {"", ".db", ".seg", ".pack", ".svg"}
    for path in made:
        entered = (mode & 0o444) >> 2 if path.is_dir() else 0
        assert stat.S_IMODE(path.stat().st_mode) == mode | entered, path
