"""Implements `sort: true`: scans the new mail in an IMAP inbox, and moves spam to Junk.

`Sorter` does the work on one inbox, and raises FolderError and StoreError. Each sorter has a thread and a
connection of its own. The thread logs an error once, stores it for `spamd status`, and retries.

Moves are stored together with the bookmark before they are made, so `finish_moves` can complete them
after a kill or a lost connection. A message that the user puts back gets a new UID, so it is never
mistaken for one whose move is unfinished.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import date
from typing import NamedTuple

from spamd.config import Config
from spamd.config.settings import Source
from spamd.errors import FolderError, SpamdError, StoreError
from spamd.mailboxes.folder_names import FolderNames
from spamd.mailboxes.folders import NOT_JUNK_KEYWORD, READ, FolderRole
from spamd.mailboxes.imap import login
from spamd.mailboxes.imap.connection import (
    FETCH_BATCH,
    IDLE_SECONDS,
    INBOX,
    ConnectionLostError,
    FetchedMessage,
    ImapConnection,
    SelectedMailbox,
)
from spamd.mailboxes.recall import SEARCH_SLACK, CopyIdentity, IdentityPool, identity_pool
from spamd.mailboxes.sources import imap_owner
from spamd.metrics import Counters
from spamd.model.lessons import LabelSource
from spamd.model_state import ModelState
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.result import ScanResult
from spamd.pipeline.scan import ScanRequest
from spamd.store.folders import SORTING, Bookmark, OwnMove
from spamd.store.ledger import Selection
from spamd.store.store import Store, open_store
from spamd.store.writer import journal_writer
from spamd.training.teaching import stored_identities

# A message keeps its time of arrival when it is moved. One that shows up longer than this after it
# arrived was put into the inbox by its user. The margin is for slow deliveries and wrong clocks.
_MAX_DELIVERY_DELAY_SECONDS = 15 * 60

_RETRY_SECONDS = 1.0  # while waiting for the model, or for another daemon's lease
_MAX_BACK_OFF_SECONDS = 300
_STEADY_SECONDS = 60  # a connection lost after this long is reopened without an error
_STOP_SECONDS = 2
_log = logging.getLogger(__name__)


class _MovedCopy(NamedTuple):
    """Identifies the copy in a stored record of the sorter's own move."""

    validity: int
    uid: int
    delivery: str

    def __str__(self) -> str:
        return f"{self.validity} {self.uid} {self.delivery}"

    @classmethod
    def of(cls, own_move: OwnMove) -> "_MovedCopy":
        validity, uid, delivery = own_move.copy.split(" ")
        return cls(int(validity), int(uid), delivery)


class _Scanned(NamedTuple):
    uid: int
    result: ScanResult
    own_move: OwnMove | None = None  # if it is to be moved


