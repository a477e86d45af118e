"""Turns raw messages into what the ledger stores."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from spamd.config import Config
from spamd.errors import StoreError
from spamd.mail.extract import extract
from spamd.mail.message import Entity, identity, parse
from spamd.model.lessons import Authority
from spamd.model.trainer import MINIMUM_OF_EACH
from spamd.store.ledger import Ledger, Teaching
from spamd.store.packing import pack
from spamd.store.snapshot import Recipe, Snapshot
from spamd.users import canonical

T = TypeVar("T")

# Up to this many messages at once were picked by hand, and count as corrections.
FEW = 100

_CHUNK_MESSAGES = 256
_CHUNK_BYTES = 4 * 1024 * 1024
_log = logging.getLogger(__name__)


def snapshot_of(config: Config) -> Snapshot:
    return Snapshot(config.state_stem, Recipe(config.model.slots, config.authserv_id))


def store_exists(config: Config) -> bool:
    return config.is_shared_store or Path(config.store).exists()


def open_ledger(config: Config) -> Ledger:
    """Creates the store if there is none, but never mistakes a truncated one for a new one."""
    path = Path(config.store)
    if path.is_file() and not path.stat().st_size and snapshot_of(config).stamp():
        raise StoreError(
            f"store {path} is empty, but has a model beside it; restore a backup, or delete it to start anew"
        )
    return Ledger(config.store)


def what_would_go(ledger: Ledger, config: Config) -> tuple[list[int], str]:
    """The messages past the ledger's bounds, and that in words."""
    surplus = ledger.overflow(config.learn.max_messages, config.learn.max_age)
    deliberate = sum(on_purpose for _, on_purpose in surplus)
    words = (
        f"{len(surplus)} messages past learn.max_messages or learn.max_age"
        f" ({len(surplus) - deliberate} inferred, {deliberate} trained or corrected)"
    )
    return [message for message, _ in surplus], words


def enforce_bounds(ledger: Ledger, config: Config) -> None:
    messages, words = what_would_go(ledger, config)
    if messages:
        _log.warning("dropping %s", words)
        ledger.expire(messages)


def packed_extract(message: Entity) -> bytes:
    return pack(extract(message))


def correction(config: Config, raw: bytes, *, spam: bool, user: str | None, source: str) -> Teaching:
    message, owner = parse(raw), canonical(user or "", config.users)
    return Teaching(
        identity(message),
        packed_extract(message),
        owner,
        spam,
        Authority.CORRECTION,
        source,
        "taught on request",
    )


def chunks(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Batches that are bounded in count and in bytes."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) >= _CHUNK_MESSAGES or total >= _CHUNK_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def existing_ledger(config: Config) -> Ledger:
    """For commands that only read or take away: where there is no store, none is made."""
    return open_ledger(config) if store_exists(config) else Ledger(":memory:")


def missing_training(ham: int, spam: int) -> str | None:
    needs = [
        f"{MINIMUM_OF_EACH - count} more {label}"
        for label, count in (("ham", ham), ("spam", spam))
        if count < MINIMUM_OF_EACH
    ]
    return f"untrained: verdicts start after {' and '.join(needs)}" if needs else None
