"""The figures in docs/performance.md: python -m benchmarks.senders"""

import asyncio
import itertools
import re
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import load
from benchmarks.speed import meters
from benchmarks.speed.workload import DEFAULT_MODEL
from tests.support import mail
from tests.support.dns import DnsServer, txt
from tests.support.senders import BANK, records, signed
from tests.support.site import Site

MESSAGES = 200
ROUNDS = 9
CLIENTS = 50
LATE_SECONDS = 0.2
LISTS = [{"zone": "clients.example", "of": "client"}, {"zone": "domains.example", "of": "domains"}]


def job(raw, client=BANK, domain="bank.example"):
    """Return the SMTP commands of a delivery as Postfix makes it."""
    (greeting, _, *rest), greeted, expected = load.smtp(raw)
    told = f"XFORWARD ADDR={client} HELO=mail.{domain}\r\n", f"MAIL FROM:<bounces@{domain}>\r\n"
    return [greeting, *map(str.encode, told), *rest], greeted, expected


def written_by(domain, raw):
    return f"From: News <news@{domain}>\r\n".encode() + re.sub(rb"(?mi)^From:", b"X-From:", raw, count=1)


def cached(plain, checking, title, jobs):
    """Compare the two relays with a warm cache. They take turns, so that other load affects both."""

    def measure(site):
        before = meters.processor_seconds(site.process.pid)
        rate = load.rate(site.port, jobs)
        return rate, (meters.processor_seconds(site.process.pid) - before) / len(jobs)

    _, *rounds = [(*measure(plain), *measure(checking)) for _ in range(ROUNDS + 1)]
    plain_rate, plain_cost, rate, cost = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{title}: {rate:.0f}/s against {plain_rate:.0f}/s without dns = {rate / plain_rate:.0%}; "
        f"processor time {cost * 1e3:.1f} ms against {plain_cost * 1e3:.1f} ms = {plain_cost / cost:.0%}"
    )


def late(site, server, raw):
    """Measure latency with slow DNS. Each client has its own address and domain, so nothing is cached."""
    jobs = (
        job(written_by(f"{number}.example", raw), f"203.0.113.{100 + number}", f"{number}.example")
        for number in itertools.count()
    )

    async def at_once(clients):
        return await asyncio.gather(*(load.exchange(site.port, next(jobs)) for _ in range(clients)))

    for clients, delay in (CLIENTS, 0), (1, LATE_SECONDS), (CLIENTS, LATE_SECONDS):
        server.behave()
        server.delay = lambda name, kind, delay=delay: delay
        seconds = uvloop.run(at_once(clients))
        print(
            f"{clients} at once, {len(server.questions)} answers, each {delay * 1e3:.0f} ms late: "
            f"median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s"
        )


def main():
    stream = mail.public_stream("spamassassin")
    sample = stream[:: len(stream) // MESSAGES]
    unsigned = [written_by("bank.example", mail.on_the_wire(raw)) for _, raw in sample]
    zone = records() + [txt(f"{number}.example", "v=spf1 +all") for number in range(3 * CLIENTS)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, sink = stack.enter_context(DnsServer(zone)), stack.enter_context(load.sink())

        def relay(name, **settings):
            site = Site(folder / name, model=DEFAULT_MODEL, learn={"interval": 60})
            site.configure(deliver=f"smtp://127.0.0.1:{sink}", **settings)
            site.train(*([raw for spam, raw in sample if spam == label] for label in (False, True)))
            stack.callback(site.stop)
            return site.serve()

        plain, checking = relay("plain"), relay("checking", dns={"resolver": server.address, "lists": LISTS})
        cached(plain, checking, "cached, unsigned", list(map(job, unsigned)))
        cached(plain, checking, "cached, signed with RSA-2048", [job(signed(raw)) for raw in unsigned])
        assert ("rsa._domainkey.bank.example", "TXT") in server.questions, "the relay checked nothing"
        late(checking, server, mail.HAM)


if __name__ == "__main__":
    main()
