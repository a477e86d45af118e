"""Keeps the workers' model in step with the ledger, and owns the hand-over of snapshots.

A command that trains or forgets saves a snapshot, with a new edition. We take up any edition that is
not our own, and never save over one that we have not taken up.
"""

import logging
import threading
import time
from concurrent.futures import Future

from spamd.daemon.context import Context
from spamd.daemon.timers import Timer
from spamd.store.opening import open_store, snapshot_of
from spamd.store.store import Store
from spamd.training import follower
from spamd.training.follower import Fitted

_SAVE_SECONDS = 300
_REFIT_PAUSE = 1.0
# Lessons that were applied one by one are settled by a refit after so many seconds, and after at least
# so many times as long as a refit takes.
_SETTLE_SECONDS, _SETTLE_FACTOR = 600, 100
_FAILURE_FACTOR = 10
_log = logging.getLogger(__name__)


class ModelKeeper:
    def __init__(self, context: Context) -> None:
        self._config, self._knowledge, self._counters = context.config, context.knowledge, context.counters
        self._snapshot = snapshot_of(self._config.get())
        self._edition: str | None = None  # that we saved or took up last
        self._model: Fitted | None = None
        self._refit: Future[Fitted | None] | None = None
        self._is_saved = True
        self._next_save, self._next_settling = Timer(_SAVE_SECONDS), Timer(_SETTLE_SECONDS)
        self._next_refit = Timer()
        self._has_looked = False

    def take_up_snapshot(self, store: Store | None) -> None:
        """It needs no store, so that mail is judged while the store is down."""
        edition = self._snapshot.edition()
        if edition != self._edition or not self._has_looked:
            self._edition, self._has_looked = edition, True
            if stored := self._snapshot.load():
                self._publish(Fitted(*stored), store)

    def follow(self, store: Store) -> None:
        """Raises StoreError."""
        self._take_up_refit(store)
        config, head = self._config.get(), store.ledger.position()
        if self._model is None and not head.seq:
            self._publish(follower.refit(store, config), store)
        current = self._model and follower.catch_up(store, config, self._model)
        if current and current is not self._model:
            self._model, self._is_saved = current, False
        reached = self._model.position.seq if self._model else 0
        self._counters.set("learning_lag_events", max(0, head.seq - reached))
        if self._needs_refit(current) and not self._refit and self._next_refit.every(_REFIT_PAUSE):
            self._refit = Future()
            threading.Thread(target=self._run_refit, args=(self._refit,), daemon=True).start()
        if self._next_save.every(_SAVE_SECONDS):
            self.save()

    def save(self) -> None:
        if self._is_saved or self._model is None or self._model.trainer.tainted or self._is_superseded():
            return
        if edition := follower.save(self._config.get(), self._model):
            self._edition, self._is_saved = edition, True

    def _is_superseded(self) -> bool:
        return self._snapshot.edition() != self._edition

    def _needs_refit(self, current: Fitted | None) -> bool:
        if current is None:
            return True
        is_unsettled = current.trainer.changes > 0 and self._next_settling.has_run_out
        return current.trainer.refit_due or is_unsettled

    def _take_up_refit(self, store: Store) -> None:
        if self._refit and self._refit.done():
            finished, self._refit = self._refit, None
            if fitted := finished.result():
                self._publish(fitted, store)
                self._counters.add("refits")

    def _publish(self, model: Fitted, store: Store | None) -> None:
        if store:  # so that no verdict falls back to before the latest lessons
            model = follower.catch_up(store, self._config.get(), model) or model
        self._knowledge.publish(model.trainer.tables)
        model.trainer.tables = self._knowledge.tables
        self._model = model

    def _run_refit(self, result: Future[Fitted | None]) -> None:
        started = time.monotonic()
        try:
            fitted = self._refit_and_save()
        except Exception as error:
            self._next_refit.restart(_FAILURE_FACTOR * (time.monotonic() - started))
            result.set_exception(error)
            return
        if fitted:
            took = time.monotonic() - started
            self._next_settling.restart(max(_SETTLE_SECONDS, _SETTLE_FACTOR * took))
            _log.info("model refitted from %d messages in %.1f s", len(fitted.trainer.counted), took)
        result.set_result(fitted)

    def _refit_and_save(self) -> Fitted | None:
        """None if a command is at it."""
        config = self._config.get()
        with self._snapshot.exclusive(wait=False) as is_ours:
            if not is_ours or self._is_superseded():
                return None
            with open_store(config) as store:
                fitted = follower.refit(store, config)
            self._edition = follower.save(config, fitted) or self._edition
        return fitted
