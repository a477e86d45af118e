"""Where mail goes under one configuration, and connections to it."""

import logging
import socket

from spamd.config import Config
from spamd.delivery import tls
from spamd.delivery.maildir import LocalMaildir
from spamd.delivery.next_hop import Destination, NextHop, NextHopError, Spares
from spamd.pipeline.counters import Counters
from spamd.text import header_safe

_log = logging.getLogger(__name__)


class Route:
    def __init__(self, config: Config, counters: Counters | None = None) -> None:
        """Raises ConfigError if a certificate or password cannot be read."""
        self.config = config
        self.endpoint = config.destination
        self.hostname = config.hostname or header_safe(socket.gethostname())
        self.spares = Spares()
        self._security, self._counters = tls.check(config), counters

    async def connect(self) -> Destination:
        if self.endpoint:
            spare = self.spares.take()
            return spare or await NextHop.connect(self.endpoint, self.config, self._security, self.hostname)
        if self.config.maildir is None:
            raise NextHopError("there is nowhere to deliver")
        return LocalMaildir(self.config.maildir)

    def report(self, error: NextHopError) -> None:
        _log.warning("next hop failed: %s", error)
        if self._counters:
            self._counters.add("next_hop_errors")
