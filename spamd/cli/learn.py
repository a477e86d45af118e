"""`spamd train`, `forget` and `history`: the commands that add, undo and list lessons."""

import difflib
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import click

from spamd.admin import lessons, train
from spamd.admin.access import get_entry, normalize_id
from spamd.admin.rule_warnings import RuleWarnings
from spamd.admin.train import Summary, TrainInput
from spamd.cli import options
from spamd.cli.output import SUBJECT_CHARS, ProgressBar, echo, echo_err, echo_json, echo_table, store_name
from spamd.cli.store import update_model
from spamd.config import Config, load
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.mailboxes.formats import paths
from spamd.sandbox.parallel import cores
from spamd.store.extracts import unpack
from spamd.store.ledger import Event, Outcome, Selection
from spamd.store.store import Store, existing_store, open_store, snapshot_of
from spamd.training.teaching import enforce_bounds, missing_training

_STDIN_SOURCE = "stdin"
_NON_PATH_SOURCES = (_STDIN_SOURCE, "spamc", "library")
_MAX_PREVIEWED = 20
_EXTRACTS_PER_QUERY = 500

_attached_option = click.option(
    "--attached", is_flag=True, help="Take the messages attached to these, as users forward them."
)


@click.command("train")
@options.config_option
@options.ham_option
@options.spam_option
@click.option(
    "--takeout", multiple=True, metavar="PATH", help="A Gmail export, labelled by its X-Gmail-Labels."
)
@click.option(
    "--ham-id", multiple=True, metavar="ID", help="Wanted mail, by its id in `spamd log`. Repeatable."
)
@click.option("--spam-id", multiple=True, metavar="ID", help="Unwanted mail, likewise.")
@_attached_option
@options.user_option
def train_command(
    config_file: str | None,
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    takeout: tuple[str, ...],
    ham_id: tuple[str, ...],
    spam_id: tuple[str, ...],
    attached: bool,
    user: str | None,
) -> None:
    """Learn from folders of mail, or from the journal. Learning a message twice changes nothing."""
    config = load(config_file)
    inputs = [
        TrainInput(path, is_spam, attached)
        for is_spam, group in ((None, takeout), (False, ham), (True, spam))
        for path in group
    ]
    if not (inputs or ham_id or spam_id):
        raise click.UsageError("give --ham PATH, --spam PATH, --takeout PATH, --ham-id ID or --spam-id ID")
    for source in inputs:
        paths.check(source.path)
    with open_store(config) as store, snapshot_of(config).exclusive(wait=False):
        with store.transaction():  # so that one wrong id leaves nothing half done
            by_label = {
                is_spam: [get_entry(store, config, id) for id in ids]
                for is_spam, ids in ((False, ham_id), (True, spam_id))
            }
            outcomes, by = [], options.operator_name()
            for is_spam, entries in by_label.items():
                outcomes += lessons.teach_all(store, config, entries, spam=is_spam, user=user, by=by)
        summary = _teach_paths(store, config, inputs, user)
        summary.outcomes.update(outcomes)
        enforce_bounds(store, config)
        update_model(store, config)
        _echo_summary(summary)
        _echo_totals(store, config)
        warnings, overruled = RuleWarnings(store, config), []
        for is_spam, entries in by_label.items():
            overruled += warnings.of_mark(entries, spam=is_spam, user=user)
        for message in summary.few:
            overruled += warnings.of_file(message.identity, message.packed, spam=message.spam, user=user)
        for warning in dict.fromkeys(overruled):
            echo_err(warning)
        for id in filter(store.held.get, map(normalize_id, ham_id)):
            echo_err(f"{id} is still held; `spamd release {id}` delivers it")
    _warn_of_mislabelled_input(summary)


def _teach_paths(store: Store, config: Config, inputs: Sequence[TrainInput], user: str | None) -> Summary:
    with ProgressBar("Reading", lambda: sum(paths.size(source.path) for source in inputs)) as bar:
        batches = train.prepared_in_turn(inputs, config, cores(), bar.advance)
        named = ((_source_name(source.path), batch) for source, batch in batches)
        return train.train(store, named, canonical(user or "", config.users), by=options.operator_name())


