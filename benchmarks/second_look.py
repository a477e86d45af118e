"""What a sweep costs as the journal, the unread mail and the reports grow: python -m benchmarks.second_look

No account is reached, so these are the times of the store and of judging.
"""

import logging
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks import sweeper as in_memory
from benchmarks.featurized import public, salted
from benchmarks.journal import entries
from benchmarks.speed import meters
from benchmarks.taught import by_label, taught_by, trained_on
from spamd.admin.sweep import Sweeper
from spamd.admin.unread_mover import UnreadMover
from spamd.mailboxes.recall import identity_pool
from spamd.model.lessons import LabelSource
from spamd.model_state import FixedModelState
from spamd.policy.second_look import Reports
from spamd.store.journal import Search
from spamd.store.store import open_store
from spamd.store.unread import UNREAD_SECONDS
from spamd.training.follower import current_tables
from spamd.training.teaching import chunks
from tests.support import mail, passing
from tests.support.site import Site

SIZES = [(20_000, 500), (200_000, 500), (20_000, 5_000)]  # entries of 30 days that are read, and unread ones
LEARNED, DISTINCT, TRIES = 500, 500, 3
REPORTS = (200, 2_000, 20_000)
MARKS_PER_USER = 4
KNOWN_SPAM, UNREAD_SPAM = 15, 30


def timed(sweeper, store):
    started = meters.own_seconds()
    judged = sweeper.sweep(store, lambda: False).judged
    return meters.own_seconds() - started, judged


def measure(site, samples, read, unread):
    config = site.config
    with open_store(config) as store, identity_pool() as pool:
        for batch in chunks(entries(read), lambda _: 0):
            store.journal.add(batch)
        recent, _ = store.journal.search(Search(since=time.time() - UNREAD_SECONDS), read)
        with store.transaction():
            for entry in recent:
                for outcome in entry.outcomes:
                    store.unread.note_handled(outcome.user, [entry.identity])
        store.journal.add(
            [
                replace(entry, id=f"F{number:011X}", time=time.time() - 3600 - number)
                for number, entry in enumerate(islice(cycle(samples), unread))
            ]
        )
        mover = UnreadMover(config, pool, lambda: False, lambda: None)
        sweeper = Sweeper(config, FixedModelState(config, current_tables(config)), mover, dry_run=False)
        first, _ = timed(sweeper, store)
        later, judged = min(timed(sweeper, store) for _ in range(TRIES))
    print(f"| {read + unread:,} | {judged:,} | {first:.2f} s | {later:.2f} s |")


def measure_guard(reports):
    """Time the guard on spam that was missed, after users have marked so many other messages as spam."""
    ham, spam = by_label(public("spamassassin"))
    known, unread, others = spam[:KNOWN_SPAM], spam[-UNREAD_SPAM:], spam[KNOWN_SPAM:-UNREAD_SPAM]
    taught = trained_on(ham[:LEARNED] + known)
    marked = [salted([example], draw)[0] for draw, example in enumerate(islice(cycle(others), reports), 1)]
    sweeper = in_memory.Sweeper(taught.model, {each.identity: each.features for each in marked}.get)
    sweeper.deliver(unread, "reader@example.org", now=0)
    for start in range(0, reports, MARKS_PER_USER):
        marks = marked[start : start + MARKS_PER_USER]
        lessons = taught_by(f"user{start}@example.org", marks, LabelSource.CORRECTION)
        taught.teach(lessons)
        sweeper.hear([teaching for teaching, _ in lessons], now=1)
    seconds, backing = [], Reports.backing

    def timed_backing(*arguments, **options):
        started = time.process_time()
        reason = backing(*arguments, **options)
        seconds.append(time.process_time() - started)
        return reason

    with patch.object(Reports, "backing", timed_backing):
        sweeper.sweep(1, lambda key: True)
    print(f"{reports:,} reports: the guard takes {1000 * median(seconds):.0f} ms for each of {len(seconds)}")


def main():
    logging.disable(logging.WARNING)  # of the accounts that cannot be reached
    stream = mail.public_stream("spamassassin")[-LEARNED - DISTINCT :]
    learned = [[raw for is_spam, raw in stream[:LEARNED] if is_spam == label] for label in (False, True)]
    samples = [passing.entry(raw) for _, raw in stream[LEARNED:]]
    print("| Entries in the journal | Unread | First sweep | Later sweeps |\n|---|---|---|---|")
    for read, unread in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            site = Site(Path(folder), recall={"automatic": True, "doveadm": "off"})
            site.train(*learned)
            measure(site, samples, read, unread)
    for reports in REPORTS:
        measure_guard(reports)


if __name__ == "__main__":
    main()
