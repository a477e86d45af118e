"""A process that serves mail on the sockets that the supervisor opened."""

import asyncio
import gc
import logging
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import uvloop

from spamd.config import Config
from spamd.config.endpoints import DELIVER, Endpoint
from spamd.errors import ConfigError, ProtocolError
from spamd.pipeline.metrics import Metrics
from spamd.pipeline.shared import SharedModel
from spamd.protocols import spamc
from spamd.protocols.milter import Milter
from spamd.protocols.service import Connection, Service, client_of
from spamd.protocols.smtp import Session

BACKLOG = 1024

Listener = tuple[Endpoint, socket.socket]

_HANDSHAKE_SECONDS = 20
_log = logging.getLogger(__name__)


def run(
    config: Config,
    listeners: Sequence[Listener],
    model: SharedModel,
    metrics: Metrics,
    reload: Callable[[], Config],
) -> None:
    sys.setswitchinterval(0.0005)  # while a thread scans a large message, the loop must get its turns
    gc.freeze()  # a full collection would stall mail, and copy pages shared with the supervisor
    uvloop.run(_serve(Service(config, model, metrics), listeners, reload))


async def _serve(service: Service, listeners: Sequence[Listener], reload: Callable[[], Config]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def reconfigure() -> None:
        with suppress(ConfigError):  # the supervisor has reported it
            service.configure(reload())

    loop.add_signal_handler(signal.SIGHUP, reconfigure)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    servers = [await _listen(service, *listener) for listener in listeners]
    await stop.wait()
    for server in servers:
        server.close()
    await _drain(service)


async def _listen(service: Service, endpoint: Endpoint, listening: socket.socket) -> asyncio.Server:
    if endpoint.protocol not in DELIVER:
        return await asyncio.start_server(
            partial(_converse, service, endpoint.protocol), sock=listening, backlog=BACKLOG
        )
    implicit_tls = endpoint.protocol == "smtps"
    return await asyncio.get_running_loop().create_server(
        partial(Session, service, endpoint.protocol),
        sock=listening,
        backlog=BACKLOG,
        ssl=service.server_tls if implicit_tls else None,
        ssl_handshake_timeout=_HANDSHAKE_SECONDS if implicit_tls else None,
    )


async def _converse(
    service: Service, protocol: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    connection = Connection(client_of(writer.transport), writer.close)
    try:
        if refusal := service.admit(connection):
            if protocol == "spamc":
                writer.write(spamc.failure(spamc.TEMPORARY_FAILURE, refusal))
        elif protocol == "http":
            await service.metrics.answer(reader, writer)
        else:
            await (Milter if protocol == "milter" else spamc.Spamc)(service, connection).serve(reader, writer)
        if writer.transport.get_write_buffer_size():
            writer.transport.set_write_buffer_limits(0)
            await asyncio.wait_for(writer.drain(), service.config.limits.idle)
    except (OSError, RuntimeError, EOFError, ProtocolError, asyncio.LimitOverrunError) as error:
        _log.warning("%s client %s dropped: %s", protocol, connection.client, str(error) or "timeout")
    finally:
        service.release(connection)
        if writer.transport.get_write_buffer_size():
            writer.transport.abort()
        writer.close()


async def _drain(service: Service) -> None:
    """Messages under way are finished; idle clients are told to come back later."""
    service.draining = True
    deadline = time.monotonic() + service.config.limits.drain
    while service.connections or service.deliveries:
        overdue = time.monotonic() > deadline
        for connection in list(service.connections):
            if overdue or not connection.busy:
                connection.hang_up()
        await asyncio.sleep(0.02)
        if overdue:
            return
