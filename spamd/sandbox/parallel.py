"""Spreads batches over forked processes, which share the model without copying it.

`multiprocessing` is imported where it is used: a command that judges one message does without it.
"""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any, TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_WORTH_FORKING = 4
_MOST = 16
_work: Callable[[Any], Any]


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, _MOST)


def spread(work: Callable[[Batch], Result], batches: Iterable[Batch], workers: int) -> Iterator[Result]:
    """Yield the results in order. A few batches are done here, since forking would cost more."""
    batches = iter(batches)
    first = list(islice(batches, _WORTH_FORKING if workers > 1 else 0))
    if len(first) < _WORTH_FORKING:
        yield from map(work, chain(first, batches))
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(workers, get_context("fork"), _start, (work,)) as pool:
        yield from in_order(lambda batch: pool.submit(_run, batch), chain(first, batches), workers)


def in_order(
    submit: Callable[[Batch], Future[Result]], batches: Iterable[Batch], workers: int
) -> Iterator[Result]:
    """Submit each batch, and yield the results in order. Few are read ahead, so memory stays bounded."""
    pending: deque[Future[Result]] = deque()
    for batch in batches:
        pending.append(submit(batch))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def die_with_parent() -> None:
    """Exit when the parent does, so that no orphan keeps its sockets and locks after kill -9."""
    from multiprocessing import parent_process
    from multiprocessing.connection import wait

    def watch() -> None:
        if parent := parent_process():
            wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()


def _run(batch: Any) -> Any:
    return _work(batch)
