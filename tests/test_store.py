"""The ledger and the model that follows it, on both databases."""

import io
import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from corpora import synthetic
from spamd.config import Config
from spamd.config.settings import Model
from spamd.errors import StoreError
from spamd.learning import follower
from spamd.model.lessons import Authority
from spamd.store import backup, schema
from spamd.store import ledger as ledger_module
from spamd.store.ledger import Ledger, Outcome, Selection
from tests.support import mail
from tests.support.models import teachings
from tests.support.site import COMMAND

CONFIG = Config(model=Model(slots=1 << 16))
BASE = list(synthetic.stream(60))
NOTE = mail.message("quixotic zeppelin")


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return (
        str(tmp_path / "spamd.db")
        if request.param == "sqlite"
        else request.getfixturevalue("postgresql").database()
    )


@pytest.fixture
def ledger(location):
    with Ledger(location) as ledger:
        yield ledger


def teach(ledger, spam, owner="", authority=Authority.TRAINING, raw=NOTE, source="test"):
    return ledger.teach(teachings([(spam, raw)], owner, authority, source))[0]


def counts_of(fitted):
    tables = fitted.trainer.tables
    return np.concatenate(
        [
            array.ravel()
            for array in (tables.rows[:, :2], tables.containing, tables.occurrences, tables.messages)
        ]
    )


def test_learning_twice_changes_nothing(ledger):
    assert teach(ledger, True) == Outcome.LEARNED
    position = ledger.position()
    assert teach(ledger, True, raw=b"Return-Path: <a@b>\n" + NOTE.replace(b"\r", b"")) == Outcome.KNOWN
    assert (ledger.position(), ledger.counts()) == (position, (0, 1))


def test_relabelling_equals_learning_only_the_new_label(ledger):
    ledger.teach(teachings([*BASE, (True, NOTE)]))
    before = follower.refit(ledger, CONFIG)
    assert teach(ledger, False) == Outcome.RELABELLED
    with Ledger(":memory:") as other:
        other.teach(teachings([*BASE, (False, NOTE)]))
        assert np.array_equal(
            counts_of(follower.catch_up(ledger, CONFIG, before)), counts_of(follower.refit(other, CONFIG))
        )


def test_forgetting_leaves_no_trace(ledger):
    ledger.teach(teachings(BASE))
    before = follower.refit(ledger, CONFIG).trainer.tables.buffer
    teach(ledger, True, "ann", Authority.CORRECTION)
    following = follower.refit(ledger, CONFIG)
    assert ledger.forget(Selection([teachings([(True, NOTE)])[0].identity])) == 1
    assert follower.catch_up(ledger, CONFIG, following).trainer.refit_due
    assert np.array_equal(follower.refit(ledger, CONFIG).trainer.tables.buffer, before)
    assert ledger.database.value("SELECT count(*) FROM extracts") == len(BASE)


def test_corrections_outrank_inferences_and_undo_uncovers_them(ledger):
    teach(ledger, False, "ann", Authority.INFERENCE, source="/mail/ann")
    teach(ledger, True, "ann", Authority.CORRECTION, source="/mail/ann/.Junk")
    assert teach(ledger, False, "ann", Authority.INFERENCE) == Outcome.KNOWN
    teach(ledger, False, "bob", Authority.INFERENCE, source="/mail/anna")
    assert ledger.counts() == (0, 1)
    started = time.time()
    teach(ledger, False, "bob", Authority.CORRECTION)
    assert (ledger.counts(), ledger.corrections_since(0)) == ((1, 0), (1, 1))
    for selection, counts in [
        (Selection(owner="bob", since=started), (0, 1)),
        (Selection(source="/mail/ann/"), (1, 0)),
        (Selection(until=started), (0, 0)),
    ]:
        assert ledger.forget(selection) == 1
        assert ledger.counts() == counts


def test_bounds_drop_old_inferences_first(ledger):
    ledger.teach(teachings(BASE[:10]))
    for pair in BASE[10:20]:
        ledger.teach(teachings([pair], authority=Authority.INFERENCE))
    assert ledger.overflow(20, None) == []
    assert ledger.overflow(17, None) == [(11, False), (12, False), (13, False)]
    assert len(ledger.overflow(20, 1e-6)) == 20
    ledger.expire([message for message, _ in ledger.overflow(9, None)])
    assert [lesson.message for lesson in ledger.lessons()[1]] == list(range(2, 11))


