"""A wall clock that one process sets and others read: python -m benchmarks.clock FILE PYTHON -m MODULE ..."""

import mmap
import runpy
import sys
import time
from pathlib import Path


class Clock:
    """The real time plus an offset, which is kept in a file. It runs on between jumps."""

    def __init__(self, path):
        self.path, self._real = Path(path), time.time
        if not self.path.exists():
            self.path.write_bytes(bytes(8))
        with self.path.open("r+b") as file:
            self._offset = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def now(self):
        return self._real() + self._offset[0]

    def jump(self, seconds):
        self._offset[0] += seconds

    @property
    def wrapper(self):
        """In front of a `python -m` command, makes it and its forks live by this clock."""
        return [sys.executable, "-m", "benchmarks.clock", str(self.path)]


if __name__ == "__main__":
    _, path, _python, _dash_m, *sys.argv = sys.argv
    time.time = Clock(path).now
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
