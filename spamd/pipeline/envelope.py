"""What a front end knows of a message besides its bytes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

NOBODY = ""  # the recipient where none is named: the shared model judges


def _new_id() -> str:
    return os.urandom(6).hex().upper()


@dataclass(frozen=True, slots=True)
class Envelope:
    via: str  # the protocol or command that brought it
    recipients: Sequence[str] = (NOBODY,)
    sender: str | None = None  # MAIL FROM without its brackets; empty for a bounce
    client: str | None = None  # the address that gave it to our mail server, where that is known
    helo: str | None = None  # what that client called itself
    peer: str | None = None  # who is connected to spamd
    queue_id: str | None = None  # the mail server's name for it
    id: str = field(default_factory=_new_id)  # ours
