"""Naive Bayes over hashed tokens, field by field, and a learned weight for each token.

Summing every token's log-ratio would take related words for independent evidence. So a message is
reduced to two dozen meta-features, such as each field's mean log-ratio, and calibration.py weighs those.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import signs, tokens
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.evidence.tokens import Keys
from spamd.model import admission, parameters
from spamd.model.counts import Floats
from spamd.model.lessons import EVERYONE
from spamd.model.odds import sigmoid
from spamd.model.tables import GRADIENTS, HAM, META_FEATURES, SPAM, WEIGHT, Tables

Rows = NDArray[np.float32]

# The columns of a row of meta-features. The first are the fields' mean log-ratios.
MEAN_RATIOS = slice(0, len(Field))
(
    # Sums over the tokens of the text, and over those of the rest.
    TEXT_MARGIN,  # of the token weights
    OTHER_MARGIN,
    TEXT_TOTAL,  # of the log-ratios: a long message is surer than a short one, which a mean hides
    OTHER_TOTAL,
    TEXT_SPAMMY,  # of the strong log-ratios alone, which many weak ones cannot dilute
    OTHER_SPAMMY,
    TEXT_HAMMY,
    OTHER_HAMMY,
    # The share of tokens that were met before, less the usual share.
    KNOWN_WORDS,
    KNOWN_HEADERS,
    KNOWN_LETTERS,  # of the text's 4-grams: it is low in a script or language that was never taught
    WORST_PASSAGE,  # the mean log-ratio of the spammiest run of words
    LENGTH,
    SIGN_PRIORS,  # their sum
    BIAS,  # always 1
) = range(len(Field), META_FEATURES)
KNOWN = slice(KNOWN_WORDS, KNOWN_LETTERS + 1)
OF_TEXT = [
    *(Field.PAIRS, Field.WORDS, Field.SUBJECT_GRAMS, Field.TEXT_GRAMS),
    *(TEXT_MARGIN, TEXT_TOTAL, TEXT_SPAMMY, TEXT_HAMMY, KNOWN_WORDS),
]

# These only centre and scale the meta-features, so that calibration's priors can be alike.
USUALLY_KNOWN_WORDS, USUALLY_KNOWN_HEADERS, USUALLY_KNOWN_LETTERS = _USUALLY_KNOWN = 0.7, 0.9, 0.9
_USUAL_WORDS = 150
_SUM_SCALE, _SUM_OFFSET = 0.3, 10

# What each token adds to the sums of its field.
_RATIO, _SPAMMY, _HAMMY, _WEIGHT, _KNOWN = range(5)
_SPARE_KEYS = np.zeros(1, np.uint32)  # lets the last field of the last message be empty


class Evidence(NamedTuple):
    """What the tables say of several messages' tokens, one message after the other."""

    meta_features: Floats  # a row for each message
    rows: Rows  # of the tables, for each key
    terms: Rows  # indexed by term and key
    sizes: NDArray[np.intp]  # keys, by message and field
    sums: Floats  # indexed by message, entry of _SUMS and field
    divisors: Floats  # by which those were divided


class LeftOut(NamedTuple):
    """Lessons of one label, without which one message is to be scored."""

    spam: bool
    counts: Floats  # for each of the message's keys, how many of the lessons have it
    teachers: Collection[int]
    of_sender: int  # how many of them are on mail from its sender


def _marked(*fields: Field) -> Floats:
    return np.array([field in fields for field in Field], np.float64)


_WORDS = _marked(Field.PAIRS, Field.WORDS)
_TEXT = _marked(Field.PAIRS, Field.WORDS, Field.TEXT_GRAMS)
_OTHER = 1 - _TEXT
_HEADERS = _marked(Field.ROUTE, Field.SENDER, Field.HEADERS, Field.LINKS, Field.HEADER_GRAMS)
_KNOWN_GROUPS = np.column_stack((_WORDS, _HEADERS, _marked(Field.SUBJECT_GRAMS, Field.TEXT_GRAMS)))

# A field's sum of a term is divided by (tokens + offset) ** power, and then added to these meta-features.
_SUMS: list[tuple[int, int, float, dict[int, Floats]]] = [
    (_RATIO, parameters.NEUTRAL_TOKENS, 1.0, {field: _marked(field) for field in Field}),
    (_RATIO, _SUM_OFFSET, 0.5, {TEXT_TOTAL: _SUM_SCALE * _WORDS, OTHER_TOTAL: _SUM_SCALE * _OTHER}),
    (_SPAMMY, _SUM_OFFSET, 0.5, {TEXT_SPAMMY: _SUM_SCALE * _WORDS, OTHER_SPAMMY: _SUM_SCALE * _OTHER}),
    (_HAMMY, _SUM_OFFSET, 0.5, {TEXT_HAMMY: _SUM_SCALE * _WORDS, OTHER_HAMMY: _SUM_SCALE * _OTHER}),
    (_WEIGHT, 0, 0.5, {TEXT_MARGIN: _TEXT, OTHER_MARGIN: _OTHER}),
]
_TERM_OF_SUM = np.array([term for term, _, _, _ in _SUMS])
_SUMS_OF_TERM = np.equal.outer(np.arange(_KNOWN), _TERM_OF_SUM).astype(np.float64)
_OFFSETS = np.array([[offset] for _, offset, _, _ in _SUMS], np.float64)
_POWERS = np.array([[power] for _, _, power, _ in _SUMS])


