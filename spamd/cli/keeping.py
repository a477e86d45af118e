"""Commands that back up, restore and rebuild the store."""

import sys
from pathlib import Path

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.config import Config, load
from spamd.errors import StoreError
from spamd.learning import follower
from spamd.learning.teaching import open_ledger, snapshot_of, store_exists
from spamd.parallel import cores
from spamd.store import backup, files
from spamd.store.ledger import Ledger


@click.command()
@common.config_option
@click.argument("file", default="-")
def export(config_file: str | None, file: str) -> None:
    """Write a consistent, portable backup of the store to FILE or stdout. It holds mail text."""
    config, path = load(config_file), Path(file)
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("name a FILE, or redirect the output")
    if path.resolve() == Path(config.store).resolve():
        raise click.UsageError("that is the store itself")
    with _present(config) as ledger:
        if file == "-":
            return backup.export(ledger, sys.stdout.buffer)
        with files.replacing(path) as target:
            backup.export(ledger, target)
    return say(f"exported store {common.store_name(config)} to {file}")


@click.command("import")
@common.config_option
@click.argument("file", default="-")
def restore(config_file: str | None, file: str) -> None:
    """Fill a new store from a backup in FILE or stdin."""
    config = load(config_file)
    with click.open_file(file, "rb") as source, open_ledger(config) as ledger:
        backup.restore(ledger, source, file)
        _rebuild(ledger, config)
        say("imported {} ham and {} spam into store {}".format(*ledger.counts(), common.store_name(config)))


@click.command()
@common.config_option
def rebuild(config_file: str | None) -> None:
    """Derive the model from the ledger again. Run a new release's before you restart into it."""
    config = load(config_file)
    with _present(config) as ledger:
        count = _rebuild(ledger, config)
    say(f"rebuilt {snapshot_of(config).path} from {count} messages in store {common.store_name(config)}")


def _present(config: Config) -> Ledger:
    if not store_exists(config):
        raise StoreError(f"there is no store at {config.store}")
    return open_ledger(config)


def _rebuild(ledger: Ledger, config: Config) -> int:
    snapshot = snapshot_of(config)
    with snapshot.exclusive(wait=False), common.progress("Fitting") as bar:
        fitted = follower.refit(ledger, config, bar.update, cores())
        snapshot.save(*fitted)
    return len(fitted.trainer.counted)
