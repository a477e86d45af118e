"""The little that differs between SQLite and PostgreSQL. Driver errors become StoreError."""

import hashlib
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from spamd.errors import StoreError
from spamd.store import files

Row = tuple[Any, ...]

_BUSY_SECONDS = 10
_IN_LIST = 500
_SECRET = re.compile(r"(?<=://)([^:/@]*):[^/]*@|([?&]password=)[^&]*")


def is_postgresql(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def without_password(url: str) -> str:
    return _SECRET.sub(lambda found: f"{found[2]}***" if found[2] else f"{found[1]}:***@", url)


def connect(location: str) -> "Database":
    return _PostgreSQL(location) if is_postgresql(location) else _SQLite(location)


class Database(ABC):
    """One connection, for one thread at a time. Statements use ? for parameters."""

    name: str
    _connection: Any
    _errors: tuple[type[Exception], ...]
    _begin_write: Sequence[str]
    _begin_read: Sequence[str]
    _in_transaction = False

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        with self._translating():
            cursor = self._connection.execute(self._dialect(statement), parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def value(self, statement: str, *parameters: object) -> Any:
        found = self.rows(statement, *parameters)
        return found[0][0] if found else None

    def rows_in(self, statement: str, values: Iterable[object], *before: object) -> list[Row]:
        """For a statement that has `IN ({})`, which takes `values` after the `before` parameters."""
        listed = list(values)
        found = []
        for start in range(0, len(listed), _IN_LIST):
            chunk = listed[start : start + _IN_LIST]
            found += self.rows(statement.format(",".join("?" * len(chunk))), *before, *chunk)
        return found

    def many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            with self._translating():
                self._connection.cursor().executemany(self._dialect(statement), rows)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Writers run one at a time, so that they commit in the order of their sequence numbers."""
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            for statement in self._begin_write if write else self._begin_read:
                self.rows(statement)
            yield
            self.rows("COMMIT")
        except BaseException:
            with self._translating():
                self._connection.rollback()
            raise
        finally:
            self._in_transaction = False

    def close(self) -> None:
        self._connection.close()

    @abstractmethod
    def tables(self) -> set[str]: ...

    @abstractmethod
    def lease(self, name: str) -> bool:
        """Whether this connection has the name to itself. It keeps it until it closes or dies."""

    @abstractmethod
    def scrub(self) -> None:
        """Overwrite deleted rows on disk, as far as the database allows."""

    @abstractmethod
    def verify(self) -> None:
        """Raise StoreError if the database is damaged."""

    @abstractmethod
    def _dialect(self, statement: str) -> str: ...

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise StoreError(f"store {self.name}: {' '.join(str(error).split())}") from error


class _SQLite(Database):
    _errors = (sqlite3.Error, OSError)
    _begin_write = ("BEGIN IMMEDIATE",)
    _begin_read = ("BEGIN",)

    def __init__(self, location: str) -> None:
        self.name = location
        self._leases: dict[str, IO[bytes] | None] = {}
        with self._translating():
            if location != ":memory:":
                files.create(Path(location))
            self._connection = sqlite3.connect(
                location, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        for pragma in ("synchronous = FULL", "secure_delete = ON", "cache_size = -8000"):
            self.rows(f"PRAGMA {pragma}")
        if not self.tables():
            self.rows("PRAGMA journal_mode = WAL")

    def tables(self) -> set[str]:
        return {name for (name,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def lease(self, name: str) -> bool:
        if self._leases.get(name) is None:
            path = Path(f"{self.name}.lease-{_digest(name).hex()}")
            with self._translating():
                self._leases[name] = files.lock(path, wait=False, like=Path(self.name))
        return self._leases[name] is not None

    def scrub(self) -> None:
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def verify(self) -> None:
        if (found := self.value("PRAGMA quick_check(1)")) != "ok":
            raise StoreError(f"store {self.name} is damaged: {found}")

    def close(self) -> None:
        for lease in filter(None, self._leases.values()):
            lease.close()
        super().close()

    def _dialect(self, statement: str) -> str:
        return statement.replace("BIGINT", "INTEGER").replace("BYTEA", "BLOB")


class _PostgreSQL(Database):
    _begin_write = ("BEGIN", "SELECT pg_advisory_xact_lock(hashtext('spamd'), hashtext(current_schema()))")
    _begin_read = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)

    def __init__(self, location: str) -> None:
        self.name = without_password(location)
        self._leases: set[str] = set()
        try:
            import psycopg
        except ImportError:
            raise StoreError(
                "a PostgreSQL store needs spamd's 'postgresql' extra: pip install 'psycopg[binary]'"
            ) from None
        self._errors = (psycopg.Error,)
        with self._translating():
            self._connection = psycopg.connect(
                location, autocommit=True, connect_timeout=5, keepalives_idle=10, tcp_user_timeout=30_000
            )
        # The server must notice a dead machine, to release its leases and locks.
        for setting in (
            "tcp_keepalives_idle = 10",
            "tcp_keepalives_interval = 2",
            f"lock_timeout = '{_BUSY_SECONDS}s'",
        ):
            self.rows(f"SET {setting}")

    def tables(self) -> set[str]:
        return {
            name
            for (name,) in self.rows("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        }

    def lease(self, name: str) -> bool:
        key = int.from_bytes(_digest(name), signed=True)
        if name not in self._leases and self.value("SELECT pg_try_advisory_lock(?)", key):
            self._leases.add(name)
        return name in self._leases

    def scrub(self) -> None:
        """Autovacuum reclaims deleted rows in its own time."""

    def verify(self) -> None:
        """The server looks after its own files."""

    def _dialect(self, statement: str) -> str:
        return statement.replace("?", "%s")


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()[:8]
