"""Random keys that all the machines of a site share. Raises StoreError."""

import os

from spamd.store import schema
from spamd.store.database import Database

KEY_BYTES = 32


class Secrets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def key(self, name: str) -> bytes:
        """Return the key of this name. The first caller makes it."""
        if not self.existing_key(name):
            with self._database.transaction():
                self._database.insert(schema.SECRETS, [(name, os.urandom(KEY_BYTES))], "DO NOTHING")
        return self.existing_key(name)

    def existing_key(self, name: str) -> bytes:
        """Return the key of this name, which is empty if nobody has made it."""
        return bytes(self._database.value("SELECT value FROM secrets WHERE name = ?", name) or b"")
