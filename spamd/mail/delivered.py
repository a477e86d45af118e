"""What a delivered copy's headers say of its delivery. Anybody could have written them: show, never trust."""

import re
from typing import NamedTuple

from spamd.mail.message import Entity

_ADDRESS = re.compile(r"[^\s<>]+")
_WORD = re.compile(r"\w{1,32}")
_PROBABILITY = re.compile(r"[01](?:\.\d+)?")


class Delivered(NamedTuple):
    to: str | None
    verdict: str | None
    probability: float | None
    id: str | None  # the journal's


def read(message: Entity, prefix: str) -> Delivered:
    """The topmost of each header counts. `prefix` is that of our verdict headers."""

    def value(name: str, form: re.Pattern[str]) -> str | None:
        found = form.fullmatch(message.get(name.lower().encode()).decode(errors="replace").strip("<>"))
        return found[0] if found else None

    probability = value(f"{prefix}-Probability", _PROBABILITY)
    return Delivered(
        to=value("Delivered-To", _ADDRESS),
        verdict=value(f"{prefix}-Verdict", _WORD),
        probability=None if probability is None else float(probability),
        id=value(f"{prefix}-Id", _WORD),
    )
