"""Builds the Flask application, checks each request, and turns each failure into a page that names it."""

import secrets
import socket
from collections.abc import Iterable
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cryptography import x509
from flask import Flask, abort, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.middleware.proxy_fix import ProxyFix

from spamd import pages
from spamd.admin import access
from spamd.config import Config
from spamd.config.settings import Console
from spamd.console import (
    api,
    auth,
    changes,
    current,
    digest,
    formatting,
    learning,
    messages,
    mine,
    overview,
    recall,
    review,
    rules,
    second_look,
    suspended,
    thresholds,
    try_message,
)
from spamd.console.current import Daemon, notify, redirect_back
from spamd.errors import SpamdError, StoreError
from spamd.networks import ascii_domain

_BLUEPRINTS = (
    api.routes,
    auth.routes,
    changes.routes,
    digest.routes,
    learning.routes,
    messages.routes,
    mine.routes,
    overview.routes,
    recall.routes,
    review.routes,
    rules.routes,
    second_look.routes,
    suspended.routes,
    thresholds.routes,
    try_message.routes,
)
_MAX_FORM_BYTES = 256 * 1024
_ERROR_TITLES = {
    400: "That request cannot be used",
    403: "That was refused",
    404: "Not found",
    413: "That is too large",
    500: "Something went wrong",
    503: "The store cannot be used",
}
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def console_app(daemon: Daemon) -> Flask:
    config = daemon.config()
    console = config.console
    assert console is not None
    app = Flask(__name__, static_folder=pages.STATIC, template_folder=pages.TEMPLATES)
    app.extensions["daemon"] = daemon
    app.config.update(
        HOST_NAMES=_allowed_hosts(config, console),
        MAX_CONTENT_LENGTH=_MAX_FORM_BYTES,
        SECRET_KEY=secrets.token_bytes(32),
        SEND_FILE_MAX_AGE_DEFAULT=timedelta(minutes=10),
        SESSION_COOKIE_NAME=f"spamd-{console.endpoint.port}",  # a browser shares cookies between ports
        SESSION_COOKIE_PATH=console.prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=console.url.startswith("https"),
    )
    app.jinja_options = pages.OPTIONS
    app.jinja_env.filters.update(formatting.FILTERS)
    app.jinja_env.globals.update(
        csrf_token=auth.csrf_token,
        current_url=auth.current_url,
        may_open=current.may_open,
        home_url=current.home_url,
        viewer=current.viewer,
    )
    access.public(app.view_functions["static"])
    app.url_map.merge_slashes = False
    for blueprint in _BLUEPRINTS:
        app.register_blueprint(blueprint)
    app.before_request(_check_request)
    app.before_request(auth.authenticate)
    app.after_request(_add_security_headers)
    app.teardown_request(current.close_store)
    app.register_error_handler(SpamdError, _handle_spamd_error)
    app.register_error_handler(HTTPException, _handle_http_error)
    wsgi = _mount_at_prefix(app.wsgi_app, console)
    app.wsgi_app = ProxyFix(wsgi, x_proto=0) if console.proxy else wsgi  # type: ignore[assignment]
    return app


def _mount_at_prefix(app: WSGIApplication, console: Console) -> WSGIApplication:
    """Serve the application under its path prefix, with which all its links start.

    A proxy may pass the prefix on, strip it, or replace it with the path in `console.address`.
    """
    prefixes = [console.prefix, "" if console.endpoint.path else urlsplit(console.address).path.rstrip("/")]

    def call(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        found = next((each for each in prefixes if each and f"{path}/".startswith(f"{each}/")), "")
        environ["SCRIPT_NAME"], environ["PATH_INFO"] = console.prefix, path.removeprefix(found) or "/"
        environ["spamd.is_under_prefix"] = bool(found or console.proxy or not console.prefix)
        return app(environ, start_response)

    return call


def _allowed_hosts(config: Config, console: Console) -> set[str]:
    """Return the names that a Host header may have. Refusing all others prevents DNS rebinding."""
    names = [urlsplit(console.url).hostname, console.endpoint.host, config.hostname, *_LOOPBACK_NAMES]
    if not console.endpoint.is_local:
        names.append(socket.gethostname())
    if console.endpoint.protocol == "https":
        names += _subject_alt_names(Path(console.certificate or config.tls.certificate or ""))
    return {ascii_domain(name) for name in names if name}


def _subject_alt_names(chain: Path) -> list[str]:
    certificate = x509.load_pem_x509_certificates(chain.read_bytes())[0]
    return [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]


def _check_request() -> Response | None:
    """Refuse a request with the wrong host, prefix or framing, and set the limit on its size."""
    _check_host()
    if not request.environ["spamd.is_under_prefix"]:
        return redirect(url_for("overview.page")) if request.path == "/" else abort(404)
    if "Transfer-Encoding" in request.headers:  # a truncated chunked body would look complete
        abort(411, "Send the body with a Content-Length, and not in chunks.")
    if request.endpoint == "try_message.judge":
        request.max_content_length = request.max_form_memory_size = current.config().limits.message_size
    return None


def _check_host() -> None:
    name, _, port = request.headers.get("Host", "").lower().rpartition(":")
    if not port.isdecimal() or not name:
        name = request.headers.get("Host", "").lower()
    name = name.strip("[]").removesuffix(".")
    known = {*current_app.config["HOST_NAMES"], request.environ["SERVER_NAME"]}
    if not any(fnmatchcase(name, pattern) for pattern in known):
        abort(400, "The console does not answer to this host name. Put the name in `console.proxy`.")


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    if request.endpoint != "static":
        response.cache_control.no_store = True
    return response


def _handle_spamd_error(error: SpamdError) -> ResponseReturnValue:
    """Show a form's error as a notice on the page that it came from, and any other on an error page."""
    text = formatting.sentence(access.error_text(g.viewer, error) if "viewer" in g else str(error))
    if request.method == "POST" and "login" in g:
        notify(text, level="problem")
        return redirect_back()
    if isinstance(error, access.NotFoundError):
        return _error_page(404, text)
    return _error_page(503 if isinstance(error, StoreError) else 400, text)


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    text = error.description or ""
    if isinstance(error, RequestEntityTooLarge):
        text = f"The most that is taken here is {formatting.size(request.max_content_length or 0)}."
    elif error.code == 500:
        text = "Mail is not affected. The daemon's log has the cause."
    page, status = _error_page(error.code or 500, text)
    return page, status, [header for header in error.get_headers() if header[0] != "Content-Type"]


def _error_page(status: int, text: str) -> tuple[str | dict[str, str], int]:
    if auth.is_api_request():
        return {"error": text}, status
    title = _ERROR_TITLES.get(status, _ERROR_TITLES[400])
    return render_template("error.html", title=title, text=text), status
