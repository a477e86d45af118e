"""The order in which the operator's word, corrections and thresholds settle a message."""

from dataclasses import replace
from typing import NamedTuple

from spamd.config.settings import Config, Thresholds
from spamd.model.odds import logit, sigmoid
from spamd.model.scorer import Assessment
from spamd.policy import verdict as verdicts
from spamd.policy.decision import Action, Decision
from spamd.policy.verdict import UNJUDGED, UNSCANNED, UNTRAINED, Verdict

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
OWN_MAIL = Decision(Action.DELIVER, UNJUDGED)

# People must be able to complain about the filter itself (RFC 5321, 4.5.1, and RFC 2142).
_ALWAYS_REACHABLE = ("postmaster", "abuse")


class Facts(NamedTuple):
    """What policy knows of a message besides the model's assessment."""

    proven_sender: str | None = None  # the From address, if its domain vouched for it
    has_gtube: bool = False
    may_refuse: bool = True


class Recipient(NamedTuple):
    address: str = ""  # in lower case, without a plus part; empty where none was named

    @property
    def is_always_reachable(self) -> bool:
        return self.address.partition("@")[0] in _ALWAYS_REACHABLE


ANYBODY = Recipient()


def decide(assessment: Assessment, facts: Facts, config: Config, recipient: Recipient = ANYBODY) -> Decision:
    verdict = _verdict(assessment, facts, config, config.thresholds)
    if verdict.reject and (recipient.is_always_reachable or not facts.may_refuse):
        verdict = replace(verdict, reject=False)
    probability = sigmoid(assessment.log_odds) if assessment.trained else None
    return Decision(Action.REJECT if verdict.reject else Action.DELIVER, verdict, probability)


def unscanned(config: Config) -> Decision:
    return Decision(Action.DEFER if config.unscanned == "defer" else Action.DELIVER, UNSCANNED)


def _verdict(assessment: Assessment, facts: Facts, config: Config, thresholds: Thresholds) -> Verdict:
    if _is_allowed(facts.proven_sender, config.allow_senders):
        return verdicts.overruled_as_ham(assessment.log_odds, thresholds, "allow_senders")
    if facts.has_gtube:
        return verdicts.certain_spam(thresholds, "GTUBE")
    if not assessment.trained:
        by_signs = assessment.signs_log_odds
        is_suspect = by_signs >= logit(thresholds.unsure)
        return verdicts.by_thresholds(by_signs, thresholds) if is_suspect else UNTRAINED
    if assessment.pinned is True:
        return verdicts.overruled_as_spam(assessment.log_odds, thresholds, "correction")
    if assessment.pinned is False:
        return verdicts.overruled_as_ham(assessment.log_odds, thresholds, "correction")
    # What one user taught may file their mail as spam, but is no ground for refusing it.
    grounds = min(assessment.log_odds, assessment.shared_log_odds)
    reject = thresholds.reject is not None and grounds >= logit(thresholds.reject)
    return verdicts.by_thresholds(assessment.log_odds, thresholds, reject=reject)


def _is_allowed(sender: str | None, allowed: tuple[str, ...]) -> bool:
    return sender is not None and (sender in allowed or sender.rpartition("@")[2] in allowed)
