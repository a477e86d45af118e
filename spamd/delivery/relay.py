"""Passes mail to the next hop: a client's transaction in lockstep with it, a held message anew, or a notice.

There is no queue: the sender gets the next hop's own replies, or a 4xx when there are none.
"""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spamd import health
from spamd.config import Config, tls
from spamd.delivery.maildir import LocalMaildir
from spamd.delivery.next_hop import ConnectionPool, NextHop, NextHopError, Outgoing, Reply

Destination = NextHop | LocalMaildir

_UNAVAILABLE = Reply.of(451, "4.4.1 Next hop is unavailable, try again later")
_NO_NEXT_HOP = Reply.of(451, "4.3.5 spamd has no next hop; set 'deliver:' in its configuration")
_RECONNECT = Reply.of(421, "4.3.5 Next hop has changed its extensions, connect again")
_ONE_AT_A_TIME = Reply.of(
    452, "4.5.3 One recipient at a time; in Postfix, set this transport's destination_recipient_limit to 1"
)
# The sender chooses its parameters by what we offer, and they reach the next hop unchanged.
_MIRRORED = (b"8BITMIME", b"SMTPUTF8", b"DSN", b"REQUIRETLS")
_ASSUMED = (b"8BITMIME", b"SMTPUTF8", b"DSN")  # offered while the next hop is down
_SIZE = re.compile(rb" +SIZE=(\d{1,20})(?= |$)", re.IGNORECASE)
_LONGEST_XFORWARD = 500
_GREETING_SECONDS = 5
_NO_NEXT_HOP_SECONDS = 600  # longer than Postfix waits before its first retry
_STALE_SECONDS = 30  # a connection that was idle for longer may have been dropped silently

_COMMAND = re.compile(
    r"""(?: MAIL [ ] FROM | RCPT [ ] TO ) [ ]* : [ ]*
    (?: < (?P<bracketed> "(?:[^"\\]|\\.)*" [^>]* | .*? ) >  # a quoted local part may hold a >
      | (?P<bare> [^\s<]\S* ) )
    (?P<parameters> | [ ].* )""",
    re.IGNORECASE | re.ASCII | re.VERBOSE,
)
# The next hop may not be the one that the sender spoke to, and would refuse what it does not offer.
# REQUIRETLS is not among these: mail that asks for it must not go without.
_EXTENSION_OF = {
    b"SIZE": b"SIZE",
    b"BODY": b"8BITMIME",
    b"SMTPUTF8": b"SMTPUTF8",
    **dict.fromkeys([b"RET", b"ENVID", b"NOTIFY", b"ORCPT"], b"DSN"),
}

_log = logging.getLogger(__name__)


class Route:
    """Where mail goes under one configuration, and spare connections to it."""

    def __init__(self, config: Config) -> None:
        """Raises ConfigError if a certificate or password cannot be read."""
        self.config = config
        self.endpoint = config.destination
        self.hostname = config.helo_name
        self.idle_connections = ConnectionPool()
        self._security = tls.check(config)

    async def connect(self) -> Destination:
        return self.idle_connections.take() or await self.connect_anew()

    async def connect_anew(self) -> Destination:
        if self.endpoint:
            return await NextHop.connect(self.endpoint, self.config, self._security, self.hostname)
        if self.config.maildir is None:
            raise NextHopError("there is nowhere to deliver")
        return LocalMaildir(self.config.maildir)


class Address(NamedTuple):
    """A MAIL or RCPT command."""

    path: str  # without angle brackets
    command: bytes  # the whole line, as the sender wrote it
    parameters: bytes  # the line's end

    @classmethod
    def parse(cls, command: str) -> "Address | None":
        found = _COMMAND.fullmatch(command)
        if found is None:
            return None
        line, parameters = (text.encode(errors="surrogateescape") for text in (command, found["parameters"]))
        return cls(found["bracketed"] or found["bare"] or "", line, parameters)

    @property
    def declared_size(self) -> int:
        size = _SIZE.search(self.parameters)
        return int(size[1]) if size else 0


@dataclass
class Transaction:
    sender: Address
    forwarded: dict[bytes, bytes]  # XFORWARD's attributes
    recipients: list[Address] = field(default_factory=list)


class Observer:
    """Is told how the next hop does. `probe` is the commands that met trouble, or None if a message did."""

    error: NextHopError | None = None  # the first

    def delivered(self) -> None:
        """The next hop has taken a message."""

    def refused(self, reply: Reply, address: str, probe: Sequence[bytes] | None) -> None:
        """The next hop has refused or deferred the mail of this sender or recipient."""

    def failed(self, error: NextHopError, probe: Sequence[bytes] | None) -> None:
        self.error = self.error or error


