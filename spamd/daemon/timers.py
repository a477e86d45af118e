"""For work that a loop does only now and then."""

import time


class Timer:
    def __init__(self, seconds: float = 0) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() >= self._due

    def every(self, seconds: float) -> bool:
        """True, and restarted, if it has run out."""
        if has_run_out := self.has_run_out:
            self.restart(seconds)
        return has_run_out
