"""What the ledger says about a message, and how far one user's word is taken."""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

OPERATOR = ""

_ECHOES_PER_HAM = 4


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


class Allowances:
    """Bounds how far one user can move the shared model.

    A lesson's surprise is the probability that the shared model gave to the other label. A user's
    surprises may add up to 5, plus 1 for every 20 lessons taken, up to 50 or 1% of what the others
    taught, whichever is more. Past that, a surprising lesson teaches only that user's own layer.
    """

    def __init__(self) -> None:
        self.taken: Counter[str] = Counter()
        self.spent: dict[str, float] = {}
        self.echoes_left = 0

    def speaks_for_site(self, owner: str) -> bool:
        """The operator does, and so does a site's only user, who has taught most of the model."""
        if owner == OPERATOR:
            return True
        alone = len(self.taken) <= (OPERATOR in self.taken) + (owner in self.taken)
        return alone and self.taken[owner] >= self.taken[OPERATOR]

    def admit(self, lesson: Lesson, surprise: float, total: int) -> bool:
        owner = lesson.owner
        # If only flagged mail came back, all that live mail has in common would be learned as spam.
        if lesson.authority == Authority.ECHO and not self.echoes_left:
            return False
        if not self.speaks_for_site(owner):
            own = self.taken[owner]
            spent = self.spent.get(owner, 0) + surprise
            if surprise > 0.1 and spent > 5 + min(own / 20, max(50, (total - own) / 100)):
                return False
            self.spent[owner] = spent
        self.taken[owner] += 1
        if lesson.authority == Authority.ECHO:
            self.echoes_left -= 1
        elif lesson.authority == Authority.INFERENCE and not lesson.spam:
            self.echoes_left += _ECHOES_PER_HAM
        return True
