"""Builds journal entries and held mail as the daemon would record them, and dumps and restores a store."""

import io
import itertools
import time

from spamd.config.settings import Users
from spamd.config.users import canonical
from spamd.evidence.features import featurize
from spamd.evidence.minhash import minhashes_of
from spamd.store import schema
from spamd.store.extracts import unpack
from spamd.store.journal import Entry, RecipientOutcome
from tests.support import mail
from tests.support.models import teachings

DAY = 24 * 3600
FIXTURES = mail.ROOT / "tests/stores"  # a store and a backup in each released format

_PROBABILITIES = {"ham": 0.02, "unsure": 0.7, "spam": 0.995}
_numbers = itertools.count(1)


def entry(raw=mail.HAM, to=("ann@example.org",), verdict="ham", action="deliver", age=0, **fields):
    (lesson,) = teachings([(False, raw)])
    extract, probability = unpack(lesson.packed), _PROBABILITIES.get(verdict)
    outcomes = [
        RecipientOutcome(position, name, canonical(name, Users()), verdict, probability, probability, action)
        for position, name in enumerate(to)
    ]
    usual = {
        "id": f"{next(_numbers):012X}",
        "time": time.time() - age,
        "via": "smtp",
        "outcomes": outcomes,
        "sender": "bounces@mailer.example.net",
        "author_address": "writer@example.net",
        "subject": extract.subject,
        "size": len(raw),
        "identity": lesson.identity,
        "packed": lesson.packed,
        "minhash": minhashes_of(featurize([extract]))[0],
    }
    return Entry(**usual | fields)


def record(store, *entries):
    store.journal.add(entries)
    store.stats.add(entries)
    return entries


def hold(store, raw=mail.SPAM, to=("ann@example.org",), keep=DAY, max_size=1 << 30, **fields):
    """Hold a message and return its entry, or None if there is no room."""
    held = entry(raw, to, "spam", "hold", **fields)
    commands = [b"RCPT TO:<%s>" % name.encode() for name in to]
    sender = b"MAIL FROM:<%s>" % held.sender.encode()
    if not store.held.add(held, sender, commands, [raw], keep=keep, max_size=max_size):
        return None
    record(store, held)
    return held


def contents(store, format=None):
    return {
        table.name: sorted(store._database.rows(table.select), key=repr)
        for table in schema.tables_of(format or schema.FORMAT)
    }


def owners_of_correspondents(store):
    return [owner for owner, *_ in store._database.rows(schema.CORRESPONDENTS.select)]


def exported(store):
    store.export(file := io.BytesIO())
    return file.getvalue()


def restore(store, data):
    store.restore(io.BytesIO(data), "the backup")
