"""The board and membership, against real NATS servers."""

import json
import time
from contextlib import ExitStack
from errno import (
    EACCES,
    ECONNREFUSED,
    EHOSTDOWN,
    EINVAL,
    EKEYREJECTED,
    EKEYREVOKED,
    EMSGSIZE,
    ENODEV,
    ENOTCONN,
    ESTALE,
)
from pathlib import Path
from shutil import copytree

import pytest
from support.agents import wait_for
from support.members import Member, Refused
from support.nats import Nats, Raw, free_ports
from support.peers import Peer

TSAN_RULES = Path(__file__).parents[1] / "tsan.supp"


@pytest.fixture
def nats(request, tmp_path):
    with Nats(tmp_path / "cluster", servers=getattr(request, "param", 1)) as running:
        yield running


@pytest.fixture
def flavour():
    return ""


@pytest.fixture
def join(nats, flavour):
    """Start a command, or with a role a listening agent, under a name; a new one needs `may`."""
    with ExitStack() as undo:

        def start(name, role=None, may=None, peers=()):
            if not (nats.folder / name).exists():
                nats.add(name, may or role)
            member = Member(nats.folder / name, *peers, agent=bool(role), flavour=flavour)
            undo.callback(member.close)
            if role:
                member.port = member("listen", address="127.0.0.1:0")
                wait_for(lambda: member.works("announce", role=role))
            return member

        yield start


def admin_of(join):
    """Three servers take a moment to agree on the first shelves."""

    def attempt():
        try:
            return join(".")
        except Refused:
            return None

    return wait_for(attempt)


@pytest.mark.parametrize("nats", [1, 3], indirect=True)
def test_values(nats, join):
    board = admin_of(join)
    assert board("get", "ledger") == [None, 0]
    first = board("swap", "ledger", {"é": [1, 0.1]}, revision=0)
    assert board("get", "ledger") == [{"é": [1, 0.1]}, first]
    board.refusal(ESTALE, "swap", "ledger", 2, revision=0)
    second = board("swap", "ledger", 2, revision=first)
    board.refusal(ESTALE, "swap", "ledger", 3, revision=first)
    board.refusal(ESTALE, "swap", "job.none", 3, revision=second)
    assert board("get", "ledger") == [2, second]

    for key in ("job.b", "job.a", "job.a.more", "jobs.c", "job"):
        board("put", key, key)
    assert board("list", "job") == ["job.a", "job.a.more", "job.b"]
    board("erase", "job.a")
    board("erase", "job.a")
    assert board("list", "job") == ["job.a.more", "job.b"]
    assert board("list", "job", fleeting=True) == []
    assert board("swap", "job.a", 1, revision=0)

    big = "x" * (2**21 - 2)
    board("put", "result.big", big)
    assert board("get", "result.big")[0] == big
    assert "2 MiB" in board.refusal(EMSGSIZE, "put", "result.big", big + "x")
    for key in ("", "a b", "a.*", "a.>", "a..b", ".a", "a.", "a\r\nPUB", "a" * 300):
        board.refusal(EINVAL, "put", key, 1)


def test_a_fleeting_value_lapses_unless_it_is_renewed(nats, join):
    board = join(".")
    revision = board("swap", "lease", "mine", revision=0, fleeting=True)
    for _ in range(5):
        time.sleep(nats.lease / 4)
        revision = board("swap", "lease", "mine", revision=revision, fleeting=True)
    wait_for(lambda: board("get", "lease", fleeting=True) == [None, 0])
    board.refusal(ESTALE, "swap", "lease", "mine", revision=revision, fleeting=True)
    board("swap", "lease", "again", revision=0, fleeting=True)


@pytest.mark.parametrize("nats", [1, 3], indirect=True)
def test_of_rival_swaps_one_wins_and_every_reader_sees_it(nats, join):
    rivals = [admin_of(join) for _ in range(4)]
    revision = 0
    for turn in range(60):
        for index, rival in enumerate(rivals):
            rival.tell("swap", "ledger", [turn, index], revision=revision)
        winners = []
        for index, rival in enumerate(rivals):
            try:
                winners.append([[turn, index], rival.hear()])
            except Refused as refused:
                assert refused.code == ESTALE, refused
        assert len(winners) == 1
        assert [rival("get", "ledger") for rival in rivals] == winners * len(rivals)
        revision = winners[0][1]


