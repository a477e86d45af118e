"""The second look's work in mailboxes and held mail: finds out what is still unread, and moves it once.

A copy is stored as MOVING before it is moved, and as MOVED, with the journal's note and the Undo, afterwards.
`settle_interrupted` finds out what became of one that was left in between. An account that cannot be reached
is left alone for a time that doubles, and the others go on. Raises StoreError.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from spamd.admin import access, changes, held
from spamd.admin.second_look import ACTOR, SWEEP, step_of_move
from spamd.config import Config
from spamd.errors import FolderError, SpamdError, StoreError
from spamd.mailboxes.imap.connection import ConnectionLostError
from spamd.mailboxes.recall import FoundCopies, IdentityPool, RecallAccount, open_account, plain_id
from spamd.policy.second_look import Place
from spamd.store.folders import SECOND_LOOK, OwnMove
from spamd.store.journal import Entry
from spamd.store.store import Store
from spamd.store.unread import CopyStage, WatchedCopy
from spamd.text import pluralize

_SURVEY_EVERY_SECONDS = 15 * 60  # for one account
_SURVEY_SECONDS = 10  # in one sweep; the accounts that were not reached come first in the next
_ON_ITS_WAY_SECONDS = 10 * 60  # for which mail that was passed on may be in the mail server's queue
_MAX_BACK_OFF_SECONDS = 3600
_log = logging.getLogger(__name__)


class Proposal(NamedTuple):
    """A copy that should move, with the reason."""

    copy: WatchedCopy
    entry: Entry  # enough of it to find the message


class _Destination(NamedTuple):
    """What can fail by itself: a user's account, or the next hop for their held mail."""

    user: str
    is_next_hop: bool = False

    @classmethod
    def of(cls, copy: WatchedCopy) -> "_Destination":
        return cls(copy.user, copy.place == Place.HOLD)


class _Failure(NamedTuple):
    cause: str
    pause: float
    until: float


