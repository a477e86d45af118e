"""A forked process that works under limits which the kernel enforces, even inside a C library.

Each job may use so much processor time, and the process may grow by so much memory. A batch in which
a job overruns, or crashes, comes back as a Failure. Jobs and results are pickled, and an open file
travels as its descriptor.
"""

import asyncio
import gc
import io
import mmap
import os
import pickle
import resource
import signal
import socket
import struct
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from spamd.sandbox.allocator import keep_freed_memory, release_freed_memory

Job = TypeVar("Job")
Result = TypeVar("Result")

MEMORY_BYTES = 512 * 1024 * 1024
_WALL_CLOCK_SECONDS = 60  # by the clock, since a process that is stuck waiting uses no processor time

_KEPT_BYTES = 64 * 1024 * 1024  # a process that has grown by more gives it back, by ending
_BUFFER_BYTES = 1024 * 1024  # so that a batch goes over in one piece
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # a batch of mail is many small objects, none of them in cycles
_FIRST_OTHER_DESCRIPTOR = 3

_SIZE = struct.Struct("Q")  # of the pickled value, which follows
_MOST_FILES = 250  # the kernel's limit for one message is 253
_CHUNK = 256 * 1024
_received_descriptors: list[int] = []


class OpenFile(NamedTuple):
    """A file that can be sent to a sandbox. Reading moves no file position, which both would share."""

    descriptor: int
    size: int

    def read(self, most: int) -> bytes:
        return os.pread(self.descriptor, min(most, self.size), 0)

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, _CHUNK):
            yield os.pread(self.descriptor, _CHUNK, offset)


class Failure(NamedTuple):
    cause: str


class _BatchReply(NamedTuple, Generic[Result]):
    """What the process sends back for one batch."""

    found: list[Result] | Failure
    is_spent: bool  # the process has failed or grown, and is to be replaced
    processor_seconds: float = 0.0


class Sandbox(Generic[Job, Result]):
    """Runs batches of jobs for one thread at a time. It forks at first use, and sees memory as it was then.

    `work` gives a result for each job. It takes the jobs one by one, which starts each one's clock.
    """

    def __init__(
        self, work: Callable[[Iterable[Job]], list[Result]], wall_clock_seconds: float = _WALL_CLOCK_SECONDS
    ) -> None:
        self._work, self._wall_clock_seconds = work, wall_clock_seconds
        self._child: _SandboxProcess | None = None
        self.processor_seconds = 0.0  # of the batches for `run` that were answered

    def run(self, jobs: Sequence[Job], seconds: float) -> list[Result | Failure]:
        """Return a result or a Failure for each job, which may use `seconds` of processor time."""
        if not jobs:
            return []
        connection = self._connect()
        connection.settimeout(self._wall_clock_seconds)
        try:
            _send(connection, (jobs, seconds))
            answer = _receive(connection)
        except TimeoutError:
            answer = self._stuck()
        except (OSError, EOFError):
            answer = None
        if answer:
            self.processor_seconds += answer.processor_seconds
        found = self._conclude(seconds, answer)
        if not isinstance(found, Failure):
            return list(found)
        return [found] if len(jobs) == 1 else [self.run([job], seconds)[0] for job in jobs]

    async def run_batch(self, jobs: Sequence[Job], seconds: float) -> list[Result] | Failure:
        """Try the jobs once, from an event loop. If it is cancelled, close the sandbox."""
        connection = self._connect()
        connection.setblocking(False)
        answer: _BatchReply[Result] | None
        try:
            async with asyncio.timeout(self._wall_clock_seconds):
                if rest := _start_sending(connection, (jobs, seconds)):
                    await asyncio.get_running_loop().sock_sendall(connection, rest)
                (size,) = _SIZE.unpack(await _receive_exactly_async(connection, _SIZE.size))
                answer = pickle.loads(await _receive_exactly_async(connection, size))
        except TimeoutError:
            answer = self._stuck()
        except (OSError, EOFError):
            answer = None
        if answer and not answer.is_spent:
            return answer.found
        return await asyncio.to_thread(self._conclude, seconds, answer)  # a large process is slow to end

    def _connect(self) -> socket.socket:
        if self._child is None or not self._child.is_usable():
            self._child = _SandboxProcess(self._work)
        return self._child.connection

    def _stuck(self) -> _BatchReply[Result]:
        return _BatchReply(Failure(f"reading it takes more than {self._wall_clock_seconds:g} s"), True)

    def _conclude(self, seconds: float, answer: _BatchReply[Result] | None) -> list[Result] | Failure:
        """Return what was found, and end a process that is spent. `answer` is None if none came."""
        assert self._child is not None
        found, is_spent, _ = answer or _BatchReply(Failure(_cause_of_death(self._child.end(), seconds)), True)
        if is_spent:
            self.close()
        return found

    def close(self) -> None:
        if self._child:
            self._child.end()
        self._child = None


