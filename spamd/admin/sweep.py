"""One pass of the second look: judges recent unread mail again, and moves what is now clearly wrong.

Start at `Sweeper.sweep`. policy/second_look.py decides on each copy, and unread_mover.py moves it. Only the
daemon sweeps, under a lease. Raises StoreError.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from spamd.admin.held import DISCARDED, RELEASED
from spamd.admin.unread_mover import Proposal, UnreadMover
from spamd.config import Config
from spamd.config.users import candidates
from spamd.config.values import DAY
from spamd.evidence.signs import VIRUS
from spamd.model.lessons import LabelSource, Lesson
from spamd.model_state import ModelState
from spamd.networks import is_in
from spamd.pipeline import rescan
from spamd.pipeline.rescan import RescanPool, RescanRequest, place_of
from spamd.policy.second_look import REPORTS_WITHIN, Place, Report, Reports, latest_reports
from spamd.policy.verdict import UNJUDGED
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.ledger import Event, Selection
from spamd.store.store import Store
from spamd.store.unread import UNREAD_SECONDS, CopyStage, WatchedCopy

# A day's moves are unusually many past a multiple of the site's usual number. That is kept between two
# shares of the unread mail, so that it cannot be raised without end, and is never below the floor.
_USUAL_FACTOR, USUAL_DAYS = 3, 7
_LEAST_SHARE, _MOST_SHARE = 0.05, 0.25
_FLOOR = 20

_LATE_ENTRY_SECONDS = 15 * 60  # an entry may reach the journal, or gain a mailbox, after later ones
_log = logging.getLogger(__name__)


class SweepResult(NamedTuple):
    judged: int  # copies
    processor_seconds: float  # that judging them used in the sandbox
    retry_at: float  # when a move that had to wait can be tried again


class Sweeper:
    def __init__(self, config: Config, state: ModelState, mover: UnreadMover, *, dry_run: bool) -> None:
        """In a dry run, log what would be moved, and neither move it nor ask the operator."""
        self._config, self._state, self._mover, self._dry_run = config, state, mover, dry_run
        self._watched_until = 0.0
        self._reports: dict[Event, Report] = {}  # so that a lesson's message is read only once
        self._logged: set[tuple[str, str]] = set()

    def sweep(self, store: Store, stopping: Callable[[], bool]) -> SweepResult:
        self._mover.begin_sweep()
        if not self._dry_run:
            self._mover.settle_interrupted(store)
        self._watch_new_mail(store)
        self._mover.survey(store, self._close_touched(store, _movable(store)))
        copies = _movable(store)
        proposals, processor_seconds = self._judge(store, copies, stopping)
        if self._dry_run:
            self._log_dry_run(store, proposals)
        elif not stopping():
            self._withdraw_questions(store, copies, proposals)
            self._move(store, self._within_limit(store, proposals))
        return SweepResult(len(copies), processor_seconds, self._mover.retry_at)

    def _watch_new_mail(self, store: Store) -> None:
        now = time.time()
        since = max(self._watched_until - _LATE_ENTRY_SECONDS, now - UNREAD_SECONDS)
        for ids in store.unread.unwatched_entries(since):
            copies = [
                WatchedCopy(entry.id, outcome.user, entry.identity or b"", entry.time, place_of(outcome))
                for entry in store.journal.with_ids(ids)
                for outcome in entry.outcomes
                if self._may_be_moved(entry, outcome)
            ]
            store.unread.add(copies)
            # Closed a page at a time, or a backlog of mail that was read would all be in memory at once.
            self._close_touched(store, copies)
        self._watched_until = now

    def _may_be_moved(self, entry: Entry, outcome: RecipientOutcome) -> bool:
        """Return whether, as far as the journal tells, the copy lies where its verdict put it."""
        is_own = outcome.verdict == UNJUDGED.label or entry.login is not None
        if is_own or not entry.packed or not outcome.user or VIRUS in entry.signs:
            return False
        if outcome.moved_to or outcome.reason in (RELEASED, DISCARDED):
            return False
        if outcome.action == "hold":
            return not is_in(entry.client, self._config.own_networks)
        is_refused = (outcome.reply or "").startswith(("4", "5"))
        return outcome.action == "deliver" and not is_refused and not entry.is_from_milter(outcome)

    def _close_touched(self, store: Store, copies: Sequence[WatchedCopy]) -> list[WatchedCopy]:
        """Close the copies that their user or a recall has dealt with, and return the others."""
        identities = {copy.identity for copy in copies}
        touched = store.unread.handled(identities)
        touched |= {
            (own_move.identity, own_move.owner)
            for own_move in store.own_moves.all_of("", identities)
            if not own_move.is_by_sorter
        }
        touched |= {
            (identity, lesson.owner)
            for identity, lessons in _lessons_on(store, identities).items()
            for lesson in lessons
            if lesson.authority is not LabelSource.AUTOLEARN and not lesson.taught_by
        }
        untouched, closed = [], []
        for copy in copies:
            names = candidates(copy.user, self._config.users)
            if any((copy.identity, name) in touched for name in names):
                closed.append(copy)
            else:
                untouched.append(copy)
        store.unread.advance(closed, CopyStage.CLOSED)
        return untouched

    def _judge(
        self, store: Store, copies: Sequence[WatchedCopy], stopping: Callable[[], bool]
    ) -> tuple[list[Proposal], float]:
        """Return the moves that are called for, and the processor time that finding them used."""
        proposals: list[Proposal] = []
        if not copies:
            return proposals, 0.0
        copies = sorted(copies, key=attrgetter("entry"))  # so that a message is read once for a batch
        with rescan.rescan_pool(self._config, self._state, self._current_reports(store)) as pool:
            for start in range(0, len(copies), rescan.BATCH):
                if stopping():
                    break
                proposals += self._judge_batch(store, pool, copies[start : start + rescan.BATCH])
            return proposals, pool.processor_seconds

    def _judge_batch(
        self, store: Store, pool: RescanPool, batch: Sequence[WatchedCopy]
    ) -> Iterator[Proposal]:
        copies = {(copy.entry, copy.user, copy.place): copy for copy in batch}
        entries = []
        for entry in store.journal.with_ids({copy.entry for copy in batch}):
            outcomes = [
                outcome
                for outcome in entry.outcomes
                if (entry.id, outcome.user, place_of(outcome)) in copies
                and self._may_be_moved(entry, outcome)
            ]
            if outcomes:
                entries.append(replace(entry, outcomes=outcomes))
        lessons = _lessons_on(store, {entry.identity or b"" for entry in entries})
        requests = [RescanRequest(entry, lessons.get(entry.identity or b"", ())) for entry in entries]
        judged: set[WatchedCopy] = set()
        results = pool.read(requests, rescan.seconds_for(requests))
        for entry, (moves, overrun) in zip(entries, results, strict=True):
            if moves is None:
                _log.warning("message %s gets no second look: %s", entry.id, overrun)
                continue
            # A user may have got the message at two addresses, with a rule for only one of them.
            by_copy = defaultdict(list)
            for outcome, move in zip(entry.outcomes, moves, strict=True):
                by_copy[copies[entry.id, outcome.user, place_of(outcome)]].append(move)
            judged.update(by_copy)
            outline = replace(entry, outcomes=(), packed=None, reasons=None, stages=(), grounds=())
            for copy, [move, *others] in by_copy.items():
                if move and all(others):
                    proposed = copy._replace(reason=move.reason, is_by_users_rule=move.is_by_users_rule)
                    yield Proposal(proposed, outline)
        store.unread.advance([copy for copy in copies.values() if copy not in judged], CopyStage.CLOSED)

    def _current_reports(self, store: Store) -> Reports:
        lessons = latest_reports(store.ledger.standing_lessons(Selection(since=time.time() - REPORTS_WITHIN)))
        self._reports = {lesson: self._reports[lesson] for lesson in lessons if lesson in self._reports}
        if new := [lesson for lesson in lessons if lesson not in self._reports]:
            self._reports.update(rescan.read_reports(store, self._config, new))
        return Reports(self._reports.values())

    def _withdraw_questions(
        self, store: Store, copies: Sequence[WatchedCopy], proposals: Sequence[Proposal]
    ) -> None:
        """Stop asking about the copies that should no longer move, as after a wrong lesson was undone."""
        wanted = {(copy.entry, copy.user) for copy, _ in proposals}
        asked = [copy for copy in copies if copy.stage is not CopyStage.OPEN]
        store.unread.advance(
            [copy for copy in asked if (copy.entry, copy.user) not in wanted], CopyStage.OPEN
        )

    def _within_limit(self, store: Store, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Return the moves to make now. If the new ones are unusually many, ask the operator about them."""
        by_stage = defaultdict(list)
        for proposal in proposals:
            stage = CopyStage.APPROVED if proposal.copy.is_by_users_rule else proposal.copy.stage
            by_stage[stage].append(proposal)
        new, approved = by_stage[CopyStage.OPEN], by_stage[CopyStage.APPROVED]
        if not new:
            return approved
        allowed = moves_allowed(store) - len(by_stage[CopyStage.ASKED])
        if len(new) > allowed:  # only those that are really unread count
            new = self._mover.still_unread(store, new)
        if len(new) <= allowed:
            return approved + new
        if asked := store.unread.advance([copy for copy, _ in new], CopyStage.ASKED):
            _log.warning("a second look would move unusually much; %d more copies wait for you", len(asked))
        return approved

    def _move(self, store: Store, proposals: Sequence[Proposal]) -> None:
        # Judging takes a while, in which somebody may have dealt with a copy.
        untouched = set(self._close_touched(store, [copy for copy, _ in proposals]))
        self._mover.move(store, [proposal for proposal in proposals if proposal.copy in untouched])

    def _log_dry_run(self, store: Store, proposals: Sequence[Proposal]) -> None:
        new = [each for each in proposals if (each.copy.entry, each.copy.user) not in self._logged]
        for copy, entry in self._mover.still_unread(store, new):
            self._logged.add((copy.entry, copy.user))
            what = "move to Junk" if copy.place == Place.INBOX else "move to the inbox"
            details = {"id": entry.id, "to": copy.user, "subject": entry.subject, "reason": copy.reason}
            _log.info("a second look would %s", what, extra={"details": details})


