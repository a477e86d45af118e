"""Maildir folders, and accounts made of them in the Maildir++ or the plain directory layout."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from imapclient import imap_utf7

from spamd.errors import FolderError
from spamd.mailboxes.base import Copy, Folder, Place, flags, stamp_of
from spamd.mailboxes.compression import read_message
from spamd.mailboxes.names import FolderNames
from spamd.mailboxes.paths import is_maildir

_NOT_FOLDERS = ("cur", "new", "tmp")


class MaildirFolder(Folder):
    def __init__(self, path: Path, place: Place) -> None:
        super().__init__(str(path), place)
        self._path = path
        self._keywords = path / "dovecot-keywords"
        self._files: dict[str, tuple[Path, str]] = {}

    @property
    def watched(self) -> list[Path]:
        return [self._path / name for name in ("new", "cur") if (self._path / name).is_dir()]

    def stamp(self) -> str | None:
        return stamp_of(self.watched + [self._keywords] * self._keywords.exists())

    def listing(self) -> dict[str, str]:
        keywords = self._keywords_by_letter()
        meanings: dict[str, str] = {}
        found = {}
        for directory in self.watched:  # new first: mail moves from there to cur
            for filename in os.listdir(directory):
                name, _, letters = filename.partition(":2,")
                if "T" in letters or filename.startswith("."):
                    continue
                if letters not in meanings:
                    meanings[letters] = flags(
                        read="S" in letters, keywords=[keywords.get(letter, "") for letter in letters]
                    )
                name = name if name.isascii() else ascii(name)
                found[name] = meanings[letters]
                self._files[name] = directory, filename
        return found

    def read(self, names: Sequence[str]) -> Iterator[Copy]:
        for name in names:
            path = Path(*self._files[name])
            try:
                if path.is_file():
                    yield Copy(name, read_message(path), path.stat().st_mtime)
            except FileNotFoundError:
                continue  # renamed since the listing
            except (OSError, FolderError) as error:
                self.problem = str(error)

    def _keywords_by_letter(self) -> dict[str, str]:
        lines = self._keywords.read_text("latin-1").splitlines() if self._keywords.exists() else []
        pairs = [line.split(None, 1) for line in lines]
        return {
            chr(ord("a") + int(pair[0]) % 26): pair[-1].strip()
            for pair in pairs
            if pair and pair[0].isdecimal()
        }


def account_folders(root: Path, names: FolderNames) -> list[Folder]:
    found = list(_walk(root, []))
    if not found:
        raise FolderError(f"{root} is not a Maildir: there is no cur/ directory in or below it")
    return [MaildirFolder(path, place) for path, parts in found if (place := names.place(parts))]


def _walk(directory: Path, parts: list[str]) -> Iterator[tuple[Path, list[str]]]:
    children = sorted(entry.name for entry in os.scandir(directory) if entry.is_dir(follow_symlinks=False))
    if is_maildir(directory):
        yield directory, parts
    for child in children:
        if child not in _NOT_FOLDERS:
            levels = child[1:].split(".") if child.startswith(".") else [child]
            yield from _walk(directory / child, [*parts, *map(_decoded, levels)])


def _decoded(name: str) -> str:
    try:
        return str(imap_utf7.decode(name.encode("ascii")))
    except UnicodeError:  # already UTF-8 on disk
        return name