class UnreadMover:
    def __init__(
        self, config: Config, pool: IdentityPool, stopping: Callable[[], bool], on_move: Callable[[], None]
    ) -> None:
        self.retry_at = math.inf  # when a move that has had to wait in this sweep can be tried again
        self.unreached: dict[str, str] = {}  # the cause, for each user who has such a move
        self._config, self._pool, self._stopping, self._on_move = config, pool, stopping, on_move
        self._failures: dict[_Destination, _Failure] = {}
        self._surveyed: dict[str, float] = {}  # when, by user

    def begin_sweep(self) -> None:
        self.retry_at, self.unreached = math.inf, {}
        long_ago = time.time() - _MAX_BACK_OFF_SECONDS
        self._failures = {key: failure for key, failure in self._failures.items() if failure.until > long_ago}

    def survey(self, store: Store, copies: Sequence[WatchedCopy]) -> None:
        """Close the copies that are no longer unread, so that later sweeps need not judge them."""
        by_user = defaultdict(list)
        for copy in copies:
            if copy.place != Place.HOLD and not self._may_be_on_its_way(copy):
                by_user[copy.user].append(copy)
        self._surveyed = {user: self._surveyed.get(user, 0) for user in by_user}
        started = time.time()
        for user, surveyed in sorted(self._surveyed.items(), key=lambda each: each[1]):
            is_due = surveyed < started - _SURVEY_EVERY_SECONDS
            if not is_due or time.time() > started + _SURVEY_SECONDS or self._stopping():
                return
            self._surveyed[user] = started
            self._try(_Destination(user), partial(self._survey_account, store, user, by_user[user]))

    def still_unread(self, store: Store, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Return the proposals whose copies are still unread or held.

        One listing of an account's unread Message-IDs settles most of its copies, since a search for each
        would keep a sweep with many proposals from ever ending. Only a move makes sure of the identity.
        """
        unread, since = [], min((copy.arrived for copy, _ in proposals), default=0.0)

        @lru_cache(maxsize=2)  # the inbox and Junk of the account that is open
        def unread_ids(account: RecallAccount, place: str) -> set[str]:
            return account.unread_message_ids(since, in_junk=place == Place.JUNK)

        def look(account: RecallAccount, proposal: Proposal) -> None:
            copy, entry = proposal
            is_listed = plain_id(entry.message_id) in unread_ids(account, copy.place)
            if is_listed or self._find(store, account, proposal):
                unread.append(proposal)

        def look_in_hold(proposal: Proposal) -> None:
            if _is_still_held(store, proposal.copy):
                unread.append(proposal)

        self._visit(proposals, look, look_in_hold)
        return unread

    def move(self, store: Store, proposals: Sequence[Proposal]) -> None:
        """Move or release the copies that are still unread, as one change."""
        record = _Record(store, proposals, self._on_move)
        self._visit(proposals, partial(self._move, store, record), partial(self._release, store, record))

    def settle_interrupted(self, store: Store) -> None:
        """Find out whether each move that a kill or a lost connection interrupted was made."""
        interrupted = []
        for copy in store.unread.at(CopyStage.MOVING):
            if entry := store.journal.get(copy.entry):
                interrupted.append(Proposal(copy, entry))
            else:
                store.unread.advance([copy], CopyStage.CLOSED)
        record = _Record(store, interrupted, self._on_move)
        self._visit(
            interrupted, partial(_settle_move, store, record), partial(self._settle_release, store, record)
        )

    def _visit(
        self,
        proposals: Sequence[Proposal],
        in_account: Callable[[RecallAccount, Proposal], None],
        in_hold: Callable[[Proposal], None],
    ) -> None:
        """Call one of the two for each proposal, with one login for each account."""

        def visit(destination: _Destination, own: list[Proposal]) -> None:
            if destination.is_next_hop:
                for proposal in self._until_stopped(own):
                    in_hold(proposal)
                return
            with open_account(self._config, destination.user, self._pool) as account:
                for proposal in self._until_stopped(own):
                    in_account(account, proposal)

        by_destination = defaultdict(list)
        for proposal in proposals:
            by_destination[_Destination.of(proposal.copy)].append(proposal)
        for destination in sorted(by_destination, key=self._failures.__contains__):  # those may hang
            if self._stopping():
                return
            if failure := self._try(destination, partial(visit, destination, by_destination[destination])):
                self.unreached[destination.user] = failure.cause
                self.retry_at = min(self.retry_at, failure.until)

    def _until_stopped(self, proposals: Sequence[Proposal]) -> Iterator[Proposal]:
        return (proposal for proposal in proposals if not self._stopping())

    def _try(self, destination: _Destination, work: Callable[[], None]) -> _Failure | None:
        """Do the work unless the destination has failed too lately. Return its failure, if it has one."""
        earlier = self._failures.get(destination)
        if earlier and time.time() < earlier.until:
            return earlier
        try:
            work()
        except StoreError:
            raise
        except SpamdError as error:
            if earlier is None or earlier.cause != str(error):
                _log.warning("a second look cannot reach the mail of %s: %s", destination.user, error)
            pause = min(2 * earlier.pause if earlier else self._config.learn.interval, _MAX_BACK_OFF_SECONDS)
            self._failures[destination] = _Failure(str(error), pause, time.time() + pause)
        else:
            self._failures.pop(destination, None)
        return self._failures.get(destination)

    def _may_be_on_its_way(self, copy: WatchedCopy) -> bool:
        is_delivered = self._config.relays and self._config.delivers_to_mailboxes
        return not is_delivered and copy.arrived > time.time() - _ON_ITS_WAY_SECONDS

    def _survey_account(self, store: Store, user: str, copies: Sequence[WatchedCopy]) -> None:
        message_ids = store.unread.message_ids(copy.entry for copy in copies)
        since = min(copy.arrived for copy in copies)
        with open_account(self._config, user, self._pool) as account:
            unread = {
                place: account.unread_message_ids(since, in_junk=place == Place.JUNK)
                for place in {copy.place for copy in copies}
            }
        # A copy without a plain Message-ID is looked for only once it should move.
        known = [(copy, id) for copy in copies if (id := plain_id(message_ids.get(copy.entry)))]
        store.unread.advance([copy for copy, id in known if id not in unread[copy.place]], CopyStage.CLOSED)

    def _find(self, store: Store, account: RecallAccount, proposal: Proposal) -> FoundCopies | None:
        """Return the copy if it lies untouched where its verdict put it. Else close it, or try later."""
        copy, entry = proposal
        found = account.find(entry, in_junk=copy.place == Place.JUNK)
        if found.uids and not found.is_touched:
            return found
        if not found.uids and self._may_be_on_its_way(copy):
            self.retry_at = min(self.retry_at, time.time())
        else:
            store.unread.advance([copy], CopyStage.CLOSED)
        return None

    def _move(self, store: Store, record: "_Record", account: RecallAccount, proposal: Proposal) -> None:
        copy, entry = proposal
        if (copy.user, copy.identity, copy.place) in record.moved:  # it came twice, and both copies moved
            record.add(copy._replace(is_approved=copy.stage is CopyStage.APPROVED), entry)
            return
        if not (found := self._find(store, account, proposal)):
            return
        own_move = _own_move(copy)
        with store.transaction():
            if not (moving := _begin(store, copy._replace(origin=_origin(found)))):
                return
            store.own_moves.add([own_move])  # first, so that the learner never takes the move for the user's
        try:
            is_moved = account.move(found, to_junk=own_move.in_junk, only_untouched=True)
        except ConnectionLostError:
            raise
        except FolderError:
            _call_off(store, moving, _stage_before(moving))
            raise
        if is_moved:
            record.add(moving, entry)
        else:
            _call_off(store, moving, CopyStage.CLOSED)

    def _release(self, store: Store, record: "_Record", proposal: Proposal) -> None:
        copy, entry = proposal
        if _is_still_held(store, copy) and (moving := _begin(store, copy)):
            self._send(store, record, Proposal(moving, entry))

    def _send(self, store: Store, record: "_Record", proposal: Proposal) -> None:
        copy, entry = proposal
        try:
            release = held.release_untaught(
                store, self._config, copy.entry, copy.user, on_release=lambda: record.add(copy, entry)
            )
        except StoreError:
            raise
        except SpamdError:
            store.unread.advance([copy], _stage_before(copy))
            raise
        if release.error:
            raise StoreError(release.error)
        if release.refused and not release.delivered:
            store.unread.advance([copy], _stage_before(copy))
            raise SpamdError(f"the next hop answers {release.refused[0].reply}")

    def _settle_release(self, store: Store, record: "_Record", proposal: Proposal) -> None:
        copy = proposal.copy
        claims = [claim for claim in store.held.claims(copy.entry) if claim.user == copy.user]
        if not claims:
            store.unread.advance([copy], _stage_before(copy))
        elif not all(claim.reply for claim in claims):  # it may have been sent, so a person has to decide
            store.unread.advance([copy], CopyStage.CLOSED)
        elif _is_still_held(store, copy):
            self._send(store, record, proposal)  # which only records that the next hop took it


class _Record:
    """Records the moves of one sweep as one change, each together with the journal's note of it."""

    def __init__(self, store: Store, proposals: Sequence[Proposal], on_move: Callable[[], None]) -> None:
        self.moved: set[tuple[str, bytes, str]] = set()  # each a user, a message and the place that it left
        self._store, self._on_move = store, on_move
        users = {copy.user for copy, _ in proposals}
        self._recorder = changes.Recorder(store, ACTOR, SWEEP, _describe, users)

    def add(self, copy: WatchedCopy, entry: Entry) -> None:
        store, to = self._store, Place.JUNK if copy.place == Place.INBOX else Place.INBOX
        with store.transaction():
            if store.unread.get(copy.entry, copy.user) is None:  # its user was erased meanwhile
                return
            store.journal.note_move(entry.id, copy.user, to, copy.reason)
            self._recorder.add([step_of_move(entry, copy.user, to_junk=to is Place.JUNK)])
            store.unread.advance([copy._replace(sweep=store.audit.recorded[-1])], CopyStage.MOVED)
        self.moved.add((copy.user, copy.identity, copy.place))
        self._on_move()
        details = {"id": entry.id, "to": copy.user, "was_in": copy.place, "now_in": to, "reason": copy.reason}
        _log.info("moved at a second look", extra={"details": details})


def _describe(count: int) -> str:
    return f"moved {pluralize(count, 'unread copy', 'unread copies')} at a second look"


def _is_still_held(store: Store, copy: WatchedCopy) -> bool:
    """Return whether the copy is held, and close it if not."""
    if access.get_held(store, copy.entry, access.Viewer.user(copy.user)):
        return True
    store.unread.advance([copy], CopyStage.CLOSED)
    return False


def _begin(store: Store, copy: WatchedCopy) -> WatchedCopy | None:
    """Store the copy as MOVING and return it, unless somebody else has changed its stage."""
    approved = copy._replace(is_approved=copy.stage is CopyStage.APPROVED)
    return next(iter(store.unread.advance([approved], CopyStage.MOVING)), None)


def _stage_before(moving: WatchedCopy) -> CopyStage:
    return CopyStage.APPROVED if moving.is_approved else CopyStage.OPEN


def _call_off(store: Store, moving: WatchedCopy, stage: CopyStage) -> None:
    with store.transaction():
        store.own_moves.remove(_own_move(moving))
        store.unread.advance([moving], stage)


def _settle_move(store: Store, record: _Record, account: RecallAccount, proposal: Proposal) -> None:
    copy, entry = proposal
    was_in_junk = copy.place == Place.JUNK
    own_move = store.own_moves.of(copy.user, [copy.identity]).get(copy.identity)
    if own_move and own_move.cause != SECOND_LOOK:  # it was recalled since
        store.unread.advance([copy], CopyStage.CLOSED)
    elif _origin(account.find(entry, in_junk=was_in_junk)) == copy.origin:  # a move gives it another UID
        _call_off(store, copy, _stage_before(copy))
    elif (own_move and own_move.seen) or account.find(entry, in_junk=not was_in_junk).uids:
        record.add(copy, entry)
    else:
        _call_off(store, copy, CopyStage.CLOSED)


def _own_move(copy: WatchedCopy) -> OwnMove:
    return OwnMove(copy.identity, copy.user, copy.entry, SECOND_LOOK, in_junk=copy.place == Place.INBOX)


def _origin(found: FoundCopies) -> str:
    return " ".join(map(str, [found.validity, *found.uids]))
