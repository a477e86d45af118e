"""Daily counts and mistakes, on both databases."""

import time

from spamd.admin import stats
from spamd.config import Config
from spamd.model.lessons import LabelSource
from spamd.pipeline.envelope import new_id
from spamd.store.journal import Entry, RecipientOutcome
from tests.support import mail
from tests.support.changes import teach
from tests.support.models import teachings
from tests.support.passing import DAY, entry, record

pytest_plugins = ["tests.support.stores"]


def test_only_corrections_against_the_verdict_are_mistakes(store):
    both = ["ann@example.org", "bob@example.com"]
    raws = mail.spams(4)
    missed, flagged, confirmed, regretted = record(
        store,
        entry(raws[0], both, "unsure", age=3 * DAY),
        entry(raws[1], both, "spam"),
        entry(raws[2], verdict="spam"),
        entry(raws[3]),
    )
    store.ledger.teach(teachings([(False, mail.HAM)], authority=LabelSource.CORRECTION))  # it never passed
    for passed, spam, user in [
        (missed, True, "ann@example.org"),
        (missed, True, None),
        (flagged, False, "bob@example.com"),
        (confirmed, True, None),
        (regretted, True, "ann@example.org"),
        (regretted, False, "ann@example.org"),
    ]:
        teach(store, Config(), passed.id, spam=spam, user=user)
    assert stats.summed_by("domain", stats.by_day_and_domain(store, 0)) == {
        "example.com": {"messages": 2, "unsure": 1, "spam": 1, "corrected_to_spam": 1, "corrected_to_ham": 1},
        "example.org": {"messages": 4, "ham": 1, "unsure": 1, "spam": 2, "corrected_to_spam": 1},
    }
    lately = stats.total(stats.by_day_and_domain(store, time.time() - DAY))
    assert lately == {"messages": 4, "ham": 1, "spam": 3, "corrected_to_ham": 1}
    volume = store.journal.volume(time.time() - DAY, 3600)
    assert sum(period.total for period in volume if period.verdict == "spam") == 3


def test_attempts_are_one_message_unless_something_known_of_both_differs(store):
    def attempt(action, to="ann@example.org", age=0, **known):
        outcome = RecipientOutcome(0, to, to, "ham", 0.1, 0.1, action)
        record(store, Entry(new_id(), time.time() - age, "LMTP", [outcome], sender="a@example.net", **known))
        counts = stats.total(stats.by_day_and_domain(store, 0))
        assert counts["messages"] == counts["deferred"] + counts["ham"]
        return counts["deferred"], counts["ham"]

    assert attempt("defer", to="", queue_id="A") == (1, 0)
    assert attempt("defer", queue_id="A", identity=b"a") == (1, 0)
    assert attempt("defer", to="", queue_id="A") == (1, 0)
    assert attempt("defer", "bob@example.org", queue_id="A") == (2, 0)
    assert attempt("deliver", queue_id="B", identity=b"b") == (2, 1)
    assert attempt("deliver", queue_id="C", identity=b"a") == (1, 2)
    assert attempt("defer", declared_size=10) == (2, 2)
    assert attempt("defer", declared_size=20) == (3, 2)
    assert attempt("deliver", declared_size=20, identity=b"d") == (2, 3)
    assert attempt("defer", "eve@example.org", age=8 * DAY) == (3, 3)
    store.stats.prune(0)
    assert attempt("deliver", "eve@example.org") == (3, 4)  # too late to be the same message
    assert store.stats.scores() == {0.1: 4}
