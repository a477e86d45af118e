"""`spamd export`, `import`, `rebuild` and `erase`: the commands that work on the whole store.

It also has the steps that other commands share with them: opening the store, and refitting the model.
"""

import os
import sys
from functools import partial
from pathlib import Path

import click

from spamd.admin import erase
from spamd.cli import options
from spamd.cli.output import ProgressBar, echo, echo_err, echo_table, store_name
from spamd.config import Config, load
from spamd.errors import StoreError
from spamd.sandbox.parallel import cores
from spamd.store import files
from spamd.store.store import Store, lineage_of, open_store, snapshot_of, store_exists
from spamd.training import follower

_ERASED_TITLES = {
    "lessons": "lessons",
    "copies": "folder records",
    "journal": "journal entries",
    "rules": "rules",
    "correspondents": "correspondents",
    "held": "held messages",
}


@click.command("export")
@options.config_option
@click.argument("file", default="-")
def export_command(config_file: str | None, file: str) -> None:
    """Write a consistent, portable backup of the store to FILE or stdout. It holds mail text."""
    config, path = load(config_file), Path(file)
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("name a FILE, or redirect the output")
    if path.resolve() == Path(config.store).resolve():
        raise click.UsageError("that is the store itself")
    with require_store(config) as store:
        if file == "-":
            store.export(sys.stdout.buffer)
            return
        with files.replacing(path) as target:
            store.export(target)
    echo(f"exported store {store_name(config)} to {file}")


@click.command("import")
@options.config_option
@click.argument("file", default="-")
def import_command(config_file: str | None, file: str) -> None:
    """Fill a new store from a backup in FILE or stdin."""
    config = load(config_file)
    with click.open_file(file, "rb") as source, open_store(config) as store:
        with store.transaction():
            earlier = lineage_of(store.ledger.position())
            store.restore(source, file)
            store.imported_over.set(earlier)  # so that a daemon that runs on this store goes on with it
        _rebuild_model(store, config)
        ham, spam = store.ledger.counts()
        echo(f"imported {ham} ham and {spam} spam into store {store_name(config)}")
        rules, held = store.rules.count(), store.held.count()
    if rules or held:
        echo(f"rules: {rules}, held messages: {held}")


@click.command("rebuild")
@options.config_option
def rebuild_command(config_file: str | None) -> None:
    """Derive the model from the ledger again. Run a new release's before you restart into it."""
    config = load(config_file)
    with require_store(config) as store:
        count = _rebuild_model(store, config)
    echo(f"rebuilt {snapshot_of(config).path} from {count} messages in store {store_name(config)}")


@click.command("erase")
@options.config_option
@click.option("--user", required=True, metavar="ADDRESS", help="Whom to erase.")
def erase_command(config_file: str | None, user: str) -> None:
    """Erase all that is stored for a user, held mail included. This cannot be undone."""
    config = load(config_file)
    with require_store(config) as store:
        refit = partial(_rebuild_model, store, config)
        erasure = erase.erase_user(store, config, user, refit, by=options.operator_name())
    for name in erasure.namesakes:
        echo_err(f"{name} was left; if that is the same person, run `spamd erase --user {name}`.")
    echo(f"erased {' and '.join(erasure.users)} from store {store_name(config)} and from the model:")
    echo_table(
        [["", title, str(erasure.counts[table])] for table, title in _ERASED_TITLES.items()], right=[2]
    )
    _echo_remaining_copies(config, erasure)


def _echo_remaining_copies(config: Config, erasure: erase.Erasure) -> None:
    echo("Backups made before now still hold all of it, and so may the daemon's log.")
    for path in erasure.backups:
        echo(f"An upgrade left such a backup: {path}")
    if config.is_shared_store:
        echo("PostgreSQL's write-ahead log and its archives hold it until they are recycled.")
        echo("Each running daemon refits its own model; on a stopped machine, run `spamd rebuild`.")
    for account in erasure.accounts:
        if os.path.exists(account) or "://" in account:
            echo(f"Remove {account}, or take it out of learn.sources: otherwise it will be learned again.")


def require_store(config: Config) -> Store:
    """Open the store. Raise StoreError if there is none, instead of creating it."""
    if not store_exists(config):
        raise StoreError(f"there is no store at {config.store}")
    return open_store(config)


def _rebuild_model(store: Store, config: Config) -> int:
    """Fit the model from the whole ledger and save it. Return the number of messages in it."""
    snapshot = snapshot_of(config)
    with snapshot.exclusive(wait=False), ProgressBar("Fitting") as bar:
        fitted = follower.refit(store, config, bar.update, cores())
        snapshot.save(*fitted)
        snapshot.save_doubts(fitted.trainer)
    return len(fitted.trainer.counted)


def update_model(store: Store, config: Config) -> None:
    """Bring the saved model up to date after the ledger has changed."""
    with ProgressBar("Fitting") as bar:
        follower.after_teaching(store, config, bar.update, cores())