def _pooling() -> Floats:
    """Return the matrix that takes each sum of each field to the meta-features."""
    matrix = np.zeros((len(_SUMS), len(Field), META_FEATURES))
    for index, (_, _, _, fields_by_column) in enumerate(_SUMS):
        for column, fields in fields_by_column.items():
            matrix[index, :, column] = fields
    return matrix.reshape(-1, META_FEATURES)


_POOLING = _pooling()


def gather(
    tables: Tables, messages: Sequence[Features], user: int = EVERYONE, left_out: LeftOut | None = None
) -> Evidence:
    """Look up the messages' tokens. A user also sees the spam counts that only they have given.

    `left_out` is for a single message.
    """
    bounds = np.array([message.bounds for message in messages])
    sizes = bounds[:, 1:] - bounds[:, :-1]
    keys = np.concatenate([*(message.keys for message in messages), _SPARE_KEYS])
    texts = [message.words[: message.text_words] for message in messages]
    words = np.concatenate([*texts, _SPARE_KEYS])
    where = slots(tables, np.concatenate((keys, words[:-1], tokens.pairs(words))))
    rows, (ham, spam) = tables.rows.take(where, axis=0), tables.class_sizes.tolist()
    if user != EVERYONE:
        rows[:, SPAM] += admission.own_counts(tables, user, where)
        spam += admission.own_class_size(tables, user)
    if left_out:
        [message] = messages
        _leave_out(tables, message, user, left_out, where, rows)
    ratios = _log_ratios(rows, ham, spam)

    terms = _terms(rows[: len(keys)], ratios[: len(keys)])
    sums = _sums_by_field(terms, sizes)
    divisors = np.maximum(sizes[..., None, :] + _OFFSETS, 1) ** _POWERS
    scaled = sums.take(_TERM_OF_SUM, axis=1) / divisors
    found: Floats = scaled.reshape(len(messages), -1) @ _POOLING

    neutral = parameters.NEUTRAL_TOKENS
    known = (sums[:, _KNOWN] @ _KNOWN_GROUPS + neutral) / (sizes @ _KNOWN_GROUPS + neutral)
    found[:, KNOWN] = known - _USUALLY_KNOWN
    word_ratios, pair_ratios = ratios[len(keys) :].reshape(2, -1)
    found[:, WORST_PASSAGE] = _worst_passages(word_ratios + pair_ratios, list(map(len, texts)))
    found[:, LENGTH] = np.log((sizes[:, Field.WORDS] + neutral) / _USUAL_WORDS)
    found[:, SIGN_PRIORS] = [signs.log_odds(message.signs) - signs.BASELINE for message in messages]
    found[:, BIAS] = 1
    return Evidence(found, rows, terms, sizes, scaled, divisors)


def contributions(evidence: Evidence, weights: Floats) -> tuple[Rows, Floats]:
    """Return what each key, and each message's each field, adds to `evidence.meta_features @ weights`.

    The meta-features that are no sum over tokens are left out.
    """
    per_sum = (_POOLING @ weights).reshape(len(_SUMS), len(Field))
    per_term = (_SUMS_OF_TERM @ (per_sum / evidence.divisors)).astype(np.float32)
    factors = per_term.swapaxes(0, 1).reshape(_KNOWN, -1).repeat(evidence.sizes.ravel(), axis=1)
    by_key = np.einsum("tk,tk->k", factors, evidence.terms[:_KNOWN, : -len(_SPARE_KEYS)])
    return by_key, (evidence.sums * per_sum).sum(axis=1)


def count(tables: Tables, message: Features, spam: bool, amount: float, teacher: int) -> None:
    """Add `amount` of a message to its class. A negative amount takes it out."""
    where = slots(tables, message.keys)
    if spam and teacher != EVERYONE:
        admission.count_users_spam(tables, teacher, where, amount)
    else:
        np.add.at(tables.rows.reshape(-1), where * tables.rows.shape[1] + spam, np.float32(amount))
        tables.class_sizes[int(spam)] += amount


def adjust_weights(
    tables: Tables, message: Features, spam: bool, trust: float, prior: float, teacher: int
) -> None:
    """Take one step of logistic regression. As in AdaGrad, a token's steps shrink as its errors add up."""
    where = slots(tables, message.keys)
    rows = tables.rows.take(where, axis=0)
    sizes = message.bounds[1:] - message.bounds[:-1]
    values = _token_values(_log_ratios(rows, *tables.class_sizes.tolist()))
    # Dividing by the root of its size gives each field the same say, however many tokens it has.
    values *= (np.maximum(sizes, 1) ** -0.5).astype(np.float32).repeat(sizes)
    if wrong := error(prior + float((rows[:, WEIGHT] * values).sum()), spam, trust):
        gradient = values * np.float32(wrong)
        if spam and teacher != EVERYONE:
            gradient *= admission.is_corroborated(tables, teacher, where)
        rows[:, GRADIENTS] += gradient * gradient
        steps = gradient / np.sqrt(rows[:, GRADIENTS] + parameters.GRADIENT_FLOOR)
        rows[:, WEIGHT] += parameters.LEARNING_RATE * steps
        tables.rows.view(np.complex128).put(where, rows.view(np.complex128))  # whole rows at once


