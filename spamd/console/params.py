"""Reads a request's query and form parameters. A bad value gets a 400 that names it; none is ignored."""

import time
from collections.abc import Collection
from datetime import date, datetime, timedelta

from flask import abort, request

from spamd.admin import access
from spamd.console import current, formatting
from spamd.errors import SpamdError
from spamd.store import NO_LIMIT
from spamd.store.journal import Entry, Search
from spamd.text import storable

PAGE_SIZE = 50
HOUR = 3600

_MAX_TEXT_CHARS = 400


def text(name: str) -> str | None:
    """Return a parameter, stripped and shortened, or None if it is absent or blank."""
    return storable(request.values.get(name, "")).strip()[:_MAX_TEXT_CHARS] or None


def choice(name: str, choices: Collection[str]) -> str | None:
    typed = text(name)
    if typed is not None and typed not in choices:
        abort(400, f"`{name}` should be one of {', '.join(choices)}.")
    return typed


def positive_int(name: str, maximum: int = NO_LIMIT) -> int | None:
    typed = text(name)
    if typed is None:
        return None
    if not (typed.isdecimal() and 0 < int(typed) <= maximum):
        abort(400, f"`{name}` should be a whole number from 1 to {maximum}.")
    return int(typed)


def timestamp(name: str, *, end_of_day: bool = False) -> float | None:
    """Return a date or time parameter as Unix time. With `end_of_day`, a bare date means that day's end."""
    typed = text(name)
    if typed is None:
        return None
    try:
        is_a_day = len(typed) <= len(date.max.isoformat())
        then = datetime.fromisoformat(typed) + timedelta(days=end_of_day and is_a_day)
        return max(1.0, then.timestamp())
    except (ValueError, OverflowError):
        abort(400, f"`{name}` should be a date like 2026-03-01, or a time like 2026-03-01T14:30.")


def search() -> Search:
    """Return the journal search that the parameters describe. `id` is ours, a Message-ID or a queue id."""
    to, any_id = text("to"), text("id")
    entry = current.store().journal.get(access.normalize_id(any_id)) if any_id else None
    is_ours = entry is not None and access.part_of(current.viewer(), entry) is not None
    return Search(
        to=[to] if to else [],
        sender=text("from"),
        subject=text("subject"),
        id=any_id if is_ours else None,
        mail_id=None if is_ours else any_id,
        login=text("login"),
        verdict=choice("verdict", formatting.VERDICTS),
        action=choice("action", formatting.ACTIONS),
        since=timestamp("since"),
        until=timestamp("until", end_of_day=True),
    )


def entry(id: str) -> Entry:
    """Return the viewer's part of the entry for an id in the URL, or abort with 404."""
    try:
        return access.get_entry(current.store(), current.config(), id, current.viewer())
    except access.NotFoundError as error:
        abort(404, formatting.sentence(str(error)))


def selected_entries() -> list[Entry]:
    """Return the entries whose boxes were ticked in a form."""
    ids = request.values.getlist("id")
    if not ids:
        raise SpamdError("tick at least one message first")
    store, config, viewer = current.store(), current.config(), current.viewer()
    return [access.get_entry(store, config, id, viewer) for id in dict.fromkeys(ids)]


def period_start(days: int) -> float:
    """Return when the last `days` days began, today included. One day means the last 24 hours."""
    if days == 1:
        return (time.time() // HOUR - 23) * HOUR
    return datetime.combine(date.today() - timedelta(days - 1), datetime.min.time()).timestamp()
