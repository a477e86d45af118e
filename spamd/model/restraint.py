"""Keeps the log-odds from saying more than the model knows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from spamd.model.tables import Tables

# For mail unlike anything learned, tokens may move the signs' log-odds only so far, down and up.
_BELOW_SIGNS, _ABOVE_SIGNS = 1.0, 2.0
UNSURE = 0.5  # but they may always make it unsure
_LEAST_SAY = 0.05  # of the rest, so that such messages are still ranked
_FULLY_FAMILIAR = 0.04  # this much above the limits, tokens have their whole say
_VERY_SURE, _OVERWHELMING = 22.0, 30.0  # log-odds between which tokens get their say back
_WORDS_WELL_KNOWN = 0.15  # KNOWN_WORDS; such a text is familiar whichever way it came


class Restraint(NamedTuple):
    """Calibration sets these."""

    shift: float  # from the share of spam among the lessons to the share that is expected
    caution: float  # the log-odds are divided by it
    letters_limit: float  # hardly any spam that was taught had a lower KNOWN_LETTERS
    headers_limit: float  # or a lower KNOWN_HEADERS

    @classmethod
    def of(cls, tables: Tables) -> "Restraint":
        return cls(*tables.restraint.tolist())

    def pull(self, log_odds: float, by_signs: float, known: Sequence[float]) -> float:
        """What to add to `log_odds`: nothing for familiar mail, and for strange mail a pull to its signs."""
        words, headers, letters = known
        of_origin = max(headers - self.headers_limit, words - _WORDS_WELL_KNOWN)
        familiarity = min(of_origin, letters - self.letters_limit) / _FULLY_FAMILIAR
        # New words, a tracking code or gibberish must not excuse what is otherwise known spam.
        familiarity = max(familiarity, (log_odds - _VERY_SURE) / (_OVERWHELMING - _VERY_SURE))
        if familiarity >= 1:
            return 0.0
        near_signs = min(max(log_odds, by_signs - _BELOW_SIGNS), max(by_signs + _ABOVE_SIGNS, UNSURE))
        return (near_signs - log_odds) * (1 - max(familiarity, _LEAST_SAY))


NONE = Restraint(shift=0.0, caution=1.0, letters_limit=-math.inf, headers_limit=-math.inf)
