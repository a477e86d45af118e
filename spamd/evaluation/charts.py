"""The geometry of the report's line charts. Its template draws them, with no script and no network."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Frame(NamedTuple):
    """The picture, and the plot within it."""

    width: int = 480
    height: int = 330
    left: int = 62
    right: int = 455
    top: int = 14
    bottom: int = 280


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]  # the first and last are its ends
    label: Callable[[float], str] = "{:g}".format
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = self.ticks[0], self.ticks[-1]
        share = (scale(min(max(value, low), high)) - scale(low)) / (scale(high) - scale(low))
        return round(start + share * (end - start), 1)


class Line(NamedTuple):
    points: list[tuple[float, float]]  # within the frame
    style: str
    name: str
    has_dots: bool


class Mark(NamedTuple):
    x: float
    name: str
    row: int  # of its name, so that neighbours do not overlap


class Chart:
    frame = Frame()

    def __init__(self, title: str, caption: str, x: Axis, y: Axis) -> None:
        self.title, self.caption, self.x, self.y = title, caption, x, y
        self.lines: list[Line] = []
        self.marks: list[Mark] = []

    def line(
        self, points: Iterable[tuple[float, float]], style: str, name: str = "", *, dots: bool = False
    ) -> None:
        placed = dict.fromkeys((self.across(x), self.up(y)) for x, y in points)
        self.lines.append(Line(list(placed), style, name, dots))

    def mark(self, x: float, name: str, row: int) -> None:
        self.marks.append(Mark(self.across(x), name, row))

    def across(self, x: float) -> float:
        return self.x.place(x, self.frame.left, self.frame.right)

    def up(self, y: float) -> float:
        return self.y.place(y, self.frame.bottom, self.frame.top)
