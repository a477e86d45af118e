"""Named numbers that the store's parts keep about themselves. Write them inside a transaction."""

import secrets

from spamd.store import schema
from spamd.store.database import Database


class Counter:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name

    def read(self) -> int:
        return int(self._database.value("SELECT value FROM counters WHERE name = ?", self._name) or 0)

    def set(self, value: int) -> None:
        self._database.insert(schema.COUNTERS, [(self._name, value)], schema.COUNTERS.overwriting)

    def add(self, amount: int) -> int:
        total = self.read() + amount
        self.set(total)
        return total

    def renew(self) -> None:
        """For a version. It is random, so that a restored backup's future cannot repeat one of ours."""
        self.set(secrets.randbits(62))
