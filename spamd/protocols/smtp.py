"""The SMTP and LMTP front end.

aiosmtpd runs the session: reading commands, timeouts and STARTTLS. Every command that touches mail
is ours, because its own rewrite addresses, refuse DSN parameters and long lines, buffer without
bound, and answer errors with a permanent 500. This leans on its internals; its version is pinned.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from typing import cast

from aiosmtpd.smtp import SMTP

from spamd.delivery.relay import Address, Relay, Transaction
from spamd.delivery.replies import Reply
from spamd.pipeline.spool import CHUNK, Spool, give_way
from spamd.protocols import xforward
from spamd.protocols.admission import Connection, peer_of
from spamd.protocols.framing import DataReader
from spamd.protocols.service import Service
from spamd.protocols.smtp_message import Peer, SmtpMessage

MAX_COMMAND = 4096

_OK = Reply.of(250, "2.0.0 OK")
_PATH = re.compile(
    r"""(?P<keyword> FROM | TO ) [ ]* : [ ]*
    (?: < (?P<bracketed> "(?:[^"\\]|\\.)*" [^>]* | .*? ) >  # a quoted local part may hold a >
      | (?P<bare> [^\s<]\S* ) )
    (?P<parameters> | [ ].* )""",
    re.IGNORECASE | re.ASCII | re.VERBOSE,
)
_CONTROL = re.compile(r"[\0\r\n]")
_COMMANDS = ("MAIL", "RCPT", "DATA", "RSET", "NOOP", "VRFY", "QUIT", "XFORWARD", "STARTTLS")
_CLOSING = 421
_log = logging.getLogger(__name__)


class _NoHooks:
    def __dir__(self) -> list[str]:
        return []


class Session(SMTP):
    line_length_limit = CHUNK
    command_size_limit = MAX_COMMAND
    command_size_limits = defaultdict(lambda: MAX_COMMAND)  # noqa: RUF012

    def __init__(self, service: Service, protocol: str) -> None:
        self._service, self._lmtp, self._implicit_tls = service, protocol == "lmtp", protocol == "smtps"
        self._relay = Relay(service.route)
        self._connection = Connection("", self._hang_up)
        self._forwarded: dict[bytes, bytes] = {}
        self._helo = ""
        self._delivering = False
        offers_starttls = service.config.tls.certificate and not self._implicit_tls
        super().__init__(
            _NoHooks(),
            enable_SMTPUTF8=True,
            hostname=service.route.hostname,
            ident=f"{'LMTP' if self._lmtp else 'ESMTP'} spamd",
            tls_context=service.server_tls if offers_starttls else None,
            timeout=service.config.limits.idle,
            loop=asyncio.get_running_loop(),
        )

    def __dir__(self) -> list[str]:
        """aiosmtpd finds commands here, anew for each connection, so this is kept short."""
        greetings = ["LHLO"] if self._lmtp else ["EHLO", "HELO"]
        return [f"smtp_{name}" for name in (*greetings, *_COMMANDS)]

    async def _handle_client(self) -> None:
        if self.transport is None:
            return
        self._connection.peer = peer_of(self.transport)
        admission = self._service.admission
        try:
            if refusal := admission.admit(self._connection, self._service.config):
                self._say_goodbye(f"4.7.0 {refusal}")
            else:
                await super()._handle_client()
        except (OSError, RuntimeError):  # uvloop raises the second for a closed socket
            pass  # the client went away in the middle of a reply
        finally:
            admission.release(self._connection)
            self._relay.abandoned = True
            if not self._delivering:
                self._relay.leave(other_clients=len(admission.connections))

    async def handle_exception(self, error: Exception) -> str:
        if self.transport and not self.transport.is_closing() and not isinstance(error, OSError | EOFError):
            _log.error("session failed", exc_info=error)
        self._say_goodbye("4.3.0 Local error, try again later")
        raise asyncio.CancelledError  # the session's state is unknown, so it ends

    def _timeout_cb(self) -> None:
        if self._delivering:
            self._reset_timeout()
        else:
            self._say_goodbye("4.4.2 Timeout")

    def _hang_up(self) -> None:
        self._say_goodbye("4.3.2 Shutting down, try again later")

    def _say_goodbye(self, text: str) -> None:
        transport = cast(asyncio.Transport | None, self.transport)
        if transport and not transport.is_closing():
            transport.write(f"421 {text}\r\n".encode())
            if transport.get_write_buffer_size():  # it has stopped reading
                transport.abort()
            transport.close()

    async def push(self, status: str | bytes) -> None:
        self._writer.write((status.encode() if isinstance(status, str) else status) + b"\r\n")
        if self._writer.transport.get_write_buffer_size():
            await self._writer.drain()

    async def _answer(self, *replies: Reply) -> None:
        await self.push(b"\r\n".join(map(bytes, replies)))
        self._connection.busy = self._relay.transaction is not None
        if replies[-1].code == _CLOSING and self.transport:
            self.transport.close()
            raise asyncio.CancelledError

    async def smtp_HELO(self, hostname: str | None) -> None:
        await self._greet(hostname, extended=False)

    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self._greet(hostname, extended=True)

    smtp_LHLO = smtp_EHLO

    async def _greet(self, hostname: str | None, *, extended: bool) -> None:
        if not hostname:
            return await self._answer(Reply.of(501, "5.5.4 A host name is required"))
        self._relay.reset()
        self._helo, self._forwarded = hostname, {}
        offers = await self._offers() if extended else []
        return await self._answer(Reply.of(250, self.hostname, *offers))

    async def _offers(self) -> list[str]:
        offers = [*await self._relay.extensions(), "PIPELINING"]
        offers.append("XFORWARD " + b" ".join(xforward.ATTRIBUTES).decode())
        if self.tls_context and not self._tls_protocol:
            offers.append("STARTTLS")
        return offers

    async def smtp_STARTTLS(self, arg: str) -> None:
        if self._tls_protocol:
            return await self._answer(Reply.of(503, "5.5.1 TLS is already active"))
        self._relay.reset()
        self._helo, self._forwarded = "", {}
        await super().smtp_STARTTLS(arg)
        return None

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self._relay.transaction:
            return await self._answer(Reply.of(503, "5.5.1 Not inside a transaction"))
        pairs = [attribute.partition(b"=") for attribute in _encoded(arg or "").split()]
        are_known = all(name.upper() in xforward.ATTRIBUTES and equals for name, equals, _ in pairs)
        if not pairs or not are_known or _CONTROL.search(arg or ""):
            return await self._answer(Reply.of(501, "5.5.4 Syntax: XFORWARD attribute=value..."))
        self._forwarded |= {name.upper(): value for name, _, value in pairs}
        return await self._answer(_OK)

    async def smtp_MAIL(self, arg: str | None) -> None:
        if not self._helo:
            return await self._answer(Reply.of(503, "5.5.1 Greet first"))
        if self._relay.transaction:
            return await self._answer(Reply.of(503, "5.5.1 Nested MAIL command"))
        if not (sender := _address("MAIL", "FROM", arg)):
            return await self._answer(Reply.of(501, "5.5.4 Syntax: MAIL FROM:<address>"))
        if self._service.admission.draining:
            return self._hang_up()
        self._connection.busy = True
        self._relay.follow(self._service.route)
        return await self._answer(await self._relay.begin(sender, self._forwarded))

    async def smtp_RCPT(self, arg: str | None) -> None:
        if not (transaction := self._relay.transaction):
            return await self._answer(Reply.of(503, "5.5.1 MAIL first"))
        if not (recipient := _address("RCPT", "TO", arg)):
            return await self._answer(Reply.of(501, "5.5.4 Syntax: RCPT TO:<address>"))
        return await self._answer(await self._relay.add(transaction, recipient, separate_replies=self._lmtp))

    async def smtp_RSET(self, arg: str | None) -> None:
        self._relay.reset()
        self._forwarded = {}
        await self._answer(_OK)

    async def smtp_VRFY(self, arg: str | None) -> None:
        await self._answer(Reply.of(252, "2.0.0 Send mail to find out"))

    async def smtp_DATA(self, arg: str | None) -> None:
        transaction = self._relay.transaction
        if not transaction or not transaction.recipients:
            return await self._answer(Reply.of(503, "5.5.1 No valid recipients"))
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        spool = Spool(self._service.config.limits.message_size)
        try:
            await self._receive(spool)
        except BaseException:
            spool.close()
            raise
        # Once the next hop has the final dot, its answer must be logged even if the client is gone.
        self._delivering, self._forwarded = True, {}
        delivery = self.loop.create_task(self._deliver(transaction, spool))
        self._service.deliveries.add(delivery)
        delivery.add_done_callback(self._service.deliveries.discard)
        replies = await asyncio.shield(delivery)
        self._reset_timeout()
        return await self._answer(*(replies if self._lmtp else replies[:1]))

    async def _receive(self, spool: Spool) -> None:
        reader, deadline = DataReader(), time.monotonic() + self._service.config.limits.transfer
        while reader.rest is None:
            self._reset_timeout(max(0.001, min(self._timeout_duration, deadline - time.monotonic())))
            if not (chunk := await self._reader.read(CHUNK)):
                raise ConnectionResetError
            if time.monotonic() > deadline:
                self._timeout_cb()
                raise asyncio.CancelledError
            spool.write(reader.feed(chunk))
            if len(chunk) == CHUNK:
                await give_way()
        self._reader._buffer[:0] = reader.rest  # type: ignore[attr-defined]  # pipelined commands

    async def _deliver(self, transaction: Transaction, spool: Spool) -> list[Reply]:
        secure = self._implicit_tls or bool(self._tls_protocol)
        peer = Peer(self._connection.peer, self._helo, self._lmtp, secure)
        try:
            return await SmtpMessage(self._service, self._relay, peer, transaction, spool).pass_on()
        finally:
            spool.close()
            self._relay.reset()
            self._delivering = False
            if self._relay.abandoned:
                self._relay.close()


def _address(verb: str, keyword: str, arg: str | None) -> Address | None:
    found = _PATH.fullmatch(arg or "")
    if not found or found["keyword"].upper() != keyword or _CONTROL.search(found[0]):
        return None
    path = found["bracketed"] or found["bare"] or ""
    return Address(path, _encoded(f"{verb} {arg}"), _encoded(found["parameters"]))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
