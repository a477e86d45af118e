"""Gets an event loop's messages read, so that a costly one holds up no other.

Messages that wait together are read as one batch, which halves the cost of each. In that fast lane
each has a quarter of a second. One that needs more moves to the slow lane, or is read in part if
the slow lane is full.
"""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Generic

from spamd.isolation.sandbox import Failure
from spamd.pipeline.readers import Job, Read, Readers, Result

_FAST_SECONDS = 0.25
_FAST_READERS = 4
_SLOW_READERS = 1
_BATCH = 16
_PATIENCE_SECONDS = 0.02  # with a batch that is being read, before another reader starts on the next


class Lanes(Generic[Job, Result]):
    def __init__(self, readers: Readers[Job, Result], slow_seconds: float) -> None:
        self._readers, self._slow_seconds = readers, slow_seconds
        self._fast = ThreadPoolExecutor(_FAST_READERS, "fast lane")
        self._slow = ThreadPoolExecutor(_SLOW_READERS, "slow lane")
        self._room_in_slow_lane = asyncio.Semaphore(_SLOW_READERS)
        self._waiting: deque[tuple[Job, asyncio.Future[Result | Failure]]] = deque()
        self._batches: set[asyncio.Task[None]] = set()
        self._next_start: asyncio.Handle | None = None

    async def read(self, job: Job) -> Read[Result]:
        loop = asyncio.get_running_loop()
        first_try: asyncio.Future[Result | Failure] = loop.create_future()
        self._waiting.append((job, first_try))
        self._plan()
        found = await first_try
        if not isinstance(found, Failure):
            return Read(found)
        if self._room_in_slow_lane.locked():
            return await loop.run_in_executor(
                self._fast, self._readers.read_less, job, found.cause, _FAST_SECONDS
            )
        async with self._room_in_slow_lane:
            [read] = await loop.run_in_executor(self._slow, self._readers.read, [job], self._slow_seconds)
        return read

    async def close(self) -> None:
        for threads in (self._fast, self._slow):
            await asyncio.to_thread(threads.shutdown)
        self._readers.close()

    def _plan(self) -> None:
        if self._waiting and self._next_start is None and len(self._batches) < _FAST_READERS:
            loop = asyncio.get_running_loop()
            self._next_start = loop.call_later(_PATIENCE_SECONDS if self._batches else 0, self._start_batch)

    def _start_batch(self) -> None:
        self._next_start = None
        taken = [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]
        wanted = [(job, first_try) for job, first_try in taken if not first_try.cancelled()]
        task = asyncio.create_task(self._read_batch(wanted))
        self._batches.add(task)
        task.add_done_callback(self._batch_ended)
        self._plan()

    def _batch_ended(self, task: asyncio.Task[None]) -> None:
        self._batches.remove(task)
        if self._next_start:
            self._next_start.cancel()
            self._next_start = None
        self._plan()

    async def _read_batch(self, batch: list[tuple[Job, asyncio.Future[Result | Failure]]]) -> None:
        jobs = [job for job, _ in batch]
        results = await asyncio.get_running_loop().run_in_executor(
            self._fast, self._readers.try_once, jobs, min(_FAST_SECONDS, self._slow_seconds)
        )
        for (_, first_try), result in zip(batch, results, strict=True):
            if not first_try.cancelled():
                first_try.set_result(result)
