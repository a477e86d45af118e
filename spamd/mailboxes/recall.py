"""Finds a journal entry's message in a user's IMAP account, and moves it between the inbox and Junk.

admin/recall.py and admin/sweep.py decide what to move. Raises FolderError if the account cannot be reached.
"""

import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from spamd.config import Config
from spamd.errors import FolderError
from spamd.mail import trace
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.mailboxes.folder_names import FolderNames
from spamd.mailboxes.imap import login
from spamd.mailboxes.imap.connection import INBOX, ImapConnection, body_in, is_untouched, junk_among
from spamd.mailboxes.sources import imap_owner
from spamd.sandbox.pool import BlockingPool
from spamd.store.journal import Entry
from spamd.training.teaching import Identities, identities_of, whole_message_pool

_NO_LOGIN = "there is no imap source for this user, no recall.imap, and no doveadm; see docs/mailboxes.md"
_PLAIN_ID = re.compile(r"[\w@.+=$/-]+", re.ASCII)
_MESSAGE_ID_HEADER = "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]<0.2000>"
SEARCH_SLACK = timedelta(days=2)  # a server searches by days, in its own time zone
_HEADER_SLACK_BYTES = 64 * 1024  # what delivery may add or remove


class CopyIdentity(NamedTuple):
    identity: bytes  # as in the journal
    as_learned: Identities
    delivery: str  # differs when the same message is sent again, and not when a copy is moved


IdentityPool = BlockingPool[bytes, CopyIdentity]


class FoundCopies(NamedTuple):
    """The copies of one message in one mailbox."""

    mailbox: str
    validity: int
    uids: list[int]
    has_namesake: bool = False  # another message there has its Message-ID
    is_touched: bool = False  # the user has read, flagged, answered or marked one of them


class RecallAccount:
    """One user's open account."""

    def __init__(self, connection: ImapConnection, config: Config, pool: IdentityPool) -> None:
        self._connection, self._pool = connection, pool
        self._names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)

    def find(self, entry: Entry, *, in_junk: bool) -> FoundCopies:
        """Search for candidates, and keep those with the entry's identity: a Message-ID can be forged."""
        connection = self._connection
        if (mailbox := self._mailbox(in_junk)) is None:
            return FoundCopies("", 0, [])
        with connection.examined(mailbox) as selected:
            candidates = connection.search(selected, ["UNDELETED", *_criteria(entry)])
            uids = [
                message.uid
                for message in connection.messages(candidates)
                if self._matches(entry, message.raw)
            ]
            is_touched = not connection.are_untouched(uids)
        has_namesake = bool(plain_id(entry.message_id)) and len(candidates) > len(uids)
        return FoundCopies(mailbox, selected.validity, uids, has_namesake, is_touched)

    def unread_message_ids(self, since: float, *, in_junk: bool) -> set[str]:
        """Return the plain Message-IDs of the untouched mail that has arrived since about then."""
        connection, found = self._connection, set[str]()
        if (mailbox := self._mailbox(in_junk)) is None:
            return found
        with connection.examined(mailbox) as selected:
            uids = connection.search(selected, ["UNSEEN", "SINCE", date.fromtimestamp(since) - SEARCH_SLACK])
            for _, attributes in connection.attributes(uids, ["FLAGS", _MESSAGE_ID_HEADER]):
                if is_untouched(attributes):
                    found.update(_PLAIN_ID.findall(body_in(attributes).decode("latin-1")))
        return found

    def move(self, found: FoundCopies, *, to_junk: bool, only_untouched: bool = False) -> bool:
        """Return whether they were moved, which only `only_untouched` can prevent."""
        connection = self._connection
        target = connection.make_junk(self._names) if to_junk else INBOX
        return connection.move(
            found.mailbox, found.validity, found.uids, target, only_untouched=only_untouched
        )

    def _mailbox(self, is_junk: bool) -> str | None:
        return junk_among(self._connection.mailboxes(), self._names) if is_junk else INBOX

    def _matches(self, entry: Entry, raw: bytes) -> bool:
        [(identified, _)] = self._pool.read([raw])
        if identified is None:
            return False
        return entry.identity in (identified.identity, identified.as_learned.current)


@contextmanager
def open_account(config: Config, user: str, pool: IdentityPool) -> Iterator[RecallAccount]:
    """Log in to a user's account, and close the connection afterwards."""
    with closing(_connect(config, user)) as connection:
        yield RecallAccount(connection, config, pool)


def has_login(config: Config) -> bool:
    """Return whether there is a way into any account."""
    has_source = any(source.imap for source in config.learn.sources)
    return has_source or bool(config.recall.imap) or _has_doveadm(config)


def _has_doveadm(config: Config) -> bool:
    command = config.recall.doveadm_command
    return bool(command and shutil.which(command[0]))


def _connect(config: Config, user: str) -> ImapConnection:
    """Return a connection by the first login method that works."""
    failures = []
    for log_in in _login_methods(config, user):
        try:
            return log_in()
        except FolderError as error:
            failures.append(error)
    raise failures[0] if failures else FolderError(_NO_LOGIN)


def _login_methods(config: Config, user: str) -> list[Callable[[], ImapConnection]]:
    names = dict.fromkeys([user, user.partition("@")[0]])  # a login may be the address or its local part
    methods: list[Callable[[], ImapConnection]] = [
        partial(login.as_source, source)
        for name in names
        for source in config.learn.sources
        if source.imap and imap_owner(source, config) == name
    ]
    if methods:
        return methods
    if config.recall.imap:
        return [partial(login.as_master, config.recall, name) for name in names]
    if _has_doveadm(config):
        return [partial(login.through_doveadm, config.recall.doveadm_command, name) for name in names]
    return []


def _criteria(entry: Entry) -> list[object]:
    if message_id := plain_id(entry.message_id):
        return ["HEADER", "Message-ID", message_id]
    # Line ends alone can change the size by half.
    smallest, largest = max(0, entry.size // 2 - _HEADER_SLACK_BYTES), 2 * entry.size + _HEADER_SLACK_BYTES
    return ["SINCE", date.fromtimestamp(entry.time) - SEARCH_SLACK, "LARGER", smallest, "SMALLER", largest]


def plain_id(message_id: str | None) -> str | None:
    """Return the Message-ID if it is plain enough for any server to find, and cannot inject a command."""
    bare = (message_id or "").strip("<> ")
    return bare if _PLAIN_ID.fullmatch(bare) else None


def identity_pool() -> IdentityPool:
    """Return a sandbox pool that computes the identity of raw messages. The sorter uses it too."""
    return whole_message_pool(_identify)


def _identify(raw: bytes) -> CopyIdentity:
    message = parse(raw)
    delivery = f"{trace.delivery_key(message.fields)}-{zlib.crc32(message.get(b'message-id')):x}"
    return CopyIdentity(identity(message), identities_of(message), delivery)
