"""The store's tables, format version 1. docs/store.md describes them."""

import uuid

from spamd.errors import StoreError
from spamd.store.database import Database

FORMAT = 1

TABLES = {
    "ledger": "format BIGINT NOT NULL, id TEXT NOT NULL, head BIGINT NOT NULL, compacted BIGINT NOT NULL",
    "messages": """
        id BIGINT PRIMARY KEY, identity BYTEA NOT NULL UNIQUE,
        spam BIGINT NOT NULL, deliberate BIGINT NOT NULL, taught DOUBLE PRECISION NOT NULL""",
    "extracts": "message BIGINT PRIMARY KEY, data BYTEA NOT NULL",
    "events": """
        seq BIGINT PRIMARY KEY, time DOUBLE PRECISION NOT NULL, action TEXT NOT NULL,
        message BIGINT NOT NULL, owner TEXT NOT NULL, spam BIGINT NOT NULL, authority BIGINT NOT NULL,
        source TEXT NOT NULL, reason TEXT NOT NULL, standing BIGINT NOT NULL""",
    "sources": """
        name TEXT PRIMARY KEY,
        succeeded DOUBLE PRECISION, learned DOUBLE PRECISION, failed DOUBLE PRECISION, error TEXT""",
    "folders": """
        id BIGINT PRIMARY KEY, account TEXT NOT NULL, name TEXT NOT NULL,
        stamp TEXT, waiting DOUBLE PRECISION, UNIQUE (account, name)""",
    "copies": """
        folder BIGINT NOT NULL, name TEXT NOT NULL, identity BYTEA NOT NULL, flags TEXT NOT NULL,
        waiting DOUBLE PRECISION, gone DOUBLE PRECISION, PRIMARY KEY (folder, name)""",
    "whereabouts": """
        identity BYTEA NOT NULL, account TEXT NOT NULL, place TEXT NOT NULL, deliveries TEXT NOT NULL,
        settled BIGINT NOT NULL, touched DOUBLE PRECISION NOT NULL, PRIMARY KEY (identity, account)""",
}
_INDEXES = {
    "events_by_message": "events (message)",
    "events_withdrawn": "events (seq) WHERE standing = 0",
    "messages_by_worth": "messages (deliberate, taught)",
    "copies_by_identity": "copies (identity)",
}


def prepare(database: Database) -> None:
    """Create the tables in an empty database; refuse, untouched, one that we can't read."""
    if "ledger" not in database.tables():
        with database.transaction():
            _create(database)
    found = database.value("SELECT format FROM ledger")
    if found != FORMAT:
        raise StoreError(
            f"store {database.name} has format {found}, from a newer release; "
            f"this spamd reads format {FORMAT}"
        )


def _create(database: Database) -> None:
    existing = database.tables()
    if "ledger" in existing:  # another process was first
        return
    if existing:
        raise StoreError(
            f"store {database.name} is some other program's database, or has lost its ledger table"
        )
    for name, columns in TABLES.items():
        database.rows(f"CREATE TABLE {name} ({columns})")
    for name, columns in _INDEXES.items():
        database.rows(f"CREATE INDEX {name} ON {columns}")
    database.rows("INSERT INTO ledger VALUES (?, ?, 0, 0)", FORMAT, uuid.uuid4().hex)
