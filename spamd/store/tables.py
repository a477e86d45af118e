"""How a table is declared. Creating, exporting and importing it all follow from the declaration."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    sql: str
    python: Any
    nullable: bool = False


INTEGER = Kind("BIGINT", int)
REAL = Kind("DOUBLE PRECISION", float)
TEXT = Kind("TEXT", str)
BYTES = Kind("BYTEA", bytes)


def optional(kind: Kind) -> Kind:
    return Kind(kind.sql, kind.python | None, nullable=True)


class Table(NamedTuple):
    name: str
    columns: Mapping[str, Kind]
    key: tuple[str, ...]
    unique: tuple[str, ...] = ()
    clustered: bool = False  # SQLite keeps its rows in the key's own index, which spares a write
    owner: str | None = None  # the column that says which user a row goes with, when one is erased

    @property
    def column_list(self) -> str:
        return ", ".join(self.columns)

    @property
    def definition(self) -> str:
        parts = [
            f"{name} {kind.sql}" if kind.nullable else f"{name} {kind.sql} NOT NULL"
            for name, kind in self.columns.items()
        ]
        parts.append(f"PRIMARY KEY ({', '.join(self.key)})")
        if self.unique:
            parts.append(f"UNIQUE ({', '.join(self.unique)})")
        layout = " WITHOUT ROWID" if self.clustered else ""
        return f"CREATE TABLE {self.name} ({', '.join(parts)}){layout}"

    @property
    def overwriting(self) -> str:
        """For an insertion: a row takes the place of the one with its key."""
        others = [f"{name} = excluded.{name}" for name in self.columns if name not in self.key]
        return f"DO UPDATE SET {', '.join(others)}"

    @property
    def stand_in(self) -> str:
        """An item of a WITH clause that reads as this table would when empty."""
        nothing = ", ".join(f"CAST(NULL AS {kind.sql})" for kind in self.columns.values())
        return f"{self.name} ({self.column_list}) AS (SELECT {nothing} WHERE 1 = 0)"
