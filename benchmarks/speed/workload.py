"""The mail that is used, and sites that have learned it."""

import itertools
import random
import shutil
from contextlib import contextmanager
from functools import cache

from benchmarks.speed.meters import timed
from corpora import synthetic
from tests.support import mail
from tests.support.site import COMMAND, Site
from tests.support.waiting import free_port

DEFAULT_MODEL = {"slots": 1 << 22}  # tests use a smaller table
RECENT_SETS = ("recent-a", "phish-a", "wanted-a")


def stream():
    """Mail of 2002. Every filter is trained on it, since the recent sets give their labels away."""
    return mail.public_stream("spamassassin")


@cache
def recent():
    """Today's mail, mostly HTML, in a fixed shuffled order."""
    messages = [message for name in RECENT_SETS for message in mail.public_stream(name)]
    random.Random(0).shuffle(messages)
    return messages


WORKLOADS = {"recent mail": recent, "mail of 2002": stream}


def repeated(count, workload=stream):
    return itertools.islice(itertools.cycle(workload()), count)


def distinct(count):
    """The stream, repeated, with a few words of its own for each copy, and so an identity."""
    for number, (spam, raw) in enumerate(repeated(count)):
        yield spam, b"Message-ID: <%d@copy>\n" % number + raw + b"\ncopy%d ref%d\n" % (number, number * 7)


def jobs(protocol, workload=recent):
    """The messages as a client of `load` sends them."""
    return [protocol(mail.on_the_wire(raw)) for _, raw in workload()]


def write_mboxes(folder, labelled):
    """The paths of the ham and the spam."""
    folder.mkdir(exist_ok=True)
    with (folder / "ham").open("wb") as ham, (folder / "spam").open("wb") as spam:
        for is_spam, raw in labelled:
            (spam if is_spam else ham).write(synthetic.mbox([raw]))
    return folder / "ham", folder / "spam"


@cache
def trained_site(folder, count):
    site = Site(folder / f"site{count}", model=DEFAULT_MODEL, learn={"interval": 60}, **everything_on())
    ham, spam = write_mboxes(site.path / "in", distinct(count))
    run = timed([*COMMAND, "train", "--ham", ham, "--spam", spam], site.environment)
    print(
        f"train {count:,} messages, {(ham.stat().st_size + spam.stat().st_size) / 1e6:,.0f} MB: "
        f"{run.seconds:.1f} s, {run.megabytes:.0f} MB of memory; "
        f"store {site.store.stat().st_size / 1e6:.0f} MB"
    )
    shutil.rmtree(site.path / "in")
    return site


def copy_of(trained, path, **settings):
    """Return a new site at `path` that has learned what `trained` has."""
    shutil.rmtree(path, ignore_errors=True)
    site = Site(path, model=DEFAULT_MODEL, learn={"interval": 60}, **settings)
    shutil.copytree(trained.store.parent, site.store.parent)
    return site


@contextmanager
def serving(site, *wrapper, **settings):
    try:
        yield site.configure(**settings).serve(*wrapper, forked=False)
    finally:
        site.stop()


def relaying(site, sink, *wrapper, **settings):
    ends = {"listen": f"smtp://127.0.0.1:{site.port}", "deliver": f"smtp://127.0.0.1:{sink}"}
    return serving(site, *wrapper, **ends, **settings)


def everything_on():
    """Return the settings for all but the DNS and ClamAV. A second look has no mailbox to open."""
    return {
        "console": f"http://127.0.0.1:{free_port()}",
        "outgoing": {"max_recipients": 300, "max_spam": 5},
        "digest": {"every": "1d", "from": "postmaster@example.org"},
        "recall": {"automatic": True, "doveadm": "off"},
    }
