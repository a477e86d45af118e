"""Judges the journal's mail again with today's model and rules, and asks policy whether a copy should move.

It works from the stored extract and signs, in a sandbox, and asks neither the DNS nor ClamAV.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from spamd.config import Config
from spamd.evidence.features import Features, featurize
from spamd.evidence.signs import VIRUS
from spamd.mail.extract import Depth, Extract
from spamd.model.bayes import LeftOut
from spamd.model.lessons import Lesson
from spamd.model.scoring import Assessment, Scorer, log_odds_without
from spamd.model.tables import Tables
from spamd.model_state import ModelState
from spamd.pipeline import rule_facts
from spamd.pipeline.scan import assess_each
from spamd.policy.conditions import Traits
from spamd.policy.decision import GTUBE, Decision, Facts, decide, thresholds_of
from spamd.policy.rules import Recipient, RuleMatch, Sender, recipient_at
from spamd.policy.second_look import Place, Report, Reports, UnreadCopy, reconsider
from spamd.sandbox.pool import READ_SECONDS, BlockingPool
from spamd.store.extracts import DAMAGED, unpack
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.ledger import Event
from spamd.store.store import Store
from spamd.training.teaching import whole_message_pool

BATCH = 32  # copies, or lessons; the time for so many is within the sandbox's limit
_SECONDS_PER_COPY = 0.5  # of processor time: on a large site, the guard compares a copy with many reports


class RescanRequest(NamedTuple):
    entry: Entry  # with only the outcomes that are to be judged again
    lessons: Sequence[Lesson]  # everybody's that stand on it


class MoveGrounds(NamedTuple):
    reason: str  # as in Move
    is_by_users_rule: bool  # a rule for this user alone applies, or had placed the copy and is gone


# For each of a request's outcomes, it gives None if the copy stays.
RescanPool = BlockingPool[RescanRequest, list[MoveGrounds | None]]


class _StoredMessage(NamedTuple):
    request: RescanRequest
    extract: Extract
    sender: Sender
    traits: Traits
    recipients: list[Recipient]


class _Scored(NamedTuple):
    features: Features
    assessment: Assessment
    user: int


def place_of(outcome: RecipientOutcome) -> Place:
    """Return where its verdict has put a copy that was delivered or held."""
    if outcome.action == "hold":
        return Place.HOLD
    return Place.JUNK if outcome.is_in_junk else Place.INBOX


def rescan_pool(config: Config, state: ModelState, reports: Reports) -> RescanPool:
    return BlockingPool(_Rescanner(config, state, reports).rescan, [Depth.WHOLE])


def seconds_for(requests: Iterable[RescanRequest]) -> float:
    """Return the processor time that judging them may take."""
    return READ_SECONDS + _SECONDS_PER_COPY * sum(len(request.entry.outcomes) for request in requests)


def read_reports(store: Store, config: Config, lessons: Sequence[Event]) -> Iterator[tuple[Event, Report]]:
    """Yield these lessons with their reports. One that is damaged or has gone is left out."""
    with whole_message_pool(partial(_features_of, config.authserv_id)) as pool:
        for start in range(0, len(lessons), BATCH):
            batch = lessons[start : start + BATCH]
            packed = store.ledger.packed(lesson.message for lesson in batch)
            identities = store.ledger.identities_of(packed)
            wire_signs = store.wire_signs.of(identities.values())
            batch = [lesson for lesson in batch if lesson.message in identities]
            jobs = [(packed[each.message], wire_signs.get(identities[each.message])) for each in batch]
            for lesson, (features, _) in zip(batch, pool.read(jobs), strict=True):
                if features:
                    yield lesson, Report.of(lesson, features)


def _features_of(authserv_id: str | None, stored: tuple[bytes, tuple[str, ...] | None]) -> Features | None:
    packed, wire_signs = stored
    extract = unpack(packed)
    return None if extract is DAMAGED else featurize([extract], authserv_id, [wire_signs])[0]


class _Rescanner:
    def __init__(self, config: Config, state: ModelState, reports: Reports) -> None:
        self._config, self._state, self._reports = config, state, reports

    def rescan(self, jobs: Iterable[tuple[RescanRequest, Depth]]) -> list[list[MoveGrounds | None]]:
        messages = [self._read(request) for request, _ in jobs]
        features = self._featurize(messages)
        recipients = [recipient for message in messages for recipient in message.recipients]
        scored = iter(self._state.read(partial(self._score, features, recipients)))
        return [self._moves(message, list(islice(scored, len(message.recipients)))) for message in messages]

    def _read(self, request: RescanRequest) -> _StoredMessage:
        entry = request.entry
        recipients = [
            recipient_at(outcome.recipient, self._config.users, outcome.original_recipient)
            for outcome in entry.outcomes
        ]
        sender, traits = rule_facts.of_entry(self._config, entry)
        return _StoredMessage(request, unpack(entry.packed or b""), sender, traits, recipients)

    def _featurize(self, messages: Sequence[_StoredMessage]) -> list[Features]:
        """Return the features of each copy. Its signs on arrival include those that only the wire knew."""
        copies = [(index, tuple(signs)) for index, each in enumerate(messages) for signs in each.traits.signs]
        variants = list(dict.fromkeys(copies))
        extracts = [messages[index].extract for index, _ in variants]
        found = featurize(extracts, self._config.authserv_id, [signs for _, signs in variants])
        by_variant = dict(zip(variants, found, strict=True))
        return [by_variant[copy] for copy in copies]

    def _score(
        self,
        features: Sequence[Features],
        recipients: Sequence[Recipient],
        tables: Tables,
    ) -> list[_Scored]:
        model = self._config.model
        scorer = Scorer(tables, kind=model.kind, alpha=model.alpha, tfidf=model.tfidf)
        users = [scorer.user(recipient.users) for recipient in recipients]
        assessments = assess_each(scorer, list(zip(features, users, strict=True)), broken_down=False)
        return list(map(_Scored, features, assessments, users))

    def _score_without(self, features: Features, user: int, left_out: LeftOut) -> float:
        return self._state.read(lambda tables: log_odds_without(tables, features, user, left_out))

    def _moves(self, message: _StoredMessage, scored: Sequence[_Scored]) -> list[MoveGrounds | None]:
        config, rules, (entry, lessons) = self._config, self._state.rules, message.request
        if message.extract is DAMAGED:
            return [None] * len(scored)
        matches = rules.find(message.sender, message.recipients, config.allow_senders, message.traits)
        facts = Facts(GTUBE in message.extract.text, may_refuse=False, has_virus=VIRUS in entry.signs)
        moves: list[MoveGrounds | None] = []
        for outcome, recipient, match, (features, assessment, user) in zip(
            entry.outcomes, message.recipients, matches, scored, strict=True
        ):
            place = place_of(outcome)
            if place is Place.HOLD and _has_holding_rule(match):
                moves.append(None)
                continue
            own_facts = facts._replace(may_hold=place is Place.HOLD)
            strictness = rules.strictness_of(recipient)
            decision = decide(assessment, own_facts, config, recipient, match.applied, strictness)
            decision = decision.with_rules(match)
            copy = UnreadCopy(
                place,
                recipient.users,
                features,
                partial(self._score_without, features, user),
                lessons,
                entry.time,
                outcome.model_probability,
                None if outcome.verdict_of else outcome.reason,
            )
            thresholds = strictness.applied_to(thresholds_of(config, recipient))
            move = reconsider(copy, decision, thresholds, self._reports)
            moves.append(move and MoveGrounds(move.reason, _is_by_users_rule(decision, entry, outcome)))
        return moves


def _is_by_users_rule(decision: Decision, entry: Entry, outcome: RecipientOutcome) -> bool:
    if decision.verdict.reason:
        return decision.rule is not None and decision.rule.scope == "user"
    on_arrival = entry.grounds_of(outcome)
    return on_arrival is not None and on_arrival.applied_scope == "user"


def _has_holding_rule(match: RuleMatch) -> bool:
    """Return whether a rule that holds or refuses matches, even if an allow rule now makes an exception."""
    return match.holding is not None or any(rule.action != "junk" for rule, _ in match.unapplied)
