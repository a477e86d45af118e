"""The learning pages: who taught what, which labels look wrong, and forgetting or relabelling lessons."""

from collections.abc import Sequence

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from spamd.admin import access, lessons
from spamd.admin.doubts import doubtful_labels
from spamd.config.users import canonical
from spamd.console import current, formatting, params
from spamd.console.current import notify_changed, redirect_back
from spamd.console.params import PAGE_SIZE
from spamd.errors import SpamdError
from spamd.model.lessons import OPERATOR
from spamd.store import NO_LIMIT
from spamd.store.ledger import Event, Selection

routes = Blueprint("learning", __name__)

_OPERATOR_IN_URLS = "-"
_FILTERS = ("user", "since", "until")
_MAX_TEACHERS, _DOUBTS_IN_A_CARD = 8, 5
_SEQ = f"<int(max={NO_LIMIT}):seq>"


@routes.get("/learning")
@access.admins
def page() -> str:
    store, viewer, selection = current.store(), current.viewer(), requested_lessons()
    with store.transaction(write=False):
        found = lessons.latest(
            store, selection._replace(before=params.positive_int("before")), PAGE_SIZE + 1, viewer
        )
        total, head = store.ledger.count(selection), store.ledger.position().seq
    teachers = [] if request.args else store.ledger.top_teachers(NO_LIMIT, viewer.owners)
    return render_template(
        "learning.html",
        counts=store.ledger.counts() if viewer.is_operator else None,
        teachers=teachers[:_MAX_TEACHERS],
        teacher_count=len(teachers),
        filters={name: typed for name in _FILTERS if (typed := params.text(name))},
        operator=_OPERATOR_IN_URLS,
        lessons=found[:PAGE_SIZE],
        warnings=current.warnings(),
        total=total,
        head=head,
        before=found[PAGE_SIZE - 1].event.seq if len(found) > PAGE_SIZE else None,
    )


def requested_lessons() -> Selection:
    """Return the viewer's standing lessons that the parameters ask for, by their teacher and their dates."""
    user = params.text("user")
    return Selection(
        owner=OPERATOR if user == _OPERATOR_IN_URLS else user and canonical(user, current.config().users),
        since=params.timestamp("since"),
        until=params.timestamp("until", end_of_day=True),
        standing=True,
        owners=current.viewer().owners,
    )


@routes.get("/learning/doubts")
@access.operators
def doubts() -> str:
    is_card, skip = "X-Part" in request.headers, params.positive_int("skip") or 0
    found = doubtful_labels(
        current.store(), current.config(), _DOUBTS_IN_A_CARD if is_card else PAGE_SIZE, skip
    )
    return render_template("doubts.html", doubts=found, is_card=is_card, skip=skip)


@routes.post(f"/learning/{_SEQ}/relabel")
@access.operators
def relabel(seq: int) -> ResponseReturnValue:
    was = lessons.relabel(current.store(), seq, by=current.actor())
    notify_changed(f"Relabelled that message as {formatting.label(not was.spam)}.")
    return redirect_back()


@routes.post(f"/learning/{_SEQ}/forget")
@access.admins
def forget(seq: int) -> ResponseReturnValue:
    with current.store().transaction():
        detail = _forget(lessons.standing(current.store(), [seq], current.viewer()))
    return _done(detail)


@routes.post("/learning/forget")
@access.admins
def forget_several() -> ResponseReturnValue:
    """Forget the ticked lessons, or all that matched the filters when the page was shown."""
    store, ticked = current.store(), request.form.getlist("seq")
    if not all(seq.isdecimal() and len(seq) < len(str(NO_LIMIT)) for seq in ticked):
        abort(400, "`seq` should be a lesson's number.")
    with store.transaction():
        if head := params.positive_int("all_up_to"):
            detail = _forget(store.ledger.standing_lessons(requested_lessons()._replace(before=head + 1)))
        elif ticked:
            detail = _forget(lessons.standing(store, set(map(int, ticked)), current.viewer()))
        else:
            raise SpamdError("tick at least one lesson first")
    return _done(detail)


def _forget(events: Sequence[Event]) -> str:
    if not events:
        raise SpamdError("nothing was changed: those lessons had been forgotten already")
    return lessons.forget(current.store(), events, by=current.actor(), viewer=current.viewer())


def _done(detail: str) -> ResponseReturnValue:
    notify_changed(formatting.sentence(detail))
    return redirect_back()
