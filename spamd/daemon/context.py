"""All that the daemon's processes share: memory and sockets. The supervisor makes it before it forks.

| What       | Written by            | Read by           |
| config     | the supervisor        | every child       |
| state      | the learner           | workers, console  |
| counters   | each process, its row | the web processes |
| health     | each process, its row | those, commands   |
"""

import logging
import socket
from pathlib import Path
from typing import NamedTuple

from spamd import health
from spamd.config import Config
from spamd.config.endpoints import Endpoint
from spamd.errors import SpamdError
from spamd.metrics import Counters
from spamd.model_state import SharedModelState
from spamd.sandbox.shared_memory import SharedValue

_CONFIG_BYTES = 64 * 1024 * 1024

BACKLOG = 1024

_log = logging.getLogger(__name__)


class Context:
    def __init__(
        self, config: Config, config_path: Path | None, processes: int, *, dry_run: bool = False
    ) -> None:
        self.config_path = config_path
        self.dry_run = dry_run  # sources with `sort` and the second look move nothing
        # Only the supervisor reads the file. It sends each child SIGHUP once it has put a new one here.
        self.config = SharedValue(config, _CONFIG_BYTES)
        self.state = SharedModelState(config.model.slots)
        self.counters = Counters(processes)
        self.health = health.Board(processes)


def report_refused_reload(error: Exception) -> None:
    _log.error("keeping the old configuration: %s", error)
    # The error may quote the file, so it is kept out of the problem, which /health shows without a login.
    problem = "a reload was refused, so the old configuration is in force"
    health.warn("reload", problem, f"mend this, and reload again: {error}")


class Listener(NamedTuple):
    endpoint: Endpoint  # with the port that the kernel chose, if it was asked to
    socket: socket.socket

    def remove(self) -> None:
        self.socket.close()
        if self.endpoint.path:
            Path(self.endpoint.path).unlink(missing_ok=True)


def bind(endpoint: Endpoint) -> Listener:
    try:
        return _bind_path(endpoint) if endpoint.path else _bind_port(endpoint)
    except OSError as error:
        raise SpamdError(f"cannot listen on {endpoint}: {error.strerror or error}") from error


def _bind_port(endpoint: Endpoint) -> Listener:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    listening = socket.create_server((endpoint.host, endpoint.port), family=family, backlog=BACKLOG)
    return Listener(endpoint._replace(port=listening.getsockname()[1]), listening)


def _bind_path(endpoint: Endpoint) -> Listener:
    path = Path(endpoint.path)
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(endpoint.path):
            path.unlink()  # left by a daemon that was killed
    listening = socket.create_server(endpoint.path, family=socket.AF_UNIX, backlog=BACKLOG)
    path.chmod(0o666)  # as open as loopback; its folder decides who may connect
    return Listener(endpoint, listening)
