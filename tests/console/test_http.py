"""Who gets into the console and its API, and what it says when things are wrong. No browser is needed."""

import json
import math
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from corpora import traffic
from spamd.admin import journal, lessons, rules, thresholds
from spamd.admin.logins import Logins
from spamd.config import Config
from spamd.config.editing import with_changes
from spamd.console import auth
from spamd.store.journal import Search
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.changes import teach, undo_latest
from tests.support.console import Visitor, with_console
from tests.support.servers import certificate
from tests.support.site import Site

pytest_plugins = ["tests.support.stores"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, trained_state):
    """Behind a proxy, with the sample traffic of `make run`."""
    site = Site(tmp_path_factory.mktemp("access"), thresholds={"hold": 0.99})
    shutil.copytree(trained_state, site.store.parent)
    with_console(site, proxy="https://mail.example.org/spamd")
    traffic.fill(site.config, 200)
    yield site.serve()
    site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


@pytest.fixture(scope="module")
def admin(daemon):
    visitor = Visitor(daemon)
    visitor.log_in()
    return visitor


@pytest.fixture(scope="module")
def script(daemon):
    return Visitor(
        daemon, Authorization=f"Bearer {daemon.output('console-password', 'ci', '--token').strip()}"
    )


def test_forms_need_their_token_and_their_own_site(daemon, admin):
    rule = {"kind": "block", "sender": "forged.example"}
    assert admin.post("/rules", rule | {"csrf": ""}).status == 403
    assert admin.post("/rules", rule | {"csrf": Visitor(daemon).get("/login").value_of("csrf")}).status == 403
    assert admin.post("/rules", rule, Sec_Fetch_Site="cross-site").status == 403
    assert Visitor(daemon).log_in(csrf="é").status == 403
    assert "forged.example" not in admin.get("/rules").words
    for elsewhere in ("//other.example/spamd/", "https://other.example/", "/spamd/\\other", "/other"):
        assert admin.post("/rules", rule | {"back": elsewhere}).headers["Location"] == "/spamd/"
    assert "forged.example" in admin.get("/rules").words


def test_the_rules_page_lists_the_latest_rules_and_counts_and_searches_them_all(daemon, admin):
    def shown(url):
        words = admin.get(url).words
        return words, [int(number) for number in re.findall(r"pest(\d+)\.example\.com for", words)]

    config = daemon.config
    with open_store(config) as store, store.transaction():
        for number in range(205):
            store.rules.add(rules.draft(config, "block", f"pest{number}.example.com"), by="admin")
        count = len(store.rules.all())
    for url, matching in (("/rules", count), ("/rules?find=PEST", 205)):
        words, numbers = shown(url)
        assert f"{matching} rules, of which the latest 200" in words
        assert numbers == list(range(204, 4, -1))
    assert shown("/rules?find=pest0.")[1] == [0]


def test_only_its_own_names_are_answered_and_answers_are_guarded(daemon, admin):
    for host, status in [("mail.example.org", 200), ("[::1]:9", 200), ("rebound.example", 400), ("", 400)]:
        assert admin.get("/spamd/rules", Host=host).status == status
    headers = admin.get("/messages").headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"
    cookie = Visitor(daemon).get("/login").headers["Set-Cookie"]
    assert {"Secure", "HttpOnly", "Path=/spamd", "SameSite=Lax"} <= set(cookie.split("; "))


def test_guesses_are_slowed_even_in_parallel_and_only_for_the_guesser(daemon):
    def guess(number):
        return Visitor(daemon, X_Forwarded_For=f"10.0.0.{number}, 192.0.2.9").log_in("wrong", "nobody").status

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(guess, range(8)))
    assert statuses.count(429) >= 2
    assert set(statuses) == {403, 429}
    assert "console login failed client=192.0.2.9" in daemon.log
    assert Visitor(daemon, X_Forwarded_For="192.0.2.10").log_in().status == 303


def test_each_failure_doubles_the_wait_up_to_a_limit(monkeypatch):
    now, waits, slowed = 0, [], auth.Throttle(free_tries=2, max_wait=10)
    monkeypatch.setattr(auth.time, "monotonic", lambda: now)
    for _ in range(7):
        waits.append(slowed.attempt("client"))
        now += waits[-1]
        assert not waits[-1] or slowed.attempt("client") == 0
    assert waits == [0, 0, 2, 4, 8, 10, 10]


def test_a_new_password_and_logging_out_end_a_session(daemon):
    daemon.run("console-password", "ann", stdin="\ufeffpa\u0308sswords\r\n".encode())
    ann, copied = Visitor(daemon), Visitor(daemon)
    assert ann.log_in("pässwords", "ann", back="/spamd/review").headers["Location"] == "/spamd/review"
    assert ann.get("/review").status == 200
    *_, generated = daemon.output("console-password", "ann", "--generate").split()
    assert ann.get("/review").status == 303
    ann.log_in(generated, "ann")
    copied.headers = dict(ann.headers)
    assert copied.get("/review").status == 200
    ann.post("/logout")
    assert copied.get("/review").status == 303
    kept = Logins(daemon.config).path
    assert kept.stat().st_mode & 0o077 == 0
    assert json.loads(kept.read_text())["ann"]["password"].startswith("scrypt:32768:")  # not the tests' cost
    assert generated not in kept.read_text()
    assert "8 to 1024 characters" in daemon.error("console-password", stdin=b"short\n")


