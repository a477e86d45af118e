"""Messages that could not be learned, so that `spamd status` can name them. Raises StoreError."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database, storable

_MOST_KEPT = 1000
_KEPT_SECONDS = 30 * 24 * 3600


class Unlearned(NamedTuple):
    origin: str  # where the message lies
    owner: str
    cause: str
    time: float


class SetAside:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, messages: Sequence[Unlearned]) -> None:
        if not messages:
            return
        database = self._database
        rows = [
            (storable(origin), storable(owner), storable(cause), at) for origin, owner, cause, at in messages
        ]
        latest = f"SELECT origin FROM set_aside WHERE time > ? ORDER BY time DESC LIMIT {_MOST_KEPT}"
        with database.transaction():
            database.insert(
                schema.SET_ASIDE, rows, "DO UPDATE SET cause = excluded.cause, time = excluded.time"
            )
            database.rows(
                f"DELETE FROM set_aside WHERE origin NOT IN ({latest})", time.time() - _KEPT_SECONDS
            )

    def remove(self, origins: Iterable[str]) -> None:
        self._database.rows_in("DELETE FROM set_aside WHERE origin IN ({})", map(storable, origins))

    def latest(self) -> list[Unlearned]:
        query = "SELECT origin, owner, cause, time FROM set_aside WHERE time > ? ORDER BY time DESC, origin"
        return [Unlearned(*row) for row in self._database.rows(query, time.time() - _KEPT_SECONDS)]