class Relay:
    """One client's transactions."""

    def __init__(self, route: Route, observer: Observer) -> None:
        self.route, self._observer = route, observer
        self.transaction: Transaction | None = None
        self.abandoned = False  # the client has hung up
        self._hop: Destination | None = None
        self._in_transaction = False  # as the next hop sees it, which starts before we accept MAIL
        self._last_command = 0.0
        self._offered: list[bytes] = []
        self._mail_command = b""  # as the next hop got it

    async def extensions(self) -> list[str]:
        """Return our EHLO offers: only what the next hop can honour, or it would bounce what we invited."""
        size = self.route.config.limits.message_size
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                theirs = (await self.connect()).extensions
        except (NextHopError, TimeoutError):
            theirs = dict.fromkeys(_ASSUMED, b"")  # MAIL tries again, and says what is wrong
        if re.fullmatch(rb"[1-9]\d{0,15}", theirs.get(b"SIZE", b"")):
            size = min(size, int(theirs[b"SIZE"]))
        self._offered = [name for name in _MIRRORED if name in theirs]
        return [f"SIZE {size}", *(name.decode() for name in self._offered)]

    def follow(self, route: Route) -> None:
        """Between transactions, take up a reloaded configuration."""
        if route is not self.route:
            self.close()
            self.route = route

    async def begin(self, sender: Address, forwarded: dict[bytes, bytes]) -> Reply:
        if forwarded and self.route.config.deliver is None:
            _log.error("deferring mail from an MTA (it sent XFORWARD): no 'deliver:' is configured")
            problem = "a mail server's mail is deferred, since there is no next hop"
            health.fault("deliver", problem, "set deliver:, and reload", seconds=_NO_NEXT_HOP_SECONDS)
            return _NO_NEXT_HOP
        transaction = Transaction(sender, forwarded)
        try:
            reply = await self._open(transaction)
        except NextHopError as error:
            return self._failed(error, [b"MAIL FROM:<>"])
        if reply.accepts:
            self.transaction = transaction
        else:
            self.close()  # or the next hop would apply this XFORWARD to the next message
        return reply

    async def add(self, transaction: Transaction, recipient: Address, *, separate_replies: bool) -> Reply:
        endpoint = self.route.endpoint
        # One SMTP reply cannot say that LMTP took the message for some recipients only.
        if transaction.recipients and not separate_replies and endpoint and endpoint.protocol == "lmtp":
            return _ONE_AT_A_TIME
        try:
            reply = await self._ask_for(recipient)
        except NextHopError as error:
            return self._failed(error, [self._mail_command, recipient.command])
        if reply.accepts:
            transaction.recipients.append(recipient)
        return reply

    async def deliver(
        self,
        transaction: Transaction,
        members: Sequence[int],
        chunks: Iterable[bytes],
        *,
        is_spam: bool,
        separate_replies: bool,
    ) -> dict[int, Reply]:
        """Send one copy to those of the recipients, and return the reply for each."""
        # Filled in as the replies come, so that a later failure cannot take back a success.
        replies = dict.fromkeys(members, _UNAVAILABLE)
        try:
            refusals = (
                {} if self._is_ready_for(transaction, members) else await self._reopen(transaction, members)
            )
            if refusals and not separate_replies:
                raise NextHopError(f"it now refuses what it had accepted: {next(iter(refusals.values()))}")
            replies.update(refusals)
            if accepted := [index for index in members if index not in refusals]:
                paths = [transaction.recipients[index].path for index in accepted]
                outgoing = Outgoing(chunks, transaction.sender.path, paths, is_spam, lambda: self.abandoned)
                waiting = iter(accepted)
                async for reply in self._current().send(outgoing):
                    index = next(waiting)
                    replies[index] = reply
                    if reply.accepts:
                        self._observer.delivered()
                    else:
                        self._observer.refused(reply, transaction.recipients[index].path, None)
        except NextHopError as error:
            self._failed(error, None)
        if all(reply.accepts for reply in replies.values()):
            self._in_transaction = False
        else:
            self.close()
        return replies

    def reset(self) -> None:
        """End the transaction. Unless it was delivered, the next hop discards what it has."""
        if self._in_transaction:
            self.close()
        self.transaction = None

    def leave(self, other_clients: int) -> None:
        """Give up the connection when the client has gone. If it is idle, another client may reuse it."""
        if isinstance(self._hop, NextHop) and self._hop.is_open and not self._in_transaction:
            self.route.idle_connections.offer(self._hop, other_clients)
            self._hop = None
        self.close()

    def close(self) -> None:
        if self._hop:
            self._hop.close()
        self._hop, self._in_transaction = None, False

    def _is_ready_for(self, transaction: Transaction, members: Sequence[int]) -> bool:
        """Return whether the next hop's transaction is still alive, and has exactly these recipients."""
        return (
            self._in_transaction
            and self._current().is_open
            and time.monotonic() - self._last_command < _STALE_SECONDS
            and len(members) == len(transaction.recipients)
        )

    async def _reopen(self, transaction: Transaction, members: Sequence[int]) -> dict[int, Reply]:
        """Start the transaction again for those recipients, and return the refusals."""
        if self._in_transaction:
            self.close()
        opened = await self._open(transaction)
        if not opened.accepts:
            return dict.fromkeys(members, opened)
        replies = {index: await self._ask_for(transaction.recipients[index]) for index in members}
        return {index: reply for index, reply in replies.items() if not reply.accepts}

    async def _open(self, transaction: Transaction) -> Reply:
        hop, (_, command, parameters) = await self.connect(), transaction.sender
        if any(name not in hop.extensions for name in self._offered):
            return _RECONNECT
        self._in_transaction = True
        wanted = hop.extensions.get(b"XFORWARD", b"").split()
        attributes = [name + b"=" + value for name, value in transaction.forwarded.items() if name in wanted]
        joined = b" ".join(attributes)
        for piece in filter(None, [joined] if len(joined) < _LONGEST_XFORWARD else attributes):
            await self._ask(b"XFORWARD " + piece)  # it only feeds logs, so a refusal stops nothing
        if b"SIZE" not in hop.extensions:  # we offer SIZE even if the next hop does not
            command = command.removesuffix(parameters) + _SIZE.sub(b"", parameters)
        self._mail_command, reply = command, await self._ask(command)
        if not reply.accepts:
            self._observer.refused(reply, transaction.sender.path, [command])
        return reply

    async def _ask_for(self, recipient: Address) -> Reply:
        reply = await self._ask(recipient.command)
        if not reply.accepts:
            self._observer.refused(reply, recipient.path, [self._mail_command, recipient.command])
        return reply

    async def _ask(self, command: bytes) -> Reply:
        self._last_command = time.monotonic()
        return await self._current().ask(command)

    async def connect(self) -> Destination:
        if self._hop is None or not self._hop.is_open:
            self.close()
            self._hop = await self.route.connect()
        return self._hop

    def _current(self) -> Destination:
        if self._hop is None:
            raise NextHopError("the connection was lost earlier in this transaction")
        return self._hop

    def _failed(self, error: NextHopError, probe: Sequence[bytes] | None) -> Reply:
        self._observer.failed(error, probe)
        self.close()
        return _UNAVAILABLE


