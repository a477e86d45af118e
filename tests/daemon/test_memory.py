"""What keeps the daemon's memory level. The soak test measures the level itself."""

import os
import re
import time
from pathlib import Path

from benchmarks.speed import meters
from spamd.daemon.context import Context
from spamd.daemon.learner import ModelFollower
from spamd.sandbox.process import Sandbox
from spamd.store.ledger import Selection
from spamd.store.snapshot import Snapshot
from spamd.store.store import open_store
from tests.support.waiting import eventually

ARENA_BYTES = 64 * 1024 * 1024


def thread_arenas(pid):
    """glibc reserves an aligned block for each, and makes only the part in use accessible."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    reserved_ends = [int(end, 16) for end in re.findall(r"(?m)^\w+-(\w+) ---p 0+ 00:00 0 *$", maps)]
    starts = {int(start, 16) for start in re.findall(r"(?m)^(\w+)-\w+ rw-p", maps)}
    return sum(end % ARENA_BYTES == 0 and end - ARENA_BYTES in starts for end in reserved_ends)


def test_the_learners_threads_share_their_freed_memory(trained):
    trained.configure(recall={"automatic": True, "doveadm": "off"}).serve(forked=False)
    trained.wait(lambda: trained.metrics()["spamd_second_look_sweeps_total"])
    learner, *_, worker = trained.children()
    assert len(list(Path(f"/proc/{learner}/task").iterdir())) > 1
    assert thread_arenas(learner) == 0
    trained.wait(lambda: thread_arenas(worker) > 0)  # so arenas are found where they exist


def test_a_sandbox_keeps_no_copy_of_what_its_parent_has_freed():
    blocks = [b"x" * 50_000 for _ in range(2000)]
    blocks = blocks[99::100]  # these few keep the heap from shrinking
    sandbox = Sandbox(lambda jobs: [meters.heap_megabytes(os.getpid()) for _ in jobs])
    try:
        [in_sandbox] = sandbox.run([None], seconds=2)
    finally:
        sandbox.close()
    assert in_sandbox < meters.heap_megabytes(os.getpid()) - 50


def test_the_learner_does_not_load_the_snapshot_that_its_refit_is_saving(trained, monkeypatch):
    context = Context(trained.config, None, processes=1)
    follower, loaded = ModelFollower(context), []
    save, load = Snapshot.save, Snapshot.load

    def save_and_be_slow_to_return(snapshot, *model):
        edition = save(snapshot, *model)
        time.sleep(0.5)
        return edition

    def load_and_note(snapshot):
        loaded.append(snapshot.edition())
        return load(snapshot)

    monkeypatch.setattr(Snapshot, "save", save_and_be_slow_to_return)
    monkeypatch.setattr(Snapshot, "load", load_and_note)
    with open_store(trained.config) as store:
        _, (first, *_) = store.ledger.taught_messages()
        store.ledger.forget(Selection([first.identity]))  # forgetting starts a refit

        def step():
            follower.take_up_snapshot(store)
            follower.follow(store)
            return context.counters.total("refits")

        eventually(step)
    assert len(loaded) == 1  # at the start
