"""How quickly a large journal answers, on both databases: python -m benchmarks.journal"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

from spamd.admin import journal, lessons, stats
from spamd.config import Config
from spamd.evidence import minhash
from spamd.store.journal import Entry, RecipientOutcome, Search
from spamd.store.store import Store
from tests.support.servers import PostgreSQL

DAY = 24 * 3600
DAYS, USERS, DOMAINS, SENDERS = 30, 5000, 50, 50_000
CORRECTED_ONE_IN = 100
BATCH, PAGE, TRIES = 500, 50, 3
WORDS = "invoice meeting offer report your account update weekly order notes project travel".split()


def user(number):
    return f"user{number}@domain{number % DOMAINS}.example"


def sender(number):
    return f"sender{number}@company{number // 5}.example"


def entries(count):
    rng, start = random.Random(0), time.time() - DAYS * DAY
    for number in range(count):
        verdict, probability = rng.choices([("ham", 0.01), ("unsure", 0.7), ("spam", 0.97)], [70, 2, 28])[0]
        recipients = [user(rng.randrange(USERS)) for _ in range(3 if number % 10 == 0 else 1)]
        author = sender(rng.randrange(SENDERS))
        yield Entry(
            id=rng.randbytes(6).hex().upper(),
            time=start + number * DAYS * DAY / count,
            via="lmtp",
            outcomes=[
                RecipientOutcome(
                    at, to, to, verdict, probability, probability, "deliver", reply="250 2.0.0 Ok"
                )
                for at, to in enumerate(recipients)
            ],
            sender=author,
            author=f"Sender {number % SENDERS} <{author}>",
            author_address=author,
            subject=" ".join(rng.choices(WORDS, k=5)),
            message_id=f"<{rng.randbytes(12).hex()}@mail.example>",
            queue_id=rng.randbytes(5).hex(),
            identity=rng.randbytes(16),
            packed=rng.randbytes(500),  # no search reads it
            minhash=rng.randbytes(minhash.BINS),
        )


def fill(store, stream):
    """Fill the journal from an iterator, and return its first entry, which is the slowest to find."""
    first = None
    store.skip_syncing()
    while batch := list(islice(stream, BATCH)):
        first = first or batch[0]
        with store.transaction():
            store.journal.add(batch)
            store.stats.add(batch)
            for entry in batch[::CORRECTED_ONE_IN]:
                outcome = entry.outcomes[0]
                spam = outcome.verdict != "spam"
                store.ledger.teach(lessons.corrections(entry, [outcome.user], spam=spam, reason="benchmark"))
    return first


def questions(store, first):
    def search(**wanted):
        return partial(journal.search, store, Config(), Search(**wanted), PAGE)

    month_ago = time.time() - DAYS * DAY
    return {
        "the latest page": search(),
        "a page a month back": search(until=first.time + DAY),
        "by id": search(id=first.id),
        "by recipient": search(to=[user(7)]),
        "by sender": search(sender=first.sender),
        "by recipient and sender": search(to=[first.outcomes[0].user], sender=first.sender),
        "by a recipient's domain": search(to=["domain7.example"]),
        "by a recipient's domain, absent": search(to=["absent.example"]),
        "by a sender's domain, absent": search(sender="absent.example"),
        "by a sender's name, absent": search(sender="absent name"),
        "by subject, absent": search(subject="zeppelin"),
        "by subject and verdict, absent": search(subject="invoice", verdict="unscanned"),
        "by Message-ID": search(mail_id=first.message_id),
        "by verdict, absent": search(verdict="unscanned"),
        "figures for a month": partial(stats.by_day_and_domain, store, month_ago),
        "a day by the hour": partial(store.journal.volume, time.time() - DAY, 3600),
        "the histogram": partial(store.stats.scores, month_ago),
        "unsure messages": partial(lessons.unsure, store, PAGE),
        "near copies, for a page": partial(journal.near_copies, store, first, depth=journal.QUICK_DEPTH),
        "near copies, all": partial(journal.near_copies, store, first),
    }


def best_times(question):
    """Return the best wall-clock and CPU times. With SQLite the two are equal on an idle machine."""
    clock_times, cpu_times = [], []
    for _ in range(TRIES):
        clock, cpu = time.perf_counter(), time.process_time()
        question()
        clock_times.append(time.perf_counter() - clock)
        cpu_times.append(time.process_time() - cpu)
    return min(clock_times), min(cpu_times)


def measure(location, count):
    with Store(location) as store:
        started = time.process_time()
        first = fill(store, entries(count))
        cost = (time.process_time() - started) / count
        print(f"{1e6 * cost:8.0f} µs of our CPU to make up and write an entry", flush=True)
        if location.startswith("postgresql"):
            store._database.rows("ANALYZE")  # as autovacuum soon would
        for name, question in questions(store, first).items():
            clock, cpu = best_times(question)
            print(f"{1000 * clock:8.0f} ms {1000 * cpu:8.0f} ms of our CPU  {name}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    arguments = parser.parse_args()
    for kind in [arguments.only] if arguments.only else ["sqlite", "postgresql"]:
        print(f"{kind}, {arguments.entries} entries; the best of {TRIES} tries", flush=True)
        with ExitStack() as stack:
            if kind == "sqlite":
                location = str(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "spamd.db")
            else:
                location = stack.enter_context(PostgreSQL()).database()
            measure(location, arguments.entries)


if __name__ == "__main__":
    main()
