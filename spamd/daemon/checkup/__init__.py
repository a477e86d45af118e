"""Tries everything that the daemon needs, and says how to mend what fails.

A fault is a finding, never an exception. Only `trial` sends mail.
"""

from collections.abc import Iterable, Iterator

from spamd.config import Config, load
from spamd.config.loading import locate
from spamd.daemon.checkup import connections, mail_server, sources, state
from spamd.daemon.checkup.findings import FAIL, OK, WARN, Finding
from spamd.delivery import tls
from spamd.errors import SpamdError


def examine(config_file: str | None) -> Iterator[Finding]:
    try:
        config = load(config_file)
        security = tls.check(config)
    except SpamdError as error:
        yield Finding(FAIL, "config", str(error), "mend that, or start anew with 'spamd init'")
        return
    yield Finding(OK, "config", str(locate(config_file) or "none found; using the defaults"))
    yield from state.permissions(config)
    daemon = connections.daemon(config)
    yield from _learning(config, is_running=daemon.level != WARN)
    yield from connections.dns(config)
    if config.relays or config.destination:
        yield connections.next_hop(config, security)
    yield daemon
    yield from connections.console(config)
    yield from mail_server.examine(config)


def stops_mail(findings: Iterable[Finding]) -> bool:
    return any(finding.level == FAIL and finding.subject in ("config", "next hop") for finding in findings)


def _learning(config: Config, *, is_running: bool) -> Iterator[Finding]:
    readable_accounts = 0
    for finding, accounts in sources.examine(config):
        readable_accounts += accounts
        yield finding
    yield from state.store(config, readable_accounts, is_running=is_running)
