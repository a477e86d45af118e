"""What the pipeline gives back for a message: who gets what, the headers to add, and the journal entry."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from spamd.config import Config
from spamd.config.users import canonical
from spamd.explanation.explain import Explanation, explain_reasons
from spamd.explanation.reasons import VirusScan, encode_reasons
from spamd.pipeline.envelope import Envelope, Stage, original_recipients
from spamd.pipeline.scan import Metadata, Scan
from spamd.policy import verdict as verdicts
from spamd.policy.decision import (
    DIGEST,
    NO_ROOM,
    OWN_MAIL,
    RELEASED,
    SHARED_COPY,
    Action,
    Decision,
    Withheld,
    describe_withheld,
    mildest,
    most_lenient,
    without_hold,
)
from spamd.policy.verdict import Verdict
from spamd.store.extracts import unpack
from spamd.store.journal import ActionGrounds, Entry, RecipientOutcome, StageRecord
from spamd.store.writer import JournalWriter

_LOGGED_RECIPIENTS = 10
_TEMPORARY_FAILURE = re.compile(r"4\d\d ")
_log = logging.getLogger(__name__)


class AuthenticationResults(NamedTuple):
    """The results of the sender checks, as the message is to show them."""

    header: str | None  # the value of our own header; None if the milter has added it already
    forged: Sequence[int]  # which of the message's own such headers claim to be ours, counted from 0
    listings: Mapping[str, str] = {}  # what a DNS list has listed, by the name of its sign


class RecipientGroup(NamedTuple):
    """Recipients who share one copy of the message, and so one decision."""

    decision: Decision
    members: list[int]  # positions in the envelope's recipients
    decided_for: int  # the member whose decision it is


class ScanResult:
    def __init__(
        self,
        config: Config,
        envelope: Envelope,
        size: int,
        decisions: list[Decision],
        *,
        scan: Scan | None = None,
        authentication: AuthenticationResults | None = None,
        trouble: str | None = None,
        virus_scan: VirusScan | None = None,
        journal: JournalWriter | None = None,
        started: float | None = None,
    ) -> None:
        self.envelope, self.size = envelope, size
        self.decisions = decisions  # for each recipient
        self.groups = _groups(decisions, envelope)
        self.scan = scan or Scan()
        self.metadata = self.scan.metadata or Metadata()
        self.trouble = trouble  # why the message was read only in part, or not at all
        self.virus_scan = virus_scan or VirusScan()
        self.handover_header: tuple[str, str] | None = None  # for the milter to add, in the position `full`
        self.started = started or time.monotonic()
        self._config, self._authentication, self._journal = config, authentication, journal
        self._recorded: list[RecipientOutcome] = []
        self._has_room_to_hold = True

    @property
    def verdict(self) -> Verdict:
        """The first recipient's verdict."""
        return self.decisions[0].verdict

    @property
    def withheld(self) -> str | None:
        """Why the first recipient's copy is not held or refused, if it passed such a threshold."""
        group = next(group for group in self.groups if 0 in group.members)
        return describe_withheld(self._withheld(group, 0))

    def explanation(self, quotable_rules: Container[str] | None = None) -> Explanation | None:
        """Explain the first recipient's verdict. None unless the request wanted reasons and was read."""
        reasons, packed = self._encoded_reasons(), self.metadata.packed
        if not reasons or not packed:
            return None
        return explain_reasons(
            reasons, unpack(packed), reject=self.verdict.reject, quotable_rules=quotable_rules
        )

    @property
    def is_to_be_held(self) -> bool:
        """Whether the first group's copy is. Only an envelope that may split has other groups then."""
        return self.groups[0].decision.action is Action.HOLD

    def deliver_instead_of_holding(self) -> None:
        """Call this when held mail has no room for the message."""
        self._has_room_to_hold = False
        self.groups = _groups(without_hold(self.decisions), self.envelope)

    @property
    def forged_results(self) -> Sequence[int]:
        return self._authentication.forged if self._authentication else ()

    def headers(self, group: RecipientGroup) -> list[tuple[str, str]]:
        """Return the headers for that group's copy. The site's own mail, releases and digests get none."""
        if group.decision in (OWN_MAIL, RELEASED, DIGEST):
            return []
        prefix = self._config.headers.prefix
        # Held mail is delivered only once somebody has found it good, and must not land in Junk then.
        found = (
            [] if group.decision.action is Action.HOLD else verdicts.headers(group.decision.verdict, prefix)
        )
        found.append((f"{prefix}-Id", self.envelope.id))
        if self._authentication and self._authentication.header:
            found.append(("Authentication-Results", self._authentication.header))
        return found

    def record(self, group: RecipientGroup, reply: object | Mapping[int, object]) -> None:
        """Log what the sender was told for a group: one reply, or one for each member.

        Call it once for each group. The last call writes the journal entry.
        """
        replies = reply if isinstance(reply, Mapping) else dict.fromkeys(group.members, reply)
        if all(map(_defers, replies.values())):
            group = group._replace(decision=group.decision._replace(action=Action.DEFER))
        self._log(group, " | ".join(dict.fromkeys(map(str, replies.values()))))
        self._recorded += [self._outcome(group, at, str(replies[at])) for at in group.members]
        if self._journal and len(self._recorded) == len(self.envelope.recipients):
            self._journal.add(self._entry(sorted(self._recorded)), self.metadata.wire_signs)

    def held_entry(self) -> Entry:
        """Return the entry of the held copy, which has only its own recipients. Nothing is recorded."""
        group = self.groups[0]
        return self._entry([self._outcome(group, at, None) for at in group.members])

    def entry(self, reply: str | None = None) -> Entry:
        """Return the journal entry as it would be if every recipient got that reply. Nothing is recorded."""
        outcomes = [self._outcome(group, at, reply) for group in self.groups for at in group.members]
        return self._entry(sorted(outcomes))

    @cached_property
    def _original_recipients(self) -> list[str | None]:
        return original_recipients(self._config, self.envelope, self.scan.recorded_recipient)

    def _outcome(self, group: RecipientGroup, position: int, reply: str | None) -> RecipientOutcome:
        recipients, own = self.envelope.recipients, self.decisions[position]
        action, shown = group.decision.action, group.decision.verdict
        is_anothers = own.verdict.label != shown.label or (own.action is Action.REJECT) != shown.reject
        return RecipientOutcome(
            position=position,
            recipient=recipients[position],
            user=canonical(recipients[position], self._config.users),
            verdict=shown.label,
            probability=shown.probability,
            model_probability=own.model_probability,
            action=(Action.DEFER if _defers(reply) else action).value,
            reason=shown.reason,
            verdict_of=recipients[group.decided_for] if is_anothers else None,
            reply=reply,
            original_recipient=self._original_recipients[position],
        )

    def _entry(self, outcomes: list[RecipientOutcome]) -> Entry:
        envelope, metadata, reasons = self.envelope, self.metadata, self._encoded_reasons()
        stages = [StageRecord(0, envelope.stage is Stage.MILTER, reasons)] if envelope.stage else []
        return Entry(
            id=envelope.id,
            time=time.time(),
            via=envelope.via,
            outcomes=outcomes,
            client=envelope.client,
            sender=envelope.sender,
            author=metadata.author,
            author_address=metadata.author_address,
            subject=metadata.subject,
            message_id=metadata.message_id,
            queue_id=envelope.queue_id,
            size=self.size,
            identity=metadata.identity,
            signs=self.scan.signs,
            reasons=None if stages else reasons,
            stages=stages,
            packed=metadata.packed,
            minhash=metadata.minhash,
            grounds=self._grounds(),
            declared_size=envelope.declared_size,
            outside_client=self.scan.client,
            login=envelope.login,
        )

    def _grounds(self) -> list[ActionGrounds]:
        group_of = {at: group for group in self.groups for at in group.members}
        return [
            ActionGrounds(
                own.grounds.hold,
                own.grounds.reject,
                describe_withheld(self._withheld(group_of[at], at)),
                own.grounds.by_rule.value,
                own.holding_rule.name if own.holding_rule else None,
                own.holding_rule.scope if own.holding_rule else None,
                own.rule.scope if own.rule else None,
            )
            for at, own in enumerate(self.decisions)
        ]

    def _withheld(self, group: RecipientGroup, position: int) -> tuple[Withheld, ...]:
        """Return what policy withheld for one recipient, and their own action if the group's is milder."""
        own = self.decisions[position]
        if mildest([own.action, group.decision.action]) is own.action:
            return own.withheld
        lacks_room = own.action is Action.HOLD and not self._has_room_to_hold
        return *own.withheld, Withheld(own.action, NO_ROOM if lacks_room else SHARED_COPY)

    def _encoded_reasons(self) -> bytes | None:
        reasons = self.metadata.reasons
        if reasons is None:
            return None
        listings = self._authentication.listings if self._authentication else {}
        return encode_reasons(reasons, self.decisions, listings)

    def _log(self, group: RecipientGroup, reply: str) -> None:
        envelope, action, verdict = self.envelope, group.decision.action, group.decision.verdict
        recipients = [envelope.recipients[at] for at in group.members]
        more = "..." if len(recipients) > _LOGGED_RECIPIENTS else ""
        withheld = (each for at in group.members for each in self._withheld(group, at))
        details = {
            "id": envelope.id,
            "queue_id": envelope.queue_id,
            "via": envelope.via,
            "client": envelope.client or envelope.peer,
            "login": envelope.login,
            "from": None if envelope.sender is None else f"<{envelope.sender}>",
            "to": ",".join(recipients[:_LOGGED_RECIPIENTS]) + more or None,
            "size": self.size,
            "verdict": verdict.label,
            "probability": None if verdict.probability is None else round(verdict.probability, 4),
            "reason": verdict.reason,
            "action": None if action is Action.DELIVER else action.value,
            "withheld": describe_withheld(withheld),
            "virus": self.virus_scan.signature,
            "no_virus_scan": self.virus_scan.failure,
            "ms": round(1000 * (time.monotonic() - self.started)),
            "reply": reply,
        }
        _log.info("message", extra={"details": details})


