"""All that the daemon's processes have in common. The supervisor makes it before it forks them.

| What       | Written by            | Read by           |
| config     | the supervisor        | every child       |
| knowledge  | the learner           | workers, console  |
| counters   | each process, its row | the web processes |
"""

from pathlib import Path

from spamd.config import Config
from spamd.isolation.shared import SharedValue
from spamd.pipeline.counters import Counters
from spamd.pipeline.knowledge import SharedKnowledge

_CONFIG_BYTES = 64 * 1024 * 1024


class Context:
    def __init__(
        self, config: Config, config_path: Path | None, processes: int, *, dry_run: bool = False
    ) -> None:
        self.config_path = config_path
        self.dry_run = dry_run  # sources with `sort` move nothing
        # Only the supervisor reads the file. It sends each child SIGHUP once it has put a new one here.
        self.config = SharedValue(config, _CONFIG_BYTES)
        self.knowledge = SharedKnowledge(config.model.slots)
        self.counters = Counters(processes)
