"""Ports, patience and programs."""

import itertools
import os
import shutil
import socket
import time

from tests.support.skips import missing

# Below the kernel's own range, and a block for each process, so that nobody takes a port between
# our choosing it and a server binding it.
_PORTS = itertools.cycle(range(11000 + os.getpid() % 42 * 500, 11500 + os.getpid() % 42 * 500))
_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


def free_port():
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    return None


def eventually(condition, seconds=30, describe=str):
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain\n{describe()}"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.15)  # asking takes the processor from those that we wait for
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name, *, as_root=False, folder=None):
    if as_root and os.geteuid():
        missing("root")
    return shutil.which(name, path=folder or _PATH) or missing(name)
