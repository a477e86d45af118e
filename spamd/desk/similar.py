"""Finds the near copies of a message in the journal: the rest of its campaign."""

from typing import NamedTuple

from spamd.store import sketches
from spamd.store.entries import Entry
from spamd.store.store import Store

NEAR = 0.6  # the share of words and word pairs that near copies have in common
# How far back a page can look and still answer at once.
QUICK_DEPTH = 100_000


class Copy(NamedTuple):
    entry: Entry
    likeness: float  # 1 for the same text


def near_copies(
    store: Store, entry: Entry, *, limit: int | None = None, depth: int | None = None
) -> list[Copy]:
    """Newest first, without the entry itself. `depth` looks only among so many of the latest entries."""
    if entry.sketch is None:
        return []
    likeness: dict[str, float] = {}
    looked_at = 0
    for ids, others in store.journal.sketches():
        shares = sketches.likeness(entry.sketch, others)
        likeness.update((ids[index], float(shares[index])) for index in (shares >= NEAR).nonzero()[0])
        likeness.pop(entry.id, None)
        looked_at += len(ids)
        if (depth and looked_at >= depth) or (limit and len(likeness) >= limit):
            break
    return [Copy(found, likeness[found.id]) for found in store.journal.with_ids(list(likeness)[:limit])]
