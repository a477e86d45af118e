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
# While a batch is being read, another reader starts once a message has waited so long, or so many wait.
_PATIENCE_SECONDS = 0.02
_BACKLOG = 8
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
        self._idle = [Sandbox(work) for _ in range(_FAST_READERS)]  # the one used last is on top
        self._readers: set[asyncio.Task[None]] = set()
        self._waiting: deque[_Waiting[Job, Result]] = deque()
        self._patience: asyncio.TimerHandle | None = None
        self._readers_for_backlog = min(2, cores())

    def read(self, job: Job) -> asyncio.Future[Result | Failure]:
        first_try: asyncio.Future[Result | Failure] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(job, first_try))
        busy = _FAST_READERS - len(self._idle)
        if not busy or (len(self._waiting) == _BACKLOG and busy < self._readers_for_backlog):
            self._start_reader()
        else:
            self._be_patient()
        return first_try

    async def close(self) -> None:
        await asyncio.gather(*self._readers)
        for sandbox in self._idle:
            sandbox.close()

    def _be_patient(self) -> None:
        if self._waiting and self._patience is None:
            self._patience = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._start_reader)

    def _start_reader(self) -> None:
        if self._idle:
            reader = asyncio.create_task(self._keep_reading(self._idle.pop()))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)

    async def _keep_reading(self, sandbox: Sandbox[tuple[Job, Depth], Result]) -> None:
        try:
            while self._waiting:
                if batch := self._next_batch():
                    await self._read_batch(sandbox, batch)
        except asyncio.CancelledError:
            sandbox.close()
            raise
        finally:
            self._idle.append(sandbox)

    def _next_batch(self) -> list[_Waiting[Job, Result]]:
        taken = [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]
        if self._patience:
            self._patience.cancel()
        self._patience = None
        self._be_patient()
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
