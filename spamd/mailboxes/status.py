"""What a store holds and how its sources are doing."""

import time
from typing import NamedTuple

from spamd.config import Config
from spamd.mailboxes.sources import followed
from spamd.store import sightings
from spamd.store.ledger import LATELY
from spamd.store.opening import existing_store
from spamd.store.set_aside import Unlearned
from spamd.store.sightings import SourceHealth


class Status(NamedTuple):
    ham: int
    spam: int
    corrected: tuple[int, int]  # lately, to ham and to spam
    sources: list[SourceHealth]  # an error has a line for each problem
    set_aside: list[Unlearned]  # latest first


def read(config: Config) -> Status:
    with existing_store(config) as store:
        ham, spam = store.ledger.counts()
        corrected = store.ledger.corrections_since(time.time() - LATELY)
        health, set_aside = sightings.health(store.database), store.set_aside.latest()
    names = [source.name for source in followed(config)]
    names += [f"sort: {source.imap}" for source in config.learn.sources if source.sort]
    return Status(ham, spam, corrected, [health.get(name, SourceHealth(name)) for name in names], set_aside)
