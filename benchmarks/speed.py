"""The figures in docs/performance.md: python -m benchmarks.speed [SECTION...]"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
from sklearn import naive_bayes
from sklearn.feature_extraction import FeatureHasher

from benchmarks import load, peers
from corpora import synthetic
from spamd import Filter, MultinomialNB
from spamd.mailboxes import maildir
from spamd.mailboxes.background import look
from spamd.mailboxes.sources import feeds
from spamd.store.ledger import Selection
from spamd.store.opening import open_store
from tests.support import mail
from tests.support.servers import PostgreSQL
from tests.support.site import COMMAND, Site
from tests.support.waiting import program

FULL_TABLE = {"slots": 1 << 22}
ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
LARGE = mail.on_the_wire(mail.SPAM + b"Claim your prize, line after line after line.\n" * 560_000)


def stream():
    return mail.public_stream("spamassassin")


def distinct(count):
    """The stream, repeated, with an identity and a few words of its own for each copy."""
    for number, (spam, raw) in zip(range(count), itertools.cycle(stream())):
        yield spam, b"Message-ID: <%d@copy>\n" % number + raw + b"\ncopy%d ref%d\n" % (number, number * 7)


def write_mboxes(folder, pairs):
    folder.mkdir(exist_ok=True)
    with (folder / "ham").open("wb") as ham, (folder / "spam").open("wb") as spam:
        for label, raw in pairs:
            (spam if label else ham).write(synthetic.mbox([raw]))
    return ["--ham", folder / "ham", "--spam", folder / "spam"]


def timed(command, site=None, stdin=os.devnull):
    """Seconds, and the peak of its largest process in megabytes."""
    started = time.perf_counter()
    with open(stdin, "rb") as source:
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *map(str, command)],
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=site and site.environment,
        )
    assert done.returncode in ((0,) if site else (0, 1, 2)), done.stderr  # bogofilter's is its verdict
    return time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024


def megabytes(pid, key="VmHWM"):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0]) / 1024


def wire_jobs(kind):
    return [kind(mail.on_the_wire(raw)) for _, raw in stream()]


@contextmanager
def serving(site, **settings):
    try:
        yield site.configure(**settings).serve()
    finally:
        site.stop()


@cache
def trained_site(folder, count):
    site = Site(folder / f"site{count}", model=FULL_TABLE, learn={"interval": 60})
    seconds, peak = timed([*COMMAND, "train", *write_mboxes(site.path / "in", distinct(count))], site)
    size = sum(path.stat().st_size for path in (site.path / "in").iterdir())
    shutil.rmtree(site.path / "in")
    print(
        f"(train {count:,} messages, {size / 1e6:,.0f} MB: {seconds:.1f} s, {peak:.0f} MB; "
        f"store {site.store.stat().st_size / 1e6:.0f} MB)"
    )
    return site


def batch(folder):
    inputs, site, words = (
        write_mboxes(folder / "in", stream()),
        Site(folder / "batch", model=FULL_TABLE),
        folder / "words",
    )
    bogofilter = [*ONE_CORE, program("bogofilter"), "-C", "-d", words, "-M"]

    def train(prefix):
        shutil.rmtree(site.store.parent, ignore_errors=True)
        return timed([*prefix, *COMMAND, "train", *inputs], site)[0]

    def train_peer():
        shutil.rmtree(words, ignore_errors=True)
        words.mkdir()
        return timed([*bogofilter, "-n"], stdin=inputs[1])[0] + timed([*bogofilter, "-s"], stdin=inputs[3])[0]

    def compare(name, peer, ours):
        theirs, one, every = np.min([(peer(), ours(ONE_CORE), ours([])) for _ in range(2)], axis=0)
        print(
            f"{name}: bogofilter {theirs:.2f} s; one core {one:.2f} s = {theirs / one:.2f}x; "
            f"every core {every:.2f} s = {theirs / every:.2f}x"
        )

    compare("train", train_peer, train)
    many = site.mbox(raw for _, (_, raw) in zip(range(30_000), itertools.cycle(stream())))
    compare(
        "classify 30,000",
        lambda: timed([*bogofilter, "-T"], stdin=many)[0],
        lambda prefix: timed([*prefix, *COMMAND, "classify", many], site)[0],
    )


def daemons(folder):
    site, scans = trained_site(folder, len(stream())), wire_jobs(load.spamc)
    with peers.rspamd(folder / "rspamd", stream()) as port:
        rspamd = max(load.rate(port, wire_jobs(load.http)) for _ in range(2))
    inputs = write_mboxes(folder / "some", stream()[::6])
    with peers.spamassassin(folder / "assassin", inputs[1], inputs[3]) as port:
        assassin = load.rate(port, scans[::40], 2)
    print(f"rspamd {rspamd:.0f}/s; SpamAssassin {assassin:.1f}/s")
    for workers in (1, 2):
        with serving(site, listen=f"spamc://127.0.0.1:{site.port}", workers=workers):
            ours = max(load.rate(site.port, scans) for _ in range(2))
            print(
                f"spamc, {workers} worker(s): {ours:.0f}/s = {ours / rspamd:.2f}x rspamd, "
                f"{ours / assassin:.0f}x SpamAssassin"
            )
    with (
        load.sink() as sink,
        serving(site, listen=f"smtp://127.0.0.1:{site.port}", deliver=f"smtp://127.0.0.1:{sink}", workers=1),
    ):
        ours = max(load.rate(site.port, wire_jobs(load.smtp)) for _ in range(2))
        print(f"relay, a connection per message: {ours:.0f}/s = {ours / rspamd:.2f}x rspamd")


def large_store(folder):
    trained_site(folder, 20_000)
    site, jobs = trained_site(folder, 200_000), wire_jobs(load.smtp)
    random.Random(0).shuffle(jobs)
    with load.sink() as sink:
        started = time.perf_counter()
        with serving(site, deliver=f"smtp://127.0.0.1:{sink}"):
            load.rate(site.port, jobs[:1], 1)
            print(f"start to first verdict: {time.perf_counter() - started:.2f} s")
            assert "probability=" in site.log
            learner, worker = site.children()
            half = load.rate(site.port, jobs) / 2
            direct = np.percentile(load.latencies(sink, jobs, half, 3), 99)

            def report(name, background=None):
                with background or nullcontext():
                    middle, high = 1000 * np.percentile(load.latencies(site.port, jobs, half, 15), [50, 99])
                print(
                    f"at {half:.0f}/s, {name}: median {middle:.1f} ms, "
                    f"p99 {high:.1f} ms ({1000 * direct:.1f} ms without spamd)"
                )

            def send_large():
                job = load.smtp(LARGE)
                for _ in range(20):
                    load.rate(site.port, [job], 1)
                    time.sleep(2)

            report("alone")
            print(
                f"worker: {megabytes(worker):.0f} MB, "
                f"of which {megabytes(worker, 'RssShmem'):.0f} MB is the shared model"
            )
            report("with a 25 MB message every 2 s", load.beside(send_large))
            with open_store(site.config) as store:
                store.ledger.forget(Selection([store.ledger.taught_messages()[1][0].identity]))
            report("during a refit")
            assert "refitted" not in site.log
            site.wait(lambda: "refitted" in site.log, 900)
            print(
                site.log.partition("info model refitted")[2]
                .partition("\n")[0]
                .join(["refit", f"; learner {megabytes(learner):.0f} MB"])
            )
            load.rate(site.port, [load.smtp(LARGE)] * 20)
            print(f"worker, after twenty 25 MB messages at once: {megabytes(worker):.0f} MB at its peak")
            sizes = [(load.rate(site.port, jobs * 2), round(megabytes(worker, "VmRSS")))[1] for _ in range(5)]
            print(f"worker after each further {2 * len(jobs):,} messages: {sizes} MB")
            for size in (250_000, 2_500_000, 25_000_000):
                job = load.smtp(mail.on_the_wire(LARGE[:size]))
                print(f"one message of {size / 1e6:g} MB: {1000 / load.rate(site.port, [job] * 5, 1):.0f} ms")


def accounts(folder):
    for users in (10, 100):
        site = Site(
            folder / f"accounts{users}",
            model=FULL_TABLE,
            learn={"interval": 60, "grace": 0, "sources": [{"maildir": "mail/*"}]},
        )
        site.configure(deliver="smtp://127.0.0.1:1")
        for user in range(users):
            mail.make_maildir(mail.make_maildir(site.path / f"mail/{user}") / ".Junk")
        for number, (spam, raw) in enumerate(distinct(2000 * users)):
            (site.path / f"mail/{number % users}{'/.Junk' * spam}/cur/{number}:2,S").write_bytes(raw)
        time.sleep(1.1)
        seconds, opened, read = [], itertools.count(), maildir.read_message
        with open_store(site.config) as store:
            for _ in range(2):
                started = time.perf_counter()
                look(store, feeds(site.config)[0])
                seconds.append(time.perf_counter() - started)
                maildir.read_message = lambda *given, opened=opened, read=read: (next(opened), read(*given))[
                    1
                ]
        maildir.read_message = read
        print(
            f"{users} accounts: first pass {seconds[0]:.1f} s; "
            f"with nothing new {seconds[1]:.3f} s = {seconds[1] / seconds[0]:.2%}, {next(opened)} opened"
        )
        print(f"  rebuild: {timed([*COMMAND, 'rebuild'], site)[0]:.1f} s")
    with load.sink() as sink, serving(site, deliver=f"smtp://127.0.0.1:{sink}"):
        _moves(site)


def _moves(site):
    def junk(paths):
        before, started = site.metrics()['spamd_learned_messages{label="spam"}'], time.perf_counter()
        for path in paths:
            path.rename(path.parents[1] / ".Junk/cur" / path.name)
        return before, started

    kept, jobs = sorted(site.path.glob("mail/*/cur/*")), wire_jobs(load.smtp)
    time.sleep(3)
    before, started = junk(kept[-1:])
    site.wait(lambda: site.metrics()['spamd_learned_messages{label="spam"}'] > before)
    print(f"one correction reaches the model in {time.perf_counter() - started:.1f} s")
    mover = threading.Thread(target=junk, args=(kept[:5000],))
    started = time.perf_counter()
    mover.start()
    high = 1000 * np.percentile(load.latencies(site.port, jobs, 200, 10), 99)
    site.wait(
        lambda: (
            site.status()["corrections_last_7_days"]["to_spam"] == 5001
            and not site.metrics()["spamd_learning_lag_events"]
        ),
        300,
    )
    print(
        f"5,000 moved at once: learned within {time.perf_counter() - started:.0f} s; "
        f"relay p99 {high:.1f} ms at 200/s; learner {megabytes(site.children()[0]):.0f} MB"
    )


def cluster(folder):
    with PostgreSQL() as database, ExitStack() as stack:
        store = database.database()
        sites = [Site(folder / f"daemon{number}", store=store, model=FULL_TABLE) for number in range(3)]
        sites[0].run("train", *write_mboxes(folder / "in", stream()))
        ham, spam = sites[0].counts()
        for site in sites:
            stack.enter_context(serving(site)).wait_for_model(ham, spam)
        started = time.perf_counter()
        Filter(sites[0].file).learn(mail.newsletter(1), "ham")
        for site in sites:
            site.wait_for_model(ham + 1, spam)
        print(f"a correction reaches three daemons on PostgreSQL in {time.perf_counter() - started:.2f} s")


def library(_):
    rng = np.random.default_rng(0)
    vocabulary = np.array([f"word{number}" for number in range(100_000)], object)
    documents, labels = (
        vocabulary[rng.zipf(1.2, (1_000_000, 12)) % len(vocabulary)].tolist(),
        rng.integers(2, size=1_000_000).tolist(),
    )
    started = time.perf_counter()
    MultinomialNB().learn_many(documents, labels)
    ours, started = time.perf_counter() - started, time.perf_counter()
    hasher, model = FeatureHasher(input_type="string", alternate_sign=False), naive_bayes.MultinomialNB()
    for at in range(0, len(documents), 100_000):
        model.partial_fit(
            hasher.transform(documents[at : at + 100_000]), labels[at : at + 100_000], classes=[0, 1]
        )
    theirs = time.perf_counter() - started
    print(
        f"MultinomialNB, a million documents: {ours:.2f} s; "
        f"scikit-learn {theirs:.2f} s = {theirs / ours:.2f}x"
    )


SECTIONS = {
    section.__name__: section for section in (batch, daemons, library, large_store, accounts, cluster)
}

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)  # SpamAssassin runs as another user
        for name in sys.argv[1:] or SECTIONS:
            SECTIONS[name](Path(scratch))
