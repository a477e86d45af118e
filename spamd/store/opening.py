"""Opens the store that a configuration names."""

from pathlib import Path

from spamd.config import Config
from spamd.errors import StoreError
from spamd.store.snapshot import Recipe, Snapshot
from spamd.store.store import IN_MEMORY, Store


def snapshot_of(config: Config) -> Snapshot:
    return Snapshot(config.state_stem, Recipe(config.model.slots, config.authserv_id))


def store_exists(config: Config) -> bool:
    return config.is_shared_store or Path(config.store).exists()


def open_store(config: Config) -> Store:
    """Creates the store if there is none, but never mistakes a truncated one for a new one."""
    path = Path(config.store)
    if path.is_file() and not path.stat().st_size and snapshot_of(config).stamp():
        raise StoreError(
            f"store {path} is empty, but has a model beside it; restore a backup, or delete it to start anew"
        )
    return Store(config.store)


def existing_store(config: Config) -> Store:
    """For commands that only read or take away: where there is no store, none is made."""
    return open_store(config) if store_exists(config) else Store(IN_MEMORY)
