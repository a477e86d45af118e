"""From a message's features to its log-odds for one user. Start at `Scorer.assess`.

The calibrated model's log-odds are made in four steps:

1. bayes.py reduces the tokens to meta-features, and calibration.py has weighed those and the signs.
2. The odds of being padded spam are added.
3. confidence.py draws the result towards what the signs alone say, as far as too little is known.
4. A sender's good record is a ceiling on it (senders.py).

Nothing changes them afterwards. Pins and dislikes are only reported, for policy to apply.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import signs
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.tokens import HASH_BITS, Keys
from spamd.model import bayes, calibration, parameters, pins, senders
from spamd.model.confidence import familiarity, maturity, moderated, without_spam_only_script
from spamd.model.counts import Floats
from spamd.model.lessons import EVERYONE, MINIMUM_OF_EACH, user_key
from spamd.model.tables import HAM, PLAIN, SPAM, Tables
from spamd.model.textbook import Textbook

# The names of shares, besides the fields' labels.
PRIOR = "prior"
SIGN = "sign "  # followed by its name
NEW_TOKENS = "new words and headers"
PADDING = "signs of padding"
UNFAMILIAR = "unfamiliar mail"
REPUTATION = "proven sender"

_LABELS = [field.label for field in Field]
_user_key = lru_cache(maxsize=8192)(user_key)


class Breakdown(NamedTuple):
    shares: dict[str, float]  # they add up to the log-odds, less the personal shift
    keys: Keys
    contributions: NDArray[np.floating]  # per key
    ham: NDArray[np.number]  # per key, the messages that had it; a doubted one counts as a part
    spam: NDArray[np.number]


class Assessment(NamedTuple):
    """What the model makes of one message for one user. Policy turns it into an action."""

    log_odds: float  # for this user; even an untrained model gives them, for ranking
    shared_log_odds: float  # safe to refuse mail on: without what signs or this user's own lessons added
    trained: bool
    pinned: bool | None = None  # whether a correction of a near copy said spam, if there was one
    is_disliked: bool = False  # this user keeps junking its sender
    signs_log_odds: float = -math.inf  # from its signs alone, which need no training
    personal_shift: float = 0.0  # the part of log_odds that is this user's own
    breakdown: Breakdown | None = None  # of the rest, if it was asked for


class _Score(NamedTuple):
    """The calibrated model's log-odds, step by step."""

    by_signs: float
    plain: float  # tokens and signs, as calibrated
    with_padding: float
    moderated: float
    log_odds: float  # under its sender's ceiling
    without_signs: float


class Scorer:
    def __init__(self, tables: Tables, *, kind: str, alpha: float, tfidf: bool) -> None:
        self.tables = tables
        self._textbook = None
        if kind != "calibrated":
            self._textbook = Textbook(tables, bernoulli=kind == "bernoulli", alpha=alpha, tfidf=tfidf)

    def user(self, names: Iterable[str]) -> int:
        """Return the first of these names that has taught anything, or else EVERYONE."""
        users = self.tables.users
        return next((key for key in map(_user_key, names) if key and users[key % len(users)]), EVERYONE)

    def assess(
        self, jobs: Sequence[tuple[Features, Iterable[int]]], *, broken_down: bool = False
    ) -> list[dict[int, Assessment]]:
        """Return each message's assessment for each of its users. Several at once cost less each."""
        if not jobs:
            return []
        trained = min(self.tables.messages.tolist()) >= MINIMUM_OF_EACH
        broken_down &= trained
        if self._textbook:
            return [
                dict.fromkeys(users, _assess_by_textbook(self._textbook, features, trained, broken_down))
                for features, users in jobs
            ]
        tables, messages = self.tables, [features for features, _ in jobs]
        evidence = bayes.gather(tables, messages)
        shared = _scores(tables, messages, evidence.meta_features, EVERYONE)
        breakdowns = _breakdowns(tables, messages, evidence, shared) if broken_down else [None] * len(jobs)
        positions_by_user = defaultdict(list)
        for position, (_, users) in enumerate(jobs):
            for user in users:
                positions_by_user[user].append(position)

        found: list[dict[int, Assessment]] = [{} for _ in jobs]
        for user, positions in positions_by_user.items():
            own_messages = [messages[at] for at in positions]
            if user == EVERYONE:
                own_scores = [shared[at] for at in positions]
            else:
                own_scores = _scores(
                    tables, own_messages, bayes.gather(tables, own_messages, user).meta_features, user
                )
            for at, message, own in zip(positions, own_messages, own_scores, strict=True):
                found[at][user] = Assessment(
                    log_odds=own.log_odds,
                    shared_log_odds=shared[at].without_signs,
                    trained=trained,
                    pinned=pins.pinned_label(tables, user, message),
                    is_disliked=senders.is_disliked(tables, user, message),
                    signs_log_odds=own.by_signs,
                    personal_shift=own.log_odds - shared[at].log_odds,
                    breakdown=breakdowns[at],
                )
        return found


def label_scores(tables: Tables, messages: Sequence[Features], rows: Floats) -> list[float]:
    """Return the log-odds by which labels are judged.

    They leave out padding, since mislabelled ham looks much like padded spam, and the sender's record,
    or no report could ever mend a good one.
    """
    found = []
    for message, row, plain in zip(messages, rows, (rows @ tables.calibration[PLAIN]).tolist(), strict=True):
        by_signs = signs.log_odds(message.signs)
        learned = without_spam_only_script(tables, message, row, plain + _sign_shifts(tables, message))
        confidence = maturity(tables, learned > by_signs) * familiarity(tables, row)
        found.append(moderated(learned, by_signs, confidence))
    return found