def error(log_odds: float, spam: bool, trust: float) -> float:
    """Return how wrong those log-odds are, as far as the label is trusted. 0 if a step is not worth it."""
    wrong = (spam - sigmoid(log_odds)) * trust
    return wrong if abs(wrong) > parameters.MIN_ERROR else 0.0


def slots(tables: Tables, keys: Keys) -> NDArray[np.intp]:
    found = keys.astype(np.intp)
    found &= tables.slots - 1
    return found


def _leave_out(
    tables: Tables, message: Features, user: int, left_out: LeftOut, where: NDArray[np.intp], rows: Rows
) -> None:
    """Take the lessons out of `rows`, which were copied from the slots `where`.

    It errs towards taking out too much: a doubted lesson goes as a whole one, and the class keeps its size.
    """
    own_slots, column = slots(tables, message.keys), int(left_out.spam)
    order = own_slots.argsort()
    key_of_row = order.take(own_slots.searchsorted(where, sorter=order), mode="clip")
    counts = np.where(own_slots[key_of_row] == where, left_out.counts[key_of_row], 0)
    if left_out.spam:
        for teacher in set(left_out.teachers) - {user, EVERYONE}:
            counts -= admission.own_counts(tables, teacher, where)  # these are not in the rows
    taken = counts.clip(0, rows[:, column])
    # A weight cannot be taken back. One that leans to the label is shared alike among the token's lessons.
    shrinks = (taken > 0) & ((rows[:, WEIGHT] > 0) == left_out.spam)
    rows[shrinks, WEIGHT] *= 1 - taken[shrinks] / rows[shrinks, column]
    rows[:, column] -= taken


def _log_ratios(rows: Rows, ham: float, spam: float) -> Rows:
    """Return the log of each token's frequency in spam over that in ham. An unseen token gives 0."""
    ham, spam = ham + 1, spam + 1
    least_frequency = parameters.SMOOTHING / math.sqrt(ham * spam)  # the same in both, whatever their sizes
    ratios = rows[:, SPAM] + np.float32(least_frequency * spam)
    ratios /= rows[:, HAM] + np.float32(least_frequency * ham)
    ratios *= np.float32(ham / spam)
    logs: Rows = np.log(ratios, out=ratios)
    return logs


def _token_values(ratios: Rows) -> Rows:
    """Return what each token's weight is multiplied by: more, the further its counts lean to either side."""
    found: Rows = np.abs(ratios)
    found *= np.float32(parameters.RATIO_SCALING)
    found += np.float32(0.5)
    return found


def _terms(rows: Rows, ratios: Rows) -> Rows:
    strong = np.float32(parameters.STRONG_RATIO)
    terms = np.empty((_KNOWN + 1, len(rows)), np.float32)
    terms[_RATIO] = ratios
    np.subtract(np.maximum(ratios, strong), strong, out=terms[_SPAMMY])
    np.add(np.minimum(ratios, -strong), strong, out=terms[_HAMMY])
    np.multiply(rows[:, WEIGHT], _token_values(ratios), out=terms[_WEIGHT])
    terms[_KNOWN] = rows[:, HAM] + rows[:, SPAM] > 0.5  # one doubted lesson does not make a token known
    return terms


def _sums_by_field(terms: Rows, sizes: NDArray[np.intp]) -> Floats:
    """Return the sums, indexed by message, term and field."""
    edges = np.zeros(sizes.size + 1, np.intp)
    sizes.cumsum(out=edges[1:])
    sums = np.add.reduceat(terms, edges, axis=1)[:, :-1].reshape(-1, *sizes.shape)
    # For an empty field, reduceat gives the next token's term where we want 0.
    found: Floats = (sums * np.sign(sizes)).swapaxes(0, 1)
    return found


def _worst_passages(ratios: Rows, lengths: list[int]) -> list[float]:
    """Return each text's highest mean log-ratio over a run of words. Padding around it cannot dilute it.

    `ratios` are those of each word together with the pair that it starts.
    """
    run, neutral = parameters.PASSAGE_WORDS, parameters.NEUTRAL_TOKENS
    running = np.zeros(len(ratios) + 1)
    ratios.cumsum(dtype=np.float64, out=running[1:])
    passages = running[run:] - running[:-run]
    found, start = [], 0
    for length in lengths:
        pairs = max(length - 1, 0)  # the last word has no pair in this text
        if pairs > run:
            own = passages[start + 1 : start + 1 + pairs - run]
            found.append(own.item(own.argmax()) / (run + neutral))
        else:
            found.append((running.item(start + pairs) - running.item(start)) / (pairs + neutral))
        start += length
    return found
