"""How time and memory grow at ten times the journal, the rules, the users and the held mail.

One site has all four at their usual sizes. Each of four more sites has ten times as much of one of them.
Times are processor time unless they say otherwise, since the machine's other work moves that less.
"""

import random
import time
import timeit
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import journal, load
from benchmarks.speed import meters
from benchmarks.speed.rules import add_rules
from benchmarks.speed.workload import copy_of, everything_on, recent, relaying, stream, trained_site
from spamd.admin import rules
from spamd.admin.logins import Logins
from spamd.model.lessons import LabelSource
from spamd.store.correspondents import Key
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.console import PASSWORD, Visitor, with_console
from tests.support.models import teachings
from tests.support.site import COMMAND

LESSONS, CORRESPONDENT_KEYS = 2, 100  # of each user
RELAYED, NEWLY_HELD, EXPIRED = 500, 200, 100  # messages
CLIENTS = 4
SUBJECT_TO_HOLD = "keep this back"


class Sizes(NamedTuple):
    journal: int = 20_000
    rules: int = 1000
    users: int = 500
    held: int = 1000


def growth(folder, _sizes):
    trained, usual = trained_site(folder, len(stream())), Sizes()
    print("Times are processor time, unless they say otherwise.")
    before = measure(build(folder / "usual", trained, usual), usual, Sizes._fields)
    for name, size in usual._asdict().items():
        sizes = usual._replace(**{name: 10 * size})
        after = measure(build(folder / f"tenfold-{name}", trained, sizes), sizes, [name])
        print(f"\n{name:<48}{size:>10,}{10 * size:>10,}")
        for what, figure in after.items():
            print(f"  {what:<46}{before[what]:>10,.1f}{figure:>10,.1f}{figure / before[what]:>7.1f}x")


# The site


def build(path, trained, sizes):
    domains = {journal.user(number).partition("@")[2]: {} for number in range(journal.DOMAINS)}
    site = copy_of(trained, path, journal={"keep": "60d"}, domains=domains)
    with_console(site).configure(**everything_on() | {"console": site.console_url})
    Logins(site.config).set_password("user", PASSWORD, user=journal.user(0))
    add_rules(site, sizes.rules)
    with open_store(site.config) as store:
        rules.add(store, site.config, "block", subject=SUBJECT_TO_HOLD, action="hold")
        rules.add(store, site.config, "allow", "example.com")  # its warnings are looked for among all blocks
        journal.fill(store, readable(journal.entries(sizes.journal)))
        with store.transaction():
            add_users(store, sizes.users)
            hold(store, sizes.held, sizes.users)
    site.train(mail.hams(200), mail.spams(200))  # so that the model agrees with the journal's verdicts
    return site


def readable(entries):
    """Give each entry a real extract that fits its verdict, or the correction that `journal.fill` makes."""
    ham, spam = passing.entry(mail.HAM).packed, passing.entry(mail.SPAM).packed
    for number, entry in enumerate(entries):
        is_corrected = number % journal.CORRECTED_ONE_IN == 0
        is_spam = (entry.outcomes[0].verdict == "spam") != is_corrected
        yield replace(entry, packed=spam if is_spam else ham)


def add_users(store, count):
    rng, spams = random.Random(0), iter(mail.spams(LESSONS * count))
    for user in map(journal.user, range(count)):
        taught = [(True, next(spams)) for _ in range(LESSONS)]
        store.ledger.teach(teachings(taught, user, LabelSource.CORRECTION))
        keys = [Key(user, rng.getrandbits(64), time.time()) for _ in range(CORRESPONDENT_KEYS)]
        store.correspondents.add(keys)
        store.rules.set_strictness(user, rng.choice(["careful", "strict"]))
    spread_out = "UPDATE events SET time = time - seq % ? * ? WHERE source = 'test'"
    store._database.rows(spread_out, journal.DAYS, journal.DAY)


def hold(store, count, users, **options):
    """Hold mail that has arrived evenly over the journal's days, for each user in turn."""
    for number, raw in enumerate(mail.spams(count, seed=3)):
        age = (1 - number / count) * journal.DAYS * journal.DAY
        passing.hold(store, raw, [journal.user(number % users)], age=age, **options)


