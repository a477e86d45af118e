"""The sockets that the supervisor opens, and its children share."""

import socket
from pathlib import Path
from typing import NamedTuple

from spamd.config.endpoints import Endpoint
from spamd.errors import SpamdError

BACKLOG = 1024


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
