"""How the suite itself is ordered, and what it says of the tests that it skips."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.mail import ROOT
from tests.support.scheduling import LONG_FILES, long_files_first

NEEDY_TESTS = """
import pytest
from tests.support.skips import missing
from tests.support.waiting import program

@pytest.mark.parametrize("name", ["absent-mta", "absent-imapd", "absent-mta", "sh"])
def test_program(name):
    program(name)

def test_corpus():
    missing("../shared/corpora/absent.tar.xz")
"""


def run_needy_tests(folder, ci):
    (folder / "test_needy.py").write_text(NEEDY_TESTS)
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "tests.support.skips"]
    environment = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        [*command, "-p", "no:cacheprovider", folder],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )


def test_one_last_line_names_what_is_missing_and_how_to_get_it(tmp_path):
    done = run_needy_tests(tmp_path, ci="")
    *earlier, last = done.stdout.splitlines()
    assert done.returncode == 0
    assert last == (
        "Skipped 4 tests for want of ../shared/corpora/absent.tar.xz, absent-imapd, absent-mta: "
        "as root on Debian 12, .ci/run installs the programs and runs the tests; "
        "docs/development.md describes ../shared."
    )
    assert not [line for line in earlier if "absent" in line]


def test_in_ci_nothing_is_skipped(tmp_path):
    assert "4 failed, 1 passed" in run_needy_tests(tmp_path, ci="true").stdout.splitlines()[-1]


@pytest.mark.parametrize("workers", [1, 3, 4])
def test_each_worker_starts_with_a_long_file_and_no_test_is_lost(workers):
    assert [path for path in LONG_FILES if not (ROOT / path).exists()] == []
    files = [f"tests/test_quick_{number}.py" for number in range(48)] + sorted(LONG_FILES)
    items = [SimpleNamespace(nodeid=f"{path}::test_{name}") for path in files for name in "abcdefghijkl"]
    ordered = [item.nodeid for item in long_files_first(items, workers)]
    assert sorted(ordered) == sorted(item.nodeid for item in items)
    assert ordered[:: len(items) // workers] == [f"{path}::test_a" for path in LONG_FILES[:workers]]
