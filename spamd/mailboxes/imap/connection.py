"""One IMAP connection. Only `move` and `make_junk` change the account. Raises FolderError."""

import imaplib
import re
import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from imapclient import IMAPClient

from spamd.errors import FolderError
from spamd.mail.message import read_truncated
from spamd.mailboxes.folder_names import FolderNames
from spamd.mailboxes.folders import FolderRole, flags

INBOX = "INBOX"
# RFC 2177: a server may drop a client after 30 minutes, so IDLE is renewed within 29.
IDLE_SECONDS = 25 * 60
FETCH_BATCH = 20

_SEARCH_BATCH = 50_000  # the reply is one line, of which imaplib takes a megabyte
_FLAGS_BATCH = 500
_FIRST_PIECE_BYTES, _LATER_PIECE_BYTES = 512 * 1024, 4 * 1024 * 1024
_STOP_CHECK_SECONDS = 0.5
# Not every keyword: servers set some of their own, such as $HasAttachment.
_USERS_MARK = re.compile(
    r"\\(seen|flagged|answered|deleted|draft)|\$?(not|non)?junk|\$(forwarded|phishing|label\d)", re.IGNORECASE
)

Attributes = dict[bytes, Any]  # of one message, as FETCH gives them


class ConnectionLostError(FolderError):
    """The connection broke. The last command may or may not have been carried out."""


class _ExpungedError(Exception):
    """A message was expunged while it was being read."""


class ImapMailbox(NamedTuple):
    name: str
    path: list[str]
    uses: list[str]  # its special-use flags, in lower case


class SelectedMailbox(NamedTuple):
    validity: int
    messages: int
    last_uid: int  # no message has a higher one


class FetchedMessage(NamedTuple):
    uid: int
    raw: bytes
    size: int
    arrived: float
    flags: str


class PatchedClient(IMAPClient):  # type: ignore[misc]
    def _poll_socket(self, sock: object, timeout: object = None) -> bool:
        """Make idle_check read at once. Its own wait overlooks responses that are already buffered."""
        return True


