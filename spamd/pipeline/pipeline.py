"""Takes a message with its envelope, and gives each recipient's decision, whatever the message holds."""

from collections.abc import Iterable, Iterator, Sequence

from spamd.config import Config
from spamd.model.tables import Tables
from spamd.pipeline.knowledge import FixedKnowledge, Knowledge
from spamd.pipeline.readers import Read, Readers
from spamd.pipeline.scanning import Request, Scan, Scanner
from spamd.policy import deciding


class Pipeline:
    """For callers that can wait. The daemon's workers drive the same steps through `LivePipeline`."""

    def __init__(self, config: Config, knowledge: Knowledge | Tables) -> None:
        self.config = config
        self.knowledge = FixedKnowledge(knowledge) if isinstance(knowledge, Tables) else knowledge
        self.readers = Readers(Scanner(config, self.knowledge).scan)

    @property
    def tables(self) -> Tables:
        return self.knowledge.tables

    def scan(self, request: Request) -> Scan:
        return self.settled(request, self.readers.read([request])[0])

    def scan_batches(self, batches: Iterable[Sequence[Request]], workers: int) -> Iterator[list[Scan]]:
        for batch in self.readers.spread(batches, workers):
            yield [self.settled(request, read) for request, read in batch]

    def settled(self, request: Request, read: Read[Scan]) -> Scan:
        """A message that could not be read at all is `unscanned`."""
        scan = read.result or Scan([deciding.unscanned(self.config)] * len(request.envelope.recipients))
        return scan._replace(trouble=read.overrun) if read.overrun else scan

    def close(self) -> None:
        self.readers.close()
