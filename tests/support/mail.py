"""Messages for tests: composed, synthetic, and the public streams where they are present."""

import email
import random
import re
import tarfile
from functools import cache
from pathlib import Path

from corpora import synthetic
from spamd.policy.decision import GTUBE
from tests.support.skips import missing

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def message(body="Hello.", subject="A note", sender="writer@example.org", extra=""):
    text = f"From: {sender}\nTo: reader@example.org\nSubject: {subject}\n{extra}\n{body}\n"
    return text.replace("\n", "\r\n").encode()


def hams(count, seed=1):
    return [raw for _, raw in synthetic.stream(count, seed, spam_share=0)]


def spams(count, seed=2):
    return [raw for _, raw in synthetic.stream(count, seed, spam_share=1)]


HAM, SPAM, TEST_SPAM = hams(1, 901)[0], spams(1, 902)[0], message(GTUBE)


def newsletter(issue):
    """One sender's issues, which share a frame and look like spam to a model of synthetic mail."""
    rng = random.Random(issue)
    news = " ".join(rng.choices("kite reel spar sail gust launch festival beach line knot".split(), k=3))
    body = (
        "You have been selected to receive a free cruise! This exclusive offer expires in 24 hours. "
        "Act now, no risk and no obligation! Lowest prices on replica watches, shipped discreetly. "
        "Earn $900 a day from home with no experience. Get rich fast, 100% guaranteed. "
        "Failure to respond within 48 hours will delete all your messages. "
        f"Send your bank details to claim it. {news}. Order now and get a free bonus!"
    )
    return message(
        body,
        f"Kite deals, issue {issue}",
        "Kite Weekly <news@kites.example>",
        "List-Id: <weekly.kites.example>\n",
    )


def header(raw, name):
    return email.message_from_bytes(raw)[name]


def on_the_wire(raw):
    """What the relay makes of line ends."""
    lines = raw.replace(b"\r\n", b"\n").replace(b"\r", b" ").removesuffix(b"\n")
    return lines.replace(b"\n", b"\r\n") + b"\r\n"


def without_our_headers(raw):
    ours = re.match(
        rb"Received: from [^\r\n]*\r\n\tby \S+ \(spamd\)[^\r\n]*\r\n"
        rb"\t[^\r\n]*\r\n(?:X-Spam-[^\r\n]*\r\n){3,7}",
        raw,
    )
    assert ours, raw[:500]
    return raw[ours.end() :]


def shared(path):
    if not (SHARED / path).exists():
        missing(f"../shared/{path}")
    return SHARED / path


@cache
def public_stream(name):
    with tarfile.open(shared(f"corpora/{name}.tar.xz")) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    lines = [line.split() for line in files[f"{name}/index"].decode().splitlines()]
    return [(label == "spam", files[f"{name}/{path}"]) for label, path in lines]


def make_maildir(path):
    for name in ("cur", "new", "tmp"):
        (path / name).mkdir(parents=True, exist_ok=True)
    return path
