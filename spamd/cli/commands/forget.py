"""spamd forget"""

from typing import Any

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.cli.selection import selection_of, selection_options
from spamd.cli.totals import say_totals, update_model
from spamd.config import load
from spamd.store.ledger import Selection
from spamd.store.opening import existing_store, snapshot_of


@click.command("forget")
@common.config_option
@selection_options
def command(config_file: str | None, **selectors: Any) -> None:
    """Undo the lessons that match everything given. Earlier labels come back."""
    config = load(config_file)
    selection = selection_of(config, **selectors)
    if selection == Selection():
        raise click.UsageError("say what to forget: a PATH, --user, --source, --since or --until")
    with existing_store(config) as store, snapshot_of(config).exclusive(wait=False):
        count = store.ledger.forget(selection)
        if count:
            update_model(store, config)
        say(
            f"{count} forgotten"
            + (f", {len(selection.identities) - count} not known" if selection.identities else "")
        )
        say_totals(store, config)
