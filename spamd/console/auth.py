"""Decides who may make a request. Pages need a login, and forms a CSRF token; the API needs a bearer token.

A route is closed unless it declares its roles (admin/access.py). Sessions are kept in memory, so the cookie
holds no mail, logging out is final, and a restart logs everybody out.
"""

import logging
import math
import secrets
import threading
import time
import unicodedata
from collections import Counter, OrderedDict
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

from spamd.admin import access, mail_logins
from spamd.admin.access import Role, Viewer
from spamd.admin.logins import Logins
from spamd.admin.mail_logins import Account, UncheckedError
from spamd.config.settings import MailLogin
from spamd.console import current, formatting, params
from spamd.console.current import LoginSession, redirect_back
from spamd.errors import StoreError
from spamd.networks import address_in
from spamd.text import pluralize

routes = Blueprint("login", __name__)

_FAILURE_EXPIRY_SECONDS = 3600
_MAX_THROTTLED_KEYS = 10_000
_SESSION_SECONDS = 12 * 3600
_MAIL_SESSION_SECONDS = 3600  # short, since nothing tells when a mail password has changed
_MAX_SESSIONS, _MAX_SESSIONS_OF_ONE = 10_000, 20

_sessions: dict[str, LoginSession] = {}  # oldest first
_sessions_lock = threading.Lock()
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
        # For each key, the failures by the name that was tried, and the time of the last.
        self._failures: OrderedDict[str, tuple[Counter[str], float]] = OrderedDict()
        self._lock = threading.Lock()

    def attempt(self, key: str, name: str = "") -> int:
        """Return the seconds still to wait, or 0 if this attempt may go ahead.

        It counts as a failure until `succeeded` or `cancel` is called, so parallel attempts gain nothing.
        """
        now = time.monotonic()
        with self._lock:
            counts, last = self._failures.get(key, (Counter(), now))
            if now - last > _FAILURE_EXPIRY_SECONDS:
                counts.clear()
            if (left := last + self._wait_after(counts.total()) - now) > 0:
                return math.ceil(left)
            counts[name] += 1
            self._failures[key] = counts, now
            self._failures.move_to_end(key)
            if len(self._failures) > _MAX_THROTTLED_KEYS:
                self._failures.popitem(last=False)
        return 0

    def succeeded(self, key: str, name: str = "") -> None:
        """Forget this name's failures only, or anybody with a login could go on guessing at others."""
        with self._lock:
            if key in self._failures:
                del self._failures[key][0][name]

    def cancel(self, key: str, name: str = "") -> None:
        """Take back an attempt whose password was not tried."""
        with self._lock:
            if key in self._failures:
                counts, _ = self._failures[key]
                counts -= Counter([name])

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
    typed, client = params.text("name"), request.remote_addr or "local"
    account = _mail_account(typed) if typed else None
    name = account.user if account else typed or "admin"
    key = _folded(name)
    if wait := _by_client.attempt(client, key) or _by_name.attempt(key):
        problem = f"Too many wrong passwords. Try again in {pluralize(wait, 'second')}."
        return _login_form(problem), 429, {"Retry-After": str(wait)}
    password = request.form.get("password", "")
    try:
        login = _mail_login(account, password) if account else _local_login(name, password)
    except UncheckedError as error:
        if not error.was_tried:  # a server may hang up or stall on wrong passwords alone
            _by_client.cancel(client, key)
            _by_name.cancel(key)
        return _login_form(formatting.sentence(str(error))), 503
    if login is None:
        _log.warning("console login failed", extra={"details": {"client": client}})
        return _login_form(_mismatch(name)), 403
    _by_client.succeeded(client, key)
    _by_name.succeeded(key)
    _log.info("console login", extra={"details": {"client": client, "name": name}})
    _start_session(login)
    return redirect_back()


@routes.post("/logout")
@access.open_to(*Role)
def log_out() -> ResponseReturnValue:
    _end_session()
    return redirect(url_for(".page"), 303)


