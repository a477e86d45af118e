"""Decides who may make a request. Pages need a login, and forms a CSRF token; the API needs a bearer token.

A route is closed unless it declares its roles (admin/access.py). Sessions are kept in memory, so the cookie
holds no mail, logging out is final, and a restart logs everybody out.
"""

import logging
import math
import secrets
import threading
import time
from collections import OrderedDict
from urllib.parse import quote

from flask import (
    Blueprint,
    abort,
    current_app,
    g,
    make_response,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from spamd.admin import access
from spamd.admin.access import Role, Viewer
from spamd.admin.logins import Logins
from spamd.console import current, params
from spamd.console.current import LoginSession, redirect_back
from spamd.text import pluralize

routes = Blueprint("login", __name__)

_FAILURE_EXPIRY_SECONDS = 3600
_MAX_THROTTLED_KEYS = 10_000

_sessions: dict[str, LoginSession] = {}
_log = logging.getLogger(__name__)


def authenticate() -> Response | None:
    """Let the request through, redirect it to the login page, or raise 401 or 403."""
    view = current_app.view_functions.get(request.endpoint or "")
    if is_api_request():
        g.viewer = _token_holder()
        _check_role()
        return None
    if not (view and access.is_public(view)):
        if not (login := _find_session()):
            return redirect(
                url_for("login.page", back=current_url() if request.method == "GET" else None), 303
            )
        g.login, g.viewer = login, login.viewer
        if request.endpoint == "overview.page" and login.viewer.role is Role.USER:
            return redirect(current.home_url(), 303)
        _check_role()
    if request.blueprint == "digest":  # it goes by no cookie, so another site's form gains nothing
        return None
    if request.method in ("GET", "HEAD") or _has_csrf_token():
        return None
    if request.endpoint != "login.log_in":
        abort(403, "That form was out of date, or came from another site. Nothing was changed: try again.")
    # The login page was open since before a restart, or before a login in another tab.
    if _find_session():
        return redirect_back()
    return make_response(_login_form("That page was out of date. Please log in again."), 403)


def is_api_request() -> bool:
    return f"{request.path}/".startswith("/api/")


def current_url() -> str:
    """Return this request's path and query, for a form or a login to come back to."""
    path = quote(request.script_root + request.path)
    return f"{path}?{request.query_string.decode(errors='replace')}".removesuffix("?")


def csrf_token() -> str:
    return str(session.setdefault("csrf", secrets.token_urlsafe()))


def _check_role() -> None:
    """Refuse a route that is not open to the viewer. Without an endpoint, a 404 or a 405 follows anyway."""
    if request.endpoint and not current.may_open(request.endpoint):
        abort(403, "Your login may not use this.")


def _token_holder() -> Viewer:
    given = request.authorization
    if not (given and given.token and (login := Logins(current.config()).holder_of(given.token))):
        raise Unauthorized(
            "Send `Authorization: Bearer TOKEN`; `spamd console-password --token` makes one.",
            www_authenticate=WWWAuthenticate("bearer"),
        )
    return login.viewer


def _has_csrf_token() -> bool:
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")
    return is_ours and secrets.compare_digest(request.form.get("csrf", "").encode(), csrf_token().encode())


class Throttle:
    """Slows the guessing of passwords: after a few failures, each one doubles the wait."""

    def __init__(self, free_tries: int, max_wait: int) -> None:
        self._free_tries, self._max_wait = free_tries, max_wait
        self._failures: OrderedDict[str, tuple[int, float]] = OrderedDict()  # count, time of the last
        self._lock = threading.Lock()

    def attempt(self, key: str) -> int:
        """Return the seconds still to wait, or 0 if this attempt may go ahead.

        It counts as a failure until `succeeded` is called, so that parallel attempts gain nothing.
        """
        now = time.monotonic()
        with self._lock:
            count, last = self._failures.get(key, (0, now))
            if now - last > _FAILURE_EXPIRY_SECONDS:
                count = 0
            if (left := last + self._wait_after(count) - now) > 0:
                return math.ceil(left)
            self._failures[key] = count + 1, now
            self._failures.move_to_end(key)
            if len(self._failures) > _MAX_THROTTLED_KEYS:
                self._failures.popitem(last=False)
        return 0

    def succeeded(self, key: str) -> None:
        with self._lock:
            self._failures.pop(key, None)

    def _wait_after(self, failures: int) -> int:
        if failures < self._free_tries:
            return 0
        return min(2 << (failures - self._free_tries), self._max_wait)


_by_client = Throttle(free_tries=5, max_wait=300)
# This one slows guesses from many addresses. It is milder, because the name's owner has to wait too.
_by_name = Throttle(free_tries=20, max_wait=15)


@routes.get("/login")
@access.public
def page() -> str:
    return _login_form()


@routes.post("/login")
@access.public
def log_in() -> ResponseReturnValue:
    name, client = params.text("name") or "admin", request.remote_addr or "local"
    if wait := _by_client.attempt(client) or _by_name.attempt(name):
        problem = f"Too many wrong passwords. Try again in {pluralize(wait, 'second')}."
        return _login_form(problem), 429, {"Retry-After": str(wait)}
    if not Logins(current.config()).accepts(name, request.form.get("password", "")):
        _log.warning("console login failed", extra={"details": {"client": client}})
        return _login_form("That name and password do not match."), 403
    _by_client.succeeded(client)
    _by_name.succeeded(name)
    _log.info("console login", extra={"details": {"client": client, "name": name}})
    _start_session(name)
    return redirect_back()


@routes.post("/logout")
@access.open_to(*Role)
def log_out() -> ResponseReturnValue:
    _end_session()
    return redirect(url_for(".page"), 303)


def _login_form(problem: str | None = None) -> str:
    names = [name for name, login in Logins(current.config()).all().items() if login.password]
    name = params.text("name") or ("admin" if "admin" in names else "")
    return render_template("login.html", problem=problem, name=name, has_logins=bool(names))


def _start_session(name: str) -> None:
    _end_session()
    for key, login in list(_sessions.items()):
        if login.expires < time.time():
            _sessions.pop(key, None)
    session["login"] = secrets.token_urlsafe()
    stored = Logins(current.config()).all().get(name)
    if stored is None:
        abort(403, "That login has just been removed.")
    _sessions[session["login"]] = LoginSession(name, stored.password, stored.viewer)


def _find_session() -> LoginSession | None:
    """Return the request's session, unless it has expired or the password has changed."""
    login = _sessions.get(session.get("login", ""))
    if login is None or login.expires < time.time():
        return None
    stored = Logins(current.config()).all().get(login.name)
    if stored is None or stored.password != login.password_hash:
        return None
    login.viewer = stored.viewer  # its domains may have changed
    return login


def _end_session() -> None:
    _sessions.pop(session.get("login", ""), None)
    session.clear()