class Sorter:
    def __init__(
        self, source: Source, pipeline: BlockingPipeline, pool: IdentityPool, *, dry_run: bool
    ) -> None:
        """In a dry run, log what would be moved, and change neither the account nor the store."""
        self._config = config = pipeline.config
        self._pipeline, self._pool, self._dry_run = pipeline, pool, dry_run
        self._account, self._owner = login.account_name(source), imap_owner(source, config)
        self._names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)
        self._cause = SORTING + self._account
        self._dry_bookmark: Bookmark | None = None

    def finish_moves(self, store: Store, connection: ImapConnection) -> None:
        """Move what was stored as moved and is still in the inbox. Only the latest batch can be."""
        latest = [_MovedCopy.of(own_move) for own_move in store.own_moves.caused_by(self._cause, FETCH_BATCH)]
        if self._dry_run or not latest:
            return
        with connection.examined(INBOX) as selected:
            uids = ",".join(str(copy.uid) for copy in latest if copy.validity == selected.validity)
            still_there = connection.search(selected, ["UID", uids]) if uids else []
        self._move(connection, selected.validity, still_there)

    def begin(self, store: Store, connection: ImapConnection) -> None:
        """On the first run, bookmark the end of the inbox, so that existing mail is never sorted."""
        if self._bookmark(store) is None:
            now = time.time() // 1  # servers give times of arrival in whole seconds
            with connection.examined(INBOX) as selected:
                bookmark = Bookmark(
                    self._account, self._owner, selected.validity, selected.last_uid, now, now
                )
                self._save(store, bookmark)

    def sort_new_mail(self, store: Store, connection: ImapConnection, stopping: Callable[[], bool]) -> None:
        self.begin(store, connection)
        bookmark, looked = self._bookmark(store), time.time()
        assert bookmark
        with connection.examined(INBOX) as selected:
            if selected.validity != bookmark.validity:  # renumbered: only times of arrival tell what is new
                bookmark = bookmark._replace(validity=selected.validity, uid=0, started=bookmark.looked)
            uids = _uids_after(bookmark, connection, selected)
        for start in range(0, len(uids), FETCH_BATCH):
            if stopping():
                return
            batch = uids[start : start + FETCH_BATCH]
            bookmark = bookmark._replace(uid=batch[-1])
            self._sort_batch(store, connection, batch, bookmark)
        self._save(store, bookmark._replace(uid=max(bookmark.uid, selected.last_uid), looked=looked))

    def end_sandboxes(self) -> None:
        """Each idle one would keep a copy of the learner's memory.

        The pools do not end idle sandboxes themselves, since the workers and the library need theirs warm.
        """
        self._pool.close()
        self._pipeline.end_sandboxes()

    def _sort_batch(
        self, store: Store, connection: ImapConnection, uids: Sequence[int], bookmark: Bookmark
    ) -> None:
        with connection.examined(INBOX) as selected:
            if selected.validity != bookmark.validity:
                raise FolderError(f"{self._account}: the inbox was renumbered while it was being sorted")
            # Fetch whole messages, because a DKIM signature covers the whole body.
            messages = connection.messages(uids, whole_up_to=self._config.limits.message_size)
            scanned = [each for message in messages if (each := self._scan(store, message, bookmark))]
        self._save(store, bookmark, [each.own_move for each in scanned if each.own_move])
        spam_outcome = "not moved to Junk yet"
        try:
            spam_outcome = self._move(
                connection, selected.validity, [each.uid for each in scanned if each.own_move]
            )
        finally:
            for _, result, own_move in scanned:
                result.record(result.groups[0], spam_outcome if own_move else "left in the inbox")

    def _scan(self, store: Store, message: FetchedMessage, bookmark: Bookmark) -> _Scanned | None:
        """Run a message through the pipeline. Return None if it is not a fresh delivery."""
        if not _looks_new(message, bookmark):
            return None
        [(identified, _)] = self._pool.read([message.raw])
        if identified and self._was_put_back(store, identified):
            return None
        # Whatever the policy, the message is in the account and stays there.
        envelope = Envelope("sort", [self._owner], is_fetched=True, may_refuse=False, may_defer=False)
        result = self._pipeline.process(ScanRequest(envelope, message.raw, message.size, wants_metadata=True))
        if not identified or not result.verdict.is_spam:
            return _Scanned(message.uid, result)
        if self._dry_run:
            about = {"id": envelope.id, "from": result.metadata.author, "subject": result.metadata.subject}
            _log.info("would move to Junk", extra={"details": about})
        copy = _MovedCopy(bookmark.validity, message.uid, identified.delivery)
        return _Scanned(
            message.uid, result, OwnMove(identified.identity, self._owner, str(copy), self._cause)
        )

    def _was_put_back(self, store: Store, message: CopyIdentity) -> bool:
        """Return whether this copy has been in Junk before, or its user has labelled it ham."""
        [identity] = stored_identities(store, [message.as_learned])
        # Read the state before the lessons: a sync changes both at once when it sees a rescue.
        stored_state = store.folder_state(self._account).locations([identity]).get(identity)
        lessons = store.ledger.history(Selection([identity], self._owner))
        if any(
            event.standing and not event.spam and LabelSource(event.authority).is_deliberate
            for event in lessons
        ):
            return True
        if own_moves := store.own_moves.all_of(self._owner, [message.identity]):
            return any(
                own_move.cause != self._cause or _MovedCopy.of(own_move).delivery == message.delivery
                for own_move in own_moves
            )
        return stored_state is not None and stored_state[0] == FolderRole.JUNK

    def _move(self, connection: ImapConnection, validity: int, uids: Sequence[int]) -> str:
        """Move the messages to Junk, and return the outcome in words for the log."""
        if self._dry_run or not uids:
            return "not moved: this is a dry run"
        junk = connection.make_junk(self._names)
        connection.move(INBOX, validity, uids, junk)
        return f"moved to {junk}"

    def _bookmark(self, store: Store) -> Bookmark | None:
        return self._dry_bookmark or store.bookmarks.get(self._account)

    def _save(self, store: Store, bookmark: Bookmark, own_moves: Sequence[OwnMove] = ()) -> None:
        if self._dry_run:
            self._dry_bookmark = bookmark
            return
        with store.transaction():
            store.own_moves.add(own_moves)
            store.bookmarks.save(bookmark)


