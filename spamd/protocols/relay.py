"""One client's transactions, in lockstep with the next hop. There is no queue: we say 250 only
after the next hop has."""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from spamd.delivery.maildir import LocalMaildir
from spamd.delivery.next_hop import Destination, NextHop, NextHopError, Outgoing
from spamd.delivery.replies import Reply
from spamd.mail.splicing import splice
from spamd.mail.trace import RELAY_MARK
from spamd.pipeline.spool import CHUNK, Spool
from spamd.policy import verdict as verdicts
from spamd.policy.verdict import Verdict, most_lenient
from spamd.protocols.service import NO_ROOM, Passage, Service

TOO_LARGE = Reply.of(552, "5.3.4 Message is larger than this server accepts")

_UNAVAILABLE = Reply.of(451, "4.4.1 Next hop is unavailable, try again later")
_LOOPING = Reply.of(451, "4.4.6 Mail loop: this message keeps returning to spamd")
_NO_NEXT_HOP = Reply.of(451, "4.3.5 spamd has no next hop; set 'deliver:' in its configuration")
_RECONNECT = Reply.of(421, "4.3.5 Next hop has changed its extensions, connect again")
_TOO_MANY = Reply.of(452, "4.5.3 Too many recipients, send the rest separately")
# The sender chooses its parameters by what we offer, and they reach the next hop unchanged.
_MIRRORED = (b"8BITMIME", b"SMTPUTF8", b"DSN", b"REQUIRETLS")
_ASSUMED = _MIRRORED[:3]
_SIZE = re.compile(rb" +SIZE=(\d{1,20})(?= |$)", re.IGNORECASE)
_GREETING_SECONDS = 5
_MOST_PASSES = 8
_log = logging.getLogger(__name__)


class Address(NamedTuple):
    path: str  # without angle brackets
    command: bytes  # the whole line, as the sender wrote it
    parameters: bytes  # its end


@dataclass
class Transaction:
    sender: Address
    forwarded: dict[bytes, bytes]
    recipients: list[Address] = field(default_factory=list)


