"""The journal's deliveries whose scores lie in a band, with the labels that they have been given since."""

from collections.abc import Collection
from typing import NamedTuple

from spamd.store.database import Database
from spamd.store.searching import MICROSECONDS


class Scored(NamedTuple):
    id: str
    probability: float  # the model's own
    spam: bool | None  # its label; None if it has none


def start_of_latest(database: Database, most: int) -> float:
    """The time from which on the journal has so many entries at most."""
    seq = database.value("SELECT seq FROM journal ORDER BY seq DESC LIMIT 1 OFFSET ?", most - 1)
    return 0 if seq is None else float(seq / MICROSECONDS)


def in_band(
    database: Database, low: float, high: float, since: float, only: str | None, without: Collection[str]
) -> list[Scored]:
    """One for each recipient, at `only` that domain or `without` those. Overruled verdicts are left out."""
    query = """
        SELECT journal.id, model_probability, messages.spam, domain FROM journal_outcomes
        JOIN journal ON journal.seq = entry
        LEFT JOIN messages ON messages.identity = journal.identity
        WHERE entry >= ? AND model_probability >= ? AND model_probability < ?
            AND (reason IS NULL OR reason = 'released')
    """
    return [
        Scored(id, probability, None if spam is None else bool(spam))
        for id, probability, spam, domain in database.rows(query, int(since * MICROSECONDS), low, high)
        if (domain == only if only else domain not in without)
    ]
