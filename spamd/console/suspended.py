"""The page that lists and resumes suspended logins."""

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from spamd.admin import access, suspensions
from spamd.console import current, params
from spamd.console.current import notify_changed, redirect_back
from spamd.errors import SpamdError

routes = Blueprint("suspended", __name__)


@routes.get("/suspended")
@access.operators
def page() -> str:
    listed = [(each, suspensions.cause(each)) for each in current.store().outgoing.suspensions()]
    return render_template("suspended.html", suspensions=listed, limits=current.config().outgoing)


@routes.post("/suspended/resume")
@access.operators
def resume() -> ResponseReturnValue:
    if (login := params.text("login")) is None:
        raise SpamdError("say which login to resume")
    ended = suspensions.resume(current.store(), current.config(), login, by=current.actor())
    notify_changed(
        f"Resumed {' and '.join(each.login for each in ended)}. Its counts start again from nothing."
    )
    return redirect_back()
