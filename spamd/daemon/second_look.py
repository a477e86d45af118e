"""The learner's thread for `recall.automatic`: sweeps when the model or a rule has changed.

Of the daemons that share a store, the one with the lease sweeps. Neither learning nor mail waits for this
thread.
"""

import logging
import math
import threading
import time
from functools import partial

from spamd import health
from spamd.admin.sweep import Sweeper
from spamd.admin.unread_mover import UnreadMover
from spamd.daemon.context import Context
from spamd.errors import StoreError
from spamd.mailboxes.recall import has_login, identity_pool
from spamd.store.store import Store, open_store

_LEASE = "second look"
_FAILING = "second look's thread"
_TICK_SECONDS = 0.25
# After a change, so that the rest of its batch is learned, and mail that was judged before it is journalled.
_SETTLE_SECONDS = 1.0
# The pause after a sweep is `learn.interval`, or this multiple of its processor time for judging. Time by the
# clock would not do: on a busy machine, each pause would leave more to judge and so lengthen the next.
_PAUSE_FACTOR = 5
_RETRY_SECONDS = 2
_STOP_SECONDS = 2
_log = logging.getLogger(__name__)


class SecondLookThread:
    """Starts the thread if `recall.automatic` is on. It runs until `stop`."""

    def __init__(self, context: Context) -> None:
        self.unreached: dict[str, str] = {}  # as in UnreadMover, after the last whole sweep
        self._context, self._config = context, context.config.get()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=_LEASE, daemon=True)
        if self._config.recall.automatic:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        if not has_login(self._config):
            _log.warning("a second look has no way into any mailbox; set recall.imap or recall.doveadm")
        while not self._stopping.is_set():
            try:
                self._sweep_while_connected()
            except StoreError as error:  # the learner reports it
                _log.debug("the second look waits: %s", error)
                self._stopping.wait(_RETRY_SECONDS)
            except Exception as error:
                _log.exception("the second look failed")
                pause = max(self._config.learn.interval, _RETRY_SECONDS)
                problem = f"unread mail is not judged again: {error!r}"
                health.warn(_FAILING, problem, "look at the log", seconds=2 * pause)
                self._stopping.wait(pause)

    def _sweep_while_connected(self) -> None:
        try:
            with open_store(self._config, create=False) as store:
                self._keep_sweeping(store)
        finally:
            self.unreached = {}  # the lease ends with the connection, and another daemon may take it

    def _keep_sweeping(self, store: Store) -> None:
        context, config = self._context, self._config
        swept: object = None
        due = math.inf
        paused_until = 0.0
        with identity_pool() as pool:
            count_move = partial(context.counters.add, "second_look_moves")
            mover = UnreadMover(config, pool, self._stopping.is_set, count_move)
            sweeper = Sweeper(config, context.state, mover, dry_run=context.dry_run)
            while not self._stopping.wait(_TICK_SECONDS):
                # A dry run takes no lease, which would block a real daemon.
                if not context.state.ready or not (context.dry_run or store.lease(_LEASE)):
                    continue
                if (grounds := self._grounds(store)) != swept:
                    due = min(due, time.time() + _SETTLE_SECONDS)
                if time.time() >= max(due, paused_until):
                    judged, used, due = sweeper.sweep(store, self._stopping.is_set)
                    pool.close()  # an idle sandbox would keep a copy of the learner's memory
                    swept, self.unreached = grounds, mover.unreached
                    paused_until = time.time() + max(config.learn.interval, _PAUSE_FACTOR * used)
                    context.counters.add("second_look_sweeps")
                    _log.debug("a second look at %d copies used %.2f s of processor time", judged, used)

    def _grounds(self, store: Store) -> object:
        """Return something that changes whenever a sweep might come to another result."""
        state = self._context.state
        model = state.read(lambda tables: (tables.revision.item(), tables.pins_made.item()))
        return model, state.rules_version, store.ledger.position(), store.unread.answers.read()
