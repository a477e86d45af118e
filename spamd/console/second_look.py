"""The page of the second look: the moves that wait for an answer, and those that were made."""

from itertools import groupby

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from spamd.admin import access, second_look
from spamd.admin.journal import describe_second_look
from spamd.console import current, params
from spamd.console.current import notify_changed, redirect_back
from spamd.console.recall import report
from spamd.errors import SpamdError
from spamd.store.unread import CopyStage
from spamd.text import pluralize

routes = Blueprint("second_look", __name__)
routes.add_app_template_filter(describe_second_look, "second_look")

_MAX_WAITING, _MAX_MOVES = 300, 100  # rows


@routes.get("/second-look")
@access.operators
def page() -> str:
    store = current.store()
    with store.transaction(write=False):
        asked = store.unread.at(CopyStage.ASKED)
        waiting = second_look.waiting(store, _MAX_WAITING)
        moves = second_look.latest_moves(store, _MAX_MOVES + 1)
    sweeps = [
        (store.audit.get(seq), store.audit.outline(seq, 0).can_be_undone, list(listed))
        for seq, listed in groupby(moves[:_MAX_MOVES], lambda each: each.copy.sweep)
    ]
    return render_template(
        "second_look.html",
        is_on=current.config().recall.automatic,
        asked=asked,
        waiting=waiting,
        listed_at=second_look.list_stamp(asked),
        approved=store.unread.count(CopyStage.APPROVED),
        sweeps=sweeps,
        most=_MAX_MOVES if len(moves) > _MAX_MOVES else None,
    )


@routes.post("/second-look/answer")
@access.operators
def answer() -> ResponseReturnValue:
    choice, listed_at = params.choice("answer", ("approve", "decline")), params.positive_int("listed_at")
    if choice is None or listed_at is None:
        raise SpamdError("say yes or no to the list on the page")
    is_yes = choice == "approve"
    count = len(second_look.answer(current.store(), approve=is_yes, by=current.actor(), listed_at=listed_at))
    if is_yes:
        notify_changed(f"Approved {pluralize(count, 'move')}. What is still unread is moved shortly.")
    else:
        notify_changed(f"Declined {pluralize(count, 'move')}. That mail stays where it is.")
    return redirect_back()


@routes.post("/messages/<id>/move-back")
@access.operators
def put_back(id: str) -> ResponseReturnValue:
    entry, user = params.entry(id), params.text("user")
    results = second_look.put_back(
        current.store(), current.config(), entry.id, [user] if user else [], current.actor()
    )
    return report(results, "put back")