def _defers(reply: object) -> bool:
    return bool(_TEMPORARY_FAILURE.match(str(reply)))


def _groups(decisions: list[Decision], envelope: Envelope) -> list[RecipientGroup]:
    """Group the recipients by the copy that they get. A copy that is to be held comes first.

    A threshold holds a message only if nobody is to get it. A rule holds it wherever copies can differ.
    """
    if len(decisions) == 1:
        return [RecipientGroup(decisions[0], [0], 0)]
    everybody = list(range(len(decisions)))
    action = mildest(decision.action for decision in decisions)
    if action is Action.HOLD:
        return [_shared_copy(decisions, everybody)]
    delivered = without_hold(decisions) if action is Action.DELIVER else decisions
    if not envelope.may_split:
        return [_shared_copy(delivered, everybody)]
    held, members = [], defaultdict(list)
    for index, decision in enumerate(delivered):
        if decisions[index].action is decision.grounds.by_rule is Action.HOLD:
            held.append(index)
        else:
            members[decision.action, decision.verdict].append(index)
    groups = [RecipientGroup(delivered[group[0]], group, group[0]) for group in members.values()]
    return [_shared_copy(decisions, held), *groups] if held else groups


def _shared_copy(decisions: list[Decision], members: list[int]) -> RecipientGroup:
    lenient = members[most_lenient([decisions[index] for index in members])]
    return RecipientGroup(decisions[lenient], members, lenient)