def resend(
    config: Config, mail_command: bytes, recipient_commands: Sequence[bytes], raw: bytes
) -> list[Reply]:
    """Send a held message with the commands that its sender gave, and return each recipient's reply.

    Where the next hop gave none, the reply is a 451 that says why.
    """
    observer = Observer()
    replies = asyncio.run(_send(Route(config), observer, [mail_command, *recipient_commands], [raw]))
    unavailable = Reply.of(451, f"4.4.1 Next hop is unavailable: {observer.error}")
    return [unavailable if reply is _UNAVAILABLE else reply for reply in replies]


def send_notice(config: Config, recipient: str, chunks: Iterable[bytes]) -> Reply:
    """Send a message of spamd's own, which nothing may answer or bounce. Raise NextHopError without a reply.

    The message cannot arrive before `chunks` has ended, and does not if that raises.
    """
    observer = Observer()
    commands = [
        "MAIL FROM:<>" + " SMTPUTF8" * (not recipient.isascii()),
        f"RCPT TO:<{recipient}> NOTIFY=NEVER",
    ]
    [reply] = asyncio.run(_send(Route(config), observer, [each.encode() for each in commands], chunks))
    if observer.error:
        raise observer.error
    return reply


async def _send(
    route: Route, observer: Observer, commands: list[bytes], chunks: Iterable[bytes]
) -> list[Reply]:
    relay, members = Relay(route, observer), range(len(commands) - 1)
    try:
        hop = await relay.connect()
        sender, *recipients = (_with_offered_parameters(command, hop) for command in commands)
        transaction = Transaction(sender, {}, recipients)
        replies = await relay.deliver(transaction, members, chunks, is_spam=False, separate_replies=True)
    except NextHopError as error:
        observer.failed(error, None)
        replies = dict.fromkeys(members, _UNAVAILABLE)
    finally:
        relay.close()
    return list(replies.values())


def _with_offered_parameters(command: bytes, hop: Destination) -> Address:
    """Parse a stored command, and drop the parameters that this next hop does not offer."""

    def is_offered(parameter: bytes) -> bool:
        extension = _EXTENSION_OF.get(parameter.partition(b"=")[0].upper())
        return extension is None or extension in hop.extensions

    address = Address.parse(command.decode(errors="surrogateescape")) or Address("", command, b"")
    kept = b"".join(b" " + each for each in address.parameters.split() if is_offered(each))
    return Address(address.path, command.removesuffix(address.parameters) + kept, kept)
