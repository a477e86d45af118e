"""Mail through real Postfix, spamd and Dovecot in the position `full`, with spamd killed at random: make soak

While each round of mail flows, users read what has come, digests go out, and the operator releases held mail
and blocks a sender, whose unread mail a second look then moves. Some of the releasing commands are killed.
The daemon is killed in the first quarter only. A new daemon's memory grows fastest, so the second quarter is
left out, and the third and fourth are compared.
"""

import argparse
import json
import random
import re
import signal
import smtplib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from benchmarks.speed import meters
from spamd.store.store import open_store
from tests.support import digests, mail
from tests.support.servers import Dovecot, Postfix
from tests.support.site import COMMAND, Site
from tests.support.waiting import free_port, program

SENDERS, USERS = 4, 20
ROUND = 1000  # messages
LARGE_EVERY = 500
CAMPAIGN_EVERY, HELD_BY_RULE_EVERY = 47, 53  # primes, so that all users get some
RELEASED_EACH_ROUND, RELEASED_AT_ONCE = 50, 5000
PROCESSES = ("supervisor", "learner", "metrics", "console", "worker")  # in the order that they start
LESSONS_KEPT = 5000  # the model's memory grows with the ledger, up to this bound
HEAP_PERCENTILE = 90
TOLERATED_HEAP_GROWTH = 1.1
TOLERATED_PEAK_GROWTH = 1.15  # more, because a peak is a single reading

HAMS = mail.hams(300, seed=11)
SAMPLES = HAMS + mail.spams(100, seed=12)


def campaign_domain(round_number):
    return f"campaign{round_number}.example"


def numbered(number):
    sample = SAMPLES[number % len(SAMPLES)]
    if number % CAMPAIGN_EVERY == 0:
        # It reads like good mail, or the model would soon junk it on arrival and leave a second look no work.
        author = f"From: offers@{campaign_domain(number // ROUND)}\r\n".encode()
        sample = re.sub(rb"(?m)^From: .*\n", author, HAMS[number % len(HAMS)], count=1)
    elif number % HELD_BY_RULE_EVERY == 0:
        sample = mail.message(sender="offers@held.example")
    awkward = b".\r\n.dot\r\nFrom here\r\n8 bit \xc3\xa9\r\n" * (1 if number % LARGE_EVERY else 20_000)
    return b"X-Soak: %d\r\n" % number + sample + awkward + b"number %d\r\n" % number


def address(user):
    return f"user{user}@example.org"


def send(port, numbers):
    """Send each message until it is taken, as a mail server would. Return how many were refused for good."""
    waiting, refused = list(numbers), 0
    while waiting:
        try:
            with closing(smtplib.SMTP("127.0.0.1", port, "client.example", timeout=300)) as client:
                while waiting:
                    client.sendmail("writer@example.net", address(waiting[-1] % USERS), numbered(waiting[-1]))
                    waiting.pop()
        except smtplib.SMTPException as error:
            if _reply_code(error) >= 500:
                print(f"message {waiting.pop()} was refused: {error}")
                refused += 1
            time.sleep(0.5)
    return refused


def _reply_code(error):
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return max(code for code, _ in error.recipients.values())
    return getattr(error, "smtp_code", 0)