def test_pages_of_held_mail_repeat_no_message(site):
    """Each time lies just below a whole microsecond, to which its product with a million rounds."""
    start = 1_790_000_000_000_000
    candidates = (math.nextafter((start - step) / 1e6, 0) for step in range(10_000))
    times = [each for each in candidates if int(each * 1e6) / 1e6 > each][:3]
    with open_store(with_console(site).config) as store:
        held = [passing.hold(store, time=each).id for each in times]
    token = site.output("console-password", "ci", "--token").strip()
    script = Visitor(site.serve(), Authorization=f"Bearer {token}")
    listed, before = [], ""
    for _ in held:
        page = script.json(f"/api/held?limit=1&before={before}")
        listed, before = [*listed, page["messages"][0]["id"]], page["next"]
    assert listed == held and len(held) == 3


def test_the_api_agrees_with_the_commands_and_pages_through_everything(daemon, script):
    logged = [json.loads(line) for line in daemon.output("log", "--json", "--verdict", "spam").splitlines()]
    listed, before = [], ""
    while before is not None:
        found = script.json(f"/api/messages?verdict=spam&limit=7&before={before}")
        listed += [message | each for message in found["messages"] for each in message.pop("recipients")]
        before = found["next"]
    assert len(listed) > 50
    assert listed == logged
    one = script.json(f"/api/messages/{listed[0]['id']}")
    assert one["explanations"][0]["summary"].startswith("This message was judged spam")
    assert script.json(f"/api/messages?id={one['message_id']}")["messages"][0]["id"] == one["id"]
    assert sum(row["spam"] for row in script.json("/api/stats?days=30")["stats"]) == len(listed)
    assert script.json("/api/status")["held"] == len(script.json("/api/held")["messages"]) > 0
    effect, _ = script.json("/api/thresholds?spam=99.9&hold=off")["effects"]
    freed = [each for each in listed if each["model_probability"] < 0.999]
    assert effect["spam"] + effect["ham"] + effect["unlabelled"] == len(freed) > 0
    for name in ("rules", "lessons", "changes"):
        assert script.json(f"/api/{name}")[name]
    assert {each["verdict"] for m in script.json("/api/unsure")["messages"] for each in m["recipients"]} == {
        "unsure"
    }
    assert json.loads(script.ask("POST", "/api/explain", mail.SPAM).text)["verdict"] == "spam"


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/messages?since=yesterday-ish", 400, "since should be a date"),
        ("/messages?until=9999-12-31", 400, "until should be a date"),
        ("/messages?before=" + "9" * 30, 400, "before should be a whole number"),
        ("/messages?verdict=good", 400, "verdict should be one of ham"),
        ("/messages?subject=%00%ff%25&to=%27%3B--", 200, "No message matches"),
        ("/messages/%00%ff", 404, "The journal has no message"),
        ("/thresholds?spam=nan", 200, "should be a percentage"),
        ("/thresholds?hold=10&domain=%3Cb%3E", 200, "Only spam can be held"),
        ("/learning?user=nobody", 200, "No such lessons"),
        ("/?days=1", 200, "Mail by verdict"),
        ("/static/../../config/starter.yaml", 404, "Not found"),
    ],
)
def test_odd_requests_get_a_plain_answer(admin, path, status, says):
    answer = admin.get(path)
    assert (answer.status, says in answer.words) == (status, True), answer.words


@pytest.mark.parametrize(
    ("verdict", "says"), [("own", "own outgoing mail"), ("unscanned", "could not be read")]
)
def test_a_message_that_was_not_weighed_has_a_page_too(daemon, admin, verdict, says):
    unread = passing.entry(to=[""], verdict=verdict, identity=None, packed=None, minhash=None, sender=None)
    with open_store(daemon.config) as store:
        passing.record(store, unread)
    assert says in admin.get(f"/messages/{unread.id}").words
    assert unread.id in admin.get(f"/messages?verdict={verdict}").text
    admin.post("/teach", {"id": unread.id, "as": "spam"})
    assert "teach it from its file" in admin.get(f"/messages/{unread.id}/similar").words


def test_an_oversized_upload_is_refused_unread(admin):
    form = "multipart/form-data; boundary=x"
    answer = admin.ask("POST", "/try", Content_Type=form, Content_Length=str(51 << 20))
    assert (answer.status, "50.0 MB" in answer.words) == (413, True)


