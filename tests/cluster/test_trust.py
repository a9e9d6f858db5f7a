"""What agents give to peers that have no right to it, and take from peers that misbehave."""

import json
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from support.agents import wait_for
from support.clusters import UNWATCHED, Across, Cluster
from support.codec import END, Bits, encode, varint
from support.nats import Nats, Raw
from support.peers import DATA, FRAME_LIMIT, Peer, frame, message, tls_context
from support.spreads import Spread, converge

NAN = struct.pack("<f", np.nan)
ENDING_SIZE = 11  # of what precedes a result, if no photo was labelled


class Tamperer:
    """Stands between the tuner and store b, with their credentials, and spoils b's answers."""

    def __init__(self, cluster):
        self.cluster, self.spoil = cluster, None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while self.listener.fileno() >= 0:
            with suppress(OSError, TypeError):
                self.relay()

    def relay(self):
        with (
            Peer.accept(self.cluster["b"].credentials, self.listener) as tuner,
            Peer.dial(self.cluster["tuner"].credentials, port_of(self.cluster, "b")) as store,
        ):
            while request := tuner.receive():
                store.send(*request)
                kind = None
                while kind not in ("done", "failed"):
                    kind, data = store.receive()
                    spoilt = self.spoil and self.spoil(request[0], kind, data)
                    tuner.send_raw(spoilt or frame(DATA, message(kind, data)))


def port_of(cluster, name):
    return int(cluster.nodes()[name]["address"].rsplit(":", 1)[1])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny):
    with Cluster(tmp_path_factory.mktemp("trust"), tiny, UNWATCHED, lease=10) as cluster:
        cluster.populate()
        Spread(cluster, spread=1).teach_all([{"ant": 30, "bee": 30}] * 3)
        cluster.tamperer = Tamperer(cluster)
        cluster["tuner"].start("--peer", f"b 127.0.0.1:{cluster.tamperer.port} tcp")
        cluster.start().ndpipe("train")
        yield cluster
        cluster.tamperer.listener.close()


def exchange(cluster, folder, request, host="a", **options):
    """The answer's kind and data, or two Nones if the link is closed without a word."""
    port = port_of(cluster, host)
    with suppress(ssl.SSLError, ConnectionError), Peer.dial(folder, port, **options) as peer:
        peer.send(*request)
        return peer.receive() or (None, None)
    return None, None


def answer_to(*arguments, **options):
    return exchange(*arguments, **options)[0]


def refusal_of(*arguments):
    kind, data = exchange(*arguments)
    assert kind == "failed"
    return data.decode(errors="replace")


UPDATE = (
    "update",
    encode(head="custom", version=0, base=0, base_digest=Bits(32), with_validation=False),
)


def test_a_member_gets_an_answer(cluster):
    kind, data = exchange(cluster, cluster["c"].credentials, UPDATE)
    assert kind == "done"
    assert encode(classes=["ant", "bee"]).removesuffix(END) in data


def test_a_peer_without_this_clusters_certificate_gets_nothing(cluster, tmp_path):
    own = cluster["c"].credentials
    assert answer_to(cluster, own, UPDATE, context=tls_context(own, certificate=False)) is None

    foreign = tls_context(Nats(tmp_path / "other").add("tuner", "tuner"))
    foreign.load_verify_locations(own / "authority.pem")
    assert answer_to(cluster, own, UPDATE, context=foreign) is None


def test_a_revoked_peer_gets_nothing_even_on_an_open_link(cluster):
    guest = cluster.nats.add("guest", "admin")
    Across(guest)("status")
    with Peer.dial(guest, port_of(cluster, "a")) as peer:
        peer.send(*UPDATE)
        assert peer.receive()[0] == "done"
        cluster.nats.remove("guest")

        def refused():
            peer.send(*UPDATE)
            return b"guest has been removed" in peer.receive()[1]

        wait_for(refused)
    assert answer_to(cluster, guest, UPDATE) is None
    assert cluster["a"].logged("refused guest")
    assert "NATS refuses guest" in Across(guest)("status", code=1).err


@pytest.mark.parametrize(
    "kind", ["open", "offer", "settle", "relabel", "export", "teach", "forget"]
)
def test_a_store_cannot_call_as_the_tuner(cluster, kind):
    answer = refusal_of(cluster, cluster["c"].credentials, [kind])
    assert f"c has the role store, which may not call '{kind}'" in answer


def test_a_store_cannot_run_as_the_tuner_or_queue_a_job(cluster):
    assert "are a store's" in cluster["c"].across("train", code=1).err
    assert "are a store's" in cluster["c"].across("search", "dog", code=1).err
    rogue = cluster.add("rogue").start("--role", "tuner")
    assert rogue.process.wait(60) == 1
    assert rogue.logged("are for the role store")
    del cluster.hosts["rogue"]


def test_a_tuner_that_does_not_lead_gets_no_examples(cluster):
    standby = cluster.nats.add("standby", "tuner")
    Across(standby)("status")
    request = encode(registry=None, head="custom", memory=0)
    answer = refusal_of(cluster, standby, ("open", request))
    assert "standby does not lead the cluster: tuner does" in answer


