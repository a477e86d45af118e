"""A forked process that works under limits which the kernel enforces, even inside a C library.

Each job may use so much processor time, and the process may grow by so much memory. A job that
overruns, or crashes, comes back as a Failure; the other jobs of its batch are done again.
"""

import gc
import mmap
import os
import resource
import signal
import socket
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, NoReturn, TypeVar

from spamd.isolation import channel
from spamd.isolation.memory import keep_freed_memory

Job = TypeVar("Job")
Result = TypeVar("Result")

MEMORY_BYTES = 512 * 1024 * 1024
ASLEEP_SECONDS = 60  # processor time does not catch a process that is stuck waiting

_BETWEEN_JOBS = -1
_KEPT_BYTES = 64 * 1024 * 1024  # a process that has grown by more gives it back, by ending
_BUFFER_BYTES = 1024 * 1024  # so that a batch goes over in one piece
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # a batch of mail is many small objects, none of them in cycles
_FIRST_OTHER_DESCRIPTOR = 3


class Failure(NamedTuple):
    cause: str


class Answer(NamedTuple, Generic[Result]):
    found: list[Result] | Failure
    is_spent: bool  # the process is not to be used again


class Sandbox(Generic[Job, Result]):
    """For one thread at a time. The process starts at first use, and sees memory as it was then.

    `work` gives a result for each job. It takes the jobs one by one, which starts each one's clock.
    """

    def __init__(self, work: Callable[[Iterable[Job]], list[Result]]) -> None:
        self._work = work
        self._child: _Child | None = None

    def run(self, jobs: Sequence[Job], seconds: float) -> list[Result | Failure]:
        if not jobs:
            return []
        connection = self.connect()
        connection.settimeout(ASLEEP_SECONDS)
        try:
            channel.send(connection, (jobs, seconds))
            answer = channel.receive(connection)
        except (OSError, EOFError):
            answer = None
        return self.conclude(jobs, seconds, answer)

    def connect(self) -> socket.socket:
        """The first step of `run`, for a caller that sends and receives in its own way."""
        if self._child is None or not self._child.is_usable():
            self._child = _Child(self._work)
        return self._child.connection

    def conclude(
        self, jobs: Sequence[Job], seconds: float, answer: Answer[Result] | None
    ) -> list[Result | Failure]:
        """The last step of `run`. `answer` is None if none came. It waits only if the process is spent."""
        assert self._child is not None
        child = self._child
        found, is_spent = answer or Answer(Failure(_cause_of_death(child.end(), seconds)), is_spent=True)
        if is_spent:
            self.close()
        if not isinstance(found, Failure):
            return list(found)
        if len(jobs) == 1:
            return [found]
        culprit = child.current_job[0]
        if culprit == _BETWEEN_JOBS:
            return [self.run([job], seconds)[0] for job in jobs]
        return [*self.run(jobs[:culprit], seconds), found, *self.run(jobs[culprit + 1 :], seconds)]

    def close(self) -> None:
        if self._child:
            self._child.end()
        self._child = None


class _Child:
    def __init__(self, work: Callable[[Iterable[Job]], list[Result]]) -> None:
        self.current_job = memoryview(mmap.mmap(-1, 8)).cast("q")
        self.connection, theirs = socket.socketpair()
        for end in (self.connection, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._parent = os.getpid()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                _serve(work, theirs, self.current_job)
        self.end = weakref.finalize(self, _end, self._parent, self._pid, self.connection)

    def is_usable(self) -> bool:
        """Not if it was killed while idle, or if we are a fork of the process that started it."""
        if self._parent != os.getpid():
            return False
        try:
            return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False


def _end(parent: int, pid: int, connection: socket.socket) -> int | None:
    """The signal that ended it, if one did."""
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


def _serve(
    work: Callable[[Iterable[Job]], list[Result]], connection: socket.socket, current_job: "memoryview[int]"
) -> NoReturn:
    try:
        _confine(connection.fileno())
        keep_freed_memory()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        starting_size = _address_space()
        while True:
            jobs, seconds = channel.receive(connection)
            found = _results(work, _timed(jobs, seconds, current_job))
            signal.setitimer(signal.ITIMER_PROF, 0)
            channel.close_received()
            is_spent = isinstance(found, Failure) or _address_space() > starting_size + _KEPT_BYTES
            channel.send(connection, Answer(found, is_spent))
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


def _timed(jobs: Sequence[Job], seconds: float, current_job: "memoryview[int]") -> Iterator[Job]:
    for current_job[0], job in enumerate(jobs):
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield job
    current_job[0] = _BETWEEN_JOBS
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _address_space() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as sizes:
        return int(sizes.read(100).split()[0]) * mmap.PAGESIZE
