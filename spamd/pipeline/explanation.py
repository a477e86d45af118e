"""Why a message got its verdict."""

from typing import NamedTuple

import numpy as np

from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_BITS
from spamd.evidence.naming import readable_words
from spamd.pipeline.judge import Case, Judge, Judgement
from spamd.policy.verdict import Verdict

_CLUES = 15


class Clue(NamedTuple):
    text: str
    field: str
    log_odds: float
    ham: int  # learned messages that have it
    spam: int


class Explanation(NamedTuple):
    verdict: Verdict
    shares: dict[str, float]  # they add up to the verdict's log-odds
    clues: list[Clue]  # strongest first


def explain(judge: Judge, case: Case, judgement: Judgement, most_clues: int = _CLUES) -> Explanation:
    """For the first recipient."""
    verdict = judgement.decisions[0].verdict
    if verdict.log_odds is None:
        return Explanation(verdict, {}, [])
    shares, keys, contributions, counts = judge.scorer.breakdown(judgement.features, judgement.users[0])
    if verdict.reason:
        shares[verdict.reason] = verdict.log_odds - sum(shares.values())
    words = readable_words(case.extract)
    strongest = [at for at in np.argsort(-np.abs(contributions)) if keys[at] in words and contributions[at]]
    clues = [
        Clue(
            words[int(keys[at])],
            Field(keys[at] >> HASH_BITS).label,
            float(contributions[at]),
            *counts[at].tolist(),
        )
        for at in strongest[:most_clues]
    ]
    return Explanation(verdict, shares, clues)
