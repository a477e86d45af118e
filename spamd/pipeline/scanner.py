"""Scores messages without stalling the event loop.

Small ones are scored on the loop, and those that arrive together as one batch, which halves the cost
of each. Large ones go to a thread.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from spamd.mail.extract import extract
from spamd.mail.message import parse
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.judge import Case, Judge
from spamd.pipeline.shared import ModelUnavailableError, SharedModel
from spamd.pipeline.spool import Spool
from spamd.policy.verdict import Verdict

Job = tuple[bytes, Sequence[str]]

_SMALL_BYTES = 64 * 1024
_FEW_RECIPIENTS = 10
_THREADS = 2
_BATCH = 12
_QUIET_TURNS = 6


class Scanner:
    def __init__(self, model: SharedModel, screener: Judge) -> None:
        self._model, self.screener = model, screener
        self._batch: dict[asyncio.Future[list[Verdict]], Job] = {}
        self._quiet_turns = 0
        self._threads = ThreadPoolExecutor(_THREADS, "scan")
        self._turn = asyncio.Semaphore(_THREADS)  # so that waiting messages stay in their spools

    async def scan(self, spool: Spool, recipients: Sequence[str], seconds: float) -> list[Verdict]:
        loop = asyncio.get_running_loop()
        if spool.size > _SMALL_BYTES or len(recipients) > _FEW_RECIPIENTS:
            async with asyncio.timeout(seconds), self._turn:
                return (await loop.run_in_executor(self._threads, self._score, [(spool.head(), recipients)]))[
                    0
                ]
        result: asyncio.Future[list[Verdict]] = loop.create_future()
        if not self._batch:
            loop.call_soon(self._linger)
        self._batch[result], self._quiet_turns = (spool.head(), recipients), 0
        return await result

    def _linger(self) -> None:
        """Waits while others keep coming. An idle loop spends these turns in microseconds."""
        self._quiet_turns += 1
        if self._quiet_turns < _QUIET_TURNS and len(self._batch) < _BATCH:
            asyncio.get_running_loop().call_soon(self._linger)
            return
        batch, self._batch = self._batch, {}
        self._settle({result: job for result, job in batch.items() if not result.done()})

    def _settle(self, batch: dict[asyncio.Future[list[Verdict]], Job]) -> None:
        try:
            for result, verdicts in zip(batch, self._score(list(batch.values())), strict=True):
                result.set_result(verdicts)
        except Exception as error:
            for result, job in batch.items():
                if len(batch) > 1 and not isinstance(error, ModelUnavailableError):
                    self._settle({result: job})  # one bad message must not fail the others
                else:
                    result.set_exception(error)

    def _score(self, jobs: Sequence[Job]) -> list[list[Verdict]]:
        cases = [Case(Envelope("daemon", recipients), extract(parse(raw))) for raw, recipients in jobs]
        judgements = self._model.read(lambda: self.screener.judge(cases))
        return [[decision.verdict for decision in found.decisions] for found in judgements]
