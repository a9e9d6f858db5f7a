"""ndpipe cluster init, add and remove."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.crashes import MODES, Scenario, fail_each_call
from support.members import Member, Refused
from support.nats import SERVER, Nats, free_ports

HOST_FILES = ["authority.pem", "cluster.json", "host.key", "host.pem", "nats.pem"]


def settings(folder):
    return json.loads((folder / "cluster.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_sound(folder):
    """NATS takes the configuration, and every host has the certificate that is its user there."""
    subprocess.run([SERVER, "-t", "-c", folder / "nats-server.conf"], check=True)
    for name, host in settings(folder)["hosts"].items():
        own = folder if name == "authority" else folder / name
        assert f'"{name}@{host["serial"]}"' in (folder / "nats-users.conf").read_text()
        assert host["serial"] in describe(own, "-serial").lower()
        Member(own, agent=True).close()


def describe(folder, *options):
    command = ["openssl", "x509", "-noout", "-in", folder / "host.pem", *options]
    return subprocess.check_output(command, text=True)


def test_a_hosts_folder_stands_alone_and_keeps_its_key_private(tmp_path):
    mask = os.umask(0)
    try:
        nats = Nats(tmp_path / "new/cluster")
        host = nats.add("Store_1-a", "store")
    finally:
        os.umask(mask)
    assert sorted(path.name for path in host.iterdir()) == HOST_FILES
    assert {path.stat().st_mode & 0o777 for path in nats.folder.rglob("*.key")} == {0o600}
    assert not any(path.stat().st_mode & 0o022 for path in nats.folder.rglob("*"))
    assert settings(host) == {"format": 1, "nats": nats.addresses, "lease_seconds": 2}
    shown = describe(host, "-text")
    assert "CN = Store_1-a, OU = store" in shown
    assert "ED25519" in shown
    with nats:
        Member(shutil.move(host, tmp_path / "elsewhere")).close()


def test_any_folder_name_will_do(tmp_path):
    with Nats(tmp_path / 'a "b" \\n $HOME #é\t{') as nats:
        Member(nats.add("a" * 63, "both")).close()


def test_the_ways_to_name_three_servers(ndpipe, tmp_path):
    servers = ["one.example:4222", "[fd00::2]:4222", "10.0.0.3:4222"]
    options = ["--nats", f"nats://{servers[0]}, {servers[1]}", f"--nats={servers[2]}"]
    ndpipe("cluster", "init", ".", *options, cwd=tmp_path)
    assert settings(tmp_path)["nats"] == servers
    assert settings(tmp_path)["lease_seconds"] == 10
    assert not (tmp_path / "nats-server.conf").exists()
    for index in "123":
        subprocess.run([SERVER, "-t", "-c", tmp_path / f"nats-server-{index}.conf"], check=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("init c", "needs --nats"),
        ("init c --nats host", "not HOST:PORT"),
        ("init c --nats host:0", "port must be"),
        ('init c --nats ho"st:1', "not HOST:PORT"),
        ("init c --nats a:1,b:1", "one server or three"),
        ("init c --nats a:1,b:1,A:1", "clash"),
        ("init c --nats a:1,b:1,a:2001", "clash"),
        ("init c --nats a:1,b:1,c:65000", "from 1 to 63535"),
        ("init c --nats a:1 --lease 0", "--lease takes"),
        ("add c a", "needs --role"),
        ("add c a --role boss", "needs --role"),
        ("add c --role store", "needs DIR NAME"),
        *((f"add c {name} --role store", "cannot be a host's name") for name in ("..", "é", "a/b")),
        ("add c cluster.json --role store", "cannot be a host's name"),
        (f"add c {'a' * 64} --role store", "1 to 63"),
        ("remove c a.*", "cannot be a host's name"),
    ],
)
def test_wrong_usage(ndpipe, tmp_path, words, message):
    assert message in ndpipe("cluster", *words.split(), code=2, cwd=tmp_path).err
    assert list(tmp_path.iterdir()) == []


def test_what_exists_is_never_overwritten(ndpipe, tmp_path):
    nats = Nats(tmp_path / "cluster")
    host = nats.add("a", "store")
    Nats(nats.folder / "inner")
    before = contents(tmp_path)
    for folder, words, message in [
        (nats.folder, "init --nats a:1", "already holds a cluster"),
        (host, "init --nats a:1", "already holds a cluster"),
        (nats.folder, "add a --role tuner", "already a host"),
        (nats.folder, "add inner --role tuner", "holds another cluster"),
        (nats.folder, "add authority --role admin", "the folder's own"),
        (nats.folder, "remove authority", "the folder's own"),
        (nats.folder, "remove b", "no host named b"),
        (host, "add b --role store", "has no authority.key"),
        (tmp_path, "add b --role store", "has no cluster.json"),
        (tmp_path / "none", "remove b", "No such file"),
    ]:
        verb, *rest = words.split()
        assert message in ndpipe("cluster", verb, folder, *rest, code=1).err
    assert contents(tmp_path) == before

    (nats.folder / "cluster.json").unlink()
    assert "authority.key is in the way" in nats.run("init", "--nats", "a:1", code=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"nats": []}, "must list"),
        ({"nats": [4222]}, "not HOST:PORT"),
        ({"lease_seconds": 0}, "lease_seconds"),
        ({"hosts": {}}, "damaged"),
    ],
)
def test_settings_that_are_newer_or_damaged_are_refused_untouched(tmp_path, change, message):
    nats = Nats(tmp_path / "cluster")
    (nats.folder / "cluster.json").write_text(json.dumps(settings(nats.folder) | change))
    before = contents(tmp_path)
    assert message in nats.run("add", "a", "--role", "store", code=1)
    assert contents(tmp_path) == before


def test_files_that_do_not_belong_together_are_named(tmp_path):
    host, other = (Nats(tmp_path / name).add("a", "store") for name in ("one", "two"))
    for name, message in [("host.key", "not that of"), ("host.pem", "not of this cluster")]:
        shutil.copy(other / name, host)
        with pytest.raises(Refused, match=message):
            Member(host)
    (host / "host.key").write_text("")
    with pytest.raises(Refused, match="the key is damaged"):
        Member(host)


def test_hosts_may_be_added_at_once(tmp_path):
    nats = Nats(tmp_path / "cluster")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: nats.add(name, "store"), "abcdefgh"))
    assert len(settings(nats.folder)["hosts"]) == 9
    assert_sound(nats.folder)


def test_only_the_folders_own_server_is_reloaded(tmp_path):
    nats = Nats(tmp_path / "cluster")
    with Nats(tmp_path / "other") as other, subprocess.Popen(["sleep", "600"]) as bystander:
        for pid in (bystander.pid, other.processes[0].pid, "x"):
            (nats.folder / "nats-server.pid").write_text(str(pid))
            assert "--signal reload" in nats.run("add", f"a{pid}", "--role", "store")
        assert bystander.poll() is None
        bystander.kill()
        assert "Reloaded" not in other.log().read_text()


def test_a_removal_while_nats_is_down_is_run_again(tmp_path):
    nats = Nats(tmp_path / "cluster")
    host = nats.add("a", "store")
    with nats:
        store = Member(host, agent=True)
        store("listen", address="127.0.0.1:0")
        store("announce", role="store")
        store.close()
    assert "run this again" in nats.remove("a", code=4)
    with nats:
        with pytest.raises(Refused, match="NATS refuses a"):
            Member(host)
        nats.remove("a")
        admin = Member(nats.add("b", "admin"))
        assert admin("list", "member") == []
        assert admin("get", "revoked")[0]
        admin.close()


def starting(ndpipe, folder):
    folder.mkdir()

    def survived(_):
        if (folder / "cluster.json").exists():
            assert_sound(folder)

    arguments = ("cluster", "init", folder, "--nats", f"127.0.0.1:{free_ports(1)[0]}")
    return Scenario(ndpipe, arguments, folder, survived, lambda: assert_sound(folder), None, False)


def adding(ndpipe, folder):
    Nats(folder).add("a", "store")

    def finished():
        assert sorted(settings(folder)["hosts"]) == ["a", "authority", "b"]
        assert_sound(folder)

    arguments = ("cluster", "add", folder, "b", "--role", "tuner")
    return Scenario(
        ndpipe, arguments, folder, lambda _: assert_sound(folder), finished, None, False
    )


def removing(ndpipe, folder):
    nats = Nats(folder)
    nats.add("a", "store")
    nats.add("b", "store")
    serial = settings(folder)["hosts"]["b"]["serial"]

    def finished():
        assert settings(folder)["revoked"] == {serial: "b"}
        assert serial not in (folder / "nats-users.conf").read_text()
        assert_sound(folder)

    arguments = ("cluster", "remove", folder, "b")
    return Scenario(ndpipe, arguments, folder, lambda _: assert_sound(folder), finished)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("prepare", [starting, adding, removing])
@pytest.mark.parametrize("most", [6, pytest.param(None, marks=pytest.mark.long)])
def test_a_failure_at_each_write(ndpipe, tmp_path, prepare, mode, most):
    assert fail_each_call(prepare(ndpipe, tmp_path / "cluster"), mode, most) >= 5
