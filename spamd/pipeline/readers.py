"""Every message is read here: in a sandbox, and less of it each time that reading overruns."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, Self, TypeVar

from spamd.isolation.parallel import in_threads
from spamd.isolation.sandbox import Failure, Sandbox
from spamd.mail.extract import Depth

Job = TypeVar("Job")
Result = TypeVar("Result")
Work = Callable[[Iterable[tuple[Job, Depth]]], list[Result]]

# Of processor time, for one try. The costliest ordinary mail needs a small part of it.
READ_SECONDS = 2.0


class Read(NamedTuple, Generic[Result]):
    result: Result | None  # None if no try succeeded
    overrun: str | None = None  # why the whole message could not be read


class Readers(Generic[Job, Result]):
    """Runs `work` on messages. Each thread that calls has a sandbox of its own.

    `work` takes pairs of a job and how much of its message to read, and gives a result for each.
    `depths` are tried in turn.
    """

    def __init__(self, work: Work[Job, Result], depths: Sequence[Depth] = tuple(Depth)) -> None:
        self._work, self._depths = work, depths
        self._sandboxes: dict[int, Sandbox[tuple[Job, Depth], Result]] = {}

    def read(self, jobs: Sequence[Job], seconds: float = READ_SECONDS) -> list[Read[Result]]:
        first_tries = self._sandbox().run([(job, self._depths[0]) for job in jobs], seconds)
        return [
            self.read_less(job, found.cause, seconds) if isinstance(found, Failure) else Read(found)
            for job, found in zip(jobs, first_tries, strict=True)
        ]

    def read_less(self, job: Job, overrun: str, seconds: float) -> Read[Result]:
        for depth in self._depths[1:]:
            [found] = self._sandbox().run([(job, depth)], seconds)
            if not isinstance(found, Failure):
                return Read(found, f"{overrun}; scored on its {depth}")
        return Read(None, overrun)

    def spread(
        self, batches: Iterable[Sequence[Job]], workers: int
    ) -> Iterator[list[tuple[Job, Read[Result]]]]:
        """Each batch's jobs with their results, in order. Few are read ahead, so memory stays bounded."""

        def read_batch(batch: Sequence[Job]) -> list[tuple[Job, Read[Result]]]:
            return list(zip(batch, self.read(batch), strict=True))

        return in_threads(read_batch, batches, workers)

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
