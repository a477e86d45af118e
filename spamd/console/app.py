"""Puts the console together, and turns every failure into a page that says what to do."""

import secrets
from datetime import timedelta

from flask import Flask, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.middleware.proxy_fix import ProxyFix

from spamd import pages
from spamd.console import current, guards, visits, wording
from spamd.console.current import Daemon
from spamd.console.views import (
    api,
    changes,
    learning,
    login,
    messages,
    overview,
    recalling,
    review,
    rules,
    thresholds,
    trying,
)
from spamd.errors import SpamdError, StoreError

_VIEWS = (api, changes, learning, login, messages, overview, recalling, review, rules, thresholds, trying)
_FORM_BYTES = 256 * 1024
_TITLES = {
    400: "That request cannot be used",
    403: "That was refused",
    404: "Not found",
    413: "That is too large",
    500: "Something went wrong",
    503: "The store cannot be used",
}


def console_app(daemon: Daemon) -> Flask:
    config = daemon.config()
    console = config.console
    assert console is not None
    app = Flask(__name__, static_folder=pages.STATIC, template_folder=pages.TEMPLATES)
    app.extensions["daemon"] = daemon
    app.config.update(
        HOST_NAMES=guards.host_names(config, console),
        MAX_CONTENT_LENGTH=_FORM_BYTES,
        SECRET_KEY=secrets.token_bytes(32),
        SEND_FILE_MAX_AGE_DEFAULT=timedelta(minutes=10),
        SESSION_COOKIE_NAME=f"spamd-{console.endpoint.port}",  # a browser shares cookies between ports
        SESSION_COOKIE_PATH=console.prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=console.url.startswith("https"),
    )
    app.jinja_options = pages.OPTIONS
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(csrf_token=guards.csrf_token, here=guards.here)
    app.url_map.merge_slashes = False
    for view in _VIEWS:
        app.register_blueprint(view.routes)
    app.before_request(guards.check)
    app.after_request(guards.protect)
    app.teardown_request(current.close_store)
    app.register_error_handler(SpamdError, _cannot_be_done)
    app.register_error_handler(HTTPException, _refused)
    wsgi = guards.mounted(app.wsgi_app, console)
    app.wsgi_app = ProxyFix(wsgi, x_proto=0) if console.proxy else wsgi  # type: ignore[assignment]
    return app


def _cannot_be_done(error: SpamdError) -> ResponseReturnValue:
    if request.method == "POST" and "visit" in g:
        visits.tell(wording.sentence(str(error)), tone="problem")
        return visits.go_back()
    return _error_page(503 if isinstance(error, StoreError) else 400, wording.sentence(str(error)))


def _refused(error: HTTPException) -> ResponseReturnValue:
    text = error.description or ""
    if isinstance(error, RequestEntityTooLarge):
        text = f"The most that is taken here is {wording.size(request.max_content_length or 0)}."
    elif error.code == 500:
        text = "Mail is not affected. The daemon's log has the cause."
    page, status = _error_page(error.code or 500, text)
    return page, status, [header for header in error.get_headers() if header[0] != "Content-Type"]


def _error_page(status: int, text: str) -> tuple[str | dict[str, str], int]:
    if guards.is_for_api():
        return {"error": text}, status
    return render_template("error.html", title=_TITLES.get(status, _TITLES[400]), text=text), status
