"""Adds spamd's headers above a message, and renames incoming headers that look like them.

No other byte changes. The message is streamed in chunks, and never parsed or held whole.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from spamd.mail.message import HEADER_END, Header

RENAMED_PREFIX = b"X-Original-"

_RESULTS = "Authentication-Results"
_WHOLE_FIELD = re.compile(rb"(?P<name>[!-9;-~]++)[ \t]*+:.*+\n(?>[ \t].*+\n)*+(?=[^ \t])")
_SEARCHED_BYTES = 64 * 1024
_MBOX_FROM_LINE = re.compile(rb"From (?![ \t]*:)")


def splice(
    chunks: Iterable[bytes],
    headers: Sequence[Header],
    prefix: str,
    newline: str = "\r\n",
    *,
    forged_results: Collection[int] = (),
) -> Iterator[bytes]:
    """Yield `headers`, then the message with its own verdict headers renamed.

    `forged_results` are the Authentication-Results headers to rename too, numbered from 0 at the top.
    """
    chunks = filter(None, chunks)
    first = next(chunks, b"")
    if first.startswith((b" ", b"\t")):  # it would continue our last header
        headers = [*headers, (f"{prefix}-Note", "the message begins with a folded line:")]
    yield "".join(f"{name}: {value}\n" for name, value in headers).replace("\n", newline).encode()
    yield from _HeaderRenamer(prefix, forged_results).renamed(chain([first], chunks))


def splice_file(
    chunks: Iterable[bytes], headers: Sequence[Header], prefix: str, *, forged_results: Collection[int] = ()
) -> Iterator[bytes]:
    """Splice a message from a file or pipe, keeping its line ends, and its mbox From line on top."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    line, line_end, rest = first.partition(b"\n")
    if line_end and _MBOX_FROM_LINE.match(line):
        yield line + line_end
        first = rest
    newline = "\r\n" if first.partition(b"\n")[0].endswith(b"\r") else "\n"
    yield from splice(chain([first], chunks), headers, prefix, newline, forged_results=forged_results)


def without_headers(chunks: Iterable[bytes], is_unwanted: Callable[[bytes], bool]) -> Iterator[bytes]:
    """Yield the message without the headers whose names `is_unwanted` picks.

    Only its start is searched, which is where our own servers add theirs.
    """
    chunks, head = iter(chunks), b""
    while len(head) < _SEARCHED_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    position, kept = 0, []
    while position < _SEARCHED_BYTES and (field := _WHOLE_FIELD.match(head, position)):
        if not is_unwanted(field["name"]):
            kept.append(field[0])
        position = field.end()
    yield b"".join([*kept, head[position:]])
    yield from chunks


def is_verdict(name: bytes, prefix: str) -> bool:
    """Return whether a header name is `prefix`, or one of the names under it."""
    found = _own_header_pattern(prefix).match(b"\n" + name + b":")
    return found is not None and not found["results"]


@lru_cache(maxsize=8)
def _own_header_pattern(prefix: str) -> re.Pattern[bytes]:
    """Match the line end before a verdict header or, as the group `results`, Authentication-Results."""
    verdict = re.escape(prefix) + r"[-: \t]"
    return re.compile(rf"\n(?={verdict}|(?P<results>{_RESULTS}[: \t]))".encode(), re.IGNORECASE)


class _HeaderRenamer:
    """Renames headers in one message, wherever its chunk boundaries fall."""

    def __init__(self, prefix: str, forged_results: Collection[int]) -> None:
        self._pattern = _own_header_pattern(prefix)
        self._longest_match = len("\n:") + max(len(prefix), len(_RESULTS))
        self._forged_results = forged_results
        self._results_seen = 0

    def renamed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # With a line end in front, the first line starts like any other.
        pieces = filter(None, self._pieces(chain([b"\n"], chunks)))
        yield next(pieces)[1:]
        yield from pieces

    def _pieces(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        undecided = b""  # the start of a line, too short as yet to match the pattern
        for chunk in chunks:
            data = undecided + chunk
            if end := HEADER_END.search(data):
                yield self._rename_in(data[: end.end()]) + data[end.end() :]
                yield from chunks
                return
            short_line = data.rfind(b"\n", 1 - self._longest_match)
            cut = short_line if short_line >= 0 else len(data)
            yield self._rename_in(data[:cut])
            undecided = data[cut:]
        yield self._rename_in(undecided)

    def _rename_in(self, header: bytes) -> bytes:
        return self._pattern.sub(self._line_start, header)

    def _line_start(self, found: re.Match[bytes]) -> bytes:
        if found["results"]:
            number = self._results_seen
            self._results_seen += 1
            if number not in self._forged_results:
                return b"\n"
        return b"\n" + RENAMED_PREFIX
