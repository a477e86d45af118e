"""What is remembered about users' mailboxes between passes. Raises StoreError.

FolderStates     what was last seen in an account's folders, so that learning resumes where it stopped
OwnMoves         the messages that spamd itself moved
Bookmarks        how far each inbox is sorted
SourceHealthLog  each source's last success and error, for `spamd status`
SetAside         the messages that could not be learned, for `spamd status`
"""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database
from spamd.text import storable

# Where a message was last seen in an account: its place, the place of each delivery, and whether settled.
Location = tuple[str, Mapping[str, str], bool]

SORTING = "sort "  # followed by the account, it is the cause of the sorter's moves
SECOND_LOOK = "second look"  # the cause of its moves

_LOCATION_SECONDS = 60 * 24 * 3600  # long enough for a message to come back out of Trash
_OWN_MOVE_SECONDS = 90 * 24 * 3600
_SET_ASIDE_SECONDS = 30 * 24 * 3600
_MOST_SET_ASIDE = 1000


class FolderState(NamedTuple):
    id: int
    stamp: str | None  # the folder's change stamp when it was last read in full
    waiting: float | None  # the earliest `waiting` of its copies


class CopyState(NamedTuple):
    name: str
    identity: bytes
    flags: str
    waiting: float | None  # when its grace period began
    gone: float | None  # when a listing first missed it


class FolderStates:
    """The state of one account's folders. Call the writing methods inside a transaction."""

    def __init__(self, database: Database, account: str, owner: str | None = None) -> None:
        """`owner` is stored with the account, so that erasing that user finds its folders."""
        self._database, self._account = database, storable(account)
        self._owner = owner

    def folders(self, found: Sequence[tuple[str, str]], *, drop_others: bool) -> list[FolderState]:
        """Return the state of each (place, name), adding new ones. A folder whose place changed is new."""
        stored_names = [storable(f"{place} {name}") for place, name in found]
        present = set(stored_names)
        present_in_any_place = set(map(without_place, present))
        query = "SELECT name, id, stamp, waiting FROM folders WHERE account = ?"
        known = {name: FolderState(*state) for name, *state in self._database.rows(query, self._account)}
        dropped = [
            known[name].id
            for name in known.keys() - present
            if drop_others or without_place(name) in present_in_any_place
        ]
        added = present - known.keys()
        if dropped or added:
            with self._database.transaction():
                self._database.rows_in("DELETE FROM copies WHERE folder IN ({})", dropped)
                self._database.rows_in("DELETE FROM folders WHERE id IN ({})", dropped)
                known |= {name: self._add_folder(name) for name in added}
        self._note_owner()
        return [known[name] for name in stored_names]

    def finish(self, folder: int, stamp: str | None) -> None:
        """Record the folder's stamp and earliest waiting copy at the end of a pass."""
        waiting = "(SELECT min(waiting) FROM copies WHERE folder = ? AND gone IS NULL)"
        self._database.rows(
            f"UPDATE folders SET stamp = ?, waiting = {waiting} WHERE id = ?", stamp, folder, folder
        )

    def copies(self, folder: int) -> dict[str, CopyState]:
        query = "SELECT name, identity, flags, waiting, gone FROM copies WHERE folder = ?"
        return {row[0]: CopyState(*row) for row in self._database.rows(query, folder)}

    def save_copies(self, folder: int, copies: Iterable[CopyState]) -> None:
        rows = [(folder, *copy) for copy in copies]
        self._database.insert(schema.COPIES, rows, schema.COPIES.overwriting)

    def drop_copies(self, folder: int, copies: Sequence[CopyState]) -> None:
        self._database.many(
            "DELETE FROM copies WHERE folder = ? AND name = ?", [(folder, copy.name) for copy in copies]
        )
        self._database.many(
            "UPDATE whereabouts SET touched = ? WHERE identity = ? AND account = ?",
            [(time.time(), copy.identity, self._account) for copy in copies],
        )

    def folders_holding(self, identity: bytes) -> set[int]:
        query = "SELECT folder FROM copies WHERE identity = ? AND gone IS NULL"
        return {folder for (folder,) in self._database.rows(query, identity)}

    def locations(self, identities: Iterable[bytes]) -> dict[bytes, Location]:
        query = (
            "SELECT identity, place, deliveries, settled FROM whereabouts"
            " WHERE account = ? AND identity IN ({})"
        )
        rows = self._database.rows_in(query, identities, self._account)
        return {
            identity: (place, json.loads(deliveries), bool(settled))
            for identity, place, deliveries, settled in rows
        }

    def save_locations(self, found: Iterable[tuple[bytes, Location]]) -> None:
        rows = [
            (identity, self._account, str(place), json.dumps(deliveries), int(settled), time.time())
            for identity, (place, deliveries, settled) in found
        ]
        self._database.insert(schema.LOCATIONS, rows, schema.LOCATIONS.overwriting)

    def _add_folder(self, stored_name: str) -> FolderState:
        id = self._database.value("SELECT coalesce(max(id), 0) + 1 FROM folders")
        self._database.insert(schema.FOLDERS, [(id, self._account, stored_name, None, None)])
        return FolderState(id, stamp=None, waiting=None)

    def _note_owner(self) -> None:
        if self._owner is None:
            return
        database, owner = self._database, storable(self._owner)
        if database.value("SELECT owner FROM accounts WHERE name = ?", self._account) != owner:
            with database.transaction():
                database.insert(schema.ACCOUNTS, [(self._account, owner)], schema.ACCOUNTS.overwriting)


