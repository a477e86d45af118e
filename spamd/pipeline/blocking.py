"""The pipeline for callers that wait: the commands, the library, the console and the IMAP sorter."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from spamd.config import Config
from spamd.metrics import Counters
from spamd.model_state import ModelState
from spamd.pipeline.pipeline import Pipeline
from spamd.pipeline.result import ScanResult
from spamd.pipeline.scan import ScanRequest
from spamd.sandbox.parallel import cores, in_order
from spamd.store.writer import JournalWriter


class BlockingPipeline:
    """Any thread may call it. Its event loop has a thread of its own, since the caller's may have a loop."""

    def __init__(
        self,
        config: Config,
        state: ModelState,
        *,
        journal: JournalWriter | None = None,
        counters: Counters | None = None,
    ) -> None:
        self.config, self.state = config, state
        self._new_pipeline = partial(Pipeline, config, state, journal=journal, counters=counters)
        # By process id, since a thread does not survive a fork.
        self._loop_threads = {os.getpid(): _LoopThread(self._new_pipeline())}

    def process(self, request: ScanRequest) -> ScanResult:
        [result] = self._loop_thread().submit([request]).result()
        return result

    def process_batches(self, batches: Iterable[Sequence[ScanRequest]]) -> Iterator[list[ScanResult]]:
        """Yield each batch's results, in order. Few batches are read ahead, so memory stays bounded."""
        return in_order(self._loop_thread().submit, batches, cores())

    def end_sandboxes(self) -> None:
        self._loop_thread().end_sandboxes()

    def close(self) -> None:
        if loop_thread := self._loop_threads.get(os.getpid()):
            loop_thread.close()

    def _loop_thread(self) -> "_LoopThread":
        pid = os.getpid()
        if pid not in self._loop_threads:
            # Threads may race here. All use the first that is stored, and the others end unused.
            self._loop_threads.setdefault(pid, _LoopThread(self._new_pipeline()))
        return self._loop_threads[pid]


class _LoopThread:
    """Runs a pipeline's event loop until it is closed or dropped: the library's users never close it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._loop = pipeline, asyncio.new_event_loop()
        self._thread = threading.Thread(target=_run, args=(self._loop, pipeline), daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self._loop, os.getpid())
        self._stop.atexit = False  # at exit, the sandboxes end themselves

    def submit(self, requests: Sequence[ScanRequest]) -> Future[list[ScanResult]]:
        return asyncio.run_coroutine_threadsafe(_process_all(self._pipeline, requests), self._loop)

    def end_sandboxes(self) -> None:
        asyncio.run_coroutine_threadsafe(self._pipeline.end_sandboxes(), self._loop).result()

    def close(self) -> None:
        self._stop()
        self._thread.join()


async def _process_all(pipeline: Pipeline, requests: Sequence[ScanRequest]) -> list[ScanResult]:
    return await asyncio.gather(*map(pipeline.process, requests))


def _run(loop: asyncio.AbstractEventLoop, pipeline: Pipeline) -> None:
    loop.run_forever()
    loop.run_until_complete(pipeline.close())
    loop.close()


def _stop(loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if owner == os.getpid():  # a forked child must leave its parent's loop alone
        loop.call_soon_threadsafe(loop.stop)
