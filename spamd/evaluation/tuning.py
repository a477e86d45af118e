"""Picks the spam threshold that loses at most a given share of ham, and says how sure that is."""

import math
from typing import NamedTuple

import numpy as np

from spamd.config.settings import Thresholds
from spamd.errors import SpamdError
from spamd.evaluation.measures import Labels, highest_ham_kept
from spamd.evaluation.replay import Scores
from spamd.model import logistic
from spamd.model.counts import Floats
from spamd.model.logistic import Flips
from spamd.model.odds import logit, sigmoid

_WARM_UP = 0.2  # the first scores come from a much weaker model than the one being tuned
_MOST_DIGITS = 11
_HIGHEST = 1 - 10**-_MOST_DIGITS
_DOUBT = 0.05
_HALVINGS = 40
_FEWEST_WRONG, _NOTICEABLE = 3, 0.002  # labels, and as a share of the surest scores
_LEAST_FLIPS, _MOST_FLIPS = 1e-4, 0.4


class Choice(NamedTuple):
    threshold: float
    ham_lost: int
    ham: int
    spam_missed: int
    spam: int


def usable(scores: Scores, among: Labels | None = None) -> tuple[Labels, Floats]:
    """The labels, mended if some look wrong, and the scores. `among` marks the messages that count."""
    spam, log_odds = as_labelled(scores, among)
    flips = estimated_flips(spam, log_odds)
    return _mended(spam, log_odds, flips) if flips else spam, log_odds


def as_labelled(scores: Scores, among: Labels | None = None) -> tuple[Labels, Floats]:
    kept = (scores.verdicts != "untrained") & (np.arange(len(scores.spam)) >= _WARM_UP * len(scores.spam))
    if among is not None:
        kept &= among
    spam = scores.spam[kept]
    if spam.all() or not spam.any():
        raise SpamdError(
            "too little mail to tune on: verdicts start at 10 ham and 10 spam, and both must follow"
        )
    return spam, scores.log_odds[kept]


def estimated_flips(spam: Labels, log_odds: Floats) -> Flips | None:
    """The shares of ham and of spam that have the other label. None unless there are clearly some.

    The model's own mistakes thin out as it gets surer. Wrong labels do not, so they show among the
    surest half of either side.
    """
    shares, contradicted, surest = [], 0, 0
    for side in (False, True):
        sureness = log_odds if side else -log_odds
        if not (sureness > 0).any():
            return None
        sure = sureness >= np.median(sureness[sureness > 0])
        wrong = int((spam[sure] != side).sum())
        shares.append(min(max(wrong / sure.sum(), _LEAST_FLIPS), _MOST_FLIPS))
        contradicted, surest = contradicted + wrong, surest + int(sure.sum())
    return Flips(*shares) if contradicted >= max(_FEWEST_WRONG, _NOTICEABLE * surest) else None


def _mended(spam: Labels, log_odds: Floats, flips: Flips) -> Labels:
    """Labels by which as much ham lies above each score as is to be expected, given scores and labels."""
    order = np.argsort(-log_odds, kind="stable")
    really_ham = 1 - logistic.really_spam(log_odds, spam.astype(np.float64), flips)
    ham_so_far = really_ham[order].cumsum().round()
    mended = np.empty_like(spam)
    mended[order] = np.diff(ham_so_far, prepend=0) == 0
    return mended


def threshold_for(spam: Labels, log_odds: Floats, ham_lost: float) -> float:
    """Never below 0.5. Rounded up, to two digits of its distance from 1."""
    just_above_ham = highest_ham_kept(spam, log_odds, ham_lost) + 1e-6
    distance = max(1 - _HIGHEST, sigmoid(-just_above_ham))
    digits = min(_MOST_DIGITS, 1 - math.floor(math.log10(distance)))
    shortened = math.floor(distance * 10**digits) / 10**digits
    return min(_HIGHEST, max(0.5, round(1 - shortened, digits)))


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
    if lost == ham:
        return 1.0
    counts = np.arange(lost + 1)
    log_ways = np.concatenate(([0], np.cumsum(np.log((ham - counts[:-1]) / counts[1:]))))  # to pick so many
    low, high = lost / ham, 1.0
    for _ in range(_HALVINGS):  # towards the rate at which losing this few has a chance of 5%
        rate = (low + high) / 2
        as_few = np.exp(log_ways + counts * math.log(rate) + (ham - counts) * math.log1p(-rate)).sum()
        low, high = (rate, high) if as_few > _DOUBT else (low, rate)
    return high


def in_order(current: Thresholds, spam: float) -> dict[str, float]:
    """The new spam threshold, and any other that has to move with it."""
    changes = {"spam": spam}
    if current.unsure > spam:
        changes["unsure"] = spam
    for name, higher in (("hold", current.hold), ("reject", current.reject)):
        if higher and higher < spam:
            changes[name] = spam
    return changes
