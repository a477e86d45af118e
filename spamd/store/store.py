"""Opens a store, and is the way to everything in it. Raises StoreError.

A Store is one connection, for one thread at a time. Its parts share that connection, so `transaction`
can make writes to several of them atomic.
"""

import logging
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Self

from spamd.config import Config
from spamd.config.settings import state_folder
from spamd.errors import StoreError
from spamd.sandbox.shared_memory import numbers
from spamd.store import backup, erase, migrations
from spamd.store.audit import Audit
from spamd.store.correspondents import Correspondents
from spamd.store.database import IN_MEMORY, Database, PostgreSQL, SQLite, StoredCounter, is_postgresql
from spamd.store.digests import Digests
from spamd.store.extracts import WireSigns
from spamd.store.folders import Bookmarks, FolderStates, OwnMoves, SetAside, SourceHealthLog, prune_locations
from spamd.store.held import HeldMail
from spamd.store.journal import Journal
from spamd.store.ledger import LINEAGE_CHARS, Ledger, LedgerPosition
from spamd.store.mail_logins import MailLogins
from spamd.store.outgoing import OutgoingCounts
from spamd.store.rules import Rules
from spamd.store.secrets import Secrets
from spamd.store.snapshot import Recipe, Snapshot
from spamd.store.stats import Stats
from spamd.store.unread import UnreadCopies
from spamd.text import without_password

_DAILY_COUNT_SECONDS = 400 * 24 * 3600
_SWEEP_PAUSE_SECONDS = 0.01  # between transactions, so that other writers get in
_log = logging.getLogger(__name__)


class Store:
    def __init__(self, location: str, stem: Path | None = None, *, create: bool = True) -> None:
        """Open a SQLite path or a PostgreSQL URL. An upgrade names its backup after `stem`."""
        database: Database
        if is_postgresql(location):
            database, usual_stem = PostgreSQL(location), state_folder() / "postgresql"
        else:
            database, usual_stem = SQLite(location, create=create), Path(location)
        try:
            migrations.prepare(database, stem or usual_stem, create=create)
        except StoreError:
            database.close()
            raise
        self._database = database
        self.ledger = Ledger(database)
        self.journal = Journal(database)
        self.stats = Stats(database)
        self.wire_signs = WireSigns(database)
        self.rules = Rules(database)
        self.held = HeldMail(database)
        self.digests = Digests(database)
        self.correspondents = Correspondents(database)
        self.own_moves = OwnMoves(database)
        self.unread = UnreadCopies(database)
        self.bookmarks = Bookmarks(database)
        self.source_health = SourceHealthLog(database)
        self.set_aside = SetAside(database)
        self.outgoing = OutgoingCounts(database)
        self.audit = Audit(database)
        self.secrets = Secrets(database)
        self.mail_logins = MailLogins(database)
        self.unfinished_erasures = StoredCounter(database, "unfinished erasures")
        self.imported_over = StoredCounter(database, "imported over")  # the lineage before `spamd import`

    def folder_state(self, account: str, owner: str | None = None) -> FolderStates:
        """Return the state of one account's folders. Name its owner if you will add folders."""
        return FolderStates(self._database, account, owner)

    def transaction(self, *, write: bool = True) -> AbstractContextManager[None]:
        """Open a transaction, or join the one that is open. Writers run one at a time."""
        return self._database.transaction(write=write)

    def lease(self, name: str) -> bool:
        """Try to take a named lock, and return whether we hold it. It lasts until this Store is closed."""
        return self._database.lease(name)

    def expect_many_writes(self) -> None:
        """Tune this connection for writing in bulk."""
        self._database.expect_many_writes()

    def skip_syncing(self) -> None:
        """Stop commits from waiting for the disk. A power cut may then undo the last ones, each whole."""
        self._database.skip_syncing()

    def verify(self) -> None:
        """Raise StoreError if the database is damaged."""
        self._database.verify()

    def export(self, target: IO[bytes]) -> None:
        backup.export(self._database, target)

    def restore(self, source: IO[bytes], name: str) -> None:
        """Import a backup. `name` is what an error calls it."""
        backup.restore(self._database, source, name)

    def namesakes(self, local_part: str) -> set[str]:
        """Return the stored users that have this local part, with any domain or none."""
        return erase.namesakes(self._database, local_part)

    def erase_users(self, users: Sequence[str], by_id_source: str, delimiters: str) -> erase.Erased:
        """Delete these users' rows. Call `rewrite` afterwards to clear them from the disk."""
        return erase.erase_users(self._database, users, by_id_source, delimiters)

    def scrub(self) -> None:
        """Overwrite deleted rows on disk, as far as that is cheap."""
        self._database.scrub()

    def rewrite(self) -> None:
        """Write the database's files anew, so that nothing deleted is left in them. Writers wait."""
        self._database.rewrite()

    def prune_folder_state(self) -> None:
        prune_locations(self._database)

    def sweep(self, config: Config, seconds: float = 2) -> bool:
        """Expire held mail, and prune what judged mail leaves. It writes nothing if nothing is due.

        Return False if the time ran out first; call it again soon.
        """
        deadline = time.monotonic() + seconds
        for _ in self._sweep_steps(config):
            if time.monotonic() > deadline:
                return False
            time.sleep(_SWEEP_PAUSE_SECONDS)
        return True

    def _sweep_steps(self, config: Config) -> Iterator[object]:
        for ids in self.held.expire():
            _log.info("held mail has expired and is deleted: %s", " ".join(ids))
            yield ids
        now = time.time()
        if config.journal is None:
            yield from self.journal.prune(older_than=now, max_size=0)
        else:
            yield from self.journal.prune(now - config.journal.keep, config.journal.max_size)
        yield from self.wire_signs.prune()
        yield from self.unread.prune()
        self.stats.prune(now - _DAILY_COUNT_SECONDS)
        self.correspondents.prune()
        self.outgoing.prune()
        self.digests.prune(config.digest.every if config.digest else 0)
        self.audit.prune()

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _StoreInUse:
    """Which store a daemon works on. All its processes share this, and it outlives any of them."""

    def __init__(self, config: Config) -> None:
        self._lineage = numbers(1)  # 0 until the store has been opened
        self._existed_at_start = store_exists(config)

    def may_create(self, config: Config) -> bool:
        return not self._lineage[0] and (store_exists(config) or not self._existed_at_start)

    def has(self, position: LedgerPosition) -> bool:
        return self._lineage[0] in (0, lineage_of(position))

    def admit(self, store: Store, name: str) -> None:
        position = store.ledger.position()
        if not self.has(position) and store.imported_over.read() != self._lineage[0]:
            raise StoreError(
                f"store {name} was replaced by another; put the first back, or restart the daemon to use this"
            )
        self._lineage[0] = lineage_of(position)