def moves_allowed(store: Store) -> int:
    """Return how many more copies may be moved without asking.

    All the moves of the last 24 hours count, so that many small sweeps meet the same limit as one large
    one. The operator's yes starts the count anew. Moves by a rule for one user are outside the limit, or that
    user could use it up for everybody.
    """
    now = time.time()
    recent = store.unread.at(CopyStage.MOVED, CopyStage.MOVING, since=now - (1 + USUAL_DAYS) * DAY)
    moves = [move for move in recent if not move.is_by_users_rule]
    by_days_ago = Counter(int((now - move.changed) // DAY) for move in moves)
    usual = median(by_days_ago[days] for days in range(1, 1 + USUAL_DAYS))
    counted_from = max([now - DAY, *(move.changed for move in moves if move.is_approved)])
    made = sum(move.changed > counted_from for move in moves)
    unread = made + store.unread.count(CopyStage.OPEN) + store.unread.count(CopyStage.ASKED)
    return daily_limit(usual, unread) - made


def daily_limit(usual: float, unread: int) -> int:
    limit = min(max(_USUAL_FACTOR * usual, _LEAST_SHARE * unread), _MOST_SHARE * unread)
    return max(_FLOOR, int(limit))


def _movable(store: Store) -> list[WatchedCopy]:
    copies = store.unread.at(CopyStage.OPEN, CopyStage.ASKED, CopyStage.APPROVED)
    return [copy for copy in copies if copy.arrived > time.time() - UNREAD_SECONDS]


def _lessons_on(store: Store, identities: set[bytes]) -> dict[bytes, Sequence[Lesson]]:
    return {taught.identity: taught.lessons for taught in store.ledger.taught_of(identities)}