class Relay:
    def __init__(self, service: Service) -> None:
        self.transaction: Transaction | None = None
        self.abandoned = False
        self._service = service
        self._hop: Destination | None = None
        self._in_transaction = False  # as the next hop sees it, which starts before we accept MAIL
        self._offered: list[bytes] = []

    async def extensions(self) -> list[str]:
        """Only what the next hop can honour, or else it would bounce what we invited."""
        size = self._service.config.limits.message_size
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                theirs = (await self._connected()).extensions
        except (NextHopError, TimeoutError):
            theirs = dict.fromkeys(_ASSUMED, b"")  # MAIL tries again, and says what is wrong
        if re.fullmatch(rb"[1-9]\d{0,15}", theirs.get(b"SIZE", b"")):
            size = min(size, int(theirs[b"SIZE"]))
        self._offered = [name for name in _MIRRORED if name in theirs]
        return [f"SIZE {size}", *(name.decode() for name in self._offered)]

    async def begin(self, sender: Address, forwarded: dict[bytes, bytes]) -> Reply:
        config, size = self._service.config, _SIZE.search(sender.parameters)
        if forwarded and config.deliver is None:
            _log.error("deferring mail from an MTA (it sent XFORWARD): no 'deliver:' is configured")
            return _NO_NEXT_HOP
        if size and int(size[1]) > config.limits.message_size:
            return TOO_LARGE
        transaction = Transaction(sender, forwarded)
        try:
            reply = await self._open(transaction)
        except NextHopError as error:
            return self._failed(error)
        if reply.accepts:
            self.transaction = transaction
        else:
            self.close()  # it would remember the XFORWARD
        return reply

    async def add(self, transaction: Transaction, recipient: Address, *, separate_replies: bool) -> Reply:
        config = self._service.config
        # One SMTP reply cannot say that LMTP took the message for some recipients only.
        single = not separate_replies and config.destination and config.destination.protocol == "lmtp"
        if len(transaction.recipients) >= (1 if single else config.limits.recipients):
            return _TOO_MANY
        try:
            reply = await self._current().ask(recipient.command)
        except NextHopError as error:
            return self._failed(error)
        if reply.accepts:
            transaction.recipients.append(recipient)
        return reply

    async def finish(
        self, transaction: Transaction, spool: Spool, passage: Passage, origin: str, *, separate_replies: bool
    ) -> list[Reply]:
        """A reply for each recipient. Where replies are separate, so are verdicts."""
        service, count = self._service, len(transaction.recipients)
        if problem := self._problem(spool):
            passage.log(spool.size, None, problem)
            self.reset()
            return [problem] * count
        found = await service.scan(spool, passage.recipients)
        groups = defaultdict(list)
        for index, verdict in enumerate(found if separate_replies else [most_lenient(found)] * count):
            groups[verdict].append(index)
        if len(groups) > 1:
            self.close()  # each verdict needs a transaction of its own
        replies = dict.fromkeys(range(count), _UNAVAILABLE)
        for verdict, members in groups.items():
            if refusal := service.refusal(verdict):
                replies.update(dict.fromkeys(members, refusal))
            else:
                headers = [
                    service.received(origin, RELAY_MARK, passage),
                    *verdicts.headers(verdict, service.config.headers.prefix),
                ]
                await self._deliver(
                    transaction, members, verdict, spool, headers, replies, again=len(groups) > 1
                )
            answers = " | ".join(dict.fromkeys(str(replies[index]) for index in members))
            replace(passage, recipients=[passage.recipients[index] for index in members]).log(
                spool.size, verdict, answers
            )
        if len(groups) > 1 or not all(reply.accepts for reply in replies.values()):
            self.close()
        self.transaction, self._in_transaction = None, False
        return list(replies.values())

    def reset(self) -> None:
        if self.transaction:
            self.close()
        self.transaction = None

    def leave(self) -> None:
        """The client has gone. Another may take over a connection that is between transactions."""
        if isinstance(self._hop, NextHop) and self._hop.is_open and not self._in_transaction:
            self._service.spare_hops.offer(self._hop, others=len(self._service.connections))
            self._hop = None
        self.close()

    def close(self) -> None:
        if self._hop:
            self._hop.close()
        self._hop = None

    def _problem(self, spool: Spool) -> Reply | None:
        if spool.too_large:
            return TOO_LARGE
        if spool.error:
            _log.error("cannot spool a message: %s", spool.error)
            return NO_ROOM
        header = spool.head(CHUNK).partition(b"\r\n\r\n")[0]
        return (
            _LOOPING
            if header.count(f"by {self._service.hostname} {RELAY_MARK}".encode()) >= _MOST_PASSES
            else None
        )

    async def _deliver(
        self,
        transaction: Transaction,
        members: list[int],
        verdict: Verdict,
        spool: Spool,
        headers: Sequence[tuple[str, str]],
        replies: dict[int, Reply],
        *,
        again: bool,
    ) -> None:
        """Fills in `replies` as they come, so that a later failure cannot take back a success."""
        try:
            accepted = await self._reopen(transaction, members, replies) if again else members
            if not accepted:
                self.close()
                return
            chunks = splice(spool.chunks(), headers, self._service.config.headers.prefix)
            paths = [transaction.recipients[index].path for index in accepted]
            waiting = iter(accepted)
            async for reply in self._current().send(
                Outgoing(chunks, transaction.sender.path, paths, verdict.is_spam, lambda: self.abandoned)
            ):
                replies[next(waiting)] = reply
        except NextHopError as error:
            self._failed(error)

    async def _reopen(
        self, transaction: Transaction, members: list[int], replies: dict[int, Reply]
    ) -> list[int]:
        opened, accepted = await self._open(transaction), []
        for index in members:
            reply = (
                await self._current().ask(transaction.recipients[index].command) if opened.accepts else opened
            )
            if reply.accepts:
                accepted.append(index)
            else:
                replies[index] = reply
        return accepted

    async def _open(self, transaction: Transaction) -> Reply:
        hop, (_, command, parameters) = await self._connected(), transaction.sender
        if any(name not in hop.extensions for name in self._offered):
            return _RECONNECT
        self._in_transaction = True
        wanted = hop.extensions.get(b"XFORWARD", b"").split()
        attributes = [name + b"=" + value for name, value in transaction.forwarded.items() if name in wanted]
        joined = b" ".join(attributes)
        for piece in filter(None, [joined] if len(joined) < 500 else attributes):
            await hop.ask(b"XFORWARD " + piece)  # it only feeds logs, so a refusal stops nothing
        if b"SIZE" not in hop.extensions:  # the one offer that is our own
            command = command.removesuffix(parameters) + _SIZE.sub(b"", parameters)
        return await hop.ask(command)

    async def _connected(self) -> Destination:
        if self._hop is None or not self._hop.is_open:
            self.close()
            service, config = self._service, self._service.config
            if endpoint := config.destination:
                self._hop = service.spare_hops.take() or await NextHop.connect(
                    endpoint, config, service.next_hop_security, service.hostname
                )
            elif config.maildir:
                self._hop = LocalMaildir(config.maildir)
        return self._current()

    def _current(self) -> Destination:
        if self._hop is None:
            raise NextHopError("the connection was lost earlier in this transaction")
        return self._hop

    def _failed(self, error: NextHopError) -> Reply:
        _log.warning("next hop failed: %s", error)
        self._service.metrics.add("next_hop_errors")
        self.close()
        return _UNAVAILABLE
