"""Every route against every role and against somebody else's ids, on a real daemon that hosts two customers.

All that is a customer's has their name in it, so a leak shows as that word in an answer.
"""

import json
import re
import shutil
from functools import cached_property, partial
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from spamd.admin import access, lessons, rules
from spamd.admin.access import Viewer
from spamd.admin.logins import Logins
from spamd.console.app import console_app
from spamd.console.current import Daemon
from spamd.store.journal import RecipientOutcome, Search
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.console import PASSWORD, Visitor, with_console
from tests.support.next_hop import NextHop
from tests.support.site import Site, send

ANN, BOB, ZED = "ann@alpha.example", "bobcat@alpha.example", "zed@zebra.example"
LOGINS = {
    "operator": "rootling",
    "alpha": "alpha-boss",
    "zebra": "zebra-boss",
    "user": ANN,
}
# What each must never be shown. A subdomain is another customer's, and the store's path is the site's.
SITES = ["rootling", "sitewide", "subway", "spamd.db", "spamd.yaml"]
SECRETS = {
    "anonymous": [*SITES, "alpha", "zebra"],
    "user": [*SITES, "zebra", "bobcat", "alpha-boss"],
    "alpha": [*SITES, "zebra"],
    "zebra": [*SITES, "alpha", "bobcat"],
    "operator": [],
}

OPERATORS, USERS = {"operator"}, {"user"}
ADMINS = {"operator", "alpha", "zebra"}
PUBLIC = set(SECRETS)
TICKED = "id={message}"
# By endpoint: who may use it, and a query. What is in braces is filled in with somebody else's.
ROUTES = {
    "static": (PUBLIC, ""),
    "login.page": (PUBLIC, ""),
    "login.log_in": (PUBLIC, None),  # None: only tried with those who may not use it
    "login.log_out": (ADMINS | USERS, None),
    "digest.ask": (PUBLIC, "t={message}-ffffffffff-" + 32 * "0"),
    "digest.deliver": (PUBLIC, "t={message}-ffffffffff-" + 32 * "0"),
    "mine.page": (USERS, ""),
    "mine.deliver": (USERS, ""),
    "mine.allow": (USERS, ""),
    "mine.block": (USERS, ""),
    "mine.remove_rule": (USERS, ""),
    "mine.set_strictness": (USERS, "strictness=normal&user={user}"),
    "mine.undo": (USERS, ""),
    "overview.page": (ADMINS, "days=1"),
    "overview.dns": (OPERATORS, ""),
    "messages.page": (ADMINS, TICKED),
    "messages.detail": (ADMINS, ""),
    "messages.near_copies": (ADMINS, ""),
    "messages.teach": (ADMINS, f"{TICKED}&as=spam"),
    "recall.page": (ADMINS, "list=1"),
    "recall.move_to_junk": (ADMINS, "unlisted=1&listed_at=9999999999"),
    "recall.put_back": (ADMINS, "unlisted=1&listed_at=9999999999"),
    "review.page": (ADMINS, "all=1"),
    "review.release": (ADMINS, TICKED),
    "review.discard": (ADMINS, TICKED),
    "thresholds.page": (ADMINS, "domain={domain}&spam=60"),
    "thresholds.save": (ADMINS, "domain={domain}&spam=60"),
    "rules.page": (ADMINS, "find={user}"),
    "rules.add": (ADMINS, "kind=allow&sender=example.net&for={user}"),
    "rules.remove": (ADMINS, ""),
    "suspended.page": (OPERATORS, ""),
    "suspended.resume": (OPERATORS, "login={user}"),
    "learning.page": (ADMINS, "user={user}"),
    "learning.doubts": (OPERATORS, ""),
    "learning.relabel": (OPERATORS, ""),
    "learning.forget": (ADMINS, ""),
    "learning.forget_several": (ADMINS, "seq={lesson}"),
    "changes.page": (ADMINS, ""),
    "changes.undo": (ADMINS, ""),
    "try_message.page": (ADMINS, ""),
    "try_message.judge": (ADMINS, "user={user}"),
    "second_look.page": (OPERATORS, ""),
    "second_look.answer": (OPERATORS, "answer=approve&listed_at=1"),
    "second_look.put_back": (OPERATORS, ""),
    "api.status": (OPERATORS, ""),
    "api.figures": (ADMINS, ""),
    "api.messages": (ADMINS, "to={user}"),
    "api.message": (ADMINS, ""),
    "api.near_copies": (ADMINS, ""),
    "api.held": (ADMINS, ""),
    "api.unsure": (ADMINS, ""),
    "api.scores": (ADMINS, "domain={domain}"),
    "api.rules": (ADMINS, ""),
    "api.preview_rule": (ADMINS, "kind=block&sender=example.net&for={domain}"),
    "api.suspended": (OPERATORS, ""),
    "api.second_looks": (OPERATORS, ""),
    "api.taught": (ADMINS, "user={user}"),
    "api.changes": (ADMINS, ""),
    "api.explain": (ADMINS, "user={user}"),
}
NOBODYS = {
    "message": "ABCDEF012345",
    "rule": 987654,
    "lesson": 987654,
    "change": 987654,
    "user": "nobody@nowhere.example",
    "domain": "nowhere.example",
}
# The daemon writes these whatever the console does.
BUSY_TABLES = {"counters", "sources"}