class Chain:
    """The servers, and what the people at the site do."""

    def __init__(self, site, stack):
        self.site, milter = site, free_port()
        self.dovecot = stack.enter_context(Dovecot())
        self.postfix = stack.enter_context(
            Postfix("postfix-full.cf", {11332: milter, 10024: site.port}, None)
        )
        site.train(mail.hams(100), mail.spams(100))
        site.run("block", "held.example", "--action", "hold")
        doveadm = f"{program('doveadm')} -c {self.dovecot.path}/dovecot.conf"
        sources = [{"maildir": f"{self.dovecot.mail}/*/*/Maildir"}]
        site.configure(
            listen=[f"milter://127.0.0.1:{milter}", f"lmtp://127.0.0.1:{site.port}"],
            deliver=f"lmtp://127.0.0.1:{self.dovecot.lmtp_port}",
            full={"release_to": f"smtp://127.0.0.1:{self.postfix.return_port}"},
            console=f"http://127.0.0.1:{free_port()}",
            thresholds={"hold": 0.99},
            learn={"interval": 5, "grace": "30s", "max_messages": LESSONS_KEPT, "sources": sources},
            digest={"every": "30s", "from": "postmaster@example.org"},
            recall={"automatic": True, "doveadm": doveadm},
        ).serve(forked=False)
        stack.callback(site.stop)
        self.released, self.release_log = 0, site.path / "release.log"
        self.release_log.touch()

    def read_mail(self):
        """Mark all as read but the campaigns in the inbox, which wait for a second look."""
        for user in range(USERS):
            with self.dovecot.login(address(user)) as client:
                for folder, spared in (("INBOX", ['NOT FROM "offers@campaign"']), ("Junk", [])):
                    client.select(folder)
                    [unread] = client.uid("SEARCH", "UNSEEN", *spared)[1]
                    if unread:
                        client.uid("STORE", unread.replace(b" ", b","), "+FLAGS.SILENT", r"\Seen")

    def archive_mail(self, keep):
        """Move all but each user's newest read messages to where neither Dovecot nor spamd looks."""
        for home in self.dovecot.mail.glob("*/*/"):
            maildir = home / "Maildir"
            # A file's name starts with the time of its delivery, and ends with S once it is read.
            newest_first = sorted(maildir.glob("**/cur/*:2,S"), key=attrgetter("name"), reverse=True)
            for path in newest_first[keep:]:
                archived = home / "Archive" / path.relative_to(maildir)
                archived.parent.mkdir(parents=True, exist_ok=True)
                path.rename(archived)

    def block_campaign(self, round_number):
        """Block its sender, and approve what earlier blocks call for, which may be past the daily limit."""
        self.site.run("block", campaign_domain(round_number))
        approve = [*COMMAND, "second-look", "--approve"]
        done = subprocess.run(approve, env=self.site.environment, capture_output=True, text=True)
        assert done.returncode == 0 or "no moves wait for an answer" in done.stderr, done.stderr

    def held_ids(self):
        return [json.loads(line)["id"] for line in self.site.output("held", "--json").splitlines()]

    def release(self, ids, *, kill_after=None):
        """Run `spamd release`, and kill it after so many messages. What it fails to release stays held."""
        arguments, environment = [*COMMAND, "release", *ids], self.site.environment
        with (
            self.release_log.open("ab") as log,
            subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=log) as command,
        ):
            releases = (line for line in command.stdout if line.startswith(b"released "))
            for count, _ in enumerate(releases, 1):
                self.released += 1
                if count == kill_after:
                    command.kill()

    def release_all(self):
        ids = self.held_ids()
        while ids:
            self.release(ids[:RELEASED_AT_ONCE])
            self.wait_for_queue()
            before, ids = ids, self.held_ids()
            assert ids != before, f"{len(ids)} messages cannot be released"

    def wait_for_queue(self):
        for _ in range(3):  # a message may be between two queues during one look
            self.postfix.wait(lambda: time.sleep(1) or not self.postfix.queued(), 1800)

    def second_look_moves(self):
        with open_store(self.site.config) as store:
            return store._database.value("SELECT count(*) FROM journal_outcomes WHERE moved_to IS NOT NULL")


class Memory(NamedTuple):
    """In megabytes."""

    total: float
    heaps: dict[str, float]  # of the long-lived processes, by name

    @classmethod
    def of(cls, site):
        supervisor, children = site.process.pid, site.children()
        # The names are wrong once a process has died, which is a fault of its own.
        pids = dict(zip(PROCESSES, [supervisor, *children], strict=False))
        heaps = {name: meters.heap_megabytes(pid) for name, pid in pids.items()}
        _, *sandboxes = meters.family(children[-1])
        heaps["worker's largest sandbox"] = max(map(meters.heap_megabytes, sandboxes), default=0)
        return cls(meters.megabytes(supervisor), heaps)

    def __str__(self):
        heaps = ", ".join(f"{name} {heap:.0f}" for name, heap in self.heaps.items())
        return f"{self.total:.0f} MB; heaps: {heaps}"


def level_of(readings):
    """Return the highest total, and a high percentile of each heap.

    The learner's heap is larger during a refit, and its sandboxes come and go. So a median would move with
    the share of the time that it is busy, which grows during a run.
    """
    heaps = {
        name: np.percentile([each.heaps.get(name, 0) for each in readings], HEAP_PERCENTILE)
        for name in readings[-1].heaps
    }
    return Memory(max(each.total for each in readings), heaps)


def has_grown(earlier, later):
    return later.total > TOLERATED_PEAK_GROWTH * earlier.total or any(
        later.heaps.get(name, 0) > TOLERATED_HEAP_GROWTH * heap for name, heap in earlier.heaps.items()
    )


