"""Opens the sockets, starts the learner, the workers and the web processes, and replaces any that dies."""

import logging
import multiprocessing
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

from msgspec.structs import replace

from spamd import health
from spamd.config import Config, endpoints, load, tls
from spamd.config.coercion import SettingError
from spamd.config.validation import problems
from spamd.daemon import learner, logs, worker
from spamd.daemon.context import Context, Listener, bind, report_refused_reload
from spamd.delivery import maildir
from spamd.errors import ConfigError
from spamd.evidence import features
from spamd.mail import extract
from spamd.metrics import Monitor
from spamd.protocols.server import is_allowed
from spamd.sandbox.allocator import use_one_arena
from spamd.sandbox.parallel import die_with_parent
from spamd.sandbox.process import Failure, Sandbox
from spamd.store import files
from spamd.store.store import keep_to_one_store
from spamd.training.teaching import missing_training

_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGCHLD)
_MODEL_WAIT = 3.0  # a longer rebuild lets mail pass unscanned
_RESTART_PAUSE = 0.5
# The time for a reload, during which no dead child is replaced. PyYAML is slow, so a long file gets more.
_LOAD_SECONDS, _LOAD_BYTES_PER_SECOND = 4, 20_000
_EXIT_SECONDS = 5  # after the drain
_SHORT_LIFE_SECONDS, _SHORT_LIVES_FOR_FAULT = 120, 3
_CONSOLE_NICENESS = 5
_OTHER_PROCESSES = 4  # ourselves, the learner, the web process and the console

_NEED_RESTART = ("store", "state", "listen", "workers", "metrics", "console", "authserv_id", "log_format")
_log = logging.getLogger(__name__)


@dataclass
class _Child:
    name: str
    run: Callable[[Context, Sequence[Listener]], None]
    listeners: Sequence[Listener]
    row: int  # of the counters; ours is 0
    process: BaseProcess | None = None
    started: float = 0
    short_lives: int = 0  # in a row

    def report_death(self) -> None:
        """Raise a fault if it keeps dying. That ends once it has lived twice as long as the last time."""
        lived = time.monotonic() - self.started
        self.short_lives = self.short_lives + 1 if lived < _SHORT_LIFE_SECONDS else 0
        if self.short_lives >= _SHORT_LIVES_FOR_FAULT:
            seconds = 2 * (lived + _EXIT_SECONDS)
            health.fault(self.name, f"{self.name} keeps dying", "the log says why", seconds=seconds)


class Supervisor:
    def __init__(self, config: Config, path: Path | None, *, dry_run: bool = False) -> None:
        self._context = Context(config, path, config.workers + _OTHER_PROCESSES, dry_run=dry_run)
        self._listeners: list[Listener] = []
        self._children: list[_Child] = []

    def run(self) -> None:
        config = self._context.config.get()
        logs.configure(config.log_format)
        _prepare(config)
        tls.console_tls(config)
        with suppress(ValueError, OSError):  # each session needs up to three descriptors
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        keep_to_one_store(config)
        try:
            self._start_children(config)
            self._announce(config)
            while (received := signal.sigwait(_SIGNALS)) not in (signal.SIGTERM, signal.SIGINT):
                if received == signal.SIGHUP:
                    self._reload()
                self._restart_dead_children()
        finally:  # or Python would wait for the children at exit, for ever and with SIGTERM blocked
            self._stop()

    def _start_children(self, config: Config) -> None:
        for_mail = [bind(endpoint) for endpoint in config.listeners]
        for_web = [bind(endpoints.parse(config.metrics, endpoints.METRICS))] if config.metrics else []
        for_console = [bind(config.console.endpoint)] if config.console else []
        self._listeners = for_mail + for_web + for_console
        self._share_health(config)
        # Before any fork, so that no sandbox loads these again, or is forked while a thread is loading them.
        features.preload()
        extract.preload()
        self._add("the learner", learner.run, [])
        deadline = time.monotonic() + _MODEL_WAIT
        while not self._is_learner_ready() and time.monotonic() < deadline:
            time.sleep(0.005)
        if for_web:
            self._add("the web process", _run_metrics, for_web)
        if for_console:
            self._add("the console", _run_console, for_console)
        for number in range(config.workers if for_mail else 0):
            self._add(f"worker {number + 1}", worker.run, for_mail)

    def _share_health(self, config: Config) -> None:
        path = health.board_path(config.state_stem)
        try:
            files.make_folder(path.parent)
            with files.replacing(path) as file:
                self._context.health.copy_to(file.fileno())
        except OSError as error:
            _log.warning("commands cannot see the daemon's health: %s: %s", path, error.strerror)
        self._context.health.use_row(0)

    def _is_learner_ready(self) -> bool:
        """Return whether there is a model, and the learner's first step has loaded the rules too."""
        has_stepped = self._context.counters.total("learner_heartbeat_timestamp_seconds") > 0
        return has_stepped and self._context.state.ready

    def _announce(self, config: Config) -> None:
        if self._context.state.ready:
            counts = self._context.state.read(lambda tables: tables.messages.tolist())
            _log.info("model has %d ham and %d spam; %s", *counts, missing_training(*counts) or "trained")
        else:
            _log.warning("the model is being rebuilt; until then mail is unscanned")
        if config.relays and config.deliver is None:
            _log.warning("no next hop is configured: delivering to the local Maildir %s", config.maildir)
        elif config.relays:
            _log.info("delivering to %s", config.deliver)
        if config.console:
            _log.info("the console is at %s/", config.console.url)
        addresses = ", ".join(str(listener.endpoint) for listener in self._listeners)
        _log.info("listening on %s", addresses or "nothing")
        _notify("READY=1")

    def _add(
        self, name: str, run: Callable[[Context, Sequence[Listener]], None], listeners: Sequence[Listener]
    ) -> None:
        self._children.append(_Child(name, run, listeners, row=len(self._children) + 1))
        self._start(self._children[-1])

    def _start(self, child: _Child) -> None:
        child.process = multiprocessing.get_context("fork").Process(target=self._run_in_child, args=(child,))
        child.process.start()
        child.started = time.monotonic()

    def _run_in_child(self, child: _Child) -> None:
        if child.run is learner.run:
            use_one_arena()  # here, because the next line starts a thread
        die_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us as the supervisor's SIGTERM
        for listener in self._listeners:
            if listener not in child.listeners:
                listener.socket.close()
        self._context.counters.use_row(child.row)
        self._context.health.use_row(child.row)
        child.run(self._context, child.listeners)

    def _restart_dead_children(self) -> None:
        for child in self._children:
            if (process := child.process) and not process.is_alive():
                _log.error(
                    "%s (pid %s) ended with status %s; replacing it",
                    child.name,
                    process.pid,
                    process.exitcode,
                )
                self._context.counters.add("restarts")
                child.report_death()
                self._start(child)
                time.sleep(_RESTART_PAUSE)

    def _living(self) -> list[BaseProcess]:
        return [child.process for child in self._children if child.process and child.process.is_alive()]

    def _reload(self) -> None:
        try:
            config, waiting = reloaded(self._context.config.get(), self._context.config_path)
        except (ConfigError, OSError) as error:
            report_refused_reload(error)
            return
        health.clear("reload")
        if waiting:
            problem = f"changes to {', '.join(waiting)} need a restart"
            _log.warning("%s", problem)
            health.warn("reload", problem, "systemctl restart spamd-filter")
        self._context.config.set(config)
        for process in self._living():
            if process.pid:
                os.kill(process.pid, signal.SIGHUP)
        _log.info("configuration reloaded", extra={"details": {"deliver": config.deliver}})

    def _stop(self) -> None:
        _notify("STOPPING=1")
        _log.info("draining")
        for listener in self._listeners:
            listener.remove()
        processes = self._living()
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._context.config.get().limits.drain + _EXIT_SECONDS
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
        _log.info("stopped")


