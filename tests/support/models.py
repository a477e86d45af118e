"""The daemon's ledger, model and policy, in this process."""

from functools import cache

import numpy as np

from spamd.admin.train import PreparedMessage
from spamd.config import Config
from spamd.evidence.features import featurize
from spamd.mail.extract import Depth, extract
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.model.lessons import LabelSource
from spamd.model.scoring import Scorer
from spamd.model_state import FixedModelState
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.pipeline import Pipeline
from spamd.pipeline.result import ScanResult
from spamd.pipeline.scan import Scanner, ScanRequest
from spamd.store.ledger import NewLesson
from spamd.store.store import Store
from spamd.training import follower
from spamd.training.teaching import read_for_lesson


def features_of(messages):
    return featurize([extract(parse(raw)) for raw in messages])


def prepared(stream):
    return [PreparedMessage("", *_identity_and_extract(raw), spam) for spam, raw in stream]


@cache
def _identity_and_extract(raw):
    message = parse(raw)
    return identity(message), read_for_lesson(message).packed


def teachings(stream, owner="", authority=LabelSource.TRAINING, source="test"):
    return [
        NewLesson(item.identity, item.packed, owner, item.spam, authority, source, "test")
        for item in prepared(stream)
    ]


class Model:
    def __init__(self, stream=(), config=None):
        self.config, self.store = config or Config(), Store(":memory:")
        self.store.ledger.teach(teachings(stream))
        self.refit()

    def refit(self):
        self.fitted = follower.refit(self.store, self.config)
        return self

    def correct(self, stream, owner="", authority=LabelSource.CORRECTION):
        """One at a time, and without a refit."""
        for teaching in teachings(stream, owner, authority):
            self.store.ledger.teach([teaching])
            self.fitted = follower.catch_up(self.store, self.config, self.fitted)
        return self

    @property
    def scorer(self):
        model = self.config.model
        return Scorer(self.fitted.trainer.tables, kind=model.kind, alpha=model.alpha, tfidf=model.tfidf)

    def results(self, messages, recipients=("",), correspondent_keys=(), **options):
        """The pipeline's results, with the scan made in this process, as one batch."""
        state = FixedModelState(self.config, self.fitted.trainer.tables)
        state.correspondents.add(correspondent_keys)
        envelope, pipeline = Envelope("test", recipients), Pipeline(self.config, state)
        jobs = [(ScanRequest(envelope, raw, **options), Depth.WHOLE) for raw in messages]
        return [
            ScanResult(self.config, envelope, 0, pipeline.decide(envelope, scan), scan=scan)
            for scan in Scanner(self.config, state).scan(jobs)
        ]

    def explain(self, raw, user=""):
        return self.results([raw], [user], wants_reasons=True)[0].explanation()

    def verdicts(self, messages, user=""):
        return [result.verdict for result in self.results(messages, [user])]

    def labels(self, messages, user=""):
        return [verdict.label for verdict in self.verdicts(messages, user)]

    def log_odds(self, messages, user=""):
        return np.array([verdict.log_odds for verdict in self.verdicts(messages, user)])

    def mistakes(self, stream, user=""):
        """Ham lost and spam missed."""
        flagged = np.array(self.labels([raw for _, raw in stream], user)) == "spam"
        spam = np.array([spam for spam, _ in stream])
        return int((flagged & ~spam).sum()), int((~flagged & spam).sum())
