"""A verdict, and how headers show it: on SpamAssassin's scale, where spam starts at 5.0."""

from dataclasses import dataclass, replace

from spamd.config.settings import Thresholds
from spamd.model.odds import logit, sigmoid
from spamd.policy import overrides
from spamd.policy.overrides import Override

LABELS = ("ham", "unsure", "spam", "untrained", "unscanned")
REQUIRED = 5.0
CERTAIN = 100.0  # in log-odds

_MOST_POINTS = 99.9
_MOST_POINTS_BELOW_SPAM = 4.9  # rounding must not lift a score to the threshold
_MOST_STARS = 50
# Mail rules test the score, so an overridden message is scored as at least this sure, in log-odds:
_OVERRIDDEN = logit(0.99)
_PAST_THRESHOLD = 0.1


@dataclass(frozen=True)  # with slots, it would take several times as long to send from a sandbox
class Verdict:
    label: str  # one of LABELS
    probability: float | None = None  # of spam, by the model; None for untrained and unscanned
    score: float = 0.0  # on SpamAssassin's scale: 5.0 or more exactly if the label is spam
    log_odds: float | None = None
    reject: bool = False
    reason: str | None = None  # the name of the override that set the label, if one did

    @property
    def is_spam(self) -> bool:
        return self.label == "spam"


UNTRAINED = Verdict("untrained")
UNSCANNED = Verdict("unscanned")
UNJUDGED = Verdict("own")  # of the site's own mail; no header ever shows it


def by_thresholds(log_odds: float, thresholds: Thresholds) -> Verdict:
    if log_odds >= logit(thresholds.spam):
        label = "spam"
    else:
        label = "unsure" if log_odds >= logit(thresholds.unsure) else "ham"
    return Verdict(label, sigmoid(log_odds), _score(log_odds, thresholds), log_odds)


def by_strictness(verdict: Verdict, thresholds: Thresholds) -> Verdict:
    """Return the verdict under a user's own thresholds.

    The score moves only as far as the label needs: a client may refuse mail by it.
    """
    if verdict.log_odds is None:
        return verdict
    label = by_thresholds(verdict.log_odds, thresholds).label
    if label == verdict.label:
        return verdict
    return replace(verdict, label=label, score=REQUIRED if label == "spam" else _MOST_POINTS_BELOW_SPAM)


def by_override(log_odds: float, thresholds: Thresholds, override: Override) -> Verdict:
    """Return the override's verdict. Its score agrees with the label, and its probability is the model's."""
    if override == overrides.GTUBE:
        scored_as = CERTAIN
    elif override.is_spam:
        # A client that refuses mail by its score must not do so for an override.
        below_reject = logit(thresholds.reject) - _PAST_THRESHOLD if thresholds.reject else CERTAIN
        scored_as = max(log_odds, min(_OVERRIDDEN, below_reject), logit(thresholds.spam) + _PAST_THRESHOLD)
    else:
        scored_as = min(log_odds, -_OVERRIDDEN, logit(thresholds.unsure) - _PAST_THRESHOLD)
    label = "spam" if override.is_spam else "ham"
    return Verdict(label, sigmoid(log_odds), _score(scored_as, thresholds), log_odds, reason=override.name)


def _score(log_odds: float, thresholds: Thresholds) -> float:
    above_threshold = log_odds - logit(thresholds.spam)
    most = _MOST_POINTS if above_threshold >= 0 else _MOST_POINTS_BELOW_SPAM
    points = max(-_MOST_POINTS, min(REQUIRED + above_threshold, most))
    return round(points, 1) + 0.0  # the sum turns -0.0 into 0.0


def headers(verdict: Verdict, prefix: str) -> list[tuple[str, str]]:
    found = [("Flag", "YES")] if verdict.is_spam else []
    found += [
        ("Status", f"{'Yes' if verdict.is_spam else 'No'}, score={verdict.score:.1f} required={REQUIRED}"),
        ("Level", "*" * min(int(verdict.score), _MOST_STARS)),
        ("Verdict", verdict.label),
    ]
    if verdict.probability is not None:
        found.append(("Probability", f"{verdict.probability:.4f}"))
    if verdict.reason:
        found.append(("Reason", verdict.reason))
    return [(f"{prefix}-{name}", value) for name, value in found]