class _SandboxProcess:
    """The parent's handle on the forked process. Dropping it kills the process."""

    def __init__(self, work: Callable[[Iterable[Job]], list[Result]]) -> None:
        self.connection, theirs = socket.socketpair()
        for end in (self.connection, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._parent = os.getpid()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                _serve(work, theirs)
        self.end = weakref.finalize(self, _end, self._parent, self._pid, self.connection)

    def is_usable(self) -> bool:
        """Return whether it still runs, and is our own child and not our parent's."""
        if self._parent != os.getpid():
            return False
        try:
            return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False


def _end(parent: int, pid: int, connection: socket.socket) -> int | None:
    """Kill the child, and return the signal that ended it."""
    connection.close()
    with suppress(ChildProcessError, ProcessLookupError):  # a program that ignores SIGCHLD
        if parent == os.getpid():
            os.kill(pid, signal.SIGKILL)
            return -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None


def _cause_of_death(signal_number: int | None, seconds: float) -> str:
    if signal_number == signal.SIGPROF:
        return f"it needs more than {seconds:g} s of processor time"
    return f"the process that read it ended (signal {signal_number})"


def _serve(work: Callable[[Iterable[Job]], list[Result]], connection: socket.socket) -> NoReturn:
    try:
        _confine(connection.fileno())
        keep_freed_memory()
        release_freed_memory()  # or we would keep a copy of each free page that the parent reuses
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        starting_size = _address_space()
        while True:
            jobs, seconds = _receive(connection)
            started = time.process_time()
            found = _results(work, _timed(jobs, seconds))
            signal.setitimer(signal.ITIMER_PROF, 0)
            _close_received()
            is_spent = isinstance(found, Failure) or _address_space() > starting_size + _KEPT_BYTES
            _send(connection, _BatchReply(found, is_spent, time.process_time() - started))
    finally:
        os._exit(0)  # the parent's clean-up is not ours to run


def _confine(own_descriptor: int) -> None:
    gc.freeze()  # the parent's garbage refers to descriptors that are about to close
    signal.set_wakeup_fd(-1)
    # Holding the parent's sockets and locks would keep them open after it has closed them.
    os.closerange(_FIRST_OTHER_DESCRIPTOR, own_descriptor)
    os.closerange(own_descriptor + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    for meant_for_parent in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(meant_for_parent, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (_address_space() + MEMORY_BYTES,) * 2)


def _results(work: Callable[[Iterable[Job]], list[Result]], jobs: Iterator[Job]) -> list[Result] | Failure:
    try:
        return work(jobs)
    except MemoryError:
        return Failure(f"it needs more than {MEMORY_BYTES >> 20} MiB of memory")
    except Exception as error:
        return Failure(f"reading it failed with {type(error).__name__}: {str(error)[:200]}")


def _timed(jobs: Sequence[Job], seconds: float) -> Iterator[Job]:
    for job in jobs:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield job
    signal.setitimer(signal.ITIMER_PROF, seconds)  # for what the work does with the whole batch


def _address_space() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as sizes:
        return int(sizes.read(100).split()[0]) * mmap.PAGESIZE


# The connection between a parent and its sandbox: a size, then a pickle, with descriptors beside them.


def _send(connection: socket.socket, value: object) -> None:
    if rest := _start_sending(connection, value):
        connection.sendall(rest, socket.MSG_NOSIGNAL)


def _start_sending(connection: socket.socket, value: object) -> memoryview:
    """Send what fits without waiting, and return the rest."""
    descriptors: list[int] = []

    def by_descriptor(file: OpenFile) -> tuple[Any, ...]:
        descriptors.append(file.descriptor)
        return _received_file, (len(descriptors) - 1, file.size)

    data = io.BytesIO()
    data.write(bytes(_SIZE.size))
    pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {OpenFile: by_descriptor}
    pickler.dump(value)
    packet = data.getbuffer()
    _SIZE.pack_into(packet, 0, len(packet) - _SIZE.size)
    if descriptors:
        return packet[socket.send_fds(connection, [packet], descriptors, socket.MSG_NOSIGNAL) :]
    return packet[connection.send(packet, socket.MSG_NOSIGNAL) :]


def _receive(connection: socket.socket) -> Any:
    """Return the next value, or raise EOFError. Its files stay open until `_close_received`."""
    start, descriptors, _, _ = socket.recv_fds(connection, _SIZE.size, _MOST_FILES)
    _received_descriptors.extend(descriptors)
    (size,) = _SIZE.unpack(start + _receive_exactly(connection, _SIZE.size - len(start)))
    return pickle.loads(_receive_exactly(connection, size))


def _close_received() -> None:
    while _received_descriptors:
        os.close(_received_descriptors.pop())


def _received_file(number: int, size: int) -> OpenFile:
    return OpenFile(_received_descriptors[number], size)


def _receive_exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data


async def _receive_exactly_async(connection: socket.socket, size: int) -> bytearray:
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
