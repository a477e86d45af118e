"""The pages' data as JSON, for whoever has a token. It changes nothing. docs/console.md describes it."""

from flask import Blueprint, abort, request
from msgspec.structs import asdict

from spamd import health
from spamd.admin import access, journal, lessons, rule_preview, second_look, stats
from spamd.admin.changes import change_as_json
from spamd.admin.journal import Json, entry_as_json
from spamd.admin.rules import rule_as_json
from spamd.admin.status import read_status
from spamd.admin.suspensions import suspension_as_json
from spamd.admin.thresholds import Effect, effects
from spamd.console import current, learning, overview, params, review, thresholds, try_message
from spamd.console.formatting import sentence
from spamd.console.params import PAGE_SIZE
from spamd.console.rules import requested_rule
from spamd.errors import StoreError
from spamd.explanation.explain import Explanation
from spamd.store.extracts import unpack
from spamd.text import iso_time
from spamd.training.teaching import missing_training

routes = Blueprint("api", __name__, url_prefix="/api")

_MAX_LIMIT = 500
_MAX_DAYS = 3660


@routes.get("/status")
@access.operators
def status() -> tuple[Json, int]:
    conditions = health.as_json(current.daemon().conditions())
    try:
        return conditions | _learning_status(), 200
    except StoreError as error:
        return conditions | {"error": sentence(str(error))}, 503


def _learning_status() -> Json:
    found = read_status(current.config())
    return {
        "ham": found.ham,
        "spam": found.spam,
        "trained": missing_training(found.ham, found.spam) is None,
        "held": current.store().held.count(),
        "sources": [
            {"source": source.name, "last_success": iso_time(source.succeeded), "error": source.error}
            for source in found.sources
        ],
        "dns": [{"ok": ok, "text": text} for ok, text in overview.dns_findings()],
    }


@routes.get("/stats")
@access.admins
def figures() -> Json:
    since = params.period_start(params.positive_int("days", _MAX_DAYS) or 7)
    rows = stats.by_day_and_domain(current.store(), since, viewer=current.viewer())
    return {"stats": [row.as_record() | {"domain": row.domain or None} for row in rows]}


@routes.get("/messages")
@access.admins
def messages() -> Json:
    entries, before = journal.search_with_deadline(
        current.store(),
        current.config(),
        params.search(),
        _limit(),
        params.positive_int("before"),
        viewer=current.viewer(),
    )
    return {"messages": list(map(entry_as_json, entries)), "next": before}


@routes.get("/messages/<id>")
@access.admins
def message(id: str) -> Json:
    entry, quotable = params.entry(id), access.quotable_rules(current.store(), current.viewer())
    explanations = [
        {
            "to": outcome.recipient or None,
            **_explanation_as_json(journal.explain_entry(entry, outcome, quotable)),
        }
        for outcome in journal.outcomes_to_explain(current.config(), entry, params.text("user"))
    ]
    text = unpack(entry.packed).text if entry.packed else None
    return entry_as_json(entry) | {"explanations": explanations, "text": text}


@routes.get("/messages/<id>/similar")
@access.admins
def near_copies(id: str) -> Json:
    copies = journal.near_copies(
        current.store(), params.entry(id), limit=_limit(), depth=journal.QUICK_DEPTH, viewer=current.viewer()
    )
    return {"messages": [entry_as_json(entry) | {"likeness": similarity} for entry, similarity in copies]}


@routes.get("/held")
@access.admins
def held() -> Json:
    found, before = review.held_page(_limit(), params.positive_int("before"), with_confirmed=True)
    listed = [entry_as_json(each.entry) | {"expires": iso_time(each.expires)} for each in found]
    return {"messages": listed, "next": before}


@routes.get("/unsure")
@access.admins
def unsure() -> Json:
    questions = lessons.unsure(current.store(), _limit(), current.viewer())
    return {"messages": [entry_as_json(entry) | {"alike": alike} for entry, alike in questions]}


@routes.get("/thresholds")
@access.admins
def scores() -> Json:
    store, config, domain = current.store(), current.config(), thresholds.requested_domain()
    since = params.period_start(thresholds.DAYS)
    changes, problems = thresholds.requested_changes(domain)
    if problems:
        abort(400, " ".join(problems))
    histogram = store.stats.scores(since, domain)
    return {
        "thresholds": asdict(config.thresholds_for(domain)),
        "scores": [{"from": edge, "total": total} for edge, total in histogram.items()],
        "effects": list(
            map(_effect_as_json, effects(store, config, changes, domain, since, current.viewer()))
        ),
    }


@routes.get("/rules")
@access.admins
def rules() -> Json:
    warnings = current.warnings()
    return {
        "rules": [
            rule_as_json(rule, warnings.of(rule))
            for rule in access.rules_of(current.store(), current.viewer())
        ]
    }


@routes.get("/suspended")
@access.operators
def suspended() -> Json:
    return {"suspended": list(map(suspension_as_json, current.store().outgoing.suspensions()))}


@routes.get("/second-look")
@access.operators
def second_looks() -> Json:
    store = current.store()
    return {
        "waiting": list(map(second_look.copy_as_json, second_look.waiting(store))),
        "moves": list(map(second_look.copy_as_json, second_look.latest_moves(store, _limit()))),
    }


@routes.get("/rules/preview")
@access.admins
def preview_rule() -> Json:
    store, config, draft = current.store(), current.config(), requested_rule()
    found = rule_preview.preview(store, config, draft, rule_preview.QUICK_DEPTH, current.viewer())
    return {"rule": rule_as_json(draft, current.warnings().of(draft))} | found.as_json()


@routes.get("/lessons")
@access.admins
def taught() -> Json:
    limit = _limit()
    selection = learning.requested_lessons()._replace(before=params.positive_int("before"))
    found = lessons.latest(current.store(), selection, limit, current.viewer())
    listed = [
        lessons.event_as_json(each.event) | {"from": each.sender, "subject": each.subject} for each in found
    ]
    return {"lessons": listed, "next": found[-1].event.seq if len(found) == limit else None}


@routes.get("/changes")
@access.admins
def changes() -> Json:
    limit, audit = _limit(), current.store().audit
    found = access.latest_changes(current.store(), current.viewer(), limit, params.positive_int("before"))
    listed = [change_as_json(change, audit.outline(change.seq, PAGE_SIZE)) for change in found]
    return {"changes": listed, "next": found[-1].seq if len(found) == limit else None}


@routes.post("/explain")
@access.admins
def explain() -> Json:
    request.max_content_length = current.config().limits.message_size
    trial = try_message.scan_file(request.get_data(cache=False), "the request's body")
    return _explanation_as_json(trial.explanation) | {"remarks": trial.remarks}


def _limit() -> int:
    return params.positive_int("limit", _MAX_LIMIT) or PAGE_SIZE


def _explanation_as_json(explanation: Explanation) -> Json:
    return {
        "verdict": explanation.verdict.label,
        "probability": explanation.verdict.probability,
        "summary": explanation.summary,
        "signs": [sign._asdict() for sign in explanation.signs],
        "words": [word._asdict() for word in explanation.words],
        "unapplied_rules": [rule._asdict() for rule in explanation.unapplied_rules],
    }


def _effect_as_json(effect: Effect) -> Json:
    ids = {name: [entry.id for entry in getattr(effect, name)] for name in ("labelled_ham", "likeliest_ham")}
    return effect._asdict() | ids
