"""The learner's thread that sends digests of held mail. Neither learning nor mail waits for it."""

import logging
import threading
from contextlib import suppress

from spamd import health
from spamd.admin import digests
from spamd.config import Config
from spamd.errors import StoreError
from spamd.store.store import Store, open_store

_ROUND_SECONDS = 60
_STOP_SECONDS = 2
_log = logging.getLogger(__name__)


class DigestSender:
    """Starts the thread if digests are configured. It runs until `stop`."""

    def __init__(self, config: Config) -> None:
        self._config, self._stop = config, threading.Event()
        self._strangers: set[str] = set()  # the users who are logged as getting no digest
        self._thread = threading.Thread(target=self._run, name="digests", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        if self._config.digest is None:
            health.clear("digest")
            return
        for problem, remedy in digests.setup_problems(self._config):
            _log.warning("digest: %s; %s", problem, remedy)
        while not self._stop.is_set():
            try:
                # The learner reports a store that cannot be used.
                with suppress(StoreError), open_store(self._config, create=False) as store:
                    self._send_due(store)
            except Exception:
                _log.exception("unexpected failure in sending digests")
                health.warn("digest", "digests cannot be sent", "look at the log")
            self._stop.wait(min(self._config.digest.every, _ROUND_SECONDS))

    def _send_due(self, store: Store) -> None:
        waiting = store.digests.waiting()
        self._strangers &= {state.user for state in waiting}
        due = [state for state in waiting if digests.is_due(self._config, state)]
        # The lease only saves work. It is the claim that keeps a digest from being sent twice.
        if due and store.lease("digests"):
            for state in sorted(due, key=lambda state: state.failures):
                if self._stop.is_set():
                    return
                self._send(store, state.user)
            waiting = store.digests.waiting()
        digests.report_health(waiting)

    def _send(self, store: Store, user: str) -> None:
        try:
            digest = digests.prepare(store, self._config, user)
        except digests.NotOursError as error:
            if user not in self._strangers:
                _log.warning("no digest", extra={"details": {"to": user, "cause": str(error)}})
            self._strangers.add(user)
            return
        if digest is None or not digests.is_due(self._config, digest.state):
            return
        if result := digests.send(store, self._config, digest):
            details = {"to": digest.address, "messages": result.messages, "reply": result.text}
            level = logging.WARNING if result.is_trouble else logging.INFO
            _log.log(
                level, "digest sent" if result.is_sent else "digest not sent", extra={"details": details}
            )
            if result.is_trouble:  # at once, since a next hop that is silent makes this round a long one
                digests.report_health([store.digests.state(user)])
