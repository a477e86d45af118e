"""The model's file: its tables are mapped and not copied, yet checked, and never written through."""

from pathlib import Path

import numpy as np
import pytest

import spamd
from spamd.model.tables import Tables
from spamd.model.training import Trainer
from spamd.store.ledger import LedgerPosition
from spamd.store.snapshot import Recipe, Snapshot
from spamd.store.store import snapshot_of
from tests.support.mail import SPAM

SLOTS = 1 << 16


@pytest.fixture
def saved(tmp_path):
    trainer = Trainer(Tables(SLOTS))
    trainer.tables.rows[:] = np.random.default_rng(0).random((SLOTS, 4))
    snapshot = Snapshot(tmp_path / "store", Recipe(SLOTS, None))
    snapshot.save(trainer, LedgerPosition("ledger", 1, 0.0))
    return snapshot, trainer.tables


def is_mapped(snapshot, process="self"):
    return str(snapshot.path) in Path(f"/proc/{process}/maps").read_text()


def test_tables_are_mapped_and_changes_stay_out_of_the_file(saved):
    snapshot, tables = saved
    loaded = snapshot.load()[0].tables
    assert loaded.rows.flags.aligned and is_mapped(snapshot)
    loaded.rows[:] = 0
    assert np.array_equal(snapshot.load()[0].tables.buffer, tables.buffer)


def test_an_archive_that_was_written_without_padding_is_loaded_aligned(saved):
    snapshot, tables = saved
    with np.load(snapshot.path) as archive:
        arrays = dict(archive)
    with snapshot.path.open("wb") as file:
        np.savez(file, **arrays)
    loaded = snapshot.load()[0].tables
    assert loaded.rows.flags.aligned and np.array_equal(loaded.buffer, tables.buffer)


@pytest.mark.parametrize("offset", [26, 28, 70, 192, Tables.size(SLOTS) + 191])
def test_one_wrong_bit_is_noticed(saved, caplog, offset):
    snapshot, _ = saved
    data = bytearray(snapshot.path.read_bytes())
    data[offset] ^= 1
    snapshot.path.write_bytes(data)
    assert snapshot.load() is None
    assert "cannot be read" in caplog.text


def test_the_library_outlives_a_snapshot_that_is_overwritten(trained):
    library = spamd.Filter(trained.environment["SPAMD_CONFIG"])
    before = library.classify(SPAM)
    snapshot_of(trained.config).path.write_bytes(b"")
    assert library.classify(SPAM) == before


def test_the_daemon_keeps_no_map_that_would_outlast_an_erased_snapshot(trained):
    trained.serve().wait_for_learner()
    assert trained.children() and not trained.metrics()["spamd_refits_total"]
    assert not any(is_mapped(snapshot_of(trained.config), child) for child in trained.children())
