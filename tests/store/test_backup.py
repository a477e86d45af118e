"""Every released backup imports whole, and a damaged one imports nothing."""

import gzip
import io
import json

import pytest

from spamd.admin import changes, strictness
from spamd.config import Config
from spamd.config.settings import Model
from spamd.errors import StoreError
from spamd.policy.strictness import Strictness
from spamd.store import schema
from spamd.store.correspondents import Cursor
from spamd.store.store import Store
from spamd.training import follower
from tests.stores import make_format_3
from tests.support.passing import FIXTURES, contents, exported, hold, restore

pytest_plugins = ["tests.support.stores"]

FORMAT_1_BACKUP = (FIXTURES / "format-1-site.backup").read_bytes()
CONFIG = Config(model=Model(slots=1 << 16))


def rows_of(data, tables):
    rows = [json.loads(line) for line in gzip.decompress(data).splitlines()[1:]]
    return sorted((row[: 1 + len(tables[row[0]].columns)] for row in rows if row[0] in tables), key=repr)


@pytest.mark.parametrize("saved", [bytes, gzip.decompress])
def test_a_format_1_backup_imports_whole_gunzipped_or_not(store, saved):
    restore(store, saved(FORMAT_1_BACKUP))
    tables = {table.name: table for table in schema.tables_of(1) if table.name != "ledger"}
    assert rows_of(exported(store), tables) == rows_of(FORMAT_1_BACKUP, tables) != []


def test_a_backup_that_is_cut_at_a_line_imports_nothing(store):
    lines = gzip.decompress((FIXTURES / "format-2.backup").read_bytes()).splitlines(keepends=True)
    before = contents(store)
    for kept in (1, 5, len(lines) - 1):
        with pytest.raises(StoreError, match="cut short"):
            restore(store, b"".join(lines[:kept]))
    with pytest.raises(StoreError, match="is a SQLite database"):
        restore(store, gzip.decompress((FIXTURES / "format-2.db.gz").read_bytes()))
    assert contents(store) == before


@pytest.mark.parametrize("format", [2, 3])
def test_a_later_format_opens_whole(store, tmp_path, format):
    path = tmp_path / "fixture.db"
    path.write_bytes(gzip.decompress((FIXTURES / f"format-{format}.db.gz").read_bytes()))
    restore(store, (FIXTURES / f"format-{format}.backup").read_bytes())
    with Store(str(path)) as fixture:
        fixture.ledger.check_writable()  # which upgrades it
        assert fixture._database.tables() == store._database.tables()
        assert contents(fixture, format) == contents(store, format)
    assert [name for name, rows in contents(store, format).items() if not rows] == []
    held = store.held.get(make_format_3.HELD_ID)
    assert b"".join(store.held.chunks(held)) == make_format_3.HELD_BYTES
    assert held.recipient_commands == [b"RCPT TO:<ann@example.org>", b"RCPT TO:<bob@example.com>"]
    assert store.journal.get(make_format_3.PASSED_ID).subject == make_format_3.SUBJECT
    assert [rule.sender for rule in store.rules.all()[:2]] == ["friend@example.net", "pest.example"]
    assert store.correspondents.since(Cursor()).keys == [2**64 - 1]


def test_format_3_keeps_logins_roles_and_changes_that_can_still_be_undone(store):
    restore(store, (FIXTURES / "format-3.backup").read_bytes())
    user = make_format_3.USER
    assert store.journal.get(make_format_3.OWN_ID).login == user
    assert strictness.of_user(store, user) == Strictness.CAREFUL
    *earlier, rule = store.rules.all()
    assert (rule.subject, rule.action, rule.role) == ("invoice", "hold", "domain admin")
    for change in store.audit.latest(2):
        changes.undo(changes.Undoing(store, Config(), None, "root"), change.seq)
    assert (strictness.of_user(store, user), store.rules.all()) == (Strictness.NORMAL, earlier)


def test_an_import_never_overwrites_held_mail(store):
    hold(store)
    with pytest.raises(StoreError, match="not empty"):
        restore(store, (FIXTURES / "format-2.backup").read_bytes())
    assert store.held.count() == 1


def test_format_1_opens_whole_and_moves_between_databases(store):
    """The fixture was written by the release that introduced the format. Never write it again."""
    stored = (FIXTURES / "format-1.backup").read_bytes()
    with pytest.raises(StoreError, match="damaged"):
        store.restore(io.BytesIO(stored[:-200]), "cut")
    assert store.ledger.counts() == (0, 0)
    store.restore(io.BytesIO(stored), "whole")
    assert follower.refit(store, CONFIG).trainer.tables.messages.tolist() == [13, 13]
    assert all(contents(store, 1).values())
    store.export(file := io.BytesIO())
    with Store(":memory:") as copy:
        copy.restore(io.BytesIO(file.getvalue()), "again")
        assert contents(copy, 1) == contents(store, 1)
    with pytest.raises(StoreError, match="not empty"):
        store.restore(io.BytesIO(stored), "twice")
