"""Pools of sandboxes. Every message is read in one, and less of it each time that reading overruns.

SandboxPool serves the pipeline's event loop. BlockingPool serves the threads that read mail to learn it.
"""

import asyncio
import logging
import threading
import time
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from typing import Generic, NamedTuple, Self, TypeVar

from spamd.mail.extract import Depth
from spamd.sandbox.parallel import cores, in_order
from spamd.sandbox.process import Failure, Sandbox

Job = TypeVar("Job")
Result = TypeVar("Result")
Work = Callable[[Iterable[tuple[Job, Depth]]], list[Result]]

# The processor time for one try. The costliest ordinary mail needs a small part of it.
READ_SECONDS = 2.0

# The shorter tries under a deadline. Most mail needs about 0.002 s.
_BATCHED_SECONDS, _ALONE_SECONDS, _SHORT_SECONDS = 0.05, 0.02, 0.25
_TRIES_IN_DEADLINE = 3  # so that there is time to read less of a message that overran
_BATCHED_SANDBOXES, _ALONE_SANDBOXES, _RETRY_SANDBOXES, _PARTIAL_SANDBOXES = 4, 3, 2, 2
_CROWD = 3  # costly messages in flight, from which others are likely to be costly too
_BATCH, _BULK_BATCH = 16, 32  # jobs; the arrays of a larger batch no longer fit the processor's cache
# Another sandbox starts once a batch has taken much longer than is usual for its size, or so many jobs wait.
_OVERDUE_SECONDS, _OVERDUE_PER_JOB, _OVERDUE_PER_BYTE = 0.004, 0.002, 0.0000002
_MOST_USUAL_BYTES = 64 * 1024  # other mail should not wait behind a larger message for longer
_BACKLOG = 8
_GATHERING_TURNS = 12  # of the event loop
_BATCH_FAILED = Failure("a message in its batch overran")
_log = logging.getLogger(__name__)


class Read(NamedTuple, Generic[Result]):
    result: Result | None  # None if no try succeeded
    overrun: str | None = None  # why the whole message could not be read


class BlockingPool(Generic[Job, Result]):
    """Runs `work` on messages. Each thread that calls has a sandbox of its own.

    `work` takes pairs of a job and how much of its message to read, and gives a result for each.
    `depths` are tried in turn.
    """

    def __init__(self, work: Work[Job, Result], depths: Sequence[Depth] = tuple(Depth)) -> None:
        self._work, self._depths = work, depths
        self._sandboxes: dict[int, Sandbox[tuple[Job, Depth], Result]] = {}

    @property
    def processor_seconds(self) -> float:
        """The time that the work has used, as long as the pool is open."""
        return sum(sandbox.processor_seconds for sandbox in self._sandboxes.values())

    def read(self, jobs: Sequence[Job], seconds: float = READ_SECONDS) -> list[Read[Result]]:
        first_tries = self._sandbox().run([(job, self._depths[0]) for job in jobs], seconds)
        return [
            self._read_less(job, found.cause, seconds) if isinstance(found, Failure) else Read(found)
            for job, found in zip(jobs, first_tries, strict=True)
        ]

    def _read_less(self, job: Job, overrun: str, seconds: float) -> Read[Result]:
        """Try the lesser depths, after reading the whole message has failed for the cause `overrun`."""
        for depth in self._depths[1:]:
            [found] = self._sandbox().run([(job, depth)], seconds)
            if not isinstance(found, Failure):
                return Read(found, f"{overrun}; scored on its {depth}")
        return Read(None, overrun)

    def spread(
        self, batches: Iterable[Sequence[Job]], workers: int
    ) -> Iterator[list[tuple[Job, Read[Result]]]]:
        """Yield each batch's jobs with their results, in order. Few batches are read ahead."""

        def read_batch(batch: Sequence[Job]) -> list[tuple[Job, Read[Result]]]:
            return list(zip(batch, self.read(batch), strict=True))

        if workers == 1:
            yield from map(read_batch, batches)
            return
        with ThreadPoolExecutor(workers) as threads:
            yield from in_order(lambda batch: threads.submit(read_batch, batch), batches, workers)

    def close(self) -> None:
        while self._sandboxes:
            self._sandboxes.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sandbox(self) -> Sandbox[tuple[Job, Depth], Result]:
        thread = threading.get_ident()
        if thread not in self._sandboxes:
            self._sandboxes[thread] = Sandbox(self._work)
        return self._sandboxes[thread]


class _Message(NamedTuple, Generic[Job]):
    job: Job
    size: int
    arrival: float


