"""What the ledger says about a message."""

from enum import IntEnum
from typing import NamedTuple

from spamd.evidence.features import Features

OPERATOR = ""
MINIMUM_OF_EACH = 10  # ham and spam, before the model counts as trained


class Authority(IntEnum):
    """Stored in the ledger. Training and corrections rank equally, and above any inference."""

    INFERENCE = 0
    TRAINING = 1
    CORRECTION = 2
    ECHO = 3  # an inference from our own spam verdict, which nobody contradicted

    @property
    def is_deliberate(self) -> bool:
        return self in (Authority.TRAINING, Authority.CORRECTION)


class Lesson(NamedTuple):
    """One owner's label for a message."""

    owner: str
    spam: bool
    authority: Authority
    seq: int

    @property
    def rank(self) -> tuple[bool, int]:
        return self.authority.is_deliberate, self.seq


class TaughtMessage(NamedTuple):
    message: int  # the ledger's number for it
    identity: bytes
    lessons: tuple[Lesson, ...]  # one per owner, strongest first

    def by(self, lesson: Lesson) -> "TaughtMessage":
        """With that lesson alone."""
        return self if len(self.lessons) == 1 else self._replace(lessons=(lesson,))


Studied = tuple[TaughtMessage, Features]
