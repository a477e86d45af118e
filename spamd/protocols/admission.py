"""Which clients a worker serves, and how many at once."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from spamd.config import Config
from spamd.networks import is_in
from spamd.pipeline.counters import Counters

LOCAL_SOCKET = "local"

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Connection:
    peer: str
    hang_up: Callable[[], None]
    busy: bool = False  # with a message, which a drain waits for


class Admission:
    def __init__(self, counters: Counters) -> None:
        self.connections: set[Connection] = set()
        self.draining = False
        self._counters = counters
        self._per_peer: Counter[str] = Counter()

    def admit(self, connection: Connection, config: Config) -> str | None:
        """Why the client is refused, or None. An admitted connection must be released."""
        if refusal := self._refusal(connection.peer, config):
            self._counters.add("refused_connections")
            _log.warning(
                "connection refused", extra={"details": {"client": connection.peer, "reason": refusal}}
            )
        else:
            self.connections.add(connection)
            self._per_peer[connection.peer] += 1
        return refusal

    def release(self, connection: Connection) -> None:
        if connection in self.connections:
            self.connections.remove(connection)
            self._per_peer[connection.peer] -= 1
            if not self._per_peer[connection.peer]:
                del self._per_peer[connection.peer]

    def _refusal(self, peer: str, config: Config) -> str | None:
        limits = config.limits
        if not is_allowed(peer, config):
            return "Client is not in allow_clients"
        if self.draining:
            return "Shutting down"
        if (
            len(self.connections) >= limits.connections
            or self._per_peer[peer] >= limits.connections_per_client
        ):
            return "Too many connections"
        return None


def is_allowed(peer: str, config: Config) -> bool:
    return peer == LOCAL_SOCKET or is_in(peer, config.allow_clients)


def peer_of(transport: asyncio.BaseTransport) -> str:
    if transport.get_extra_info("socket").family == socket.AF_UNIX:
        return LOCAL_SOCKET
    peer = transport.get_extra_info("peername")
    return str(peer[0]).removeprefix("::ffff:").partition("%")[0] if peer else "0.0.0.0"
