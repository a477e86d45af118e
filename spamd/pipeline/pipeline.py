"""Takes a message with its envelope, and gives each recipient's decision, whatever the message holds."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from spamd.config import Config
from spamd.model.tables import Tables
from spamd.pipeline import scanning
from spamd.pipeline.judge import Judge
from spamd.pipeline.readers import Read, Readers
from spamd.pipeline.scanning import Request, Scan
from spamd.policy.deciding import unscanned


class Pipeline:
    def __init__(self, config: Config, tables: Tables) -> None:
        self.config, self.tables = config, tables
        self._readers = Readers(partial(scanning.scan, Judge(config, tables)))

    def scan(self, request: Request) -> Scan:
        return self._settled(request, self._readers.read([request])[0])

    def scan_batches(self, batches: Iterable[Sequence[Request]], workers: int) -> Iterator[list[Scan]]:
        for batch in self._readers.spread(batches, workers):
            yield [self._settled(request, read) for request, read in batch]

    def _settled(self, request: Request, read: Read[Scan]) -> Scan:
        scan = read.result or Scan([unscanned(self.config)] * len(request.envelope.recipients))
        return scan._replace(trouble=read.overrun) if read.overrun else scan
