"""Light clients and a sink, so that the program under test gets the processor."""

import asyncio
import gc
import itertools
import multiprocessing
import time
from contextlib import contextmanager
from typing import NamedTuple

import uvloop

from tests.support.waiting import accepts, eventually, free_port


class Job(NamedTuple):
    """What a client does with one connection."""

    requests: list[bytes]
    is_greeted: bool  # the server speaks first
    expected: bytes  # somewhere in its replies


class _Exchange(asyncio.Protocol):
    """Sends each request after the reply before it. Without a greeting, reads until the close."""

    def __init__(self, requests, greeted):
        self.requests, self.greeted, self.reply = iter(requests), greeted, b""
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        if not self.greeted:
            transport.write(next(self.requests))

    def data_received(self, data):
        self.reply += data
        last_line = data[:-2].rpartition(b"\n")[2]
        is_whole_reply = data.endswith(b"\n") and last_line[3:4] == b" "  # a dash would promise more
        if self.greeted and is_whole_reply:
            self.transport.write(next(self.requests, b""))

    def connection_lost(self, _):
        self.done.set_result(self.reply)


def spamc(raw):
    return Job([b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(raw), raw)], False, b"\r\nSpam: ")


def http(raw, path=b"/checkv2"):
    request = b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (path, len(raw), raw)
    return Job([request], False, b"HTTP/1.1 200" if path == b"/checkv2" else b"")  # it may decline to learn


def smtp(raw, to="b@x"):
    data = (b"\r\n" + raw).replace(b"\r\n.", b"\r\n..")[2:] + b".\r\n"
    commands = [b"EHLO c\r\n", b"MAIL FROM:<a@x>\r\n", b"RCPT TO:<%s>\r\n" % to.encode(), b"DATA\r\n"]
    return Job([*commands, data, b"QUIT\r\n"], True, b"250 Queued")


async def exchange(port, job):
    """One connection. Returns its seconds."""
    requests, greeted, expected = job
    started = time.perf_counter()
    _, protocol = await asyncio.get_running_loop().create_connection(
        lambda: _Exchange(requests, greeted), "127.0.0.1", port
    )
    reply = await asyncio.wait_for(protocol.done, 120)
    assert expected in reply, reply
    return time.perf_counter() - started


def rate(port, jobs, clients=20):
    """Jobs per second, as fast as the server takes them."""

    async def client(queue):
        for job in queue:
            await exchange(port, job)

    async def run():
        queue, started = iter(jobs), time.perf_counter()
        await asyncio.gather(*(client(queue) for _ in range(clients)))
        return len(jobs) / (time.perf_counter() - started)

    return uvloop.run(run())


def latencies(port, jobs, per_second, seconds):
    """Jobs start on schedule, whether or not the earlier ones have finished."""

    async def run():
        tasks, started = [], time.perf_counter()
        for number, job in zip(range(int(per_second * seconds)), itertools.cycle(jobs)):
            await asyncio.sleep(started + number / per_second - time.perf_counter())
            tasks.append(asyncio.create_task(exchange(port, job)))
        return await asyncio.gather(*tasks)

    gc.disable()  # the client's own pauses would pass for the server's
    try:
        return uvloop.run(run())
    finally:
        gc.enable()


class _Sink(asyncio.Protocol):
    tail = None

    def connection_made(self, transport):
        self.transport = transport
        transport.write(b"220 sink\r\n")

    def data_received(self, data):
        if self.tail is not None:
            self.tail = (self.tail + data[-5:])[-5:]
            if self.tail == b"\r\n.\r\n":
                self.tail = None
                self.transport.write(b"250 Queued\r\n")
        elif data == b"DATA\r\n":
            self.tail = b""
            self.transport.write(b"354 Go\r\n")
        elif data == b"QUIT\r\n":
            self.transport.write(b"221 Bye\r\n")
            self.transport.close()
        else:
            self.transport.write(b"250 Fine\r\n")


@contextmanager
def beside(work):
    """Runs `work` in another process for as long as the block lasts."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    try:
        yield
        assert process.is_alive(), "the background work failed or ended early"
    finally:
        process.kill()
        process.join()


@contextmanager
def sink():
    """The port of an SMTP server that discards everything."""
    port = free_port()

    async def serve():
        await (
            await asyncio.get_running_loop().create_server(_Sink, "127.0.0.1", port, backlog=1024)
        ).serve_forever()

    with beside(lambda: uvloop.run(serve())):
        eventually(lambda: accepts(port))
        yield port
