"""Follows the sources, a thread for each, so that one that hangs holds up no other."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spamd.config import Config
from spamd.errors import SpamdError, StoreError
from spamd.mailboxes.accounts import Pass
from spamd.mailboxes.sources import Feed, feeds
from spamd.store import sightings
from spamd.store.opening import open_store
from spamd.store.store import Store

_LEASE_RETRY = 2.0
_LONGEST_BACK_OFF = 300
_REPORT_EVERY = 10
_STOP_SECONDS = 2
_log = logging.getLogger(__name__)


class Round(NamedTuple):
    errors: dict[str, list[str]]  # by source; an empty list is a success
    learned: set[str]
    watched: set[Path]
    again_at: float


def look(store: Store, feed: Feed, stopping: Callable[[], bool] = bool) -> Round:
    """One pass over those of the feed's sources that no other daemon follows."""
    ours = [source for source in feed.sources if store.database.lease(source.name)]
    errors: dict[str, list[str]] = {source.name: [] for source in ours}
    learned: set[str] = set()
    watched: set[Path] = set()
    again_at = float("inf") if len(ours) == len(feed.sources) else time.time() + _LEASE_RETRY
    for account in feed.accounts(ours, lambda name, error: errors[name].append(error)) if ours else ():
        result = Pass(store, feed.config, account, stopping).run()
        for folder, error in result.errors.items():
            errors[feed.source_of(folder)].append(error)
        learned.update(map(feed.source_of, result.learned))
        watched.update(directory for folder in account.folders for directory in folder.watched)
        again_at = min(again_at, result.again_at)
        if stopping():
            break
    return Round(errors, learned, watched, again_at)


class Background:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._stop = threading.Event()
        self._errors: dict[str, str | None] = {}
        self._reported: dict[str, float] = {}
        self._threads = [
            threading.Thread(target=self._follow, args=(feed,), daemon=True) for feed in feeds(config)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def failing(self) -> int:
        return sum(map(bool, list(self._errors.values())))

    def stop(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _follow(self, feed: Feed) -> None:
        interval, failures = self._config.learn.interval, 0
        store: Store | None = None
        while not self._stop.is_set():
            try:
                store = store or open_store(self._config)
                store.ledger.position()  # notices a lost connection, and with it a lost lease
                errors, learned, watched, again_at = look(store, feed, self._stop.is_set)
                for name, problems in errors.items():
                    more = f" (and {len(problems) - 1} more)" * (len(problems) > 1)
                    self._report(
                        store, name, problems[0] + more if problems else None, learned=name in learned
                    )
                feed.wait(max(0.05, min(interval, again_at - time.time())), watched, self._stop)
                failures = 0
            except Exception as error:
                if not isinstance(error, SpamdError | OSError):
                    _log.exception("unexpected failure in %s", feed.sources[0].name)
                if store and isinstance(error, StoreError):
                    store.close()
                    store = None
                for source in feed.sources:
                    with suppress(StoreError):
                        self._report(store, source.name, str(error), learned=False)
                feed.close()
                failures += 1
                longest = (
                    _LEASE_RETRY if isinstance(error, StoreError) else min(_LONGEST_BACK_OFF, 4 * interval)
                )
                self._stop.wait(min(2 ** min(failures, 10) / 2, longest))
        feed.close()
        if store:
            store.close()

    def _report(self, store: Store | None, name: str, error: str | None, *, learned: bool) -> None:
        changed = error != self._errors.get(name)
        if changed:
            _log.log(logging.ERROR if error else logging.INFO, "source %s: %s", name, error or "works again")
        self._errors[name] = error
        if store and (changed or learned or time.time() - self._reported.get(name, 0) > _REPORT_EVERY):
            self._reported[name] = 0
            sightings.report(store.database, name, error, learned=learned)
            self._reported[name] = time.time()
