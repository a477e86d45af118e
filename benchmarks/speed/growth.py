"""Learning at a larger site: many accounts, many corrections, several daemons."""

import os
import threading
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks import load
from benchmarks.speed import meters
from benchmarks.speed.workload import DEFAULT_MODEL, distinct, jobs, relaying, serving, stream, write_mboxes
from spamd import Filter
from spamd.mailboxes import maildir
from spamd.mailboxes.background import look
from spamd.mailboxes.sources import feeds
from spamd.store.opening import open_store
from tests.support import mail
from tests.support.servers import PostgreSQL
from tests.support.site import COMMAND, Site

MOVED_AT_ONCE = 5000
RELAYED_PER_SECOND = 200  # meanwhile
LEARNED_SPAM = 'spamd_learned_messages{label="spam"}'


def accounts(folder, sizes):
    first_passes = []
    for users in (10, 100):
        site = _site_with_accounts(folder / f"accounts{users}", users, sizes.per_account)
        with open_store(site.config) as store:
            first_passes.append(_seconds_of_pass(site, store))
            with patch.object(maildir, "read_message", wraps=maildir.read_message) as reading:
                again = _seconds_of_pass(site, store)
        rebuild = meters.timed([*COMMAND, "rebuild"], site.environment).seconds
        print(
            f"{users} accounts of {sizes.per_account:,}: first pass {first_passes[-1]:.1f} s; "
            f"with nothing new {again:.3f} s, {reading.call_count} opened; rebuild {rebuild:.1f} s"
        )
    print(f"ten times the accounts: {first_passes[1] / first_passes[0]:.1f}x the time")
    with load.sink() as sink, relaying(site, sink):
        _corrections(site)


def _site_with_accounts(path, users, messages_each):
    learn = {"interval": 60, "grace": 0, "sources": [{"maildir": "mail/*"}]}
    site = Site(path, model=DEFAULT_MODEL, learn=learn, deliver="smtp://127.0.0.1:1")
    for user in range(users):
        mail.make_maildir(mail.make_maildir(path / f"mail/{user}") / ".Junk")
    for number, (spam, raw) in enumerate(distinct(messages_each * users)):
        inbox = path / f"mail/{number % users}"
        ((inbox / ".Junk" if spam else inbox) / f"cur/{number}:2,S").write_bytes(raw)
    os.sync()  # or the pass would wait for these files to be written
    time.sleep(1.1)  # a folder that has only just changed is read again
    return site


def _seconds_of_pass(site, store):
    started = time.perf_counter()
    look(store, feeds(site.config)[0])
    return time.perf_counter() - started


def _corrections(site):
    def junk(paths):
        for path in paths:
            path.rename(path.parents[1] / ".Junk/cur" / path.name)

    def are_all_learned():
        is_recorded = site.status()["corrections_last_7_days"]["to_spam"] > MOVED_AT_ONCE
        return is_recorded and not site.metrics()["spamd_learning_lag_events"]

    one, *others = sorted(site.path.glob("mail/*/cur/*"))
    deliveries = jobs(load.smtp)
    time.sleep(3)  # for the daemon's own first pass
    before, started = site.metrics()[LEARNED_SPAM], time.perf_counter()
    junk([one])
    site.wait(lambda: site.metrics()[LEARNED_SPAM] > before)
    print(f"one correction reaches the model in {time.perf_counter() - started:.1f} s")

    started = time.perf_counter()
    threading.Thread(target=junk, args=(others[:MOVED_AT_ONCE],)).start()
    p99 = 1000 * np.percentile(load.latencies(site.port, deliveries, RELAYED_PER_SECOND, 10), 99)
    site.wait(are_all_learned, 300)
    print(
        f"{MOVED_AT_ONCE:,} moved at once: learned within {time.perf_counter() - started:.0f} s; "
        f"relay p99 {p99:.1f} ms at {RELAYED_PER_SECOND}/s"
    )


def cluster(folder, _sizes):
    with PostgreSQL() as database, ExitStack() as stack:
        store = database.database()
        sites = [Site(folder / f"daemon{number}", store=store, model=DEFAULT_MODEL) for number in range(3)]
        ham_mbox, spam_mbox = write_mboxes(folder / "in", stream())
        sites[0].run("train", "--ham", ham_mbox, "--spam", spam_mbox)
        ham, spam = sites[0].counts()
        for site in sites:
            stack.enter_context(serving(site)).wait_for_model(ham, spam)
        started = time.perf_counter()
        Filter(sites[0].file).learn(mail.newsletter(1), "ham")
        for site in sites:
            site.wait_for_model(ham + 1, spam)
        print(f"a correction reaches three daemons on PostgreSQL in {time.perf_counter() - started:.2f} s")
