"""What has been seen in the followed folders, so that learning resumes where it stopped."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from spamd.store import schema
from spamd.store.database import Database, storable

Whereabouts = tuple[str, Mapping[str, str], bool]  # place, the place of each delivery, settled

# Long enough for a message to come back out of Trash.
_REMEMBER_SECONDS = 60 * 24 * 3600


class FolderState(NamedTuple):
    id: int
    stamp: str | None
    waiting: float | None  # the earliest of its copies'


class CopyState(NamedTuple):
    name: str
    identity: bytes
    flags: str
    waiting: float | None  # when its grace period began
    gone: float | None  # when a listing first missed it


class SourceHealth(NamedTuple):
    name: str
    succeeded: float | None = None
    learned: float | None = None
    failed: float | None = None
    error: str | None = None


class Sightings:
    """One account's records. Call the writing methods inside a transaction."""

    def __init__(self, database: Database, account: str, owner: str | None = None) -> None:
        """`owner` is noted with the folders, so that erasing a user finds them."""
        self._database, self._account = database, storable(account)
        self._owner = owner

    def folders(self, found: Sequence[tuple[str, str]], *, drop_others: bool) -> list[FolderState]:
        """For each place and name. A folder whose place has changed starts anew."""
        database, names = self._database, [storable(f"{place} {name}") for place, name in found]
        present, plain = set(names), {name.partition(" ")[2] for name in names}
        query = "SELECT name, id, stamp, waiting FROM folders WHERE account = ?"
        known = {name: FolderState(*state) for name, *state in database.rows(query, self._account)}
        dropped = [
            state.id
            for name, state in known.items()
            if name not in present and (drop_others or name.partition(" ")[2] in plain)
        ]
        if dropped or present - known.keys():
            with database.transaction():
                database.rows_in("DELETE FROM copies WHERE folder IN ({})", dropped)
                database.rows_in("DELETE FROM folders WHERE id IN ({})", dropped)
                for name in present - known.keys():
                    known[name] = FolderState(
                        database.value("SELECT coalesce(max(id), 0) + 1 FROM folders"), None, None
                    )
                    database.rows(
                        "INSERT INTO folders VALUES (?, ?, ?, NULL, NULL)",
                        known[name].id,
                        self._account,
                        name,
                    )
        self._note_owner()
        return [known[name] for name in names]

    def _note_owner(self) -> None:
        if self._owner is None:
            return
        database, owner = self._database, storable(self._owner)
        if database.value("SELECT owner FROM accounts WHERE name = ?", self._account) != owner:
            with database.transaction():
                change = "DO UPDATE SET owner = excluded.owner"
                database.insert(schema.ACCOUNTS, [(self._account, owner)], change)

    def finish(self, folder: int, stamp: str | None) -> None:
        waiting = "(SELECT min(waiting) FROM copies WHERE folder = ? AND gone IS NULL)"
        self._database.rows(
            f"UPDATE folders SET stamp = ?, waiting = {waiting} WHERE id = ?", stamp, folder, folder
        )

    def copies(self, folder: int) -> dict[str, CopyState]:
        query = "SELECT name, identity, flags, waiting, gone FROM copies WHERE folder = ?"
        return {row[0]: CopyState(*row) for row in self._database.rows(query, folder)}

    def save_copies(self, folder: int, copies: Iterable[CopyState]) -> None:
        self._database.many(
            "INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (folder, name) DO UPDATE"
            " SET identity = excluded.identity, flags = excluded.flags, "
            "waiting = excluded.waiting, gone = excluded.gone",
            [(folder, *copy) for copy in copies],
        )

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

    def whereabouts(self, identities: Iterable[bytes]) -> dict[bytes, Whereabouts]:
        query = (
            "SELECT identity, place, deliveries, settled FROM whereabouts"
            " WHERE account = ? AND identity IN ({})"
        )
        rows = self._database.rows_in(query, identities, self._account)
        return {
            identity: (place, json.loads(deliveries), bool(settled))
            for identity, place, deliveries, settled in rows
        }

    def save_whereabouts(self, found: Iterable[tuple[bytes, Whereabouts]]) -> None:
        self._database.many(
            "INSERT INTO whereabouts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (identity, account) DO UPDATE"
            " SET place = excluded.place, deliveries = excluded.deliveries, "
            "settled = excluded.settled, touched = excluded.touched",
            [
                (identity, self._account, str(place), json.dumps(deliveries), int(settled), time.time())
                for identity, (place, deliveries, settled) in found
            ],
        )


def prune(database: Database) -> None:
    with database.transaction():
        database.rows(
            "DELETE FROM whereabouts WHERE touched < ?"
            " AND NOT EXISTS (SELECT 1 FROM copies WHERE copies.identity = whereabouts.identity)",
            time.time() - _REMEMBER_SECONDS,
        )


def health(database: Database) -> dict[str, SourceHealth]:
    return {row[0]: SourceHealth(*row) for row in database.rows("SELECT * FROM sources")}


def report(database: Database, name: str, error: str | None, *, learned: bool) -> None:
    """An error stays on record until a pass succeeds."""
    now = time.time()
    kept = ", ".join(
        f"{column} = coalesce(excluded.{column}, sources.{column})"
        for column in ("succeeded", "learned", "failed")
    )
    with database.transaction():
        database.rows(
            "INSERT INTO sources VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE"
            f" SET {kept}, error = excluded.error",
            storable(name),
            None if error else now,
            now if learned else None,
            now if error else None,
            error and storable(error),
        )
