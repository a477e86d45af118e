"""spamd doctor"""

import sys

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.daemon import checkup


@click.command("doctor")
@common.config_option
def command(config_file: str | None) -> None:
    """Check the configuration, permissions, next hop, sources and training."""
    failed = False
    for finding in checkup.examine(config_file):
        say(f"{finding.level:<5} {finding.subject}: {finding.text}")
        if finding.remedy:
            say(f"      -> {finding.remedy}")
        failed |= finding.level == checkup.FAIL
    sys.exit(int(failed))
