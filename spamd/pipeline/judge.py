"""From an extract to each recipient's decision: evidence, then the model, then policy.

It reads memory only, and never waits for a store.
"""

from collections.abc import Sequence
from typing import NamedTuple

from spamd.config import Config, users
from spamd.config.settings import Users
from spamd.evidence.features import Features, featurize
from spamd.mail.authentication import proven_sender
from spamd.mail.extract import Extract
from spamd.model.scorer import Assessment, Scorer
from spamd.model.tables import Tables
from spamd.pipeline.envelope import Envelope
from spamd.policy.deciding import GTUBE, Facts, Recipient, decide
from spamd.policy.decision import Decision


class Case(NamedTuple):
    envelope: Envelope
    extract: Extract


class Judgement(NamedTuple):
    features: Features
    users: list[int]  # for each recipient, whose personal layer was used
    decisions: list[Decision]  # for each recipient
    assessments: list[Assessment]  # for each recipient


class Judge:
    def __init__(self, config: Config, tables: Tables) -> None:
        self.config = config
        model = config.model
        self.scorer = Scorer(tables, kind=model.kind, alpha=model.alpha, tfidf=model.tfidf)

    def judge(self, cases: Sequence[Case]) -> list[Judgement]:
        """Several at once cost less each."""
        features = featurize([case.extract for case in cases], self.config.authserv_id)
        users = [[self._user(recipient) for recipient in case.envelope.recipients] for case in cases]
        assessments = self.scorer.assess(list(zip(features, map(set, users), strict=True)))
        judgements = []
        for case, own_features, own_users, by_user in zip(cases, features, users, assessments, strict=True):
            facts = self._facts(case)
            decisions = [
                decide(by_user[user], facts, self.config, self._recipient(address))
                for user, address in zip(own_users, case.envelope.recipients, strict=True)
            ]
            judgements.append(
                Judgement(own_features, own_users, decisions, [by_user[user] for user in own_users])
            )
        return judgements

    def _user(self, recipient: str) -> int:
        return self.scorer.user(users.candidates(recipient, self.config.users) if recipient else ())

    def _recipient(self, address: str) -> Recipient:
        return Recipient(users.canonical(address, Users(delimiter=self.config.users.delimiter)))

    def _facts(self, case: Case) -> Facts:
        extract = case.extract
        sender = proven_sender(extract, self.config.authserv_id) if self.config.allow_senders else None
        return Facts(sender, GTUBE in extract.text, case.envelope.may_refuse)
