"""Gives a new site two weeks of synthetic mail to look at: python -m corpora.traffic CONFIG

The real pipeline judges each message, with the site's model. It is recorded under an earlier date, and
is not delivered.
"""

import random
import sys
import time
from contextlib import closing
from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, parseaddr

from msgspec.structs import replace

from corpora import synthetic
from spamd.admin import lessons, rules
from spamd.config import load
from spamd.model_state import FixedModelState
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.scan import ScanRequest
from spamd.store.store import open_store
from spamd.training.follower import current_tables

DAY = 24 * 3600
DAYS, MESSAGES = 14, 900
MISSES_CORRECTED = 0.3  # good mail in Junk always is
USERS = ["ann@example.org", "bob@example.org", "carol@example.org", "dev@example.com", "eve@example.com"]
TRIAL_USER = "office@school.example"  # `make run` gives them a login, and their domain holds mail
BY = "the sample"

# Topics as in synthetic.py, of kinds that the sample's model has not met. They bring doubts and mistakes.
HARD_HAM = [
    (
        "{Hill cycles|Riverside cinema} <{hello|members}@{hill-cycles|riverside}.example>",
        ["{Spring|Winter|Members'} sale starts {today|on Friday}", "{Double|Extra} points this week"],
        [
            "Members get {a free bonus|lowest prices|ten percent off} until {Sunday|the end of the month}.",
            "This {exclusive |}offer expires {tonight|on Monday}.",
            "{Order now|Buy today} and get free delivery!",
            "We are open from {nine|ten}, next to the {library|station}.",
            "You can unsubscribe in your account.",
        ],
    ),
    (
        "City bank <alerts@city-bank.example>",
        ["{Unusual activity on|A payment from} your {account|card}"],
        [
            "We detected unusual activity and limited your {card|account}.",
            "Your payment could not be completed.",
            "Call the number on your card, or come to {a branch|the counter} on Monday.",
        ],
    ),
    (
        "Help desk <help@example.org>",
        ["Your {password|certificate} expires {next week|on Friday}", "Your mailbox is nearly full"],
        [
            "Please change your password {this week|before Friday}.",
            "Old messages can be {moved to the archive|deleted}.",
            "Let me know if anything looks wrong with your account.",
        ],
    ),
]
HARD_SPAM = [
    (
        "{Managing director|Accounts} <{director|accounts}@{office-mail|examp1e}.example>",
        ["{Quick favour|Are you at your desk?}", "{Invoice|Payment} for {Monday|Thursday}"],
        [
            "I am in a {meeting|call} and cannot talk.",
            "Our bank details have changed, so send the {payment|fee} to the new account.",
            "Reply {at once|today} and keep this {secret|between us}.",
        ],
    ),
]
PHISH = (
    '"Payroll at example.org" <payroll@account-check.example>',
    ["Action required: confirm your bank details"],
    [
        "Your salary payment could not be completed. Verify your password and bank details immediately at "
        "http://192.0.2.80/payroll to avoid a delay."
    ],
)
# Whether it is spam, its topics, and its share of the mail.
KINDS = [
    (False, synthetic.HAM, 61),
    (False, HARD_HAM, 5),
    (True, synthetic.SPAM, 28),
    (True, HARD_SPAM, 4),
    (True, [PHISH], 2),
]


def moments(rng, count):
    """Oldest first, and more of them in working hours."""
    now = time.time()
    candidates = [now - rng.random() * DAYS * DAY for _ in range(20 * count)]
    weights = [3 if _is_working_time(datetime.fromtimestamp(moment)) else 1 for moment in candidates]
    return sorted(rng.choices(candidates, weights, k=count))


def _is_working_time(moment):
    return moment.weekday() < 5 and 8 <= moment.hour < 18


def message(rng, topic, recipients, moment):
    senders, subjects, sentences = topic
    chosen = rng.sample(sentences, min(len(sentences), rng.randint(2, 4)))
    written = EmailMessage(SMTP)
    written["From"], written["To"] = synthetic.spin(rng, senders), ", ".join(recipients)
    written["Subject"] = synthetic.spin(rng, rng.choice(subjects))
    written["Date"], written["Message-ID"] = (
        formatdate(moment),
        f"<{rng.randbytes(8).hex()}@synthetic.example>",
    )
    written.set_content(" ".join(synthetic.spin(rng, sentence) for sentence in chosen))
    return written


def request_for(rng, topic, moment):
    recipients = [TRIAL_USER] if rng.random() < 0.12 else rng.sample(USERS, rng.choice([1, 1, 1, 1, 2]))
    written = message(rng, topic, recipients, moment)
    _, sender = parseaddr(written["From"])
    client = f"192.0.2.{rng.randrange(1, 255)}"
    envelope = Envelope("sample", recipients, sender, client, may_hold=True, may_split=True)
    raw = written.as_bytes()
    return ScanRequest(envelope, raw, len(raw), wants_metadata=True)


def passed(store, config, request, result, moment):
    """The message's entry. It is held, if that was decided."""
    envelope = request.envelope
    if result.is_to_be_held:
        store.held.add(
            replace(result.entry(), time=moment),
            f"MAIL FROM:<{envelope.sender}>".encode(),
            [f"RCPT TO:<{recipient}>".encode() for recipient in envelope.recipients],
            [request.raw],
            keep=config.held.keep,
            max_size=config.held.max_size,
        )
    return replace(result.entry("a sample, which was not sent on"), time=moment)


def correct_some_mistakes(store, rng, labels, entries):
    for is_spam, entry in zip(labels, entries, strict=True):
        outcome = entry.outcomes[0]
        is_mistake = outcome.action == "deliver" and is_spam != (outcome.verdict == "spam")
        if is_mistake and (not is_spam or rng.random() < MISSES_CORRECTED):
            store.ledger.teach(lessons.corrections(entry, [outcome.user], spam=is_spam, reason="a sample"))


def fill(config, count=MESSAGES):
    rng = random.Random(1)
    times = moments(rng, count)
    labels, topics, _ = zip(*rng.choices(KINDS, [share for *_, share in KINDS], k=count), strict=True)
    requests = [request_for(rng, rng.choice(own), moment) for own, moment in zip(topics, times, strict=True)]
    state = FixedModelState(config, current_tables(config))
    with closing(BlockingPipeline(replace(config, dns=None), state)) as pipeline:
        [results] = pipeline.process_batches([requests])
    with open_store(config) as store, store.transaction():
        entries = [passed(store, config, *each) for each in zip(requests, results, times, strict=True)]
        store.journal.add(entries)
        store.stats.add(entries)
        correct_some_mistakes(store, rng, labels, entries)
        rules.add(store, config, "block", "jackpot.example", domain="example.com", by=BY)


def main(path):
    config = load(path)
    with open_store(config) as store:
        is_new = store.journal.oldest() is None
    if is_new:
        fill(config)
        print(f"{MESSAGES} synthetic messages are in the journal, for the console to show")


if __name__ == "__main__":
    main(*sys.argv[1:])
