"""The kernel module, ndpctl and the agent, on real kernels. The cases are in guest/."""

import shutil

import pytest
from support.guests import SERIES, Guest, run_joined
from support.nats import Nats
from support.pictures import write_library

STACKS = ("disk", "partition", "linear", "raid1", "crypt")
TAGGING = [
    f"tagging.every_extent_is_tagged:{fs}:{stack}" for stack in STACKS for fs in ("ext4", "xfs")
]

# Every case runs on both kernels in the long matrix. `make test` shares them out.
CASES = [
    "control.ndpctl_changes_and_shows",
    "control.only_an_administrator_changes_anything",
    "control.random_commands_and_messages",
    "tagging.every_extent_is_tagged:ext4:partition",
    "tagging.every_extent_is_tagged:xfs:disk",
    "tagging.writes_make_a_tag_stale:ext4",
    "tagging.writes_make_a_tag_stale:xfs",
    "streaming.bytes_equal_the_files:ext4",
    "streaming.bytes_equal_the_files:xfs",
    "streaming.only_what_was_opened_can_be_read",
    "streaming.a_write_during_a_read",
    "agent.the_module_alone_is_enough:ext4",
    "agent.everything_together:xfs",
]
LONGER = [
    "streaming.bytes_equal_the_files:btrfs",
    "agent.the_module_alone_is_enough:xfs",
    "agent.everything_together:ext4",
    "agent.overflows_miss_no_photo",
    "agent.kills_errors_and_detaching_miss_no_photo",
    "stress.load_and_unload_under_writes",
    "stress.removal_under_load",
    "stress.fio_finds_its_data_unchanged",
    "boot.udev_and_systemd_bring_it_up",
]
PLANS = {
    "quick": {series: CASES[index::2] for index, series in enumerate(SERIES)},
    "long": dict.fromkeys(SERIES, tuple(dict.fromkeys(CASES + TAGGING + LONGER))),
}


def check(result, figure, series):
    for text in result["figures"]:
        figure(f"Linux {series}: {text}")
    assert not result["problem"], result["problem"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One boot serves all of a plan's cases."""
    booted = {}

    def of(plan, series):
        if (plan, series) not in booted:
            booted[plan, series] = Guest(series, tmp_path_factory.mktemp("guest")).run(
                PLANS[plan][series]
            )
        return booted[plan, series]

    return of


@pytest.mark.parametrize(
    ("plan", "series", "case"),
    [
        pytest.param(plan, series, case, marks=[pytest.mark.long] if plan == "long" else [])
        for plan, by_series in PLANS.items()
        for series, cases in by_series.items()
        for case in cases
    ],
)
def test_in_a_guest(plan, series, case, results, figure):
    check(results(plan, series)[case], figure, series)


@pytest.mark.long
@pytest.mark.parametrize("series", SERIES)
def test_a_power_cut_misses_no_photo(series, tmp_path, figure):
    guest = Guest(series, tmp_path)
    guest.run(["agent.before_a_power_cut"])
    assert (guest.shared / "cut").exists()
    check(*guest.run(["agent.after_a_power_cut"]).values(), figure, series)


@pytest.mark.long
@pytest.mark.parametrize("series", SERIES)
def test_the_taps_instructions(series, tmp_path, figure):
    """A count and no timing: the guest's clock advances by one nanosecond an instruction."""
    check(
        *Guest(series, tmp_path).run(["stress.overhead"], count_instructions=True).values(),
        figure,
        series,
    )


@pytest.mark.parametrize(
    ("case", "series"),
    [
        ("a_round_over_rdma", "6.12"),
        pytest.param("a_round_over_rdma", "6.1", marks=pytest.mark.long),
        *(pytest.param("links_over_rdma", series, marks=pytest.mark.long) for series in SERIES),
    ],
)
def test_in_two_guests(case, series, tmp_path, figure):
    sides = ("tuner", "store")
    guests = [Guest(series, tmp_path / side) for side in sides]
    nats = Nats(tmp_path / "cluster", lease=10, host="10.77.0.1")
    for side, guest in zip(sides, guests, strict=True):
        shutil.copytree(nats.add(side, side.replace("store", "both")), guest.shared / "credentials")
    (guests[0].shared / "nats").write_text(str(nats.folder / "nats-server.conf"))
    for index, name in enumerate(("cats", "dogs")):
        write_library(guests[1].shared / "photos" / name, 6, first=6 * index)
    results = run_joined(guests, [f"cluster.{case}:{side}" for side in sides])
    problems = "\n".join(result["problem"] for result in results).strip()
    check(results[1] | {"problem": problems}, figure, series)
