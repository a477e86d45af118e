"""From log-odds to a verdict, and from a verdict to headers."""

from dataclasses import dataclass

from spamd.config.settings import Thresholds
from spamd.model.votes import logit, sigmoid

LABELS = ("ham", "unsure", "spam", "untrained", "unscanned")
REQUIRED = 5.0

_MOST_POINTS = 99.9
_MOST_STARS = 50


@dataclass(frozen=True, slots=True)
class Verdict:
    label: str  # one of LABELS
    probability: float | None = None  # of spam; None for untrained and unscanned
    score: float = 0.0  # on SpamAssassin's scale: spam from 5.0 up
    log_odds: float | None = None
    reject: bool = False
    reason: str | None = None  # what overruled the model, if anything did

    @property
    def is_spam(self) -> bool:
        return self.label == "spam"


UNTRAINED = Verdict("untrained")
UNSCANNED = Verdict("unscanned")


def judge(log_odds: float, thresholds: Thresholds, reason: str | None = None) -> Verdict:
    above = log_odds - logit(thresholds.spam)
    label = "spam" if above >= 0 else "unsure" if log_odds >= logit(thresholds.unsure) else "ham"
    score = round(
        max(-_MOST_POINTS, min(REQUIRED + above, _MOST_POINTS if above >= 0 else REQUIRED - 0.1)), 1
    )
    reject = thresholds.reject is not None and log_odds >= logit(thresholds.reject)
    return Verdict(label, sigmoid(log_odds), score + 0.0, log_odds, reject, reason)  # + 0.0 mends -0.0


def headers(verdict: Verdict, prefix: str) -> list[tuple[str, str]]:
    found = [("Flag", "YES")] * verdict.is_spam + [
        ("Status", f"{'Yes' if verdict.is_spam else 'No'}, score={verdict.score:.1f} required={REQUIRED}"),
        ("Level", "*" * min(int(verdict.score), _MOST_STARS)),
        ("Verdict", verdict.label),
    ]
    if verdict.probability is not None:
        found.append(("Probability", f"{verdict.probability:.4f}"))
    return [(f"{prefix}-{name}", value) for name, value in found]
