"""What the front ends in one worker share."""

import asyncio
import ssl

from spamd.config import Config
from spamd.delivery import tls
from spamd.delivery.replies import Reply
from spamd.delivery.route import Route
from spamd.pipeline.counters import Counters
from spamd.pipeline.knowledge import Knowledge
from spamd.pipeline.live import LivePipeline
from spamd.pipeline.records import Records
from spamd.protocols.admission import Admission


class Service:
    def __init__(self, config: Config, knowledge: Knowledge, counters: Counters) -> None:
        self.admission = Admission(counters)
        self.deliveries: set[asyncio.Task[list[Reply]]] = set()
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._knowledge, self._counters = knowledge, counters
        self.records = Records(config)
        self._take_up(config)

    async def configure(self, config: Config) -> None:
        """Raises ConfigError, and changes nothing, if a certificate or password cannot be read."""
        earlier = self.pipeline
        self._take_up(config)
        await earlier.close()

    def warnings(self) -> list[str]:
        return [*self.records.warnings(), *self.pipeline.warnings()]

    async def close(self) -> None:
        await self.pipeline.close()
        self.records.close()

    def _take_up(self, config: Config) -> None:
        route = Route(config, self._counters)
        tls.load_certificate(self.server_tls, config)
        self.pipeline = LivePipeline(config, self._knowledge, self._counters, self.records)
        self.config, self.route = config, route
        self.records.configure(config)
