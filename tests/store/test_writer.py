"""The thread that writes the journal."""

from functools import partial

import pytest

from spamd.admin import access
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.store import writer
from spamd.store.journal import Search
from spamd.store.store import Store
from spamd.store.writer import JournalWriter
from tests.support.passing import entry
from tests.support.waiting import eventually

pytest_plugins = ["tests.support.stores"]


def found(store):
    return [each.id for each in store.journal.search(Search(), 100).entries]


def test_the_writer_waits_out_a_missing_store_within_its_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_WAITING_BYTES", 20_000)
    monkeypatch.setattr(writer, "_RETRY_SECONDS", 0.01)
    path = str(tmp_path / "spamd.db")
    writing = JournalWriter(partial(Store, path, create=False))
    entries = [entry() for _ in range(30)]
    for each in entries:
        writing.add(each, ["spf-pass"])
    eventually(lambda: "missing" in writing.trouble)
    assert 0 < writing.dropped < 30
    with Store(path) as store:
        eventually(lambda: writing.trouble is None)
        writing.close(seconds=600)
        assert found(store)[::-1] == [each.id for each in entries[: 30 - writing.dropped]]
        assert store.wire_signs.of([entries[0].identity]) == {entries[0].identity: ("spf-pass",)}


def test_with_the_journal_off_mail_is_only_counted(store, location):
    writing = JournalWriter(partial(Store, location), keeps_entries=False)
    writing.add(entry(verdict="spam"))
    writing.add(entry(verdict="own", to=["friend@elsewhere.example"]))
    writing.close(seconds=600)
    assert [count.domain for count in store.stats.verdicts()] == ["example.org"]
    assert (found(store), store.stats.scores()) == ([], {0.995: 1})
    with pytest.raises(SpamdError, match="journal is off"):
        access.get_entry(store, Config(journal=None), "AB12")
