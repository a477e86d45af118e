"""Writes the format 3 fixtures, with a row in every table: python -m tests.stores.make_format_3

They hold all that the format 2 fixtures do. Once the format is released they are never written again.
"""

import gzip
import tempfile
from pathlib import Path

from spamd.admin import rules, strictness
from spamd.admin.access import Viewer
from spamd.config import Config
from spamd.policy.strictness import Strictness
from spamd.store import schema
from spamd.store.store import Store
from tests.support import mail
from tests.support.passing import FIXTURES, entry, record, restore

# In the fixtures since format 2.
HELD_ID, PASSED_ID = "0000000000A1", "0000000000B2"
HELD_BYTES = mail.message(".\nFrom here\né " * 6000, "Held")
SUBJECT = "Grüße aus 東京"
# Since format 3.
OWN_ID, USER = "0000000000C3", "ann@example.org"

_PLAIN_VALUES = {"BIGINT": 1, "DOUBLE PRECISION": 1.5, "TEXT": "ann@example.org", "BYTEA": b"\0\xff"}


def fill(store):
    restore(store, (FIXTURES / "format-2.backup").read_bytes())
    record(store, entry(id=OWN_ID, login=USER))
    admin = Viewer.domain_admin(["example.com"])
    terms = {"subject": "invoice", "action": "hold", "domain": "example.com"}
    rules.add(store, Config(), "block", "pest.example", by="bob", viewer=admin, **terms)
    strictness.save(store, Viewer.user(USER), Strictness.CAREFUL, by=USER)
    for table in schema.tables_of(3):
        if not store._database.value(f"SELECT count(*) FROM {table.name}"):
            store._database.insert(table, [[_PLAIN_VALUES[column.sql] for column in table.columns.values()]])


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "spamd.db"
        with Store(str(path)) as store, (FIXTURES / "format-3.backup").open("wb") as file:
            fill(store)
            store.export(file)
        (FIXTURES / "format-3.db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
