"""From a message's clues to the shared model's log-odds, in named steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from spamd.evidence import signs
from spamd.evidence.features import Features
from spamd.evidence.fields import Field
from spamd.model import clues, senders, sign_weights
from spamd.model.counts import Floats
from spamd.model.restraint import UNSURE, Restraint
from spamd.model.tables import PLAIN, Tables

# Padding is suspected a little early. A faint suspicion must not add up over all the ham, so it is
# played down steeply. A clear one makes a message unsure, and only a very strong one makes it spam.
_PADDING_HEAD_START = 1.0
_FAINT_SLOPE, _CLEAR_SLOPE = 10, 0.35
_RATIO_OF_SPAM_ALONE = 3.0  # the mean log-ratio of the known fragments, where good mail has none of them


class Weighing(NamedTuple):
    """The first four add up to the log-odds."""

    plain: float  # tokens and signs
    padding: float = 0.0
    unfamiliar: float = 0.0  # the pull towards its signs
    reputation: float = 0.0  # what the record of its proven sender takes off
    signs: float = 0.0  # the part of `plain` that they gave
    ceiling: float = math.inf  # that the record sets

    @property
    def log_odds(self) -> float:
        return self.plain + self.padding + self.unfamiliar + self.reputation


def weigh(tables: Tables, messages: Sequence[Features], rows: Floats) -> list[Weighing]:
    """`rows` are the messages' clues."""
    restraint = Restraint.of(tables)
    weight_of_priors = tables.calibration.item(PLAIN, clues.SIGN_PRIORS)
    found = []
    for message, row, (plain, padded), known in zip(
        messages, rows, (rows @ tables.calibration.T).tolist(), rows[:, clues.KNOWN].tolist(), strict=True
    ):
        priors, shifts = sign_weights.priors(message.signs), sum(sign_weights.shifts(tables, message.signs))
        site_signs = weight_of_priors * priors + shifts
        plain += shifts + restraint.shift
        padding = _added_by_padding(plain, padded) / restraint.caution
        plain /= restraint.caution
        # A sign that misleads at this site has faded, but one that has grown did so on familiar mail.
        by_signs = signs.BASELINE + min(priors, site_signs)
        unfamiliar = 0.0
        if message.non_latin and _is_script_of_spam_alone(row):
            by_text = float(row[clues.OF_TEXT] @ tables.calibration[PLAIN, clues.OF_TEXT]) / restraint.caution
            unfamiliar = -max(0.0, min(by_text + padding, plain + padding - UNSURE))
        unfamiliar += restraint.pull(plain + padding + unfamiliar, by_signs, known)
        ceiling = max(senders.ceiling(tables, message), by_signs)
        reputation = min(0.0, ceiling - (plain + padding + unfamiliar))
        found.append(
            Weighing(plain, padding, unfamiliar, reputation, site_signs / restraint.caution, ceiling)
        )
    return found


def _is_script_of_spam_alone(row: Floats) -> bool:
    """Then the text tells no more than its language, and the headers and signs must decide."""
    known_letters = row.item(clues.KNOWN_LETTERS) + clues.USUALLY_KNOWN_LETTERS
    return row.item(Field.TEXT_GRAMS) > _RATIO_OF_SPAM_ALONE * known_letters


def _added_by_padding(plain: float, padded: float) -> float:
    """A message can be spam in either way, so the two odds add."""
    padded += _PADDING_HEAD_START
    padded *= _CLEAR_SLOPE if padded > 0 else _FAINT_SLOPE
    either = max(plain, padded) + math.log1p(math.exp(-abs(plain - padded)))
    return either - plain
