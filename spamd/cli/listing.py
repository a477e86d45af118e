"""How the commands that answer tickets print. Text from mail stays text, in a terminal and in a cell."""

import csv
import getpass
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

import click

from spamd.cli import common
from spamd.store.entries import Entry
from spamd.text import printable

T = TypeVar("T")
Record = dict[str, Any]

_SHOWN = 50
_SUBJECT_WIDTH = 40
_ADDRESS_WIDTH = 60
_FORMULA_STARTS = ("=", "+", "-", "@")

csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
long_option = click.option("--long", is_flag=True, help="Print every field, each on a line of its own.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(0, sys.maxsize),
    help=f"The latest so many messages; 0 for all. Else {_SHOWN}, or all with --json or --csv.",
)


def operator() -> str:
    """Who runs this command, for the record of changes."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def refuse_both(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")


def limited(messages: Iterator[T], limit: int | None, *, for_a_program: bool) -> Iterator[T]:
    if limit is None:
        limit = 0 if for_a_program else _SHOWN
    yield from islice(messages, limit or None)
    if next(messages, None) is not None:
        common.note(f"There are more than these {limit}; --limit 0 shows all.")


def records_of(entry: Entry) -> list[Record]:
    """One for each recipient."""
    return [
        {
            "id": entry.id,
            "time": common.moment(entry.time),
            "from": entry.author_address or entry.sender,
            "to": outcome.recipient or None,
            "subject": entry.subject,
            "verdict": outcome.verdict,
            "probability": outcome.probability,
            "action": outcome.action,
            "reason": outcome.reason,
            "verdict_of": outcome.verdict_of,
            "model_probability": outcome.model_probability,
            "reply": outcome.reply,
            "message_id": entry.message_id,
            "queue_id": entry.queue_id,
            "sender": entry.sender,
            "client": entry.client,
            "via": entry.via,
            "size": entry.size,
        }
        for outcome in entry.outcomes
    ]


def say_records(
    records: Iterable[Record], last_column: str, *, as_json: bool, as_csv: bool, long: bool
) -> bool:
    """Whether there were any. The table has the usual fields, and one more."""
    is_table = not (as_json or as_csv or long)
    rows = [
        ["id", "time", "from", "to", "subject", "verdict", "probability", "action", "reason", last_column]
    ]
    count = 0
    for count, record in enumerate(records, 1):
        if is_table:
            rows.append(_cells(record, last_column))
        elif as_json:
            common.say_json(record)
        elif as_csv:
            say_csv([record.keys(), record.values()] if count == 1 else [record.values()])
        else:
            common.table([[name, _text(value)] for name, value in record.items() if value is not None])
            common.say()
    if is_table and count:
        common.table(rows, right=[rows[0].index("probability")])
    return bool(count)


def say_csv(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _cells(record: Mapping[str, Any], last_column: str) -> list[str]:
    return [
        record["id"],
        short_time(record["time"]),
        _clipped(record["from"] or "-", _ADDRESS_WIDTH),
        _clipped(record["to"] or "-", _ADDRESS_WIDTH),
        _clipped(record["subject"] or "-", _SUBJECT_WIDTH),
        record["verdict"],
        _text(record["probability"]),
        record["action"],
        _reason([record["reason"], record["verdict_of"] and f"verdict of {record['verdict_of']}"]),
        _text(record[last_column]),
    ]


def _text(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def short_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M}"


def _reason(parts: Sequence[str | None]) -> str:
    return "; ".join(filter(None, parts)) or "-"


def _clipped(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