def _source_name(path: str) -> str:
    return _STDIN_SOURCE if path == paths.STDIN else os.path.abspath(path)


def _echo_summary(summary: Summary) -> None:
    outcomes = ", ".join(f"{summary.outcomes[outcome]} {outcome}" for outcome in Outcome)
    echo(f"{outcomes}, {summary.skipped.total()} skipped")
    for reason, count in summary.skipped.most_common():
        echo(f"  {count} skipped: {reason} (such as {summary.examples[reason]})")


def _warn_of_mislabelled_input(summary: Summary) -> None:
    if summary.gmail_spam_as_ham:
        echo_err(
            f"warning: {summary.gmail_spam_as_ham} of the ham had Gmail's Spam label; "
            "for a whole export, use --takeout"
        )
    for source in summary.sources_of_reports:
        echo_err(
            f"warning: {summary.forwards[source]} of the {summary.messages[source]} messages in {source} "
            "forward another as an attachment. If they are reports from users, run "
            f"`spamd forget --source {shlex.quote(source)}`, then train again with --attached"
        )


def _echo_totals(store: Store, config: Config) -> None:
    ham, spam = store.ledger.counts()
    echo(f"store {store_name(config)} has {ham} ham and {spam} spam")
    if missing := missing_training(ham, spam):
        echo(missing)


class _Selectors(NamedTuple):
    """The values of the options that `_selection_options` adds."""

    locations: Sequence[str]
    attached: bool
    numbers: Sequence[int]
    user: str | None
    source: str | None
    since: float | None
    until: float | None


class _Selected(NamedTuple):
    selection: Selection
    messages: int  # how many were named, by path or by number


def _selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments and options with which `forget` and `history` select lessons."""
    decorators = [
        click.argument("locations", nargs=-1, metavar="[PATH]..."),
        _attached_option,
        click.option(
            "--message",
            "numbers",
            type=options.WholeNumber(1, 2**62),
            multiple=True,
            metavar="NUMBER",
            help="The message with this number, as status and history show it. Repeatable.",
        ),
        options.user_option,
        click.option("--source", help="Only lessons from this file, folder or account, as history shows it."),
        options.since_option,
        options.until_option,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command("forget")
@options.config_option
@_selection_options
@click.option("--dry-run", is_flag=True, help="Show what would be undone, and change nothing.")
@click.option("--for-good", is_flag=True, help="Keep no copy with which the console could undo this.")
def forget_command(config_file: str | None, dry_run: bool, for_good: bool, **selectors: Any) -> None:
    """Undo the lessons that match everything given. Earlier labels come back."""
    config = load(config_file)
    with existing_store(config) as store:
        selected = _select(store, config, _Selectors(**selectors))
        if selected.selection == Selection():
            raise click.UsageError(
                "say what to forget: a PATH, --message, --user, --source, --since or --until"
            )
        if problem := _unknown_name_error(store, selected.selection):
            raise SpamdError(problem)
        if dry_run:
            _preview_forget(store, selected)
            return
        with snapshot_of(config).exclusive(wait=False):
            with store.transaction():
                if events := store.ledger.standing_lessons(selected.selection):
                    lessons.forget(store, events, by=options.operator_name(), for_good=for_good)
            if forgotten := len({event.message for event in events}):
                store.scrub()
                snapshot_of(config).discard_other_versions()
                update_model(store, config)
        echo(f"{forgotten} forgotten{_unknown_count(selected, forgotten)}")
        _echo_totals(store, config)


def _preview_forget(store: Store, selected: _Selected) -> None:
    standing = store.ledger.standing_lessons(selected.selection)
    if standing:
        _echo_history(store, standing[:_MAX_PREVIEWED][::-1])
    if len(standing) > _MAX_PREVIEWED:
        echo(f"and {len(standing) - _MAX_PREVIEWED} earlier lessons, which `spamd history` lists")
    messages = len({event.message for event in standing})
    echo(f"{messages} would be forgotten{_unknown_count(selected, messages)}; nothing was changed")


def _unknown_count(selected: _Selected, found: int) -> str:
    """Return ", N not known" if messages were named, or else ""."""
    return f", {max(0, selected.messages - found)} not known" if selected.messages else ""


@click.command("history")
@options.config_option
@_selection_options
@click.option(
    "--limit",
    type=options.WholeNumber(0),
    default=100,
    show_default=True,
    help="The latest so many; 0 for all.",
)
@options.json_option
def history_command(config_file: str | None, limit: int, as_json: bool, **selectors: Any) -> None:
    """List what was learned, when, from where and why."""
    config = load(config_file)
    with existing_store(config) as store:
        selection = _select(store, config, _Selectors(**selectors)).selection
        oldest_first = store.ledger.history(selection, limit)[::-1]
        if as_json:
            for line in _history_lines(store, oldest_first):
                echo_json(line._asdict())
        else:
            _echo_history(store, oldest_first)
        if not oldest_first and (problem := _unknown_name_error(store, selection)):
            echo_err(problem)
    if limit and len(oldest_first) == limit:
        echo_err(f"These are the latest {limit}; --limit 0 shows all.")


def _select(store: Store, config: Config, given: _Selectors) -> _Selected:
    at_paths = {found.current: found for found in train.identities(given.locations, attached=given.attached)}
    identities = [identity for found in at_paths.values() for identity in found.likeliest_first]
    identities += store.ledger.identities_of(given.numbers).values()
    selection = Selection(
        identities if given.locations or given.numbers else None,
        None if given.user is None else canonical(given.user, config.users),
        None if given.source is None else _stored_source(given.source),
        given.since,
        given.until,
    )
    return _Selected(selection, len(at_paths) + len(set(given.numbers)))


def _stored_source(source: str) -> str:
    """Return a source's name as the ledger has it, where paths are absolute."""
    return source if "://" in source or source in _NON_PATH_SOURCES else os.path.abspath(source)


