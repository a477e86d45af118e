"""The overview page, with the daemon's health, advice and recent figures."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

from flask import Blueprint, render_template, url_for

from spamd.admin import access, second_look, stats
from spamd.admin.status import Status, read_status
from spamd.config import Config
from spamd.console import charts, current, params
from spamd.console.formatting import sentence
from spamd.console.params import HOUR
from spamd.errors import StoreError
from spamd.health import Condition
from spamd.store.journal import Entry
from spamd.store.stats import Mistake
from spamd.text import pluralize
from spamd.training.teaching import missing_training

routes = Blueprint("overview", __name__)

_PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days"}
_MAX_MISTAKES, _MAX_DOMAINS = 6, 8
_PROBE_CACHE_SECONDS = 120  # DNSBLs limit how often they may be asked


class Advice(NamedTuple):
    """Something that is wrong or missing, and what to do about it."""

    level: Literal["problem", "caution"]
    title: str
    remedy: str
    command: str = ""
    page: str = ""  # the endpoint of the page on which to answer

    @classmethod
    def of(cls, condition: Condition) -> "Advice":
        is_fault = condition.level == "fault"
        level: Literal["problem", "caution"] = "problem" if is_fault else "caution"
        page = "second_look.page" if condition.name == second_look.ASKING else ""
        return cls(level, sentence(condition.problem), sentence(condition.remedy), page=page)


@routes.get("/")
@access.admins
def page() -> str:
    config, conditions = current.config(), current.daemon().conditions()
    days = int(params.choice("days", _PERIODS) or 7)
    try:
        return _with_figures(config, conditions, days)
    except StoreError as error:
        if not current.viewer().is_operator:
            raise
        if not any(condition.name == "store" for condition in conditions):  # the learner has yet to notice
            conditions = [Condition("store", "fault", "the store cannot be used", str(error)), *conditions]
        return render_template("overview.html", advice=list(map(Advice.of, conditions)), status=None)


def _with_figures(config: Config, conditions: list[Condition], days: int) -> str:
    store, viewer = current.store(), current.viewer()
    status = read_status(config) if viewer.is_operator else None
    since = time.time() - days * 24 * HOUR  # as `spamd stats --since` has it
    counted_from = datetime.fromtimestamp(store.stats.counted_from(since))
    corrected = [each for each in store.stats.mistakes(since) if viewer.administers(each.domain)]
    figures = stats.by_day_and_domain(store, since, corrected, viewer)
    totals = stats.total(figures)
    domains = sorted(stats.summed_by("domain", figures).items(), key=lambda row: -row[1]["messages"])
    hours = _hourly_periods(since) if days == 1 else []
    # Hours come from the journal, which may be off or may have lost part of the period.
    has_all_hours = (
        hours and sum(hour.counts.total() for hour in hours) >= totals["messages"] - totals["deferred"]
    )
    periods = hours if has_all_hours else _daily_periods(counted_from, stats.summed_by("day", figures))
    if status:
        advice = [*map(Advice.of, conditions), *_site_advice(config, conditions, status)]
    else:
        advice = list(_advice_without_details(conditions))
    return render_template(
        "overview.html",
        advice=advice,
        counted_from=counted_from,
        since=counted_from.isoformat(timespec="seconds"),
        status=status,
        settings=config,
        periods=_PERIODS,
        days=days,
        totals=totals,
        held=store.held.count(confirmed=False, owners=viewer.owners),
        chart=charts.stacked(periods),
        corrected=_latest_corrected(corrected),
        domains=domains[:_MAX_DOMAINS],
        all_domains=len(domains),
    )


def _site_advice(config: Config, conditions: list[Condition], status: Status) -> Iterator[Advice]:
    """Yield what is missing from the site as a whole, as against this daemon."""
    if missing := missing_training(status.ham, status.spam):
        yield Advice(
            "caution",
            sentence(missing),
            "Until then, only mail with plain signs of fraud is flagged. Teach it from mail that you have, "
            "name your users' mailboxes under learn.sources, or mark messages here.",
            "spamd train --ham inbox.mbox --spam junk.mbox",
        )
    # In a cluster, another machine may be the one that reads a source.
    is_reported = any(condition.name.startswith(("sources", "sort: ")) for condition in conditions)
    if not is_reported and (failing := sum(bool(source.error) for source in status.sources)):
        title = f"{pluralize(failing, 'source')} cannot be read."
        yield Advice("caution", title, "Its users' corrections are not learned. See below.", "spamd doctor")
    if status.set_aside:
        title = f"{pluralize(len(status.set_aside), 'message')} could not be learned."
        yield Advice("caution", title, "They were set aside, and the rest was learned.", "spamd status")
    if config.journal is None:
        remedy = "Messages cannot be found or reviewed. Put this in the configuration to turn it on:"
        yield Advice("caution", "The journal is off.", remedy, "journal: {keep: 30d}")


def _advice_without_details(conditions: list[Condition]) -> Iterator[Advice]:
    """Yield what a domain's admin is told of the site."""
    if any(condition.level == "fault" for condition in conditions):
        yield Advice("problem", "The filter has a fault.", "The site’s operator can see what it is.")
    if missing_training(*current.store().ledger.counts()):
        remedy = "Until then, only mail with plain signs of fraud is flagged."
        yield Advice("caution", "The filter has yet to learn enough mail.", remedy)


def _hourly_periods(since: float) -> list[charts.Period]:
    counts: defaultdict[float, Counter[str]] = defaultdict(Counter)
    for start, verdict, total in current.store().journal.volume(since, HOUR, current.viewer().owners):
        if verdict != "own":  # as in the daily counts
            counts[start][verdict] = total
    periods = []
    for start in range(int(since // HOUR * HOUR), int(time.time()) + 1, HOUR):
        first, last = datetime.fromtimestamp(max(start, int(since))), datetime.fromtimestamp(start + HOUR)
        link = url_for("messages.page", since=first.isoformat(), until=last.isoformat())
        periods.append(charts.Period(f"{first:%H:%M}", counts[start], link))
    return periods


def _daily_periods(start: datetime, by_day: dict[str, Counter[str]]) -> list[charts.Period]:
    periods = []
    for later in range((date.today() - start.date()).days + 1):
        day = start.date() + timedelta(later)
        link = url_for(
            "messages.page", since=day if later else start.isoformat(timespec="seconds"), until=day
        )
        periods.append(charts.Period(f"{day:%-d %b}", by_day.get(str(day), Counter()), link))
    return periods


def _latest_corrected(corrected: list[Mistake]) -> list[tuple[Entry, bool]]:
    """Return the latest corrected messages, each with whether it was spam."""
    was_spam = {mistake.id: mistake.was_spam for mistake in corrected if mistake.id}
    entries = current.store().journal.with_ids(list(was_spam)[:_MAX_MISTAKES])
    return [(entry, was_spam[entry.id]) for entry in access.parts_of(current.viewer(), entries)]


@routes.get("/dns")
@access.operators
def dns() -> str:
    return render_template("dns.html", findings=dns_findings())


def dns_findings() -> list[tuple[bool, str]]:
    """Return the results of probing the resolver and the DNSBLs, cached for a short while."""
    return _cached_probe(int(time.time() / _PROBE_CACHE_SECONDS), current.config().dns)


@lru_cache(maxsize=1)
def _cached_probe(*_cache_key: object) -> list[tuple[bool, str]]:
    from spamd.senders.probe import probe  # its libraries are slow to load

    return list(probe(current.config()))
