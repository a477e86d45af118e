"""The moves that spamd itself makes in users' mailboxes, and how far each inbox is sorted.

A move is recorded before it is made, so that the learner never takes it for the user's.
Raises StoreError.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database, storable

_KEPT_SECONDS = 90 * 24 * 3600
_COLUMNS = "identity, owner, copy, cause, in_junk, seen, time"


class Filing(NamedTuple):
    identity: bytes
    owner: str
    copy: str  # which of the owner's copies, in the words of whoever moved it
    cause: str
    in_junk: bool = True  # where we put it
    seen: bool = False  # the learner has found it there
    time: float = 0


class Bookmark(NamedTuple):
    account: str
    owner: str
    validity: int  # the inbox's UIDVALIDITY
    uid: int  # all mail up to this one has been judged, or was there before
    started: float  # when sorting was first turned on
    looked: float  # all mail that had been delivered by then has been judged


class Filings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, filings: Iterable[Filing]) -> None:
        rows = [
            (identity, storable(owner), storable(copy), storable(cause), int(in_junk), 0, time.time())
            for identity, owner, copy, cause, in_junk, _, _ in filings
        ]
        anew = "cause = excluded.cause, in_junk = excluded.in_junk, seen = 0, time = excluded.time"
        if rows:
            with self._database.transaction():
                self._database.insert(schema.FILINGS, rows, f"DO UPDATE SET {anew}")

    def remove(self, filing: Filing) -> None:
        with self._database.transaction():
            self._database.rows(
                "DELETE FROM filings WHERE identity = ? AND owner = ? AND copy = ?", *_key(filing)
            )

    def of(self, owner: str, identities: Iterable[bytes]) -> dict[bytes, Filing]:
        """The latest move of each message in this owner's account."""
        by_time = sorted(self.all_of(owner, identities), key=lambda filing: filing.time)
        return {filing.identity: filing for filing in by_time}

    def mark_seen(self, owner: str, identities: Iterable[bytes]) -> None:
        if keys := [_key(filing) for filing in self.all_of(owner, identities)]:
            with self._database.transaction():
                self._database.many(
                    "UPDATE filings SET seen = 1 WHERE identity = ? AND owner = ? AND copy = ?", keys
                )

    def caused_by(self, cause: str, latest: int) -> list[Filing]:
        query = f"SELECT {_COLUMNS} FROM filings WHERE cause = ? ORDER BY time DESC LIMIT ?"
        return [_filing(*row) for row in self._database.rows(query, storable(cause), latest)]

    def all_of(self, owner: str, identities: Iterable[bytes]) -> list[Filing]:
        rows = self._database.rows_in(f"SELECT {_COLUMNS} FROM filings WHERE identity IN ({{}})", identities)
        filings = [_filing(*row) for row in rows]
        # An account is named by a whole address, by its local part, or, as the operator's, not at all.
        return [
            filing
            for filing in filings
            if storable(owner) in (filing.owner, filing.owner.partition("@")[0], "")
        ]


def _filing(identity: bytes, owner: str, copy: str, cause: str, in_junk: int, seen: int, at: float) -> Filing:
    return Filing(identity, owner, copy, cause, bool(in_junk), bool(seen), at)


def _key(filing: Filing) -> tuple[bytes, str, str]:
    return filing.identity, storable(filing.owner), storable(filing.copy)


def bookmark_of(database: Database, account: str) -> Bookmark | None:
    query = "SELECT account, owner, validity, uid, started, looked FROM bookmarks WHERE account = ?"
    return next((Bookmark(*row) for row in database.rows(query, storable(account))), None)


def save_bookmark(database: Database, bookmark: Bookmark) -> None:
    changes = ", ".join(f"{column} = excluded.{column}" for column in Bookmark._fields[1:])
    row = bookmark._replace(account=storable(bookmark.account), owner=storable(bookmark.owner))
    with database.transaction():
        database.insert(schema.BOOKMARKS, [row], f"DO UPDATE SET {changes}")


def prune(database: Database) -> None:
    too_old = time.time() - _KEPT_SECONDS
    if database.value("SELECT 1 FROM filings WHERE time < ? LIMIT 1", too_old):
        with database.transaction():
            database.rows("DELETE FROM filings WHERE time < ?", too_old)
