"""What the operator does about the second look: sees its moves, answers when it asks, and puts mail back.

sweep.py is the second look itself. An answer only changes the store: the daemon makes the approved moves.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from spamd import health
from spamd.admin import access, changes, recall
from spamd.admin.changes import Inverse, Step, Undoing
from spamd.admin.journal import expand_users
from spamd.admin.recall import MoveCopy, RecallResult, Target
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.policy.second_look import Place
from spamd.store.journal import MICROSECONDS, Entry, RecipientOutcome
from spamd.store.store import Store
from spamd.store.unread import CopyStage, WatchedCopy
from spamd.text import iso_time, pluralize

ACTOR, SWEEP = "spamd", "sweep"  # a sweep's maker and action, among the changes
IS_OFF = "unread mail is not judged again; `recall: {automatic: true}` in the configuration turns that on"
ASKING, UNREACHED = "second look", "second look's accounts"  # the names of conditions

_USERS_NAMED = 3


class ListedCopy(NamedTuple):
    copy: WatchedCopy
    entry: Entry
    outcome: RecipientOutcome

    @property
    def to(self) -> Place:
        return Place.JUNK if self.copy.place == Place.INBOX else Place.INBOX


def waiting(store: Store, limit: int | None = None) -> list[ListedCopy]:
    """Return the copies that the operator is asked about, newest first."""
    return with_entries(store, store.unread.at(CopyStage.ASKED)[:limit])


def latest_moves(store: Store, limit: int) -> list[ListedCopy]:
    return with_entries(store, store.unread.latest_moves(limit))


def with_entries(store: Store, copies: Sequence[WatchedCopy]) -> list[ListedCopy]:
    outcomes = {
        (entry.id, outcome.user): (entry, outcome)
        for entry in store.journal.with_ids({copy.entry for copy in copies})
        for outcome in sorted(entry.outcomes, key=lambda outcome: outcome.moved_to is not None)
    }
    return [ListedCopy(copy, *found) for copy in copies if (found := outcomes.get((copy.entry, copy.user)))]


def list_stamp(asked: Iterable[WatchedCopy]) -> int:
    """Return the `listed_at` that keeps an answer from covering copies asked about later than these."""
    return math.ceil(max((copy.changed for copy in asked), default=0) * MICROSECONDS) + 1


def answer(store: Store, *, approve: bool, by: str, listed_at: int | None = None) -> list[WatchedCopy]:
    """Say yes or no to the moves that wait, except those asked about after `listed_at`. Return them."""
    asked_until = math.inf if listed_at is None else listed_at / MICROSECONDS
    stage, action = (CopyStage.APPROVED, "approve") if approve else (CopyStage.DECLINED, "decline")
    with store.transaction():
        all_asked = store.unread.at(CopyStage.ASKED)
        if not all_asked:
            raise SpamdError("no moves wait for an answer")
        asked = [copy for copy in all_asked if copy.changed <= asked_until]
        if not asked:
            raise SpamdError("the moves that wait are newer than that list; look at them first")
        store.unread.advance(asked, stage)
        store.unread.answers.renew()
        steps = [
            Step(f"question {copy.entry} {copy.user}", AskAgain(copy.entry), copy.user) for copy in asked
        ]
        changes.record(store, by, action, f"{stage} {pluralize(len(asked), 'move')} of a second look", steps)
    return asked


class AskAgain(Inverse):
    """Take back an answer, for the copies that have not been moved since."""

    entry: str

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        unread = undoing.store.unread
        copies = filter(None, (unread.get(step.inverse.entry, step.user) for step in steps))
        answered = [copy for copy in copies if copy.stage in (CopyStage.APPROVED, CopyStage.DECLINED)]
        too_late = "moved or read since, or too old; a sweep has an Undo of its own"
        if not unread.advance(answered, CopyStage.ASKED):
            raise SpamdError(f"nothing was undone: that mail is {too_late}")
        unread.answers.renew()
        if others := len(steps) - len(answered):
            undoing.cautions.append(f"{pluralize(others, 'copy is', 'copies are')} {too_late}")


class ReverseMove(Inverse):
    """Reverse a second look's move, unless somebody has done so. What was released goes to Junk."""

    is_slow: ClassVar[bool] = True

    move: MoveCopy

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        reversed_already = {
            (entry.id, outcome.user)
            for entry in undoing.store.journal.with_ids({step.entry for step in steps})
            for outcome in entry.outcomes
            if outcome.moved_back_by
        }
        moves: list[Step[Any]] = [step for step in steps if (step.entry, step.user) not in reversed_already]
        MoveCopy.apply(undoing, [replace(step, inverse=step.inverse.move) for step in moves])


