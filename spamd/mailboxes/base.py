"""What every kind of folder and account offers to the learner."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

# A copy's flags are a string of these.
READ, JUNK_KEYWORD, NOT_JUNK_KEYWORD = "R", "J", "N"
# The keywords Junk and NonJunk, which Thunderbird's own filter sets too.
CLIENT_JUNK, CLIENT_NOT_JUNK = "j", "n"

# A change in the same tick of the file system's clock would leave the same time stamp.
_TICK_SECONDS = 1.0
_KEYWORDS = {"junk": JUNK_KEYWORD, "notjunk": NOT_JUNK_KEYWORD, "nonjunk": NOT_JUNK_KEYWORD}
_CLIENT_KEYWORDS = {"junk": CLIENT_JUNK, "nonjunk": CLIENT_NOT_JUNK}


class Place(StrEnum):
    """What kind of folder a message is in. Stored."""

    ORDINARY = "ordinary"
    JUNK = "junk"
    HAM = "ham"  # everything in it has this label
    SPAM = "spam"
    SENT = "sent"  # shows whom the user writes to, and is never learned


class BusyError(Exception):
    """A folder is being written, so a listing of it would be wrong. Try again soon."""


class Copy(NamedTuple):
    name: str
    raw: bytes
    arrived: float


class Folder(ABC):
    def __init__(self, name: str, place: Place) -> None:
        self.name, self.place = name, place
        self.problem: str | None = None  # why some copies could not be read
        self.unsettled = False  # the last listing held something back

    @abstractmethod
    def stamp(self) -> str | None:
        """Cheap, and different whenever the contents are. None if that can't be told yet."""

    @abstractmethod
    def listing(self) -> dict[str, str]:
        """The flags of each complete message that is not marked deleted, by a lasting name."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[Copy]:
        """Copies from the last listing. Those that have gone since, or must wait, are left out."""

    def sample(self) -> None:
        """Read one message, to find out whether we can."""
        with suppress(BusyError):
            list(self.read(list(self.listing())[:1]))

    @property
    def watched(self) -> list[Path]:
        """Directories whose changes may concern this folder."""
        return []


class Account(NamedTuple):
    name: str
    owner: str
    folders: Sequence[Folder]  # those that teach
    complete: bool = True  # folders that are not listed no longer exist
    filed_by_us: bool = False
    sent: Sequence[Folder] = ()


def flags(*, read: bool, keywords: Iterable[str]) -> str:
    """A person's keyword wins over a client's. Two that contradict each other say nothing."""
    names = {keyword.lower() for keyword in keywords}
    persons = {_KEYWORDS.get(name.lstrip("$"), "") for name in names - _CLIENT_KEYWORDS.keys()} - {""}
    marks = persons or {mark for name, mark in _CLIENT_KEYWORDS.items() if name in names}
    return (READ if read else "") + (marks.pop() if len(marks) == 1 else "")


def stamp_of(paths: Iterable[Path]) -> str | None:
    statuses = [path.stat() for path in paths]
    if any(abs(time.time() - status.st_ctime) < _TICK_SECONDS for status in statuses):
        return None
    return " ".join(f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}" for status in statuses)
