"""Seeded, synthetic mail for the sample and the tests. No sentence in it comes from real mail.

Run it to write the sample again: python corpora/synthetic.py
"""

import random
from email.message import EmailMessage
from email.policy import EmailPolicy
from email.utils import formatdate
from functools import cache, lru_cache
from pathlib import Path

# Each topic: sender, subjects, sentences. {a|b} picks one.
HAM = [
    (
        "{Build team|Operations|Project office} <{builds|ops|projects}@example.org>",
        [
            "{Re: |}{Agenda|Notes|Minutes} for {Monday|Thursday|the review}",
            "{Re: |}{Release|Migration|Backup} {plan|status}",
        ],
        [
            "The {draft|patch|schedule|report} is ready for {review|comments|a second look}.",
            "Can we move the {meeting|call|review} to {Tuesday|Friday|next week}?",
            "I {merged|reverted|tested} the change to the {parser|scheduler|billing code} this morning.",
            "The {nightly|staging|weekly} {build|backup|import} "
            "{failed twice|passed|took longer than usual}.",
            "Let me know if the {figures|estimates|dates} look wrong.",
        ],
    ),
    (
        "{Garden club|Choir|Book circle} <{club|choir|circle}@example.net>",
        ["{Saturday|Sunday} {lunch|rehearsal|walk}", "{Photos|Recipe|Plans} from the weekend"],
        [
            "We are meeting at the {library|station|old mill} at {ten|noon|half past two}.",
            "Bring {a raincoat|something to share|your own music} if you can.",
            "Thanks again for {dinner|the lift|the seedlings}, it was lovely.",
            "The {children|neighbours|new members} are coming too.",
        ],
    ),
    (
        "{Corner shop|City library} <{orders|news}@shop.example.com>",
        [
            "Your {order|receipt|reservation} is {confirmed|on its way}",
            "{This week's|Monthly} news and offers",
        ],
        [
            "Your {parcel|book|order} will arrive on {Wednesday|Monday}.",
            "Members get {ten percent off|free delivery} until the end of the month.",
            "You can {unsubscribe|change your preferences} in your account.",
            "Opening hours change for the {holidays|summer}.",
        ],
    ),
]
SPAM = [
    (
        "{Prize desk|Claims office|Rewards} <{win|claim|bonus}@{lucky|prize-now|jackpot}.example>",
        ["{CONGRATULATIONS|Final notice|You won}{!|!!!}", "Claim your {prize|$5,000|reward} {today|now}"],
        [
            "You have been selected to receive {a cash prize|$2,500,000|a free cruise}!",
            "Send your {bank details|processing fee|full name and address} to claim it.",
            "This {exclusive|guaranteed|secret} offer expires {tonight|in 24 hours}.",
            "{Act now|Click here|Reply at once}, no risk and no obligation!",
        ],
    ),
    (
        "{Discount pharmacy|Wealth club|Deals} <{sales|offers}@{cheap|best-price|mega}.example>",
        [
            "{Cheap|Genuine} {pills|watches|loans} {80% off|no prescription}",
            "{Double|Triple} your {income|crypto}",
        ],
        [
            "Lowest prices on {pills|replica watches|instant loans}, shipped discreetly.",
            "Earn {$900|$4,000} a day from home with no experience.",
            "{Lose weight|Get rich|Look younger} fast, 100% guaranteed.",
            "{Order now|Buy today} and get a free bonus!",
        ],
    ),
    (
        "{Account security|Mail administrator} <{alert|verify}@{secure-login|account-check}.example>",
        [
            "Your {account|mailbox|parcel} is {suspended|on hold}",
            "{Urgent|Action required}: verify your password",
        ],
        [
            "We detected unusual activity and {locked|limited} your account.",
            "{Verify|Confirm} your {password|card number} immediately to avoid closure.",
            "Failure to respond within {12|48} hours will delete all your messages.",
            "Your {payment|delivery} could not be completed.",
        ],
    ),
]


def stream(count, seed=0, spam_share=0.4, noise=0.0):
    """Pairs of (is spam, message). With `noise`, that share of the pieces is the other label's."""
    rng = random.Random(seed)
    for number in range(count):
        spam = rng.random() < spam_share
        yield spam, _message(rng, spam, noise, f"{seed}.{number}", 1_767_225_600 + 600 * number)


def mbox(messages):
    return b"".join(
        b"From MAILER-DAEMON Thu Jan  1 00:00:00 2026\n" + _quoted(raw) + b"\n" for raw in messages
    )


def _quoted(raw):
    return raw.replace(b"\r\n", b"\n").replace(b"\nFrom ", b"\n>From ").rstrip(b"\n") + b"\n"


class _CachingPolicy(EmailPolicy):
    """Parsing and folding headers is most of the work, and the same few come again and again."""

    header_max_count = cache(EmailPolicy.header_max_count)
    header_store_parse = lru_cache(4096)(EmailPolicy.header_store_parse)
    fold_binary = lru_cache(4096)(EmailPolicy.fold_binary)


_POLICY = _CachingPolicy(linesep="\r\n")


def _message(rng, spam, noise, name, moment):
    own, other = rng.choice(SPAM if spam else HAM), rng.choice(HAM if spam else SPAM)

    def topic():
        return other if rng.random() < noise else own

    sender = spin(rng, topic()[0])
    text = "\n".join(spin(rng, rng.choice(topic()[2])) for _ in range(rng.randint(3, 7)))
    link = f"https://{sender.partition('@')[2].rstrip('>')}/{rng.randrange(10**6)}"
    message = EmailMessage(_POLICY)
    message["From"], message["To"] = sender, "reader@example.org"
    message["Subject"] = spin(rng, rng.choice(topic()[1]))
    message.set_raw("Date", formatdate(moment))
    message.set_raw("Message-ID", f"<{name}@synthetic.example>")
    if rng.random() < 0.3:
        message.set_content(f'<p>{text}</p>\n<a href="{link}">More</a>', subtype="html")
    else:
        message.set_content(f"{text}\n{link}")
    return message.as_bytes()


def spin(rng, template):
    first, *choices = template.split("{")
    return first + "".join(
        rng.choice(options.split("|")) + rest
        for options, _, rest in (piece.partition("}") for piece in choices)
    )


if __name__ == "__main__":
    sample = list(stream(120, spam_share=0.5))
    for label in ("ham", "spam"):
        chosen = [raw for spam, raw in sample if spam == (label == "spam")]
        (Path(__file__).parent / f"sample-{label}.mbox").write_bytes(mbox(chosen))
