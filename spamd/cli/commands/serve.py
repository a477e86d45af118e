"""spamd serve"""

import click

from spamd.cli import common
from spamd.config import load
from spamd.config.loading import locate
from spamd.daemon.supervisor import Supervisor


@click.command("serve")
@common.config_option
def command(config_file: str | None) -> None:
    """Run the daemon. SIGHUP reloads the configuration; SIGTERM drains and stops."""
    Supervisor(load(config_file), locate(config_file)).run()
