"""spamd serve"""

import click

from spamd.cli import common
from spamd.config import load
from spamd.config.loading import locate
from spamd.daemon.supervisor import Supervisor


@click.command("serve")
@common.config_option
@click.option("--dry-run", is_flag=True, help="Log what `sort: true` would move to Junk, and move nothing.")
def command(config_file: str | None, dry_run: bool) -> None:
    """Run the daemon. SIGHUP reloads the configuration; SIGTERM drains and stops."""
    config = load(config_file)
    if dry_run and not any(source.sort for source in config.learn.sources):
        raise click.UsageError("--dry-run is for imap sources with `sort: true`, and there is none")
    Supervisor(config, locate(config_file), dry_run=dry_run).run()
