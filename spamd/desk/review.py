"""Which messages deserve a person's look, and what is known of those that had one."""

from collections.abc import Iterable
from typing import NamedTuple

from spamd.desk.similar import NEAR
from spamd.desk.teaching import can_be_taught
from spamd.store import sketches
from spamd.store.entries import Entry
from spamd.store.ledger import Label
from spamd.store.searching import Search
from spamd.store.store import Store

_LOOKED_AT = 1000  # the latest unsure messages


class Question(NamedTuple):
    entry: Entry
    alike: int  # how many more unsure messages its label would settle


def labels(store: Store, entries: Iterable[Entry]) -> dict[str, Label]:
    """By id, for those of the entries that the ledger has a label for."""
    identities = {entry.id: entry.identity for entry in entries if entry.identity}
    known = store.ledger.labels(identities.values())
    return {id: known[identity] for id, identity in identities.items() if identity in known}


def unsure(store: Store, limit: int) -> list[Question]:
    """Those whose labels would teach the most: one for each campaign, the largest and latest first."""
    latest = list(filter(can_be_taught, store.journal.search(Search(verdict="unsure"), _LOOKED_AT).entries))
    settled = {id for id, label in labels(store, latest).items() if label.is_deliberate}
    questions = [
        Question(campaign[0], len(campaign) - 1)
        for campaign in _campaigns(latest)
        if settled.isdisjoint(entry.id for entry in campaign)
    ]
    return sorted(questions, key=lambda question: -question.alike)[:limit]


def _campaigns(entries: Iterable[Entry]) -> list[list[Entry]]:
    campaigns: list[list[Entry]] = []
    first_sketches: list[bytes] = []
    for entry in entries:
        sketch = entry.sketch or sketches.BLANK
        shares = sketches.likeness(sketch, first_sketches)
        if campaigns and shares.max() >= NEAR:
            campaigns[shares.argmax()].append(entry)
        else:
            campaigns.append([entry])
            first_sketches.append(sketch)
    return campaigns