class Session(Visitor):
    """Keeps its form token, where a Visitor fetches a page for each form."""

    @cached_property
    def csrf(self):
        return self.get("/login").value_of("csrf")

    def post(self, path, fields):
        body = urlencode({"csrf": self.csrf, **fields}, doseq=True)
        return self.ask("POST", path, body, Content_Type="application/x-www-form-urlencoded")


class Hoster(Site):
    def __init__(self, path, hop):
        domains = {"zebra.example": {"thresholds": {"unsure": 0.4}}}
        super().__init__(path, deliver=hop.url, thresholds={"hold": 0.9}, domains=domains, workers=1)
        self.hop, self.sessions, self.scripts = hop, {}, {}

    @cached_property
    def first_config(self):
        return self.config

    @cached_property
    def routes(self):
        app = console_app(Daemon(lambda: self.config, None, None, None, None))
        return [
            (rule, method)
            for rule in app.url_map.iter_rules()
            for method in rule.methods - {"HEAD", "OPTIONS"}
        ]

    def opened(self):
        return open_store(self.first_config)

    def arrives(self, subject, to, *, spam=False, sender="writer@example.net"):
        """Send a message whose headers name all its recipients, and return its id."""
        sample = mail.SPAM if spam else mail.HAM
        body = re.split(rb"\r?\n\r?\n", sample, maxsplit=1)[1]
        named = ", ".join(to)
        head = f"From: {sender}\r\nTo: {named}\r\nCc: {named}\r\nX-Envelope-To: {named}\r\nSubject: {subject}"
        self.send(head.encode() + b"\r\n\r\n" + body, to)
        return self.id_of(subject)

    def id_of(self, subject):
        with self.opened() as store:
            return self.wait(lambda: store.journal.search(Search(subject=subject), 1).entries)[0].id

    def add_rule(self, kind, viewer=access.OPERATOR, **terms):
        with self.opened() as store:
            rule = rules.add(
                store,
                self.config,
                kind,
                by="rootling" if viewer.is_operator else "somebody",
                viewer=viewer,
                **terms,
            ).rule
        self.wait_for_learner()
        return rule

    def state(self):
        with self.opened() as store:
            tables = {name: rows for name, rows in passing.contents(store).items() if name not in BUSY_TABLES}
        return tables, self.file.read_text(), len(self.hop.deliveries)

    def act(self, who, path, **fields):
        """Submit a form, and return the words of the notices that follow."""
        visitor = self.sessions[who]
        assert visitor.post(path, fields).status == 303
        return notices_of(visitor, who)


def notices_of(visitor, who):
    answer = visitor.get("/mine" if who == "user" else "/try")
    found = re.findall(r'<div class="notice .*?</p>|<p class="notice.*?</p>', answer.text, re.DOTALL)
    return answer._replace(text=" ".join(found)).words


@pytest.fixture(scope="module")
def site(tmp_path_factory, trained_state):
    with NextHop() as hop:
        site = Hoster(tmp_path_factory.mktemp("roles"), hop)
        shutil.copytree(trained_state, site.store.parent)
        logins = Logins(with_console(site).config)
        logins.set_password("rootling", PASSWORD)
        logins.set_password("alpha-boss", PASSWORD, ["Alpha.example", "bücher.example"])
        logins.set_password("zebra-boss", PASSWORD, ["zebra.example"])
        logins.set_password(ANN, PASSWORD, user=ANN)
        site.serve()
        site.sessions["anonymous"] = Session(site)
        site.scripts["anonymous"] = Visitor(site, Authorization="Bearer wrong")
        for who, name in LOGINS.items():
            visitor = Visitor(site)
            assert visitor.log_in(name=name).status == 303
            site.sessions[who] = Session(site, **visitor.headers)
            site.scripts[who] = Visitor(site, Authorization=f"Bearer {logins.new_token(name)}")
        yield site
        site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


