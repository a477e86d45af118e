"""The daemon's trainer, scorer and policy on lessons that are kept in memory instead of in the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from spamd.config import Config
from spamd.config.settings import Kind
from spamd.evidence.features import Features
from spamd.model.lessons import OPERATOR, LabelSource, Lesson, LoadedMessage, TaughtMessage
from spamd.model.scoring import Assessment, Scorer
from spamd.model.tables import Tables
from spamd.model.training import Trainer
from spamd.policy.decision import Decision, Facts, decide

_BATCH = 64


class Teaching(NamedTuple):
    """A lesson that has no place in the ledger's order yet."""

    identity: bytes
    spam: bool
    owner: str = OPERATOR
    source: LabelSource = LabelSource.TRAINING


class Arrival(NamedTuple):
    """A message for one user."""

    features: Features
    user: str = OPERATOR
    facts: Facts = Facts()


class Judgement(NamedTuple):
    assessment: Assessment
    decision: Decision


class MemoryModel:
    """Starts with a refit of the given lessons, and follows new ones as the daemon follows the ledger.

    `features_of` returns the features of a taught message, given its identity.
    """

    def __init__(
        self, config: Config, features_of: Callable[[bytes], Features], teachings: Iterable[Teaching] = ()
    ) -> None:
        self._config, self._features_of = config, features_of
        self._taught: dict[bytes, TaughtMessage] = {}
        self._seq = 0
        self._record(teachings)
        self.refit()

    def label(self, identity: bytes) -> bool | None:
        """Return whether the message's strongest lesson says spam, or None if it has no lesson."""
        taught = self._taught.get(identity)
        return taught.lessons[0].spam if taught else None

    def lessons(self, identity: bytes) -> tuple[Lesson, ...]:
        """Return each owner's lesson on the message, strongest first."""
        taught = self._taught.get(identity)
        return taught.lessons if taught else ()

    def teach(self, teachings: Iterable[Teaching]) -> None:
        if changed := self._record(teachings):
            self.trainer.learn(self._load(changed))
            if self.trainer.refit_due:
                self.refit()

    def refit(self) -> None:
        self.trainer = Trainer(Tables(self._config.model.slots))
        self.trainer.refit(list(self._taught.values()), self._load)
        self._scorers: dict[Kind, Scorer] = {}

    def judge(self, arrivals: Sequence[Arrival], kind: Kind | None = None) -> list[Judgement]:
        """Return what the model and policy make of each message. Rules play no part."""
        scorer, found = self._scorer(kind or self._config.model.kind), []
        for start in range(0, len(arrivals), _BATCH):
            batch = arrivals[start : start + _BATCH]
            jobs = [(arrival.features, [scorer.user([arrival.user])]) for arrival in batch]
            for arrival, by_user in zip(batch, scorer.assess(jobs), strict=True):
                [assessment] = by_user.values()
                found.append(Judgement(assessment, decide(assessment, arrival.facts, self._config)))
        return found

    def _scorer(self, kind: Kind) -> Scorer:
        if kind not in self._scorers:
            model = self._config.model
            self._scorers[kind] = Scorer(self.trainer.tables, kind=kind, alpha=model.alpha, tfidf=model.tfidf)
        return self._scorers[kind]

    def _record(self, teachings: Iterable[Teaching]) -> list[TaughtMessage]:
        """Keep each owner's strongest lesson, as the ledger does. Return the messages that changed."""
        changed: dict[bytes, TaughtMessage] = {}
        for identity, spam, owner, source in teachings:
            lesson = Lesson(owner, spam, source, self._seq + 1)
            taught = self._taught.get(identity) or TaughtMessage(lesson.seq, identity, ())
            by_owner = {each.owner: each for each in taught.lessons}
            if owner in by_owner and not _replaces(lesson, by_owner[owner]):
                continue
            self._seq += 1
            by_owner[owner] = lesson
            lessons = tuple(sorted(by_owner.values(), key=attrgetter("rank"), reverse=True))
            changed.pop(identity, None)  # so that they are in the order of their latest lessons
            changed[identity] = self._taught[identity] = taught._replace(lessons=lessons)
        return list(changed.values())

    def _load(self, wanted: Sequence[TaughtMessage]) -> Iterator[LoadedMessage]:
        return ((taught, self._features_of(taught.identity)) for taught in wanted)


def _replaces(new: Lesson, old: Lesson) -> bool:
    says_more = new.spam != old.spam or new.authority.is_deliberate != old.authority.is_deliberate
    return says_more and new.rank > old.rank
