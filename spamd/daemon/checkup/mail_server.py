"""Checks that the settings suit spamd's position, which a Postfix on this machine is asked about."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import PurePath

from spamd.config import Config, positions
from spamd.config.endpoints import Endpoint
from spamd.config.positions import Position
from spamd.daemon.checkup.findings import OK, PATIENCE, WARN, Finding
from spamd.protocols.xforward import MARKS_OWN_MAIL

# The Postfix settings that name spamd in each position.
_SETTINGS = {
    positions.MILTER: "smtpd_milters",
    positions.BEFORE_QUEUE: "smtpd_proxy_filter",
    positions.AFTER_QUEUE: "content_filter",
    positions.LMTP: r"\w+_transport",
}
_BEFORE_ACCEPTANCE = {positions.MILTER, positions.BEFORE_QUEUE}


def examine(config: Config) -> Iterator[Finding]:
    local = [listener for listener in config.listeners if listener.is_local and listener.protocol != "spamc"]
    settings = _postfix_settings() if local else None
    found = _positions_in(settings, local) if settings else []
    if settings:
        yield from _postfix(settings, found)
    everywhere = [config.thresholds, *map(config.thresholds_for, config.domains)]
    if any(thresholds.reject for thresholds in everywhere):
        yield from _rejecting(config, found)
    if any(thresholds.hold for thresholds in everywhere):
        yield from _holding(config)


def _postfix_settings() -> str | None:
    """What differs from Postfix's defaults, and the options of its services. It honours $MAIL_CONFIG."""
    postconf = shutil.which("postconf", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if postconf is None:
        return None
    try:
        return "".join(
            subprocess.check_output(
                [postconf, option], stderr=subprocess.DEVNULL, errors="replace", timeout=PATIENCE
            )
            for option in ("-nx", "-Px")
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _positions_in(settings: str, listeners: list[Endpoint]) -> list[Position]:
    # Postfix may be in a chroot, where only the end of a socket's path is the same.
    names = [f"/{PurePath(each.path).name}" if each.path else f":{each.port}" for each in listeners]
    address = "|".join(map(re.escape, names))
    return [
        position
        for position, setting in _SETTINGS.items()
        if re.search(rf"(?m)(^|/){setting} = .*({address})\b", settings)
    ]


def _postfix(settings: str, found: list[Position]) -> Iterator[Finding]:
    if not found:
        remedy = "unless a transport map or another server does that, add what 'spamd init --print all' shows"
        yield Finding(WARN, "postfix", "none of its settings sends mail to spamd", remedy)
    for position in found:
        yield Finding(OK, "postfix", f"uses spamd in the position {position.name}")
        mark = "own_networks" if position is positions.MILTER else MARKS_OWN_MAIL
        if mark not in settings:
            text = "does not tell spamd which mail is the site's own, so outgoing mail may be flagged"
            remedy = f"compare its lines with 'spamd init --position {position.name} --print all'"
            yield Finding(WARN, "postfix", text, remedy)


def _rejecting(config: Config, found: list[Position]) -> Iterator[Finding]:
    protocols = {listener.protocol for listener in config.listeners}
    remedy = "to refuse mail, use the position milter or before-queue; here, thresholds.hold keeps it back"
    if _BEFORE_ACCEPTANCE.intersection(found) or (not found and "milter" in protocols):
        return
    if found or not protocols & {"smtp", "smtps"}:
        text = "has no effect here: the mail is accepted already and would bounce, so it is flagged instead"
    else:
        text = "is safe only before the queue; after it, a refusal would bounce to a forged sender"
    yield Finding(WARN, "thresholds.reject", text, remedy)


def _holding(config: Config) -> Iterator[Finding]:
    protocols = {listener.protocol for listener in config.listeners}
    if "milter" in protocols and config.deliver is None:
        text = "a milter has no next hop to which held mail could be released, so it is flagged instead"
        yield Finding(WARN, "thresholds.hold", text, "set deliver:; see docs/mail-servers.md")
    elif not config.relays and "milter" not in protocols:
        text = "has no effect here: only the SMTP, LMTP and milter positions can keep mail back"
        yield Finding(WARN, "thresholds.hold", text, "turn it off, or choose one of those")