@pytest.fixture(scope="module")
def things(site):
    """One of each kind of thing for each customer, the site's own, and messages that they share."""
    site.hop.script[b"dot"] = f"250 Saved for <{ANN}>, <{BOB}> and {ZED}".encode()
    site_rule = site.add_rule("block", subject="sitewide", action="hold")
    found = SimpleNamespace(
        good=site.arrives("Good for all", [ZED, ANN, BOB, "sam@subway.alpha.example"]),
        held=site.arrives("Held for all", [ZED, ANN, BOB], spam=True),
        site_rule=site_rule.id,
        of={},
    )
    for name, user in (("alpha", BOB), ("zebra", ZED)):
        good = site.arrives(f"Good for {user}", [user])
        message = site.arrives(f"Held for {user}", [user], spam=True)
        assert "Marked" in site.act(name, "/teach", id=[good, found.good], **{"as": "ham"})
        assert "Added" in site.act(
            name, "/rules", kind="block", sender=f"{name}.example.net", **{"for": user}
        )
        with site.opened() as store:
            found.of[name] = {
                "message": message,
                "rule": store.rules.all()[-1].id,
                "lesson": store.ledger.standing_lessons(Selection(owner=user))[-1].seq,
                "change": store.audit.head(),
                "user": user,
                "domain": f"{name}.example",
            }
    site.add_rule("block", sender="pest.example.net", domain="alpha.example")
    site.wait_for_learner()
    return found


def url_of(rule, ids):
    kind = "rule" if "/rules/" in rule.rule else "lesson" if "/learning/" in rule.rule else "change"
    values = {
        "filename": "icon.svg",
        "id": ids["message" if "/messages/" in rule.rule else kind],
        "seq": ids[kind],
    }
    _, path = rule.build({name: values[name] for name in rule.arguments})
    return f"{path}?{(ROUTES[rule.endpoint][1] or '').format(**ids)}"


def ask(site, who, method, url):
    """Return the status, and all that the answer and the following notices say."""
    if url.startswith("/api/"):
        answer = site.scripts[who].ask(method, url, mail.HAM if method == "POST" else None)
        return answer.status, answer.text
    visitor = site.sessions[who]
    answer = visitor.post(url, {"text": "Hello."}) if method == "POST" else visitor.get(url)
    notices = notices_of(visitor, who) if (method, answer.status) == ("POST", 303) else ""
    return answer.status, f"{answer.headers['Location']} {answer.text} {notices}"


def without(ids, url, text):
    """Return an answer without what it only repeats of the request."""
    for value in map(str, ids.values()):
        if re.search(rf"[/=]{value}\b", url):
            spellings = "|".join({re.escape(value), re.escape(quote(value))})
            text = re.sub(r"\d+" if value.isdecimal() else spellings, "X", text)
    return text


def assert_nothing_leaks(who, text, where):
    assert [word for word in SECRETS[who] if word in text.lower()] == [], (who, where, text)


def test_every_route_is_listed_here(site):
    assert {rule.endpoint for rule, _ in site.routes} == set(ROUTES)


def test_a_route_that_names_no_role_is_closed_to_the_operator_too(site):
    app = console_app(Daemon(lambda: site.config, None, None, None, None))
    app.add_url_rule("/api/new", view_func=lambda: "open")
    assert app.test_client().get("/api/new", headers=site.scripts["operator"].headers).status_code == 403


@pytest.mark.parametrize("who", SECRETS)
def test_a_route_is_closed_to_the_roles_that_it_does_not_name(site, things, who):
    before = site.state()
    for rule, method in site.routes:
        allowed, url = ROUTES[rule.endpoint][0], url_of(rule, things.of["alpha"])
        is_api = url.startswith("/api/")
        if who not in allowed:
            status, text = ask(site, who, method, url)
            is_sent_home = (who, rule.endpoint) == ("user", "overview.page")
            if who == "anonymous":
                assert status == (401 if is_api else 303), url
                assert is_api or text.startswith("/login"), url
            else:
                assert status == (303 if is_sent_home else 403), url
            assert_nothing_leaks(who, without(things.of["alpha"], url, text), url)
        elif allowed != PUBLIC:  # a token opens only the API, and a session only the pages
            mistaken = site.sessions[who] if is_api else site.scripts[who]
            assert mistaken.ask(method, url).status == (401 if is_api else 303), url
            if who == "operator" and method == "GET":
                assert ask(site, who, method, url)[0] == 200, url
    assert site.state() == before


