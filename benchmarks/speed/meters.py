"""Time and memory, of a command or of a process with all its descendants."""

import ctypes
import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple

ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

_USER_TIME, _CHILDRENS_SYSTEM_TIME = 11, 14  # in /proc/PID/stat, counted from after the name
_READ_ATTEMPTS = 10
_SAMPLE_SECONDS = 0.05


class Run(NamedTuple):
    seconds: float
    megabytes: float  # at the peak of its largest process


def timed(command, environment=None, stdin=os.devnull, statuses=(0,)):
    started = time.perf_counter()
    with open(stdin, "rb") as source:
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *map(str, command)],
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
        )
    assert done.returncode in statuses, done.stderr
    return Run(time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024)


def family(pid):
    """The process and its descendants."""
    children = []
    for listing in glob(f"/proc/{pid}/task/*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
            children += Path(listing).read_text().split()
    return [pid, *(each for child in children for each in family(int(child)))]


def processor_seconds(*pids):
    """So far, with all descendants, living or not."""
    # A process that ends meanwhile gives its time to its parent, so then all are read again.
    for _ in range(_READ_ATTEMPTS):
        with suppress(FileNotFoundError, ProcessLookupError):
            return sum(_ticks(member) for pid in pids for member in family(pid)) / os.sysconf("SC_CLK_TCK")
    raise ProcessLookupError(f"one of the processes {pids} has ended")


def _ticks(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[_USER_TIME : _CHILDRENS_SYSTEM_TIME + 1]))


def exact_seconds(pid):
    """The processor time of this process alone. It is exact, where `processor_seconds` counts in ticks."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def own_seconds():
    """The processor time of this process, and of its children that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def megabytes(pid):
    """With all descendants. A page that processes share is divided among them."""
    return sum(_megabytes(f"/proc/{each}/smaps_rollup", "Pss") for each in family(pid))


def most_megabytes_during(work, pid):
    """The highest reading of `megabytes` while `work` runs."""
    most = megabytes(pid)
    with ThreadPoolExecutor() as threads:
        working = threads.submit(work)
        while not wait([working], timeout=_SAMPLE_SECONDS).done:
            most = max(most, megabytes(pid))
        working.result()
    return most


def peak_megabytes(pid):
    """Of this process alone, with the pages that it shares."""
    return _megabytes(f"/proc/{pid}/status", "VmHWM")


def heap_megabytes(pid):
    """Of this process alone: what it has in memory that no file backs."""
    return _megabytes(f"/proc/{pid}/status", "RssAnon")


def _megabytes(path, key):
    try:
        kilobytes = Path(path).read_text().partition(f"\n{key}:")[2].split()
    except (FileNotFoundError, ProcessLookupError):  # a sandbox that has just ended
        return 0
    return int(kilobytes[0]) / 1024 if kilobytes else 0
