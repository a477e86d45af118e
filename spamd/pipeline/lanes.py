"""Gets an event loop's messages read, so that a costly one holds up no other.

Messages that wait together are read as one batch, which halves the cost of each. In that fast lane
each has a quarter of a second. One that needs more moves to the slow lane, or is read in part if
the slow lane is full.
"""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple

from spamd.isolation import awaiting
from spamd.isolation.parallel import cores
from spamd.isolation.sandbox import Failure, Sandbox
from spamd.mail.extract import Depth
from spamd.pipeline.readers import READ_SECONDS, Job, Read, Readers, Result, Work

_TRIES_IN_DEADLINE = 4  # so that there is time to read less of a message that overran
_FAST_SECONDS = 0.25
_FAST_READERS = 4
_SLOW_READERS = 1
_PARTIAL_READERS = 2
_BATCH = 16
# Another reader starts once a batch has taken much longer than is usual for its size, or so many wait.
_PATIENCE_SECONDS, _PATIENCE_PER_JOB = 0.004, 0.003
_BACKLOG = 8
_GATHERING_TURNS = 12  # of the event loop
_log = logging.getLogger(__name__)


class _Waiting(NamedTuple, Generic[Job, Result]):
    job: Job
    first_try: asyncio.Future[Result | Failure]


class Lanes(Generic[Job, Result]):
    def __init__(self, work: Work[Job, Result], deadline: float) -> None:
        """`deadline` is in seconds, for all the waiting and all the tries of one message."""
        self._deadline, self._slow_seconds = deadline, min(READ_SECONDS, deadline / _TRIES_IN_DEADLINE)
        self._fast = _FastLane(work, min(_FAST_SECONDS, self._slow_seconds))
        self._readers = Readers(work)
        self._slow = ThreadPoolExecutor(_SLOW_READERS, "slow lane")
        self._partial = ThreadPoolExecutor(_PARTIAL_READERS, "reading in part")
        self._room_in_slow_lane = asyncio.Semaphore(_SLOW_READERS)

    async def read(self, job: Job) -> Read[Result]:
        """Never raises."""
        try:
            async with asyncio.timeout(self._deadline):
                return await self._try_in_turn(job)
        except TimeoutError:
            return Read(None, f"past the deadline of {self._deadline:g} s")
        except Exception as error:
            _log.exception("scanning failed")
            return Read(None, str(error))

    async def _try_in_turn(self, job: Job) -> Read[Result]:
        found = await self._fast.read(job)
        if not isinstance(found, Failure):
            return Read(found)
        loop = asyncio.get_running_loop()
        if self._room_in_slow_lane.locked():
            return await loop.run_in_executor(
                self._partial, self._readers.read_less, job, found.cause, _FAST_SECONDS
            )
        async with self._room_in_slow_lane:
            [read] = await loop.run_in_executor(self._slow, self._readers.read, [job], self._slow_seconds)
        return read

    async def close(self) -> None:
        await self._fast.close()
        for threads in (self._partial, self._slow):
            await asyncio.to_thread(threads.shutdown)
        self._readers.close()


class _FastLane(Generic[Job, Result]):
    """Uses as few sandboxes as it can: batches are then larger, and the sandbox's caches warm."""

    def __init__(self, work: Work[Job, Result], seconds: float) -> None:
        self._seconds = seconds
        self._sandboxes = [Sandbox(work) for _ in range(_FAST_READERS)]
        self._readers: dict[Sandbox[tuple[Job, Depth], Result], asyncio.Task[None]] = {}  # those at work
        self._readers_for_backlog = min(2, cores())
        self._waiting: deque[_Waiting[Job, Result]] = deque()
        self._is_gathering = False  # a reader is about to take what waits
        self._overdue_at = 0.0  # of the latest batch, by the loop's clock
        self._patience: asyncio.TimerHandle | None = None

    def read(self, job: Job) -> asyncio.Future[Result | Failure]:
        first_try: asyncio.Future[Result | Failure] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(job, first_try))
        if self._is_wanted(other_readers=len(self._readers)):
            self._start_reader()
        elif self._patience is None:
            self._renew_patience()
        return first_try

    async def close(self) -> None:
        while self._readers:
            await asyncio.wait(self._readers.values())
        for sandbox in self._sandboxes:
            sandbox.close()

    def _is_wanted(self, other_readers: int) -> bool:
        """Whether a reader should take what waits, instead of leaving it to the others."""
        if not other_readers:
            return bool(self._waiting)
        return len(self._waiting) >= _BACKLOG and other_readers < self._readers_for_backlog

    def _renew_patience(self) -> None:
        if self._patience:
            self._patience.cancel()
        loop = asyncio.get_running_loop()
        self._patience = loop.call_at(self._overdue_at, self._start_reader) if self._waiting else None

    def _start_reader(self) -> None:
        sandbox = next((each for each in self._sandboxes if each not in self._readers), None)
        if sandbox and not self._is_gathering:
            self._is_gathering = True
            self._readers[sandbox] = asyncio.create_task(self._keep_reading(sandbox))

    async def _keep_reading(self, sandbox: Sandbox[tuple[Job, Depth], Result]) -> None:
        try:
            while True:
                await self._let_more_arrive()
                if batch := self._next_batch():
                    await self._read_batch(sandbox, batch)
                if not self._is_wanted(other_readers=len(self._readers) - 1):
                    break
        except asyncio.CancelledError:
            sandbox.close()
            raise
        finally:
            del self._readers[sandbox]
        self._renew_patience()

    async def _let_more_arrive(self) -> None:
        """A busy loop fills the batch meanwhile. An idle one takes no time over its turns."""
        self._is_gathering = True
        try:
            for _ in range(_GATHERING_TURNS):
                if len(self._waiting) >= _BACKLOG:
                    return
                await asyncio.sleep(0)
        finally:
            self._is_gathering = False

    def _next_batch(self) -> list[_Waiting[Job, Result]]:
        taken = [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]
        patience = _PATIENCE_SECONDS + _PATIENCE_PER_JOB * len(taken)
        self._overdue_at = asyncio.get_running_loop().time() + patience
        self._renew_patience()
        return [each for each in taken if not each.first_try.cancelled()]

    async def _read_batch(
        self, sandbox: Sandbox[tuple[Job, Depth], Result], batch: list[_Waiting[Job, Result]]
    ) -> None:
        try:
            results = await awaiting.run(sandbox, [(job, Depth.WHOLE) for job, _ in batch], self._seconds)
        except Exception as error:  # such as that no process is to be had
            sandbox.close()
            results = [Failure(f"no sandbox could read it: {error}")] * len(batch)
        for (_, first_try), result in zip(batch, results, strict=True):
            if not first_try.cancelled():
                first_try.set_result(result)