def test_a_follower_behind_compaction_or_of_another_history_rebuilds(ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "_TOMBSTONES", 4)
    ledger.teach(teachings(BASE[:1]))
    early = ledger.position()
    ledger.teach(teachings(BASE, "ann"))
    assert len(ledger.changes(early, 1000).lessons) == len(BASE)
    assert (
        ledger.changes(early._replace(time=1.0), 10)
        is ledger.changes(early._replace(ledger="other"), 10)
        is None
    )
    ledger.forget(Selection(owner="ann"))
    assert ledger.changes(early, 10) is None
    assert ledger.changes(ledger.position(), 10).lessons == []


def test_a_follower_misses_nothing_from_racing_writers(ledger, location):
    def write(seed):
        with Ledger(location) as own:
            for teaching in teachings(synthetic.stream(40, seed)):
                with own.database.transaction():
                    own.teach([teaching])
                    time.sleep(seed / 1000)  # so that a later writer would commit first, if it could

    position, seen = ledger.position(), set()
    writers = [threading.Thread(target=write, args=(seed,)) for seed in (0, 1, 3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers) or position != ledger.position():
        position, lessons, *_ = ledger.changes(position, 7)
        seen.update(lesson.identity for lesson in lessons)
    assert len(seen) == 120


def test_a_lease_has_one_holder(ledger, location):
    with Ledger(location) as other:
        assert other.database.lease("a")
        assert (ledger.database.lease("a"), ledger.database.lease("b")) == (False, True)
    time.sleep(0.2)
    assert ledger.database.lease("a")


def contents(ledger):
    return {
        table: sorted(ledger.database.rows(f"SELECT * FROM {table}"), key=repr) for table in schema.TABLES
    }


def test_format_1_opens_whole_and_moves_between_databases(ledger):
    """The fixture was written by the release that introduced the format. Never write it again."""
    stored = (mail.ROOT / "tests/stores/format-1.backup").read_bytes()
    with pytest.raises(StoreError, match="damaged"):
        backup.restore(ledger, io.BytesIO(stored[:-200]), "cut")
    assert ledger.counts() == (0, 0)
    backup.restore(ledger, io.BytesIO(stored), "whole")
    assert follower.refit(ledger, CONFIG).trainer.tables.messages.tolist() == [13, 13]
    assert all(contents(ledger).values())
    backup.export(ledger, exported := io.BytesIO())
    with Ledger(":memory:") as copy:
        backup.restore(copy, io.BytesIO(exported.getvalue()), "again")
        assert contents(copy) == contents(ledger)
    with pytest.raises(StoreError, match="not empty"):
        backup.restore(ledger, io.BytesIO(stored), "twice")


def test_a_format_1_file_opens(site):
    site.store.parent.mkdir()
    site.store.write_bytes(
        subprocess.check_output(["gzip", "-dc", mail.ROOT / "tests/stores/format-1.db.gz"])
    )
    assert site.counts() == (13, 13)
    assert site.verdicts([mail.HAM, mail.SPAM]) == ["ham", "spam"]


def test_a_newer_store_is_refused_untouched(ledger, location):
    ledger.database.rows("UPDATE ledger SET format = 99")
    before = contents(ledger)
    with pytest.raises(StoreError, match="newer release"):
        Ledger(location)
    assert contents(ledger) == before


@pytest.mark.parametrize("waits_for", ["spamd.db-wal", ".spamd.db.model-*"])
def test_kill_9_leaves_all_that_was_acknowledged(trained, waits_for):
    trained.configure(model={"slots": 1 << 22})  # a snapshot that takes a while to write
    more = trained.mbox(mail.hams(600, seed=8))
    process = subprocess.Popen([*COMMAND, "train", "--ham", more], env=trained.environment)
    while process.poll() is None and not any(trained.store.parent.glob(waits_for)):
        time.sleep(0.001)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert trained.counts() >= (60, 60)
    assert trained.verdicts([mail.SPAM]) == ["spam"]
    trained.run("train", "--ham", more)
    assert trained.counts() == (660, 60)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_private_files_that_the_daemon_can_open(site):
    os.chown(site.path, 4321, 4321)
    site.train([mail.HAM])
    site.run("forget", "--since", "1h")
    for path in [site.store.parent, *site.store.parent.iterdir()]:
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (4321, 0), path
