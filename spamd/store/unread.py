"""The copies of recent mail that a second look may move, and how far each has come. Raises StoreError.

A copy is one user's, of one journal entry. It leaves the state OPEN for good once it is known to be read or
moved, and no sweep reads its row again. The row stays, so that the copy is never taken up a second time.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database, Row, StoredCounter
from spamd.store.journal import MICROSECONDS, sanitize

UNREAD_SECONDS = 2 * 24 * 3600  # older mail is not judged again

_PAGE = 500
_MOVES_KEPT_SECONDS = 30 * 24 * 3600


class CopyStage(StrEnum):
    """The values are stored."""

    OPEN = "open"
    ASKED = "asked"  # a sweep would have moved it, and the operator has yet to answer
    APPROVED = "approved"
    DECLINED = "declined"
    MOVING = "moving"  # stored before the move, so that a kill cannot lead to a second one
    MOVED = "moved"
    CLOSED = "closed"  # somebody has read it, or dealt with it


class WatchedCopy(NamedTuple):
    entry: str  # its id in the journal
    user: str
    identity: bytes
    arrived: float
    place: str  # where its verdict on arrival put it: inbox, junk or hold
    stage: CopyStage = CopyStage.OPEN
    changed: float = 0  # when it reached that stage
    reason: str = ""  # why it should move
    is_approved: bool = False
    origin: str = ""  # its mailbox's UIDVALIDITY and its UIDs, from just before its move
    sweep: int = 0  # the number of the change that moved it
    is_by_users_rule: bool = False  # a rule for this user alone calls for the move


class UnreadCopies:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.answers = StoredCounter(database, "second look answers")  # renewed by each of the operator's

    def unwatched_entries(self, since: float) -> Iterator[list[str]]:
        """Yield the ids of the entries that have a delivered or held copy with no row, a page at a time."""
        query = (
            "SELECT DISTINCT seq, id FROM journal JOIN journal_outcomes AS outcome ON outcome.entry = seq"
            " WHERE seq > ? AND identity IS NOT NULL AND action IN ('deliver', 'hold') AND verdict <> 'own'"
            " AND NOT EXISTS (SELECT 1 FROM unread WHERE unread.entry = id AND unread.owner = outcome.owner)"
            f" ORDER BY seq LIMIT {_PAGE}"
        )
        after = int(since * MICROSECONDS)
        while page := self._database.rows(query, after):
            yield [id for _, id in page]
            after, _ = page[-1]

    def add(self, copies: Sequence[WatchedCopy]) -> None:
        if copies:
            with self._database.transaction():
                self._database.insert(schema.UNREAD, list(map(_row, copies)), "DO NOTHING")

    def at(self, *stages: CopyStage, since: float = 0) -> list[WatchedCopy]:
        """Return the copies that reached one of these stages since then, the latest to arrive first."""
        query = f"{schema.UNREAD.select} WHERE changed >= ? AND stage IN ({{}}) ORDER BY time DESC, owner"
        return list(map(_copy, self._database.rows_in(query, map(str, stages), since)))

    def count(self, stage: CopyStage) -> int:
        return int(self._database.value("SELECT count(*) FROM unread WHERE stage = ?", str(stage)))

    def latest_moves(self, limit: int) -> list[WatchedCopy]:
        query = f"{schema.UNREAD.select} WHERE stage = ? ORDER BY changed DESC LIMIT ?"
        return list(map(_copy, self._database.rows(query, str(CopyStage.MOVED), limit)))

    def get(self, entry: str, user: str) -> WatchedCopy | None:
        query = f"{schema.UNREAD.select} WHERE entry = ? AND owner = ?"
        return next(map(_copy, self._database.rows(query, sanitize(entry), sanitize(user))), None)

    def advance(self, copies: Sequence[WatchedCopy], stage: CopyStage) -> list[WatchedCopy]:
        """Store the copies at a new stage and return them, except those whose stage has changed meanwhile."""
        advanced: list[WatchedCopy] = []
        for start in range(0, len(copies), _PAGE):
            with self._database.transaction():
                page = [
                    copy._replace(stage=stage, changed=time.time())
                    for copy in copies[start : start + _PAGE]
                    if (stored := self.get(copy.entry, copy.user)) and stored.stage is copy.stage
                ]
                self._database.insert(schema.UNREAD, list(map(_row, page)), schema.UNREAD.overwriting)
            advanced += page
        return advanced

    def message_ids(self, entries: Iterable[str]) -> dict[str, str]:
        """Return each entry's Message-ID, without the cost of reading the whole entry."""
        rows = self._database.rows_in("SELECT id, message_id FROM journal WHERE id IN ({})", set(entries))
        return {id: message_id for id, message_id in rows}

    def note_handled(self, owner: str, identities: Iterable[bytes]) -> None:
        """Remember that an account's user has read, marked or moved these messages, since that can be undone.

        A recall that was told to skip them counts too. Call it in a transaction. The journal need not have
        them yet.
        """
        rows = [(identity, sanitize(owner), time.time()) for identity in identities]
        self._database.insert(schema.HANDLED, rows, "DO NOTHING")

    def handled(self, identities: Iterable[bytes]) -> set[tuple[bytes, str]]:
        """Return the pairs of a message and an owner that `note_handled` was given."""
        query = "SELECT identity, owner FROM handled WHERE identity IN ({})"
        return {(identity, owner) for identity, owner in self._database.rows_in(query, set(identities))}

    def prune(self) -> Iterator[int]:
        """Delete the rows of older mail. Those of moves are kept for longer. Yield a count for each page."""
        moves = (str(CopyStage.MOVED), str(CopyStage.MOVING))
        for stage in map(str, CopyStage):
            cutoff = time.time() - (_MOVES_KEPT_SECONDS if stage in moves else UNREAD_SECONDS)
            query = f"SELECT entry, owner FROM unread WHERE stage = ? AND time < ? LIMIT {_PAGE}"
            while page := self._database.rows(query, stage, cutoff):
                with self._database.transaction():
                    self._database.many("DELETE FROM unread WHERE entry = ? AND owner = ?", page)
                yield len(page)
        old, cutoff = "FROM handled WHERE time < ?", time.time() - UNREAD_SECONDS
        if self._database.value(f"SELECT 1 {old} LIMIT 1", cutoff):
            with self._database.transaction():
                self._database.rows(f"DELETE {old}", cutoff)


def _row(copy: WatchedCopy) -> Row:
    texts = {"place": str(copy.place), "stage": str(copy.stage), "reason": sanitize(copy.reason)}
    flags = {"is_approved": int(copy.is_approved), "is_by_users_rule": int(copy.is_by_users_rule)}
    return tuple((copy._asdict() | texts | flags).values())


def _copy(row: Row) -> WatchedCopy:
    stored = WatchedCopy(*row)
    return stored._replace(
        stage=CopyStage(stored.stage),
        is_approved=bool(stored.is_approved),
        is_by_users_rule=bool(stored.is_by_users_rule),
    )
