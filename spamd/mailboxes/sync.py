"""Syncs one account: compares its folders with their stored state, and teaches what has changed.

Start at `AccountSync.run`. Messages are parsed in a sandbox, by the functions at the end of this file. An
error in one folder goes into the result, an unreadable message is set aside, and the sync goes on. Only
StoreError is raised.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from spamd.config import Config
from spamd.errors import FolderError, StoreError
from spamd.mail import trace
from spamd.mail.addresses import mailboxes
from spamd.mail.identity import attached_messages
from spamd.mail.identity import identity as identity_of
from spamd.mail.message import Entity, looks_like_mail, parse
from spamd.mailboxes.folders import CLIENT_JUNK, READ, Account, BusyError, Folder, FolderRole, MessageCopy
from spamd.mailboxes.moves import MessageState, Observation, interpret, is_moved_by_user
from spamd.model.lessons import LabelSource
from spamd.sandbox.pool import BlockingPool
from spamd.store.folders import SECOND_LOOK, CopyState, FolderState, OwnMove, Unlearned
from spamd.store.journal import BY_RECIPIENT
from spamd.store.ledger import NewLesson, Outcome, Selection
from spamd.store.store import Store
from spamd.store.unread import UNREAD_SECONDS
from spamd.training import teaching

NOTHING_ATTACHED = "no message is attached to it"

_IS_SPAM = {b"spam": True, b"ham": False, b"unsure": False}

# A copy that is back within this time was only missed by a listing.
_MISSED_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_COPIES_PER_TRANSACTION = 1024  # many, because a commit costs more as the store grows
_SET_ASIDE = b""  # stored as the identity of a copy that could not be read
_log = logging.getLogger(__name__)


class _ReadJob(NamedTuple):
    raw: bytes
    attached: bool  # learn the messages attached to it, not itself
    owner: str


class _ParsedMessage(NamedTuple):
    lesson_input: teaching.LessonInput
    identity_of_copy: bytes  # as in the journal; the lesson's differs if another filter wrapped or tagged it
    flagged: bool | None  # whether we called it spam; None if we gave no verdict
    delivery: str
    is_submission: bool  # its author logged in to this site to send it
    is_by_owner: bool  # as far as its From header says


LessonPool = BlockingPool[_ReadJob, list[_ParsedMessage] | str]


@dataclass
class SyncResult:
    errors: dict[str, str] = field(default_factory=dict)  # by folder
    learned: set[str] = field(default_factory=set)  # names of the folders that gave a lesson
    watched: set[Path] = field(default_factory=set)
    next_sync: float = math.inf  # when there will be work even if nothing changes


class _Changes(NamedTuple):
    """The copies in one folder that have to be read."""

    folder: Folder
    id: int
    stamp: str | None  # to store once all of them have been read
    flags: dict[str, str]  # by name
    known: dict[str, CopyState]  # the stored state of those that were seen before


class _FoundMessage(NamedTuple):
    """One message in a copy. A forwarded report can hold several."""

    copy: MessageCopy
    identity: bytes
    parsed: _ParsedMessage
    own_move: OwnMove | None  # spamd's own latest move of it


@dataclass
class _Batch:
    """What one transaction stores: lessons, together with the folder state that led to them."""

    states: dict[bytes, MessageState] = field(default_factory=dict)
    copies: dict[str, CopyState] = field(default_factory=dict)
    lessons: list[NewLesson] = field(default_factory=list)
    set_aside: list[Unlearned] = field(default_factory=list)
    own_moves: list[bytes] = field(default_factory=list)  # identities of the messages that spamd moved here
    handled: set[bytes] = field(default_factory=set)  # of those that the user has read, marked or moved
    moved_after_us: list[OwnMove] = field(default_factory=list)  # spamd's moves of those that the user moved


class AccountSync:
    def __init__(
        self, store: Store, config: Config, account: Account, pool: LessonPool, stopping: Callable[[], bool]
    ) -> None:
        self._store, self._account = store, account
        self._pool, self._stopping = pool, stopping
        self._grace = config.learn.grace
        self._report_folders = {
            source.ham or source.spam for source in config.learn.sources if source.attached
        }
        self._folder_state = store.folder_state(account.name, account.owner)
        self._roles: dict[int, FolderRole] = {}  # by folder id
        self._just_left: set[tuple[FolderRole, bytes]] = set()
        self._now = time.time()
        # Of mail that has arrived since, a second look must know what its user has done with it.
        self._unread_since = self._now - UNREAD_SECONDS if config.recall.automatic else math.inf
        self._result = SyncResult()

    def run(self) -> SyncResult:
        """Record what has left every folder first, and then learn from arrivals, so that moves are seen."""
        # Junk comes last, so that a message first seen in two folders counts as junked.
        folders = sorted(self._account.folders, key=lambda folder: folder.role == FolderRole.JUNK)
        folder_states = self._folder_state.folders(
            [(folder.role, folder.name) for folder in folders], drop_others=self._account.complete
        )
        changed = []
        for folder, folder_state in zip(folders, folder_states, strict=True):
            self._roles[folder_state.id] = folder.role
            with self._catching_errors(folder):
                self._result.watched.update(folder.watched)
                if changes := self._changes_in(folder, folder_state):
                    changed.append(changes)
        for changes in changed:
            with self._catching_errors(changes.folder):
                self._learn_from(changes)
        return self._result

    @contextmanager
    def _catching_errors(self, folder: Folder) -> Iterator[None]:
        try:
            yield
        except BusyError:
            self._sync_again_at(self._now + _RETRY_SECONDS)
        except StoreError:
            raise
        except (OSError, FolderError) as error:
            folder.problem = str(error)
        except Exception as error:
            folder.problem = f"unexpected {error!r}"
        if folder.problem:
            is_named = folder.name in folder.problem
            self._result.errors[folder.name] = (
                folder.problem if is_named else f"{folder.name}: {folder.problem}"
            )

    def _sync_again_at(self, moment: float) -> None:
        self._result.next_sync = min(self._result.next_sync, moment)

    def _has_waited(self, since: float) -> bool:
        return not self._grace or since + self._grace <= self._now

    def _is_due(self, waiting_since: float | None) -> bool:
        """Return whether a grace period has ended. If it is still running, schedule a sync for its end."""
        if waiting_since is None:
            return False
        if not self._has_waited(waiting_since):
            self._sync_again_at(waiting_since + self._grace)
        return self._has_waited(waiting_since)

    def _changes_in(self, folder: Folder, state: FolderState) -> _Changes | None:
        stamp = folder.stamp()
        if stamp is not None and stamp == state.stamp and not self._is_due(state.waiting):
            return None
        listing, known = folder.listing(), self._folder_state.copies(state.id)
        absent = [copy for name, copy in known.items() if name not in listing]
        if self._record_absences(folder, state.id, absent):
            stamp = None
            self._sync_again_at(self._now + _MISSED_SECONDS + 0.1)
        if folder.unsettled:
            stamp = None
            self._sync_again_at(self._now + _RETRY_SECONDS)
        flags = {name: now for name, now in listing.items() if self._needs_reading(known.get(name), now)}
        return _Changes(
            folder, state.id, stamp, flags, {name: known[name] for name in flags if name in known}
        )

    def _needs_reading(self, before: CopyState | None, flags: str) -> bool:
        return before is None or bool(before.gone) or before.flags != flags or self._is_due(before.waiting)

    def _record_absences(self, folder: Folder, folder_id: int, absent: Sequence[CopyState]) -> bool:
        """Store which copies have left the folder, and return whether any may yet come back."""
        just_left = [copy._replace(gone=self._now) for copy in absent if not copy.gone]
        lost = [copy for copy in absent if copy.gone and copy.gone < self._now - _MISSED_SECONDS]
        if just_left or lost:
            with self._store.transaction():
                self._folder_state.save_copies(folder_id, just_left)
                self._folder_state.drop_copies(folder_id, lost)
                self._store.set_aside.remove(
                    _origin(folder, copy.name) for copy in lost if copy.identity == _SET_ASIDE
                )
        self._just_left.update((folder.role, copy.identity) for copy in just_left)
        return len(absent) > len(lost)

    def _learn_from(self, changes: _Changes) -> None:
        folder, unread = changes.folder, len(changes.flags)
        in_bulk = (
            unread > 0
            and folder.role in (FolderRole.HAM, FolderRole.SPAM)
            and teaching.is_bulk(self._store, unread)
        )
        copies = folder.read(list(changes.flags)) if unread else ()
        for chunk in teaching.chunks(copies, lambda copy: len(copy.raw), _COPIES_PER_TRANSACTION):
            self._save(changes, self._batch_of(changes, chunk, in_bulk=in_bulk))
            unread -= len(chunk)
            if self._stopping():
                return
        is_done = not unread and not folder.problem
        with self._store.transaction():
            self._folder_state.finish(changes.id, changes.stamp if is_done else None)

    def _batch_of(self, changes: _Changes, copies: Sequence[MessageCopy], *, in_bulk: bool) -> _Batch:
        batch = _Batch()
        messages = self._read(changes, copies, batch)
        stored = self._folder_state.locations(found.identity for found in messages)
        for identity, (role, deliveries, settled) in stored.items():
            roles = {delivery: FolderRole(at) for delivery, at in deliveries.items()}
            batch.states[identity] = MessageState(FolderRole(role), roles, settled)
        for found in messages:
            name, identity = found.copy.name, found.identity
            state, since = batch.states.get(identity), self._grace_start(changes, found)
            seen = self._observe(changes, found, state, since)
            if found.own_move and seen.moved_by_us:
                batch.own_moves.append(found.own_move.identity)
            is_users_move = is_moved_by_user(state, seen)
            if (is_users_move or seen.flags) and found.copy.arrived > self._unread_since:
                batch.handled.add(found.parsed.identity_of_copy)
            if is_users_move and found.own_move:
                batch.moved_after_us.append(found.own_move)
            transition = interpret(state, seen)
            batch.states[identity] = transition.state
            waiting = since if transition.wait else None
            batch.copies[name] = CopyState(name, identity, changes.flags[name], waiting, gone=None)
            if transition.wait:
                self._sync_again_at(since + self._grace)
            if transition.label and not self._store.digests.is_digest(found.parsed.lesson_input.digest_mark):
                spam, basis, reason = transition.label
                label_source = teaching.label_source_of(basis, in_bulk=in_bulk)
                packed, owner = found.parsed.lesson_input.packed, self._account.owner
                batch.lessons.append(
                    NewLesson(identity, packed, owner, spam, label_source, changes.folder.name, reason)
                )
        return batch

    def _read(self, changes: _Changes, copies: Sequence[MessageCopy], batch: _Batch) -> list[_FoundMessage]:
        """Parse the copies in the sandbox. Those that cannot be read are set aside in the batch."""
        folder, owner = changes.folder, self._account.owner
        jobs = [_ReadJob(copy.raw, folder.name in self._report_folders, owner) for copy in copies]
        readable: list[tuple[MessageCopy, _ParsedMessage]] = []
        for copy, (result, overrun) in zip(copies, self._pool.read(jobs), strict=True):
            if isinstance(result, list):
                readable += [(copy, parsed) for parsed in result]
                continue
            origin, cause = _origin(folder, copy.name), result or str(overrun)
            _log.warning("%s is set aside: %s", origin, cause)
            batch.set_aside.append(Unlearned(origin, owner, cause, self._now))
            batch.copies[copy.name] = CopyState(copy.name, _SET_ASIDE, changes.flags[copy.name], None, None)
        forwards = sum(parsed.lesson_input.is_forward for _, parsed in readable)
        if folder.role == FolderRole.SPAM and forwards > len(readable) / 2:
            _log.warning("%s holds forwarded reports; `attached: true` learns what they report", folder.name)
        identities = teaching.stored_identities(
            self._store, [parsed.lesson_input.identities for _, parsed in readable]
        )
        own_moves = self._store.own_moves.of(owner, [parsed.identity_of_copy for _, parsed in readable])
        return [
            _FoundMessage(copy, identity, parsed, own_moves.get(parsed.identity_of_copy))
            for (copy, parsed), identity in zip(readable, identities, strict=True)
        ]

    def _save(self, changes: _Changes, batch: _Batch) -> None:
        folder = changes.folder
        was_set_aside = [
            _origin(folder, name)
            for name in batch.copies
            if name in changes.known and changes.known[name].identity == _SET_ASIDE
        ]
        with self._store.transaction():
            outcomes = self._store.ledger.teach(batch.lessons)
            self._folder_state.save_copies(changes.id, batch.copies.values())
            self._folder_state.save_locations(batch.states.items())
            self._store.unread.note_handled(self._account.owner, batch.handled)
            self._store.own_moves.mark_seen(self._account.owner, batch.own_moves)
            for own_move in batch.moved_after_us:
                self._store.journal.note_later_move(
                    own_move.identity, own_move.owner, to_junk=folder.role == FolderRole.JUNK, by=BY_RECIPIENT
                )
            self._store.set_aside.remove(was_set_aside)
            self._store.set_aside.add(batch.set_aside)
        if taught := len(outcomes) - outcomes.count(Outcome.KNOWN):
            self._result.learned.add(folder.name)
            relabelled = outcomes.count(Outcome.RELABELLED)
            _log.info("learned %d from %s (%d relabelled)", taught, folder.name, relabelled)

    def _grace_start(self, changes: _Changes, found: _FoundMessage) -> float:
        copy, before = found.copy, changes.known.get(found.copy.name)
        if before is None:
            # A moved copy keeps its time of arrival, but its user has had no time to object to the move.
            return min(max(copy.arrived, found.own_move.time if found.own_move else 0), self._now)
        # Old mail that is opened today may yet be junked today.
        return before.waiting or (copy.arrived if READ in before.flags else self._now)

    def _observe(
        self, changes: _Changes, found: _FoundMessage, state: MessageState | None, since: float
    ) -> Observation:
        role, flags = changes.folder.role, changes.flags[found.copy.name]
        before, parsed = changes.known.get(found.copy.name), found.parsed
        # In Junk, or with a verdict, mail in the user's own name is a forgery.
        is_own_mail = parsed.is_by_owner and role == FolderRole.ORDINARY and parsed.flagged is None
        arrived, own_move = self._has_arrived(role, found.identity, before, state), found.own_move
        if own_move and role != FolderRole.JUNK and own_move.started_from(found.copy.name):
            arrived = False  # without MOVE, the original stays for a while after its copy is in Junk
        is_expected_here = (
            own_move is not None and not own_move.seen and own_move.in_junk == (role == FolderRole.JUNK)
        )
        return Observation(
            role=role,
            flags=flags,
            earlier_flags=before.flags if before else None,
            arrived=arrived,
            flagged=True if own_move and own_move.in_junk else parsed.flagged,
            delivery=parsed.delivery,
            waited=self._has_waited(since),
            filed_by_us=self._account.filed_by_us,
            moved_by_us=arrived and is_expected_here,
            junked_by_second_look=bool(own_move and own_move.in_junk and own_move.cause == SECOND_LOOK),
            outgoing=parsed.is_submission or is_own_mail,
            was_corrected=CLIENT_JUNK in flags and state is not None and self._was_corrected(found.identity),
        )

    def _has_arrived(
        self, role: FolderRole, identity: bytes, before: CopyState | None, state: MessageState | None
    ) -> bool:
        """Return whether the copy was just put here, and not merely renamed or missed by a listing."""
        came_back = bool(before.gone) if before else (role, identity) in self._just_left
        if not came_back:
            return before is None
        if state is None or state.role == role:
            return False
        # It has moved here only if it has left the folder that it was in.
        still_in = {self._roles.get(folder) for folder in self._folder_state.folders_holding(identity)}
        return state.role not in still_in

    def _was_corrected(self, identity: bytes) -> bool:
        events = self._store.ledger.history(Selection([identity], self._account.owner))
        return any(event.standing and LabelSource(event.authority).is_deliberate for event in events)


def _origin(folder: Folder, name: str) -> str:
    return f"{folder.name}, message {name}"


def lesson_pool(config: Config) -> LessonPool:
    """Return the sandbox pool that parses copies for `AccountSync`."""
    verdict_header = f"{config.headers.prefix}-verdict".lower().encode()
    serves_exim = any(listener.protocol == "spamc" for listener in config.listeners)
    return teaching.whole_message_pool(partial(_parse_copy, verdict_header, serves_exim))


def _parse_copy(verdict_header: bytes, serves_exim: bool, job: _ReadJob) -> list[_ParsedMessage] | str:
    """Return the messages to learn from a copy, or the reason why there are none. Runs in a sandbox."""
    if not looks_like_mail(job.raw):
        return "it is not mail"
    copy = parse(job.raw)
    parsed = []
    for message in attached_messages(copy) if job.attached else [copy]:
        flagged = _IS_SPAM.get(message.get(verdict_header))
        if flagged is None and serves_exim:
            flagged = _flagged_through_exim(message)
        lesson_input = teaching.read_for_lesson(message)
        parsed.append(
            _ParsedMessage(
                lesson_input,
                identity_of(message) if lesson_input.was_marked else lesson_input.identities.current,
                flagged,
                trace.delivery_key(message.fields),
                trace.is_submission(message.fields),
                any(author.address == job.owner for author in mailboxes(message, b"from")[:1]),
            )
        )
    return parsed or NOTHING_ATTACHED


def _flagged_through_exim(message: Entity) -> bool | None:
    """Return our verdict from the headers that Exim writes, which may be only a score and a flag."""
    is_spamassassins = b"x-spam-status" in message.first or b"x-spam-checker-version" in message.first
    if b"x-spam-score" not in message.first or is_spamassassins:
        return None
    return message.get(b"x-spam-flag").upper() == b"YES"
