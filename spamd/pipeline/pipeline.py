"""The steps that a message takes, in order. It belongs to one event loop.

A front end calls `check_sender` at MAIL, `check_recipient` at each RCPT, and `process` once it has the
message. It then acts on the ScanResult, and records there what became of the message.
"""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Awaitable
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from spamd import health
from spamd.config import Config, users
from spamd.evidence.signs import VIRUS
from spamd.explanation.reasons import VirusScan
from spamd.mail.message import HEADER_END
from spamd.metrics import Counters
from spamd.model_state import ModelState
from spamd.pipeline import rule_facts
from spamd.pipeline.clamd import Clamd
from spamd.pipeline.digests import OwnDigests
from spamd.pipeline.envelope import Envelope, Stage, original_recipients
from spamd.pipeline.handover import Handover, Handovers
from spamd.pipeline.internal import InternalMail
from spamd.pipeline.outgoing import OutgoingLimits, refusal_text
from spamd.pipeline.released import Releases
from spamd.pipeline.result import AuthenticationResults, ScanResult
from spamd.pipeline.scan import Scan, Scanner, ScanRequest, with_virus_scan
from spamd.policy.conditions import Traits
from spamd.policy.decision import (
    DIGEST,
    OWN_MAIL,
    RELEASED,
    SUSPENDED,
    Action,
    Decision,
    Facts,
    by_rule_alone,
    decide,
    unscanned,
)
from spamd.policy.rules import Recipient, RuleMatch, Sender, recipient_at
from spamd.policy.verdict import UNSCANNED
from spamd.sandbox.pool import SandboxPool
from spamd.store.correspondents import Key
from spamd.store.writer import JournalWriter

_CLOSING_POLL_SECONDS = 0.1
_UNSCANNED_FOR_FAULT = 3  # messages in a row; fewer may just be costly ones
_UNSCANNED_SECONDS = 60  # for which it is reported, if no message follows
_log = logging.getLogger(__name__)


class Refusal(NamedTuple):
    """An SMTP reply that refuses a sender, a recipient or a message."""

    code: int
    text: str


TOO_LARGE = Refusal(552, "5.3.4 Message is larger than this server accepts")
_TOO_MANY_RECIPIENTS = Refusal(452, "4.5.3 Too many recipients, send the rest separately")


