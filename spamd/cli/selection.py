"""The options that select lessons."""

import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime

import click

from spamd.cli import common
from spamd.config import Config
from spamd.config.users import canonical
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.mailboxes import paths
from spamd.store.ledger import Selection

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_moment(text: str) -> float:
    if ago := re.fullmatch(r"(\d{1,9})([smhdw])", text):
        return time.time() - int(ago[1]) * _UNITS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ValueError(
            f"{text!r} is neither a time like 2026-03-01T14:00 nor an age like 90m, 12h or 7d"
        ) from None


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `selection_of` reads."""
    options = [
        click.argument("locations", nargs=-1, metavar="[PATH]..."),
        common.user_option,
        click.option("--source", help="Only lessons from this file, folder or account, as history shows it."),
        click.option(
            "--since",
            type=parse_moment,
            metavar="TIME",
            help="From this time (2026-03-01T14:00) or age (12h).",
        ),
        click.option("--until", type=parse_moment, metavar="TIME", help="Before this time or age."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def selection_of(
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
