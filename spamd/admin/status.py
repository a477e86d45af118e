"""The daemon's health, and the state of learning: how much was taught, and how the sources are doing."""

import http.client
import os
import socket
import time
from contextlib import closing, suppress
from typing import NamedTuple

from spamd import health
from spamd.config import Config, endpoints
from spamd.config.endpoints import Endpoint
from spamd.mailboxes.sources import followed_sources
from spamd.store.folders import SourceHealth, Unlearned
from spamd.store.ledger import RECENT_SECONDS, Selection
from spamd.store.store import Store, existing_store, snapshot_of
from spamd.training.follower import describe_damage

_TIMEOUT = 10
_MAX_HEALTH_BYTES = 64 * 1024


def daemon_conditions(config: Config) -> list[health.Condition] | None:
    """Return the running daemon's conditions, or None if it cannot be reached."""
    found = health.of_running_daemon(config.state_stem)
    if found is None and config.metrics:  # this user may be unable to read the daemon's folder
        with suppress(OSError, http.client.HTTPException):
            return _ask_for_health(endpoints.parse(config.metrics, endpoints.METRICS))
    return found


def not_running(config: Config) -> health.Condition:
    """Return the condition that the daemon does not run. Before its first start, that is no fault."""
    has_run = os.path.exists(health.board_path(config.state_stem))
    remedy = "start it with 'systemctl start spamd-filter', or 'spamd serve'"
    return health.Condition("daemon", "fault" if has_run else "warning", "the daemon does not answer", remedy)


def _ask_for_health(endpoint: Endpoint) -> list[health.Condition]:
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = connect(endpoint)
        connection.request("GET", "/health")
        return health.from_text(connection.getresponse().read(_MAX_HEALTH_BYTES).decode(errors="replace"))


def connect(endpoint: Endpoint) -> socket.socket:
    if not endpoint.path:
        return socket.create_connection((endpoint.host_to_connect_to, endpoint.port), _TIMEOUT)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_TIMEOUT)
        connection.connect(endpoint.path)
    except OSError:
        connection.close()
        raise
    return connection


class Status(NamedTuple):
    ham: int
    spam: int
    corrected: tuple[int, int]  # recent corrections, to ham and to spam
    sources: list[SourceHealth]  # an error has a line for each problem
    set_aside: list[Unlearned]  # messages that could not be learned, latest first


def read_status(config: Config) -> Status:
    with existing_store(config) as store:
        ham, spam = store.ledger.counts()
        corrected = store.ledger.corrections_since(time.time() - RECENT_SECONDS)
        health = store.source_health.all()
        set_aside = _damaged_lessons(store, config) + store.set_aside.latest()
    names = [source.name for source in followed_sources(config)]
    names += [f"sort: {source.imap}" for source in config.learn.sources if source.sort]
    return Status(ham, spam, corrected, [health.get(name, SourceHealth(name)) for name in names], set_aside)


def _damaged_lessons(store: Store, config: Config) -> list[Unlearned]:
    progress = snapshot_of(config).progress()
    identities = store.ledger.identities_of(progress.damaged if progress else ())
    return [
        Unlearned(event.source, event.owner, "; ".join(describe_damage([event.message])), event.time)
        for event in store.ledger.standing_lessons(Selection(list(identities.values())))
    ]
