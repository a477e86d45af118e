"""A whole store as one portable file: gzipped JSON, a header line and then a row per line."""

import base64
import gzip
import zlib
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import IO, Any

import msgspec

from spamd.errors import StoreError
from spamd.store import schema
from spamd.store.database import Database, Row
from spamd.store.store import Store

_PAGE = 1000
_KEY_COLUMNS = {"copies": 2, "whereabouts": 2}  # how many leading columns make the key, if not one


def export(store: Store, target: IO[bytes]) -> None:
    """Consistent, even while the store is being written."""
    with store.database.transaction(write=False), gzip.GzipFile("", "wb", 1, target) as file:
        file.write(msgspec.json.encode({"spamd": "backup", "format": schema.FORMAT}) + b"\n")
        for table in schema.TABLES:
            for row in _rows(store.database, table):
                file.write(msgspec.json.encode([table, *row]) + b"\n")


def restore(store: Store, source: IO[bytes], name: str) -> None:
    """All or nothing, and only into a store that has learned nothing."""
    database = store.database
    try:
        with database.transaction(), gzip.GzipFile(fileobj=source) as file:
            if store.ledger.position().seq:
                raise StoreError(f"store {database.name} is not empty; import into a new one")
            header = msgspec.json.decode(file.readline(1000), type=dict)
            if header != {"spamd": "backup", "format": schema.FORMAT}:
                raise StoreError(
                    f"{name} is not a backup that this release can read: it starts with {header}"
                )
            for table in schema.TABLES:
                database.rows(f"DELETE FROM {table}")
            for table, lines in groupby(map(msgspec.json.decode, file), itemgetter(0)):
                columns = _columns(table)
                binary = [f"{column} BYTEA" in schema.TABLES[table] for column in columns]
                while page := list(islice(lines, _PAGE)):
                    rows = [_decoded(line[1:], binary) for line in page]
                    database.many(f"INSERT INTO {table} VALUES ({','.join('?' * len(columns))})", rows)
            schema.prepare(database)
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise StoreError(f"{name} is damaged, or is not a spamd backup: {error}") from error


def _columns(table: str) -> list[str]:
    definition = schema.TABLES[table].partition(", PRIMARY KEY (")[0].partition(", UNIQUE (")[0]
    return [column.split()[0] for column in definition.split(",")]


def _rows(database: Database, table: str) -> Iterator[Row]:
    size = _KEY_COLUMNS.get(table, 1)
    key = ", ".join(_columns(table)[:size])
    page = database.rows(f"SELECT * FROM {table} ORDER BY {key} LIMIT {_PAGE}")
    while page:
        yield from page
        after = f"({key}) > ({','.join('?' * size)})"
        page = database.rows(
            f"SELECT * FROM {table} WHERE {after} ORDER BY {key} LIMIT {_PAGE}", *page[-1][:size]
        )


def _decoded(values: list[Any], binary: list[bool]) -> list[Any]:
    return [
        base64.b64decode(value) if is_binary else value
        for value, is_binary in zip(values, binary, strict=True)
    ]
