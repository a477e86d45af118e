"""What every front end in a worker shares: admission, scanning within a deadline, and the log."""

import asyncio
import ipaddress
import logging
import os
import re
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache

from spamd.config import Config
from spamd.delivery import tls
from spamd.delivery.next_hop import Spares
from spamd.delivery.replies import Reply
from spamd.pipeline.judge import Judge
from spamd.pipeline.metrics import Metrics
from spamd.pipeline.scanner import Scanner
from spamd.pipeline.shared import ModelUnavailableError, SharedModel
from spamd.pipeline.spool import Spool
from spamd.policy.verdict import UNSCANNED, Verdict

REJECTED = Reply.of(550, "5.7.1 Message refused as spam")
NOT_SCANNED = Reply.of(451, "4.3.0 Message could not be scanned, try again later")
NO_ROOM = Reply.of(452, "4.3.1 Insufficient storage, try again later")
LOCAL_SOCKET = "local"

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9.:_-]")
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Connection:
    client: str
    hang_up: Callable[[], None]
    busy: bool = False  # with a message, which a drain waits for


@dataclass
class Passage:
    """One message's way through, for the log."""

    protocol: str
    client: str
    sender: str | None = None
    recipients: Sequence[str] = ()
    id: str = field(default_factory=lambda: os.urandom(6).hex().upper())
    started: float = field(default_factory=time.monotonic)

    def log(self, size: int, verdict: Verdict | None, reply: object) -> None:
        details = {
            "id": self.id,
            "via": self.protocol,
            "client": self.client,
            "from": self.sender,
            "to": ",".join(self.recipients[:10]) + "..." * (len(self.recipients) > 10) or None,
            "size": size,
            "verdict": verdict and verdict.label,
            "probability": None
            if not verdict or verdict.probability is None
            else round(verdict.probability, 4),
            "reason": verdict and verdict.reason,
            "ms": round(1000 * (time.monotonic() - self.started)),
            "reply": str(reply),
        }
        _log.info("message", extra={"details": details})


class Service:
    def __init__(self, config: Config, model: SharedModel, metrics: Metrics) -> None:
        self.model, self.metrics = model, metrics
        self.connections: set[Connection] = set()
        self.deliveries: set[asyncio.Task[list[Reply]]] = set()
        self.draining = False
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._per_client: Counter[str] = Counter()
        self._scanner = Scanner(model, Judge(config, model.tables))
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.next_hop_security = tls.check(config)
        tls.load_certificate(self.server_tls, config)
        self.config, self.spare_hops = config, Spares()
        self.hostname = config.hostname or header_safe(socket.gethostname())
        self._scanner.screener = Judge(config, self.model.tables)

    def admit(self, connection: Connection) -> str | None:
        """Why the client is refused, or None. An admitted connection must be released."""
        limits, client = self.config.limits, connection.client
        if client != LOCAL_SOCKET and not _is_listed(client, self.config.allow_clients):
            refusal = "Client is not in allow_clients"
        elif self.draining:
            refusal = "Shutting down"
        elif (
            len(self.connections) >= limits.connections
            or self._per_client[client] >= limits.connections_per_client
        ):
            refusal = "Too many connections"
        else:
            self.connections.add(connection)
            self._per_client[client] += 1
            return None
        self.metrics.add("refused_connections")
        _log.warning("connection refused", extra={"details": {"client": client, "reason": refusal}})
        return refusal

    def release(self, connection: Connection) -> None:
        if connection in self.connections:
            self.connections.remove(connection)
            self._per_client[connection.client] -= 1
            if not self._per_client[connection.client]:
                del self._per_client[connection.client]

    async def scan(self, spool: Spool, recipients: Sequence[str]) -> list[Verdict]:
        """A verdict per recipient. Never raises: whatever goes wrong makes the mail `unscanned`."""
        started, deadline = time.monotonic(), self.config.limits.scan
        try:
            verdicts = await self._scanner.scan(spool, recipients, deadline)
            if time.monotonic() - started > deadline:
                raise TimeoutError
        except Exception as error:
            expected = isinstance(error, TimeoutError | ModelUnavailableError)
            _log.warning(
                "not scanned: %s", str(error) or f"past the deadline of {deadline:g} s", exc_info=not expected
            )
            verdicts = [UNSCANNED] * len(recipients)
        self.metrics.scanned(verdicts[0].label, time.monotonic() - started)
        return verdicts

    def refusal(self, verdict: Verdict) -> Reply | None:
        if verdict is UNSCANNED and self.config.unscanned == "defer":
            return NOT_SCANNED
        return REJECTED if verdict.reject else None

    def received(self, origin: str, mark: str, passage: Passage) -> tuple[str, str]:
        date = _date(int(time.time()))
        return (
            "Received",
            f"from {origin}\n\tby {self.hostname} {mark} with {passage.protocol} id {passage.id};\n\t{date}",
        )


def client_of(transport: asyncio.BaseTransport) -> str:
    if transport.get_extra_info("socket").family == socket.AF_UNIX:
        return LOCAL_SOCKET
    peer = transport.get_extra_info("peername")
    return str(peer[0]).removeprefix("::ffff:").partition("%")[0] if peer else "0.0.0.0"


def header_safe(name: str) -> str:
    return _NOT_IN_A_NAME.sub("", name)[:200] or "unknown"


@lru_cache(maxsize=1024)
def _is_listed(client: str, networks: tuple[str, ...]) -> bool:
    address = ipaddress.ip_address(client)
    return any(address in ipaddress.ip_network(network, strict=False) for network in networks)


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, localtime=True)
