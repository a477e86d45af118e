"""The one process that writes the model. Mail never waits for it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from spamd.config import Config
from spamd.errors import ConfigError, StoreError
from spamd.mailboxes.background import Background
from spamd.pipeline.metrics import Metrics
from spamd.pipeline.shared import SharedModel
from spamd.store import sightings
from spamd.store.ledger import LATELY
from spamd.store.opening import open_store, snapshot_of
from spamd.store.store import Store
from spamd.training import follower
from spamd.training.follower import Fitted
from spamd.training.teaching import enforce_bounds

_TICK = 0.2
_RETRY = 1.0
_SAVE_EVERY = 300
_SETTLE_AFTER = 600  # seconds, and at least this many times as long as a refit takes:
_SETTLE_FACTOR = 100
_PRUNE_EVERY = 24 * 3600
_log = logging.getLogger(__name__)


class Learner:
    def __init__(self, config: Config, shared: SharedModel, metrics: Metrics) -> None:
        self._config, self._shared, self._metrics = config, shared, metrics
        self._snapshot = snapshot_of(config)
        self._snapshot_stamp: object = None
        self._store: Store | None = None
        self._model: Fitted | None = None
        self._refit: Future[Fitted | None] | None = None
        self._trouble: str | None = None
        self._unsaved = False
        now = time.monotonic()
        self._next = {
            "save": now + _SAVE_EVERY,
            "settle": now + _SETTLE_AFTER,
            "chores": now,
            "prune": now,
            "refit": now,
        }

    def run(self, reload: Callable[[], Config]) -> None:
        """SIGHUP and SIGTERM are blocked, and are taken between steps."""
        self._step()
        os.nice(10)
        background = Background(self._config)
        while True:
            received = signal.sigtimedwait(
                [signal.SIGHUP, signal.SIGTERM], _RETRY if self._trouble else _TICK
            )
            if received and received.si_signo == signal.SIGTERM:
                break
            if received:
                with suppress(ConfigError):  # the supervisor has reported it
                    self._config, self._next["chores"] = reload(), 0
                    background.stop()
                    background = Background(self._config)
            self._step()
            self._metrics.set("failing_sources", background.failing)
        background.stop()
        self._save()

    def _step(self) -> None:
        self._metrics.set("learner_heartbeat_timestamp_seconds", time.time())
        try:
            self._follow()
        except StoreError as error:
            if str(error) != self._trouble:
                _log.error("%s; mail keeps flowing, and learning waits", error)
            self._trouble, self._next["chores"] = str(error), 0
            if self._store:
                self._store.close()
            self._store = None
        else:
            if self._trouble:
                _log.info("the store is usable again")
            self._trouble = None
        self._metrics.set("store_up", self._trouble is None)

    def _follow(self) -> None:
        # A command that trained or forgot has left a fresh snapshot.
        if (stamp := self._snapshot.stamp()) != self._snapshot_stamp:
            self._snapshot_stamp = stamp
            if stored := self._snapshot.load():
                self._use(Fitted(*stored))
        store = self._store = self._store or open_store(self._config)
        if self._refit and self._refit.done():
            finished, self._refit = self._refit, None
            if fitted := finished.result():
                self._use(fitted)
                self._metrics.add("refits")
        head = store.ledger.position()
        if self._model is None and not head.seq:
            self._use(follower.refit(store, self._config))
        current = self._model and follower.catch_up(store, self._config, self._model)
        if current:
            self._unsaved |= current is not self._model
            self._model = current
        self._metrics.set(
            "learning_lag_events", max(0, head.seq - (self._model.position.seq if self._model else 0))
        )
        wanted = (
            not current
            or current.trainer.refit_due
            or (current.trainer.changes and time.monotonic() > self._next["settle"])
        )
        if wanted and not self._refit and self._is_due("refit", _RETRY):
            self._refit = Future()
            threading.Thread(target=self._run_refit, args=(self._refit,), daemon=True).start()
        if self._is_due("save", _SAVE_EVERY):
            self._save()
        if self._is_due("chores", min(self._config.learn.interval, 60)):
            self._chores(store)

    def _is_due(self, task: str, every: float) -> bool:
        due = time.monotonic() >= self._next[task]
        if due:
            self._next[task] = time.monotonic() + every
        return due

    def _use(self, model: Fitted) -> None:
        if self._store:  # so that no verdict falls back to before the latest lessons
            model = follower.catch_up(self._store, self._config, model) or model
        self._shared.publish(model.trainer.tables)
        model.trainer.tables = self._shared.tables
        self._model = model

    def _run_refit(self, result: Future[Fitted | None]) -> None:
        started = time.monotonic()
        try:
            with self._snapshot.exclusive(wait=False) as ours:
                if not ours or self._snapshot.stamp() != self._snapshot_stamp:  # a command is at it
                    return result.set_result(None)
                with open_store(self._config) as store:
                    fitted = follower.refit(store, self._config)
                follower.save(self._config, fitted)
                self._snapshot_stamp = self._snapshot.stamp()
        except Exception as error:
            self._next["refit"] = time.monotonic() + 10 * (time.monotonic() - started)
            return result.set_exception(error)
        took = time.monotonic() - started
        self._next["settle"] = time.monotonic() + max(_SETTLE_AFTER, _SETTLE_FACTOR * took)
        _log.info("model refitted from %d messages in %.1f s", len(fitted.trainer.counted), took)
        return result.set_result(fitted)

    def _save(self) -> None:
        if (
            self._model
            and self._unsaved
            and not self._model.trainer.tainted
            and self._snapshot.stamp() == self._snapshot_stamp
        ):
            self._unsaved = not follower.save(self._config, self._model)
            self._snapshot_stamp = self._snapshot.stamp()

    def _chores(self, store: Store) -> None:
        enforce_bounds(store, self._config)
        to_ham, to_spam = store.ledger.corrections_since(time.time() - LATELY)
        self._metrics.set("corrections_to_ham", to_ham)
        self._metrics.set("corrections_to_spam", to_spam)
        if self._is_due("prune", _PRUNE_EVERY):
            sightings.prune(store.database)
        store.ledger.check_writable()
