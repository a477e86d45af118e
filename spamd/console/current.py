"""What a view can reach during a request: the daemon, the store, and who is logged in."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from flask import current_app, g, redirect, request, url_for
from werkzeug import Response

from spamd.admin import access
from spamd.admin.access import Role, Viewer
from spamd.admin.rule_warnings import RuleWarnings
from spamd.config import Config, load
from spamd.errors import SpamdError
from spamd.health import Condition
from spamd.model_state import ModelState
from spamd.store.store import Store, open_store

Level = Literal["done", "caution", "problem"]

_RELOAD_SECONDS = 5
# A client may post forms and never fetch a page. An error may quote what it posted.
_MAX_NOTICES, _MAX_NOTICE_CHARS = 50, 2000


class Daemon(NamedTuple):
    """The parts of the running daemon that the console uses."""

    config: Callable[[], Config]  # returns the configuration in force
    config_path: Path | None
    state: ModelState
    conditions: Callable[[], list[Condition]]
    reload: Callable[[], None]


class Notice(NamedTuple):
    text: str
    level: Level
    change: int | None = None  # the change that its Undo button undoes


@dataclass
class LoginSession:
    """Somebody who is logged in, with the notices not yet shown."""

    name: str
    basis: object  # what the login rested on, such as the password's hash: a change of it ends the session
    viewer: Viewer
    expires: float
    is_mail_login: bool = False
    notices: list[Notice] = field(default_factory=list)

    def add_notice(self, notice: Notice) -> None:
        if len(notice.text) > _MAX_NOTICE_CHARS:
            notice = notice._replace(text=f"{notice.text[:_MAX_NOTICE_CHARS]}…")
        self.notices.append(notice)
        del self.notices[:-_MAX_NOTICES]

    def take_notices(self) -> list[Notice]:
        taken, self.notices = self.notices, []
        return taken


def daemon() -> Daemon:
    found: Daemon = current_app.extensions["daemon"]
    return found


def config() -> Config:
    return daemon().config()


def store() -> Store:
    """Return this request's store. Each request opens it anew, in case it was down or replaced."""
    if "store" not in g:
        g.store = open_store(config(), create=False)
        g.seen = g.store.audit.head()  # each form sends this back, so that a stale one is refused
        if "login" in g and request.form.get("seen", "").isdecimal():
            g.store.audit.seen = min(int(request.form["seen"][:18]), g.seen)
    opened: Store = g.store
    return opened


def close_store(_: BaseException | None) -> None:
    if opened := g.pop("store", None):
        opened.close()


def viewer() -> Viewer:
    """Return who makes this request, by their session or their API token. A public route has nobody."""
    found: Viewer = g.viewer
    return found


def may_open(endpoint: str) -> bool:
    return "viewer" in g and access.may_open(viewer(), current_app.view_functions[endpoint])


def home_url() -> str:
    is_user = "viewer" in g and viewer().role is Role.USER
    return url_for("mine.page" if is_user else "overview.page")


def actor() -> str:
    """Return the login's name for the audit log."""
    return f"{g.login.name} (console)"


def warnings() -> RuleWarnings:
    return RuleWarnings(store(), config(), viewer())


def reload_thresholds() -> None:
    """Have the daemon reload, and wait until the file's thresholds are in force."""
    written, deadline = load(daemon().config_path), time.monotonic() + _RELOAD_SECONDS
    daemon().reload()
    while (config().thresholds, config().domains) != (written.thresholds, written.domains):
        if time.monotonic() > deadline:
            raise SpamdError("the file is saved, but the daemon has not taken it up; its log says why")
        time.sleep(0.02)


def notify(text: str, level: Level = "done") -> None:
    """Show a notice on the next page."""
    g.login.add_notice(Notice(text, level))


def notify_changed(text: str, level: Level = "done") -> None:
    """Show a notice of the change that this request has made, with an Undo button if it can be undone."""
    audit = store().audit
    undoable = [seq for seq in audit.recorded[-1:] if audit.outline(seq, 0).can_be_undone]
    g.login.add_notice(Notice(text, level, *undoable))


def redirect_back() -> Response:
    """Redirect to the page that the form was on if it is one of ours, or else to the viewer's first page."""
    path = request.values.get("back", "")
    is_ours = path.startswith(f"{request.script_root}/") and not path.startswith("//")
    is_plain = path.isprintable() and "\\" not in path  # browsers drop tabs, and read \ as /
    return redirect(path if is_ours and is_plain else home_url(), 303)
