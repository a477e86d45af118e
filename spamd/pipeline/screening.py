"""The model gives evidence; this adds policy. It reads memory only, and never waits for a store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spamd.config import Config, users
from spamd.evidence.features import Features, featurize, readable_words
from spamd.evidence.fields import Field
from spamd.evidence.hashing import HASH_BITS
from spamd.mail.authentication import proven_sender
from spamd.mail.extract import Extract, extract
from spamd.mail.message import parse
from spamd.model import personal, pins
from spamd.model.scoring import Calibrated, Textbook
from spamd.model.tables import Tables
from spamd.model.trainer import MINIMUM_OF_EACH
from spamd.model.votes import logit
from spamd.policy.verdict import UNTRAINED, Verdict, judge

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_CERTAIN = 100.0
_CORRECTED = logit(0.99)
_PAST_THRESHOLD = 0.1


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


class Screener:
    def __init__(self, config: Config, tables: Tables) -> None:
        self.config, self.tables = config, tables
        model = config.model
        self._model = (
            Calibrated(tables)
            if model.kind == "calibrated"
            else Textbook(tables, bernoulli=model.kind == "bernoulli", alpha=model.alpha, tfidf=model.tfidf)
        )

    @property
    def trained(self) -> bool:
        return bool(min(self.tables.messages.tolist()) >= MINIMUM_OF_EACH)

    def screen(self, jobs: Sequence[tuple[Extract, Sequence[str]]]) -> list[list[Verdict]]:
        """For each message, each of its recipients' own verdict. Several at once cost less each."""
        if not jobs:
            return []
        features, results = featurize([message for message, _ in jobs], self.config.authserv_id), []
        for (message, recipients), own, shared in zip(
            jobs, features, self._model.log_odds(features), strict=True
        ):
            keys = [self._user(recipient) for recipient in recipients]
            verdicts = {user: self._judge(message, own, shared, user) for user in set(keys)}
            results.append([verdicts[user] for user in keys])
        return results

    def classify(self, raw: bytes, recipient: str | None = None) -> Verdict:
        return self.screen([(extract(parse(raw)), [recipient or ""])])[0][0]

    def ranking(self, message: Extract, features: Features) -> tuple[float, Verdict]:
        """Log-odds even from an untrained model, for a replay in which every message counts."""
        shared = self._model.log_odds([features])[0]
        verdict = self._judge(message, features, shared, personal.EVERYONE)
        return shared if verdict.log_odds is None else verdict.log_odds, verdict

    def explain(self, raw: bytes, recipient: str = "", clues: int = 15) -> Explanation:
        message, user = extract(parse(raw)), self._user(recipient)
        features = featurize([message], self.config.authserv_id)[0]
        verdict = self._judge(message, features, self._model.log_odds([features])[0], user)
        if verdict.log_odds is None:
            return Explanation(verdict, {}, [])
        shares, keys, contributions, counts = self._model.breakdown(features)
        if shift := self._model.personal_shift(user, features):
            shares["personal model"] = shift
        if verdict.reason:
            shares[verdict.reason] = verdict.log_odds - sum(shares.values())
        words = readable_words(message, self.config.authserv_id)
        strongest = [
            index
            for index in np.argsort(-np.abs(contributions))
            if keys[index] in words and contributions[index]
        ]
        found = [
            Clue(
                words[int(keys[at])],
                Field(keys[at] >> HASH_BITS).label,
                float(contributions[at]),
                *counts[at].tolist(),
            )
            for at in strongest[:clues]
        ]
        return Explanation(verdict, shares, found)

    def _user(self, recipient: str) -> int:
        names = users.candidates(recipient, self.config.users) if recipient else ()
        known = (key for key in map(personal.user_key, names) if personal.is_known(self.tables, key))
        return next(known, personal.EVERYONE)

    def _judge(self, message: Extract, features: Features, shared: float, user: int) -> Verdict:
        thresholds = self.config.thresholds
        log_odds = shared + self._model.personal_shift(user, features)
        surely_ham = min(log_odds, -_CORRECTED, logit(thresholds.unsure) - _PAST_THRESHOLD)
        if self.config.allow_senders and self._is_allowed(message):
            return judge(surely_ham, thresholds, "allow_senders")
        if GTUBE in message.text:
            return judge(_CERTAIN, thresholds, "GTUBE")
        if not self.trained:
            return UNTRAINED
        pinned = pins.verdict(self.tables, user, features) if isinstance(self._model, Calibrated) else None
        if pinned is None:
            return judge(log_odds, thresholds)
        # A correction files mail as spam; it is no ground for refusing it.
        ceiling = logit(thresholds.reject) - _PAST_THRESHOLD if thresholds.reject else _CERTAIN
        surely_spam = max(log_odds, min(_CORRECTED, ceiling), logit(thresholds.spam) + _PAST_THRESHOLD)
        return judge(surely_spam if pinned else surely_ham, thresholds, "correction")

    def _is_allowed(self, message: Extract) -> bool:
        sender = proven_sender(message, self.config.authserv_id)
        return sender is not None and not {sender, sender.rpartition("@")[2]}.isdisjoint(
            self.config.allow_senders
        )


def most_lenient(verdicts: Sequence[Verdict]) -> Verdict:
    """For one copy to several recipients: a spam that gets through costs less than a lost letter."""
    return min(verdicts, key=lambda verdict: verdict.log_odds or 0.0)
