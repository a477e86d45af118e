"""Who changed what."""

from flask import Blueprint, render_template

from spamd.console import asked, current
from spamd.console.views.messages import PAGE

routes = Blueprint("changes", __name__)


@routes.get("/changes")
def page() -> str:
    found = current.store().audit.latest(PAGE + 1, asked.whole_number("before"))
    before = found[PAGE - 1].seq if len(found) > PAGE else None
    return render_template("changes.html", changes=found[:PAGE], before=before)
