"""Learning at a larger site: many accounts, a large inbox, many corrections, several daemons."""

import os
import subprocess
import threading
import time
import tracemalloc
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks import load
from benchmarks.speed import meters
from benchmarks.speed.workload import DEFAULT_MODEL, distinct, jobs, serving, stream, write_mboxes
from spamd import Filter
from spamd.mailboxes.formats import maildir
from spamd.mailboxes.poller import poll
from spamd.mailboxes.sources import source_groups
from spamd.store.store import open_store
from tests.support import mail
from tests.support.servers import PostgreSQL
from tests.support.site import COMMAND, Site
from tests.support.waiting import free_port, program

MOVED_AT_ONCE = 5000
RELAYED_PER_SECOND = 200  # meanwhile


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
    spamc_port = free_port()
    listeners = [f"smtp://127.0.0.1:{site.port}", f"spamc://127.0.0.1:{spamc_port}"]
    with load.sink() as sink, serving(site, listen=listeners, deliver=f"smtp://127.0.0.1:{sink}"):
        time.sleep(3)  # for the daemon's own first pass
        kept = sorted(site.path.glob("mail/*/cur/*"))
        _one_correction(site, spamc_port, kept)
        _many_corrections(site, [path for path in kept if path.exists()][:MOVED_AT_ONCE])


def large_inbox(folder, _sizes):
    """Measure a pass that finds one new message among many that are known."""
    for known in (10_000, 100_000):
        site = _site_with_accounts(folder / f"inbox{known}", users=1, messages_each=0)
        inbox = site.path / "mail/0"
        _add_read_mail(inbox, range(known))
        with open_store(site.config) as store:
            _seconds_of_pass(site, store)
            _add_read_mail(inbox, [known])
            with patch.object(maildir, "read_message", wraps=maildir.read_message) as reading:
                seconds = _seconds_of_pass(site, store)
            assert reading.call_count == 1, reading.call_count
            _add_read_mail(inbox, [known + 1])
            tracemalloc.start()  # in a pass of its own, because tracing is slow
            _seconds_of_pass(site, store)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        print(f"one new message in an inbox of {known:,}: {seconds:.2f} s, {peak_bytes / 2**20:.0f} MB")


def _add_read_mail(inbox, numbers):
    for number in numbers:
        # Named as Dovecot does, because the names are much of the memory.
        name = f"1700000000.M{number:06}P12345.mail.example.org,S=25000,W=25500:2,S"
        (inbox / "cur" / name).write_bytes(mail.message(f"Number {number}"))
    time.sleep(1.1)  # a folder that has only just changed is read again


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
    result = poll(store, source_groups(site.config)[0])
    assert not any(result.errors.values()), result.errors
    return time.perf_counter() - started


def _junk(paths):
    for path in paths:
        path.rename(path.parents[1] / ".Junk/cur" / path.name)


def _one_correction(site, spamc_port, kept):
    def is_spam(raw, user):
        command = [program("spamc"), "-c", "-x", "-d", "127.0.0.1", "-p", str(spamc_port), "-u", user]
        return subprocess.run(command, input=raw, stdout=subprocess.DEVNULL).returncode == 1

    path = next(path for path in kept if not is_spam(path.read_bytes(), path.parents[1].name))
    raw, user, started = path.read_bytes(), path.parents[1].name, time.perf_counter()
    _junk([path])
    site.wait(lambda: is_spam(raw, user))
    print(f"a move to Junk changes that user's verdict in {time.perf_counter() - started:.1f} s")


def _many_corrections(site, paths):
    def are_all_learned():
        is_recorded = site.status()["corrections_last_7_days"]["to_spam"] > len(paths)
        return is_recorded and not site.metrics()["spamd_learning_lag_events"]

    deliveries, started = jobs(load.smtp), time.perf_counter()
    threading.Thread(target=_junk, args=(paths,)).start()
    p99 = 1000 * np.percentile(load.latencies(site.port, deliveries, RELAYED_PER_SECOND, 10), 99)
    site.wait(are_all_learned, 300)
    print(
        f"{len(paths):,} moved at once: learned within {time.perf_counter() - started:.0f} s; "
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