def _unknown_name_error(store: Store, selection: Selection) -> str | None:
    """Return an error message if the selection names a user or source that has taught nothing."""
    if selection.owner is not None and selection.owner not in (users := store.ledger.owners()):
        same_name = [user for user in users if user and user.partition("@")[0] == selection.owner]
        similar = sorted(same_name) or difflib.get_close_matches(selection.owner, users, n=1)
        advice = f"did you mean {' or '.join(similar)}?" if similar else "`spamd history` shows who has"
        return f"the user {selection.owner!r} has taught nothing; {advice}"
    if selection.source is not None and not store.ledger.history(Selection(source=selection.source), 1):
        return f"nothing was learned from {selection.source}; `spamd history` shows the sources"
    return None


class _HistoryLine(NamedTuple):
    """One event of the ledger. The fields are the keys of `history --json`, in order."""

    time: str | None
    action: str
    label: str
    user: str | None
    authority: str
    reason: str
    source: str
    subject: str | None  # None once the message is erased
    standing: bool
    message: int


def _history_lines(store: Store, events: Sequence[Event]) -> Iterator[_HistoryLine]:
    for start in range(0, len(events), _EXTRACTS_PER_QUERY):
        batch = events[start : start + _EXTRACTS_PER_QUERY]
        extracts = store.ledger.packed({event.message for event in batch})
        for event in batch:
            yield _HistoryLine(
                **lessons.event_as_json(event),
                action=event.action,
                subject=unpack(extracts[event.message]).subject if event.message in extracts else None,
                standing=bool(event.standing),
            )


def _echo_history(store: Store, events: Sequence[Event]) -> None:
    rows = [["time", "action", "label", "user", "why", "source", "subject", "message"]]
    for line in _history_lines(store, events):
        is_undone = not line.standing and line.action in ("learn", "relabel")
        why = f"{line.authority}: {line.reason}{' (undone)' if is_undone else ''}"
        subject = "(erased)" if line.subject is None else line.subject[:SUBJECT_CHARS]
        who = line.user or "-"
        rows.append(
            [str(line.time), line.action, line.label, who, why, line.source, subject, str(line.message)]
        )
    echo_table(rows, right=[7])
