"""Turns the configured sources into accounts, and waits for them to change."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from spamd.config import Config
from spamd.config.settings import Source
from spamd.config.users import canonical
from spamd.errors import FolderError
from spamd.mailboxes import files, maildir, patterns
from spamd.mailboxes.base import Account, Folder, Place
from spamd.mailboxes.confinement import ANYWHERE, Confinement, in_words
from spamd.mailboxes.imap import gmail, login
from spamd.mailboxes.imap.account import ImapAccount
from spamd.mailboxes.names import FolderNames
from spamd.mailboxes.watching import Watcher
from spamd.model.lessons import OPERATOR

Complain = Callable[[str, str], None]  # a source's name, and what is wrong with it


class Feed(ABC):
    """Sources that one thread follows."""

    def __init__(self, config: Config, sources: Sequence[Source]) -> None:
        self.config, self.sources = config, sources
        self._names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)
        self._scans = files.Scans()
        self._watcher = Watcher()

    @abstractmethod
    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        """Those that can be read. `sources` are those of ours that no other daemon follows."""

    def source_of(self, folder: str) -> str:
        return self.sources[0].name

    def wait(self, seconds: float, folders: set[Path], stop: threading.Event) -> None:
        self._watcher.wait(folders, seconds, stop)

    def close(self) -> None:
        self._watcher.close()


class _Labelled(Feed):
    """All ham: and spam: folders of one owner form one account, so moves between them are seen."""

    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        changed: dict[Folder, float] = {}
        for source in sources:
            path = Path(source.ham or source.spam or "")
            try:
                folder = self._folder(path, source)
                directories = folder.watched if path.is_dir() else []
                changed[folder] = max(part.stat().st_mtime for part in [path, *directories])
            except OSError as error:
                complain(source.name, f"{path}: {error.strerror}")
        # The folder that changed last has the last word on a message that is in two.
        folders = sorted(changed, key=changed.__getitem__)
        owner = owner_of(self.sources[0], self.config)
        yield Account(f"labelled:{owner}", owner, folders, complete=False)

    def source_of(self, folder: str) -> str:
        return next(source.name for source in self.sources if folder in source.locations.values())

    def _folder(self, path: Path, source: Source) -> Folder:
        place = Place.HAM if source.ham else Place.SPAM
        # The operator's own folder may be one of links, as mail search tools make them.
        confinement = Confinement(path) if source.user else ANYWHERE
        if maildir.is_maildir(path):
            return maildir.MaildirFolder(path, place, confinement)
        return files.FileFolder(path, place, self._scans, confinement, self._names)


class _OnDisk(Feed):
    """One maildir: or mbox: source, which wildcards may make many accounts."""

    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        [source] = sources
        pattern = source.maildir or source.mbox or ""
        problems: list[str] = []
        roots = patterns.expand(pattern, problems.append)
        if not roots and not problems:
            problems.append(f"{pattern} matches nothing")
        for problem in problems:
            complain(source.name, problem)
        for root in roots:
            owner = owner_of(source, self.config, patterns.account_name(pattern, root))
            try:
                account = self._account(source, root, owner, complain)
            except (OSError, FolderError) as error:
                complain(source.name, in_words(error))
            except Exception as error:  # the other accounts go on
                complain(source.name, f"{root}: unexpected {error!r}")
            else:
                yield account

    def _account(self, source: Source, root: Path, owner: str, complain: Complain) -> Account:
        problems: list[str] = []
        if source.maildir:
            folders = maildir.account_folders(root, self._names, problems.append)
        else:
            folders = files.account_folders(root, self._names, self._scans, problems.append)
        for problem in problems:
            complain(source.name, problem)
        account = _account(str(root), owner, folders)
        return account._replace(complete=not problems, filed_by_us=root == self.config.maildir)


class _Imap(Feed):
    def __init__(self, config: Config, sources: Sequence[Source]) -> None:
        super().__init__(config, sources)
        self._account: ImapAccount | None = None
        self._allowance = gmail.Allowance()

    def accounts(self, sources: Sequence[Source], complain: Complain) -> Iterator[Account]:
        [source] = sources
        if self._account is None:
            self._account = ImapAccount(login.as_source(source), login.user_of(source), self._allowance)
        folders = self._account.folders(self._names)
        yield _account(login.account_name(source), imap_owner(source, self.config), folders)

    def wait(self, seconds: float, folders: set[Path], stop: threading.Event) -> None:
        if not (self._account and self._account.idle(seconds, stop.is_set)):
            stop.wait(seconds)

    def close(self) -> None:
        if self._account:
            self._account.connection.close()
        self._account = None


def _account(name: str, owner: str, folders: Sequence[Folder]) -> Account:
    sent = [folder for folder in folders if folder.place == Place.SENT]
    return Account(name, owner, [folder for folder in folders if folder.place != Place.SENT], sent=sent)


def owner_of(source: Source, config: Config, account_name: str = OPERATOR) -> str:
    return canonical(account_name if source.user is None else source.user, config.users)


def imap_owner(source: Source, config: Config) -> str:
    return owner_of(source, config, login.user_of(source))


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
