"""The thresholds page: the site's scores, what other thresholds would have done, and saving them."""

import math

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from msgspec import UNSET, DecodeError, json

from spamd.admin import access, thresholds
from spamd.config.editing import Changes, ReadOnlyConfig, Threshold, own_thresholds, with_changes
from spamd.config.loading import SYSTEM_FILE
from spamd.config.settings import Thresholds
from spamd.console import charts, current, formatting, params
from spamd.console.current import notify, notify_changed
from spamd.errors import SpamdError
from spamd.networks import ascii_domain

routes = Blueprint("thresholds", __name__)

DAYS = 30

_MAY_BE_OFF = ("hold", "reject")
_INHERIT = "inherit"


@routes.get("/thresholds")
@access.admins
def page() -> str:
    return _render()


@routes.post("/thresholds")
@access.admins
def save() -> ResponseReturnValue:
    domain = requested_domain()
    changes, problems = requested_changes(domain)
    if problems:
        return _render(), 400
    if not changes:
        notify("Nothing changed: these are the thresholds in force.")
    else:
        try:
            _save(changes, domain)
        except ReadOnlyConfig as refusal:
            if not current.viewer().is_operator:  # the refusal quotes the file
                raise SpamdError(
                    "that was not saved: on this site, only the operator can change thresholds"
                ) from refusal
            return _render(refusal)
    return redirect(url_for(".page", domain=domain), 303)


def requested_domain() -> str | None:
    """Return the domain that the request is about, or None for the site. A domain's admin gets their own."""
    typed, viewer = params.text("domain"), current.viewer()
    domain = ascii_domain(typed) if typed else next(iter(viewer.domains), None)
    access.require_domain(viewer, domain)
    return domain


def requested_changes(domain: str | None) -> tuple[Changes, list[str]]:
    """Return the requested thresholds that differ from those in force, and any objections to them."""
    config = current.config()
    changes: dict[str, Threshold] = {}
    for name in filter(request.values.__contains__, thresholds.NAMES):
        if domain and params.text(name) == _INHERIT:
            if name in own_thresholds(config, domain):
                changes[name] = UNSET
            continue
        try:
            value = _parse_threshold(params.text(name), may_be_off=name in _MAY_BE_OFF)
        except ValueError:
            return {}, [f"The {name} threshold should be a percentage above 0 and below 100."]
        if not math.isclose(value or 0, getattr(config.thresholds_for(domain), name) or 0, rel_tol=1e-12):
            changes[name] = value
    return changes, thresholds.validation_errors(config, changes, domain)


def _parse_threshold(percentage: str | None, *, may_be_off: bool) -> float | None:
    if may_be_off and percentage in (None, "off"):
        return None
    probability = round(float(percentage or "") / 100, 12)
    if not 0 < probability < 1:
        raise ValueError(percentage)
    return probability


def _render(refusal: ReadOnlyConfig | None = None) -> str:
    store, config, viewer = current.store(), current.config(), current.viewer()
    domain, since = requested_domain(), params.period_start(DAYS)
    changes, problems = requested_changes(domain)
    proposed = with_changes(config, changes, domain).thresholds_for(domain)
    scores = store.stats.scores(since, domain)
    seen = {daily.domain for daily in store.stats.verdicts(since)}
    return render_template(
        "thresholds.html",
        domain=domain,
        domains=viewer.domains or sorted(filter(None, {*seen, *config.domains, domain})),
        in_force=config.thresholds_for(domain),
        proposed=proposed,
        problems=problems,
        effects=[] if problems else thresholds.effects(store, config, changes, domain, since, viewer),
        has_journal=config.journal is not None,
        chart=charts.histogram(scores, proposed),
        scored=sum(scores.values()),
        histogram_x=charts.histogram_x,
        stops=charts.SCORE_EDGES,
        days=DAYS,
        most_replayed=thresholds.MOST_REPLAYED,
        refusal=refusal,
        site=config.thresholds,
        own={
            name: found
            for name in viewer.domains or config.domains
            if (found := own_thresholds(config, name))
        },
        inherited=[name for name, value in changes.items() if value is UNSET],
        inherit=_INHERIT,
        obstacles=thresholds.obstacles(store, config),
        shown=json.encode(_shown_thresholds(domain)).decode(),
    )


def _shown_thresholds(domain: str | None) -> Thresholds:
    """Return the thresholds that were in force when the admin opened the page."""
    try:
        return json.decode(request.values["shown"], type=Thresholds)
    except (KeyError, DecodeError):
        return current.config().thresholds_for(domain)


def _save(changes: Changes, domain: str | None) -> None:
    store, path = current.store(), current.daemon().config_path
    if path is None:
        cause = f"spamd was started without a configuration file, such as {SYSTEM_FILE}"
        raise ReadOnlyConfig(cause, b"", changes, domain)
    detail = thresholds.save(
        store, path, changes, domain, _shown_thresholds(domain), by=current.actor(), viewer=current.viewer()
    )
    current.reload_thresholds()
    in_force, obstacles = (
        current.config().thresholds_for(domain),
        thresholds.obstacles(store, current.config()),
    )
    cautions = [obstacles[name] for name in changes if name in obstacles and getattr(in_force, name)]
    notify_changed(formatting.sentence(detail) + ("" if cautions else " That is in force now."))
    for caution in cautions:
        notify(caution, "caution")
