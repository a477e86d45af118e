"""Counts for `spamd stats` and the console: volume, verdicts and mistakes.

Each recipient counts once: as deferred, or else under its verdict.
A mistake counts on the day of its verdict.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from spamd.admin.access import OPERATOR, Viewer
from spamd.policy.verdict import LABELS
from spamd.store.stats import Mistake, day_of
from spamd.store.store import Store

_ACTIONS = {"hold": "held", "reject": "rejected", "defer": "deferred"}

COUNTS = ("messages", *LABELS, *_ACTIONS.values(), "corrected_to_ham", "corrected_to_spam")


class Figures(NamedTuple):
    day: str
    domain: str  # empty where no recipient was named
    counts: Counter[str]  # by the names in COUNTS

    def as_record(self) -> dict[str, object]:
        return {"day": self.day, "domain": self.domain} | {name: self.counts[name] for name in COUNTS}


def by_day_and_domain(
    store: Store, since: float, mistakes: Iterable[Mistake] | None = None, viewer: Viewer = OPERATOR
) -> list[Figures]:
    """Return the viewer's counts since then, oldest day first. Pass `mistakes` if they were read already."""
    found: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for daily in store.stats.verdicts(since):
        counts = found[daily.day, daily.domain]
        counts["messages"] += daily.total
        if daily.action != "defer":
            counts[daily.verdict] += daily.total
        if daily.action in _ACTIONS:
            counts[_ACTIONS[daily.action]] += daily.total
    for mistake in store.stats.mistakes(since) if mistakes is None else mistakes:
        name = "corrected_to_spam" if mistake.was_spam else "corrected_to_ham"
        found[day_of(mistake.time), mistake.domain][name] += 1
    return [
        Figures(day, domain, counts)
        for (day, domain), counts in sorted(found.items())
        if viewer.administers(domain)
    ]


def summed_by(key: Literal["day", "domain"], figures: Iterable[Figures]) -> dict[str, Counter[str]]:
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in figures:
        sums[row.day if key == "day" else row.domain].update(row.counts)
    return dict(sorted(sums.items()))


def total(figures: Iterable[Figures]) -> Counter[str]:
    return sum(summed_by("day", figures).values(), Counter())