_in_use: _StoreInUse | None = None


def keep_to_one_store(config: Config) -> None:
    """Make this process, and those that it forks, refuse any store but the first that one of them opens.

    What a daemon held in a stand-in would be lost when the real store is put back.
    """
    global _in_use
    _in_use = _StoreInUse(config)


def is_of_store_in_use(position: LedgerPosition) -> bool:
    return _in_use is None or _in_use.has(position)


def lineage_of(position: LedgerPosition) -> int:
    """Return a number above 0 that a store shares only with its backups and copies."""
    return 1 + zlib.crc32(position.ledger[:LINEAGE_CHARS].encode())


def open_store(config: Config, *, create: bool = True) -> Store:
    """Open the configured store, refusing a file that was truncated to nothing."""
    create = create and (_in_use is None or _in_use.may_create(config))
    path = Path(config.store)
    if path.is_file() and not path.stat().st_size and snapshot_of(config).path.exists():
        raise StoreError(
            f"store {path} is empty, but has a model beside it; restore a backup, or delete it to start anew"
        )
    if create and not store_exists(config) and snapshot_of(config).path.exists():
        _log.warning("store %s is missing, though a model of it is left; starting an empty one", path)
    store = Store(config.store, config.state_stem, create=create)
    try:
        if _in_use:
            _in_use.admit(store, without_password(config.store))
    except StoreError:
        store.close()
        raise
    return store


def existing_store(config: Config) -> Store:
    """Open the configured store, or an empty one in memory if there is none, so that no file is made."""
    is_expected = _in_use is not None and not _in_use.may_create(config)
    return open_store(config) if is_expected or store_exists(config) else Store(IN_MEMORY)


def store_exists(config: Config) -> bool:
    return config.is_shared_store or Path(config.store).exists()


def snapshot_of(config: Config) -> Snapshot:
    return Snapshot(config.state_stem, Recipe(config.model.slots, config.authserv_id))
