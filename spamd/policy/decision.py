"""Decides what is done with a message for one recipient. Start at `decide`.

The verdict is the first override's, or else goes by the model's probability. The action goes by the
probability too: an override may spare a message, but only GTUBE and a rule that says so have one held or
refused. A rule that cannot refuse a message holds it, and one that cannot hold it files it as spam.
The recipient's strictness counts only where no override applies.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from spamd.config.settings import Config, Thresholds
from spamd.model.odds import logit, sigmoid
from spamd.model.scoring import Assessment
from spamd.policy import overrides
from spamd.policy import verdict as verdicts
from spamd.policy.overrides import Override
from spamd.policy.rules import ANYBODY, Recipient, Rule, RuleMatch
from spamd.policy.strictness import Strictness
from spamd.policy.verdict import UNJUDGED, UNSCANNED, UNTRAINED, Verdict

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

# Why a message was not held or refused, though a threshold or a rule called for that.
SHARED_COPY = "another of its recipients may want it"
NO_ROOM = "held mail has reached held.max_size"
_ALWAYS_REACHABLE = "postmaster@ and abuse@ get all their mail"
_POSITION = "spamd cannot do that in this position"
_UNTRAINED = "too little mail has been learned"
_CAREFUL = "its recipient has set the filter to careful"
_NOT_SHARED = "only signs or the recipient's own lessons take it past the threshold"


class Action(StrEnum):
    DELIVER = "deliver"
    HOLD = "hold"
    REJECT = "reject"
    DEFER = "defer"


class Grounds(NamedTuple):
    """The log-odds that are compared with the thresholds for holding and for refusing."""

    hold: float = -math.inf
    reject: float = -math.inf
    by_rule: Action = Action.DELIVER  # what a rule has done with it, whatever the thresholds


class Withheld(NamedTuple):
    """An action that a threshold or a rule called for, and why it was not taken."""

    action: Action
    cause: str


class Decision(NamedTuple):
    action: Action
    verdict: Verdict  # as the headers will show it; its reason names the override
    model_probability: float | None = None  # None while the model is untrained
    grounds: Grounds = Grounds()
    withheld: tuple[Withheld, ...] = ()
    unapplied_rules: tuple[tuple[Rule, str], ...] = ()  # those that matched in vain, each with the cause
    rule: Rule | None = None  # the one that applied
    holding_rule: Rule | None = None  # the widest that would hold or refuse the message
    strictness: Strictness | None = None  # the recipient's, if it changed the verdict

    def with_rules(self, match: RuleMatch) -> "Decision":
        if not any(match):  # most mail meets no rule, and copying is slow
            return self
        return self._replace(rule=match.applied, unapplied_rules=match.unapplied, holding_rule=match.holding)


class Facts(NamedTuple):
    """What policy knows of a message besides the model's assessment."""

    has_gtube: bool = False
    may_refuse: bool = True
    may_hold: bool = False
    has_virus: bool = False


OWN_MAIL = Decision(Action.DELIVER, UNJUDGED)
SUSPENDED = Decision(Action.DEFER, replace(UNJUDGED, reason="login suspended"))
RELEASED = Decision(Action.DELIVER, Verdict("ham", reason="released"))  # held mail that comes back
DIGEST = Decision(Action.DELIVER, Verdict("ham", reason="digest"))  # the one that spamd sends of held mail

_BY_SEVERITY = (Action.DELIVER, Action.HOLD, Action.DEFER, Action.REJECT)
_PARTICIPLES = {Action.HOLD: "held", Action.REJECT: "refused"}


def decide(
    assessment: Assessment,
    facts: Facts,
    config: Config,
    recipient: Recipient = ANYBODY,
    rule: Rule | None = None,
    strictness: Strictness = Strictness.NORMAL,
) -> Decision:
    thresholds = thresholds_of(config, recipient)
    applicable = overrides.applicable(assessment, rule, has_gtube=facts.has_gtube, has_virus=facts.has_virus)
    log_odds = assessment.log_odds if assessment.trained else assessment.signs_log_odds
    verdict = usual_verdict = _verdict(log_odds, applicable, thresholds, trained=assessment.trained)
    own_thresholds = thresholds
    if strictness is not Strictness.NORMAL and not applicable:
        own_thresholds = strictness.applied_to(thresholds)
        verdict = verdicts.by_strictness(verdict, own_thresholds)

    # The other overrides only file mail as spam, so the action is what it would be without them.
    decisive = next((each for each in applicable if not each.is_spam or each == overrides.GTUBE), None)
    shared_log_odds = assessment.shared_log_odds if assessment.trained else -math.inf
    if decisive == overrides.GTUBE:
        log_odds = shared_log_odds = verdicts.CERTAIN
    bar_to_hold = _bar(decisive, recipient, is_possible=facts.may_hold)
    bar_to_reject = _bar(decisive, recipient, is_possible=facts.may_refuse)
    by_rule, withheld_from_rule = action_of(rule, facts, recipient)
    # Held mail can be released. Refused mail is gone, so the site's shared lessons must condemn it too.
    grounds = Grounds(
        hold=-math.inf if bar_to_hold else log_odds,
        reject=-math.inf if bar_to_reject else min(log_odds, shared_log_odds),
        by_rule=by_rule,
    )
    action = action_for(grounds, own_thresholds)

    withheld = list(withheld_from_rule)
    if action is not Action.REJECT and _passes(log_odds, thresholds.reject):
        too_weak = _NOT_SHARED if assessment.trained else _UNTRAINED
        withheld.append(Withheld(Action.REJECT, bar_to_reject or too_weak))
    if action is Action.DELIVER and _passes(log_odds, thresholds.hold):
        withheld.append(Withheld(Action.HOLD, bar_to_hold or _CAREFUL))
    if action is Action.REJECT:
        verdict = replace(verdict, reject=True)
    model_probability = sigmoid(assessment.log_odds) if assessment.trained else None
    turned_by = strictness if verdict.label != usual_verdict.label else None
    return Decision(action, verdict, model_probability, grounds, tuple(withheld), strictness=turned_by)


