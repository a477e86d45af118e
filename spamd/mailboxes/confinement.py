"""Opens the files of an account, whose owner may have put anything there, and nothing outside it."""

import io
import os
import stat
from pathlib import Path

from spamd.errors import FolderError

# No mail client nests folders nearly so deep.
MOST_LEVELS = 40


class Confinement:
    def __init__(self, root: Path | None) -> None:
        """Without a root, links may lead anywhere."""
        self._root = None if root is None else os.path.realpath(root)

    def open(self, path: Path) -> io.BufferedReader:
        """Raises FolderError for anything but a regular file inside the root."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)  # a FIFO would block
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise FolderError(f"{path} is not a regular file; remove it")
            if self._root:  # asks about the open file, because a link can be changed at any moment
                self._check(path, os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)"))
        except BaseException:
            os.close(descriptor)
            raise
        return open(descriptor, "rb")

    def check(self, directory: Path) -> None:
        if directory.is_symlink():
            self._check(directory, os.path.realpath(directory))

    def _check(self, path: Path, real_path: str) -> None:
        if self._root and real_path != self._root and not real_path.startswith(self._root + os.sep):
            raise FolderError(f"{path} is a link that leads out of its account, and is not followed")


ANYWHERE = Confinement(None)


def too_deep(directory: Path) -> FolderError:
    top = directory.parents[MOST_LEVELS - 2]
    return FolderError(f"{top} has folders nested over {MOST_LEVELS} deep; the deeper ones are not read")


def in_words(error: OSError | FolderError) -> str:
    """Without Python's "[Errno 13]"."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
