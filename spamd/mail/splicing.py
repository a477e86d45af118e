"""Puts our headers above a message and renames the sender's verdicts. No other byte changes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

RENAMED_PREFIX = b"X-Original-"

_HEADER_END = re.compile(rb"\n\r?\n")


@lru_cache(maxsize=8)
def _verdict_line(prefix: str) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?=" + re.escape(prefix.encode()) + rb"[-: \t])", re.IGNORECASE)


def is_verdict(name: bytes, prefix: str) -> bool:
    return bool(_verdict_line(prefix).match(b"\n" + name + b":"))


def splice(
    chunks: Iterable[bytes], headers: Sequence[tuple[str, str]], prefix: str, newline: str = "\r\n"
) -> Iterator[bytes]:
    chunks = filter(None, chunks)
    first = next(chunks, b"")
    if first[:1] in (b" ", b"\t"):  # it would continue our last header
        headers = [*headers, (f"{prefix}-Note", "the message begins with a folded line:")]
    yield "".join(f"{name}: {value}\n" for name, value in headers).replace("\n", newline).encode()
    yield from _renamed(chain([first], chunks), prefix)


def splice_file(chunks: Iterable[bytes], headers: Sequence[tuple[str, str]], prefix: str) -> Iterator[bytes]:
    """For a message from a file or pipe: keeps its line ends, and its mbox From line on top."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    line, end, rest = first.partition(b"\n")
    if end and re.match(rb"From (?![ \t]*:)", line):
        yield line + end
        first = rest
    crlf = first.partition(b"\n")[0].endswith(b"\r")
    yield from splice(chain([first], chunks), headers, prefix, "\r\n" if crlf else "\n")


def _renamed(chunks: Iterator[bytes], prefix: str) -> Iterator[bytes]:
    pattern, renamed = _verdict_line(prefix), b"\n" + RENAMED_PREFIX
    held, skip = b"\n", 1  # the first line starts like any other
    for chunk in chunks:
        data = held + chunk
        if end := _HEADER_END.search(data):
            yield (pattern.sub(renamed, data[: end.end()]) + data[end.end() :])[skip:]
            yield from chunks
            return
        cut = data.rfind(b"\n", -len(prefix) - 1)  # a line too short to tell
        cut = len(data) if cut < 0 else cut
        if cut:
            yield pattern.sub(renamed, data[:cut])[skip:]
            skip = 0
        held = data[cut:]
    yield held[skip:]