def run_rounds(chain, messages, kills, keep):
    """Return how many messages were refused, and the daemon's memory after each round."""
    site, rng, rounds = chain.site, random.Random(0), range(-(-messages // ROUND))
    kills_by_round = Counter(rng.choices(rounds[: len(rounds) // 4], k=kills))
    refused, memory, started = 0, [], time.monotonic()
    with ThreadPoolExecutor(SENDERS) as pool:
        for round_number in rounds:
            numbers = range(round_number * ROUND, min(messages, (round_number + 1) * ROUND))
            senders = [pool.submit(send, chain.postfix.port, numbers[at::SENDERS]) for at in range(SENDERS)]
            if round_number:
                chain.block_campaign(round_number - 1)
            for _ in range(kills_by_round[round_number]):
                time.sleep(rng.uniform(0.5, 4))
                site.stop(signal.SIGKILL)
                site.serve(forked=False)
            if ids := chain.held_ids()[:RELEASED_EACH_ROUND]:
                chain.release(ids, kill_after=rng.randint(1, 2 * len(ids)))
            chain.read_mail()
            if keep is not None:
                chain.archive_mail(keep)
            refused += sum(sender.result() for sender in senders)
            chain.postfix.wait(lambda: time.sleep(0.5) or chain.postfix.queued() < ROUND // 2, 1800)
            memory.append(Memory.of(site))
            seconds = time.monotonic() - started
            print(f"{numbers.stop:,} sent after {seconds:.0f} s; {memory[-1]}", file=sys.stderr)
    return refused, memory


def stored_mail(dovecot):
    """Return how often each message is stored, the ids in each digest, and how many copies are damaged.

    A copy in another user's mailbox counts as damaged, and so does mail that is neither ours nor a digest.
    """
    copies, listed_ids, damaged = Counter(), {}, 0
    for path in [*dovecot.mail.glob("**/new/*"), *dovecot.mail.glob("**/cur/*")]:
        stored = path.read_bytes()
        if found := re.search(rb"\nX-Soak: (\d+)", stored):
            number = int(found[1])
            copies[number] += 1
            domain, user, *_ = path.relative_to(dovecot.mail).parts
            is_whole = stored.endswith(numbered(number).replace(b"\r", b""))
            damaged += not is_whole or f"{user}@{domain}" != address(number % USERS)
        elif signature := mail.header(stored, "X-Spamd-Digest"):
            # After a kill, Postfix may deliver one digest twice, as it may any message.
            listed_ids[signature] = re.findall(r"(?:\?t=|Its id is )(\w+)", digests.part(stored))
        else:
            damaged += 1
    return copies, list(listed_ids.values()), damaged


def repeating_digests(listed_ids):
    """Return how many digests list a message that is also in one counted before them."""
    seen, repeating = set(), 0
    for ids in listed_ids:
        repeating += not seen.isdisjoint(ids)
        seen.update(ids)
    return repeating


def soak(site, messages, kills, keep):
    """Return what went wrong."""
    with ExitStack() as stack:
        chain = Chain(site, stack)
        refused, memory = run_rounds(chain, messages, kills, keep)
        chain.wait_for_queue()
        released_meanwhile = chain.released
        chain.release_all()
        chain.wait_for_queue()  # a second look may have released the last of it
        died = site.metrics()["spamd_restarts_total"]  # since the last kill
        site.stop()  # so that nothing moves while it is counted
        copies, listed_ids, damaged = stored_mail(chain.dovecot)
        moves, bounced = chain.second_look_moves(), refused + chain.postfix.log.count("status=bounced")
    lost, quarter = messages - len(copies), len(memory) // 4
    earlier, later = level_of(memory[-2 * quarter : -quarter]), level_of(memory[-quarter:])
    print(
        f"{messages:,} sent, {kills} kills; {released_meanwhile:,} released meanwhile and "
        f"{chain.released - released_meanwhile:,} at the end; {len(listed_ids):,} digests; "
        f"{moves:,} moved by a second look\n"
        f"lost {lost}, damaged {damaged}, bounced {bounced}, duplicates {copies.total() - len(copies)}\n"
        f"the highest total, and the {HEAP_PERCENTILE}th percentile of each heap:\n"
        f"third quarter: {earlier}\nfourth quarter: {later}"
    )
    faults = {
        "mail was lost, damaged or bounced": lost or damaged or bounced,
        # A kill just after a digest's last byte has its messages listed again.
        "digests listed mail again": repeating_digests(listed_ids) > kills,
        "memory grew": has_grown(earlier, later),
        "the daemon or a release logged a traceback": "Traceback" in site.log + chain.release_log.read_text(),
        "a process of the daemon died by itself": died,
        "releases or digests are missing": not (released_meanwhile and any(listed_ids)),
        "second looks moved less than a quarter of the campaigns": moves < messages / CAMPAIGN_EVERY / 4,
    }
    return [fault for fault, has_happened in faults.items() if has_happened]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=160_000)
    parser.add_argument("--kills", type=int, default=25)
    parser.add_argument("--keep", type=int, help="read messages left in each user's mailbox; by default, all")
    options = parser.parse_args()
    if options.messages < 4 * ROUND:
        parser.error(f"it takes {4 * ROUND:,} messages to read the memory in each quarter")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit("; ".join(soak(Site(scratch), options.messages, options.kills, options.keep)) or None)
