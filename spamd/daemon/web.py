"""The process that answers HTTP, so that no request can slow mail, and no load can silence /health."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import closing, suppress

import uvloop

from spamd.daemon.context import Context
from spamd.daemon.listeners import Listener
from spamd.pipeline.monitoring import Monitor
from spamd.protocols.admission import is_allowed, peer_of

_REQUEST_SECONDS = 5


def run(context: Context, listeners: Sequence[Listener]) -> None:
    uvloop.run(_serve(context, listeners))


async def _serve(context: Context, listeners: Sequence[Listener]) -> None:
    monitor, stop = Monitor(context.counters, context.knowledge), asyncio.Event()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            if is_allowed(peer_of(writer.transport), context.config.get()):
                request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _REQUEST_SECONDS)
                writer.write(_response(monitor, request))

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    for listener in listeners:
        await asyncio.start_server(converse, sock=listener.socket)
    await stop.wait()


def _response(monitor: Monitor, request: bytes) -> bytes:
    path = request.partition(b" ")[2].partition(b" ")[0].partition(b"?")[0]
    status, body = "404 Not Found", b"try /metrics or /health\n"
    if path == b"/metrics":
        status, body = "200 OK", monitor.metrics()
    elif path == b"/health":
        health = monitor.health()
        status, body = "503 Service Unavailable" if health.faults else "200 OK", str(health).encode()
    head = f"HTTP/1.0 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n".encode() + body
