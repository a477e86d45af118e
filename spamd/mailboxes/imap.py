"""An IMAP account. Folders are opened with EXAMINE and read with BODY.PEEK, so nothing changes."""

import imaplib
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from imapclient import IMAPClient

from spamd.config.endpoints import Endpoint
from spamd.errors import FolderError
from spamd.mail import limits
from spamd.mailboxes.base import Copy, Folder, Place, flags
from spamd.mailboxes.names import FolderNames

_TIMEOUT = 60
_FETCH_AT_ONCE = 20
# IMAPClient overlooks news that comes in one read with the start of IDLE, until that IDLE ends.
_LONGEST_IDLE = 5


@contextmanager
def _translating(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, imaplib.IMAP4.error, UnicodeError) as error:
        raise FolderError(f"{name}: {error}") from error


class ImapAccount:
    def __init__(self, server: Endpoint, password: str, ca_file: str | None) -> None:
        self.name = f"{server.protocol}://{server.user}@{server.host}"
        self._junk: _ImapFolder | None = None
        with _translating(self.name):
            tls = ssl.create_default_context(cafile=ca_file)
            self.client = IMAPClient(
                server.host, server.port, ssl=server.protocol == "imaps", ssl_context=tls, timeout=_TIMEOUT
            )
            try:
                if server.protocol == "imap" and not server.is_local:
                    self.client.starttls(tls)
                if password.isascii():
                    self.client.login(server.user, password)
                else:
                    self.client.plain_login(server.user, password)
            except BaseException:
                self.close()
                raise

    def folders(self, names: FolderNames) -> list[Folder]:
        found = []
        with _translating(self.name):
            for uses, delimiter, mailbox in self.client.list_folders():
                parts = mailbox.split(delimiter.decode()) if delimiter else [mailbox]
                marks = [use.decode() for use in uses]
                if place := names.place(parts, marks):
                    found.append(_ImapFolder(self, mailbox, place))
                    if "\\Junk" in marks or (place == Place.JUNK and self._junk is None):
                        self._junk = found[-1]
        if self._junk:
            self._junk = next((folder for folder in found if folder.name == self._junk.name), None)
        return list(found)

    def idle(self, seconds: float, stopping: Callable[[], bool]) -> bool:
        """Wait for a change in Junk, which every move that matters causes. False if we can't."""
        with _translating(self.name):
            if self._junk is None or not self.client.has_capability("IDLE"):
                return False
            deadline = time.monotonic() + seconds
            while not stopping() and time.monotonic() < deadline:
                with self._junk.examined() as opened:
                    known = self._junk.status
                    if (opened.get(b"UIDNEXT"), opened[b"EXISTS"]) != (
                        known.get(b"UIDNEXT"),
                        known.get(b"MESSAGES"),
                    ):
                        break
                    if self._idle_once(min(deadline, time.monotonic() + _LONGEST_IDLE), stopping):
                        break
        return True

    def _idle_once(self, deadline: float, stopping: Callable[[], bool]) -> bool:
        """Whether the server had news."""
        self.client.idle()
        news: list[tuple[object, ...]] = []
        while not news and not stopping() and (left := min(deadline - time.monotonic(), 1)) > 0:
            asked = time.monotonic()
            news = self.client.idle_check(left)
            if time.monotonic() - asked < left / 2:  # news, or a closed connection
                break
        return any(response[0] != b"OK" for response in [*news, *self.client.idle_done()[1]])

    def close(self) -> None:
        with suppress(OSError, imaplib.IMAP4.error):
            self.client.shutdown()


class _ImapFolder(Folder):
    def __init__(self, account: ImapAccount, mailbox: str, place: Place) -> None:
        super().__init__(f"{account.name}/{mailbox}", place)
        self._client, self._mailbox = account.client, mailbox
        self._validity = 0
        self.status: dict[bytes, int] = {}

    @contextmanager
    def examined(self) -> Iterator[dict[bytes, int]]:
        with _translating(self.name):
            yield self._client.select_folder(self._mailbox, readonly=True)
            self._client.close_folder()  # expunges nothing after EXAMINE

    def stamp(self) -> str | None:
        with _translating(self.name):
            shows_flag_changes = self._client.has_capability("CONDSTORE")
            wanted = ["UIDVALIDITY", "UIDNEXT", "MESSAGES"] + ["HIGHESTMODSEQ"] * shows_flag_changes
            self.status = self._client.folder_status(self._mailbox, wanted)
        return str(sorted(self.status.items())) if self.status.get(b"HIGHESTMODSEQ") else None

    def listing(self) -> dict[str, str]:
        with self.examined() as opened:
            self._validity = opened[b"UIDVALIDITY"]
            uids = self._client.search(["UNDELETED"])
            found = {}
            for start in range(0, len(uids), 500):
                for uid, data in self._client.fetch(uids[start : start + 500], ["FLAGS"]).items():
                    marks = [
                        str(mark, "latin-1") for mark in data.get(b"FLAGS", ()) if isinstance(mark, bytes)
                    ]
                    found[f"{self._validity}.{uid}"] = flags(read="\\Seen" in marks, keywords=marks)
        return found

    def read(self, names: Sequence[str]) -> Iterator[Copy]:
        uids = [int(name.partition(".")[2]) for name in names]
        with self.examined() as opened:
            for start in range(
                0, len(uids) if opened[b"UIDVALIDITY"] == self._validity else 0, _FETCH_AT_ONCE
            ):
                wanted = ["INTERNALDATE", f"BODY.PEEK[]<0.{limits.RAW_BYTES}>"]
                for uid, data in self._client.fetch(uids[start : start + _FETCH_AT_ONCE], wanted).items():
                    if raw := data.get(b"BODY[]<0>"):
                        arrived = data.get(b"INTERNALDATE")
                        yield Copy(
                            f"{self._validity}.{uid}", raw, arrived.timestamp() if arrived else time.time()
                        )
