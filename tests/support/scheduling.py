"""Orders the tests so that each of xdist's workers starts with long ones, and the run ends on quick ones.

With `--dist worksteal`, each worker gets an equal, unbroken share of the collection, and one that has
finished takes tests from the end of another's.
"""

import pytest

# Files that take long in all or have a long test, the longest first. `pytest --durations 30` shows them.
LONG_FILES = (
    "tests/evaluation/test_accuracy.py",
    "tests/console/test_browser.py",
    "tests/daemon/test_health.py",
    "tests/delivery/test_faults.py",
    "tests/model/test_user_bound.py",
    "tests/delivery/test_relay.py",
    "tests/pipeline/test_outgoing.py",
    "tests/admin/test_init.py",
    "tests/mailboxes/test_dovecot.py",
    "tests/mailboxes/test_sorter.py",
    "tests/console/test_two_admins.py",
    "tests/daemon/test_cluster.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items[:] = long_files_first(items, config.workerinput["workercount"])


def long_files_first(items, workers):
    """Deal the long files out to the shares, and fill each up with the other tests in their order."""
    long_tests, others = {path: [] for path in LONG_FILES}, []
    for item in items:
        long_tests.get(item.nodeid.partition("::")[0], others).append(item)
    ordered = []
    for worker in range(workers):
        for path in LONG_FILES[worker::workers]:
            ordered += long_tests[path]
        room = max(0, len(items) * (worker + 1) // workers - len(ordered))
        ordered += others[:room]
        del others[:room]
    return ordered