# Metrics and the console are separate processes, so that a slow page delays neither mail nor /health.
# Each imports the web framework itself, so that no other process loads it.


def _run_metrics(context: Context, listeners: Sequence[Listener]) -> None:
    from spamd.daemon.web_server import metrics_app, serve

    app = metrics_app(Monitor(context.counters, context.state), context.health)
    serve(app, listeners, admits=lambda peer: is_allowed(peer, context.config.get()))


def _run_console(context: Context, listeners: Sequence[Listener]) -> None:
    from spamd.console.app import console_app
    from spamd.console.current import Daemon
    from spamd.daemon.web_server import serve

    os.nice(_CONSOLE_NICENESS)
    daemon = Daemon(
        config=context.config.get,
        config_path=context.config_path,
        state=context.state,
        conditions=context.health.conditions,
        reload=partial(os.kill, os.getppid(), signal.SIGHUP),
    )
    serve(console_app(daemon), listeners, tls=tls.console_tls(context.config.get()))


def _notify(state: str) -> None:
    """Send the state to systemd, if it started us."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier, suppress(OSError):
            notifier.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _prepare(config: Config) -> None:
    """Read or make the files that every session needs. Raises ConfigError."""
    tls.check(config)
    if config.relays and config.maildir:
        try:
            maildir.prepare(config.maildir)
        except OSError as error:
            raise ConfigError(f"deliver: cannot make {config.maildir}: {error.strerror}") from error


def reloaded(running: Config, path: Path | None) -> tuple[Config, list[str]]:
    """Return the file's settings that can be used now, and those that need a restart. Raises ConfigError.

    The files are read in a sandbox, so that nothing in them can crash the supervisor or keep it waiting.
    """

    def load_each(paths: Iterable[Path | None]) -> list[tuple[Config, list[str]] | Failure]:
        try:
            return [_load_beside(running, each) for each in paths]
        except ConfigError as error:
            return [Failure(str(error))]

    size = path.stat().st_size if path and path.is_file() else 0
    seconds = _LOAD_SECONDS + size // _LOAD_BYTES_PER_SECOND
    with closing(Sandbox(load_each, seconds)) as sandbox:
        [found] = sandbox.run([path], seconds)
    if isinstance(found, Failure):
        raise ConfigError(found.cause if found.cause.startswith(str(path)) else f"{path}: {found.cause}")
    return found


def _load_beside(running: Config, path: Path | None) -> tuple[Config, list[str]]:
    written = load(path)
    if running.deliver and not written.deliver:  # as when the file is read half-written
        raise ConfigError(f"{path}: deliver is gone; switching to the local Maildir needs a restart")
    fixed = {name: getattr(running, name) for name in _NEED_RESTART}
    if running.console and written.console:
        fixed["console"] = replace(running.console, users=written.console.users)
    usable = replace(written, **fixed, model=replace(written.model, slots=running.model.slots))
    for key, problem in problems(usable):
        raise ConfigError(f"{SettingError(key, problem)} (with the settings that only a restart changes)")
    _prepare(usable)
    waiting = [name for name in (*_NEED_RESTART, "model") if getattr(written, name) != getattr(usable, name)]
    return usable, waiting
