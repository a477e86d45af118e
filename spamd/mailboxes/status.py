"""What a store holds and how its sources are doing."""

import time
from typing import NamedTuple

from spamd.config import Config
from spamd.mailboxes.sources import followed
from spamd.store import sightings
from spamd.store.ledger import LATELY
from spamd.store.opening import existing_store
from spamd.store.sightings import SourceHealth


class Status(NamedTuple):
    ham: int
    spam: int
    corrected: tuple[int, int]  # lately, to ham and to spam
    sources: list[SourceHealth]


def read(config: Config) -> Status:
    with existing_store(config) as store:
        counts, corrected = store.ledger.counts(), store.ledger.corrections_since(time.time() - LATELY)
        health = sightings.health(store.database)
    return Status(
        *counts,
        corrected,
        [health.get(source.name, SourceHealth(source.name)) for source in followed(config)],
    )