def _mail_settings() -> MailLogin | None:
    console = current.config().console
    return console.users if console else None


def _folded(name: str) -> str:
    """Return the same text for all spellings of a name."""
    return mail_logins.spelled(unicodedata.normalize("NFKC", name), current.config().users)


def _mail_account(typed: str) -> Account | None:
    """Return the account to ask the IMAP server about. Nothing like a local login's name goes there."""
    config, settings = current.config(), _mail_settings()
    account = mail_logins.account_of(typed, settings, config.users) if settings else None
    if account is None:
        return None
    local_names = set(map(_folded, Logins(config).all()))
    return account if local_names.isdisjoint(map(_folded, (typed, *account))) else None


def _mail_login(account: Account, password: str) -> LoginSession | None:
    settings, client_ip = _mail_settings(), address_in(request.remote_addr or "")
    if settings is None or not mail_logins.accepts(settings, account, password, client_ip):
        return None
    try:
        current.store().mail_logins.note(account.user)
        basis = _basis_of_mail_login(account.user)
    except StoreError as error:
        raise UncheckedError("your page cannot be shown at the moment. Try again later") from error
    expires = time.time() + _MAIL_SESSION_SECONDS
    return LoginSession(account.user, basis, Viewer.user(account.user), expires, is_mail_login=True)


def _basis_of_mail_login(user: str) -> object:
    """Return what changes when the IMAP server's settings do, or when the user is erased."""
    return _mail_settings(), current.store().mail_logins.first_time(user)


def _local_login(name: str, password: str) -> LoginSession | None:
    logins = Logins(current.config())
    stored = logins.all().get(name)
    if not logins.accepts(name, password) or stored is None:
        return None
    return LoginSession(name, stored.password, stored.viewer, time.time() + _SESSION_SECONDS)


def _mismatch(name: str) -> str:
    settings = _mail_settings()
    lacks_domain = settings and not settings.domain and "@" not in name
    hint = " For your own mail, give your whole address." if lacks_domain else ""
    return f"That name and password do not match.{hint}"


def _login_form(problem: str | None = None) -> str:
    logins = {name: login for name, login in Logins(current.config()).all().items() if login.password}
    has_users = bool(_mail_settings()) or any(login.user for login in logins.values())
    name = params.text("name") or ("admin" if "admin" in logins and not has_users else "")
    return render_template(
        "login.html", problem=problem, name=name, has_logins=bool(logins), has_users=has_users
    )


def _start_session(login: LoginSession) -> None:
    _end_session()
    session["login"] = secrets.token_urlsafe()
    with _sessions_lock:
        expired = [key for key, each in _sessions.items() if each.expires < time.time()]
        own = [key for key, each in _sessions.items() if each.name == login.name]
        for key in [*expired, *own[: 1 - _MAX_SESSIONS_OF_ONE]]:
            _sessions.pop(key, None)
        if len(_sessions) >= _MAX_SESSIONS:  # users do not crowd out an admin
            del _sessions[min(_sessions, key=lambda key: _sessions[key].viewer.role is not Role.USER)]
        _sessions[session["login"]] = login


def _find_session() -> LoginSession | None:
    """Return the request's session, unless it has expired or what it rested on has changed."""
    login = _sessions.get(session.get("login", ""))
    if login is None or login.expires < time.time():
        return None
    if _still_holds(login):
        return login
    _end_session()
    return None


def _still_holds(login: LoginSession) -> bool:
    if login.is_mail_login:
        try:
            return login.basis == _basis_of_mail_login(login.name)
        except StoreError:  # there is nothing to see without the store, and the page says so
            return True
    stored = Logins(current.config()).all().get(login.name)
    if stored is None or stored.password != login.basis:
        return False
    login.viewer = stored.viewer  # its domains may have changed
    return True


def _end_session() -> None:
    with _sessions_lock:
        _sessions.pop(session.get("login", ""), None)
    session.clear()