class Pipeline:
    def __init__(
        self,
        config: Config,
        state: ModelState,
        *,
        deadline: float | None = None,
        journal: JournalWriter | None = None,
        counters: Counters | None = None,
    ) -> None:
        """`deadline` is in seconds, for mail that a sender waits on. Only the daemon has `counters`."""
        self._config, self._state, self._journal, self._counters = config, state, journal, counters
        self._pool = SandboxPool(Scanner(config, state).scan, deadline)
        self._recipient_at = lru_cache(maxsize=4096)(partial(recipient_at, settings=config.users))
        self._releases, self._digests = Releases(config), OwnDigests(config)
        self._in_flight = self._unscanned_in_a_row = 0
        self._clamd = config.clamd and Clamd(config.clamd, config.limits.scan, is_awaited=bool(deadline))
        if self._clamd and deadline:  # the daemon's worker, whose loop is running
            self._clamd.watch()
        self._outgoing = None
        if config.outgoing and counters:
            self._outgoing = OutgoingLimits(config, config.outgoing, state, deadline)
        self._handovers = Handovers(config) if config.full and counters else None
        self._internal = InternalMail(config)
        self._sender_checks = None
        if config.dns:
            from spamd.pipeline.sender_checks import SenderChecks

            self._sender_checks = SenderChecks(config, deadline)

    async def check_sender(self, envelope: Envelope) -> Refusal | None:
        """Make the checks at MAIL, for SMTP, LMTP and the milter. Return None to go on."""
        # Beside a milter, the mail server enforces its own limits.
        if envelope.is_relayed and envelope.declared_size > self._config.limits.message_size:
            return TOO_LARGE
        if self._outgoing and await self._outgoing.is_suspended(envelope):
            details = {"login": envelope.login, "client": envelope.client}
            _log.info("suspended login refused", extra={"details": details})
            return self.refusal_of_login(envelope)
        return None

    def refusal_of_login(self, envelope: Envelope) -> Refusal:
        """Return the reply to a suspended login, at MAIL or for the decision SUSPENDED."""
        return Refusal(451, refusal_text(self._config, envelope.login))

    async def check_recipient(self, envelope: Envelope, address: str) -> Refusal | None:
        """Make the checks at RCPT. The envelope has the recipients that were accepted before `address`.

        From is not known yet, and no refusal here is journalled. One for spam must spare the site's own
        mail, an envelope without `may_refuse`, and a recipient that `is_always_reachable`.
        """
        if envelope.is_relayed and len(envelope.recipients) >= self._config.limits.recipients:
            return _TOO_MANY_RECIPIENTS
        return None

    async def process(self, request: ScanRequest) -> ScanResult:
        """Check, scan and decide. Never raises: whatever goes wrong makes the message `unscanned`."""
        self._in_flight += 1
        scanning = None
        try:
            if exempt := await self._as_exempt(request):
                return exempt
            handover = await self._handovers.read(request) if self._handovers else None
            if self._clamd and not (handover and handover.virus_scan):
                # clamd scans while the sender is checked and the message is scored.
                scanning = asyncio.create_task(self._clamd.scan(request.raw))
            if self._outgoing and not await self._outgoing.admit(request, scanning):
                return await self._as_suspended(request)
            staged = handover.applied_to(request) if handover else request
            result = await self._process(staged, handover, scanning)
        finally:
            if scanning:  # it must not outlive the message's file
                scanning.cancel()
            self._in_flight -= 1
        if handover:  # the milter has counted the message, and noted whom it was written to
            if not handover.is_own:
                _log_trouble(result)
                self._note_whether_scanned(result)
        elif request.envelope.is_own:
            self._note_correspondents(request.envelope, result.scan)
        elif self._counters:
            _report(result, self._counters)
            self._note_whether_scanned(result)
        return result

    def record_refusal(self, envelope: Envelope, size: int, reply: object, *, for_good: bool = False) -> None:
        """Record a message that the front end cannot take, such as one that is too large."""
        verdict = OWN_MAIL.verdict if envelope.is_own else UNSCANNED
        refused = Decision(Action.REJECT if for_good else Action.DEFER, verdict)
        decisions = [refused] * len(envelope.recipients)
        result = ScanResult(self._config, envelope, size, decisions, journal=self._journal)
        result.record(result.groups[0], reply)

    async def end_sandboxes(self) -> None:
        """End those that read incoming mail, to free their memory. The next message starts new ones."""
        await self._pool.close()
        if self._sender_checks:
            await self._sender_checks.end_sandboxes()

    async def close(self) -> None:
        """Wait for the messages in flight, then end the sandboxes."""
        while self._in_flight:
            await asyncio.sleep(_CLOSING_POLL_SECONDS)
        await self._pool.close()
        self._releases.close()
        self._digests.close()
        if self._handovers:
            self._handovers.close()
        if self._outgoing:
            await self._outgoing.close()
        if self._clamd:
            await self._clamd.close()
        if self._sender_checks:
            await self._sender_checks.close()

    async def _as_exempt(self, request: ScanRequest) -> ScanResult | None:
        """Pass what spamd has sent itself, and journal nothing: a release has its entry already."""
        if not request.wants_metadata:  # it is not passing: somebody asks about a file
            return None
        envelope, header = request.envelope, HEADER_END.split(request.head(), 1)[0]
        if id := await self._releases.held_id(envelope, header):
            envelope, decision = dataclasses.replace(envelope, id=id), RELEASED
        elif await self._digests.is_digest(request, header):
            decision = DIGEST
        else:
            return None
        return ScanResult(self._config, envelope, request.size, [decision] * len(envelope.recipients))

    async def _as_suspended(self, request: ScanRequest) -> ScanResult:
        envelope = request.envelope
        scan, _ = await self._pool.read(request, request.size, time.monotonic())  # for the journal
        decisions = [SUSPENDED] * len(envelope.recipients)
        return ScanResult(self._config, envelope, request.size, decisions, scan=scan, journal=self._journal)

    async def _process(
        self, request: ScanRequest, handover: Handover | None, scanning: Awaitable[VirusScan] | None
    ) -> ScanResult:
        started, envelope = time.monotonic(), request.envelope
        scan = authentication = virus_scan = trouble = None
        if handover:
            authentication = AuthenticationResults(None, (), handover.listings)
            virus_scan = handover.virus_scan
        if request.wants_metadata and self._keeps_reasons(envelope):
            request = replace(request, wants_reasons=True)
        if self._state.ready or envelope.is_own:
            if self._sender_checks and request.wire_signs is None and not envelope.is_own:
                request, authentication, trouble = await self._sender_checks.check(request)
            scan, overrun = await self._pool.read(request, request.size, started)
            trouble = overrun or trouble
        else:
            trouble = "the model is being rebuilt"
        virus_scan = await scanning if scanning else virus_scan
        if virus_scan:
            scan = with_virus_scan(scan, virus_scan, request)
        decisions = self.decide(envelope, scan) if scan else self._decide_unscanned(request)
        if self._state.ready and self._internal.is_to_be_read(envelope):
            scan, decisions = await self._as_internal(request, scan, virus_scan, started)
        result = ScanResult(
            self._config,
            envelope,
            request.size,
            decisions,
            scan=scan,
            authentication=authentication,
            trouble=trouble,
            virus_scan=virus_scan,
            journal=self._journal,
            started=started,
        )
        if self._handovers and envelope.stage is Stage.MILTER:
            listings = dict(authentication.listings) if authentication else {}
            found = Handover(
                envelope.id, time.time(), envelope.is_own, request.wire_signs, listings, virus_scan
            )
            result.handover_header = await self._handovers.header(found, envelope)
        return result

    async def _as_internal(
        self, request: ScanRequest, own: Scan | None, virus_scan: VirusScan | None, started: float
    ) -> tuple[Scan | None, list[Decision]]:
        """Read mail from one of our users to another as if it came in. `own` is the scan of its header."""
        inbound = replace(request, envelope=dataclasses.replace(request.envelope, is_own=False))
        scan, _ = await self._pool.read(inbound, request.size, started)
        if virus_scan:
            scan = with_virus_scan(scan, virus_scan, inbound)
        if scan is None:
            return own, self._decide_unscanned(request)
        scan.correspondent_keys = own.correspondent_keys if own else ()
        # GTUBE does not flag own mail, and must not hide a correction that does.
        if_inbound = self.decide(inbound.envelope, replace(scan, has_gtube=False))
        return scan, self._internal.decisions(request.envelope, if_inbound)

    def _note_whether_scanned(self, result: ScanResult) -> None:
        if result.scan.assessments or not self._state.ready:  # the learner reports a missing model
            self._unscanned_in_a_row = 0
            health.clear("scanning")
            return
        self._unscanned_in_a_row += 1
        report = health.fault if self._unscanned_in_a_row >= _UNSCANNED_FOR_FAULT else health.warn
        remedy = "see whether the machine is overloaded; add workers, or raise limits.scan"
        report("scanning", f"mail could not be judged: {result.trouble}", remedy, seconds=_UNSCANNED_SECONDS)

    def _keeps_reasons(self, envelope: Envelope) -> bool:
        """Return whether the message may be stored: in the journal, or as held mail even without one."""
        config = self._config
        if config.journal is not None or (envelope.may_hold and self._state.rules.may_hold):
            return True
        return envelope.may_hold and any(
            config.thresholds_for(domain).hold is not None for domain in ("", *config.domains)
        )

    def decide(self, envelope: Envelope, scan: Scan) -> list[Decision]:
        """Apply policy for each recipient."""
        if envelope.is_own:
            return [OWN_MAIL] * len(envelope.recipients)
        facts = Facts(scan.has_gtube, envelope.may_refuse, envelope.may_hold, has_virus=VIRUS in scan.signs)
        sender, traits = rule_facts.of_scan(self._config, envelope, scan)
        matches = self._rules_for_each(envelope, sender, traits, scan.recorded_recipient)
        strictness_of = self._state.rules.strictness_of
        return [
            decide(
                assessment, facts, self._config, recipient, match.applied, strictness_of(recipient)
            ).with_rules(match)
            for assessment, (recipient, match) in zip(scan.assessments, matches, strict=True)
        ]

    def _decide_unscanned(self, request: ScanRequest) -> list[Decision]:
        """Apply policy to a message that was not scored. Rules go by what is known of it."""
        envelope = request.envelope
        if envelope.is_own:
            return [OWN_MAIL] * len(envelope.recipients)
        without_rule = unscanned(self._config, may_defer=envelope.may_defer)
        if without_rule.action is Action.DEFER:  # at the next attempt, the rules may know more
            return [without_rule] * len(envelope.recipients)
        facts = Facts(may_refuse=envelope.may_refuse, may_hold=envelope.may_hold)
        matches = self._rules_for_each(envelope, *rule_facts.of_unscanned(self._config, request))
        return [
            by_rule_alone(match.applied, facts, self._config, recipient).with_rules(match)
            if match.applied
            else without_rule
            for recipient, match in matches
        ]

    def _rules_for_each(
        self, envelope: Envelope, sender: Sender, traits: Traits, recorded_recipient: str | None = None
    ) -> list[tuple[Recipient, RuleMatch]]:
        originals = original_recipients(self._config, envelope, recorded_recipient)
        recipients = [
            self._recipient_at(address, original=original)
            for address, original in zip(envelope.recipients, originals, strict=True)
        ]
        matches = self._state.rules.find(sender, recipients, self._config.allow_senders, traits)
        return list(zip(recipients, matches, strict=True))

    def _note_correspondents(self, envelope: Envelope, scan: Scan) -> None:
        if not scan.correspondent_keys:
            return
        # Memory first, since a bounce or a reply may come before the learner has read the store.
        self._state.correspondents.add(scan.correspondent_keys)
        if self._journal:
            user = users.canonical(envelope.sender or "", self._config.users)
            self._journal.add_correspondents(Key(user, key, time.time()) for key in scan.correspondent_keys)


def _log_trouble(result: ScanResult) -> None:
    if result.trouble:
        envelope = result.envelope
        details = {"id": envelope.id, "from": envelope.sender, "size": result.size, "cause": result.trouble}
        _log.warning("message not read whole", extra={"details": details})


def _report(result: ScanResult, counters: Counters) -> None:
    _log_trouble(result)
    labels = {group.decision.verdict.label for group in result.groups}
    counters.scanned(labels, time.monotonic() - result.started)
