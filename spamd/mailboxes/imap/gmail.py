"""Gmail shows labels as folders, keeps archived mail only in All Mail, and limits downloads."""

import time
from collections.abc import Collection, Iterable

from imapclient import imap_utf7

from spamd.mailboxes.imap.connection import Mailbox

CAPABILITY = "X-GM-EXT-1"
LABELS = "X-GM-LABELS"

# Google suspends IMAP for an account that downloads 2,500 MB in a day. Its owner's devices need some.
_BYTES_A_DAY = 1000 * 10**6
_BYTES_AT_ONCE = 200 * 10**6
_DAY_SECONDS = 24 * 3600
_ROOTS = ("[Gmail]", "[Google Mail]")
_OWN_WRITING = frozenset([r"\Sent", r"\Draft"])


class Allowance:
    """How much may be downloaded. It fills at an even rate, so no day's total passes the limit."""

    def __init__(self) -> None:
        self._left = float(_BYTES_AT_ONCE)
        self._filled = time.time()

    def spend(self, size: int) -> None:
        self._left -= size

    def is_spent(self) -> bool:
        now = time.time()
        earned = max(0, now - self._filled) * _BYTES_A_DAY / _DAY_SECONDS
        self._left, self._filled = min(self._left + earned, _BYTES_AT_ONCE), now
        return self._left <= 0


def is_all_mail(mailbox: Mailbox) -> bool:
    return r"\all" in mailbox.uses and mailbox.path[0] in _ROOTS


def decoded(labels: Iterable[bytes | int]) -> set[str]:
    return {imap_utf7.decode(label) if isinstance(label, bytes) else str(label) for label in labels}


def is_own_writing(labels: set[str]) -> bool:
    """A label on a conversation brings the user's own replies into its folder."""
    return not labels.isdisjoint(_OWN_WRITING)


def is_in_another_folder(labels: set[str], folders: Collection[str]) -> bool:
    return r"\Inbox" in labels or not labels.isdisjoint(folders)