@pytest.mark.parametrize(
    ("who", "owner"),
    [("user", "alpha"), ("user", "zebra"), ("alpha", "zebra"), ("zebra", "alpha"), ("anonymous", "alpha")],
)
def test_what_is_somebody_elses_is_answered_like_what_does_not_exist(site, things, who, owner):
    before, theirs = site.state(), things.of[owner]
    for rule, method in site.routes:
        allowed, query = ROUTES[rule.endpoint]
        if who in allowed and query is not None:
            url, usual_url = url_of(rule, theirs), url_of(rule, NOBODYS)
            status, text = ask(site, who, method, url)
            assert status < 500, url
            text = without(theirs, url, text)
            assert_nothing_leaks(who, text, url)
            if url != usual_url:
                usual_status, usual = ask(site, who, method, usual_url)
                assert (status, text) == (usual_status, without(NOBODYS, usual_url, usual)), url
    assert site.state() == before


@pytest.mark.parametrize(("who", "own"), [("alpha", ANN), ("zebra", ZED)])
def test_a_shared_message_shows_each_admin_only_their_part(site, things, who, own):
    lists = [
        "/",
        "/messages",
        "/review?all=1",
        "/rules",
        "/learning",
        "/changes",
        "/thresholds?spam=1&unsure=1&hold=1",
    ]
    lists += ["/api/messages", "/api/held", "/api/lessons", "/api/changes", "/api/rules", "/api/stats"]
    lists += [f"/api/rules/preview?kind=block&sender=example.net&for={who}.example"]
    lists += ["/api/thresholds?spam=99.9999&hold=off"]
    of_a_message = [
        "/messages/{}",
        "/messages/{}?copy=1",
        "/messages/{}?copy=2",
        "/messages/{}/similar",
        "/messages/{}/recall?list=1",
    ]
    of_a_message += ["/api/messages/{}", "/api/messages/{}/similar"]
    for url in [*lists, *(each.format(id) for each in of_a_message for id in (things.good, things.held))]:
        status, text = ask(site, who, "GET", url)
        assert status == 200, url
        assert f"{who}.example" in text or "thresholds" in url, url
        assert_nothing_leaks(who, text, url)
    status, text = ask(site, who, "GET", f"/messages/{things.good}?user=nobody@example.org")
    assert (status, own in text) == (400, True)
    assert_nothing_leaks(who, text, "the error")
    assert ZED in ask(site, "operator", "GET", f"/messages/{things.good}")[1]


def test_counts_and_searches_know_only_the_viewers_mail(site, things):
    def found(who, **terms):
        return [
            each["id"] for each in site.scripts[who].json(f"/api/messages?{urlencode(terms)}")["messages"]
        ]

    aliased = RecipientOutcome(
        0, ANN, ANN, "ham", 0.1, 0.1, "deliver", original_recipient="info@zebra.example"
    )
    with site.opened() as store:
        forwarded, idn, _ = passing.record(
            store,
            passing.entry(outcomes=[aliased], login=ZED),
            passing.entry(to=["Eva+x@BÜCHER.example"], login=BOB),
            passing.entry(to=["friend@example.com"], verdict="own", login=BOB),
        )
    for terms in (
        {"to": ZED},
        {"to": "zebra.example"},
        {"to": "zed"},
        {"to": "info"},
        {"to": "sam"},
        {"login": ZED},
        {"login": "zed"},
    ):
        assert found("operator", **terms), terms
        assert found("alpha", **terms) == [], terms
    assert forwarded.id in found("alpha", to=ANN)
    assert forwarded.id not in found("zebra")
    assert found("alpha", to="bücher.example") == found("alpha", login="bobcat") == [idn.id]
    assert_nothing_leaks("alpha", ask(site, "alpha", "GET", f"/messages/{forwarded.id}")[1], "an alias")
    for who in ("alpha", "zebra"):
        page = site.scripts[who].json("/api/held?limit=1")
        rest = site.scripts[who].json(f"/api/held?limit=1&before={page['next']}")
        listed = [each["id"] for each in page["messages"] + rest["messages"]]
        assert (listed, rest["next"]) == ([things.of[who]["message"], things.held], None)
        assert "2 messages wait" in site.sessions[who].get("/review").words
    assert {row["domain"] for row in site.scripts["alpha"].json("/api/stats")["stats"]} == {
        "alpha.example",
        "bücher.example",
    }