def prune_locations(database: Database) -> None:
    """Delete the locations of messages that have long been in no folder."""
    with database.transaction():
        database.rows(
            "DELETE FROM whereabouts WHERE touched < ?"
            " AND NOT EXISTS (SELECT 1 FROM copies WHERE copies.identity = whereabouts.identity)",
            time.time() - _LOCATION_SECONDS,
        )


def without_place(stored_name: str) -> str:
    """Return a folder's own name. It is stored as its place, a space and that name."""
    _, _, name = stored_name.partition(" ")
    return name


class OwnMove(NamedTuple):
    """A move by spamd. It is recorded before it is made, so the learner never takes it for the user's."""

    identity: bytes
    owner: str
    copy: str  # which of the owner's copies; the sorter and recall each have their own notation
    cause: str
    in_junk: bool = True  # whether it was moved into Junk, or out of it
    seen: bool = False  # the learner has found it there
    time: float = 0

    @property
    def is_by_sorter(self) -> bool:
        return self.cause.startswith(SORTING)

    def started_from(self, copy_name: str) -> bool:
        """Whether the sorter moved the copy with this name, which is its UIDVALIDITY, a dot and its UID."""
        return self.copy.startswith(copy_name.replace(".", " ") + " ")


class OwnMoves:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, moves: Iterable[OwnMove]) -> None:
        rows = [
            (identity, storable(owner), storable(copy), storable(cause), int(in_junk), 0, time.time())
            for identity, owner, copy, cause, in_junk, _, _ in moves
        ]
        if rows:
            with self._database.transaction():
                self._database.insert(schema.OWN_MOVES, rows, schema.OWN_MOVES.overwriting)

    def remove(self, move: OwnMove) -> None:
        with self._database.transaction():
            self._database.rows(
                "DELETE FROM filings WHERE identity = ? AND owner = ? AND copy = ?", *_key(move)
            )

    def of(self, owner: str, identities: Iterable[bytes]) -> dict[bytes, OwnMove]:
        """Return the latest move of each of these messages in this owner's account."""
        by_time = sorted(self.all_of(owner, identities), key=lambda move: move.time)
        return {move.identity: move for move in by_time}

    def mark_seen(self, owner: str, identities: Iterable[bytes]) -> None:
        if keys := [_key(move) for move in self.all_of(owner, identities)]:
            with self._database.transaction():
                self._database.many(
                    "UPDATE filings SET seen = 1 WHERE identity = ? AND owner = ? AND copy = ?", keys
                )

    def caused_by(self, cause: str, latest: int) -> list[OwnMove]:
        query = f"{schema.OWN_MOVES.select} WHERE cause = ? ORDER BY time DESC LIMIT ?"
        return [_own_move(*row) for row in self._database.rows(query, storable(cause), latest)]

    def all_of(self, owner: str, identities: Iterable[bytes]) -> list[OwnMove]:
        rows = self._database.rows_in(f"{schema.OWN_MOVES.select} WHERE identity IN ({{}})", identities)
        moves = [_own_move(*row) for row in rows]
        # An account is named by a whole address, by its local part, or, as the operator's, not at all.
        return [move for move in moves if storable(owner) in (move.owner, move.owner.partition("@")[0], "")]

    def prune(self) -> None:
        too_old = time.time() - _OWN_MOVE_SECONDS
        if self._database.value("SELECT 1 FROM filings WHERE time < ? LIMIT 1", too_old):
            with self._database.transaction():
                self._database.rows("DELETE FROM filings WHERE time < ?", too_old)


