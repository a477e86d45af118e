"""What ten thousand rules of every kind cost the daemon, against none."""

import random
from contextlib import ExitStack
from email import message_from_bytes

from benchmarks import load
from benchmarks.speed import meters
from benchmarks.speed.workload import copy_of, jobs, relaying, stream, trained_site
from spamd.admin import rules
from spamd.evidence.signs import SIGNS
from spamd.store.store import open_store

RULES = 10_000
TURN = 250  # messages


def cost(folder, _sizes):
    """Two daemons take short turns, since the machine's own speed drifts by more than the rules cost."""
    trained, deliveries = trained_site(folder, len(stream())), jobs(load.smtp, stream)
    with load.sink() as sink, ExitStack() as stack:
        sites = {}
        for count in (0, RULES):
            site = sites[count] = copy_of(trained, folder / f"rules-{count}")
            add_rules(site, count)
            stack.enter_context(relaying(site, sink))
            load.rate(site.port, deliveries[-TURN:])
        before = {count: meters.processor_seconds(site.process.pid) for count, site in sites.items()}
        for start in range(0, len(deliveries), TURN):
            for count in sorted(sites, reverse=start // TURN % 2):
                load.rate(sites[count].port, deliveries[start : start + TURN])
        used = {
            count: meters.processor_seconds(site.process.pid) - before[count] for count, site in sites.items()
        }
        for count, site in sites.items():
            decided, each = site.log.count('reason="block rule'), 1000 * used[count] / len(deliveries)
            print(f"{count:,} rules: {each:.2f} ms of processor time each; {decided:,} messages were blocked")
    print(f"{RULES:,} rules take {used[RULES] / used[0]:.3f} times the processor time of none")


def add_rules(site, count):
    """Subjects and file names are made of the stream's own words, so that near misses are common."""
    rng, config = random.Random(0), site.config
    subjects = (str(message_from_bytes(raw[:8000])["Subject"]) for _, raw in stream()[::5])
    words = [word for subject in subjects for word in subject.split() if word.isascii() and word.isalpha()]
    signs = [name for name in SIGNS if ":" not in name]

    def network():
        return f"{rng.randint(1, 223)}.{rng.randrange(256)}.{rng.randrange(256)}.1/{rng.randint(16, 32)}"

    def user():
        return f"user{rng.randrange(2000)}@example.org"

    kinds = [
        lambda: {"sender": f"{rng.choice(words)}@{rng.choice(words)}.com"},
        lambda: {"sender": f"{rng.choice(words)}{rng.randrange(100)}.net", "user": user()},
        lambda: {"client": network()},
        lambda: {"subject": " ".join(rng.choices(words, k=3))},
        lambda: {"attachment": f"*{rng.choice(words)}*.{rng.choice(['iso', 'zip', 'doc?', 'exe'])}"},
        lambda: {"sign": rng.choice(signs), "user": user()},
        lambda: {"sender": "*.com", "subject": rng.choice(words), "user": user()},
        lambda: {"client": network(), "sign": rng.choice(signs)},
    ]
    drafts = {}
    while len(drafts) < count:
        draft = rules.draft(config, "block", **kinds[len(drafts) % len(kinds)]())
        drafts[draft.key] = draft
    with open_store(config) as store, store.transaction():
        for draft in drafts.values():
            store.rules.add(draft, by="benchmark")