class SandboxPool(Generic[Job, Result]):
    """Reads an event loop's messages. Each kind of try has a queue and sandboxes of its own.

    1. Messages that wait together are read as one batch, unless many costly ones are in flight.
    2. Then, or if the batch fails, each is read alone, very briefly: so costly mail is soon out of the way.
    3. One that overran is tried again: for the full time if it is the only one, and else for a short time.
    4. If that fails, or half of its time is gone, less of it is read.

    Without a deadline, every try has the full time and every core is used, so a result does not depend
    on the load.
    """

    def __init__(self, work: Work[Job, Result], deadline: float | None) -> None:
        """`deadline` is in seconds, for all the waiting and all the tries of one message."""
        self._deadline = deadline
        if deadline is None:
            self._batched = _Queue(work, cores(), _BULK_BATCH, for_backlog=cores())
        else:
            self._batched = _Queue(work, _BATCHED_SANDBOXES, _BATCH, for_backlog=min(2, cores()))
        self._alone = _Queue(work, _ALONE_SANDBOXES)
        self._retries = _Queue(work, _RETRY_SANDBOXES)
        self._partial = _Queue(work, _PARTIAL_SANDBOXES)
        self._costly = 0  # messages in flight that have overrun

    async def read(self, job: Job, size: int = 0, arrival: float | None = None) -> Read[Result]:
        """Read as much of the job's message as the limits allow. Never raises.

        `size` is the message's, in bytes. The deadline counts from `arrival`, by `time.monotonic`.
        """
        message = _Message(job, size, arrival or time.monotonic())
        try:
            async with asyncio.timeout(self.seconds_left(message.arrival)):
                return await self._try_in_turn(message)
        except TimeoutError:
            return Read(None, f"past the deadline of {self._deadline:g} s")
        except Exception as error:
            _log.exception("scanning failed")
            return Read(None, str(error))

    def seconds_left(self, arrival: float) -> float | None:
        return self._deadline and arrival + self._deadline - time.monotonic()

    async def close(self) -> None:
        for queue in (self._batched, self._alone, self._retries, self._partial):
            await queue.close()

    async def _try_in_turn(self, message: _Message[Job]) -> Read[Result]:
        found: Result | Failure = _BATCH_FAILED
        if self._costly < _CROWD or self._deadline is None:
            found = await self._batched.read(message, Depth.WHOLE, self._allowed(_BATCHED_SECONDS))
        if found is _BATCH_FAILED:
            found = await self._alone.read(message, Depth.WHOLE, self._allowed(_ALONE_SECONDS))
        if not isinstance(found, Failure):
            return Read(found)
        self._costly += 1
        try:
            return await self._read_costly(message, found)
        finally:
            self._costly -= 1

    async def _read_costly(self, message: _Message[Job], overrun: Failure) -> Read[Result]:
        if seconds_left := self.seconds_left(message.arrival):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left / 2):
                    found = await self._retries.read(message, Depth.WHOLE, self._seconds_in(self._retries))
                if not isinstance(found, Failure):
                    return Read(found)
                overrun = found
        for depth in (Depth.PLAIN, Depth.HEADERS):
            found = await self._partial.read(message, depth, self._seconds_in(self._partial))
            if not isinstance(found, Failure):
                return Read(found, f"{overrun.cause}; scored on its {depth}")
        return Read(None, overrun.cause)

    def _seconds_in(self, queue: "_Queue[Job, Result]") -> float:
        """Return the processor time for a try in this queue. Only one at a time has the full time."""
        return self._allowed(READ_SECONDS if queue.is_idle else _SHORT_SECONDS)

    def _allowed(self, seconds: float) -> float:
        return READ_SECONDS if self._deadline is None else min(seconds, self._deadline / _TRIES_IN_DEADLINE)


class _Try(NamedTuple, Generic[Job, Result]):
    message: _Message[Job]
    depth: Depth
    seconds: float  # of processor time
    outcome: asyncio.Future[Result | Failure]


class _FairOrder(Generic[Job, Result]):
    """Tries that wait. None starves, and none waits for the whole of a burst unless it is part of it.

    The messages of a burst tend to be of one size, so size classes take turns. Within a class, so do
    the newest message and the oldest.
    """

    def __init__(self) -> None:
        self._classes: dict[int, list[_Try[Job, Result]]] = {}  # in the order of their turns
        self._turns: Counter[int] = Counter()

    def __len__(self) -> int:
        return sum(map(len, self._classes.values()))

    def add(self, new: _Try[Job, Result]) -> None:
        alike = self._classes.setdefault(new.message.size.bit_length(), [])
        insort(alike, new, key=attrgetter("message.arrival"))

    def take(self) -> _Try[Job, Result]:
        size_class = next(iter(self._classes))
        alike = self._classes.pop(size_class)
        self._turns[size_class] += 1
        taken = alike.pop(-1 if self._turns[size_class] % 2 else 0)
        if alike:
            self._classes[size_class] = alike
        return taken