def test_a_ring_wakes_every_host(join):
    store, admin = join("a", may="store"), join(".")
    store("wait", seconds=0)
    assert not store("wait", seconds=0.05)
    admin("ring")
    assert store("wait", seconds=60)
    assert not store("wait", seconds=0)


def test_a_store_writes_only_what_is_its_own(join):
    admin, tuner = join("."), join("t", may="tuner")
    tuner("put", "order.b.1", 1)
    attempts = [
        (["put", "ledger", 1], False),
        (["put", "lease", 1], True),
        (["put", "revoked", 1], False),
        (["put", "member.b", 1], False),
        (["put", "present.b", 1], True),
        (["erase", "order.b.1"], False),
    ]
    stores = [join("a", may="store") for _ in attempts]
    for store, (action, fleeting) in zip(stores, attempts, strict=True):
        store.tell(*action, fleeting=fleeting)
    for store in stores:
        with pytest.raises(Refused, match="does not let a write") as refusal:
            store.hear()
        assert refusal.value.code == EACCES
    assert admin("get", "order.b.1")[0] == 1
    assert admin("get", "ledger") == [None, 0]


def stored_orders(nats):
    with Raw(nats) as raw:
        state = raw.ask("$JS.API.STREAM.INFO.lasting", '{"subjects_filter": "lasting.order.>"}')
    return sorted(state["state"].get("subjects", {}))


def test_a_store_erases_its_orders_and_a_tuner_sweeps_up(nats, join):
    store, admin = join("a", may="store"), join(".")
    for key in ("order.a.1", "order.a.2"):
        admin("put", key, "secret")
    admin.close()
    store("erase", "order.a.1")
    assert store("get", "order.a.1") == [None, 0]
    assert store("list", "order.a") == ["order.a.2"]
    assert len(stored_orders(nats)) == 2

    join("t", "tuner")
    wait_for(lambda: store("list", "order.a") and stored_orders(nats) == ["lasting.order.a.2"])


@pytest.mark.parametrize("flavour", ["", "asan", "tsan"])
@pytest.mark.parametrize("wipe", [False, True])
def test_everything_outlives_nats(nats, join, wipe, tmp_path, monkeypatch):
    # When the server dies, the reader in libnats sends a TLS alert without the writers' lock. The
    # report shows OpenSSL's frames alone, which the other tests go on checking for our own links.
    rules = tmp_path / "tsan.supp"
    rules.write_text(f"{TSAN_RULES.read_text()}race:libssl.so\nrace:libcrypto.so\n")
    monkeypatch.setenv("TSAN_OPTIONS", f"suppressions='{rules}'")
    store, admin = join("a", "store"), join(".")
    admin("put", "ledger", 1)
    nats.kill()
    assert nats.addresses[0] in admin.refusal(ENOTCONN, "put", "job.late", 1)
    store.refusal(ENOTCONN, "announce", role="store")
    with pytest.raises(Refused, match="cannot reach NATS"):
        join(".")

    nats.restart(wipe)
    wait_for(lambda: store.works("announce", role="store") and admin.works("get", "ledger"))
    assert admin("get", "ledger")[0] == (None if wipe else 1)
    assert admin("list", "job") == []
    store("announce", role="store")
    assert admin("members", role="both")["a"]
    admin.call("a")


def test_hosts_may_make_the_shelves_together(nats, join):
    hosts = [join("a", may="store") for _ in range(6)]
    for _ in range(10):
        nats.restart(wipe=True)
        wait_for(lambda: all(host.works("get", "guest.a", fleeting=True) for host in hosts))
        for host in hosts:
            host.tell("list", "job")
        assert [host.hear() for host in hosts] == [[]] * len(hosts)


def test_an_agent_starts_while_nats_is_down(nats):
    folder = nats.add("a", "store")
    nats.kill()
    store = Member(folder, agent=True)
    store("listen", address="127.0.0.1:0")
    store.refusal(ENOTCONN, "announce", role="store")
    store("wait", seconds=0)
    nats.start()
    assert store("wait", seconds=60)
    store("announce", role="store")
    store.close()


