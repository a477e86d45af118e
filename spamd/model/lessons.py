"""What the ledger says about a message."""

import hashlib
from enum import IntEnum
from typing import NamedTuple

from spamd.evidence.features import Features

OPERATOR = ""
MINIMUM_OF_EACH = 10  # ham and spam, before the model counts as trained

EVERYONE = 0

_USER_BIT = 1 << 31  # keeps users' numbers apart from EVERYONE and other small numbers


class LabelSource(IntEnum):
    """Stored in the ledger. Training and corrections rank equally, and above any inference."""

    INFERENCE = 0
    TRAINING = 1
    CORRECTION = 2
    AUTOLEARN = 3  # an inference from our own spam verdict, which nobody contradicted

    @classmethod
    def _missing_(cls, value: object) -> "LabelSource":
        """A damaged lesson must still be listed, and be forgotten."""
        return cls.INFERENCE

    @property
    def is_deliberate(self) -> bool:
        return self in (LabelSource.TRAINING, LabelSource.CORRECTION)


class Lesson(NamedTuple):
    """One owner's label for a message."""

    owner: str
    spam: bool
    authority: LabelSource
    seq: int
    taught_by: str = ""  # a domain's admin who gave it in the owner's name

    @property
    def voter(self) -> str:
        """The person whose word it is. An admin is one person, for however many owners they teach."""
        return self.taught_by or self.owner

    @property
    def rank(self) -> tuple[bool, int]:
        return self.authority.is_deliberate, self.seq


class TaughtMessage(NamedTuple):
    message: int  # the ledger's number for it
    identity: bytes
    lessons: tuple[Lesson, ...]  # one per owner, strongest first


LoadedMessage = tuple[TaughtMessage, Features]


def user_key(name: str) -> int:
    digest = hashlib.blake2s(name.encode(errors="replace"), digest_size=4).digest()
    return int.from_bytes(digest) | _USER_BIT if name else EVERYONE
