"""Opens the store that a configuration names."""

import logging
from pathlib import Path

from spamd.config import Config
from spamd.errors import StoreError
from spamd.store.snapshot import Recipe, Snapshot
from spamd.store.store import IN_MEMORY, Store

_log = logging.getLogger(__name__)


def snapshot_of(config: Config) -> Snapshot:
    return Snapshot(config.state_stem, Recipe(config.model.slots, config.authserv_id))


def store_exists(config: Config) -> bool:
    return config.is_shared_store or Path(config.store).exists()


def open_store(config: Config, *, create: bool = True) -> Store:
    """Never mistakes a truncated store for a new one.

    A running daemon passes `create=False`: a store that has gone is trouble, not a fresh start.
    """
    path = Path(config.store)
    if path.is_file() and not path.stat().st_size and snapshot_of(config).path.exists():
        raise StoreError(
            f"store {path} is empty, but has a model beside it; restore a backup, or delete it to start anew"
        )
    if create and not store_exists(config) and snapshot_of(config).path.exists():
        _log.warning("store %s is missing, though a model of it is left; starting an empty one", path)
    return Store(config.store, config.state_stem, create=create)


def existing_store(config: Config) -> Store:
    """For commands that only read or take away: where there is no store, none is made."""
    return open_store(config) if store_exists(config) else Store(IN_MEMORY)
