"""`spamd second-look`: lists what the second look has moved or asks about, answers it, and undoes it."""

from collections.abc import Sequence

import click

from spamd.admin import changes, second_look
from spamd.admin.recall import RecallStatus
from spamd.admin.second_look import ListedCopy
from spamd.cli import options
from spamd.cli.output import echo, echo_err, echo_json, echo_table, short_time
from spamd.config import Config, load
from spamd.errors import SpamdError
from spamd.store import NO_LIMIT
from spamd.store.store import Store, existing_store
from spamd.store.unread import CopyStage
from spamd.text import iso_time, pluralize

_SUBJECT_WIDTH = 40
_COLUMNS = ["time", "id", "from", "to", "subject", "move", "reason"]


@click.command("second-look")
@options.config_option
@click.option("--approve", is_flag=True, help="Have the daemon make the moves that wait for an answer.")
@click.option("--decline", is_flag=True, help="Leave that mail where it is, for good.")
@click.option(
    "--listed-at",
    type=options.WholeNumber(1, NO_LIMIT),
    metavar="STAMP",
    help="Answer only for the list that printed this stamp, and not for moves asked about since.",
)
@click.option(
    "--undo", type=options.WholeNumber(1, NO_LIMIT), metavar="SWEEP", help="Reverse that sweep's moves."
)
@click.option("--put-back", metavar="ID", help="Reverse the moves of this message.")
@click.option("--to", multiple=True, metavar="ADDRESS", help="With --put-back: only this user's. Repeatable.")
@options.limit_option
@options.json_option
def second_look_command(
    config_file: str | None,
    approve: bool,
    decline: bool,
    listed_at: int | None,
    undo: int | None,
    put_back: str | None,
    to: tuple[str, ...],
    limit: int | None,
    as_json: bool,
) -> None:
    """List the unread mail that was moved after it was judged again, and the moves that wait for you."""
    actions = sum([approve, decline, undo is not None, put_back is not None])
    if actions > 1:
        raise click.UsageError("give only one of --approve, --decline, --undo and --put-back")
    if actions and (as_json or limit is not None):
        raise click.UsageError("--json and --limit are for the list")
    if to and put_back is None:
        raise click.UsageError("--to goes with --put-back")
    if listed_at is not None and not (approve or decline):
        raise click.UsageError("--listed-at goes with --approve or --decline")
    config, by = load(config_file), options.operator_name()
    with existing_store(config) as store:
        if approve or decline:
            _answer(store, listed_at, by, approve=approve)
        elif undo is not None:
            undoing = changes.Undoing(store, config, None, by)
            second_look.undo_sweep(undoing, undo)
            echo(f"undid sweep {undo}")
            for caution in undoing.cautions:
                echo_err(caution)
        elif put_back is not None:
            _put_back(store, config, put_back, to, by)
        else:
            _list(store, limit, as_json=as_json)
    if not config.recall.automatic:
        echo_err(f"Note: {second_look.IS_OFF}.")


def _answer(store: Store, listed_at: int | None, by: str, *, approve: bool) -> None:
    answered = second_look.answer(store, approve=approve, by=by, listed_at=listed_at)
    echo_table([_COLUMNS, *map(_row, second_look.with_entries(store, answered))])
    outcome = "the daemon moves what is still unread" if approve else "that mail stays where it is"
    echo(f"{'approved' if approve else 'declined'} {pluralize(len(answered), 'move')}; {outcome}")
    if newer := store.unread.count(CopyStage.ASKED):
        echo_err(f"{pluralize(newer, 'newer move waits', 'newer moves wait')}: spamd second-look")


def _put_back(store: Store, config: Config, id: str, to: Sequence[str], by: str) -> None:
    results = second_look.put_back(store, config, id, to, by)
    for target, _, detail in results:
        echo(f"{target.entry.id} for {target.recipient}: {detail}")
    if any(result.status is RecallStatus.UNREACHED for result in results):
        raise SpamdError("some copies could not be reached; once that is mended, run the same command again")


def _list(store: Store, limit: int | None, *, as_json: bool) -> None:
    """List all that waits, since an answer is for all of it, and the latest moves."""
    if limit is None:
        limit = 0 if as_json else options.DEFAULT_LIMIT
    waiting, moves = (
        second_look.waiting(store),
        second_look.latest_moves(store, limit + 1 if limit else NO_LIMIT),
    )
    shown = moves[: limit or None]
    if as_json:
        for listed in [*waiting, *shown]:
            echo_json(second_look.copy_as_json(listed))
    elif waiting or shown:
        rows = [[str(listed.copy.sweep or "waits"), *_row(listed)] for listed in waiting + shown]
        echo_table([["sweep", *_COLUMNS], *rows])
    else:
        echo_err("Nothing has been moved, and nothing waits for an answer.")
    if len(moves) > len(shown):
        echo_err("There are more moves; --limit 0 shows all.")
    if waiting:
        count = pluralize(len(waiting), "move waits", "moves wait")
        stamp = second_look.list_stamp(listed.copy for listed in waiting)
        echo_err(f"{count} for your answer: spamd second-look --listed-at {stamp} --approve, or --decline")


def _row(listed: ListedCopy) -> list[str]:
    copy, entry, outcome = listed
    back = f", and back by {outcome.moved_back_by}" if outcome.moved_back_by else ""
    return [
        short_time(str(iso_time(copy.changed))),
        entry.id,
        entry.author_address or "-",
        outcome.recipient,
        entry.subject[:_SUBJECT_WIDTH] or "-",
        f"{copy.place} to {listed.to}{back}",
        copy.reason,
    ]
