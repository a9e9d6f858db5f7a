"""Which of pytest-xdist's workers runs which tests, and in what order.

There are more workers than cores, since many tests mostly wait for agents. Long files start first,
and short tests that can run anywhere come last, so that the workers finish together.
"""

import os
import re
from itertools import chain

from xdist.scheduler import LoadScopeScheduling

# Importing PyTorch takes ten seconds and half a gigabyte, so only two workers collect these.
TORCH = re.compile(r"tests/(python/test_|oracles/test_(?!pixels|fast_jpeg))")
TORCH_WORKERS = ("gw0", "gw1")

# The tests of these files share nothing, and are handed out one at a time.
DIVIDED = re.compile(r"tests/(vm/|fuzz/|unit/|cli/test_crashes)")

# A test comes earlier than those that match a later pattern, or none.
ORDER = (TORCH.pattern, "tests/vm/", "tests/packages/", "tests/cluster/", "tests/web/", "board")


def is_for_another_worker(path):
    worker = os.environ.get("PYTEST_XDIST_WORKER", TORCH_WORKERS[0])
    return worker not in TORCH_WORKERS and bool(TORCH.match(path))


def unit_of(test):
    """Tests with the same unit run in one worker, where they share their fixtures."""
    file = test.partition("::")[0]
    if boot := re.search(r"test_in_a_guest\[\w+-[\d.]+", test):
        return boot[0]
    if re.match(r"tests/oracles/test_(cluster_)?training", file):
        return "the features of the real photos"
    return test if DIVIDED.match(file) else file


def rank_of(test):
    file = test.partition("::")[0]
    for rank, pattern in enumerate(ORDER):
        if re.search(pattern, file):
            return rank
    return len(ORDER) + bool(DIVIDED.match(file))


class Scheduler(LoadScopeScheduling):
    """Unlike xdist's own, it lets the workers collect different tests."""

    def _split_scope(self, nodeid):
        return unit_of(nodeid)

    def schedule(self):
        if self.collection is None:
            self.collection = list(dict.fromkeys(chain(*self.registered_collections.values())))
            self.config.pluginmanager.get_plugin("session").testscollected = len(self.collection)
            self.collected = {node: set(x) for node, x in self.registered_collections.items()}
            for test in sorted(self.collection, key=rank_of):
                self.workqueue.setdefault(unit_of(test), {})[test] = False
        for node in self.nodes:
            self._reschedule(node)

    def _reschedule(self, node):
        # A worker starts a test only once it knows the next one, or that there is none.
        while not node.shutting_down and self._pending_of(self.assigned_work[node]) < 2:
            known = self.collected.get(node, set())
            unit = next((x for x, tests in self.workqueue.items() if tests.keys() <= known), None)
            if unit is None:
                node.shutdown()
            else:
                self.workqueue.move_to_end(unit, last=False)
                self._assign_work_unit(node)
