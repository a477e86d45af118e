"""What policy knows of who sent a message, and of who receives it."""

from typing import NamedTuple

from spamd.config import users
from spamd.config.settings import Users

# People must be able to complain about the filter itself (RFC 5321, 4.5.1, and RFC 2142).
_ALWAYS_REACHABLE = ("postmaster", "abuse")


class Sender(NamedTuple):
    authors: tuple[str, ...] = ()  # the From addresses, in lower case; honest mail has one
    is_proven: bool = False  # there is one author, and its domain vouches for the message
    return_address: str = ""  # MAIL FROM


class Recipient(NamedTuple):
    users: tuple[str, ...] = ()  # what its account may be called, the likeliest first
    domains: tuple[str, ...] = ()  # the one that it was written to, then the one an alias leads to
    is_always_reachable: bool = False


ANYBODY = Recipient()


def recipient_at(address: str, settings: Users) -> Recipient:
    if not address:
        return ANYBODY
    names = tuple(dict.fromkeys(users.candidates(address, settings)))
    written = users.as_written(address, settings)
    domains = [name.rpartition("@")[2] for name in (written, *names) if "@" in name]
    return Recipient(names, tuple(dict.fromkeys(domains)), _local_part(written) in _ALWAYS_REACHABLE)


def _local_part(address: str) -> str:
    """Without the source route and the quotes that SMTP allows: @relay.example:"ann"@example.org."""
    mailbox = address.partition(":")[2] if address.startswith("@") else address
    return mailbox.partition("@")[0].strip('"')
