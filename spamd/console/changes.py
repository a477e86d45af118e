"""The page that lists who changed what, and the Undo button of that page and of every notice."""

from flask import Blueprint, g, render_template, request
from flask.typing import ResponseReturnValue

from spamd.admin import access, changes
from spamd.console import current, formatting, params
from spamd.console.current import notify, redirect_back
from spamd.console.params import PAGE_SIZE
from spamd.store import NO_LIMIT
from spamd.store.audit import STEP_DAYS

routes = Blueprint("changes", __name__)

MESSAGES_NAMED = 3  # of each change


@routes.get("/changes")
@access.admins
def page() -> str:
    store, viewer = current.store(), current.viewer()
    found = access.latest_changes(store, viewer, PAGE_SIZE + 1, params.positive_int("before"))
    return render_template(
        "changes.html",
        changes=[
            (change, store.audit.outline(change.seq, MESSAGES_NAMED), access.may_undo(viewer, change))
            for change in found[:PAGE_SIZE]
        ],
        before=found[PAGE_SIZE - 1].seq if len(found) > PAGE_SIZE else None,
        days=STEP_DAYS,
    )


@routes.post(f"/changes/<int(max={NO_LIMIT}):seq>/undo")
@access.admins
def undo(seq: int) -> ResponseReturnValue:
    undoing = changes.Undoing(
        current.store(), current.config(), current.daemon().config_path, current.actor(), current.viewer()
    )
    change = changes.undo(undoing, seq)
    if undoing.has_edited_config:
        current.reload_thresholds()
    notify(f"Undone: {change.detail}.")
    for caution in undoing.cautions:
        notify(formatting.sentence(caution), level="caution")
    return redirect_back()


@routes.app_template_global()
def seen() -> int | str:
    """Return the number of the last change before this page was read from the store, if it was.

    A page that refreshes only its parts passes on the number that it began with.
    """
    number: int | str = request.args.get("seen") or g.get("seen", "")
    return number
