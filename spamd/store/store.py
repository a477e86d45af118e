"""One connection to a store, and the parts that it holds. Raises StoreError."""

from typing import Self

from spamd.errors import StoreError
from spamd.store import schema
from spamd.store.database import connect
from spamd.store.ledger import Ledger

IN_MEMORY = ":memory:"


class Store:
    def __init__(self, location: str) -> None:
        self.database = connect(location)
        try:
            schema.prepare(self.database)
        except StoreError:
            self.close()
            raise
        self.ledger = Ledger(self.database)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