@pytest.mark.long
def test_a_store_that_beats_and_never_answers_is_left_out(tmp_path, tiny):
    def beat(listener):
        with suppress(OSError), Peer.accept(cluster["b"].credentials, listener) as tuner:
            while True:
                tuner.beat()
                time.sleep(0.2)

    with (
        Cluster(tmp_path, tiny, lease=2) as cluster,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        cluster.populate(2)
        Spread(cluster, spread=1).teach_all([{"ant": 30, "bee": 30}] * 2)
        threading.Thread(target=beat, args=(listener,), daemon=True).start()
        cluster["tuner"].start("--peer", f"b 127.0.0.1:{listener.getsockname()[1]} tcp")
        process = cluster.start().ndpipe.start("train")
        try:
            out, err = process.communicate(timeout=200)
        finally:
            process.kill()
        assert (process.returncode, json.loads(out)["examples"]) == (4, 60)
        assert "b is missing: it has neither answered nor worked for 120 s" in err


def test_a_forged_ledger_is_ignored_and_replaced(cluster):
    version = converge(cluster)
    with Raw(cluster.nats) as raw:
        raw.ask("lasting.ledger", json.dumps({"epoch": 99, "tuner": "c", "heads": {}}))
    assert converge(cluster) == version
    assert cluster.ndpipe("train", "--force").stats["version"] == version + 1
    assert converge(cluster) == version + 1


def change(question, edit, answer="done"):
    def spoil(asked, kind, data):
        wanted = (asked, kind) == (question, answer)
        start = ENDING_SIZE if answer == "done" else 0
        return wanted and frame(DATA, message(kind, data[:start] + edit(data[start:])))

    return spoil


def instead(question, raw):
    return lambda asked, kind, data: asked == question and raw


def take_field(data, at=0):
    """A field of the codec that starts with a number: its tag, that number, and where it ends."""
    end = next(i for i in range(at + 2, len(data)) if data[i] < 128) + 1
    number = sum(byte % 128 << 7 * i for i, byte in enumerate(data[at + 2 : end]))
    return data[at : at + 2], number, end


def with_bulk(edit, item_size=1):
    """For a result whose only field is an array or a run of bytes."""

    def spoil(data):
        tag, _, start = take_field(data)
        bulk = edit(data[start:-2])
        return tag + varint(len(bulk) // item_size) + bulk + END

    return spoil


def nan_features(data):
    """The examples as they were, and then their features in planes of bytes that are not packed."""
    _, twice_count, at = take_field(data)
    _, size, at = take_field(data, at)
    planes = (b"\0" + b"\x7e" * (twice_count * 16)) * 2 + b"\0"
    return data[: at + size + 2] + varint(len(planes)) + planes + END


def more_examples(data):
    tag, _, at = take_field(data)
    return tag + varint(2 * 99) + data[at:]


# By what the refusal says.
MISDEEDS = {
    "the sums hold NaN": (
        "statistics",
        change("sum_examples", with_bulk(lambda d: d[:-4] + NAN, 4)),
    ),
    "the sums are cut short": (
        "statistics",
        change("sum_examples", with_bulk(lambda d: d[:-4], 4)),
    ),
    "the field 'loss'": (
        "statistics",
        change("measure_loss", lambda d: d[:2] + b"\xff" * 8 + d[10:]),
    ),
    "a number is NaN": ("gradients", change("sgd_step", with_bulk(lambda d: d[:-4] + NAN))),
    "moments": ("gradients", change("sgd_open", lambda d: d[:-10] + b"\xff" * 8 + END)),
    "a feature is NaN": ("features", change("send_features", nan_features, "part")),
    "more examples": ("features", change("send_features", more_examples, "part")),
    "control character": (
        "features",
        change("list_shard_labels", lambda d: d.replace(b"ant", b"an\x1b", 1)),
    ),
    "oversized frame": ("features", instead("set_classes", frame(DATA, size=FRAME_LIMIT + 1))),
    "oversized message": (
        "features",
        instead("set_classes", frame(DATA, struct.pack("<QQ", 2, 2**40))),
    ),
    "malformed": ("features", instead("set_classes", frame(77, b"?"))),
    "its kind is no name": ("features", instead("set_classes", frame(DATA, message("{{{")))),
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_store_that_sends_nonsense_is_named_and_left_out(cluster, misdeed):
    method, cluster.tamperer.spoil = MISDEEDS[misdeed]
    try:
        result = cluster.ndpipe(
            "train", "--force", "--method", method, "--compress", "none", code=4
        )
    finally:
        cluster.tamperer.spoil = None
    assert misdeed in result.err.partition("b is missing: ")[2]
    assert "\x1b" not in result.err
    assert (result.stats["missing"], result.stats["examples"]) == (["b"], 120)
    assert converge(cluster) == result.stats["version"]


def test_a_store_names_a_caller_that_sends_an_oversized_frame(cluster):
    with Peer.dial(cluster["c"].credentials, port_of(cluster, "a")) as peer:
        peer.send_raw(frame(DATA, size=FRAME_LIMIT + 1))
        assert peer.receive() is None
    wait_for(lambda: cluster["a"].logged("refused c: an oversized"))