def _uids_after(bookmark: Bookmark, connection: ImapConnection, selected: SelectedMailbox) -> list[int]:
    if selected.last_uid <= bookmark.uid:
        return []
    since = date.fromtimestamp(bookmark.looked) - SEARCH_SLACK
    return connection.search(
        selected, ["UID", f"{bookmark.uid + 1}:{selected.last_uid}", "UNDELETED", "SINCE", since]
    )


def _looks_new(message: FetchedMessage, bookmark: Bookmark) -> bool:
    is_old = message.arrived < max(bookmark.started, bookmark.looked - _MAX_DELIVERY_DELAY_SECONDS)
    # While we were stopped, the user may have dealt with it.
    was_read_and_kept = READ in message.flags and message.arrived < time.time() - _MAX_DELIVERY_DELAY_SECONDS
    return not (is_old or was_read_and_kept or NOT_JUNK_KEYWORD in message.flags)


class SorterThreads:
    """Starts a thread for each source with `sort: true`. They run until `stop`."""

    def __init__(
        self, config: Config, state: ModelState, counters: Counters, *, dry_run: bool = False
    ) -> None:
        self._stop = threading.Event()
        self._threads = [
            _SorterThread(config, state, counters, source, self._stop, dry_run=dry_run)
            for source in config.learn.sources
            if source.sort
        ]
        for thread in self._threads:
            thread.start()

    @property
    def problems(self) -> dict[str, str]:
        """The problem of each inbox that has one."""
        return {thread.name: problem for thread in self._threads if (problem := thread.problem)}

    def stop(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


class _SorterThread(threading.Thread):
    def __init__(
        self,
        config: Config,
        state: ModelState,
        counters: Counters,
        source: Source,
        stop: threading.Event,
        *,
        dry_run: bool,
    ) -> None:
        super().__init__(name=f"sort: {source.imap}", daemon=True)
        self.problem: str | None = None
        self._config, self._state, self._source = config, state, source
        self._counters, self._stopping, self._dry_run = counters, stop, dry_run
        self._failures = 0
        self._is_announced = False

    def run(self) -> None:
        journal = journal_writer(self._config)
        pipeline = BlockingPipeline(
            self._config, self._state, journal=None if self._dry_run else journal, counters=self._counters
        )
        with closing(journal), closing(pipeline), identity_pool() as pool:
            sorter = Sorter(self._source, pipeline, pool, dry_run=self._dry_run)
            while not self._stopping.is_set():
                started = time.monotonic()
                try:
                    self._connect_and_sort(sorter)
                except Exception as error:
                    was_steady = not self._failures and time.monotonic() - started > _STEADY_SECONDS
                    if not (was_steady and isinstance(error, ConnectionLostError)):
                        self._fail(error)

    def _connect_and_sort(self, sorter: Sorter) -> None:
        with open_store(self._config, create=False) as store:
            # A dry run takes no lease, which would block a real sorter.
            while not (self._dry_run or store.lease(self.name)):
                if self._stopping.wait(_RETRY_SECONDS):
                    return
            with closing(login.as_source(self._source)) as connection:
                connection.check_can_move()
                sorter.begin(store, connection)
                sorter.finish_moves(store, connection)
                self._keep_sorting(sorter, store, connection)

    def _keep_sorting(self, sorter: Sorter, store: Store, connection: ImapConnection) -> None:
        while not self._stopping.is_set():
            if not self._state.ready:  # new mail is scanned once the model is loaded
                self._stopping.wait(_RETRY_SECONDS)
                continue
            try:
                sorter.sort_new_mail(store, connection, self._stopping.is_set)
            finally:
                sorter.end_sandboxes()
            self._succeed(store)
            if connection.has("IDLE"):
                connection.idle(INBOX, IDLE_SECONDS, self._stopping.is_set)
            else:
                self._stopping.wait(self._config.learn.interval)

    def _succeed(self, store: Store) -> None:
        if self.problem or not self._is_announced:
            what = "this is a dry run, which moves nothing" if self._dry_run else "spam is moved to Junk"
            _log.info("sorting new mail in %s; %s", login.account_name(self._source), what)
        self.problem, self._failures, self._is_announced = None, 0, True
        if not self._dry_run:
            store.source_health.report(self.name, None, learned=False)

    def _fail(self, error: Exception) -> None:
        """Report the error, and wait: a second, doubled after each further failure."""
        if str(error) != self.problem:
            is_expected = isinstance(error, SpamdError | OSError)
            _log.error("source %s: %s", self.name, error, exc_info=not is_expected)
        self.problem = str(error)
        if not self._dry_run:
            with suppress(StoreError), open_store(self._config, create=False) as store:
                store.source_health.report(self.name, self.problem, learned=False)
        self._stopping.wait(min(2.0 ** min(self._failures, 10), _MAX_BACK_OFF_SECONDS))
        self._failures += 1
