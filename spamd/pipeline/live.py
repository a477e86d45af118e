"""The pipeline in the daemon: a deadline around it, and a record of every message that takes it."""

import asyncio
import logging
import time

from spamd.config import Config
from spamd.pipeline.counters import Counters
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.knowledge import Knowledge
from spamd.pipeline.lanes import Lanes
from spamd.pipeline.passage import Passage
from spamd.pipeline.pipeline import Pipeline
from spamd.pipeline.readers import READ_SECONDS, Read
from spamd.pipeline.scanning import Request, Scan
from spamd.pipeline.spool import Spool
from spamd.policy import deciding

_TRIES_IN_DEADLINE = 4  # so that there is time to read less of a message that overran
_log = logging.getLogger(__name__)


class LivePipeline:
    def __init__(self, config: Config, knowledge: Knowledge, counters: Counters) -> None:
        self._config, self._counters = config, counters
        self._pipeline = Pipeline(config, knowledge)
        slow_seconds = min(READ_SECONDS, config.limits.scan / _TRIES_IN_DEADLINE)
        self._lanes = Lanes(self._pipeline.readers, slow_seconds)

    async def handle(self, envelope: Envelope, spool: Spool) -> Passage:
        """Never raises: whatever goes wrong makes the message `unscanned`."""
        started = time.monotonic()
        if envelope.is_own:
            scan = Scan([deciding.OWN_MAIL] * len(envelope.recipients))
            return Passage(self._config, envelope, spool.size, scan, started)
        request = Request(envelope, spool.contents())
        scan = self._pipeline.settled(request, await self._read(request))
        if scan.trouble:
            details = {"id": envelope.id, "from": envelope.sender, "size": spool.size, "cause": scan.trouble}
            _log.warning("message not read whole", extra={"details": details})
        passage = Passage(self._config, envelope, spool.size, scan, started)
        labels = {outcome.decision.verdict.label for outcome in passage.outcomes}
        self._counters.scanned(labels, time.monotonic() - started)
        return passage

    def turn_away(self, envelope: Envelope, size: int, reply: object) -> None:
        """Records a message that the front end cannot take, such as one that is too large."""
        Passage(self._config, envelope, size, Scan([]), time.monotonic()).record(None, reply)

    async def _read(self, request: Request) -> Read[Scan]:
        if not self._pipeline.knowledge.ready:
            return Read(None, "the model is being rebuilt")
        try:
            async with asyncio.timeout(self._config.limits.scan):
                return await self._lanes.read(request)
        except TimeoutError:
            return Read(None, f"past the deadline of {self._config.limits.scan:g} s")
        except Exception as error:
            _log.exception("scanning failed")
            return Read(None, str(error))
