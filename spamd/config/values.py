"""The types that settings are declared with, and the parsing and printing of durations and sizes.

A spelling with two likely readings raises UnclearError, which names both.
"""

import enum
import math
import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_YEAR = 365 * DAY
KB = 1024  # as in Dovecot and Exim, and the safer reading for a limit on mail
MB = 1024 * KB
GB = 1024 * MB

_NAMES_OF_SECONDS = {
    0.001: "ms msec millisecond milliseconds",
    1: "s sec secs second seconds",
    MINUTE: "m min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w wk week weeks",
    30 * DAY: "mo month months",
    _YEAR: "y yr year years",
}
_NAMES_OF_BYTES = {
    1: "b byte bytes",
    KB: "k kb kib kilobyte kilobytes",
    MB: "m mb mib megabyte megabytes",
    GB: "g gb gib gigabyte gigabytes",
    1024 * GB: "t tb tib terabyte terabytes",
}
_SECONDS = {name: size for size, names in _NAMES_OF_SECONDS.items() for name in names.split()}
_BYTES = {name: size for size, names in _NAMES_OF_BYTES.items() for name in names.split()}
_AMOUNT = re.compile(r"\s*(?P<number>\d{1,18}(?:\.\d+)?|\.\d+)\s*(?P<unit>[a-zA-Z]+)\s*")
_NUMBER_WITH_SEPARATORS = re.compile(r"(?<!\d)\d++(?>[.,'’\s]\d++)++")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,'’\s]\d{3})+")
_DECIMAL = re.compile(r"\d+[.,]\d+")
_MOST_MONTHS = 84  # that anybody would write: seven years
_FEWEST_BARE_BYTES = 1000  # hardly any message is smaller


class Notation(enum.Enum):
    """How people write a value. coercion.py turns each notation into a plain value."""

    DURATION = enum.auto()
    SIZE = enum.auto()
    PROBABILITY = enum.auto()
    PATH = enum.auto()
    LOWER_CASE = enum.auto()
    DOMAIN = enum.auto()
    SENDER = enum.auto()
    FOLDER = enum.auto()


class Scale(enum.Enum):
    """How long a duration usually is. That decides which of its spellings are ambiguous."""

    WAIT = enum.auto()  # never months, so 5M is minutes
    ANY = enum.auto()
    RETENTION = enum.auto()  # days or months, where seconds by mistake would delete or send much mail


def about(meaning: str, *, default: str | None = None, restart: bool = False) -> Meta:
    """Return a setting's help. `default` describes a default whose value would be unclear."""
    return Meta(extra={"meaning": meaning, "default": default, "restart": restart})


