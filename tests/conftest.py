import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # what the tests expect is the CPU's
os.environ["TSAN_OPTIONS"] = f"suppressions='{Path(__file__).with_name('tsan.supp')}'"
# Threads that spin while they wait would take the cores from the other tests.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

from support import hub as hub_module  # noqa: E402
from support.models import write_model  # noqa: E402
from support.pictures import SIDE, write_library  # noqa: E402
from support.programs import Ndpipe, in_mount_namespace  # noqa: E402
from support.scheduling import Scheduler, is_for_another_worker  # noqa: E402
from support.siglip import write_colour_photos, write_siglip  # noqa: E402


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def full_size(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("full-size"), side=SIDE)


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return write_siglip(tmp_path_factory.mktemp("tiny-siglip"))


@pytest.fixture
def colours(tmp_path):
    return write_colour_photos(tmp_path / "colours")


@pytest.fixture
def ndpipe(tmp_path, tiny):
    return Ndpipe(tmp_path / "store/state", tiny)


@pytest.fixture
def library(tmp_path):
    write_library(tmp_path / "photos", 6)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("NDPIPE_TEST_DATA"):
        pytest.skip("NDPIPE_TEST_DATA does not name a folder of real photos")
    return Path(os.environ["NDPIPE_TEST_DATA"]).resolve()


@pytest.fixture
def hub(tmp_path, tiny):
    server = hub_module.Hub(tiny, tmp_path / "cache")
    yield server
    server.close()


@pytest.fixture(scope="session")
def can_mount():
    trial = [*in_mount_namespace("mount -t tmpfs none /mnt"), "true"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")


@pytest.fixture
def figure(request):
    """Note a measured figure, to be shown at the end of the run."""
    return lambda text: request.node.user_properties.append(("figure", text))


def pytest_ignore_collect(collection_path, config):
    return is_for_another_worker(os.path.relpath(collection_path, config.rootpath)) or None


def pytest_itemcollected(item):
    if hasattr(item, "callspec") and item.callspec.params.get("flavour") in ("asan", "tsan"):
        item.add_marker("heavy")


def pytest_xdist_make_scheduler(config, log):
    return Scheduler(config, log)


def pytest_terminal_summary(terminalreporter):
    for outcome in ("passed", "failed"):
        for report in terminalreporter.stats.get(outcome, []):
            for _, text in getattr(report, "user_properties", []):
                terminalreporter.write_line(text)


def pytest_unconfigure(config):
    if hasattr(config, "workerinput"):
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    passed, failed, errors, skipped = (
        len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
