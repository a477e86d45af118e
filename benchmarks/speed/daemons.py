"""The daemon: its throughput beside the peers', and its latency and memory with a large store."""

import re
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import load, peers
from benchmarks.speed import meters
from benchmarks.speed.meters import ONE_CORE
from benchmarks.speed.workload import (
    copy_of,
    everything_on,
    jobs,
    relaying,
    serving,
    stream,
    trained_site,
    write_mboxes,
)
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from tests.support import mail

TRIES = 2
ROUNDS = 3
BAYES = "rspamd, Bayes alone"
PASSES = 2  # over the recent mail, which is only a thousand messages
JOURNAL_TURN = 500  # messages
LATENCY_SECONDS = 15
LARGE = mail.on_the_wire(mail.SPAM + b"Claim your prize, line after line after line.\n" * 560_000)  # 25 MB


class Speed(NamedTuple):
    per_second: float
    processor_ms: float  # for a message, in all the server's processes

    def __str__(self):
        return f"{self.per_second:.1f}/s, {self.processor_ms:.2f} ms of processor time each"


def speed(port, pids, work, clients=20, tries=TRIES):
    def once():
        before = meters.processor_seconds(*pids)
        per_second = load.rate(port, work, clients)
        return Speed(per_second, 1000 * (meters.processor_seconds(*pids) - before) / len(work))

    return max(once() for _ in range(tries))


def throughput(folder, _sizes):
    """spamd and rspamd's Bayes take turns, since the machine's own speed drifts from minute to minute."""
    trained, rounds = trained_site(folder, len(stream())), defaultdict(list)
    with peers.rspamd_bayes(folder / "bayes", stream()) as peer, load.sink() as sink:
        for _ in range(ROUNDS):
            for name, wrapper, workers in (
                ("one core", ONE_CORE, 1),
                ("one worker", [], 1),
                ("two workers", [], 2),
            ):
                rounds[BAYES].append(speed(*peer, jobs(load.http)))
                # A new site each time, or its first sweep would judge the mail of all earlier turns.
                site = copy_of(trained, folder / "turn", **everything_on())
                with serving(site, *wrapper, listen=f"spamc://127.0.0.1:{site.port}", workers=workers):
                    rounds[f"spamc, {name}"].append(speed(site.port, [site.process.pid], jobs(load.spamc)))
                site = copy_of(trained, folder / "turn", **everything_on())
                with relaying(site, sink, *wrapper, workers=workers):
                    rounds[f"relay, {name}"].append(speed(site.port, [site.process.pid], jobs(load.smtp)))
    bayes = statistics.median_low(rounds[BAYES])
    for name, speeds in rounds.items():
        median = statistics.median_low(speeds)
        print(
            f"{name}: {median} = {median.per_second / bayes.per_second:.2f}x rspamd's Bayes; "
            f"from {min(speeds).per_second:.0f} to {max(speeds).per_second:.0f}/s"
        )
    print(f"rspamd, with its local rules: {peers.in_own_network(rspamd_with_rules, folder)}")
    with peers.spamassassin(folder / "assassin", *write_mboxes(folder / "some", stream()[::6])) as peer:
        print(f"SpamAssassin: {speed(*peer, jobs(load.spamc)[::30], clients=2, tries=1)}")


def rspamd_with_rules(folder):
    with peers.rspamd_with_rules(folder / "rules", stream()[::6]) as peer:
        return str(speed(*peer, jobs(load.http)))