class _Queue(Generic[Job, Result]):
    """Makes tries in as few sandboxes as it can: batches are then larger, and caches warm.

    A backlog may occupy `for_backlog` sandboxes. The others start only when a batch is overdue.
    """

    def __init__(
        self, work: Work[Job, Result], sandboxes: int, batch_size: int = 1, *, for_backlog: int = 1
    ) -> None:
        self._batch_size, self._readers_for_backlog = batch_size, for_backlog
        self._sandboxes = [Sandbox(work) for _ in range(sandboxes)]
        self._readers: dict[Sandbox[tuple[Job, Depth], Result], asyncio.Task[None]] = {}  # those at work
        self._waiting: _FairOrder[Job, Result] = _FairOrder()
        self._is_gathering = False  # a reader is about to take what waits
        self._overdue_at = 0.0  # of the latest batch, by the loop's clock
        self._overdue_timer: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return not self._readers

    def read(self, message: _Message[Job], depth: Depth, seconds: float) -> asyncio.Future[Result | Failure]:
        """Queue a try. If it fails in the company of others, its outcome is _BATCH_FAILED."""
        outcome: asyncio.Future[Result | Failure] = asyncio.get_running_loop().create_future()
        self._waiting.add(_Try(message, depth, seconds, outcome))
        if self._is_wanted(other_readers=len(self._readers)):
            self._start_reader()
        elif self._overdue_timer is None:
            self._reset_overdue_timer()
        return outcome

    async def close(self) -> None:
        while self._readers:
            await asyncio.wait(self._readers.values())
        for sandbox in self._sandboxes:
            sandbox.close()

    def _is_wanted(self, other_readers: int) -> bool:
        """Return whether a reader should take what waits, instead of leaving it to the others."""
        if not other_readers:
            return bool(self._waiting)
        return len(self._waiting) >= _BACKLOG and other_readers < self._readers_for_backlog

    def _reset_overdue_timer(self) -> None:
        if self._overdue_timer:
            self._overdue_timer.cancel()
        loop = asyncio.get_running_loop()
        self._overdue_timer = loop.call_at(self._overdue_at, self._start_reader) if self._waiting else None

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
                    if self._is_wanted(other_readers=len(self._readers)):
                        self._start_reader()
                    await self._read_batch(sandbox, batch)
                if not self._is_wanted(other_readers=len(self._readers) - 1):
                    break
        except asyncio.CancelledError:
            sandbox.close()
            raise
        finally:
            del self._readers[sandbox]
        self._reset_overdue_timer()

    async def _let_more_arrive(self) -> None:
        """Yield to the loop a few times. A busy loop fills the batch meanwhile; an idle one costs nothing."""
        self._is_gathering = True
        try:
            for _ in range(_GATHERING_TURNS):
                if len(self._waiting) >= _BACKLOG:
                    return
                await asyncio.sleep(0)
        finally:
            self._is_gathering = False

    def _next_batch(self) -> list[_Try[Job, Result]]:
        taken = [self._waiting.take() for _ in range(min(self._batch_size, len(self._waiting)))]
        usual_bytes = sum(min(each.message.size, _MOST_USUAL_BYTES) for each in taken)
        usual_seconds = _OVERDUE_SECONDS + _OVERDUE_PER_JOB * len(taken) + _OVERDUE_PER_BYTE * usual_bytes
        self._overdue_at = asyncio.get_running_loop().time() + usual_seconds
        self._reset_overdue_timer()
        return [each for each in taken if not each.outcome.cancelled()]

    async def _read_batch(
        self, sandbox: Sandbox[tuple[Job, Depth], Result], batch: list[_Try[Job, Result]]
    ) -> None:
        jobs = [(each.message.job, each.depth) for each in batch]
        try:
            found = await sandbox.run_batch(jobs, batch[0].seconds)
        except Exception as error:  # for example, fork failed
            sandbox.close()
            found = Failure(f"no sandbox could read it: {error}")
        if isinstance(found, Failure) and len(batch) > 1:
            found = _BATCH_FAILED
        for index, each in enumerate(batch):
            if not each.outcome.cancelled():
                each.outcome.set_result(found if isinstance(found, Failure) else found[index])
