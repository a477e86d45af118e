"""The one process that writes the model, reads the sources and tidies the store. Mail never waits for it."""

import logging
import os
import signal
import time
from collections.abc import Sequence

from spamd.daemon.context import Context
from spamd.daemon.keeper import ModelKeeper
from spamd.daemon.listeners import Listener
from spamd.daemon.timers import Timer
from spamd.errors import StoreError
from spamd.mailboxes.background import Background
from spamd.mailboxes.sorting import Sorting
from spamd.store import filings, sightings, upkeep
from spamd.store.ledger import LATELY
from spamd.store.opening import open_store
from spamd.store.store import Store
from spamd.training.teaching import enforce_bounds

_TICK_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_CHORE_SECONDS = 60
_PRUNE_SECONDS = 24 * 3600
_NICENESS = 10
_log = logging.getLogger(__name__)


def run(context: Context, _: Sequence[Listener]) -> None:
    """SIGHUP and SIGTERM are blocked, and are taken between steps."""
    learner = Learner(context)
    learner.step()
    os.nice(_NICENESS)
    background, sorting = _start_threads(context)
    while True:
        pause = _RETRY_SECONDS if learner.trouble else _TICK_SECONDS
        received = signal.sigtimedwait([signal.SIGHUP, signal.SIGTERM], pause)
        if received and received.si_signo == signal.SIGTERM:
            break
        if received:
            sorting.stop()
            background.stop()
            background, sorting = _start_threads(context)
            learner.next_chores.restart(0)
        learner.step()
        context.counters.set("failing_sources", background.failing + sorting.failing)
    sorting.stop()
    background.stop()
    learner.keeper.save()


def _start_threads(context: Context) -> tuple[Background, Sorting]:
    config = context.config.get()
    return Background(config), Sorting(config, context.knowledge, context.counters, dry_run=context.dry_run)


class Learner:
    def __init__(self, context: Context) -> None:
        self.keeper = ModelKeeper(context)
        self.trouble: str | None = None
        self.next_chores, self._next_pruning = Timer(), Timer()
        self._context, self._counters = context, context.counters
        self._store: Store | None = None
        self._had_store = False

    def step(self) -> None:
        try:
            self._work()
        except StoreError as error:
            self._give_up_store(str(error))
        else:
            if self.trouble:
                _log.info("the store is usable again")
            self.trouble = None
        self._counters.set("store_up", self.trouble is None)
        self._counters.set("learner_heartbeat_timestamp_seconds", time.time())

    def _work(self) -> None:
        config = self._context.config.get()
        self.keeper.take_up_snapshot(self._store)
        # A store that goes missing later is trouble. Starting a new one would hide that.
        store = self._store = self._store or open_store(config, create=not self._had_store)
        self._had_store = True
        self._context.knowledge.follow(store)
        self.keeper.follow(store)
        if self.next_chores.every(min(config.learn.interval, _CHORE_SECONDS)):
            self._do_chores(store)

    def _give_up_store(self, trouble: str) -> None:
        if trouble != self.trouble:
            _log.error("%s; mail keeps flowing, and learning waits", trouble)
        self.trouble = trouble
        self.next_chores.restart(0)
        if self._store:
            self._store.close()
        self._store = None

    def _do_chores(self, store: Store) -> None:
        config = self._context.config.get()
        enforce_bounds(store, config)
        if not upkeep.sweep(store, config):
            self.next_chores.restart(0)
        to_ham, to_spam = store.ledger.corrections_since(time.time() - LATELY)
        self._counters.set("corrections_to_ham", to_ham)
        self._counters.set("corrections_to_spam", to_spam)
        if self._next_pruning.every(_PRUNE_SECONDS):
            sightings.prune(store.database)
            filings.prune(store.database)
        store.ledger.check_writable()
