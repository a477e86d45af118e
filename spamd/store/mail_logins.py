"""When each user first logged in with their mail password. Raises StoreError.

A session rests on that time. So erasing a user ends their sessions on every machine, and nobody else's.
"""

import time

from spamd.store import schema
from spamd.store.database import Database


class MailLogins:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, user: str) -> None:
        if self.first_time(user) is None:
            with self._database.transaction():
                self._database.insert(schema.MAIL_LOGINS, [(user, time.time())], "DO NOTHING")

    def first_time(self, user: str) -> float | None:
        found: float | None = self._database.value("SELECT time FROM mail_logins WHERE owner = ?", user)
        return found