def log_odds_without(tables: Tables, message: Features, user: int, left_out: bayes.LeftOut) -> float:
    """Return the calibrated model's log-odds without those lessons' counts. Calibration stays as it is."""
    rows = bayes.gather(tables, [message], user, left_out).meta_features
    [score] = _scores(tables, [message], rows, user, left_out.of_sender if left_out.spam else 0)
    return score.log_odds


def _scores(
    tables: Tables, messages: Sequence[Features], rows: Floats, user: int, spam_left_out: int = 0
) -> list[_Score]:
    """`rows` are the messages' meta-features. `spam_left_out` is taken off the site's record of a sender."""
    weight_of_priors, found = tables.calibration.item(PLAIN, bayes.SIGN_PRIORS), []
    for message, row, (plain, padded) in zip(
        messages, rows, (rows @ tables.calibration.T).tolist(), strict=True
    ):
        by_signs, shifts = signs.log_odds(message.signs), _sign_shifts(tables, message)
        plain += shifts
        with_padding = _either(plain, padded)
        learned = without_spam_only_script(tables, message, row, with_padding)
        confidence = maturity(tables, learned > by_signs) * familiarity(tables, row)
        uncapped = moderated(learned, by_signs, confidence)
        log_odds = min(uncapped, max(by_signs, senders.ceiling(tables, user, message, spam_left_out)))

        added_by_signs = max(0.0, weight_of_priors * (by_signs - signs.BASELINE) + shifts)
        without_signs = moderated(learned - added_by_signs, min(by_signs, signs.BASELINE), confidence)
        found.append(_Score(by_signs, plain, with_padding, uncapped, log_odds, min(without_signs, log_odds)))
    return found


def _sign_shifts(tables: Tables, message: Features) -> float:
    return float(sum(map(tables.sign_shifts.item, calibration.sign_slots(message.signs))))


def _either(plain: float, padded: float) -> float:
    """Return the log-odds of being spam as it is or padded spam: the two odds add."""
    faint_slope, clear_slope = parameters.PADDING_SLOPES
    padded += parameters.PADDING_HEAD_START
    padded *= clear_slope if padded > 0 else faint_slope
    return max(plain, padded) + math.log1p(math.exp(-abs(plain - padded)))


def _breakdowns(
    tables: Tables, messages: Sequence[Features], evidence: bayes.Evidence, scores: list[_Score]
) -> list[Breakdown | None]:
    weights = tables.calibration[PLAIN]
    by_key, by_field = bayes.contributions(evidence, weights)
    by_novelty = (evidence.meta_features[:, bayes.KNOWN] @ weights[bayes.KNOWN]).tolist()
    ham, spam = evidence.rows[:, HAM], evidence.rows[:, SPAM]
    found: list[Breakdown | None] = []
    end = 0
    for message, score, totals, novelty in zip(messages, scores, by_field.tolist(), by_novelty, strict=True):
        bounds = message.bounds.tolist()
        fields = zip(_LABELS, totals, bounds, bounds[1:], strict=False)
        # A young model keeps only a part of what it adds to the signs, so each learned share shrinks alike.
        added = score.with_padding - score.by_signs
        if_familiar = moderated(score.with_padding, score.by_signs, maturity(tables, added > 0))
        kept = (if_familiar - score.by_signs) / added if added else 1.0
        shares = {PRIOR: kept * weights.item(bayes.BIAS) + (1 - kept) * signs.BASELINE}
        shares |= {label: kept * total for label, total, start, stop in fields if start < stop}
        for name, slot in zip(
            signs.counted(message.signs), calibration.sign_slots(message.signs), strict=True
        ):
            learned = signs.prior(name) * weights.item(bayes.SIGN_PRIORS) + tables.sign_shifts.item(slot)
            shares[SIGN + name] = kept * learned + (1 - kept) * signs.prior(name)
        shares[NEW_TOKENS] = kept * novelty
        shares[PADDING] = kept * (score.with_padding - score.plain)
        shares[UNFAMILIAR] = score.moderated - if_familiar
        if score.log_odds != score.moderated:
            shares[REPUTATION] = score.log_odds - score.moderated
        own = slice(end, end + len(message.keys))
        end = own.stop
        found.append(Breakdown(shares, message.keys, kept * by_key[own], ham[own], spam[own]))
    return found


def _assess_by_textbook(model: Textbook, message: Features, trained: bool, broken_down: bool) -> Assessment:
    log_odds, breakdown = model.log_odds(message), None
    if broken_down:
        keys, terms = model.terms(message)
        fields = (keys >> HASH_BITS).astype(np.intp)
        by_field = zip(
            _LABELS, np.bincount(fields, terms).tolist(), np.bincount(fields).tolist(), strict=False
        )
        shares = {f"{PRIOR} and absent words" if model.is_bernoulli else PRIOR: model.baseline()}
        shares |= {label: total for label, total, size in by_field if size}
        distinct, inverse = np.unique(keys, return_inverse=True)
        breakdown = Breakdown(
            shares, distinct, np.bincount(inverse, terms).astype(np.float64), *model.counts(distinct)
        )
    return Assessment(
        log_odds, log_odds, trained, signs_log_odds=signs.log_odds(message.signs), breakdown=breakdown
    )
