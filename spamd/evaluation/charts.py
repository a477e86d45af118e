"""Just enough SVG for the report, so that the page needs no script and no network."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT = 480, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 455, 14, 280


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


class Chart:
    def __init__(self, title: str, caption: str, x: Axis, y: Axis) -> None:
        self._title, self._caption, self._x, self._y = title, caption, x, y
        self._legend: list[str] = []
        self._shapes = [
            f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 10}">{escape(x.title)}</text>',
            f'<text transform="translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{escape(y.title)}</text>',
        ]
        for tick in x.ticks:
            at = x.place(tick, _LEFT, _RIGHT)
            self._shapes.append(
                f'<path class="grid" d="M{at} {_TOP}V{_BOTTOM}"/>'
                f'<text x="{at}" y="{_BOTTOM + 17}">{x.label(tick)}</text>'
            )
        for tick in y.ticks:
            at = y.place(tick, _BOTTOM, _TOP)
            self._shapes.append(
                f'<path class="grid" d="M{_LEFT} {at}H{_RIGHT}"/>'
                f'<text class="end" x="{_LEFT - 6}" y="{at + 4}">{y.label(tick)}</text>'
            )

    def line(
        self, points: Iterable[tuple[float, float]], style: str, name: str = "", *, dots: bool = False
    ) -> None:
        placed = list(dict.fromkeys(self._at(x, y) for x, y in points))
        self._shapes.append(f'<polyline class="{style}" points="{" ".join(f"{x},{y}" for x, y in placed)}"/>')
        self._shapes += [f'<circle class="{style}" cx="{x}" cy="{y}" r="3"/>' for x, y in placed if dots]
        if name:
            self._legend.append(f'<b class="{style}">{escape(name)}</b>')

    def mark(self, x: float, name: str, row: int) -> None:
        at = self._x.place(x, _LEFT, _RIGHT)
        self._shapes.append(
            f'<path class="guide" d="M{at} {_TOP}V{_BOTTOM}"/>'
            f'<text class="start" x="{at + 3}" y="{_TOP + 12 + 14 * row}">{escape(name)}</text>'
        )

    def __str__(self) -> str:
        return (
            f"<figure><h2>{escape(self._title)}</h2>"
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
            f'aria-label="{escape(self._title)}">{"".join(self._shapes)}</svg>'
            f"<figcaption>{' '.join(self._legend)} {escape(self._caption)}</figcaption></figure>"
        )

    def _at(self, x: float, y: float) -> tuple[float, float]:
        return self._x.place(x, _LEFT, _RIGHT), self._y.place(y, _BOTTOM, _TOP)
