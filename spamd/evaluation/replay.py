"""Scores each message and only then learns it, with the daemon's code and a ledger in memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from spamd.config import Config
from spamd.config.settings import Kind
from spamd.evidence.features import featurize
from spamd.mailboxes.bulk import Prepared
from spamd.model.counts import Floats
from spamd.model.lessons import OPERATOR, Authority
from spamd.model.personal import EVERYONE
from spamd.pipeline.judge import Judge
from spamd.policy.deciding import GTUBE, Facts, decide
from spamd.store.ledger import NewLesson
from spamd.store.packing import unpack
from spamd.store.store import Store
from spamd.training import follower


class Feedback(NamedTuple):
    delay: int = 0  # messages that arrive before a label does
    mistakes_only: bool = False  # once verdicts have started


class Scores(NamedTuple):
    kind: str
    spam: NDArray[np.bool_]
    log_odds: Floats
    verdicts: NDArray[np.str_]


def replay(
    stream: Sequence[Prepared],
    config: Config,
    kinds: Sequence[Kind],
    feedback: Feedback,
    advance: Callable[[int], object] = int,
) -> list[Scores]:
    """The first kind's verdicts are the ones that users see and correct."""
    configs = [replace(config, allow_senders=(), model=replace(config.model, kind=kind)) for kind in kinds]
    results: list[list[tuple[float, str]]] = [[] for _ in kinds]
    with Store(":memory:") as store:
        model = follower.refit(store, config)
        for index, item in enumerate(stream):
            message = unpack(item.packed)
            features = featurize([message], config.authserv_id)[0]
            for result, settings in zip(results, configs, strict=True):
                scorer = Judge(settings, model.trainer.tables).scorer
                assessment = scorer.assess([(features, [EVERYONE])])[0][EVERYONE]
                verdict = decide(assessment, Facts(has_gtube=GTUBE in message.text), settings).verdict
                log_odds = assessment.log_odds if verdict.log_odds is None else verdict.log_odds
                result.append((log_odds, verdict.label))
            if (due := index - feedback.delay) >= 0 and (
                teaching := _feedback(stream[due], results[0][due][1], feedback)
            ):
                store.ledger.teach([teaching])
                current = follower.catch_up(store, config, model)
                model = (
                    current if current and not current.trainer.refit_due else follower.refit(store, config)
                )
            advance(1)
    labels = np.array([item.spam for item in stream], np.bool_)
    return [
        Scores(
            kind, labels, np.array([score for score, _ in result]), np.array([label for _, label in result])
        )
        for kind, result in zip(kinds, results, strict=True)
    ]


def _feedback(item: Prepared, verdict: str, feedback: Feedback) -> NewLesson | None:
    selective = feedback.mistakes_only and verdict != "untrained"
    if selective and (verdict == "spam") == item.spam:
        return None
    authority = Authority.CORRECTION if selective else Authority.TRAINING
    return NewLesson(item.identity, item.packed, OPERATOR, item.spam, authority, "replay", "replayed")