class ImapConnection:
    def __init__(self, client: PatchedClient, name: str) -> None:
        self.client, self.name = client, name
        client.normalise_times = False  # local time is ambiguous when the clocks go back
        self.downloaded = 0  # bytes of mail
        self._last_idled: tuple[str, SelectedMailbox] | None = None

    def has(self, capability: str) -> bool:
        with translating(self.name):
            return bool(self.client.has_capability(capability))

    def mailboxes(self) -> list[ImapMailbox]:
        """List the user's own mailboxes. Shared and public ones hold what other people have filed."""
        with translating(self.name):
            is_own = self._namespaces()
            listed = self.client.list_folders()
        found = []
        for uses, delimiter, name in listed:
            separator = delimiter.decode() if delimiter else ""
            prefixes = [prefix for prefix in is_own if (name + separator).startswith(prefix)]
            if name.upper() == INBOX or not prefixes or is_own[max(prefixes, key=len)]:
                path = name.split(separator) if separator else [name]
                found.append(ImapMailbox(name, path, [use.decode().lower() for use in uses]))
        return found

    def _namespaces(self) -> dict[str, bool]:
        """Map each namespace prefix to whether it is the user's own. Personal ones come first."""
        if not self.has("NAMESPACE"):
            return {"": True}
        personal, other_users, shared = (group or () for group in self.client.namespace())
        is_own = {prefix: True for prefix, _ in personal}
        return is_own | {prefix: False for prefix, _ in (*other_users, *shared) if prefix not in is_own}

    def status(self, mailbox: str, wanted: Sequence[str]) -> dict[bytes, int]:
        with translating(f"{self.name}/{mailbox}"):
            return dict(self.client.folder_status(mailbox, wanted))

    @contextmanager
    def examined(self, mailbox: str) -> Iterator[SelectedMailbox]:
        """Open a mailbox read-only, for `search`, `attributes` and `messages`."""
        with translating(f"{self.name}/{mailbox}"):
            reply = self.client.select_folder(mailbox, readonly=True)
            yield SelectedMailbox(reply[b"UIDVALIDITY"], reply[b"EXISTS"], self._last_uid(reply))
            self.client.close_folder()  # expunges nothing after EXAMINE

    def _last_uid(self, reply: dict[bytes, int]) -> int:
        if b"UIDNEXT" in reply:
            return reply[b"UIDNEXT"] - 1
        return max(self.client.search(["UID", "*"]), default=0) if reply[b"EXISTS"] else 0  # Courier

    def search(self, selected: SelectedMailbox, criteria: Sequence[object]) -> list[int]:
        """Return the matching UIDs, in rising order."""
        if selected.messages <= _SEARCH_BATCH:
            return sorted(self.client.search(list(criteria))) if selected.messages else []
        found: set[int] = set()
        # From the top down, because an expunge moves the messages above it down.
        for last in range(selected.messages, 0, -_SEARCH_BATCH):
            first = max(1, last - _SEARCH_BATCH + 1)
            found.update(self.client.search([f"{first}:{last}", *criteria]))
        return sorted(found)

    def attributes(self, uids: Sequence[int], wanted: Sequence[str]) -> Iterator[tuple[int, Attributes]]:
        for start in range(0, len(uids), _FLAGS_BATCH):
            yield from self.client.fetch(uids[start : start + _FLAGS_BATCH], wanted).items()

    def messages(
        self, uids: Sequence[int], *, headers_only: bool = False, whole_up_to: int = 0
    ) -> Iterator[FetchedMessage]:
        """Fetch messages without marking them read. Those that have been expunged are left out.

        One that is longer than `whole_up_to` bytes is shortened to the part that spamd reads.
        """
        section = "HEADER" if headers_only else ""
        wanted = ["FLAGS", "INTERNALDATE", "RFC822.SIZE", f"BODY.PEEK[{section}]<0.{_FIRST_PIECE_BYTES}>"]
        for start in range(0, len(uids), FETCH_BATCH):
            for uid, attributes in self.client.fetch(uids[start : start + FETCH_BATCH], wanted).items():
                if first_piece := body_in(attributes):
                    size = attributes.get(b"RFC822.SIZE", len(first_piece))
                    pieces = self._pieces(uid, section, first_piece)
                    with suppress(_ExpungedError):
                        raw = b"".join(pieces) if size <= whole_up_to else read_truncated(pieces)
                        yield FetchedMessage(uid, raw, size, _arrival(attributes), flags_of(attributes))

    def _pieces(self, uid: int, section: str, piece: bytes) -> Iterator[bytes]:
        """Yield the first piece and fetch all the others, since the identity covers the whole message."""
        offset, asked = 0, _FIRST_PIECE_BYTES
        while True:
            self.downloaded += len(piece)
            yield piece
            if len(piece) != asked:
                return
            offset, asked = offset + asked, _LATER_PIECE_BYTES
            reply = self.client.fetch([uid], [f"BODY.PEEK[{section}]<{offset}.{asked}>"])
            if uid not in reply:
                raise _ExpungedError
            piece = body_in(reply[uid])

    def check_can_move(self) -> None:
        if not self.has("MOVE") and not self.has("UIDPLUS"):
            raise FolderError(
                f"{self.name} has neither MOVE nor UIDPLUS, so it cannot move one message "
                "without expunging others; nothing is moved"
            )

    def are_untouched(self, uids: Sequence[int]) -> bool:
        """Return whether all these messages of the open mailbox are still there, unread and unmarked."""
        return {uid for uid, each in self.attributes(uids, ["FLAGS"]) if is_untouched(each)} >= set(uids)

    def move(
        self, mailbox: str, validity: int, uids: Sequence[int], target: str, *, only_untouched: bool = False
    ) -> bool:
        """Move messages with their flags, touching no others. An interruption loses no mail.

        With `only_untouched`, look at their flags last of all, and return False if that prevents the move.
        """
        self.check_can_move()
        with translating(f"{self.name}/{mailbox}"):
            if self.client.select_folder(mailbox)[b"UIDVALIDITY"] != validity:
                raise FolderError(f"{self.name}/{mailbox} has been renumbered; nothing was moved")
            may_move = not only_untouched or self.are_untouched(uids)
            if may_move and self.has("MOVE"):
                self.client.move(uids, target)
            elif may_move:
                self.client.copy(uids, target)
                self.client.delete_messages(uids, silent=True)
                self.client.uid_expunge(uids)
        with self.examined(mailbox):
            pass  # CLOSE after SELECT would expunge what the user has marked deleted
        return may_move

    def make_junk(self, names: FolderNames) -> str:
        """Return the Junk folder's name, after creating the folder if there is none."""
        if found := junk_among(self.mailboxes(), names):
            return found
        with translating(self.name):
            name = next(iter(self._namespaces()), "") + "Junk"
            self.client.create_folder(name)
            self.client.subscribe_folder(name)
        return name

    def idle(self, mailbox: str, seconds: float, stopping: Callable[[], bool]) -> None:
        """Block until the mailbox may have changed since the last call, or the time is up."""
        with self.examined(mailbox) as selected:
            before, self._last_idled = self._last_idled, (mailbox, selected)
            if before != self._last_idled:
                return
            self.client.idle()
            self._wait_for_update(time.monotonic() + min(seconds, IDLE_SECONDS), stopping)
            self.client.idle_done()

    def _wait_for_update(self, deadline: float, stopping: Callable[[], bool]) -> None:
        was_readable = False
        while not stopping() and (left := deadline - time.monotonic()) > 0:
            responses = self.client.idle_check()
            is_closed = was_readable and not responses
            if is_closed or any(response[0] != b"OK" for response in responses):  # OK is a keep-alive
                return
            poller = select.poll()
            poller.register(self.client.socket(), select.POLLIN)
            was_readable = bool(poller.poll(1000 * min(left, _STOP_CHECK_SECONDS)))

    def close(self) -> None:
        with suppress(OSError, imaplib.IMAP4.error):
            self.client.shutdown()


