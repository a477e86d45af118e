"""Folders made of files that are written in place: mboxes, and directories of messages.

Offsets and file names don't survive compaction, so a copy is named by its message's identity. A
message that may still be growing is held back.
"""

import fcntl
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import NamedTuple

from spamd.errors import FolderError
from spamd.mail.message import Entity, identity, parse
from spamd.mailboxes import mbox, paths
from spamd.mailboxes.base import BusyError, Copy, Folder, Place, stamp_of
from spamd.mailboxes.names import FolderNames

# How long a file must have been left alone before its last message is taken as whole.
_QUIET_AFTER_BLANK_LINE, _QUIET_AFTER_LINE, _QUIET_MID_LINE = 1.0, 5.0, 30.0
_STALE_LOCK_SECONDS = 300


class _Entry(NamedTuple):
    identity: bytes
    offset: int
    marks: mbox.Marks


class _Scan(NamedTuple):
    stamp: str | None  # None while a message is held back
    entries: list[_Entry]


class Scans:
    """Remembers what each file held, so that one changed file is all that is read again."""

    def __init__(self) -> None:
        self._known: dict[Path, _Scan] = {}

    def of(self, path: Path) -> _Scan:
        stamp, known = stamp_of([path]), self._known.get(path)
        if known is None or stamp is None or known.stamp != stamp:
            known = self._known[path] = _scan(path, stamp)
        return known


class FileFolder(Folder):
    def __init__(self, path: Path, place: Place, scans: Scans) -> None:
        super().__init__(str(path), place)
        self._path, self._scans = path, scans
        self._entries: dict[str, tuple[Path, _Entry]] = {}

    @property
    def watched(self) -> list[Path]:
        return [self._path if self._path.is_dir() else self._path.parent]

    def stamp(self) -> str | None:
        stamp = stamp_of([self._path, *self._files()])
        return stamp and f"{len(stamp)}:{zlib.crc32(stamp.encode())}"

    def listing(self) -> dict[str, str]:
        seen: Counter[bytes] = Counter()
        for path in self._files():
            try:
                scan = self._scans.of(path)
            except (FolderError, FileNotFoundError) as error:
                if path == self._path:
                    raise
                if not isinstance(error, paths.NotMailError | FileNotFoundError):
                    self.problem = str(error)
                continue
            self.unsettled |= scan.stamp is None
            for entry in scan.entries:
                if not entry.marks.skip and self._holds(entry.marks):
                    seen[entry.identity] += 1
                    self._entries[f"{entry.identity.hex()}.{seen[entry.identity]}"] = path, entry
        return {name: entry.marks.flags for name, (_, entry) in self._entries.items()}

    def read(self, names: Sequence[str]) -> Iterator[Copy]:
        wanted: dict[Path, dict[int, str]] = {}
        for name in names:
            path, entry = self._entries[name]
            wanted.setdefault(path, {})[entry.offset] = name
        for path, by_offset in wanted.items():
            modified = path.stat().st_mtime
            for item in paths.read(str(path)):
                if name := by_offset.get(item.offset, ""):
                    message = parse(item.raw)
                    if identity(message) == self._entries[name][1].identity:  # else rewritten meanwhile
                        yield Copy(name, item.raw, min(modified, _arrival(item.raw, message) or modified))

    def _files(self) -> list[Path]:
        return list(paths.message_files(self._path)) if self._path.is_dir() else [self._path]

    def _holds(self, marks: mbox.Marks) -> bool:
        return True


class _MboxView(FileFolder):
    """The messages of one mbox that are in one place: by Gmail's labels, else by the file's name."""

    def __init__(
        self, path: Path, parts: Sequence[str], place: Place, names: FolderNames, scans: Scans
    ) -> None:
        super().__init__(path, place, scans)
        self._names, self._by_name = names, names.place(parts)
        if place != self._by_name:
            self.name += f"/{place}"

    def _holds(self, marks: mbox.Marks) -> bool:
        return self.place == (self._names.place(marks.labels) if marks.labels else self._by_name)


def account_folders(root: Path, names: FolderNames, scans: Scans) -> list[Folder]:
    """For one mbox, or a directory of them such as Thunderbird's or Dovecot's."""
    found: list[Folder] = []
    for path in paths.message_files(root) if root.is_dir() else [root]:
        parts = [
            part.removesuffix(".sbd").removesuffix(".mbox")
            for part in path.relative_to(root if root.is_dir() else root.parent).parts
        ]
        if names.place(parts) and (path == root or _is_mail(path)):
            found += [_MboxView(path, parts, place, names, scans) for place in (Place.ORDINARY, Place.JUNK)]
    return found


def _is_mail(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) in (b"From ", b"")


def _scan(path: Path, stamp: str | None) -> _Scan:
    before = path.stat()
    entries, last = [], None
    for last in paths.read(str(path)):
        message = parse(last.raw)
        entries.append(_Entry(identity(message), last.offset, mbox.marks(message)))
    after = path.stat()
    if (before.st_ino, before.st_ctime_ns) != (after.st_ino, after.st_ctime_ns) or _is_locked(path):
        raise BusyError(path)
    if last and abs(time.time() - after.st_mtime) < _quiet_needed(last):
        return _Scan(None, entries[:-1])
    return _Scan(stamp, entries)


def _quiet_needed(last: paths.Item) -> float:
    text = last.raw.replace(b"\r", b"")
    if not text.endswith(b"\n") or b"\n\n" not in text.rstrip(b"\n"):
        return _QUIET_MID_LINE if last.in_mbox else _QUIET_AFTER_LINE
    return _QUIET_AFTER_BLANK_LINE if text.endswith(b"\n\n") or not last.in_mbox else _QUIET_AFTER_LINE


def _is_locked(path: Path) -> bool:
    dotlock = path.with_name(path.name + ".lock")
    if dotlock.exists() and time.time() - dotlock.stat().st_mtime < _STALE_LOCK_SECONDS:
        return True
    with path.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _arrival(raw: bytes, message: Entity) -> float | None:
    from_line = b" ".join(raw[:400].partition(b"\n")[0].split()[2:])
    for text in (from_line, message.get(b"received").rpartition(b";")[2], message.get(b"date")):
        if (moment := parsedate_tz(text.decode("latin-1"))) and 1970 <= moment[0] < 3000:
            return mktime_tz(moment)
    return None
