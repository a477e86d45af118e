"""Picks the spam threshold that loses at most a given share of ham, and says how sure that is."""

import math
from typing import NamedTuple

import numpy as np

from spamd.config.settings import Thresholds
from spamd.errors import SpamdError
from spamd.evaluation.measures import Labels, highest_ham_kept
from spamd.evaluation.replay import Scores
from spamd.model.counts import Floats
from spamd.model.odds import logit, sigmoid

_WARM_UP = 0.2  # the first scores come from a much weaker model than the one being tuned
_HIGHEST = 1 - 1e-11
_DOUBT = 0.05


class Choice(NamedTuple):
    threshold: float
    ham_lost: int
    ham: int
    spam_missed: int
    spam: int


def usable(scores: Scores) -> tuple[Labels, Floats]:
    kept = (scores.verdicts != "untrained") & (np.arange(len(scores.spam)) >= _WARM_UP * len(scores.spam))
    spam = scores.spam[kept]
    if spam.all() or not spam.any():
        raise SpamdError(
            "too little mail to tune on: verdicts start at 10 ham and 10 spam, and both must follow"
        )
    return spam, scores.log_odds[kept]


def threshold_for(spam: Labels, log_odds: Floats, ham_lost: float) -> float:
    """Never below 0.5. Rounded up, to two digits of its distance from 1."""
    distance = max(1 - _HIGHEST, sigmoid(-highest_ham_kept(spam, log_odds, ham_lost) - 1e-6))
    digits = min(11, 1 - math.floor(math.log10(distance)))
    return min(_HIGHEST, max(0.5, round(1 - math.floor(distance * 10**digits) / 10**digits, digits)))


def cost(spam: Labels, log_odds: Floats, threshold: float) -> Choice:
    flagged = log_odds >= logit(threshold)
    return Choice(
        threshold, int(flagged[~spam].sum()), int((~spam).sum()), int((~flagged[spam]).sum()), int(spam.sum())
    )


def held_out(spam: Labels, log_odds: Floats, ham_lost: float) -> Choice | None:
    """What a threshold tuned on the earlier half costs on the later half."""
    half = len(spam) // 2
    if spam[:half].all() or spam[half:].all():
        return None
    return cost(spam[half:], log_odds[half:], threshold_for(spam[:half], log_odds[:half], ham_lost))


def ham_needed(ham_lost: float) -> int:
    """With fewer, even losing none of them would not show the rate with 95% confidence."""
    return math.ceil(math.log(_DOUBT) / math.log1p(-ham_lost))


def upper_bound(lost: int, ham: int) -> float:
    """Clopper and Pearson's one-sided 95% bound on the true rate."""
    counts = np.arange(lost + 1)
    ways = np.concatenate(([0], np.cumsum(np.log((ham - counts[:-1]) / counts[1:]))))
    low, high = lost / ham, 1.0
    for _ in range(40 * (lost < ham)):
        rate = (low + high) / 2
        as_few = np.exp(ways + counts * math.log(rate) + (ham - counts) * math.log1p(-rate)).sum()
        low, high = (rate, high) if as_few > _DOUBT else (low, rate)
    return high


def in_order(current: Thresholds, spam: float) -> dict[str, float]:
    """The new spam threshold, and any other that has to move with it."""
    changes = {"spam": spam}
    if current.unsure > spam:
        changes["unsure"] = spam
    if current.reject and current.reject < spam:
        changes["reject"] = spam
    return changes
