"""The recall page: moving a message's near copies from inboxes to Junk, and putting them back."""

import time
from collections.abc import Sequence

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from spamd.admin import access, recall
from spamd.admin.recall import RecallResult, RecallStatus, Target
from spamd.console import current, formatting, params
from spamd.console.current import notify, notify_changed, redirect_back
from spamd.errors import SpamdError
from spamd.text import pluralize

routes = Blueprint("recall", __name__)

_MAX_ROWS = 300


@routes.get("/messages/<id>/recall")
@access.admins
def page(id: str) -> str:
    """Show the recall page. Its list needs a search of the whole journal, so it is loaded separately."""
    store, entry = current.store(), params.entry(id)
    targets = (
        recall.plan(store, current.config(), entry.id, viewer=current.viewer())
        if "list" in request.args
        else None
    )
    return render_template(
        "recall.html",
        entry=entry,
        listed_at=int(time.time()) + 1,
        targets=targets,
        recalled={target.key for target in recall.recalled(store, targets or [])},
        most=_MAX_ROWS,
    )


@routes.post("/messages/<id>/recall")
@access.admins
def move_to_junk(id: str) -> ResponseReturnValue:
    targets = [each if _is_ticked(each) else each._replace(spared=recall.SKIPPED) for each in _offered(id)]
    if all(target.spared for target in targets):
        raise SpamdError("tick at least one copy first")
    results = recall.recall(current.store(), current.config(), id, targets, current.actor(), current.viewer())
    return report(results, "moved to Junk")


@routes.post("/messages/<id>/unrecall")
@access.admins
def put_back(id: str) -> ResponseReturnValue:
    targets = recall.recalled(current.store(), list(filter(_is_ticked, _offered(id))))
    if not targets:
        raise SpamdError("nothing was put back: none of the ticked copies is recalled now")
    results = recall.put_back(
        current.store(), current.config(), id, targets, current.actor(), current.viewer()
    )
    return report(results, "put back")


@routes.app_template_filter("checkbox_value")
def _checkbox_value(target: Target) -> str:
    """Return the value that identifies one recipient's copy in the form."""
    positions = (each.position for each in target.entry.outcomes if each.recipient == target.recipient)
    return f"{target.entry.id}.{next(positions)}"


def _offered(id: str) -> list[Target]:
    """Return the targets that the form was about. Nobody has confirmed those that arrived since."""
    listed_at = params.positive_int("listed_at") or 0
    targets = recall.plan(current.store(), current.config(), params.entry(id).id, viewer=current.viewer())
    return [target for target in targets if target.entry.time < listed_at]


def _is_ticked(target: Target) -> bool:
    value, form = _checkbox_value(target), request.form
    return value in form.getlist("ticked") if value in form.getlist("listed") else "unlisted" in form


def report(results: Sequence[RecallResult], moved: str) -> ResponseReturnValue:
    statuses = [result.status for result in results]
    count = statuses.count(RecallStatus.MOVED)
    others = "".join(f", {total:,} {words}" for total, words in recall.not_moved(results))
    summary = f"{pluralize(count, 'copy', 'copies')} {moved}{others}."
    if RecallStatus.UNREACHED in statuses:
        notify_changed(summary, "problem")
    else:
        notify_changed(summary, "done" if count else "caution")
    for trouble in recall.describe_troubles(results, current.viewer()):
        notify(formatting.sentence(trouble), level="caution")
    return redirect_back()
