"""What the tables say about messages: a Naive Bayes vote per field, and per-token corrections."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spamd.model import tables as column
from spamd.model.counts import Floats
from spamd.model.tables import GRADIENTS, HAM, SPAM, WEIGHT, Tables
from spamd.tokens import hashing
from spamd.tokens.features import Features
from spamd.tokens.fields import Field
from spamd.tokens.hashing import Keys

Rows = NDArray[np.float32]

IS_TEXT = np.isin(np.arange(len(Field)), [Field.PAIRS, Field.WORDS, Field.TEXT_GRAMS])
# A field's vote is its mean log-likelihood ratio, as if it had this many neutral tokens more.
NEUTRAL_TOKENS = 10

_SMOOTHING = 0.2
_RATE = 0.33
_GRADIENT_FLOOR = 1e-4
_PRIOR_OFFSET = 0.5
_ENOUGH = 1e9
_MOST = 1e9
_WORTH_A_STEP = 1e-3
_PASSAGE_WORDS = 20


def slots(tables: Tables, keys: Keys) -> NDArray[np.intp]:
    return (keys & np.uint32(tables.slots - 1)).astype(np.intp)


def lookup(tables: Tables, keys: Keys) -> Rows:
    return tables.rows.take(slots(tables, keys), axis=0)


def log_ratios(tables: Tables, rows: Rows) -> Rows:
    """Of each token's frequency in spam to that in ham. An unseen token gives 0."""
    ham, spam = (tables.messages + 1).tolist()
    floor = _SMOOTHING / math.sqrt(ham * spam)
    ratios = rows[:, SPAM] + np.float32(floor * spam)
    ratios /= rows[:, HAM] + np.float32(floor * ham)
    ratios *= np.float32(ham / spam)
    logs: Rows = np.log(ratios, out=ratios)
    return logs


def gather(tables: Tables, messages: Sequence[Features]) -> Floats:
    """A row of evidence per message."""
    bounds = np.array([message.bounds for message in messages])
    sizes = bounds[:, 1:] - bounds[:, :-1]
    rows = lookup(tables, np.concatenate([*(message.keys for message in messages), _SENTINEL]))
    ratios = log_ratios(tables, rows)
    starts = np.concatenate((_ZERO, sizes.cumsum()))

    def by_field(values: Rows) -> Floats:
        # reduceat gives the next element for an empty stretch, where we want 0.
        sums: Floats = np.add.reduceat(values, starts)[:-1].reshape(sizes.shape) * np.sign(sizes)
        return sums

    margins = by_field(rows[:, WEIGHT]) / np.sqrt(np.maximum(sizes, 1))
    evidence = np.empty((len(messages), column.EVIDENCE))
    evidence[:, : len(Field)] = by_field(ratios) / (sizes + NEUTRAL_TOKENS)
    evidence[:, column.TEXT_MARGIN] = margins @ IS_TEXT
    evidence[:, column.OTHER_MARGIN] = margins @ ~IS_TEXT
    evidence[:, column.BIAS] = 1
    evidence[:, column.WORST_PASSAGE] = _worst_passages(tables, messages)
    words = sizes[:, Field.WORDS] + NEUTRAL_TOKENS
    spam_mass = by_field(np.square(np.maximum(ratios, 0)))
    evidence[:, column.SPAM_MASS] = np.log1p(spam_mass[:, Field.WORDS] + spam_mass[:, Field.PAIRS]) - 5
    evidence[:, column.LENGTH] = np.log(words) - 5
    return evidence


_SENTINEL = np.zeros(1, np.uint32)
_ZERO = np.zeros(1, np.intp)


def _worst_passages(tables: Tables, messages: Sequence[Features]) -> list[float]:
    """The spammiest stretch of each text. Innocent words around it cannot dilute it."""
    words = np.concatenate([message.words[: message.text_words] for message in messages])
    ratios = log_ratios(tables, lookup(tables, np.concatenate((words, hashing.pairs(words)))))
    ends = np.cumsum([message.text_words for message in messages])
    pair_ratios = np.append(ratios[len(words) :], np.zeros(2, np.float32))
    pair_ratios[ends - 1] = 0  # these pairs span two messages
    running = np.zeros(len(words) + 1)
    np.cumsum(ratios[: len(words)] + pair_ratios[: len(words)], out=running[1:], dtype=np.float64)
    windows = running[_PASSAGE_WORDS:] - running[:-_PASSAGE_WORDS]
    worst = []
    for message, end in zip(messages, ends.tolist(), strict=True):
        start = end - message.text_words
        if message.text_words > _PASSAGE_WORDS:
            worst.append(windows[start : end - _PASSAGE_WORDS + 1].max() / (_PASSAGE_WORDS + NEUTRAL_TOKENS))
        else:
            worst.append((running[end] - running[start]) / (message.text_words + NEUTRAL_TOKENS))
    return worst


def error(tables: Tables, margin: float, spam: bool) -> float:
    """How wrong the corrections alone are, or 0 where a step would change nothing."""
    ham_count, spam_count = (tables.messages + 1).tolist()
    # The offset keeps common tokens from soaking up a lopsided class ratio.
    wrong = spam - sigmoid(margin + _PRIOR_OFFSET * math.log(spam_count / ham_count))
    return wrong if abs(wrong) > _WORTH_A_STEP else 0.0


def correct(tables: Tables, message: Features, spam: bool) -> None:
    """One AdaGrad step of logistic regression, with each field scaled to unit length."""
    where = slots(tables, message.keys)
    rows = tables.rows.take(where, axis=0)
    sizes = np.diff(message.bounds)
    scale = (np.maximum(sizes, 1) ** -0.5).astype(np.float32).repeat(sizes)
    margin = float((rows[:, WEIGHT] * scale).sum())
    if wrong := error(tables, margin, spam):
        gradient = scale * np.float32(wrong)
        rows[:, GRADIENTS] += gradient * gradient
        step = _RATE * gradient / np.sqrt(rows[:, GRADIENTS] + _GRADIENT_FLOOR)
        # Going further than this message needs would let one wrong label move all the others.
        needed = max(0, min(_MOST, _ENOUGH - (margin if spam else -margin)))
        rows[:, WEIGHT] += step * min(1, needed / (abs(float((step * scale).sum())) + 1e-9))
        tables.rows.view(np.complex128).put(where, rows.view(np.complex128))  # whole rows at once


def count(tables: Tables, messages: Sequence[Features], spam: bool, sign: int) -> None:
    """Add messages to the counts of every model kind, or with `sign` -1 take them out."""
    if not messages:
        return
    keys = np.concatenate([message.keys for message in messages])
    np.add.at(tables.rows.reshape(-1), slots(tables, keys) * 4 + spam, np.float32(sign))
    every = [word_slots(tables, message.words) for message in messages]
    np.add.at(tables.occurrences[int(spam)], np.concatenate(every).astype(np.intp), np.int32(sign))
    each_once = np.concatenate([hashing.distinct(words) for words in every])
    np.add.at(tables.containing[int(spam)], each_once.astype(np.intp), np.int32(sign))
    tables.messages[int(spam)] += sign * len(messages)
    tables.revision += 1


def word_slots(tables: Tables, keys: Keys) -> Keys:
    return keys & np.uint32(tables.containing.shape[1] - 1)


def sigmoid(log_odds: float) -> float:
    return (
        0.5 + 0.5 * math.tanh(log_odds / 2) if log_odds > 0 else math.exp(log_odds) / (1 + math.exp(log_odds))
    )


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
