"""Streams the messages at a PATH: an mbox, a Maildir, a folder of files, one message, or stdin."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from spamd.errors import FolderError
from spamd.mail import limits
from spamd.mail.message import looks_like_mail
from spamd.mailboxes import mbox
from spamd.mailboxes.compression import unpacked

STDIN = "-"
NOT_MAIL = "not mail"

_CHUNK = 256 * 1024
_INDEX_SUFFIXES = (".msf", ".lock")


class Item(NamedTuple):
    origin: str
    raw: bytes
    in_mbox: bool = False
    offset: int = 0
    problem: str | None = None


class NotMailError(FolderError):
    pass


def check(path: str) -> None:
    """Fail early, before anything is written, if `path` is plainly wrong."""
    if os.path.isfile(path) or (path != STDIN and not os.path.exists(path)):
        next(read(path), None)


def size(path: str) -> int:
    """Bytes on disk, for a progress bar."""
    files = message_files(Path(path)) if os.path.isdir(path) else [Path(path)]
    return sum(file.stat().st_size for file in files if file.is_file())


def read(path: str, advance: Callable[[int], object] = int) -> Iterator[Item]:
    """In a folder, a file that is not mail becomes an item with a problem. Otherwise it raises."""
    try:
        if path == STDIN:
            yield from read_stream(cast(io.BufferedReader, sys.stdin.buffer), "standard input")
        elif os.path.isdir(path):
            yield from _read_folder(Path(path), advance)
        else:
            yield from _read_file(Path(path), advance)
    except OSError as error:
        raise FolderError(f"{error.filename or path}: {error.strerror}") from error


def is_maildir(path: Path) -> bool:
    return (path / "cur").is_dir() or ((path / "new").is_dir() and (path / "tmp").is_dir())


def message_files(folder: Path) -> Iterator[Path]:
    """In name order. A Maildir's subfolders, such as .Junk, are other folders and are left out."""
    if is_maildir(folder):
        files = [
            file for name in ("cur", "new") if (folder / name).is_dir() for file in (folder / name).iterdir()
        ]
        yield from sorted(
            (file for file in files if not file.name.startswith(".")), key=lambda file: file.name
        )
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "dovecot")) or entry.name.endswith(_INDEX_SUFFIXES):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from message_files(folder / entry.name)
        elif entry.is_file():
            yield folder / entry.name


def read_stream(file: io.BufferedReader, name: str) -> Iterator[Item]:
    with unpacked(file, name) as stream:
        start = stream.read(_CHUNK)
        head = start.removeprefix(b"\xef\xbb\xbf").lstrip(b"\r\n")
        if not head:
            return
        if not looks_like_mail(head):
            raise NotMailError(
                f"{name} is not mail: it starts with neither a header nor an mbox 'From ' line"
            )
        if not head.startswith(b"From ") or head[5:].lstrip().startswith(b":"):
            yield Item(name, head + stream.read(limits.RAW_BYTES) if len(start) == _CHUNK else head)
            return
        messages = mbox.split(chain([head], iter(partial(stream.read, _CHUNK), b"")))
        for number, (offset, raw) in enumerate(messages, 1):
            yield Item(f"{name}:{number}", raw, in_mbox=True, offset=offset + len(start) - len(head))


def _read_file(path: Path, advance: Callable[[int], object]) -> Iterator[Item]:
    with path.open("rb") as file:
        done = 0
        for item in read_stream(file, str(path)):
            if file.seekable() and (position := file.tell()) > done:
                advance(position - done)
                done = position
            yield item


def _read_folder(folder: Path, advance: Callable[[int], object]) -> Iterator[Item]:
    found, strays = False, 0
    for path in message_files(folder):
        try:
            for item in _read_file(path, advance):
                found = True
                yield item
        except NotMailError:
            strays += 1
            yield Item(str(path), b"", problem=NOT_MAIL)
        except FileNotFoundError:
            yield Item(str(path), b"", problem="moved while we were reading")
    if strays and not found:
        raise NotMailError(f"{folder} is not mail: none of the files in it is a message")
