"""A daemon with its console, and two ways to use it: a real browser, and bare requests."""

import html
import http.client
import json
import re
import shutil
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from spamd.admin.logins import Logins
from tests.support.waiting import free_port, program

PASSWORD = "correct hörse battery"
_NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]


def with_console(site, prefix="", scheme="http", **more):
    """Configure the console, with a password for admin, and with no doveadm for a recall to run."""
    site.console_port = free_port()
    site.console_url = f"{scheme}://127.0.0.1:{site.console_port}{prefix}"
    site.configure(console={"address": site.console_url, **more}, recall={"doveadm": "off"})
    Logins(site.config).set_password("admin", PASSWORD)
    return site


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def words(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.text)).split())

    def value_of(self, field):
        return re.findall(rf'name="{field}" value="([^"]*)"', self.text)[-1]


class Visitor:
    """An HTTP client that keeps its cookie, and follows no redirect."""

    def __init__(self, site, prefix="", tls=None, **headers):
        self.port, self.prefix, self.tls, self.headers = site.console_port, prefix, tls, headers

    def ask(self, method, path, body=None, **headers):
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=30, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        named = {name.replace("_", "-"): value for name, value in (self.headers | headers).items()}
        connection.request(method, self.prefix + path, body, named)
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read().decode())
        connection.close()
        if cookie := answer.headers["Set-Cookie"]:
            self.headers["Cookie"] = cookie.partition(";")[0]
        return answer

    def get(self, path, **headers):
        return self.ask("GET", path, **headers)

    def post(self, path, fields=(), **headers):
        body = urlencode({"csrf": self.get("/login").value_of("csrf"), **dict(fields)}, doseq=True)
        return self.ask("POST", path, body, Content_Type="application/x-www-form-urlencoded", **headers)

    def log_in(self, password=PASSWORD, name="admin", **more):
        return self.post("/login", {"name": name, "password": password, **more})

    def json(self, path):
        answer = self.get(path)
        assert answer.status == 200, answer.text
        return json.loads(answer.text)


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    # The headless shell is Chromium without the browser's own interface, and takes under half the time.
    chromium = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_NO_GPU)
        yield launched
        launched.close()


def log_in(page, site, name=None):
    page.goto(site.console_url)
    if name:
        page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Overview").wait_for()
