"""spamd train"""

import os

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.cli.totals import say_totals, update_model
from spamd.config import load
from spamd.config.users import canonical
from spamd.isolation.parallel import cores
from spamd.mailboxes import bulk, paths
from spamd.mailboxes.bulk import Input
from spamd.store.ledger import Outcome
from spamd.store.opening import open_store, snapshot_of
from spamd.training.teaching import enforce_bounds


@click.command("train")
@common.config_option
@common.ham_option
@common.spam_option
@click.option(
    "--takeout", multiple=True, metavar="PATH", help="A Gmail export, labelled by its X-Gmail-Labels."
)
@common.user_option
def command(
    config_file: str | None,
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    takeout: tuple[str, ...],
    user: str | None,
) -> None:
    """Learn from folders of mail. Learning a message twice changes nothing."""
    config = load(config_file)
    inputs = [
        Input(path, label) for label, group in ((None, takeout), (False, ham), (True, spam)) for path in group
    ]
    if not inputs:
        raise click.UsageError("give --ham PATH, --spam PATH or --takeout PATH")
    for source in inputs:
        paths.check(source.path)
    with open_store(config) as store, snapshot_of(config).exclusive(wait=False):
        with common.progress("Reading", lambda: sum(paths.size(source.path) for source in inputs)) as bar:
            work = (
                (_source_name(source.path), bulk.prepared(source, config, cores(), bar.advance))
                for source in inputs
            )
            summary = bulk.train(store, work, canonical(user or "", config.users))
        enforce_bounds(store, config)
        update_model(store, config)
        say(
            ", ".join(
                [
                    *(f"{summary.outcomes[outcome]} {outcome}" for outcome in Outcome),
                    f"{summary.skipped.total()} skipped",
                ]
            )
        )
        for reason, count in summary.skipped.most_common():
            say(f"  {count} skipped: {reason} (such as {summary.examples[reason]})")
        say_totals(store, config)
    if summary.gmail_spam_as_ham:
        common.note(
            f"warning: {summary.gmail_spam_as_ham} of the ham had Gmail's Spam label; "
            "for a whole export, use --takeout"
        )


def _source_name(path: str) -> str:
    return "stdin" if path == paths.STDIN else os.path.abspath(path)
