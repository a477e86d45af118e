"""The one process that writes the model, reads the sources and tidies the store. Mail never waits for it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from spamd import health
from spamd.admin import second_look, suspensions
from spamd.config import Config
from spamd.daemon.context import Context, Listener
from spamd.daemon.digests import DigestSender
from spamd.daemon.second_look import SecondLookThread
from spamd.errors import StoreError
from spamd.mailboxes.poller import Poller
from spamd.mailboxes.sorter import SorterThreads
from spamd.sandbox.allocator import release_freed_memory
from spamd.store.ledger import RECENT_SECONDS
from spamd.store.store import Store, is_of_store_in_use, open_store, snapshot_of
from spamd.store.unread import CopyStage
from spamd.text import pluralize
from spamd.training import follower
from spamd.training.follower import FittedModel
from spamd.training.teaching import enforce_bounds

_TICK_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_CHORE_SECONDS = 60
_PRUNE_SECONDS = 24 * 3600
_SILENT_SECONDS = 120
_NICENESS = 10

_SAVE_SECONDS = 300
_REFIT_PAUSE = 1.0
# After lessons were applied one by one, a refit follows. The pause between such refits is at least these
# seconds, and at least this multiple of the time that the last one took.
_SETTLE_SECONDS, _SETTLE_FACTOR = 600, 100
_FAILURE_FACTOR = 10  # the pause after a failed refit, as a multiple of the time that it took
_log = logging.getLogger(__name__)


def run(context: Context, _: Sequence[Listener]) -> None:
    """Step until SIGTERM. It and SIGHUP are blocked, and are taken between steps."""
    learner = Learner(context)
    learner.step()
    os.nice(_NICENESS)
    poller, sorting = _start_threads(context)
    digests = DigestSender(context.config.get())
    sweeping = SecondLookThread(context)
    raised: Sequence[health.Condition] = ()
    while True:
        pause = _RETRY_SECONDS if learner.trouble else _TICK_SECONDS
        received = signal.sigtimedwait([signal.SIGHUP, signal.SIGTERM], pause)
        if received and received.si_signo == signal.SIGTERM:
            break
        if received:
            sorting.stop()
            poller.stop()
            poller, sorting = _start_threads(context)
            digests.stop()
            digests = DigestSender(context.config.get())
            sweeping.stop()
            sweeping = SecondLookThread(context)
            learner.next_chores.restart(0)
        learner.step()
        context.counters.set("failing_sources", len(poller.problems) + len(sorting.problems))
        conditions = [
            *_source_conditions(context.config.get(), poller, sorting),
            *second_look.conditions(learner.moves_waiting, sweeping.unreached),
        ]
        # Without a store none of these can work, and its fault is reported instead.
        raised = health.replace(raised, () if learner.trouble else conditions)
    sorting.stop()
    poller.stop()
    digests.stop()
    sweeping.stop()
    learner.model.save()


def _start_threads(context: Context) -> tuple[Poller, SorterThreads]:
    config = context.config.get()
    return Poller(config), SorterThreads(config, context.state, context.counters, dry_run=context.dry_run)


def _source_conditions(config: Config, poller: Poller, sorting: SorterThreads) -> Iterator[health.Condition]:
    remedy = "check its path or login; 'spamd doctor' tries it"
    if problems := poller.problems:
        count = pluralize(len(problems), "source")
        causes = "; ".join(f"{source}: {first}" for source, (first, *_) in problems.items())
        yield health.Condition("sources", "warning", f"{count} cannot be read: {causes}", remedy)
    # A fault makes a load balancer send mail elsewhere, which one inbox must not bring about.
    level: health.Level = "warning" if config.listeners else "fault"
    for name, problem in sorting.problems.items():
        yield health.Condition(name, level, f"new mail is not sorted: {problem}", remedy)


class Learner:
    def __init__(self, context: Context) -> None:
        self.model = ModelFollower(context)
        self.trouble: str | None = None
        self.moves_waiting = 0  # counted here, since the operator may answer during a long sweep
        self.next_chores, self._next_pruning = Timer(), Timer()
        self._context, self._counters = context, context.counters
        self._store: Store | None = None

    def step(self) -> None:
        remedy = "nothing new is learned; look at the log, and restart spamd if this lasts"
        health.watchdog("learner", "the learner is silent", remedy, seconds=_SILENT_SECONDS)
        self._report_model()
        try:
            self._work()
        except StoreError as error:
            self._give_up_store(str(error))
        else:
            if self.trouble:
                _log.info("the store is usable again")
            self.trouble = None
            health.clear("store")
        self._report_model()
        self._counters.set("store_up", self.trouble is None)
        self._counters.set("learner_heartbeat_timestamp_seconds", time.time())

    def _report_model(self) -> None:
        if self._context.state.ready:
            health.clear("model")
        else:
            remedy = (
                "mail is not judged until it has been rebuilt from the lessons; the log says how that goes"
            )
            health.fault("model", "there is no model yet", remedy)

    def _work(self) -> None:
        config = self._context.config.get()
        self.model.take_up_snapshot(self._store)
        store = self._store = self._store or open_store(config)
        self._context.state.follow(store)
        self.model.follow(store)
        suspended = store.outgoing.suspensions() if config.outgoing else []
        suspensions.report_health(suspended)
        self._counters.set("suspended_logins", len(suspended))
        self.moves_waiting = store.unread.count(CopyStage.ASKED) if config.recall.automatic else 0
        self._counters.set("second_look_waiting", self.moves_waiting)
        if self.next_chores.every(min(config.learn.interval, _CHORE_SECONDS)):
            self._do_chores(store)

    def _give_up_store(self, trouble: str) -> None:
        if trouble != self.trouble:
            _log.error("%s; mail keeps flowing, and learning waits", trouble)
        self.trouble = trouble
        remedy = f"{trouble}; until that is mended, mail flows but nothing is learned, recorded or held"
        health.fault("store", "the store cannot be used", remedy)
        self.next_chores.restart(0)
        if self._store:
            self._store.close()
        self._store = None

    def _do_chores(self, store: Store) -> None:
        config = self._context.config.get()
        enforce_bounds(store, config)
        if not store.sweep(config):
            self.next_chores.restart(0)
        to_ham, to_spam = store.ledger.corrections_since(time.time() - RECENT_SECONDS)
        self._counters.set("corrections_to_ham", to_ham)
        self._counters.set("corrections_to_spam", to_spam)
        if self._next_pruning.every(_PRUNE_SECONDS):
            store.prune_folder_state()
            store.own_moves.prune()
        store.ledger.check_writable()


class ModelFollower:
    """Keeps the workers' model in step with the ledger, and with the snapshots that commands save.

    A command that trains or forgets saves a snapshot, with a new edition. We take up any edition that is
    not our own. A refit that was already under way may then replace it, and catches up from the ledger.
    """

    def __init__(self, context: Context) -> None:
        self._config, self._state, self._counters = context.config, context.state, context.counters
        self._snapshot = snapshot_of(self._config.get())
        self._edition: str | None = None  # that we saved or took up last
        self._saving = threading.Lock()  # held until the edition of a refit's new snapshot is noted as ours
        self._model: FittedModel | None = None
        self._refit: Future[FittedModel | None] | None = None
        self._is_saved = True
        self._next_save, self._next_settling = Timer(_SAVE_SECONDS), Timer(_SETTLE_SECONDS)
        self._next_refit = Timer()
        self._has_looked = False

    def take_up_snapshot(self, store: Store | None) -> None:
        """Load a new snapshot. This needs no store, so mail is judged while the store is down."""
        with self._saving:
            edition = self._snapshot.edition()
            if edition == self._edition and self._has_looked:
                return
            self._edition, self._has_looked = edition, True
        stored = self._snapshot.load()
        if stored and is_of_store_in_use(stored[1]):
            self._publish(FittedModel(*stored), store)

    def follow(self, store: Store) -> None:
        """Apply new lessons, and start a refit or save a snapshot if one is due. Raises StoreError."""
        self._take_up_refit(store)
        config, head = self._config.get(), store.ledger.position()
        if self._model is None and not head.seq:
            self._publish(follower.refit(store, config), store)
        current = self._model and follower.catch_up(store, config, self._model)
        if current and current is not self._model:
            self._model, self._is_saved = current, False
            self._snapshot.save_doubts(current.trainer)
        if self._model and (damaged := self._model.trainer.progress.damaged):
            health.warn("lessons", *follower.describe_damage(damaged))
        else:
            health.clear("lessons")
        reached = self._model.position.seq if self._model else 0
        self._counters.set("learning_lag_events", max(0, head.seq - reached))
        if self._needs_refit(current) and not self._refit and self._next_refit.every(_REFIT_PAUSE):
            self._refit = Future()
            threading.Thread(target=self._run_refit, args=(self._refit,), daemon=True).start()
        if not self._refit and self._next_save.every(_SAVE_SECONDS):  # a refit saves a better model
            self.save()

    def save(self) -> None:
        if (
            self._is_saved
            or self._model is None
            or self._model.trainer.progress.has_forgotten
            or self._is_superseded()
        ):
            return
        if edition := follower.save(self._config.get(), self._model):
            self._edition, self._is_saved = edition, True

    def _is_superseded(self) -> bool:
        return self._snapshot.edition() != self._edition

    def _needs_refit(self, current: FittedModel | None) -> bool:
        if current is None:
            return True
        is_unsettled = current.trainer.progress.changes > 0 and self._next_settling.has_run_out
        return current.trainer.refit_due or is_unsettled

    def _take_up_refit(self, store: Store) -> None:
        if self._refit and self._refit.done():
            finished, self._refit = self._refit, None
            if fitted := finished.result():
                self._publish(fitted, store)
                self._counters.add("refits")
            release_freed_memory()

    def _publish(self, model: FittedModel, store: Store | None) -> None:
        if store:  # so that no verdict falls back to before the latest lessons
            model = follower.catch_up(store, self._config.get(), model) or model
        self._state.publish(model.trainer.tables)
        model.trainer.tables = self._state.tables
        self._model = model
        self._snapshot.save_doubts(model.trainer)

    def _run_refit(self, result: Future[FittedModel | None]) -> None:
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

    def _refit_and_save(self) -> FittedModel | None:
        """Return the refitted model, or None if a command is refitting already."""
        config = self._config.get()
        with self._snapshot.exclusive(wait=False) as is_ours:
            if not is_ours or self._is_superseded():
                return None
            with open_store(config) as store:
                fitted = follower.refit(store, config)
            with self._saving:
                if edition := follower.save(config, fitted):
                    self._edition = edition
                else:
                    self._is_saved = False  # so that saving is tried again, and its warning ends
        return fitted


class Timer:
    """Tells a loop when periodic work is due."""

    def __init__(self, seconds: float = 0) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() >= self._due

    def every(self, seconds: float) -> bool:
        """If it has run out, restart it and return True."""
        if has_run_out := self.has_run_out:
            self.restart(seconds)
        return has_run_out
