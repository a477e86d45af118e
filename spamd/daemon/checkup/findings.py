"""What a check has to say."""

from typing import NamedTuple

OK, WARN, FAIL = "ok", "warn", "FAIL"

PATIENCE = 10  # seconds, for any one answer


class Finding(NamedTuple):
    level: str
    subject: str
    text: str
    remedy: str = ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