def test_calls_to_a_frozen_server_end(nats, join):
    admin = join(".")
    nats.freeze()
    for _ in range(3):
        admin.refusal(ENOTCONN, "get", "ledger")
    with pytest.raises(Refused, match="cannot reach NATS"):
        join(".")
    nats.thaw()
    wait_for(lambda: admin.works("put", "ledger", 1))


@pytest.mark.parametrize("nats", [3], indirect=True)
@pytest.mark.parametrize("victims", [[0], pytest.param([1, 2, 0], marks=pytest.mark.long)])
def test_three_servers_outlive_any_one(nats, join, victims):
    admin, store = admin_of(join), join("a", "store")
    for victim in victims:
        wait_for(lambda: admin.works("put", "ledger", victim))  # noqa: B023
        nats.kill(victim)
        wait_for(lambda: admin.works("put", "job.1", 1))
        assert admin("get", "ledger")[0] == victim
        wait_for(
            lambda: (
                store.works("announce", role="store")
                and admin.works("call", name="a", role="store", times=1)
            )
        )
        nats.start(victim)


def test_members_come_and_go(nats, join):
    admin, store, both = join("."), join("b", "store"), join("a", "tuner", may="both")
    store("announce", role="store", report={"photos": 3})
    listed = admin("members", role="both")
    assert list(listed) == ["a", "b"]
    assert listed["b"].items() >= {"role": "store", "report": {"photos": 3}}.items()
    assert list(admin("members", role="tuner")) == ["a"]

    store.close()
    assert admin("members", role="store") == {"b": None}
    admin.refusal(EHOSTDOWN, "call", name="b", role="store")
    admin.refusal(EHOSTDOWN, "call", name="nobody", role="store")
    both.kill()
    wait_for(lambda: admin("members", role="tuner") == {"a": None})


def test_a_wildcard_stands_for_the_address_that_reaches_nats(nats, join):
    store = Member(nats.add("a", "store"), agent=True)
    port = store("listen", address="0.0.0.0:0")
    wait_for(lambda: store.works("announce", role="store"))
    assert join(".")("members", role="store")["a"]["address"] == f"127.0.0.1:{port}"
    store.close()


def test_commands_share_a_certificate_with_each_other_and_with_an_agent(nats, join):
    store, tuner = join("a", "store"), join("t", "tuner")
    first, second = join("t"), join("t")
    first.close()
    assert second("members", role="tuner")["t"]["address"] == f"127.0.0.1:{tuner.port}"
    tuner.close()
    time.sleep(nats.lease * 1.25)
    assert store("get", "guest.t", fleeting=True)[0]
    store("announce", role="store")
    second.call("a", size=100_000, times=3)


@pytest.mark.parametrize("flavour", ["", "asan", "tsan"])
def test_threads_share_a_cluster(join):
    store, admin = join("a", "store"), join(".")
    store("announce", role="store")
    admin.call("a", size=10_000, times=3, links=8)


def test_a_store_cannot_pass_for_a_tuner(join):
    admin, store = join("."), join("a", "tuner", may="store")
    assert "role store" in admin.refusal(EKEYREJECTED, "call", name="a", role="tuner")
    sealed = store("seal", value=1, purpose="ledger")
    admin.refusal(EKEYREJECTED, "unseal", value=sealed, purpose="ledger", role="tuner")


def test_nonsense_on_the_board_harms_no_other_member(nats, join):
    admin, store = join("."), join("a", "store")
    good = admin("get", "present.a", fleeting=True)[0]
    admin("put", "member.b", {"role": "store"})
    for key, value in [("member.c", []), ("member.d.e", good), ("member." + "f" * 99, good)]:
        admin("put", key, value)
    for change in ({"address": "localhost:1"}, {"address": 3}, {"role": "x"}, {"transport": ""}):
        admin("put", "present.b", good | change, fleeting=True)
        store("announce", role="store")
        listed = admin("members", role="both")
        assert (list(listed), bool(listed["a"]), listed["b"]) == (["a", "b"], True, None)

    admin("put", "present.b", good, fleeting=True)
    assert "address is a" in admin.refusal(EKEYREJECTED, "call", name="b", role="store")

    with Raw(nats) as raw:
        raw.ask("lasting.ledger", "{not JSON")
    value, revision = admin("get", "ledger")
    assert value is None
    admin("swap", "ledger", 1, revision=revision)

    for forger in (store, join("other", may="admin")):
        admin("put", "revoked", forger("seal", value={good["serial"]: "a"}, purpose="revoked"))
        store("announce", role="store")
        join(".").call("a")


