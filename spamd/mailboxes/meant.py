"""A directory that is said to be all ham, or all spam, may be someone's whole account.

This tells the mail that can be meant from the rest, such as the Junk folder among ham.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from spamd.mailboxes.base import Place
from spamd.mailboxes.names import FolderNames, folder_path, is_inbox


class Meant:
    def __init__(self, root: Path, files: Sequence[Path], names: FolderNames, *, spam: bool) -> None:
        self._root, self._spam = root, spam
        self._kind_of = cache(lambda parts: names.kind(folder_path(parts)))
        self._is_only_junk = spam and self._is_whole_account(files)

    def why_not(self, file: Path, *, is_mbox: bool) -> str | None:
        # A single message is named after its subject, which says nothing about where it was.
        parts = self._parts(file)
        kind = self._kind_of(parts if is_mbox else parts[:-1])
        if kind in (None, Place.SENT):
            return "in a Trash, Sent or Drafts folder"
        if kind == Place.JUNK and not self._spam:
            return "in a Junk folder; give that folder to --spam"
        if kind == Place.ORDINARY and self._is_only_junk:
            return "not in this account's Junk folder"
        return None

    def _is_whole_account(self, files: Sequence[Path]) -> bool:
        """It has an inbox, and a Junk, Trash, Sent or Drafts folder."""
        file_names = {name for file in files for name in self._parts(file)}
        has_inbox = any(is_inbox(folder_path([name])) for name in file_names)
        return has_inbox and any(self._kind_of((name,)) != Place.ORDINARY for name in file_names)

    def _parts(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self._root.parts) :]
