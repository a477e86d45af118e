"""Turns the configured sources into accounts, and waits for them to change."""

import glob
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from spamd.config import Config, endpoints
from spamd.config.settings import Source
from spamd.config.users import canonical
from spamd.errors import FolderError
from spamd.mailboxes import files, maildir
from spamd.mailboxes.accounts import Account
from spamd.mailboxes.base import Folder, Place
from spamd.mailboxes.imap import ImapAccount
from spamd.mailboxes.names import FolderNames
from spamd.mailboxes.paths import is_maildir
from spamd.mailboxes.watching import Watcher
from spamd.model.lessons import OPERATOR

Complain = Callable[[str, str], None]  # a source's name, and what is wrong with it

_WILDCARD = re.compile(r"[*?\[]")


class Feed(ABC):
    """Sources that one thread follows."""

    def __init__(self, config: Config, sources: Sequence[Source]) -> None:
        self.config, self.sources = config, sources
        self._names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)
        self._scans = files.Scans()
        self._watcher = Watcher()

    @abstractmethod
    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]: ...

    def source_of(self, folder: str) -> str:
        return self.sources[0].name

    def wait(self, seconds: float, folders: set[Path], stop: threading.Event) -> None:
        self._watcher.wait(folders, seconds, stop)

    def close(self) -> None:
        self._watcher.close()

    def _owner(self, source: Source, default: str = OPERATOR) -> str:
        return canonical(default if source.user is None else source.user, self.config.users)


class _Labelled(Feed):
    """All ham: and spam: folders of one owner form one account, so moves between them are seen."""

    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        dated: list[tuple[float, Folder]] = []
        for source in sources:
            path, place = Path(source.ham or source.spam or ""), Place.HAM if source.ham else Place.SPAM
            try:
                folder = (
                    maildir.MaildirFolder(path, place)
                    if is_maildir(path)
                    else files.FileFolder(path, place, self._scans)
                )
                dated.append(
                    (
                        max(
                            part.stat().st_mtime
                            for part in [path, *(folder.watched if path.is_dir() else ())]
                        ),
                        folder,
                    )
                )
            except OSError as error:
                complain(source.name, f"{path}: {error.strerror}")
        # The folder that changed last has the last word on a message that is in two.
        owner = self._owner(self.sources[0])
        yield Account(
            f"labelled:{owner}",
            owner,
            [folder for _, folder in sorted(dated, key=lambda pair: pair[0])],
            complete=False,
        )

    def source_of(self, folder: str) -> str:
        return next(source.name for source in self.sources if folder in source.locations.values())


class _OnDisk(Feed):
    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        source = sources[0]
        pattern = source.maildir or source.mbox or ""
        roots, denied = expand(pattern)
        if denied or not roots:
            complain(
                source.name,
                f"{denied[0]}: Permission denied; see docs/learning.md"
                if denied
                else f"{pattern} matches nothing",
            )
        for root in roots:
            try:
                if source.maildir:
                    folders = maildir.account_folders(root, self._names)
                else:
                    folders = files.account_folders(root, self._names, self._scans)
            except (OSError, FolderError) as error:
                complain(source.name, str(error))
                continue
            owner = self._owner(source, account_name(pattern, root))
            yield Account(str(root), owner, folders, filed_by_us=root == self.config.maildir)


class _Imap(Feed):
    _connection: ImapAccount | None = None

    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        source = sources[0]
        server = endpoints.parse(source.imap or "", endpoints.IMAP)
        self._connection = self._connection or ImapAccount(server, password(source), source.ca_file)
        # With Dovecot's master users, the login is user*master.
        owner = self._owner(source, server.user.partition("*")[0])
        yield Account(self._connection.name, owner, self._connection.folders(self._names))

    def wait(self, seconds: float, folders: set[Path], stop: threading.Event) -> None:
        if not (self._connection and self._connection.idle(seconds, stop.is_set)):
            stop.wait(seconds)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def followed(config: Config) -> list[Source]:
    """The configured sources, and the Maildir that we deliver to."""
    sources = list(config.learn.sources)
    if (
        config.relays
        and config.maildir
        and not any(source.maildir == str(config.maildir) for source in sources)
    ):
        sources.append(Source(maildir=str(config.maildir)))
    return sources


def feeds(config: Config) -> list[Feed]:
    labelled: dict[str | None, list[Source]] = {}
    found: list[Feed] = []
    for source in followed(config):
        if source.ham or source.spam:
            labelled.setdefault(source.user, []).append(source)
        else:
            found.append((_Imap if source.imap else _OnDisk)(config, [source]))
    return found + [_Labelled(config, sources) for sources in labelled.values()]


def expand(pattern: str) -> tuple[list[Path], list[Path]]:
    """The matches, and the directories on the way that we may not enter: glob hides those."""
    if os.path.exists(pattern):
        return [Path(pattern)], []
    on_the_way = [Path(found) for parent in Path(pattern).parents for found in glob.glob(str(parent))]
    denied = [path for path in on_the_way if path.is_dir() and not os.access(path, os.X_OK | os.R_OK)]
    return sorted(map(Path, glob.glob(pattern))), denied


def account_name(pattern: str, root: Path) -> str:
    """From what the wildcards matched: example.org/ann gives ann@example.org."""
    matched = [
        part
        for wanted, part in zip(Path(pattern).parts, root.parts, strict=True)
        if wanted != part and _WILDCARD.search(wanted)
    ]
    if len(matched) > 1 and matched[-1] == root.name == "Maildir":
        matched.pop()
    if not matched:
        return OPERATOR
    *outer, user = matched
    return f"{user}@{outer[-1]}" if outer and "." in outer[-1] and "@" not in user else user


def password(source: Source) -> str:
    if source.password_file:
        return Path(source.password_file).read_text("utf-8-sig").rstrip("\r\n")
    if (found := os.environ.get(source.password_env or "")) is None:
        raise FolderError(f"the environment variable {source.password_env} is not set")
    return found
