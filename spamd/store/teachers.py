"""The ledger by who taught it."""

from typing import NamedTuple

from spamd.model.lessons import Authority
from spamd.store.database import NO_LIMIT, Database
from spamd.store.ledger import Event


class Teacher(NamedTuple):
    user: str  # empty for the operator
    ham: int  # standing lessons
    spam: int
    corrections: int
    latest: float


def busiest(database: Database, limit: int) -> list[Teacher]:
    query = (
        "SELECT owner, count(*), sum(spam), sum(CASE WHEN authority = ? THEN 1 ELSE 0 END), max(time)"
        " FROM events WHERE standing = 1 GROUP BY owner ORDER BY 4 DESC, 2 DESC, 1 LIMIT ?"
    )
    return [
        Teacher(owner, total - int(spam), int(spam), int(corrections), latest)
        for owner, total, spam, corrections, latest in database.rows(query, int(Authority.CORRECTION), limit)
    ]


def lessons(database: Database, owner: str | None, limit: int, before: int | None = None) -> list[Event]:
    """Those that stand, latest first. `before` is the `seq` of the last page's last."""
    query, values = "SELECT * FROM events WHERE standing = 1 AND seq < ?", list[object]([before or NO_LIMIT])
    if owner is not None:
        query += " AND owner = ?"
        values.append(owner)
    return [Event(*row) for row in database.rows(f"{query} ORDER BY seq DESC LIMIT ?", *values, limit)]


def standing(database: Database, seq: int) -> Event | None:
    rows = database.rows("SELECT * FROM events WHERE standing = 1 AND seq = ?", seq)
    return Event(*rows[0]) if rows else None