def _own_move(
    identity: bytes, owner: str, copy: str, cause: str, in_junk: int, seen: int, at: float
) -> OwnMove:
    return OwnMove(identity, owner, copy, cause, bool(in_junk), bool(seen), at)


def _key(move: OwnMove) -> tuple[bytes, str, str]:
    return move.identity, storable(move.owner), storable(move.copy)


class Bookmark(NamedTuple):
    account: str
    owner: str
    validity: int  # the inbox's UIDVALIDITY
    uid: int  # all mail up to this one has been judged, or was there before
    started: float  # when sorting was first turned on
    looked: float  # all mail that had been delivered by then has been judged


class Bookmarks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, account: str) -> Bookmark | None:
        query = f"{schema.BOOKMARKS.select} WHERE account = ?"
        return next((Bookmark(*row) for row in self._database.rows(query, storable(account))), None)

    def save(self, bookmark: Bookmark) -> None:
        row = bookmark._replace(account=storable(bookmark.account), owner=storable(bookmark.owner))
        with self._database.transaction():
            self._database.insert(schema.BOOKMARKS, [row], schema.BOOKMARKS.overwriting)


class SourceHealth(NamedTuple):
    name: str
    succeeded: float | None = None
    learned: float | None = None
    failed: float | None = None
    error: str | None = None


class SourceHealthLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, SourceHealth]:
        return {row[0]: SourceHealth(*row) for row in self._database.rows(schema.SOURCES.select)}

    def report(self, name: str, error: str | None, *, learned: bool) -> None:
        """Record the result of a pass. An error stays on record until a pass succeeds."""
        now = time.time()
        health = SourceHealth(
            storable(name),
            succeeded=None if error else now,
            learned=now if learned else None,
            failed=now if error else None,
            error=error and storable(error),
        )
        latest_times = ", ".join(
            f"{column} = coalesce(excluded.{column}, sources.{column})"
            for column in ("succeeded", "learned", "failed")
        )
        with self._database.transaction():
            self._database.insert(
                schema.SOURCES, [health], f"DO UPDATE SET {latest_times}, error = excluded.error"
            )


class Unlearned(NamedTuple):
    origin: str  # where the message is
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
        latest = f"SELECT origin FROM set_aside WHERE time > ? ORDER BY time DESC LIMIT {_MOST_SET_ASIDE}"
        with database.transaction():
            database.insert(
                schema.SET_ASIDE, rows, "DO UPDATE SET cause = excluded.cause, time = excluded.time"
            )
            database.rows(
                f"DELETE FROM set_aside WHERE origin NOT IN ({latest})", time.time() - _SET_ASIDE_SECONDS
            )

    def remove(self, origins: Iterable[str]) -> None:
        self._database.rows_in("DELETE FROM set_aside WHERE origin IN ({})", map(storable, origins))

    def latest(self) -> list[Unlearned]:
        query = "SELECT origin, owner, cause, time FROM set_aside WHERE time > ? ORDER BY time DESC, origin"
        return [Unlearned(*row) for row in self._database.rows(query, time.time() - _SET_ASIDE_SECONDS)]
