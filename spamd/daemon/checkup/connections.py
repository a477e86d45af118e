"""Checks what the daemon talks to, and the daemon itself."""

import asyncio
import http.client
import socket
from collections.abc import Iterator
from contextlib import closing

from spamd.config import Config, endpoints
from spamd.config.endpoints import Endpoint
from spamd.daemon import web
from spamd.daemon.checkup.findings import FAIL, OK, PATIENCE, WARN, Finding
from spamd.delivery import tls
from spamd.delivery.next_hop import NextHop, NextHopError
from spamd.errors import SpamdError
from spamd.senders.probe import probe
from spamd.text import header_safe

_LONGEST_HEALTH = 2000  # bytes
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def dns(config: Config) -> Iterator[Finding]:
    """Never a failure: without answers, mail is judged on the rest."""
    if config.dns is None:
        yield Finding(OK, "dns", "off, so spamd checks no SPF, DKIM or DMARC itself")
    for found in probe(config):
        remedy = "mail flows without these answers; to mend it, see docs/senders.md"
        yield Finding(OK, "dns", found.text) if found.ok else Finding(WARN, "dns", found.text, remedy)


def next_hop(config: Config, security: tls.Security) -> Finding:
    endpoint = config.destination
    if endpoint is None and config.deliver:
        return Finding(OK, "next hop", f"the Maildir {config.maildir}")
    if endpoint is None:
        remedy = "behind a mail server, set deliver:; see docs/install.md"
        return Finding(WARN, "next hop", f"none; mail goes to {config.maildir}", remedy)
    try:
        asyncio.run(_greet(endpoint, config, security))
    except (NextHopError, TimeoutError) as error:
        remedy = "start it, or mend deliver:; 'spamd init --print all' shows its side"
        return Finding(FAIL, "next hop", str(error) or f"{endpoint} does not answer", remedy)
    return Finding(OK, "next hop", f"{endpoint} answers")


async def _greet(endpoint: Endpoint, config: Config, security: tls.Security) -> None:
    hostname = config.hostname or header_safe(socket.gethostname())
    async with asyncio.timeout(PATIENCE):
        hop = await NextHop.connect(endpoint, config, security, hostname)
    hop.close()


def console(config: Config) -> Iterator[Finding]:
    if config.console is None:
        return
    from spamd.console.logins import Logins  # the web framework is slow to load

    try:
        web.console_tls(config)
        has_password = any(login.password for login in Logins(config).all().values())
    except SpamdError as error:
        yield Finding(FAIL, "console", str(error), "mend that, or set console: off")
        return
    if has_password:
        yield Finding(OK, "console", f"{config.console.url}/ has a login")
    else:
        yield Finding(WARN, "console", "has no password, so nobody can log in", "spamd console-password")


def daemon(config: Config) -> Finding:
    """A warning if it does not run, since it may not have been started yet."""
    try:
        if config.metrics:
            return _health(endpoints.parse(config.metrics, endpoints.METRICS))
        for listener in config.listeners:
            _connect(listener).close()
    except (OSError, http.client.HTTPException) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        remedy = "start it with 'systemctl start spamd-filter', or 'spamd serve'"
        return Finding(WARN, "daemon", f"does not answer ({cause})", remedy)
    seen = "takes connections" if config.listeners else "has no address at which to ask it"
    return Finding(OK, "daemon", f"{seen}; with metrics: set, it would report its health too")


def _health(endpoint: Endpoint) -> Finding:
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = _connect(endpoint)
        connection.request("GET", "/health")
        response = connection.getresponse()
        lines = response.read(_LONGEST_HEALTH).decode(errors="replace").splitlines()
    if response.status == http.HTTPStatus.OK:
        return Finding(
            OK, "daemon", "; ".join(["runs, and is healthy", *lines[1:]])
        )  # any warnings follow "ok"
    return Finding(
        FAIL, "daemon", f"runs, but: {'; '.join(lines)}", "its log says more: journalctl -u spamd-filter"
    )


def _connect(endpoint: Endpoint) -> socket.socket:
    if not endpoint.path:
        host = _LOOPBACK_FOR.get(endpoint.host, endpoint.host)
        return socket.create_connection((host, endpoint.port), PATIENCE)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(PATIENCE)
        connection.connect(endpoint.path)
    except OSError:
        connection.close()
        raise
    return connection