def test_a_removed_host_is_cut_off_for_good(nats, join, tmp_path):
    admin, store, tuner = join("."), join("a", "store"), join("t", "tuner")
    sealed = tuner("seal", value=1, purpose="ledger")
    assert store("unseal", value=sealed, purpose="ledger", role="tuner") == 1
    admin("put", "order.t.1", 1)
    old = copytree(nats.folder / "t", tmp_path / "old")

    assert "reload" not in nats.remove("t")
    wait_for(lambda: not tuner.works("get", "ledger"))
    assert list(admin("members", role="both")) == ["a"]
    assert admin("list", "order") == []

    def knows(member):
        member("announce", role="store")
        return not member.works("unseal", value=sealed, purpose="ledger", role="tuner")

    wait_for(lambda: knows(store))
    store.refusal(EKEYREVOKED, "unseal", value=sealed, purpose="ledger", role="tuner")

    nats.add("t", "tuner")
    new = join("t", "tuner")
    store("announce", role="store")
    new.call("a")
    with pytest.raises(Refused, match="NATS refuses t"):
        Member(old)

    admin.close()
    nats.restart(wipe=True)
    wait_for(lambda: new.works("announce", role="tuner"))
    new("announce", role="tuner")
    assert knows(join("late", "store"))


def test_a_revoked_host_gets_nothing_even_if_nats_was_not_reloaded(nats, join):
    store, tuner = join("a", "store"), join("t", "tuner")
    (nats.folder / "nats-server.pid").unlink()
    assert "--signal reload" in nats.remove("t")
    wait_for(lambda: not tuner.works("announce", role="tuner"))
    assert "t was removed" in tuner.refusal(EKEYREVOKED, "announce", role="tuner")

    serial = next(iter(json.loads((nats.folder / "cluster.json").read_text())["revoked"]))
    tuner("put", "guest.t", {"serial": serial}, fleeting=True)
    with Peer.dial(nats.folder / "t", store.port) as peer:
        peer.send("echo")
        assert peer.receive() is None
    assert "t: its certificate was revoked" in store.log()


def test_a_caller_that_is_not_on_the_board_gets_nothing(nats, join):
    store = join("a", "store")
    with Peer.dial(nats.add("t", "tuner"), store.port) as peer:
        peer.send("echo")
        assert peer.receive() is None
    assert "t: NATS does not know it" in store.log()


def test_another_clusters_host_is_refused_by_nats(nats, tmp_path):
    other = Nats(tmp_path / "other").add("a", "admin")
    (other / "cluster.json").write_text((nats.add("a", "admin") / "cluster.json").read_text())
    with pytest.raises(Refused, match="another cluster's"):
        Member(other)
    (other / "nats.pem").write_text((nats.folder / "nats.pem").read_text())
    with pytest.raises(Refused):
        Member(other)


def test_a_peer_that_is_set_takes_the_place_of_what_was_announced(nats, join):
    store = join("a", "store")
    closed = f"127.0.0.1:{free_ports(1)[0]}"

    def announce_wrongly(admin):
        store("announce", role="store")
        entry = admin("get", "present.a", fleeting=True)[0]
        admin("put", "present.a", entry | {"address": closed}, fleeting=True)
        return admin

    assert closed in announce_wrongly(join(".")).refusal(ECONNREFUSED, "call", name="a")
    for text in (f"a localhost:{store.port}", f" a\t127.0.0.1:{store.port}  TCP "):
        admin = announce_wrongly(join(".", peers=[f"a {closed}", text, f"b {closed} rdma"]))
        assert admin.call("a")["transport"] == "tcp"
    if not list(Path("/sys/class").glob("infiniband/*")):
        admin = announce_wrongly(join(".", peers=[f"a 127.0.0.1:{store.port} rdma"]))
        assert "no RDMA device" in admin.refusal(ENODEV, "call", name="a")
    for text in ("a", "a b", "a b:0", "a.b c:1", "a b:1 udp", "a b:1 tcp more", "a ::1:1", ""):
        with pytest.raises(Refused) as refusal:
            join(".", peers=[text])
        assert refusal.value.code == EINVAL
