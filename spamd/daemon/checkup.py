"""Tries everything that the daemon will need, and says how to mend what fails. Sends no mail."""

import asyncio
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spamd.config import Config, load
from spamd.config.loading import locate
from spamd.delivery import tls
from spamd.delivery.next_hop import NextHop, NextHopError
from spamd.errors import SpamdError
from spamd.mailboxes.sources import Feed, feeds
from spamd.store.opening import existing_store
from spamd.text import header_safe
from spamd.training.teaching import missing_training, what_would_go

OK, WARN, FAIL = "ok", "warn", "FAIL"

_PATIENCE = 10


class Finding(NamedTuple):
    level: str
    subject: str
    text: str
    remedy: str = ""


def examine(config_file: str | None) -> Iterator[Finding]:
    try:
        config = load(config_file)
        security = tls.check(config)
    except SpamdError as error:
        yield Finding(FAIL, "config", str(error), "mend that, or start anew with 'spamd init'")
        return
    yield Finding(OK, "config", str(locate(config_file) or "none found; using the defaults"))
    yield from _permissions(config)
    yield from _store(config)
    if config.relays:
        yield _next_hop(config, security)
    for feed in feeds(config):
        yield from _sources(feed)
    if not config.learn.sources:
        yield Finding(
            WARN,
            "sources",
            "none is configured",
            "point learn.sources at your mail store; see docs/learning.md",
        )


def _permissions(config: Config) -> Iterator[Finding]:
    stem = config.state_stem
    folder = next(parent for parent in stem.parents if os.path.exists(parent))
    if not os.access(folder, os.W_OK | os.X_OK):
        yield Finding(
            FAIL,
            "permissions",
            f"cannot write to {folder}",
            "run as the daemon's user, or chown that folder to it",
        )
        return
    exposed = [path for path in stem.parent.glob(f"{stem.name}*") if path.stat().st_mode & 0o007]
    for path in exposed:
        yield Finding(WARN, "permissions", f"others can read {path}, which holds mail", f"chmod 600 {path}")
    if not exposed:
        yield Finding(
            OK,
            "permissions",
            f"{folder} is writable" + " (as root; the daemon's user may differ)" * (os.geteuid() == 0),
        )


def _store(config: Config) -> Iterator[Finding]:
    try:
        with existing_store(config) as store:
            store.ledger.check_writable()
            store.database.verify()
            (ham, spam), (surplus, words) = store.ledger.counts(), what_would_go(store, config)
    except (SpamdError, OSError) as error:
        yield Finding(
            FAIL,
            "store",
            str(error),
            "check its owner and the free space; if it is damaged, move it away and 'spamd import' a backup",
        )
        return
    if missing := missing_training(ham, spam):
        yield Finding(WARN, "training", missing, "spamd train --ham PATH --spam PATH")
    else:
        yield Finding(OK, "training", f"{ham} ham and {spam} spam")
    if surplus:
        yield Finding(WARN, "store", f"will drop {words}", "raise those settings to keep them")


def _next_hop(config: Config, security: tls.Security) -> Finding:
    if not (endpoint := config.destination):
        if config.deliver:
            return Finding(OK, "next hop", f"the Maildir {config.maildir}")
        return Finding(
            WARN,
            "next hop",
            f"none; mail goes to {config.maildir}",
            "behind an MTA, set deliver: smtp://127.0.0.1:10026",
        )

    async def greet() -> None:
        hostname = config.hostname or header_safe(socket.gethostname())
        (await asyncio.wait_for(NextHop.connect(endpoint, config, security, hostname), _PATIENCE)).close()

    try:
        asyncio.run(greet())
    except (NextHopError, TimeoutError) as error:
        return Finding(
            FAIL,
            "next hop",
            str(error) or f"{endpoint} does not answer",
            "start it, or mend deliver:; 'spamd init' prints Postfix's side",
        )
    return Finding(OK, "next hop", f"{endpoint} answers")


def _sources(feed: Feed) -> Iterator[Finding]:
    errors: dict[str, str] = {}
    try:
        for account in feed.accounts(feed.sources, errors.__setitem__):
            for folder in account.folders:
                folder.sample()
                if folder.problem:
                    errors[feed.source_of(folder.name)] = folder.problem
    except (SpamdError, OSError) as error:
        errors[feed.sources[0].name] = str(error)
    finally:
        feed.close()
    for source in feed.sources:
        if source.maildir == str(feed.config.maildir) and not Path(source.maildir).exists():
            continue  # serve makes it
        if source.name in errors:
            yield Finding(
                FAIL,
                source.name,
                errors[source.name],
                "check the path or login, and grant read access as docs/learning.md shows",
            )
        else:
            yield Finding(OK, source.name, "readable")
