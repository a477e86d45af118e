"""Skips tests that need what the machine lacks, and names it in one last line. PYTEST_DONT_REWRITE"""

import os

import pytest

_PREFIX = "needs "


def missing(name):
    """Skip this test for want of a program, a corpus or root. In CI, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(_PREFIX + name)


def pytest_unconfigure(config):
    """This hook runs after pytest has printed its own last line."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and not hasattr(config, "workerinput") and (skipped := terminal.stats.get("skipped")):
        terminal.write_line(_summary([report.longrepr[2] for report in skipped]), yellow=True)


def _summary(reasons):
    names = sorted({reason.removeprefix("Skipped: ").removeprefix(_PREFIX) for reason in reasons})
    is_corpus = [name.startswith("../shared/") for name in names]
    remedies = []
    if not all(is_corpus):
        remedies.append("as root on Debian 12, .ci/run installs the programs and runs the tests")
    if any(is_corpus):
        remedies.append("docs/development.md describes ../shared")
    tests = "1 test" if len(reasons) == 1 else f"{len(reasons)} tests"
    return f"Skipped {tests} for want of {', '.join(names)}: {'; '.join(remedies)}."
