"""Keeps a sorter at work on each source with `sort: true`, in a thread and on a connection of its own.

Trouble is logged once, stored for `spamd status`, and tried again.
"""

import logging
import threading
import time
from contextlib import closing, suppress
from functools import partial

from spamd.config import Config
from spamd.config.settings import Source
from spamd.errors import SpamdError, StoreError
from spamd.mailboxes.identifying import identifiers
from spamd.mailboxes.imap import login
from spamd.mailboxes.imap.connection import IDLE_SECONDS, INBOX, Connection, ConnectionLostError
from spamd.mailboxes.sorter import Sorter, Tools
from spamd.pipeline.counters import Counters
from spamd.pipeline.knowledge import Knowledge
from spamd.pipeline.pipeline import Pipeline
from spamd.pipeline.records import journal_writer
from spamd.store import sightings
from spamd.store.opening import open_store
from spamd.store.store import Store

_RETRY_SECONDS = 1.0  # for the model, and for another daemon's lease
_LONGEST_BACK_OFF_SECONDS = 300
_STEADY_SECONDS = 60  # to lose a connection that lasted so long is routine
_STOP_SECONDS = 2
_log = logging.getLogger(__name__)


class Sorting:
    def __init__(
        self, config: Config, knowledge: Knowledge, counters: Counters, *, dry_run: bool = False
    ) -> None:
        self._stop = threading.Event()
        self._threads = [
            _SortingThread(config, knowledge, counters, source, self._stop, dry_run=dry_run)
            for source in config.learn.sources
            if source.sort
        ]
        for thread in self._threads:
            thread.start()

    @property
    def failing(self) -> int:
        """How many inboxes have a problem."""
        return sum(1 for thread in self._threads if thread.problem)

    def stop(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


class _SortingThread(threading.Thread):
    def __init__(
        self,
        config: Config,
        knowledge: Knowledge,
        counters: Counters,
        source: Source,
        stop: threading.Event,
        *,
        dry_run: bool,
    ) -> None:
        super().__init__(name=f"sort: {source.imap}", daemon=True)
        self.problem: str | None = None
        self._config, self._knowledge, self._source = config, knowledge, source
        self._counters, self._stopping, self._dry_run = counters, stop, dry_run
        self._open_store = partial(open_store, config, create=False)
        self._failures = 0
        self._is_announced = False

    def run(self) -> None:
        journal = journal_writer(self._config)
        with (
            closing(journal),
            closing(Pipeline(self._config, self._knowledge)) as pipeline,
            identifiers() as readers,
        ):
            sorter = Sorter(
                self._source, Tools(pipeline, readers, journal, self._counters), dry_run=self._dry_run
            )
            while not self._stopping.is_set():
                started = time.monotonic()
                try:
                    self._connect_and_sort(sorter)
                except Exception as error:
                    was_steady = not self._failures and time.monotonic() - started > _STEADY_SECONDS
                    if not (was_steady and isinstance(error, ConnectionLostError)):
                        self._fail(error)

    def _connect_and_sort(self, sorter: Sorter) -> None:
        with self._open_store() as store:
            # A dry run must not keep the real one from its work.
            while not (self._dry_run or store.database.lease(self.name)):
                if self._stopping.wait(_RETRY_SECONDS):
                    return
            with closing(login.as_source(self._source)) as connection:
                connection.check_can_move()
                sorter.begin(store, connection)
                sorter.finish_moves(store, connection)
                self._keep_sorting(sorter, store, connection)

    def _keep_sorting(self, sorter: Sorter, store: Store, connection: Connection) -> None:
        while not self._stopping.is_set():
            if not self._knowledge.ready:  # new mail waits, and is judged then
                self._stopping.wait(_RETRY_SECONDS)
                continue
            sorter.sort_new_mail(store, connection, self._stopping.is_set)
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
            sightings.report(store.database, self.name, None, learned=False)

    def _fail(self, error: Exception) -> None:
        """Waits a second, and twice as long after each further failure."""
        if str(error) != self.problem:
            is_foreseen = isinstance(error, SpamdError | OSError)
            _log.error("source %s: %s", self.name, error, exc_info=not is_foreseen)
        self.problem = str(error)
        if not self._dry_run:
            with suppress(StoreError), self._open_store() as store:
                sightings.report(store.database, self.name, self.problem, learned=False)
        self._stopping.wait(min(2.0 ** min(self._failures, 10), _LONGEST_BACK_OFF_SECONDS))
        self._failures += 1