def journal(folder, _sizes):
    """Two daemons take short turns, since the machine's own speed drifts by more than the journal costs."""
    trained, deliveries = trained_site(folder, len(stream())), jobs(load.smtp) * 2 * PASSES
    with load.sink() as sink, ExitStack() as stack:
        sites = {}
        for name, settings in (("off", {"journal": "off"}), ("on", {})):
            site = sites[name] = copy_of(trained, folder / f"journal-{name}")
            stack.enter_context(relaying(site, sink, **settings))
            load.rate(site.port, deliveries[-JOURNAL_TURN:])
        before = {name: meters.processor_seconds(site.process.pid) for name, site in sites.items()}
        seconds = dict.fromkeys(sites, 0)
        for start in range(0, len(deliveries), JOURNAL_TURN):
            turn = deliveries[start : start + JOURNAL_TURN]
            for name in sorted(sites, reverse=start // JOURNAL_TURN % 2):
                seconds[name] += len(turn) / load.rate(sites[name].port, turn)
        for name, site in sites.items():
            used = meters.processor_seconds(site.process.pid) - before[name]
            found = Speed(len(deliveries) / seconds[name], 1000 * used / len(deliveries))
            print(f"relay with the journal {name}: {found}")
    print(f"the journal costs {1 - seconds['off'] / seconds['on']:.0%} of the throughput")


def large_store(folder, sizes):
    trained_site(folder, sizes.learned // 10)
    site, deliveries = trained_site(folder, sizes.learned), jobs(load.smtp) * PASSES
    with load.sink() as sink:
        started = time.perf_counter()
        with relaying(site, sink):
            load.rate(site.port, deliveries[:1], clients=1)
            print(f"start to first verdict: {time.perf_counter() - started:.2f} s")
            assert "probability=" in site.log
            half_load = load.rate(site.port, deliveries) / 2
            _latencies(site, sink, deliveries, half_load)
            _memory(site, deliveries)
            for size in (250_000, 2_500_000, 25_000_000):
                job = load.smtp(mail.on_the_wire(LARGE[:size]))
                print(f"one message of {size / 1e6:g} MB: {1000 / load.rate(site.port, [job] * 5, 1):.0f} ms")


def _latencies(site, sink, deliveries, per_second):
    def report(name, port=site.port, rate=per_second):
        seconds = load.latencies(port, deliveries, rate, LATENCY_SECONDS)
        median, p99 = 1000 * np.percentile(seconds, [50, 99])
        print(f"at {rate:.0f}/s, {name}: median {median:.1f} ms, p99 {p99:.1f} ms = {p99 / median:.1f}x")
        return p99

    def send_large_messages():
        job = load.smtp(LARGE)
        while True:
            load.rate(site.port, [job], clients=1)
            time.sleep(2)

    report("relay", rate=per_second / 4)
    without_spamd, alone = report("straight to the next hop", sink), report("relay")
    with load.beside(send_large_messages):
        report("relay, with a 25 MB message every 2 s")
    with open_store(site.config) as store:  # forgetting starts a refit
        _, (first, *_) = store.ledger.taught_messages()
        store.ledger.forget(Selection([first.identity]))
    learning = report("relay, during a refit")
    assert "refitted" not in site.log, "the refit ended too early: use a larger store"
    print(
        f"p99 while learning: {learning / without_spamd:.1f}x that without spamd, "
        f"{learning / alone:.1f}x that at rest"
    )
    most = meters.most_megabytes_during(partial(_finish_refit, site), site.process.pid)
    print(f"the whole daemon, until the refit is in use: {most:.0f} MB at most")


def _finish_refit(site):
    refit = site.wait(lambda: re.search("model refitted.*", site.log), 900)
    site.wait_for_learner()  # which then puts the new model to use, and frees the old one
    print(f"{refit[0]}; the learner's peak: {meters.peak_megabytes(site.children()[0]):.0f} MB")


def _memory(site, deliveries):
    daemon, worker = site.process.pid, site.children()[-1]
    print(
        f"memory: the whole daemon {meters.megabytes(daemon):.0f} MB; of that, "
        f"the worker with its {len(meters.family(worker)) - 1} sandboxes {meters.megabytes(worker):.0f} MB"
    )
    later = []
    for _ in range(5):
        load.rate(site.port, deliveries)
        later.append(round(meters.megabytes(daemon)))
    print(f"the whole daemon, after each further {len(deliveries):,} messages: {later} MB")
    # This comes last, because the memory that a refit gives back would hide what the large messages take.
    most = meters.most_megabytes_during(partial(load.rate, site.port, [load.smtp(LARGE)] * 20), daemon)
    print(f"the whole daemon, with twenty 25 MB messages at once: {most:.0f} MB at most")