# What is measured


def measure(site, sizes, names):
    """Return the figures by their labels: the daemon's, and those of the operations on each of `names`."""
    messages = [mail.on_the_wire(raw) for _, raw in recent()[:RELAYED]]
    deliveries = [load.smtp(raw, journal.user(at % sizes.users)) for at, raw in enumerate(messages)]
    found = {}
    with load.sink() as sink:
        started = time.perf_counter()
        with relaying(site, sink):
            load.rate(site.port, deliveries[:1], clients=1)
            found["start to first verdict, elapsed ms"] = 1000 * (time.perf_counter() - started)
            assert "probability=" in site.log
            site.wait(lambda: has_caught_up(site), 600)
            found["first digests and second look, s"] = meters.processor_seconds(site.process.pid)
            found["a relayed message, ms"] = message_ms(site, deliveries)
            found["the whole daemon, MB"] = meters.megabytes(site.process.pid)
            for name in names:
                found |= OPERATIONS[name](site)
    return found


def has_caught_up(site):
    time.sleep(0.5)  # asking costs the daemon processor time
    with open_store(site.config) as store:
        return site.metrics()["spamd_second_look_sweeps_total"] and not store.digests.waiting()


def of_journal(site):
    return {
        "spamd log, ms": command_ms(site, "log"),
        "the Overview page, ms": page_ms(site, "/"),
        "the Messages page, ms": page_ms(site, "/messages"),
    }


def of_rules(site):
    return {
        "the Rules page, ms": page_ms(site, "/rules"),
        "spamd block --dry-run, ms": command_ms(site, "block", "example.net", "--dry-run", tries=1),
        "spamd block, ms": command_ms(site, "block", "nowhere.example.com", tries=1),
    }


def of_users(site):
    with open_store(site.config) as store:
        hold(store, 10, users=1)  # the daemon has sent the digests of the rest
    return {
        "a user's own page, ms": page_ms(site, "/mine", login="user"),
        "spamd digest --dry-run, for one user, ms": command_ms(site, "digest", "--dry-run"),
        "spamd classify, one message, ms": command_ms(site, "classify", site.mbox([mail.HAM])),
    }


def of_held(site):
    raw = mail.on_the_wire(mail.message(subject=SUBJECT_TO_HOLD))
    to_hold = load.smtp(raw)._replace(expected=b"Accepted as")
    with open_store(site.config) as store:
        [latest] = store.held.latest(1)
        found = {
            "holding a message, ms": message_ms(site, [to_hold] * NEWLY_HELD),
            "the Review page, ms": page_ms(site, "/review"),
            "spamd release, ms": command_ms(site, "release", latest.entry.id, tries=1),
        }
        site.stop()  # or the daemon might expire them first
        hold(store, EXPIRED, EXPIRED, keep=0)
        expiry = least_ms(lambda: list(store.held.expire()), time.process_time, tries=1)
    return found | {f"expiry of {EXPIRED} messages, ms": expiry}


OPERATIONS = {"journal": of_journal, "rules": of_rules, "users": of_users, "held": of_held}


def message_ms(site, jobs):
    before = meters.processor_seconds(site.process.pid)
    load.rate(site.port, jobs, CLIENTS)
    return 1000 * (meters.processor_seconds(site.process.pid) - before) / len(jobs)


def command_ms(site, *arguments, tries=journal.TRIES):
    command = partial(meters.timed, [*COMMAND, *arguments], site.environment)
    return least_ms(command, meters.own_seconds, tries)


def page_ms(site, path, login="admin"):
    _, _, console_pid, _ = site.children()
    visitor = Visitor(site)
    visitor.log_in(name=login)
    assert visitor.get(path).status == 200, path
    return least_ms(partial(visitor.get, path), partial(meters.exact_seconds, console_pid))


def least_ms(work, clock, tries=journal.TRIES):
    return 1000 * min(timeit.repeat(work, timer=clock, repeat=tries, number=1))