def test_the_site_and_what_the_operator_did_are_out_of_a_domain_admins_reach(site, things):
    with site.opened() as store:
        operators = next(each for each in store.audit.latest(50) if "pest.example.net" in each.detail)
        trained = store.ledger.standing_lessons(Selection(owner=""), 1)[0].seq
    assert "pest.example.net" in site.sessions["alpha"].get("/changes").words
    before = site.state()
    assert "operator's changes" in site.act("alpha", f"/changes/{operators.seq}/undo")
    assert "no rule" in site.act("alpha", f"/rules/{things.site_rule}/remove")
    assert "forgotten already" in site.act("alpha", f"/learning/{trained}/forget")
    assert "forgotten already" in site.act("alpha", "/learning/forget", user="-", all_up_to=10**9)
    for whom in ("", "subway.alpha.example", "ann", "@"):
        assert site.act("alpha", "/rules", kind="allow", sender="example.net", **{"for": whom})
    assert site.sessions["alpha"].post("/try", {"text": "Hello."}).status == 400
    assert site.state() == before


def test_a_release_delivers_and_teaches_only_for_the_viewers_own(site, things):
    id = site.arrives("Wanted by some", [ZED, ANN, BOB], spam=True, sender="deals@example.info")
    seen = site.sessions["alpha"].get("/review").value_of("seen")
    assert "Marked" in site.act("zebra", "/teach", id=id, **{"as": "spam"})
    assert "Marked spam" not in site.sessions["alpha"].get("/review?all=1").words
    assert "on its way" in site.act("user", f"/mine/messages/{id}/deliver")
    notice = site.act("alpha", "/release", id=id, seen=seen)
    assert f"to {BOB}" in notice
    assert_nothing_leaks("alpha", notice, "the notice")
    assert [each.recipients for each in site.hop.deliveries[-2:]] == [
        [f"RCPT TO:<{each}>".encode()] for each in (ANN, BOB)
    ]
    with site.opened() as store:
        entry, change = store.held.get(id).entry, store.audit.head()
        assert [each.user for each in entry.outcomes] == [ZED]
        taught = {
            (each.owner, each.spam, bool(each.taught_by))
            for each in lessons.of_message(store, entry.identity)
        }
        assert taught == {(ZED, True, True), (ANN, False, False), (BOB, False, True)}
    assert "Marked" in site.act("zebra", "/teach", id=id, **{"as": "ham"})
    assert "Undone" in site.act("alpha", f"/changes/{change}/undo")
    assert "somebody else" not in site.act("zebra", "/discard", id=id)
    assert "released already" in site.act("alpha", "/release", id=id)


def test_a_stale_form_names_nobody_from_elsewhere(site, things):
    seen = site.sessions["alpha"].get("/review").value_of("seen")
    site.act("operator", "/teach", id=things.good, **{"as": "ham"})
    notice = site.act("alpha", "/teach", id=things.good, seen=seen, **{"as": "spam"})
    assert notice == "Nothing was changed: since you opened the page, somebody else changed the same thing."


def test_neither_role_gets_past_a_site_rule_or_a_virus(site, things):
    site.add_rule("allow", Viewer.user(ANN), sender="x@example.com", user=ANN, without_proof=True)
    site.add_rule(
        "allow",
        Viewer.domain_admin(["alpha.example"]),
        sender="example.com",
        domain="alpha.example",
        without_proof=True,
    )
    site.add_rule("block", sender="*.com", action="hold")
    blocked = site.arrives("Blocked", [ANN], sender="x@example.com")
    with site.opened() as store:
        infected = passing.hold(store, to=[ANN], signs=["virus"]).id
    before = site.state()
    for id, cause in ((blocked, "rule of the whole site"), (infected, "virus")):
        assert cause in site.act("alpha", "/release", id=id)
        assert cause in site.act("user", f"/mine/messages/{id}/deliver")
        assert "/release" not in site.sessions["alpha"].get(f"/messages/{id}").text
    assert site.state() == before
    assert "*.com" not in site.sessions["alpha"].get("/rules").words
    assert "Released" in site.act("operator", "/release", id=blocked)


