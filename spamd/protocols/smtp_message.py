"""A message that came by SMTP or LMTP: its envelope for the pipeline, and a reply for each recipient."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from spamd.config import Config
from spamd.delivery.relay import TOO_LARGE, Relay, Transaction
from spamd.delivery.replies import Reply
from spamd.mail.splicing import splice
from spamd.mail.trace import RELAY_MARK
from spamd.networks import address_in
from spamd.pipeline.envelope import Envelope, is_own
from spamd.pipeline.passage import Outcome, Passage
from spamd.pipeline.spool import CHUNK, Spool
from spamd.protocols import answers, holding, xforward
from spamd.protocols.admission import LOCAL_SOCKET
from spamd.protocols.service import Service
from spamd.text import header_safe

_LOOPING = Reply.of(451, "4.4.6 Mail loop: this message keeps returning to spamd")
_MOST_PASSES = 8
_log = logging.getLogger(__name__)


class Peer(NamedTuple):
    """The program that is connected to us."""

    address: str
    greeting: str
    lmtp: bool
    secure: bool

    def __str__(self) -> str:
        name = header_safe(self.greeting.removeprefix(xforward.MARKS_OWN_MAIL))
        return f"{name} ({self.address})" if self.address == LOCAL_SOCKET else f"{name} ([{self.address}])"


class SmtpMessage:
    def __init__(
        self, service: Service, relay: Relay, peer: Peer, transaction: Transaction, spool: Spool
    ) -> None:
        self._service, self._relay, self._peer = service, relay, peer
        self._transaction, self._spool = transaction, spool

    async def pass_on(self) -> list[Reply]:
        pipeline = self._service.pipeline
        envelope = _envelope(self._peer, self._transaction, self._service.config)
        if problem := self._problem():
            pipeline.turn_away(envelope, self._spool.size, problem, for_good=problem is TOO_LARGE)
            return [problem] * len(envelope.recipients)
        passage = await pipeline.handle(envelope, self._spool)
        if passage.is_to_be_held and (reply := await self._hold(passage)):
            return [reply] * len(envelope.recipients)
        replies: dict[int, Reply] = {}
        for outcome in passage.outcomes:
            own_replies = await self._carry_out(passage, outcome)
            passage.record(outcome, own_replies)
            replies.update(own_replies)
        return [replies[index] for index in sorted(replies)]

    def _problem(self) -> Reply | None:
        if self._spool.too_large:
            return TOO_LARGE
        if self._spool.error:
            _log.error("cannot spool a message: %s", self._spool.error)
            return answers.NO_ROOM
        header = self._spool.head(CHUNK).partition(b"\r\n\r\n")[0]
        passes = header.count(f"by {self._relay.route.hostname} {RELAY_MARK}".encode())
        return _LOOPING if passes >= _MOST_PASSES else None

    async def _hold(self, passage: Passage) -> Reply | None:
        sender, recipients = self._transaction.sender, self._transaction.recipients
        commands = [recipient.command for recipient in recipients]
        chunks = self._stamped(passage, passage.outcomes[0])
        return await holding.hold(self._service.records, passage, sender.command, commands, chunks)

    async def _carry_out(self, passage: Passage, outcome: Outcome) -> dict[int, Reply]:
        if refusal := answers.REFUSALS.get(outcome.decision.action):
            return dict.fromkeys(outcome.members, refusal)
        return await self._relay.deliver(
            self._transaction,
            outcome.members,
            self._stamped(passage, outcome),
            is_spam=outcome.decision.verdict.is_spam,
            separate_replies=self._peer.lmtp,
        )

    def _stamped(self, passage: Passage, outcome: Outcome) -> Iterator[bytes]:
        if not (headers := passage.headers(outcome)):
            return self._spool.chunks()
        received = answers.received(str(self._peer), self._relay.route.hostname, RELAY_MARK, passage.envelope)
        prefix, forged = self._service.config.headers.prefix, passage.forged_results
        return splice(self._spool.chunks(), [received, *headers], prefix, forged_results=forged)


def _envelope(peer: Peer, transaction: Transaction, config: Config) -> Envelope:
    forwarded = transaction.forwarded
    client = address_in(xforward.text(forwarded, b"ADDR") or "")
    queue_id = xforward.text(forwarded, b"IDENT")  # Postfix has one only once it has accepted the message
    helo = xforward.text(forwarded, b"HELO")
    return Envelope(
        via=("LMTP" if peer.lmtp else "ESMTP") + ("S" if peer.secure else ""),
        recipients=[recipient.path for recipient in transaction.recipients],
        sender=transaction.sender.path,
        client=client,
        helo=helo,
        peer=peer.address,
        queue_id=queue_id,
        is_own=is_own(config, client, helo, vouched_for=xforward.is_own(forwarded, peer.greeting)),
        may_refuse=not peer.lmtp and queue_id is None,
        is_relayed=True,
        may_hold=True,
        may_split=peer.lmtp,
    )
