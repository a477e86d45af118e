"""spamd export"""

import sys
from pathlib import Path

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.cli.model import present_store
from spamd.config import load
from spamd.store import backup, files


@click.command("export")
@common.config_option
@click.argument("file", default="-")
def command(config_file: str | None, file: str) -> None:
    """Write a consistent, portable backup of the store to FILE or stdout. It holds mail text."""
    config, path = load(config_file), Path(file)
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("name a FILE, or redirect the output")
    if path.resolve() == Path(config.store).resolve():
        raise click.UsageError("that is the store itself")
    with present_store(config) as store:
        if file == "-":
            return backup.export(store.database, sys.stdout.buffer)
        with files.replacing(path) as target:
            backup.export(store.database, target)
    return say(f"exported store {common.store_name(config)} to {file}")