def test_an_explanation_tells_nothing_of_another_domains_rules(site, things):
    zebra = Viewer.domain_admin(["zebra.example"])
    with site.opened() as store:
        add = partial(rules.add, store, site.config)
        add("block", subject="Aliased", action="hold", domain="alpha.example")
        add("block", "example.edu", subject="alia", action="hold", user=ZED, viewer=zebra)
        add("allow", "friend@example.edu", user=ZED, without_proof=True, viewer=zebra)
    site.add_rule("block", subject="liased")
    raw = b"From: lists@example.edu\r\nSubject: Aliased\r\n\r\nHello.\r\n"
    send(site.port, raw, [ANN], rcpt_options=[f"ORCPT=rfc822;{ZED}"])
    aliased = site.id_of("Aliased")
    shared = site.arrives("Shared", [ANN, ZED], spam=True, sender="friend@example.edu")

    def told(who, id):
        return ask(site, who, "GET", f"/api/messages/{id}")[1] + ask(site, who, "GET", f"/messages/{id}")[1]

    quoted = {who: re.findall(r"subject &#34;(\w+)", told(who, aliased)) for who in ("operator", "alpha")}
    assert set(quoted["operator"]) == {"aliased", "alia", "liased"}
    assert set(quoted["alpha"]) == {"aliased", "liased"}  # their own rule, and the site's
    pasted = f"X-Original-To: {ZED}\r\nReceived: from a.example by b.example\r\n".encode() + raw
    for who in quoted:
        tried = site.scripts[who].ask("POST", f"/api/explain?user={ANN}", pasted)
        assert set(re.findall(r'subject \\"(\w+)', tried.text)) == set(quoted[who])
    assert "decided by allow rule" in told("zebra", shared)
    assert "allow rule" not in told("alpha", shared)
    assert "decided by another recipient" in told("alpha", shared)


def test_a_logins_domains_hold_at_once_and_outlast_a_new_password_and_an_older_release(site, things):
    assert "admin of zebra.example" in site.output(
        "console-password", "mover", "--domain", "@Zebra.Example.", "--generate"
    )
    output = site.output("console-password", "mover", stdin=PASSWORD.encode())
    assert "admin of zebra.example" in output
    mover = Visitor(site)
    mover.log_in(name="mover")
    page = f"/messages/{things.of['zebra']['message']}"
    assert mover.get(page).status == 200
    site.run("console-password", "mover", "--token", "--domain", "a.example", "--domain", "b.example")
    assert mover.get(page).status == 404
    assert "is not a domain" in site.error("console-password", "mover", "--token", "--domain", "")
    # An earlier release reads only these two keys, and makes an operator of whoever has one.
    stored = json.loads(Logins(site.config).path.read_text())
    assert {name for name, each in stored.items() if {"password", "token"} & set(each)} == {
        "admin",
        "rootling",
    }


def test_a_domains_admin_runs_their_domain_in_a_browser(site, things, chromium):
    id = site.arrives("A wanted offer", [ZED, BOB], spam=True, sender="offers@example.org")
    page = chromium.new_page(base_url=site.console_url, reduced_motion="reduce")
    name, _, value = site.sessions["alpha"].headers["Cookie"].partition("=")
    page.context.add_cookies([{"name": name, "value": value, "url": site.console_url}])
    page.goto(f"/messages/{id}")
    sections = page.get_by_role("navigation", name="Sections").get_by_role("link")
    assert sections.all_inner_texts() == [
        "Overview",
        "Messages",
        "Review",
        "Thresholds",
        "Rules",
        "Learning",
        "Changes",
        "Try a message",
    ]
    notices = page.locator(".notices")
    page.get_by_role("button", name="Release").click()
    expect(notices).to_contain_text(f"Released “A wanted offer” to {BOB}")

    sections.get_by_text("Thresholds").click()
    page.locator("#hold").fill("99.5")
    expect(page.locator("#preview")).to_contain_text("→ 99.5%")
    page.get_by_role("button", name="Save").click()
    expect(notices).to_contain_text("thresholds for alpha.example")
    assert [site.config.thresholds_for(each).hold for each in ("alpha.example", None)] == [0.995, 0.9]
    notices.get_by_role("button", name="Undo").click()
    expect(notices).to_contain_text("Undone")
    assert site.config.thresholds_for("alpha.example").hold == 0.9
    page.close()