def step_of_move(entry: Entry, user: str, *, to_junk: bool) -> Step[ReverseMove]:
    """Return a sweep's step. It shares no target, so that putting back one copy leaves the sweep's Undo."""
    step = changes.message_step(entry, ReverseMove(MoveCopy.of(entry, to_junk=not to_junk)), user)
    return replace(step, target=f"second look {entry.id} {user}")


def undo_sweep(undoing: Undoing, seq: int) -> None:
    change = undoing.store.audit.get(seq)
    if change is None or change.action != SWEEP:
        raise SpamdError(f"there is no sweep {seq}; `spamd second-look` lists the latest")
    changes.undo(undoing, seq)


def put_back(
    store: Store, config: Config, id: str, to: Sequence[str] = (), by: str = ""
) -> list[RecallResult]:
    """Reverse the second look's moves of one message, for these users or for all, as one change."""
    entry, users = access.get_entry(store, config, id), expand_users(config, to)
    moved = {
        outcome.user: outcome
        for outcome in entry.outcomes
        if outcome.moved_to and not outcome.moved_back_by and (not to or outcome.user in users)
    }
    if not moved:
        whose = f" for {' or '.join(to)}" if to else ""
        raise SpamdError(f"no second look has moved message {entry.id}{whose}, or it was moved back already")

    def describe(count: int) -> str:
        return f"put back {pluralize(count, 'copy', 'copies')} of message {entry.id} after a second look"

    recorder = changes.Recorder(store, by, "unrecall", describe, moved)

    def record(target: Target) -> None:
        recorder.add([target.step(MoveCopy.of(entry, to_junk=moved[target.user].is_in_junk))])

    results = []
    for to_junk in (False, True):
        targets = [
            Target(entry, each.recipient, each.user) for each in moved.values() if each.is_in_junk != to_junk
        ]
        results += recall.move(store, config, targets, to_junk=to_junk, on_moved=record)
    return results


def conditions(asked: int, unreached: Mapping[str, str]) -> list[health.Condition]:
    """Return the warnings for so many copies that wait for an answer, and for these users and causes."""
    found = []
    if asked:
        waits = pluralize(asked, "unread copy waits", "unread copies wait")
        problem = f"a second look would move unusually much, and has stopped: {waits} for your answer"
        remedy = "approve or decline them, in the console or with 'spamd second-look'"
        found.append(health.Condition(ASKING, "warning", problem, remedy))
    if unreached:
        causes = [f"{user}: {cause}" for user, cause in sorted(unreached.items())[:_USERS_NAMED]]
        problem = f"a second look cannot move the mail of {pluralize(len(unreached), 'user')}: "
        remedy = "see that `recall` reaches their accounts, as docs/mailboxes.md says; it is tried again"
        found.append(health.Condition(UNREACHED, "warning", problem + "; ".join(causes), remedy))
    return found


def copy_as_json(listed: ListedCopy) -> dict[str, Any]:
    copy, entry, outcome = listed
    return {
        "id": entry.id,
        "time": iso_time(entry.time),
        "from": entry.author_address or entry.sender,
        "to": outcome.recipient,
        "subject": entry.subject,
        "state": "waiting" if copy.stage is CopyStage.ASKED else "moved",
        "since": iso_time(copy.changed),
        "was_in": copy.place,
        "belongs_in": listed.to,
        "reason": copy.reason,
        "sweep": copy.sweep or None,
        "moved_back_by": outcome.moved_back_by,
    }
