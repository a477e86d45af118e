"""Whom each user writes to, and the Message-IDs that they sent, as hashed keys. Raises StoreError."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database, StoredCounter
from spamd.store.journal import sanitize

MOST_PER_OWNER = 20_000
MOST_KEPT = 1_000_000

_PAGE = 50_000
_SIGN_BIT = 1 << 63  # keys are unsigned, and the databases' integers are not


class Cursor(NamedTuple):
    """How far a reader of `Correspondents.since` has got."""

    version: int = -1  # changes when keys are removed
    seq: int = 0


class Key(NamedTuple):
    owner: str
    key: int  # unsigned, of 64 bits
    time: float  # when it was last used


class News(NamedTuple):
    cursor: Cursor
    anew: bool  # keys were removed, so discard those read before
    keys: list[int]  # in the order written; ask again until there are none


class Correspondents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._version = StoredCounter(database, "correspondents version")
        self._last_seq = StoredCounter(database, "last correspondent")

    def add(self, keys: Iterable[Key]) -> None:
        """Add keys. One that is already stored keeps the later of its two times."""
        listed = list(keys)
        newer = (
            "DO UPDATE SET seq = excluded.seq, time = excluded.time WHERE excluded.time > correspondents.time"
        )
        with self._database.transaction():
            if not self._version.read():
                self.changed()
            first = self._last_seq.add(len(listed)) - len(listed) + 1
            rows = [
                (sanitize(owner), key - _SIGN_BIT, seq, min(used, time.time()))
                for seq, (owner, key, used) in enumerate(listed, first)
            ]
            self._database.insert(schema.CORRESPONDENTS, rows, newer)

    def since(self, cursor: Cursor) -> News:
        """Return the next page of keys that were written after the cursor."""
        # Every command reads all the keys. With no other column, SQLite finds them in the index alone.
        query = "SELECT key FROM correspondents WHERE seq > ? AND seq <= ? ORDER BY seq"
        page_end = f"SELECT seq FROM correspondents WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET {_PAGE}"
        with self._database.transaction(write=False):
            version, head = self._version.read(), self._last_seq.read()
            anew = version != cursor.version or head < cursor.seq
            start = 0 if anew else cursor.seq
            end = self._database.value(page_end, start) or head
            rows = self._database.rows(query, start, end)
        return News(Cursor(version, end), anew, [key + _SIGN_BIT for (key,) in rows])

    def prune(self) -> None:
        """Delete the least recently used keys past the limits for one owner and for all."""
        database = self._database
        if self._last_seq.read() <= MOST_PER_OWNER:
            return
        over_limit = "SELECT owner, count(*) FROM correspondents GROUP BY owner HAVING count(*) > ?"
        for owner, count in database.rows(over_limit, MOST_PER_OWNER):
            self._drop_oldest(count - MOST_PER_OWNER, "WHERE owner = ?", owner)
        if (count := database.value("SELECT count(*) FROM correspondents")) > MOST_KEPT:
            self._drop_oldest(count - MOST_KEPT, "")

    def changed(self) -> None:
        """Change the version, so that readers start again from the first key."""
        self._version.renew()

    def _drop_oldest(self, count: int, among: str, *values: object) -> None:
        oldest = f"SELECT seq FROM correspondents {among} ORDER BY time, seq LIMIT ?"
        with self._database.transaction():
            self._database.rows(f"DELETE FROM correspondents WHERE seq IN ({oldest})", *values, count)
            self.changed()