def by_rule_alone(rule: Rule, facts: Facts, config: Config, recipient: Recipient) -> Decision:
    """Decide on a message that has no probability."""
    override = Override(rule.name, is_spam=not rule.allows)
    scored = verdicts.by_override(0.0, thresholds_of(config, recipient), override)
    action, withheld = action_of(rule, facts, recipient)
    verdict = replace(scored, probability=None, log_odds=None, reject=action is Action.REJECT)
    return Decision(action, verdict, grounds=Grounds(by_rule=action), withheld=withheld)


def action_of(rule: Rule | None, facts: Facts, recipient: Recipient) -> tuple[Action, tuple[Withheld, ...]]:
    """Return the rule's action or else the next milder one that is possible, and what was not possible."""
    if rule is None or rule.action == "junk":
        return Action.DELIVER, ()
    # Aliases are followed only in the queue. Before it, an original recipient is just the sender's ORCPT.
    if not facts.may_refuse and recipient.original and recipient.original.is_always_reachable:
        recipient = recipient.original
    wanted = [(Action.REJECT, facts.may_refuse)] if rule.action == "reject" else []
    withheld: list[Withheld] = []
    for action, is_possible in [*wanted, (Action.HOLD, facts.may_hold)]:
        if (bar := _bar(None, recipient, is_possible=is_possible)) is None:
            return action, tuple(withheld)
        withheld.append(Withheld(action, bar))
    return Action.DELIVER, tuple(withheld)


def unscanned(config: Config, *, may_defer: bool) -> Decision:
    """Decide on a message that could not be read."""
    return Decision(Action.DEFER if may_defer and config.unscanned == "defer" else Action.DELIVER, UNSCANNED)


def thresholds_of(config: Config, recipient: Recipient) -> Thresholds:
    for domain in recipient.domains:
        if (thresholds := config.thresholds_for(domain)) is not config.thresholds:
            return thresholds
    return config.thresholds


def action_for(grounds: Grounds, thresholds: Thresholds) -> Action:
    if grounds.by_rule is Action.REJECT or _passes(grounds.reject, thresholds.reject):
        return Action.REJECT
    return Action.HOLD if _passes(grounds.hold, thresholds.hold) else grounds.by_rule


def mildest(actions: Iterable[Action]) -> Action:
    """Return the mildest action. Of its recipients' actions, that is the one taken on a message."""
    return min(actions, key=_BY_SEVERITY.index)


def most_lenient(decisions: Sequence[Decision]) -> int:
    """Return the index of the decision for a shared copy: losing good mail is the worse mistake."""

    def severity(index: int) -> tuple[int, bool, float]:
        decision = decisions[index]
        return _BY_SEVERITY.index(decision.action), decision.verdict.is_spam, decision.verdict.score

    return min(range(len(decisions)), key=severity)


def without_hold(decisions: Sequence[Decision]) -> list[Decision]:
    return [
        each._replace(action=Action.DELIVER) if each.action is Action.HOLD else each for each in decisions
    ]


def describe_withheld(withheld: Iterable[Withheld]) -> str | None:
    """Return a clause such as "not refused or held: CAUSE", or None if nothing was withheld."""
    participles_by_cause: dict[str, list[str]] = {}
    for action, cause in dict.fromkeys(withheld):
        participles_by_cause.setdefault(cause, []).append(_PARTICIPLES[action])
    clauses = [f"not {' or '.join(words)}: {cause}" for cause, words in participles_by_cause.items()]
    return "; ".join(clauses) or None


def _verdict(
    log_odds: float, applicable: list[Override], thresholds: Thresholds, *, trained: bool
) -> Verdict:
    if applicable:
        return verdicts.by_override(log_odds, thresholds, applicable[0])
    if trained or _passes(log_odds, thresholds.unsure):
        return verdicts.by_thresholds(log_odds, thresholds)
    return UNTRAINED


def _bar(decisive: Override | None, recipient: Recipient, *, is_possible: bool) -> str | None:
    """Return what rules out an action whatever the probability, or None if nothing does."""
    if decisive and not decisive.is_spam:
        return overrides.cause(decisive.name)
    if recipient.is_always_reachable:
        return _ALWAYS_REACHABLE
    return None if is_possible else _POSITION


def _passes(log_odds: float, threshold: float | None) -> bool:
    return threshold is not None and log_odds >= logit(threshold)
