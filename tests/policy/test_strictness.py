"""A user's strictness: what it may change, and that both previews foretell what policy then does."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.admin import self_service, strictness, thresholds
from spamd.admin.access import Viewer
from spamd.config import Config
from spamd.config.editing import with_changes
from spamd.config.settings import Thresholds
from spamd.model.odds import sigmoid
from spamd.model_state import stored_rule_book
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.result import ScanResult
from spamd.policy.decision import Action, Facts, decide, describe_withheld, mildest
from spamd.policy.rules import recipient_at
from spamd.policy.strictness import Strictness
from spamd.policy.verdict import REQUIRED
from spamd.store.database import IN_MEMORY
from spamd.store.store import Store
from tests.policy.test_policy import ANN, ANYTHING, ASSESSMENTS, BLOCK, CONFIGS, RULES, assessed

HOLDING = Config(thresholds=Thresholds(hold=0.99))
USERS = {f"{each}@example.org": each for each in Strictness}


@pytest.mark.parametrize(
    ("chosen", "probability", "label", "action"),
    [
        ("strict", 0.68, "unsure", "deliver"),
        ("strict", 0.7, "spam", "deliver"),
        ("strict", 0.98, "spam", "deliver"),
        ("careful", 0.98, "unsure", "deliver"),
        ("careful", 0.995, "spam", "deliver"),
        ("careful", 0.9995, "spam", "hold"),
    ],
)
def test_it_moves_the_thresholds(chosen, probability, label, action):
    decision = decide(assessed(probability), ANYTHING, HOLDING, ANN, None, Strictness(chosen))
    assert (decision.verdict.label, decision.action) == (label, action)
    if probability == 0.995:
        assert describe_withheld(decision.withheld) == "not held: its recipient has set the filter to careful"


@given(ASSESSMENTS, st.builds(Facts, *[st.booleans()] * 4), CONFIGS, RULES, st.sampled_from(Strictness))
def test_it_refuses_and_holds_nothing_and_escapes_no_override(assessment, facts, config, rule, chosen):
    usual, own = (decide(assessment, facts, config, ANN, rule, each) for each in (Strictness.NORMAL, chosen))
    assert (own.action is Action.REJECT) == (usual.action is Action.REJECT)
    assert mildest([own.action, usual.action]) is own.action
    assert own.verdict.is_spam == (own.verdict.score >= REQUIRED)
    assert own.verdict.is_spam or own.action is Action.DELIVER
    assert own.verdict.score <= max(usual.verdict.score, REQUIRED)  # a client may refuse mail by its score
    if rule or facts.has_virus or facts.has_gtube:
        assert own == usual


@pytest.fixture
def store():
    with Store(IN_MEMORY) as store:
        for user, chosen in USERS.items():
            strictness.save(store, Viewer.user(user), chosen, by=user)
        store.journal.add(judged(store, HOLDING))
        yield store


def judged(store, config):
    """The entries of the same mail each time, in shared and in separate copies, some of it blocked."""
    rng, book, entries = random.Random(1), stored_rule_book(store), []
    for number in range(300):
        is_lmtp, to = rng.random() < 0.5, rng.sample(sorted(USERS), rng.choice([1, 1, 2, 3]))
        envelope = Envelope("LMTP" if is_lmtp else "ESMTP", to, may_split=is_lmtp, id=f"{number:012X}")
        assessment, rule = assessed(sigmoid(rng.uniform(-1, 9))), BLOCK if rng.random() < 0.1 else None
        decisions = [
            decide(assessment, ANYTHING, config, recipient, rule, book.strictness_of(recipient))
            for recipient in (recipient_at(address, config.users) for address in to)
        ]
        entries.append(ScanResult(config, envelope, 1, decisions).entry())
    return entries


def places(entries):
    return {
        (entry.id, each.user): "hold" if each.action == "hold" else "junk" if each.is_in_junk else "inbox"
        for entry in entries
        for each in entry.outcomes
    }


@pytest.mark.parametrize("user", USERS)
def test_a_users_preview_foretells_each_choice(store, user):
    viewer, went = Viewer.user(user), places(judged(store, HOLDING))
    preview = strictness.preview(store, HOLDING, viewer, self_service.latest_entries(store, viewer))
    for chosen in Strictness:
        strictness.save(store, viewer, chosen, by=user)
        goes = places(judged(store, HOLDING))
        moved = Counter(
            (went[copy], goes[copy]) for copy in went if user in copy and went[copy] != goes[copy]
        )
        assert {way: len(entries) for way, entries in preview[chosen].items()} == moved
        assert bool(moved) == (chosen is not USERS[user])


@pytest.mark.parametrize("change", [{"spam": 0.8}, {"spam": 0.97}, {"hold": 0.95}, {"hold": None}])
def test_the_operators_preview_allows_for_the_users_settings(store, change):
    def passing(config):
        outcomes = (each for entry in judged(store, config) for each in entry.outcomes)
        return sum(each.action == "hold" if "hold" in change else each.verdict == "spam" for each in outcomes)

    [effect] = thresholds.effects(store, HOLDING, change, None, since=0)
    assert effect.total == abs(passing(with_changes(HOLDING, change, None)) - passing(HOLDING)) > 0
