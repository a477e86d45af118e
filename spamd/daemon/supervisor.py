"""Opens the sockets, starts the learner and the workers, and replaces any that dies."""

import logging
import multiprocessing
import os
import resource
import signal
import socket
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from msgspec.structs import replace

from spamd.config import Config, endpoints, load
from spamd.config.endpoints import Endpoint
from spamd.daemon import logs, worker
from spamd.daemon.learner import Learner
from spamd.delivery import maildir as local_delivery
from spamd.delivery import tls
from spamd.errors import ConfigError, SpamdError
from spamd.isolation.parallel import die_with_parent
from spamd.pipeline.metrics import Metrics
from spamd.pipeline.shared import SharedModel
from spamd.training.teaching import missing_training

_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGCHLD)
_NEED_RESTART = ("store", "state", "listen", "workers", "metrics", "authserv_id", "log_format")
_MODEL_WAIT = 3.0  # a longer rebuild lets mail pass unscanned
_RESTART_PAUSE = 0.5
_LEARNER = 0
_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, config: Config, path: Path | None) -> None:
        self._config, self._path = config, path
        self._model = SharedModel(config.model.slots)
        self._metrics = Metrics(config.workers + 2, self._model)
        self._listeners: list[worker.Listener] = []
        self._children: dict[int, BaseProcess] = {}

    def run(self) -> None:
        config = self._config
        logs.configure(config.log_format)
        tls.check(config)
        with suppress(ValueError, OSError):  # each session needs up to three descriptors
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        if config.relays and config.maildir:
            local_delivery.prepare(config.maildir)
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        wanted = config.listeners + (
            [endpoints.parse(config.metrics, endpoints.METRICS)] if config.metrics else []
        )
        self._listeners = [_bind(endpoint) for endpoint in wanted]
        self._metrics.use_row(config.workers + 1)
        self._start(_LEARNER)
        deadline = time.monotonic() + _MODEL_WAIT
        while not self._model.ready and time.monotonic() < deadline:
            time.sleep(0.005)
        for number in range(1, config.workers + 1):
            self._start(number)
        self._announce()
        while (received := signal.sigwait(_SIGNALS)) not in (signal.SIGTERM, signal.SIGINT):
            if received == signal.SIGHUP:
                self._reload()
            self._replace_the_dead()
        self._stop()

    def _announce(self) -> None:
        config = self._config
        if self._model.ready:
            counts = self._model.tables.messages.tolist()
            _log.info("model has %d ham and %d spam; %s", *counts, missing_training(*counts) or "trained")
        else:
            _log.warning("the model is being rebuilt; until then mail is unscanned")
        if config.relays and config.deliver is None:
            _log.warning("no next hop is configured: delivering to the local Maildir %s", config.maildir)
        elif config.relays:
            _log.info("delivering to %s", config.deliver)
        _log.info("listening on %s", ", ".join(str(endpoint) for endpoint, _ in self._listeners))
        _notify("READY=1")

    def _start(self, number: int) -> None:
        self._children[number] = multiprocessing.get_context("fork").Process(
            target=self._child, args=(number,)
        )
        self._children[number].start()

    def _child(self, number: int) -> None:
        die_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us as the supervisor's SIGTERM
        self._metrics.use_row(number)
        if number == _LEARNER:
            for _, listening in self._listeners:
                listening.close()
            Learner(self._config, self._model, self._metrics).run(self._reloaded)
        else:
            worker.run(self._config, self._listeners, self._model, self._metrics, self._reloaded)

    def _replace_the_dead(self) -> None:
        for number, child in self._children.items():
            if not child.is_alive():
                role = "the learner" if number == _LEARNER else f"worker {number}"
                _log.error("%s (pid %s) ended with status %s; replacing it", role, child.pid, child.exitcode)
                self._metrics.add("restarts")
                self._start(number)
                time.sleep(_RESTART_PAUSE)

    def _reloaded(self) -> Config:
        """The file as it is now, but for the settings that are fixed while we run."""
        old, new = self._config, load(self._path)
        fixed = {name: getattr(old, name) for name in _NEED_RESTART}
        usable = replace(new, **fixed, model=replace(new.model, slots=old.model.slots))
        if old.deliver and not new.deliver:  # as when the file is read half-written
            raise ConfigError(
                f"{self._path}: deliver is gone; switching to the local Maildir needs a restart"
            )
        tls.check(usable)
        return usable

    def _reload(self) -> None:
        try:
            self._config, written = self._reloaded(), load(self._path)
        except ConfigError as error:
            _log.error("keeping the old configuration: %s", error)
            return
        if waiting := [
            name
            for name in (*_NEED_RESTART, "model")
            if getattr(written, name) != getattr(self._config, name)
        ]:
            _log.warning("changes to %s need a restart", ", ".join(waiting))
        for child in self._children.values():
            if child.pid and child.is_alive():
                os.kill(child.pid, signal.SIGHUP)
        _log.info("configuration reloaded", extra={"details": {"deliver": self._config.deliver}})

    def _stop(self) -> None:
        _notify("STOPPING=1")
        _log.info("draining")
        for endpoint, listening in self._listeners:
            listening.close()
            if endpoint.path:
                Path(endpoint.path).unlink(missing_ok=True)
        for child in self._children.values():
            child.terminate()
        deadline = time.monotonic() + self._config.limits.drain + 5
        for child in self._children.values():
            child.join(max(0, deadline - time.monotonic()))
            child.kill()
        _log.info("stopped")


def _bind(endpoint: Endpoint) -> worker.Listener:
    try:
        if not endpoint.path:
            family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
            listening = socket.create_server(
                (endpoint.host, endpoint.port), family=family, backlog=worker.BACKLOG
            )
            return endpoint._replace(port=listening.getsockname()[1]), listening
        path = Path(endpoint.path)
        with socket.socket(socket.AF_UNIX) as probe:
            if path.is_socket() and probe.connect_ex(endpoint.path):
                path.unlink()  # left by a daemon that was killed
        listening = socket.create_server(endpoint.path, family=socket.AF_UNIX, backlog=worker.BACKLOG)
        path.chmod(0o666)  # as open as loopback; its folder decides who may connect
    except OSError as error:
        raise SpamdError(f"cannot listen on {endpoint}: {error.strerror or error}") from error
    return endpoint, listening


def _notify(state: str) -> None:
    """Tells systemd, if it started us."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier, suppress(OSError):
            notifier.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