def written_as(notation: Notation, scale: Scale = Scale.ANY) -> Meta:
    return Meta(extra={"notation": notation, "scale": scale})


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every mapping with fixed keys in the file."""


Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(gt=0)]
Probability = Annotated[float, Meta(gt=0, lt=1), written_as(Notation.PROBABILITY)]
Seconds = Annotated[float, Meta(gt=0, le=1e10), written_as(Notation.DURATION, Scale.WAIT)]
Retention = Annotated[float, Meta(gt=0, le=1e10), written_as(Notation.DURATION, Scale.RETENTION)]
SecondsOrZero = Annotated[float, Meta(ge=0, le=1e10), written_as(Notation.DURATION)]
Bytes = Annotated[int, Meta(gt=0), written_as(Notation.SIZE)]
FilePath = Annotated[Text, written_as(Notation.PATH)]
LowerCase = Annotated[Text, written_as(Notation.LOWER_CASE)]
DomainName = Annotated[Text, written_as(Notation.DOMAIN)]
FolderName = Annotated[Text, written_as(Notation.FOLDER)]
Sender = Annotated[Text, written_as(Notation.SENDER)]


class UnclearError(ValueError):
    """A value has two readings, or is not written as spamd needs it. The message says how to write it."""


def ambiguous(text: str, one: str, other: str, spellings: tuple[str, str]) -> UnclearError:
    return UnclearError(f"{text!r} could mean {one} or {other}; write {spellings[0]} or {spellings[1]}")


def parse_duration(text: str, scale: Scale = Scale.ANY) -> float:
    """Return the seconds in "90", "3d", "1h 30m" or "2 weeks". Raises ValueError."""
    check_separators(text)
    seconds = _total(text, _SECONDS, "a duration; write it as 30s, 5m, 12h, 3d or 2w")
    _check_minutes_or_months(text, scale)
    if scale is Scale.RETENTION and text.strip().isdecimal() and _may_be_days(seconds):
        number = int(seconds)
        raise ambiguous(text, _count(number, "second"), _count(number, "day"), (f"{number}s", f"{number}d"))
    return seconds


def parse_size(text: str) -> int:
    """Return the bytes in "1000", "50MB" or "1.5 GiB". Raises ValueError."""
    check_separators(text)
    size = round(_total(text, _BYTES, "a size; write it as 500KB, 50MB or 2GB"))
    if 0 < size < _FEWEST_BARE_BYTES and not text.strip()[-1].isalpha():
        number = f"{float(text):g}"
        raise ambiguous(
            text, _count(number, "byte"), _count(number, "megabyte"), (f"{number}B", f"{number}MB")
        )
    return size


def check_separators(text: str, largest: float = math.inf) -> None:
    """Raise UnclearError for a number with a decimal comma, or with what may be thousands separators.

    A dot is a decimal point if the reading in thousands would be above `largest`.
    """
    for found in _NUMBER_WITH_SEPARATORS.finditer(text):
        number, before, after = found[0], text[: found.start()], text[found.end() :]
        digits = re.sub(r"\D", "", number)
        may_be_grouped = _GROUPED.fullmatch(number) and float(digits) <= largest
        if may_be_grouped and _DECIMAL.fullmatch(number):
            decimal = number.replace(",", ".").rstrip("0").rstrip(".")
            unmistakable = f"{decimal}0" if _GROUPED.fullmatch(decimal) else decimal
            spellings = before + unmistakable + after, before + digits + after
            raise ambiguous(text, decimal, digits, spellings)
        if _GROUPED.fullmatch(number) and not _DECIMAL.fullmatch(number):
            raise UnclearError(f"{text!r} has thousands separators; write {before}{digits}{after}")
        if "," in number and _DECIMAL.fullmatch(number):
            raise UnclearError(f"{text!r} has a decimal comma; write {text.replace(',', '.')}, with a point")


def _check_minutes_or_months(text: str, scale: Scale) -> None:
    """Raise UnclearError for a unit "m" that neither the other units nor the scale make clear."""
    amounts = list(_AMOUNT.finditer(text))
    sizes = [_SECONDS[amount["unit"].lower()] for amount in amounts]
    for index, amount in enumerate(amounts):
        if amount["unit"] not in ("m", "M"):
            continue
        follows_days = any(DAY <= size < _YEAR for size in sizes[:index])
        if follows_days or HOUR in sizes or min(sizes) < MINUTE:
            continue
        number = amount["number"]
        may_be_months = (
            max(sizes) >= DAY  # it follows years, or stands before days
            or (amount["unit"] == "M" and scale is not Scale.WAIT)
            or (scale is Scale.RETENTION and float(number) <= _MOST_MONTHS)
        )
        if may_be_months:
            before, after = text[: amount.start("unit")], text[amount.end("unit") :]
            spellings = f"{before}min{after}", f"{before}mo{after}"
            raise ambiguous(text, _count(number, "minute"), _count(number, "month"), spellings)


def _may_be_days(seconds: float) -> bool:
    """A round number such as 1800 or 3600 was worked out in seconds."""
    return seconds < DAY and seconds % (10 * MINUTE) != 0


def _count(number: object, unit: str) -> str:
    return f"{number} {unit}" if str(number) == "1" else f"{number} {unit}s"


def duration_text(seconds: float) -> str:
    return _in_largest_unit(seconds, {"d": DAY, "h": HOUR, "m": MINUTE}) or f"{seconds:.10g}s"


def size_text(size: int) -> str:
    return _in_largest_unit(size, {"GB": GB, "MB": MB, "KB": KB}) or str(size)


def _total(text: str, units: Mapping[str, float], expected: str) -> float:
    if re.fullmatch(r"\d{1,18}(\.\d+)?([eE][+-]?\d{1,2})?", text.strip()):
        return float(text)
    amounts = [(number, unit.lower()) for number, unit in _AMOUNT.findall(text)]
    left_over = _AMOUNT.sub("", text)
    if left_over or not amounts or any(unit not in units for _, unit in amounts):
        raise ValueError(f"{text!r} is not {expected}")
    return sum(float(number) * units[unit] for number, unit in amounts)


def _in_largest_unit(amount: float, units: Mapping[str, int]) -> str | None:
    for name, size in units.items():
        if amount >= size and amount % size == 0:
            return f"{amount // size:.0f}{name}"
    return None