@contextmanager
def translating(name: str) -> Iterator[None]:
    """Turn socket and IMAP errors into a FolderError that starts with `name`."""
    try:
        yield
    except (OSError, imaplib.IMAP4.abort) as error:
        raise ConnectionLostError(f"{name}: {error}") from error
    except (imaplib.IMAP4.error, UnicodeError) as error:
        raise FolderError(f"{name}: {error}") from error


def flags_of(attributes: Attributes) -> str:
    marks = _marks_in(attributes)
    return flags(read=r"\Seen" in marks, keywords=marks)


def is_untouched(attributes: Attributes) -> bool:
    """Return whether a message has none of the flags and keywords that a user's deeds leave."""
    return not any(map(_USERS_MARK.fullmatch, _marks_in(attributes)))


def _marks_in(attributes: Attributes) -> list[str]:
    return [str(mark, "latin-1") for mark in attributes.get(b"FLAGS", ()) if isinstance(mark, bytes)]


def junk_among(mailboxes: Sequence[ImapMailbox], names: FolderNames) -> str | None:
    """Return the folder for spam: the one flagged as Junk, or else the topmost with such a name."""
    junk = [mailbox for mailbox in mailboxes if names.role_of(mailbox.path, mailbox.uses) == FolderRole.JUNK]
    junk.sort(key=lambda mailbox: (r"\junk" not in mailbox.uses, len(mailbox.path), mailbox.name))
    return junk[0].name if junk else None


def _arrival(attributes: Attributes) -> float:
    moment = attributes.get(b"INTERNALDATE")
    return float(moment.timestamp()) if moment else time.time()


def body_in(attributes: Attributes) -> bytes:
    return next((value for key, value in attributes.items() if key.startswith(b"BODY[") and value), b"")
