"""What a store holds and how its sources are doing."""

import time
from typing import NamedTuple

from spamd.config import Config
from spamd.learning.sources import followed
from spamd.learning.teaching import existing_ledger
from spamd.store import sightings
from spamd.store.ledger import LATELY
from spamd.store.sightings import SourceHealth


class Status(NamedTuple):
    ham: int
    spam: int
    corrected: tuple[int, int]  # lately, to ham and to spam
    sources: list[SourceHealth]


def read(config: Config) -> Status:
    with existing_ledger(config) as ledger:
        counts, corrected = ledger.counts(), ledger.corrections_since(time.time() - LATELY)
        health = sightings.health(ledger.database)
    return Status(
        *counts,
        corrected,
        [health.get(source.name, SourceHealth(source.name)) for source in followed(config)],
    )
