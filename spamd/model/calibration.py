"""Fits the weights that turn clues and signs into honest log-odds.

It sees only clues that were gathered while their message was not in the tables. There are two small
logistic models: spam against ham, and spam padded with innocent words against ham. Keeping them apart
costs clean mail far less than mixing the two. The first also estimates how many labels are wrong.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.fields import Field
from spamd.model import clues, logistic, restraint, sign_weights
from spamd.model.counts import Floats
from spamd.model.lessons import MINIMUM_OF_EACH
from spamd.model.logistic import Flips, Prior, Samples
from spamd.model.odds import logit
from spamd.model.restraint import Restraint
from spamd.model.sign_weights import NO_SIGN, Names
from spamd.model.tables import PADDED, PLAIN, Tables

HAM, SPAM, PADDED_SPAM = range(3)

_REMEMBERED = 4096  # of each of those three
_OLDEST_SAMPLE = 0.1  # counts this much beside the latest
_MOST_SIGNS = 20  # of one message
_SAMPLE = np.dtype([("clues", "<f4", clues.COUNT), ("signs", "<u2", _MOST_SIGNS), ("checked", "?")])

_FEWEST_WITH_SIGN = 5  # samples; a rarer sign keeps its prior
_SIGN_SPREAD = 0.7  # how far a site's weight for a sign is expected to lie from its prior
_CHECKED_SPREAD = 3.0

# Until lessons show otherwise, this share of labels is taken to be wrong, as if seen in so many.
_USUAL_FLIPS, _USUAL_FLIPS_LESSONS = 0.03, 100
_BLATANT_SLIP = 4.0  # log-odds against a label, beyond those that a flip has against it
_MOST_FLIPS = 0.3

# The share of spam among lessons says more about what was trained than about what will arrive.
_SPAM_SHARE = 0.25, 0.67
_ASSUMED_PADDED = 0.12  # of spam

# Mail to come is less like the lessons than they are like each other. Wrong labels hide the model's own
# mistakes, and a few lessons may be luck. Each of these makes the log-odds a little less sure.
_LEAST_CAUTION = 1.07
_CAUTION_PER_FLIP, _MOST_FLIP_CAUTION = 7, 0.25
_FEW_LESSONS = 25

_VOTES_IF_CORRECTED, _MARGINS_IF_CORRECTED = 0.6, 1.6

# Mail is strange if less of it is known than of all but this share of spam, by this much to spare.
_STRANGE_LETTERS, _STRANGE_HEADERS = (0.005, 0.1), (0.02, 0.0)
_CLEARLY_LESS = 0.1  # than is usual, however alike the spam is
_NEVER_STRANGE_LETTERS = 0.55 - clues.USUALLY_KNOWN_LETTERS  # if so much is known, at any site
_NEVER_STRANGE_HEADERS = 0.8 - clues.USUALLY_KNOWN_HEADERS
_SPARE_IF_FEW = 1.0  # divided by the number of samples


def _by_clue(votes: float, rest: float, exceptions: Mapping[int, float]) -> Floats:
    values = np.full(clues.COUNT, float(rest))
    values[clues.VOTES] = votes
    values[list(exceptions)] = list(exceptions.values())
    return values


def _plain_prior() -> Prior:
    """Until there are samples, what a message says counts most, and signs weigh what was declared."""
    tokens = _by_clue(
        votes=0.4,
        rest=0,
        exceptions={
            Field.PAIRS: 1,
            Field.WORDS: 1,
            clues.TEXT_MARGIN: 0.8,
            clues.OTHER_MARGIN: 0.8,
            clues.TEXT_TOTAL: 0.1,
            clues.TEXT_SPAMMY: 0.4,
            clues.OTHER_SPAMMY: 0.2,
            clues.TEXT_HAMMY: 0.6,
            clues.OTHER_HAMMY: 0.1,
            clues.KNOWN_WORDS: -0.9,
        },
    )
    unused = dict.fromkeys((clues.KNOWN_LETTERS, clues.WORST_PASSAGE, clues.LENGTH), 1e-6)
    spread = _by_clue(
        votes=1,
        rest=0.7,
        exceptions={
            clues.TEXT_MARGIN: 0.25,
            clues.OTHER_MARGIN: 0.25,
            clues.KNOWN_WORDS: 2,
            clues.KNOWN_HEADERS: 2,
            clues.SIGN_PRIORS: 0.2,
            clues.BIAS: 1,
            **unused,
        },
    )
    together = np.outer(tokens, tokens) / 4  # the tokens' weights may also all grow or shrink at once
    mean = tokens + _by_clue(votes=0, rest=0, exceptions={clues.SIGN_PRIORS: 1, clues.BIAS: -0.5})
    return Prior(mean, np.linalg.inv(np.diag(spread**2) + together).astype(np.float64))


def _padded_prior() -> Prior:
    """Until there are samples, hardly anything looks padded."""
    margins = {clues.TEXT_MARGIN: 0.5, clues.OTHER_MARGIN: 0.5}
    mean = _by_clue(votes=0.15, rest=0, exceptions={**margins, clues.SIGN_PRIORS: 0.5, clues.BIAS: -6})
    known = {clues.KNOWN_WORDS: 3, clues.KNOWN_HEADERS: 3, clues.KNOWN_LETTERS: 1e-6}
    spread = _by_clue(votes=1, rest=1, exceptions={**margins, **known, clues.SIGN_PRIORS: 0.2, clues.BIAS: 2})
    return Prior(mean, np.diag(spread**-2))


_PLAIN_PRIOR, _PADDED_PRIOR = _plain_prior(), _padded_prior()


def start(tables: Tables) -> None:
    """For tables that have learned nothing."""
    tables.calibration[PLAIN], tables.calibration[PADDED] = _PLAIN_PRIOR.mean, _PADDED_PRIOR.mean
    tables.restraint[:] = restraint.NONE


def for_corrections_alone(tables: Tables) -> None:
    """Mistakes are no fair sample, so nothing can be fitted. They mislead counts more than token weights."""
    start(tables)
    tables.sign_shifts[:] = 0
    tables.calibration[PLAIN, clues.VOTES] *= _VOTES_IF_CORRECTED
    tables.calibration[PLAIN, clues.MARGINS] = _MARGINS_IF_CORRECTED
    tables.restraint[:] = restraint.NONE._replace(caution=_caution_for_few(tables))


class Calibrator:
    def __init__(self) -> None:
        self.samples = np.zeros((3, _REMEMBERED), _SAMPLE)
        self.seen = np.zeros(3, np.int64)
        self.flips = Flips(_USUAL_FLIPS, _USUAL_FLIPS)

    def record(self, kind: int, row: Floats, signs: Names = ()) -> None:
        slots = sign_weights.slots(signs)[:_MOST_SIGNS]
        filled = slots + (NO_SIGN,) * (_MOST_SIGNS - len(slots))
        self.samples[kind, self.seen[kind] % _REMEMBERED] = row, filled, sign_weights.was_checked(signs)
        self.seen[kind] += 1

    def fit(self, tables: Tables, steps: int) -> None:
        """Improves on the calibration that the tables have."""
        ham, spam = self._latest(HAM), self._latest(SPAM)
        limits = restraint.NONE
        if len(ham) and len(spam):
            samples, really_spam = self._fit_plain(tables, np.concatenate((ham, spam)), len(ham), steps)
            found_share = float(samples.importance @ really_spam + 1) / (len(really_spam) + 2)
            expected_share = float(np.clip(found_share, *_SPAM_SHARE))
            self._fit_padded(tables, ham, 1 - really_spam[: len(ham)], expected_share, steps)
            limits = _limits(spam[really_spam[len(ham) :] > 0.5])
            limits = limits._replace(shift=logit(expected_share) - logit(found_share))
        tables.restraint[:] = limits._replace(caution=self._caution(tables))

    def _latest(self, kind: int) -> NDArray[np.void]:
        """Oldest first."""
        seen = int(self.seen[kind])
        places = np.arange(max(0, seen - _REMEMBERED), seen) % _REMEMBERED
        latest: NDArray[np.void] = self.samples[kind, places]
        return latest

    def _fit_plain(
        self, tables: Tables, both: NDArray[np.void], ham: int, steps: int
    ) -> tuple[Samples, Floats]:
        """Takes turns at the flips and the weights. Also returns the chance that each sample is spam."""
        sizes = np.array([ham, len(both) - ham])
        lessons = self.seen[[HAM, SPAM]]
        importance = (lessons / lessons.sum() * len(both) / sizes).repeat(sizes)
        importance *= np.concatenate([_recency(size) for size in sizes.tolist()])
        slots, has_sign = _sign_columns(both["signs"])
        # If the lessons with sender checks are mostly of one class, this column takes the blame, and
        # scoring leaves it out. Otherwise spf-pass would become a sign of that class.
        checked = both["checked"] - both["checked"].mean()
        values = np.column_stack((both["clues"], has_sign, checked))
        samples = Samples(values, np.repeat([0.0, 1.0], sizes), importance)
        prior = _with_signs(_PLAIN_PRIOR, len(slots))
        weights = np.concatenate((tables.calibration[PLAIN], tables.sign_shifts[slots], [0]))
        # With so many weights to bend, a fit would half explain even blatant slips, and lose its edge.
        # Signs have no say in what is blatant, or one that misleads here could never fade.
        by_prior = both["clues"] @ _PLAIN_PRIOR.mean - both["clues"][:, clues.SIGN_PRIORS]
        is_slip = np.where(samples.labels, -by_prior, by_prior) > _BLATANT_SLIP - math.log(min(self.flips))
        without_slips = samples._replace(importance=np.where(is_slip, 0, importance))

        def really_spam() -> Floats:
            chances = logistic.really_spam(values @ weights, samples.labels, self.flips)
            return np.where(is_slip, 1 - samples.labels, chances)

        for _ in range(steps):
            self.flips = _flips(samples, really_spam())
            better = logistic.improve(weights, without_slips, prior, self.flips)
            if better is None:
                break
            weights = better
        tables.calibration[PLAIN], tables.sign_shifts[slots] = np.split(weights[:-1], [clues.COUNT])
        return samples, really_spam()

    def _fit_padded(
        self, tables: Tables, ham: NDArray[np.void], really_ham: Floats, spam_share: float, steps: int
    ) -> None:
        padded = self._latest(PADDED_SPAM)
        if not len(padded):
            return
        total = np.minimum(self.seen[[HAM, SPAM]], _REMEMBERED).sum()
        ham_importance = really_ham * total * (1 - spam_share) / len(ham)
        padded_importance = np.full(len(padded), total * spam_share * _ASSUMED_PADDED / len(padded))
        samples = Samples(
            np.concatenate((ham["clues"], padded["clues"]), dtype=np.float64),
            np.repeat([0.0, 1.0], [len(ham), len(padded)]),
            np.concatenate((ham_importance, padded_importance)),
        )
        for _ in range(steps):
            better = logistic.improve(tables.calibration[PADDED], samples, _PADDED_PRIOR, logistic.NO_FLIPS)
            if better is None:
                break
            tables.calibration[PADDED] = better

    def _caution(self, tables: Tables) -> float:
        for_flips = min(_CAUTION_PER_FLIP * sum(self.flips) / 2, _MOST_FLIP_CAUTION)
        return max(_LEAST_CAUTION + for_flips, _caution_for_few(tables))


def _caution_for_few(tables: Tables) -> float:
    return math.sqrt(1 + _FEW_LESSONS / (max(tables.believed.min(), MINIMUM_OF_EACH) + 1))


def _recency(samples: int) -> Floats:
    """Later samples count more, since the model that they met is more like today's. The mean is 1."""
    rising = np.linspace(_OLDEST_SAMPLE, 1, samples)
    recency: Floats = rising / rising.mean()
    return recency


