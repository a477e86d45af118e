"""What all who teach share: batches, the ledger's bounds, and what is still missing."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from spamd.config import Config
from spamd.mail.extract import extract
from spamd.mail.message import Entity
from spamd.model.trainer import MINIMUM_OF_EACH
from spamd.store.packing import pack
from spamd.store.store import Store

T = TypeVar("T")

_CHUNK_MESSAGES = 256
_CHUNK_BYTES = 8 * 1024 * 1024
_log = logging.getLogger(__name__)


def what_would_go(store: Store, config: Config) -> tuple[list[int], str]:
    """The messages past the ledger's bounds, and that in words."""
    surplus = store.ledger.overflow(config.learn.max_messages, config.learn.max_age)
    deliberate = sum(on_purpose for _, on_purpose in surplus)
    words = (
        f"{len(surplus)} messages past learn.max_messages or learn.max_age"
        f" ({len(surplus) - deliberate} inferred, {deliberate} trained or corrected)"
    )
    return [message for message, _ in surplus], words


def enforce_bounds(store: Store, config: Config) -> None:
    messages, words = what_would_go(store, config)
    if messages:
        _log.warning("dropping %s", words)
        store.ledger.expire(messages)


def packed_extract(message: Entity) -> bytes:
    return pack(extract(message))


def chunks(items: Iterable[T], size: Callable[[T], int], most: int = _CHUNK_MESSAGES) -> Iterator[list[T]]:
    """Batches that are bounded in count and in bytes."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) >= most or total >= _CHUNK_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def missing_training(ham: int, spam: int) -> str | None:
    needs = [
        f"{MINIMUM_OF_EACH - count} more {label}"
        for label, count in (("ham", ham), ("spam", spam))
        if count < MINIMUM_OF_EACH
    ]
    return f"untrained: verdicts start after {' and '.join(needs)}" if needs else None
