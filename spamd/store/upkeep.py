"""Keeps what passing mail leaves in the store within its bounds. Raises StoreError."""

import logging
import time
from collections.abc import Iterator

from spamd.config import Config
from spamd.store.store import Store

TALLIES_KEPT_SECONDS = 400 * 24 * 3600

_TURN_SECONDS = 0.01  # between transactions, so that other writers get in
_log = logging.getLogger(__name__)


def sweep(store: Store, config: Config, seconds: float = 2) -> bool:
    """Expires held mail, and prunes the rest. False if the time ran out first: call it again soon.

    Where nothing is due it writes nothing.
    """
    deadline = time.monotonic() + seconds
    for _ in _steps(store, config):
        if time.monotonic() > deadline:
            return False
        time.sleep(_TURN_SECONDS)
    return True


def _steps(store: Store, config: Config) -> Iterator[object]:
    for ids in store.held.expire():
        _log.info("held mail has expired and is deleted: %s", " ".join(ids))
        yield ids
    now = time.time()
    if config.journal is None:
        yield from store.journal.prune(older_than=now, max_size=0)
    else:
        yield from store.journal.prune(now - config.journal.keep, config.journal.max_size)
    yield from store.wire_signs.prune()
    store.tallies.prune(now - TALLIES_KEPT_SECONDS)
    store.correspondents.prune()
