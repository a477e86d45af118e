"""Policy is pure: an assessment in, a decision out."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.config import Config
from spamd.config.settings import Thresholds, Users
from spamd.model.odds import logit, sigmoid
from spamd.model.scoring import Assessment
from spamd.policy.decision import Action, Facts, decide, most_lenient, unscanned
from spamd.policy.rules import Rule, RuleBook, Sender, recipient_at
from spamd.policy.verdict import headers

STRICT = Config(thresholds=Thresholds(hold=0.99, reject=0.999))
ANYTHING = Facts(may_refuse=True, may_hold=True)
ANN = recipient_at("Ann+news@example.org", Users())
PROVEN = Sender(("sales@mail.shop.example",), is_proven=True, envelope_sender="bounce@esp.example")
FORGED = PROVEN._replace(is_proven=False)
BLOCK, ALLOW = Rule("block rule 7", False, "shop.example"), Rule("allow rule 8", True, "shop.example")

LOG_ODDS = st.floats(-5, 15) | st.sampled_from([logit(0.9), logit(0.99), logit(0.999), 12.0])
ASSESSMENTS = st.fixed_dictionaries(
    {
        "log_odds": LOG_ODDS,
        "shared_log_odds": LOG_ODDS,
        "signs_log_odds": LOG_ODDS,
        "trained": st.booleans(),
        "pinned": st.none() | st.booleans(),
        "is_disliked": st.booleans(),
    }
).map(lambda fields: Assessment(**fields))
FACTS = st.builds(Facts, st.booleans(), st.booleans(), st.booleans())
LIMITS = st.sampled_from([None, 0.9, 0.99, 0.999])
CONFIGS = st.builds(
    lambda hold, reject: Config(thresholds=Thresholds(hold=hold, reject=reject)), LIMITS, LIMITS
)
RECIPIENTS = st.sampled_from([ANN, ANN, recipient_at("abuse@example.org", Users())])
RULES = st.sampled_from([None, BLOCK, ALLOW])


def assessed(probability, **changes):
    return Assessment(logit(probability), logit(probability), trained=True)._replace(**changes)


@pytest.mark.parametrize(
    ("probability", "facts", "label", "action"),
    [
        (0.1, ANYTHING, "ham", "deliver"),
        (0.5, ANYTHING, "unsure", "deliver"),
        (0.9, ANYTHING, "spam", "deliver"),
        (0.99, ANYTHING, "spam", "hold"),
        (0.999, ANYTHING, "spam", "reject"),
        (0.999, Facts(may_refuse=False, may_hold=True), "spam", "hold"),
        (0.999, Facts(may_refuse=False, may_hold=False), "spam", "deliver"),
    ],
)
def test_thresholds_choose_what_the_position_allows(probability, facts, label, action):
    decision = decide(assessed(probability), facts, STRICT)
    assert (decision.verdict.label, decision.action) == (label, action)
    assert decision.verdict.reject == (action == "reject")


@pytest.mark.parametrize(
    "assessment",
    [assessed(0.9999, shared_log_odds=0.0), assessed(0.9999, trained=False, signs_log_odds=30.0)],
    ids=["signs or own lessons", "untrained"],
)
def test_what_the_shared_model_does_not_condemn_is_held_and_never_refused(assessment):
    decision = decide(assessment, ANYTHING, STRICT, ANN)
    assert decision.action is Action.HOLD
    assert [each.action for each in decision.withheld] == [Action.REJECT]
    assert decide(assessment, ANYTHING, Config(thresholds=Thresholds(reject=0.999))).action is Action.DELIVER


@pytest.mark.parametrize(
    ("changes", "facts", "rule", "label", "reason"),
    [
        ({}, Facts(), BLOCK, "spam", "block rule 7"),
        ({}, Facts(), ALLOW, "ham", "allow rule 8"),
        ({}, Facts(has_gtube=True), None, "spam", "GTUBE"),
        ({"pinned": True}, Facts(), None, "spam", "correction"),
        ({"pinned": False, "is_disliked": True}, Facts(), None, "ham", "correction"),
        ({"is_disliked": True}, Facts(), None, "spam", "unwanted sender"),
    ],
)
def test_an_override_sets_the_verdict_and_leaves_the_probability(changes, facts, rule, label, reason):
    shown = dict(headers(decide(assessed(0.62, **changes), facts, STRICT, ANN, rule).verdict, "X-Spam"))
    assert (shown["X-Spam-Verdict"], shown["X-Spam-Reason"]) == (label, reason)
    assert shown["X-Spam-Probability"] == "0.6200"


@given(ASSESSMENTS, FACTS, CONFIGS, RECIPIENTS, RULES)
def test_the_score_agrees_with_the_verdict_and_the_probability_with_the_model(
    assessment, facts, config, recipient, rule
):
    verdict = decide(assessment, facts, config, recipient, rule).verdict
    assert (verdict.score >= 5.0) == verdict.is_spam
    if verdict.label != "untrained":
        log_odds = assessment.log_odds if assessment.trained else assessment.signs_log_odds
        assert verdict.probability == sigmoid(log_odds)


@given(ASSESSMENTS, FACTS, CONFIGS, RECIPIENTS)
def test_a_block_a_report_or_a_dislike_files_as_spam_and_leaves_the_action(
    assessment, facts, config, recipient
):
    before = decide(assessment, facts, config, recipient)
    blocked = decide(assessment, facts, config, recipient, BLOCK)
    assert (blocked.verdict.label, blocked.action) == ("spam", before.action)
    unpinned = decide(assessment._replace(pinned=None), facts, config, recipient)
    reported = decide(assessment._replace(pinned=True), facts, config, recipient)
    assert reported.action is unpinned.action
    assert before.action in (reported.action, Action.DELIVER)
    assert decide(assessment._replace(is_disliked=True), facts, config, recipient).action is before.action


@given(ASSESSMENTS, FACTS, CONFIGS, RECIPIENTS, RULES)
def test_a_passed_threshold_is_acted_on_or_else_has_a_cause(assessment, facts, config, recipient, rule):
    decision = decide(assessment, facts._replace(has_gtube=False), config, recipient, rule)
    log_odds = -math.inf if decision.verdict.log_odds is None else decision.verdict.log_odds
    by_severity = [(Action.REJECT, config.thresholds.reject), (Action.HOLD, config.thresholds.hold)]
    passed = [action for action, threshold in by_severity if threshold and log_odds >= logit(threshold)]
    *withheld, taken = [*(each.action for each in decision.withheld), decision.action]
    assert [*withheld, taken] == [*passed, Action.DELIVER][: len(withheld) + 1]


@pytest.mark.parametrize(("by_signs", "label"), [(0.3, "untrained"), (0.6, "unsure"), (0.95, "spam")])
def test_an_untrained_model_goes_by_signs(by_signs, label):
    assessment = assessed(0.999, trained=False, signs_log_odds=logit(by_signs))
    assert decide(assessment, ANYTHING, STRICT).verdict.label == label


@pytest.mark.parametrize(
    "address",
    ["postmaster", "POSTMASTER@example.org", "abuse+1@example.org", '@mx.example:"abuse"@example.org'],
)
def test_the_postmaster_is_reachable_even_through_an_alias(address):
    recipient = recipient_at(address, Users(aliases={"postmaster@example.org": "ann@example.org"}))
    assert decide(assessed(0.9999), ANYTHING, STRICT, recipient).action is Action.DELIVER


def test_the_narrowest_rule_wins():
    widest_first = [
        Rule("site, domain", False, "shop.example"),
        Rule("site, subdomain", True, "mail.shop.example"),
        Rule("site, address", False, "sales@mail.shop.example"),
        Rule("her domain", True, "shop.example", domain="example.org"),
        Rule("her account", False, "shop.example", user="ann"),
        Rule("her address", True, "shop.example", user="ann@example.org"),
    ]
    others = [
        Rule("his", False, "sales@mail.shop.example", user="bob@example.org"),
        Rule("theirs", False, "sales@mail.shop.example", domain="example.net"),
        Rule("look-alike", False, "hop.example", user="ann@example.org"),
    ]
    assert RuleBook(others).find(PROVEN, [ANN], ())[0].applied is None
    for count, narrowest in enumerate(widest_first, 1):
        assert RuleBook(others + widest_first[:count]).find(PROVEN, [ANN], ())[0].applied == narrowest


@pytest.mark.parametrize(
    ("role", "overruled"), [("operator", ["site", "domain"]), ("domain admin", ["domain"]), ("user", [])]
)
def test_an_allow_rule_overrules_only_the_blocks_that_its_maker_could_remove(role, overruled):
    allow = Rule("allow", True, "sales@mail.shop.example", user="ann@example.org", role=role)
    blocks = [
        Rule("site", False, "shop.example"),
        Rule("domain", False, "shop.example", domain="example.org"),
    ]
    winners = [RuleBook([allow, block]).find(PROVEN, [ANN], ())[0].applied for block in blocks]
    assert [block.name for block, winner in zip(blocks, winners, strict=True) if winner == allow] == overruled
    operators = Rule("the operator's", True, "shop.example", user="ann@example.org")
    assert RuleBook([allow, operators, *blocks]).find(PROVEN, [ANN], ())[0].applied.allows


@pytest.mark.parametrize(
    ("role", "reached"),
    [
        ("operator", ["ann@example.org", "bob@example.org", "eve@example.net"]),
        ("domain admin", ["ann@example.org", "bob@example.org"]),
        ("user", ["ann@example.org"]),
    ],
)
def test_naming_oneself_as_the_original_recipient_allows_nothing_for_others(role, reached):
    book = RuleBook([Rule("allow", True, "shop.example", user="ann@example.org", role=role)])
    mailboxes = ["ann@example.org", "bob@example.org", "eve@example.net"]
    matches = book.find(PROVEN, [recipient_at(each, Users(), "ann@example.org") for each in mailboxes], ())
    assert [each for each, match in zip(mailboxes, matches, strict=True) if match.applied] == reached


def test_a_forger_gains_nothing_from_an_allow_rule():
    allow = Rule("allow", True, "sales@mail.shop.example", user="ann@example.org", needs_proof=True)
    block = Rule("block", False, "shop.example")
    book = RuleBook([allow, block, Rule("by return address", True, "esp.example")])
    assert [book.find(sender, [ANN], ())[0].applied for sender in (PROVEN, FORGED)] == [allow, block]
    assert RuleBook([allow._replace(needs_proof=False)]).find(FORGED, [ANN], ())[0].applied.allows


def test_a_block_sees_every_author_and_the_envelope_sender():
    several = Sender(("a@other.example", "b@xn--bcher-kva.example"), envelope_sender="X@ESP.example.")
    for blocked in ("xn--bcher-kva.example", "x@esp.example"):
        assert RuleBook([Rule("block", False, blocked)]).find(several, [ANN], ())[0].applied.name == "block"


def test_allow_senders_is_a_site_wide_rule_for_exact_names():
    book = RuleBook([Rule("block", False, "shop.example")])
    assert book.find(PROVEN, [ANN], ("mail.shop.example",))[0].applied.name == "allow_senders"
    assert book.find(FORGED, [ANN], ("mail.shop.example",))[0].applied.name == "block"
    assert RuleBook().find(PROVEN, [ANN], ("shop.example",))[0].applied is None


def test_a_shared_copy_is_flagged_only_if_it_is_spam_for_everybody():
    lax = Config(thresholds=Thresholds(spam=0.99))
    decisions = [decide(assessed(0.92), Facts(), Config()), decide(assessed(0.98), Facts(), lax)]
    assert most_lenient(decisions) == 1


def test_a_shared_copy_is_held_sooner_than_refused():
    decisions = [decide(assessed(probability), ANYTHING, STRICT) for probability in (0.9999, 0.995)]
    assert [decision.action for decision in decisions] == [Action.REJECT, Action.HOLD]
    assert most_lenient(decisions) == 1


def test_a_rule_comes_before_gtube_and_gtube_before_a_correction():
    pinned, gtube = assessed(0.5, pinned=False), Facts(has_gtube=True)
    allow, block = Rule("allow", True, "shop.example"), Rule("block", False, "shop.example")
    cases = [(gtube, allow), (Facts(), block), (gtube, None), (Facts(), None)]
    verdicts = [decide(pinned, facts, Config(), ANN, rule).verdict for facts, rule in cases]
    assert [(verdict.label, verdict.reason) for verdict in verdicts] == [
        ("ham", "allow"),
        ("spam", "block"),
        ("spam", "GTUBE"),
        ("ham", "correction"),
    ]


def test_unscanned_mail_is_deferred_only_on_request_and_where_somebody_would_try_again():
    deferring = Config(unscanned="defer")
    assert unscanned(deferring, may_defer=True).action is Action.DEFER
    assert unscanned(deferring, may_defer=False).action is Action.DELIVER
    assert unscanned(Config(), may_defer=True).action is Action.DELIVER


def test_the_authors_are_spelled_once_however_many_recipients_there_are(monkeypatch):
    spelled = []
    monkeypatch.setattr("spamd.policy.rules.ascii_domain", lambda domain: spelled.append(domain) or domain)
    block = Rule("block", False, "7.example")
    crowd = Sender(tuple(f"a@{number}.example" for number in range(100)))
    assert {match.applied for match in RuleBook([block]).find(crowd, [ANN] * 100, ())} == {block}
    assert spelled.count("7.example") == 1


def unapplied(book, sender, recipient=ANN, allow_senders=()):
    [match] = RuleBook(book).find(sender, [recipient], allow_senders)
    return [f"{rule.name}: {cause}" for rule, cause in match.unapplied]


def test_a_rule_that_matches_and_does_not_apply_is_given_with_its_cause():
    hers, strict = BLOCK._replace(user="ann@example.org"), ALLOW._replace(needs_proof=True)
    two_authors = FORGED._replace(authors=(*FORGED.authors, "b@other.example"))
    assert unapplied([hers, ALLOW], PROVEN) == ["allow rule 8: block rule 7 comes first"]
    for found, cause in [
        (unapplied([strict], FORGED), "allow rule 8: nothing proves"),
        (unapplied([], FORGED, allow_senders=("mail.shop.example",)), "allow_senders: nothing proves"),
        (unapplied([ALLOW], two_authors), "exactly one From"),
        (unapplied([ALLOW._replace(sender="esp.example")], PROVEN), "only the return address"),
        (unapplied([hers], PROVEN, recipient_at("", Users())), "none was named"),
    ]:
        assert len(found) == 1
        assert cause in found[0]
    assert unapplied([hers], PROVEN, recipient_at("bob@example.org", Users())) == []


def test_an_alias_brings_its_rules_after_the_mailboxs_and_nothing_else():
    recipient = recipient_at("ann@example.org", Users(), original="postmaster@old.example")
    of_alias, hers = ALLOW._replace(user="postmaster@old.example"), BLOCK._replace(user="ann")
    assert RuleBook([of_alias, BLOCK]).find(PROVEN, [recipient], ())[0].applied == of_alias
    assert RuleBook([of_alias, hers]).find(PROVEN, [recipient], ())[0].applied == hers
    assert decide(assessed(0.9999), ANYTHING, STRICT, recipient).action is Action.REJECT
