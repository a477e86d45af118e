"""What the tables say about messages: a Naive Bayes vote per field, and the token weights' margins."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import hashing
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.hashing import Keys
from spamd.model import tables as column
from spamd.model.counts import Floats
from spamd.model.odds import sigmoid
from spamd.model.tables import GRADIENTS, HAM, SPAM, WEIGHT, Tables

Rows = NDArray[np.float32]

IS_TEXT = np.isin(np.arange(len(Field)), [Field.PAIRS, Field.WORDS, Field.TEXT_GRAMS])
# A field's vote is its mean log-likelihood ratio, as if it had this many neutral tokens more.
NEUTRAL_TOKENS = 10

_SMOOTHING = 0.05  # every token is taken to have been seen this often in each class
_RATE = 0.33  # the size of a token weight's first step
_GRADIENT_FLOOR = 4e-4  # keeps a tiny first gradient from taking a full step
_GENTLE_STEP = 2.0  # in log-odds
_WORTH_A_STEP = 5e-3
_STRETCHES = 8, 24  # words in a phrase, and in a passage
_USUAL_WORDS = 150
_MARGIN_OF_FIELD = np.column_stack((IS_TEXT, ~IS_TEXT)).astype(np.float64)
_SENTINEL = np.zeros(1, np.uint32)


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
    ends = sizes.cumsum()
    starts, distinct = ends - sizes.ravel(), int(ends[-1])
    words = np.concatenate([*(message.words[: message.text_words] for message in messages), _SENTINEL])
    rows = lookup(
        tables,
        np.concatenate(
            [*(message.keys for message in messages), words[:-1], hashing.pairs(words), _SENTINEL]
        ),
    )
    ratios = log_ratios(tables, rows)

    def by_field(values: Rows) -> Floats:
        # reduceat gives the next element for an empty stretch, where we want 0.
        sums = np.add.reduceat(values[: distinct + 1], np.append(starts, distinct))
        found: Floats = sums[:-1].reshape(sizes.shape) * np.sign(sizes)
        return found

    margins = by_field(rows[:, WEIGHT]) / np.sqrt(np.maximum(sizes, 1))
    evidence = np.empty((len(messages), column.EVIDENCE))
    evidence[:, : len(Field)] = by_field(ratios) / (sizes + NEUTRAL_TOKENS)
    evidence[:, column.TEXT_MARGIN : column.BIAS] = margins @ _MARGIN_OF_FIELD
    evidence[:, column.BIAS] = 1
    lengths = np.array([message.text_words for message in messages])
    evidence[:, column.WORST_PHRASE], evidence[:, column.WORST_PASSAGE] = _worst_stretches(
        ratios[distinct:-1].reshape(2, -1), lengths
    )
    evidence[:, column.LENGTH] = np.log((sizes[:, Field.WORDS] + NEUTRAL_TOKENS) / _USUAL_WORDS)
    return evidence


def _worst_stretches(ratios: Rows, lengths: NDArray[np.intp]) -> Iterator[Floats]:
    """The spammiest few words of each text. Innocent words around them cannot dilute them.

    `ratios` has a row for the words of all texts, end to end, and one for each with its next.
    """
    ends = lengths.cumsum()
    starts = ends - lengths
    ratios[1, ends[lengths > 0] - 1] = 0  # these pairs span two texts
    running = np.zeros(ratios.shape[1] + 2 + max(_STRETCHES))
    np.cumsum(ratios[0] + ratios[1], out=running[1 : ratios.shape[1] + 1], dtype=np.float64)
    whole, edges = running[ends] - running[starts], starts.repeat(2)
    for size in _STRETCHES:
        edges[1::2] = np.maximum(ends - size + 1, starts)
        worst = np.maximum.reduceat(running[size:] - running[:-size], edges)[::2]
        yield np.where(lengths > size, worst, whole) / (np.minimum(lengths, size) + NEUTRAL_TOKENS)


def error(log_odds: float, spam: bool) -> float:
    """How wrong the token weights alone are, or 0 where a step would change nothing."""
    wrong = spam - sigmoid(log_odds)
    return wrong if abs(wrong) > _WORTH_A_STEP else 0.0


def adjust_weights(tables: Tables, message: Features, spam: bool, prior: float, *, gently: bool) -> None:
    """One AdaGrad step of logistic regression, with each field scaled to unit length.

    A gentle step is a short one, for a label that may be wrong.
    """
    where = slots(tables, message.keys)
    rows = tables.rows.take(where, axis=0)
    sizes = np.diff(message.bounds)
    scale = (np.maximum(sizes, 1) ** -0.5).astype(np.float32).repeat(sizes)
    margin = float((rows[:, WEIGHT] * scale).sum())
    if wrong := error(prior + margin, spam):
        gradient = scale * np.float32(wrong)
        rows[:, GRADIENTS] += gradient * gradient
        step = _RATE * gradient / np.sqrt(rows[:, GRADIENTS] + _GRADIENT_FLOOR)
        if gently:
            step *= min(1, _GENTLE_STEP / abs(float((step * scale).sum())))
        rows[:, WEIGHT] += step
        tables.rows.view(np.complex128).put(where, rows.view(np.complex128))  # whole rows at once


def count(tables: Tables, messages: Sequence[Features], spam: bool, sign: int) -> None:
    """Add messages to the counts of every model kind, or with `sign` -1 take them out."""
    if not messages:
        return
    keys = np.concatenate([message.keys for message in messages])
    np.add.at(
        tables.rows.reshape(-1),
        slots(tables, keys) * tables.rows.shape[1] + (SPAM if spam else HAM),
        np.float32(sign),
    )
    every = [word_slots(tables, message.words) for message in messages]
    np.add.at(tables.occurrences[int(spam)], np.concatenate(every).astype(np.intp), np.int32(sign))
    each_once = np.concatenate([hashing.distinct(words) for words in every])
    np.add.at(tables.containing[int(spam)], each_once.astype(np.intp), np.int32(sign))
    tables.messages[int(spam)] += sign * len(messages)
    tables.revision += 1


def word_slots(tables: Tables, keys: Keys) -> Keys:
    return keys & np.uint32(tables.containing.shape[1] - 1)
