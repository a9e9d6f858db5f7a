"""The package's scripts for removal, run as dpkg runs them but in a root of their own."""

import os
import subprocess

import pytest
from support.programs import BUILD, ROOT, Ndpipe


@pytest.fixture
def service(tmp_path, tiny, library):
    ndpipe = Ndpipe(tmp_path / "root/var/lib/ndpipe", tiny)
    ndpipe("label", library)
    return ndpipe


def run_script(service, name, action):
    """The program is there only until prerm has run."""
    path = f"{BUILD}/bin:/usr/bin:/bin" if name == "prerm" else "/usr/bin:/bin"
    env = os.environ | {"DPKG_ROOT": str(service.state.parents[2]), "PATH": path}
    command = ["sh", ROOT / f"debian/ndpipe.{name}", action]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def purge(service):
    run_script(service, "prerm", "remove")
    run_script(service, "postrm", "remove")
    return run_script(service, "postrm", "purge")


def exports(service):
    return sorted(service.state.parents[1].glob("backups/*"))


def taught_by_path(service):
    """The export's own order is that in which the photos happened to be decoded."""
    return sorted(service("export", "--taught").rows, key=lambda row: row["path"])


def test_a_purge_leaves_an_export_that_teaches_the_same(service, library):
    service("teach", "=cat, grey", library / "0000.jpg", "--group", "holiday")
    service("teach", "--not", "dog", library / "0001.jpg", "--head", "pets")
    taught = taught_by_path(service)
    said = purge(service)
    (kept,) = exports(service)
    assert str(kept) in said
    assert kept.stat().st_mode & 0o777 == 0o600
    assert not service.state.exists()

    service("teach", "--csv", kept, "--model", service.model)
    assert taught_by_path(service) == taught
    purge(service)
    assert len(exports(service)) == 2


def test_nothing_is_left_without_taught_labels_or_after_installing_again(service, library):
    purge(service)
    assert (exports(service), service.state.exists()) == ([], False)
    service("teach", "cat", library / "0000.jpg", "--model", service.model)
    run_script(service, "prerm", "remove")
    run_script(service, "postinst", "configure")
    assert exports(service) == []


@pytest.mark.parametrize("trouble", ["damaged", "taught since"])
def test_a_catalog_without_a_current_export_is_kept(trouble, service, library):
    database = service.state / "catalog.db"
    service("teach", "cat", library / "0000.jpg")
    if trouble == "damaged":
        database.write_bytes(bytes(4096) + database.read_bytes()[4096:])
    run_script(service, "prerm", "remove")
    if trouble == "taught since":
        service("teach", "dog", library / "0001.jpg")
    assert f"keeping {service.state}" in run_script(service, "postrm", "purge")
    assert database.exists()
