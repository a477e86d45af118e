"""Searching and pruning the journal, and teaching from it, on both databases."""

import math
import time
from functools import partial

import pytest

from spamd.admin import journal, lessons, stats
from spamd.config import Config
from spamd.config.settings import JournalSettings, Users
from spamd.errors import SpamdError
from spamd.model.lessons import LabelSource
from spamd.store.journal import Search
from spamd.store.ledger import Outcome
from tests.support import mail
from tests.support.changes import teach, undo_latest
from tests.support.models import teachings
from tests.support.passing import DAY, entry, record

pytest_plugins = ["tests.support.stores"]

CONFIG = Config(users=Users(aliases={"sales@example.org": "ann@example.org"}))


def found(store, **wanted):
    return [entry.id for entry in journal.search_all(store, CONFIG, Search(**wanted))]


def test_searches_find_what_was_asked_for_and_nothing_else(store):
    record(
        store,
        entry(id="A", age=2 * DAY, subject="GRÜSSE aus Köln", message_id="<one@example.net>", queue_id="4Xq"),
        entry(id="B", to=["Bob+shop@Example.com", "ann@example.org"], verdict="spam", subject="100% off_"),
        entry(id="C", to=["joann@example.org"], subject="1000 offers", author_address="Eve@Other.example"),
    )
    for wanted, ids in [
        ({}, "CBA"),
        ({"to": ["ann@example.org"]}, "BA"),
        ({"to": ["<Sales@example.org>"]}, "BA"),
        ({"to": ["ann"]}, "BA"),
        ({"to": ["bob+other@example.com"]}, "B"),
        ({"to": ["@example.com"]}, "B"),
        ({"sender": "eve@other.example"}, "C"),
        ({"sender": ","}, ""),
        ({"sender": '" "'}, ""),
        ({"sender": "bounces@mailer.example.net"}, "CBA"),
        ({"sender": "other.example", "to": ["example.org"]}, "C"),
        ({"subject": "grüße"}, "A"),
        ({"subject": "0% off_"}, "B"),
        ({"subject": "' OR 1=1 --\0\udcff"}, ""),
        ({"verdict": "spam"}, "B"),
        ({"since": time.time() - DAY}, "CB"),
        ({"until": time.time() - DAY}, "A"),
        ({"mail_id": "one@example.net"}, "A"),
        ({"mail_id": "4Xq"}, "A"),
        ({"id": " b "}, "B"),
        ({"at_least": 0.9, "below": 1}, "B"),
    ]:
        assert found(store, **wanted) == list(ids), wanted
    (only,) = journal.search(store, CONFIG, Search(to=["example.com"]), 10).entries
    assert [outcome.recipient for outcome in only.outcomes] == ["Bob+shop@Example.com"]


def test_pages_miss_nothing_even_of_one_moment(store):
    now = time.time()
    ids = [each.id for each in record(store, *(entry(time=now, subject="a\0\udc80") for _ in range(7)))]
    seen, before = [], None
    for size in (3, 3, 1):
        page, before = journal.search(store, CONFIG, Search(), 3, before)
        assert len(page) == size
        seen += [each.id for each in page]
    assert (seen, before) == (ids[::-1], None)


def test_the_journal_is_bounded_by_age_and_size_and_the_figures_outlive_it(store):
    record(store, *(entry(id=str(days), age=days * DAY) for days in (31, 29, 2, 1)))
    assert store.sweep(Config(), seconds=math.inf)
    assert found(store) == ["1", "2", "29"]
    store.sweep(Config(journal=JournalSettings(max_size=store.journal.size() - 1)), seconds=math.inf)
    assert found(store) == ["1", "2"]
    store.sweep(Config(journal=None), seconds=math.inf)
    assert (found(store), store.journal.size()) == ([], 0)
    assert store._database.value("SELECT count(*) FROM journal_details") == 0
    assert stats.total(stats.by_day_and_domain(store, 0))["messages"] == 4


def test_teaching_by_id_is_the_same_lesson_as_from_the_file_and_can_be_undone(store):
    passed, unread = record(store, entry(mail.SPAM), entry(packed=None))
    store.ledger.teach(teachings([(False, mail.SPAM)], "ann@example.org", LabelSource.INFERENCE))
    mark = partial(teach, store, CONFIG, spam=True, user="sales@example.org")
    assert mark(passed.id.lower()) + mark(passed.id) == [Outcome.RELABELLED, Outcome.KNOWN]
    assert store.ledger.counts() == (0, 1)
    undo_latest(store)
    assert store.ledger.counts() == (1, 0)
    assert [change.action for change in store.audit.latest(10)] == ["undo", "teach"]
    for id, words in [(unread.id, "was not read"), ("FFFF", "has no message FFFF")]:
        with pytest.raises(SpamdError, match=words):
            mark(id)


def campaign(copy):
    text = " ".join(f"word{number}" for number in range(80))
    return mail.message(f"Dear customer {copy}, {text} reference {copy * 7919}", f"Notice {copy}")


def test_a_campaign_is_found_and_asked_about_once(store):
    copies = record(store, *(entry(campaign(copy), verdict="unsure") for copy in range(4)))
    alone, *_ = record(store, entry(mail.message("A word on the boat."), verdict="unsure"))
    record(store, *map(entry, mail.hams(30)), entry(minhash=None))
    near = journal.near_copies(store, copies[1])
    assert [copy.entry.id for copy in near] == [copies[3].id, copies[2].id, copies[0].id]
    questions = [(question.entry.id, question.alike) for question in lessons.unsure(store, 10)]
    assert questions == [(copies[3].id, 3), (alone.id, 0)]
    teach(store, CONFIG, copies[3].id, spam=True)
    assert [question.entry.id for question in lessons.unsure(store, 10)] == [alone.id]