def _sign_columns(signs: NDArray[np.uint16]) -> tuple[NDArray[np.intp], Floats]:
    """The slots of the signs that are common enough to learn, and for each sample which of them it has."""
    sample, place = np.nonzero(signs != NO_SIGN)
    slots, column, sizes = np.unique(signs[sample, place], return_inverse=True, return_counts=True)
    has_sign = np.zeros((len(signs), len(slots)))
    has_sign[sample, column] = 1
    common = sizes >= _FEWEST_WITH_SIGN
    return slots[common].astype(np.intp), has_sign[:, common]


def _with_signs(prior: Prior, signs: int) -> Prior:
    """Adds a column for each sign's shift, and the last for having been checked."""
    added = np.array([_SIGN_SPREAD] * signs + [_CHECKED_SPREAD])
    precision = np.diag(np.concatenate((np.zeros(clues.COUNT), added**-2)))
    precision[: clues.COUNT, : clues.COUNT] = prior.precision
    return Prior(np.concatenate((prior.mean, np.zeros(len(added)))), precision)


def _flips(samples: Samples, really_spam: Floats) -> Flips:
    def share(members: Floats, mislabelled: Floats) -> float:
        flipped = members @ mislabelled + _USUAL_FLIPS * _USUAL_FLIPS_LESSONS
        return min(float(flipped / (members.sum() + _USUAL_FLIPS_LESSONS)), _MOST_FLIPS)

    spam = samples.importance * really_spam
    return Flips(share(samples.importance - spam, samples.labels), share(spam, 1 - samples.labels))


def _limits(spam: NDArray[np.void]) -> Restraint:
    """From the later half of the samples, because the earlier ones met a model that knew less."""
    if not len(spam):
        return restraint.NONE
    later = spam["clues"][len(spam) // 2 :]

    def limit(clue: int, share: float, to_spare: float) -> float:
        lowest, usual = np.quantile(later[:, clue], [share, 0.5]).tolist()
        return float(min(lowest - to_spare, usual - _CLEARLY_LESS)) - _SPARE_IF_FEW / len(later)

    return restraint.NONE._replace(
        letters_limit=min(limit(clues.KNOWN_LETTERS, *_STRANGE_LETTERS), _NEVER_STRANGE_LETTERS),
        headers_limit=min(limit(clues.KNOWN_HEADERS, *_STRANGE_HEADERS), _NEVER_STRANGE_HEADERS),
    )
