"""Mail through real Postfix, spamd and Dovecot, with spamd killed at random: make soak

The worst spam is held through the kills. It is released at the end, by a command that is killed too.
"""

import argparse
import json
import random
import re
import signal
import smtplib
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support import mail
from tests.support.servers import Dovecot, Postfix
from tests.support.site import COMMAND, Site

SENDERS, USERS = 4, 50
RELEASED_AT_ONCE = 5000
SAMPLES = mail.hams(300, seed=11) + mail.spams(200, seed=12)


def numbered(number):
    awkward = b".\r\n.dot\r\nFrom here\r\n8 bit \xc3\xa9\r\n" * (1 if number % 500 else 20_000)
    return b"X-Soak: %d\r\n" % number + SAMPLES[number % len(SAMPLES)] + awkward + b"number %d\r\n" % number


def send(port, numbers):
    with smtplib.SMTP("127.0.0.1", port, "client.example", timeout=300) as client:
        for number in numbers:
            client.sendmail("writer@example.org", f"user{number % USERS}@example.org", numbered(number))


def wait_for_queue(postfix):
    for _ in range(3):  # a message may be between two queues during one look
        postfix.wait(lambda: time.sleep(1) or not postfix.queued(), 1800)


def held_ids(site):
    return [json.loads(line)["id"] for line in site.output("held", "--json").splitlines()]


def release_all(site):
    """Returns how many were held."""
    ids = held_ids(site)
    assert ids, "nothing was held"
    command = [*COMMAND, "release", *ids[:RELEASED_AT_ONCE]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=site.environment) as releasing:
        for _ in range(min(len(ids), 100)):
            releasing.stdout.readline()
        releasing.kill()
    while left := held_ids(site):
        site.run("release", *left[:RELEASED_AT_ONCE])
    return len(ids)


def soak(site, messages, kills):
    rng = random.Random(0)
    site.train(mail.hams(100), mail.spams(100))
    with (
        Dovecot() as dovecot,
        Postfix(
            "postfix-after-queue.cf", {10025: site.port}, f"lmtp:inet:127.0.0.1:{dovecot.lmtp_port}"
        ) as postfix,
    ):
        sources = [{"maildir": f"{dovecot.mail}/*/*/Maildir"}]
        site.configure(
            deliver=f"smtp://127.0.0.1:{postfix.return_port}",
            thresholds={"hold": 0.99},
            learn={"interval": 5, "grace": 0, "sources": sources},
        ).serve()
        with ThreadPoolExecutor(SENDERS) as pool:
            senders = [
                pool.submit(send, postfix.port, range(first, messages, SENDERS)) for first in range(SENDERS)
            ]
            for moment in sorted(rng.sample(range(int(messages * 0.95)), kills)):
                while site.log.count('reply="250') < moment:
                    time.sleep(0.3)
                time.sleep(rng.random())
                site.stop(signal.SIGKILL)
                site.serve()
        for sender in senders:
            sender.result()
        wait_for_queue(postfix)
        held = release_all(site)
        wait_for_queue(postfix)
        copies, damaged, verdicts = Counter(), 0, Counter()
        for path in dovecot.mail.glob("**/new/*"):
            stored = path.read_bytes()
            number = int(re.search(rb"\nX-Soak: (\d+)", stored)[1])
            copies[number] += 1
            damaged += not stored.endswith(numbered(number).replace(b"\r", b""))
            verdicts[mail.header(stored[:2000], "X-Spam-Verdict") or "released"] += 1
        lost, bounced = messages - len(copies), postfix.log.count("status=bounced")
        print(
            f"{messages} sent, {kills} kills, {postfix.log.count('status=deferred')} deferrals; "
            f"{held} held; verdicts {dict(verdicts)}"
        )
        print(f"lost {lost}, damaged {damaged}, bounced {bounced}, duplicates {copies.total() - len(copies)}")
        return lost + damaged + bounced


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=50_000)
    parser.add_argument("--kills", type=int, default=25)
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(scratch)
        try:
            raise SystemExit(bool(soak(site, **vars(parser.parse_args()))))
        finally:
            site.stop()
