"""Scores messages without stalling the event loop.

Small ones are scored on the loop, and those that arrive together as one batch, which halves the cost
of each. Large ones go to a thread.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from spamd.mail.extract import Extract, extract
from spamd.mail.message import parse
from spamd.screening import Screener
from spamd.server.shared import SharedModel
from spamd.server.spool import Spool
from spamd.verdict import Verdict

Job = tuple[Extract, Sequence[str]]

_SMALL_BYTES = 32 * 1024
_FEW_RECIPIENTS = 10
_THREADS = 2


class Scanner:
    def __init__(self, model: SharedModel, screener: Screener) -> None:
        self._model, self.screener = model, screener
        self._batch: dict[asyncio.Future[list[Verdict]], Job] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "scan")
        self._turn = asyncio.Semaphore(_THREADS)  # so that waiting messages stay in their spools

    async def scan(self, spool: Spool, recipients: Sequence[str], seconds: float) -> list[Verdict]:
        loop = asyncio.get_running_loop()
        if spool.size > _SMALL_BYTES or len(recipients) > _FEW_RECIPIENTS:
            async with asyncio.timeout(seconds), self._turn:
                return await loop.run_in_executor(self._threads, self._score_one, spool.head(), recipients)
        job, result = (extract(parse(spool.head())), recipients), loop.create_future()
        if not self._batch:
            loop.call_soon(self._score_batch)
        self._batch[result] = job
        verdicts: list[Verdict] = await result
        return verdicts

    def _score(self, jobs: Sequence[Job]) -> list[list[Verdict]]:
        return self._model.read(lambda: self.screener.screen(jobs))

    def _score_one(self, raw: bytes, recipients: Sequence[str]) -> list[Verdict]:
        return self._score([(extract(parse(raw)), recipients)])[0]

    def _score_batch(self) -> None:
        batch, self._batch = {result: job for result, job in self._batch.items() if not result.done()}, {}
        try:
            for result, verdicts in zip(batch, self._score(list(batch.values())), strict=True):
                result.set_result(verdicts)
        except Exception as error:
            for result in batch:
                result.set_exception(error)
