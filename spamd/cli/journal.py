"""`spamd log`, `held`, `release` and `discard`: finding judged mail, and dealing with what is held."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

import click

from spamd.admin import held, journal
from spamd.admin.access import JOURNAL_IS_OFF
from spamd.admin.journal import Json
from spamd.admin.rule_warnings import RuleWarnings
from spamd.cli import options
from spamd.cli.output import echo, echo_csv, echo_err, echo_json, echo_table, short_time
from spamd.cli.store import require_store, update_model
from spamd.config import load
from spamd.policy.decision import Action
from spamd.policy.verdict import LABELS, UNJUDGED
from spamd.store.journal import Search
from spamd.store.store import existing_store, snapshot_of
from spamd.text import iso_time, printable

T = TypeVar("T")
_COLUMNS = ("id", "time", "from", "to", "subject", "verdict", "probability", "action", "reason")
_SUBJECT_WIDTH = 40
_ADDRESS_WIDTH = 60


@click.command("log")
@options.config_option
@click.option("--to", multiple=True, metavar="ADDRESS", help="To this user, alias or domain. Repeatable.")
@click.option(
    "--from", "sender", metavar="SENDER", help="From this address, domain or name, or a part of one."
)
@click.option("--login", metavar="LOGIN", help="Sent by this login, with or without its domain.")
@click.option("--subject", metavar="TEXT", help="With this in the subject, in any case.")
@click.option(
    "--verdict", type=click.Choice([*LABELS, UNJUDGED.label], case_sensitive=False), help="With this verdict."
)
@click.option("--action", type=click.Choice([action.value for action in Action]), help="With this action.")
@click.option("--id", metavar="ID", help="With this id of ours.")
@click.option("--message-id", "--queue-id", "mail_id", metavar="ID", help="With this Message-ID or queue id.")
@options.since_option
@options.until_option
@options.limit_option
@options.long_option
@options.json_option
@options.csv_option
def log_command(
    config_file: str | None, limit: int | None, long: bool, as_json: bool, as_csv: bool, **filters: Any
) -> None:
    """Find messages that were judged, newest first: a line for each recipient."""
    options.refuse_json_with_csv(as_json, as_csv)
    config = load(config_file)
    with existing_store(config) as store:
        entries = journal.search_all(store, config, Search(**filters))
        shown = _limited(entries, limit, machine_readable=as_json or as_csv)
        records = chain.from_iterable(map(journal.recipient_records, shown))
        found = _echo_records(records, "reply", as_json=as_json, as_csv=as_csv, long=long)
        start = store.journal.oldest()
    if config.journal is None:
        echo_err(f"Nothing new is recorded: {JOURNAL_IS_OFF}.")
    elif start is None:
        echo_err("The journal is empty: no mail has been judged yet.")
    elif not found:
        echo_err(f"No message matches. The journal goes back to {iso_time(start)}.")


@click.command("held")
@options.config_option
@click.option("--to", multiple=True, metavar="ADDRESS", help="To this user or domain. Repeatable.")
@options.limit_option
@options.long_option
@options.json_option
@options.csv_option
def held_command(
    config_file: str | None, to: tuple[str, ...], limit: int | None, long: bool, as_json: bool, as_csv: bool
) -> None:
    """List the mail that waits for `spamd release`, newest first."""
    options.refuse_json_with_csv(as_json, as_csv)
    config = load(config_file)
    with existing_store(config) as store:
        shown = _limited(held.everything(store, config, to), limit, machine_readable=as_json or as_csv)
        records = chain.from_iterable(
            journal.recipient_records(message.entry, expires=iso_time(message.expires)) for message in shown
        )
        if not _echo_records(records, "expires", as_json=as_json, as_csv=as_csv, long=long):
            echo_err(f"No mail is held for {' or '.join(to)}." if to else "No mail is held.")


@click.command("release")
@options.config_option
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--to", multiple=True, metavar="ADDRESS", help="Only to this user or domain. Repeatable.")
def release_command(config_file: str | None, ids: tuple[str, ...], to: tuple[str, ...]) -> None:
    """Deliver held mail to its recipients, and learn it as ham."""
    config, has_failed = load(config_file), False
    with require_store(config) as store:
        warnings = RuleWarnings(store, config)
        for release in held.release_all(store, config, ids, to=to, by=options.operator_name()):
            _echo_release(release)
            if release.taught:
                for warning in warnings.of_mark(store.journal.with_ids([release.id]), spam=False):
                    echo_err(warning)
            has_failed |= bool(release.error or release.refused)
        if store.audit.recorded:
            with snapshot_of(config).exclusive(wait=False):
                update_model(store, config)
    if has_failed:
        raise SystemExit(1)


def _echo_release(release: held.Release) -> None:
    for outcome in release.delivered:
        echo(f"released {release.id} to {outcome.recipient}: {outcome.reply}")
    for outcome in release.refused:
        echo_err(f"spamd: {release.id} is still held for {outcome.recipient}: {outcome.reply}")
    if release.taught:
        echo(f"learned {release.id} as ham")
    if release.error:
        echo_err(f"spamd: {release.error}")


@click.command("discard")
@options.config_option
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--to", multiple=True, metavar="ADDRESS", help="Only for this user or domain. Repeatable.")
def discard_command(config_file: str | None, ids: tuple[str, ...], to: tuple[str, ...]) -> None:
    """Delete held mail. It teaches nothing, and cannot be undone."""
    config, has_failed = load(config_file), False
    with require_store(config) as store:
        for discard in held.discard_all(store, config, ids, to=to, by=options.operator_name()):
            for outcome in discard.discarded:
                echo(f"discarded {discard.id} for {outcome.recipient}")
            if discard.error:
                echo_err(f"spamd: {discard.error}")
                has_failed = True
    if has_failed:
        raise SystemExit(1)


def _limited(messages: Iterator[T], limit: int | None, *, machine_readable: bool) -> Iterator[T]:
    """Yield at most `limit` messages, and say so on stderr if there are more."""
    if limit is None:
        limit = 0 if machine_readable else options.DEFAULT_LIMIT
    yield from islice(messages, limit or None)
    if next(messages, None) is not None:
        echo_err("There are more; --limit 0 shows all.")


def _echo_records(
    records: Iterable[Json], last_column: str, *, as_json: bool, as_csv: bool, long: bool
) -> bool:
    """Print the records in the chosen format, and return whether there were any.

    The default table has the usual columns, followed by the field `last_column`.
    """
    is_table = not (as_json or as_csv or long)
    rows = [[*_COLUMNS, last_column]]
    count = 0
    for count, record in enumerate(records, 1):
        if is_table:
            rows.append(_table_row(record, last_column))
        elif as_json:
            echo_json(record)
        elif as_csv:
            echo_csv([record.keys(), record.values()] if count == 1 else [record.values()])
        else:
            echo_table([[name, _format_value(value)] for name, value in record.items() if value is not None])
            echo()
    if is_table and count:
        echo_table(rows, right=[rows[0].index("probability")])
    return bool(count)


def _table_row(record: Json, last_column: str) -> list[str]:
    shared_copy = record["verdict_of"] and f"verdict of {record['verdict_of']}"
    reasons = [record["reason"], shared_copy, record["withheld"], record["second_look"]]
    return [
        record["id"],
        short_time(record["time"]),
        _clipped(record["from"] or "-", _ADDRESS_WIDTH),
        _clipped(" via ".join(filter(None, [record["to"], record["original_to"]])) or "-", _ADDRESS_WIDTH),
        _clipped(record["subject"] or "-", _SUBJECT_WIDTH),
        record["verdict"],
        _format_value(record["probability"]),
        record["action"],
        "; ".join(filter(None, reasons)) or "-",
        _format_value(record[last_column]),
    ]


def _format_value(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _clipped(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
