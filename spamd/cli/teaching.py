"""Commands that teach, undo lessons and show them."""

import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.config import Config, load
from spamd.folders import paths
from spamd.learning import training
from spamd.learning.follower import bring_up_to_date
from spamd.learning.teaching import (
    enforce_bounds,
    existing_ledger,
    missing_training,
    open_ledger,
    snapshot_of,
)
from spamd.learning.training import Input
from spamd.mail.message import identity, parse
from spamd.model.lessons import Authority
from spamd.parallel import cores
from spamd.store.ledger import Ledger, Outcome, Selection
from spamd.store.packing import unpack
from spamd.users import canonical

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _moment(text: str) -> float:
    if ago := re.fullmatch(r"(\d{1,9})([smhdw])", text):
        return time.time() - int(ago[1]) * _UNITS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ValueError(
            f"{text!r} is neither a time like 2026-03-01T14:00 nor an age like 90m, 12h or 7d"
        ) from None


def _selecting(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `_selection` reads."""
    options = [
        click.argument("locations", nargs=-1, metavar="[PATH]..."),
        common.user_option,
        click.option("--source", help="Only lessons from this file, folder or account, as history shows it."),
        click.option(
            "--since", type=_moment, metavar="TIME", help="From this time (2026-03-01T14:00) or age (12h)."
        ),
        click.option("--until", type=_moment, metavar="TIME", help="Before this time or age."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@common.config_option
@common.ham_option
@common.spam_option
@click.option(
    "--takeout", multiple=True, metavar="PATH", help="A Gmail export, labelled by its X-Gmail-Labels."
)
@common.user_option
def train(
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
    with open_ledger(config) as ledger, snapshot_of(config).exclusive(wait=False):
        with common.progress("Reading", lambda: sum(paths.size(source.path) for source in inputs)) as bar:
            work = (
                (_source_name(source.path), training.prepared(source, config, cores(), bar.advance))
                for source in inputs
            )
            summary = training.train(ledger, work, canonical(user or "", config.users))
        enforce_bounds(ledger, config)
        _update_model(ledger, config)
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
        _say_totals(ledger, config)
    if summary.gmail_spam_as_ham:
        common.note(
            f"warning: {summary.gmail_spam_as_ham} of the ham had Gmail's Spam label; "
            "for a whole export, use --takeout"
        )


@click.command()
@common.config_option
@_selecting
def forget(config_file: str | None, **selectors: Any) -> None:
    """Undo the lessons that match everything given. Earlier labels come back."""
    config = load(config_file)
    selection = _selection(config, **selectors)
    if selection == Selection():
        raise click.UsageError("say what to forget: a PATH, --user, --source, --since or --until")
    with existing_ledger(config) as ledger, snapshot_of(config).exclusive(wait=False):
        count = ledger.forget(selection)
        if count:
            _update_model(ledger, config)
        say(
            f"{count} forgotten"
            + (f", {len(selection.identities) - count} not known" if selection.identities else "")
        )
        _say_totals(ledger, config)


@click.command()
@common.config_option
@_selecting
@click.option(
    "--limit", type=click.IntRange(0), default=100, show_default=True, help="The latest so many; 0 for all."
)
@common.json_option
def history(config_file: str | None, limit: int, as_json: bool, **selectors: Any) -> None:
    """List what was learned, when, from where and why."""
    config = load(config_file)
    with existing_ledger(config) as ledger:
        events = ledger.history(_selection(config, **selectors), limit)[::-1]
        subjects = {
            message: unpack(packed).subject
            for message, packed in ledger.packed({event.message for event in events}).items()
        }
    rows = [["time", "action", "label", "user", "why", "source", "subject"]]
    for event in events:
        authority = Authority(event.authority)
        entry = {
            "time": common.moment(event.time),
            "action": event.action,
            "label": "spam" if event.spam else "ham",
            "user": event.owner or None,
            "authority": authority.name.lower() if authority.is_deliberate else "inference",
            "reason": event.reason,
            "source": event.source,
            "subject": subjects.get(event.message),
            "standing": bool(event.standing),
        }
        if as_json:
            common.say_json(entry)
        why = f"{entry['authority']}: {event.reason}" + " (undone)" * (
            not event.standing and event.action in ("learn", "relabel")
        )
        rows.append(
            [
                str(entry["time"]),
                event.action,
                str(entry["label"]),
                event.owner or "-",
                why,
                event.source,
                subjects.get(event.message, "(erased)")[:60],
            ]
        )
    if not as_json:
        common.table(rows)
    if limit and len(events) == limit:
        common.note(f"These are the latest {limit}; --limit 0 shows all.")


def _selection(
    config: Config,
    locations: Sequence[str],
    user: str | None,
    source: str | None,
    since: float | None,
    until: float | None,
) -> Selection:
    identities = {
        identity(parse(item.raw)) for path in locations for item in paths.read(path) if not item.problem
    }
    return Selection(
        list(identities) if locations else None,
        None if user is None else canonical(user, config.users),
        source
        if source is None or "://" in source or source in ("stdin", "spamc", "library")
        else os.path.abspath(source),
        since,
        until,
    )


def _source_name(path: str) -> str:
    return "stdin" if path == paths.STDIN else os.path.abspath(path)


def _update_model(ledger: Ledger, config: Config) -> None:
    with common.progress("Fitting") as bar:
        bring_up_to_date(ledger, config, bar.update, cores(), thorough=True)


def _say_totals(ledger: Ledger, config: Config) -> None:
    ham, spam = ledger.counts()
    say(f"store {common.store_name(config)} has {ham} ham and {spam} spam")
    if missing := missing_training(ham, spam):
        say(missing)
