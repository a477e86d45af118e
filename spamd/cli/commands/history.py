"""spamd history"""

from typing import Any

import click

from spamd.cli import common
from spamd.cli.selection import selection_of, selection_options
from spamd.config import load
from spamd.model.lessons import Authority
from spamd.store.opening import existing_store
from spamd.store.packing import unpack


@click.command("history")
@common.config_option
@selection_options
@click.option(
    "--limit", type=click.IntRange(0), default=100, show_default=True, help="The latest so many; 0 for all."
)
@common.json_option
def command(config_file: str | None, limit: int, as_json: bool, **selectors: Any) -> None:
    """List what was learned, when, from where and why."""
    config = load(config_file)
    with existing_store(config) as store:
        events = store.ledger.history(selection_of(config, **selectors), limit)[::-1]
        subjects = {
            message: unpack(packed).subject
            for message, packed in store.ledger.packed({event.message for event in events}).items()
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
