"""Wakes a waiting thread when the file system reports a change. Without reports, time does."""

import logging
import os
import threading
import time
from pathlib import Path

import watchfiles

_POLL_SECONDS = 0.1
_GATHER_MILLISECONDS = 500  # at most, for changes that keep coming
_FIRST_REPORT_MILLISECONDS = 200  # if nothing changes
_log = logging.getLogger(__name__)


class Watcher:
    def __init__(self) -> None:
        self._changed = threading.Event()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._directories: set[Path] = set()

    def wait(self, directories: set[Path], seconds: float, stop: threading.Event) -> None:
        if directories != self._directories:
            self.close()
            self._directories, self._stop = directories, threading.Event()
            if directories:
                self._thread = threading.Thread(
                    target=self._watch, args=(directories, self._stop), daemon=True
                )
                self._thread.start()
        deadline = time.monotonic() + seconds
        while not stop.is_set() and (left := deadline - time.monotonic()) > 0:
            if self._changed.wait(min(left, _POLL_SECONDS)):
                break
        self._changed.clear()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()
        self._directories, self._thread = set(), None

    def _watch(self, directories: set[Path], stop: threading.Event) -> None:
        reports = watchfiles.watch(
            *directories,
            watch_filter=_may_be_mail,
            debounce=_GATHER_MILLISECONDS,
            stop_event=stop,
            rust_timeout=_FIRST_REPORT_MILLISECONDS,
            yield_on_timeout=True,
            recursive=False,
        )
        try:
            for count, changes in enumerate(reports):
                if changes or not count:  # the first covers what happened before the watch began
                    self._changed.set()
        except (OSError, RuntimeError) as error:
            _log.warning("no change notifications (%s); looking at every interval instead", error)


def _may_be_mail(_: watchfiles.Change, path: str) -> bool:
    name = os.path.basename(path)
    return not name.startswith((".", "dovecot")) and not name.endswith(("-wal", "-shm", ".db", ".log"))
