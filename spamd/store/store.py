"""One connection to a store, and the parts that it holds. Raises StoreError."""

from pathlib import Path
from typing import Self

from spamd.config.settings import state_folder
from spamd.errors import StoreError
from spamd.store import migrating
from spamd.store.audit import Audit
from spamd.store.correspondents import Correspondents
from spamd.store.database import Database, is_postgresql
from spamd.store.held import Held
from spamd.store.journal import Journal
from spamd.store.ledger import Ledger
from spamd.store.postgresql import PostgreSQL
from spamd.store.rules import Rules
from spamd.store.set_aside import SetAside
from spamd.store.sqlite import IN_MEMORY, SQLite
from spamd.store.tallies import Tallies
from spamd.store.wire_signs import WireSigns

__all__ = ["IN_MEMORY", "Store"]


class Store:
    def __init__(self, location: str, stem: Path | None = None, *, create: bool = True) -> None:
        """The backup that an upgrade makes is named after `stem`."""
        database: Database
        if is_postgresql(location):
            database, usual_stem = PostgreSQL(location), state_folder() / "postgresql"
        else:
            database, usual_stem = SQLite(location, create=create), Path(location)
        try:
            migrating.prepare(database, stem or usual_stem, create=create)
        except StoreError:
            database.close()
            raise
        self.database = database
        self.ledger = Ledger(database)
        self.journal = Journal(database)
        self.tallies = Tallies(database)
        self.wire_signs = WireSigns(database)
        self.rules = Rules(database)
        self.held = Held(database)
        self.correspondents = Correspondents(database)
        self.set_aside = SetAside(database)
        self.audit = Audit(database)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