def test_health_and_mail_go_on_while_the_console_is_stuck(daemon):
    daemon.stop()
    _, _, console, worker = daemon.serve("env").children()  # not forked, so it does its own imports
    daemon.wait(lambda: "markupsafe" in Path(f"/proc/{console}/maps").read_text())
    os.kill(console, signal.SIGSTOP)
    silent = [socket.create_connection(("127.0.0.1", daemon.metrics_port)) for _ in range(20)]
    try:
        assert daemon.http("/health") == (200, "ok\n")
        assert daemon.http("/elsewhere") == (404, "try /metrics or /health\n")
        assert daemon.send(mail.HAM) == {}
    finally:
        os.kill(console, signal.SIGCONT)
        for connection in silent:
            connection.close()
    assert "markupsafe" not in Path(f"/proc/{worker}/maps").read_text()


def test_the_metrics_address_follows_allow_clients(daemon):
    daemon.reload(allow_clients=["192.0.2.1"])
    with pytest.raises(OSError, match=r"(?i)reset|closed|broken"):
        daemon.http("/health")
    daemon.reload(allow_clients=["127.0.0.1"])
    assert daemon.http("/health")[0] == 200


def test_a_new_site_over_tls_says_what_to_do_next(site):
    cert, key = certificate(site.path)
    with_console(site, scheme="https", certificate=str(cert), key=str(cert))
    assert "console: cannot use" in site.error("serve")
    site.configure(console={"key": str(key)}, learn={"sources": [{"ham": "gone"}]}).serve()
    admin = Visitor(site, tls=ssl.create_default_context(cafile=cert))
    admin.log_in()
    site.wait(lambda: "1 source cannot be read: ham" in admin.get("/").words)
    assert "verdicts start after 10 more ham and 10 more spam" in admin.get("/").words
    for path in ("/messages", "/review", "/thresholds?spam=60", "/learning", "/learning/doubts", "/changes"):
        assert admin.get(path).status == 200

    site.file.unlink()  # root could write to a file that is merely read-only
    refused = admin.post("/thresholds", {"spam": "80"})
    assert "Not saved" in refused.words
    assert "thresholds:\n  spam: 0.8\n" in refused.text
    site.store.unlink()
    assert "The store cannot be used" in admin.get("/").words
    assert admin.get("/messages").status == 503


def test_a_long_search_stops_early_and_goes_on_without_a_gap(site):
    config = site.config
    with open_store(config) as store:
        entries = passing.record(store, *(passing.entry(age=hours * 3600) for hours in range(40)))
        pages, before = [], None
        while not pages or before:
            found, before = journal.search_with_deadline(
                store, config, Search(verdict="ham"), 50, before, seconds=0
            )
            pages.append([entry.id for entry in found])
    assert len(pages) > 10
    assert [id for page in pages for id in page] == [entry.id for entry in entries]


def test_other_commands_do_not_load_the_framework():
    code = (
        "import sys, click, spamd.cli as cli\n"
        "for name in cli.program.list_commands(None):\n"
        "    cli.program.get_command(click.Context(cli.program), name)\n"
        "import spamd.admin.doctor, spamd.daemon.supervisor\n"
        "print(*{'flask', 'werkzeug', 'uvicorn', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"


def test_labels_that_look_wrong_are_listed_and_forgotten(site):
    site.train([*mail.hams(150), *mail.spams(5, seed=8)], mail.spams(150))
    admin = Visitor(with_console(site).serve())
    admin.log_in()
    listed = admin.get("/learning/doubts")
    first, *others = re.findall(r'action="(/learning/[^"]*/forget)"', listed.text)
    assert listed.words.count("Taught as good") == 1 + len(others) >= 3
    admin.post(first)
    assert first not in admin.get("/learning/doubts").text
    site.wait_for_model(154, 150)


def test_an_entry_of_an_earlier_release_gives_the_preview_an_upper_bound(store):
    passing.record(store, passing.entry(mail.SPAM, verdict="spam"), passing.entry(mail.HAM))
    [effect] = thresholds.effects(store, Config(), {"reject": 0.99}, None, since=0)
    assert (effect.total, effect.is_upper_bound) == (1, True)


def test_the_pages_own_queries_work_on_either_database(store):
    kept, other = passing.record(store, *(passing.entry(raw, verdict="unsure") for raw in mail.hams(2)))
    teach(store, Config(), kept.id, spam=False, user="ann@example.org")
    [effect] = thresholds.effects(store, Config(), {"spam": 0.6}, "example.org", since=0)
    assert (effect.is_stricter, effect.ham, effect.unlabelled, effect.likely_spam) == (True, 1, 1, 1)
    assert ([effect.labelled_ham[0].id], [effect.likeliest_ham[0].id]) == ([kept.id], [other.id])
    its_own = with_changes(Config(), {"spam": 0.8}, "example.org")
    assert thresholds.effects(store, its_own, {"spam": 0.6}, None, since=0)[0].total == 0
    assert [teacher[:4] for teacher in store.ledger.top_teachers(5)] == [("ann@example.org", 1, 0, 1)]
    [lesson] = lessons.latest(store, Selection(owner="ann@example.org"), 5)
    lessons.forget(store, [lesson.event], by="root")
    assert store.ledger.counts() == (0, 0)
    undo_latest(store)
    assert store.ledger.counts() == (1, 0)
