"""Where spamd can stand in a mail system, and the configuration to start from in each place."""

import json
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import NamedTuple

from spamd.config.loading import SYSTEM_FILE

_WRITTEN_BY = re.compile(r"# Written by: spamd init --position ([\w-]+)")
_EXAMPLE_SOURCE = "# - maildir: /var/vmail/*/*/Maildir"
_PASSWORD_FILE = "imap.secret"


class Position(NamedTuple):
    name: str
    summary: str
    snippet: str | None  # the mail server's side
    listen: str = "off"
    deliver: str | None = None

    @property
    def is_in_postfix(self) -> bool:
        return self.snippet is not None and self.snippet.startswith("postfix-")


LMTP = Position(
    "lmtp",
    "between Postfix and Dovecot, with a verdict for each recipient (recommended)",
    "postfix-lmtp.cf",
    listen="lmtp://127.0.0.1:10024",
    deliver="lmtp+unix:///run/dovecot/lmtp",
)
MILTER = Position(
    "milter",
    "Postfix asks spamd while the sender waits, so spam can be refused",
    "postfix-milter.cf",
    listen="milter://127.0.0.1:11332",
)
BEFORE_QUEUE = Position(
    "before-queue",
    "Postfix passes mail through spamd while the sender waits",
    "postfix-before-queue.cf",
    listen="smtp://127.0.0.1:10025",
    deliver="smtp://127.0.0.1:10026",
)
AFTER_QUEUE = Position(
    "after-queue",
    "Postfix queues mail, hands it to spamd, and takes it back",
    "postfix-after-queue.cf",
    listen="smtp://127.0.0.1:10025",
    deliver="smtp://127.0.0.1:10026",
)
EXIM = Position(
    "exim", "Exim asks spamd as it would ask SpamAssassin", "exim.conf", listen="spamc://127.0.0.1:783"
)
PROCMAIL = Position("procmail", "procmail pipes each message through 'spamd filter'", "procmailrc")
IMAP = Position("imap", "no mail server: spamd sorts the inbox of an IMAP account", None)

POSITIONS = {
    position.name: position for position in (LMTP, MILTER, BEFORE_QUEUE, AFTER_QUEUE, EXIM, PROCMAIL, IMAP)
}


def starter(position: Position, path: Path, maildirs: Sequence[str], account: str | None) -> str:
    """The text of a first configuration, to be saved at `path`."""
    addresses = [f"listen: {position.listen}"]
    if position.deliver:
        addresses.append(f"deliver: {position.deliver}")
    sources = [f"- maildir: {_quoted(pattern)}" for pattern in maildirs]
    if account:
        sources += [f"- imap: {_quoted(account)}", f"  password_file: {_PASSWORD_FILE}"]
        if position is IMAP:
            sources.append("  sort: true")
    template = Template((resources.files("spamd.config") / "starter.yaml").read_text("utf-8"))
    return template.substitute(
        position=position.name,
        store="/var/lib/spamd/spamd.db" if path == SYSTEM_FILE else "state/spamd.db",
        addresses="\n".join(addresses),
        sources="\n".join(f"    {line}" for line in sources or [_EXAMPLE_SOURCE]),
    )


def recorded_in(path: Path) -> Position | None:
    """The position for which `starter` wrote this file, if it did."""
    written_by = _WRITTEN_BY.search(path.read_text("utf-8", errors="replace"))
    return POSITIONS.get(written_by[1]) if written_by else None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's strings are YAML's too
