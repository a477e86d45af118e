"""Lets an event loop talk to a sandbox itself, which saves each batch two hand-overs between threads."""

import asyncio
import pickle
import socket
from collections.abc import Sequence

from spamd.isolation import channel
from spamd.isolation.sandbox import ASLEEP_SECONDS, Answer, Failure, Job, Result, Sandbox


async def run(sandbox: Sandbox[Job, Result], jobs: Sequence[Job], seconds: float) -> list[Result | Failure]:
    """As `Sandbox.run`. If it is cancelled, the sandbox must be closed."""
    connection = sandbox.connect()
    connection.setblocking(False)
    answer: Answer[Result] | None
    try:
        async with asyncio.timeout(ASLEEP_SECONDS):
            if rest := channel.start_sending(connection, (jobs, seconds)):
                await asyncio.get_running_loop().sock_sendall(connection, rest)
            (size,) = channel.SIZE.unpack(await _exactly(connection, channel.SIZE.size))
            answer = pickle.loads(await _exactly(connection, size))
    except (OSError, EOFError):
        answer = None
    if answer and not answer.is_spent:
        return sandbox.conclude(jobs, seconds, answer)
    return await asyncio.to_thread(sandbox.conclude, jobs, seconds, answer)


async def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        try:
            count = connection.recv_into(rest)
        except BlockingIOError:  # asking the loop first would cost a turn of it
            count = await asyncio.get_running_loop().sock_recv_into(connection, rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data
