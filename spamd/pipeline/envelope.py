"""What a front end knows of a message besides its bytes, and what it is able to do with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

NOBODY = ""  # the recipient where none is named: the shared model judges


def new_id() -> str:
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
    is_own: bool = False  # the mail server vouches that one of its own users or programs sent it
    may_refuse: bool = True  # not once the mail server has accepted it: it would bounce
    may_split: bool = False  # each recipient can be given a copy, and a reply, of their own
    id: str = field(default_factory=new_id)  # ours
