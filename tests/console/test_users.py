"""Users log in with their mail passwords at real Dovecot, and use their page in Chromium, without scripts."""

import base64
import itertools
import re
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from spamd import config
from spamd.admin import doctor, mail_logins, rules
from spamd.admin.access import Viewer
from spamd.admin.logins import Logins
from spamd.config.settings import MailLogin, Users
from spamd.console import auth
from spamd.console.current import LoginSession
from spamd.errors import ConfigError, FolderError
from spamd.mailboxes.imap import login
from spamd.policy.decision import GTUBE
from spamd.store.store import open_store
from tests.support import mail, servers
from tests.support.console import PASSWORD, Visitor, with_console
from tests.support.imap import ImapServer, Proxy, User, journal_of, lessons_of
from tests.support.site import Client, Site
from tests.support.waiting import free_port, program

ANN, BOB, CY, IDN = "ann@example.org", "bob@example.org", "cy@junking.example", "di@xn--bcher-kva.example"
PASSWORDS = {
    ANN: 'pä "s\\s wörd',
    BOB: "bob's password",
    CY: "cy's password",
    IDN: "di's password",
    "ann+x@example.org": "another account's",
    "left@example.org": "a former colleague's",
}
ANY_DOMAINS_PASSWORD, MASTER_PASSWORD = servers.PASSWORD, "masterword"
SUBJECT = "</bdi><script>alert(1)</script> \u202efdp.exe \x1b[2J שלום " + "W" * 300

_clients = (f"192.0.2.{number}" for number in itertools.count(1))


@pytest.fixture(scope="module")
def dovecot():
    """It knows PASSWORDS and a master user. One more password works whatever the domain, as with PAM."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{name}:{{PLAIN}}{password}\n" for name, password in PASSWORDS.items())
        file.flush()
        shutil.chown(file.name, "dovecot")
        with ImapServer(f"""
auth_master_user_separator = *
auth_username_chars =
login_trusted_networks = 127.0.0.1
passdb {{\n driver = passwd-file\n args = {file.name}\n}}
passdb {{\n driver = static\n args = password={MASTER_PASSWORD}\n master = yes\n}}""") as server:
            yield server


def settings_for(dovecot, **more):
    """The certificate does not name localhost."""
    return {"imap": f"imaps://localhost:{dovecot.port}", "ca_file": str(dovecot.certificate)} | more


@pytest.fixture(scope="module")
def way_to_dovecot(dovecot):
    with Proxy(dovecot) as proxy:
        yield proxy


@pytest.fixture
def proxy(way_to_dovecot):
    """The daemon's way to Dovecot, for one test to disturb."""
    yield way_to_dovecot
    way_to_dovecot.on_command = way_to_dovecot.on_reply = lambda line: line


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, trained_state, dovecot, way_to_dovecot):
    site = Site(tmp_path_factory.mktemp("users"))
    shutil.copytree(trained_state, site.store.parent)
    # Without the check, ANY_DOMAINS_PASSWORD logs anybody in.
    mail_login = settings_for(dovecot, imap=f"imap://127.0.0.1:{way_to_dovecot.port}", check_domain=False)
    with_console(site, users=mail_login).configure(
        console={"proxy": site.console_url},
        listen=f"lmtp://127.0.0.1:{site.port}",
        deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}",
        recall={"doveadm": f"{program('doveadm')} -c {dovecot.path}/dovecot.conf"},
        domains={"example.org": {"thresholds": {"hold": 0.9}}},
        users={"aliases": {"left@example.org": BOB}},
    )
    yield site.serve()
    site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]
    kept = b"".join(path.read_bytes() for path in site.path.rglob("*") if path.is_file())
    assert not [password for password in PASSWORDS.values() if password.encode() in kept]


def visitor(daemon):
    return Visitor(daemon, X_Forwarded_For=next(_clients))


def logged_in(daemon, name, password):
    """Whose page the login opens, or else what the login page says."""
    client = visitor(daemon)
    answer = client.log_in(password, name)
    if answer.status != 303:
        return re.search(r'role="alert">([^<]*)', answer.text)[1]
    assert client.get("/").headers["Location"] == "/mine"
    return re.search(r"Kept out of your inbox (\S+)", client.get("/mine").words)[1]


@pytest.mark.parametrize(
    ("name", "password", "result"),
    [
        (" Ann+news@Example.ORG ", PASSWORDS[ANN], ANN),
        ("di@Bücher.example", PASSWORDS[IDN], IDN),
        ("left@example.org", PASSWORDS[BOB], BOB),
        ("left@example.org", PASSWORDS["left@example.org"], "do not match"),
        ("ann+x@example.org", PASSWORDS["ann+x@example.org"], "do not match"),
        (ANN, PASSWORDS[BOB], "do not match"),
        (ANN, "", "do not match"),
        (ANN, f"{PASSWORDS[ANN]}\0", "do not match"),
        (f"{BOB}\r\na LOGOUT", PASSWORDS[BOB], "do not match"),
        (f"{ANN}*master", MASTER_PASSWORD, "do not match"),
        ("ann", ANY_DOMAINS_PASSWORD, "give your whole address"),
    ],
)
def test_only_a_users_own_password_opens_their_page(daemon, name, password, result):
    assert result in logged_in(daemon, name, password)


def test_the_server_is_told_whose_attempt_it_is(daemon, dovecot):
    assert Visitor(daemon, X_Forwarded_For="198.51.100.7").log_in(PASSWORDS[BOB], BOB).status == 303
    dovecot.wait(lambda: "rip=198.51.100.7" in dovecot.log)


def test_a_name_without_a_domain_belongs_to_the_configured_one(dovecot):
    settings = MailLogin(**settings_for(dovecot, domain="example.org"))
    users = Users(aliases={"left@example.org": BOB})

    def user_of(name):
        account = mail_logins.account_of(name, settings, users)
        return account and mail_logins.accepts(settings, account, ANY_DOMAINS_PASSWORD) and account.user

    assert [user_of(name) for name in ("Ann", ANN, "left", "ann*master")] == [ANN, ANN, None, None]
    with pytest.raises(mail_logins.UncheckedError, match=r"only addresses at example\.org"):
        user_of("ann@other.example")


def test_certificates_are_verified_and_no_password_leaves_loopback_in_clear(dovecot, monkeypatch):
    assert doctor._check_mail_login(MailLogin(**settings_for(dovecot))).level == doctor.OK
    untrusted = doctor._check_mail_login(MailLogin(f"imaps://localhost:{dovecot.port}"))
    assert untrusted.level == doctor.FAIL
    assert "certificate verify failed" in untrusted.text
    with pytest.raises(mail_logins.UncheckedError) as down:
        mail_logins.accepts(MailLogin(f"imap://127.0.0.1:{free_port()}"), mail_logins.Account(BOB, BOB), "x")
    assert not down.value.was_tried
    monkeypatch.setattr(config.endpoints.Endpoint, "is_local", False)
    with pytest.raises(FolderError, match="Hostname mismatch"):
        login.check_takes_passwords(MailLogin(**settings_for(dovecot)))
    with Proxy(dovecot) as proxy:
        proxy.on_reply = lambda line: line.replace(b" STARTTLS", b"")
        with pytest.raises(FolderError, match="STARTTLS"):
            login.accepts_password(MailLogin(f"imap://127.0.0.1:{proxy.port}"), BOB, PASSWORDS[BOB])
    assert not proxy.count(b"AUTHENTICATE|LOGIN")


def test_a_server_without_sasl_works_and_one_in_trouble_is_no_wrong_password(dovecot):
    def accepts(password):
        settings = MailLogin(**settings_for(dovecot, imap=f"imap://127.0.0.1:{proxy.port}"))
        return login.accepts_password(settings, BOB, password)

    with Proxy(dovecot) as proxy:
        proxy.on_reply = lambda line: line.replace(b" AUTH=PLAIN", b"")
        assert (accepts(PASSWORDS[BOB]), accepts('a "b" \\')) == (True, False)
        for on_reply, cause in [
            (lambda line: line.replace(b"AUTHENTICATIONFAILED", b"UNAVAILABLE"), "UNAVAILABLE"),
            (lambda line: None if b" NO " in line else line, "broke off"),
            (lambda line: line.replace(b"* OK [CAP", b"* PREAUTH [CAP"), "without a password"),
        ]:
            proxy.on_reply = on_reply
            with pytest.raises(FolderError, match=cause):
                accepts("wrong")


def test_the_setting_loads_as_people_write_it(site):
    console = site.configure(console={"users": "imaps://localhost"}).config.console
    assert (console.url, console.users.server.port) == ("http://127.0.0.1:9784", 993)
    for wrong in ("localhost", "imaps://ann@localhost"):
        with pytest.raises(ConfigError, match=r"console\.users"):
            config.load(site.configure(console={"users": wrong}).file)


def test_spellings_share_one_count_and_a_login_of_ones_own_does_not_reset_it(daemon):
    guesser = visitor(daemon)
    for _ in range(4):
        assert guesser.log_in("", ANN).status == 403
    assert guesser.log_in(PASSWORDS[BOB], BOB).status == 303
    assert [guesser.log_in("", ANN).status for _ in range(2)] == [403, 429]
    statuses = [visitor(daemon).log_in("", f"Eve+{number}@Example.org").status for number in range(21)]
    assert statuses == [403] * 20 + [429]


def test_a_server_that_is_down_or_stalls_lets_nobody_in_and_is_reported(daemon, proxy):
    Logins(daemon.config).set_password("boss@example.org", PASSWORD)
    admin, user = visitor(daemon), visitor(daemon)
    stalled, may_hang_up = [], threading.Event()

    def stall(line):
        stalled.append(line)
        may_hang_up.wait(30)

    proxy.on_reply = stall
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(logged_in, daemon, BOB, PASSWORDS[BOB]) for _ in range(4)]
        daemon.wait(lambda: len(stalled) == 4)
        assert "is busy" in logged_in(daemon, BOB, PASSWORDS[BOB])
        assert "do not match" in logged_in(daemon, "Boss+x@example.org", PASSWORD)
        assert admin.log_in(PASSWORD, "boss@example.org").status == 303
        may_hang_up.set()
        assert all("password was not checked" in each.result() for each in waiting)
    assert {user.log_in(PASSWORDS[BOB], BOB).status for _ in range(7)} == {503}
    assert "sers cannot log in" in admin.get("/").words
    proxy.on_reply = lambda line: line
    assert user.log_in(PASSWORDS[BOB], BOB).status == 303
    assert "sers cannot log in" not in admin.get("/").words


def test_a_guess_counts_though_the_server_hangs_up_on_it(daemon, proxy):
    proxy.on_command = lambda line: (
        None if line.strip() == base64.b64encode(b"\0gus@example.org\0wrong") else line
    )
    guesser = visitor(daemon)
    assert [guesser.log_in("wrong", "gus@example.org").status for _ in range(6)] == [503] * 5 + [429]


def test_a_session_keeps_only_its_latest_notices_and_cuts_long_ones(daemon):
    admin = visitor(daemon)
    admin.log_in()
    csrf = admin.get("/rules").value_of("csrf")
    for number in range(52):
        body = f"csrf={csrf}&back=/rules&id=GONE{number}X{'Y' * 5000}"
        assert (
            admin.ask("POST", "/release", body, Content_Type="application/x-www-form-urlencoded").status
            == 303
        )
    page = admin.get("/rules").text
    assert re.findall(r"GONE(\d+)X", page) == [str(number) for number in range(2, 52)]
    assert "Y" * 2000 not in page


def test_sessions_are_bounded_and_users_do_not_crowd_out_an_admin(monkeypatch):
    for name, value in {
        "session": {},
        "_sessions": {},
        "_MAX_SESSIONS": 5,
        "_MAX_SESSIONS_OF_ONE": 2,
    }.items():
        monkeypatch.setattr(auth, name, value)
    for name in ["admin", "a", "b", "c", "d", "e", "e", "e"]:
        viewer = Viewer.operator() if name == "admin" else Viewer.user(name)
        auth.session.clear()
        auth._start_session(LoginSession(name, None, viewer, expires=float("inf")))
    assert [each.name for each in auth._sessions.values()] == ["admin", "c", "d", "e", "e"]


def spam(subject, sender):
    written = f"=?utf-8?b?{base64.b64encode(subject.encode()).decode()}?=" if subject == SUBJECT else subject
    return mail.message(" ".join(mail.newsletter(subject).decode().splitlines()[5:]), written, sender)


def passed(daemon, raw, *recipients):
    known = {entry.id for entry in journal_of(daemon)}
    with Client(daemon.port, b"LHLO client.example") as client:
        client.envelope(*map(str.encode, recipients))
        client.data(raw)
        [entry] = daemon.wait(lambda: [each for each in journal_of(daemon) if each.id not in known])
    return entry


@pytest.fixture(scope="module")
def page_of(chromium, daemon):
    """One tab serves all users in turn, since a new one is slow to open."""
    with closing(
        chromium.new_page(java_script_enabled=False, viewport={"width": 360, "height": 740})
    ) as page:

        def log_in(user):
            page.context.clear_cookies()
            page.goto(daemon.console_url)
            page.get_by_label("Mail address").fill(user)
            page.get_by_label("Password").fill(PASSWORDS[user])
            with page.expect_navigation(url="**/mine"):
                page.keyboard.press("Enter")
            return page

        yield log_in


def press(within, name, says):
    with within.page.expect_navigation():
        within.get_by_role("button", name=name).first.click()
    assert says in within.page.locator("#notices").inner_text()
    expect(within.page.locator("#notices")).to_be_in_viewport()


def test_held_mail_is_delivered_allowed_and_blocked_for_its_user_alone(daemon, dovecot, page_of):
    with open_store(daemon.config) as store:
        rules.add(store, daemon.config, "block", "banned.example", action="hold")
    daemon.wait_for_learner()
    banned = passed(daemon, spam("Banned", "ads@banned.example"), ANN)
    bobs = passed(daemon, spam("For Bob", "ads@shop.example"), BOB)
    passed(daemon, spam("Shared", "news@kites.example"), ANN, BOB)
    passed(daemon, spam(SUBJECT, f'"{"N" * 300}" <pills@shop.example>') + GTUBE.encode() + b"\r\n", ANN)
    page = page_of(ANN)
    mails, notices = page.locator(".mail"), page.locator("#notices")
    assert mails.count() == 3
    assert BOB not in page.content()
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(mails.first).to_contain_text(r"<script>alert(1)</script> \u202efdp.exe \x1b[2J")
    assert mails.last.get_by_role("button").count() == 0
    expect(mails.last).to_contain_text("administrator has blocked")

    press(mails.first, "Never again", "pills@shop.example will be kept out")
    expect(page.locator("#blocked summary")).to_contain_text("1")
    press(mails.first, "Always allow", "“Shared” is on its way")
    assert User(dovecot, ANN).subjects("INBOX") == ["Shared"]
    assert User(dovecot, BOB).subjects("INBOX") == []
    assert lessons_of(daemon) == [(ANN, "ham", "correction")]
    daemon.wait_for_learner()
    again = passed(daemon, spam("Shared again", "news@kites.example"), ANN, BOB)
    assert [each.verdict for each in again.outcomes] == ["ham", "spam"]

    press(page.locator(".rule", has_text="pills"), "Remove", "is removed")
    assert page.locator(".rule").count() == 1
    press(notices, "Undo", "The rule is back")
    assert page.locator(".rule").count() == 2

    ann = visitor(daemon)
    ann.log_in(PASSWORDS[ANN], ANN)
    for path, says in [
        (f"messages/{bobs.id}/deliver", "no longer on this page"),
        (f"messages/{bobs.id}/block", "no longer on this page"),
        (f"messages/{banned.id}/deliver", "only the postmaster"),
        (f"messages/{banned.id}/allow", "would not let it in"),
        ("rules/1/remove", "no rule 1"),
        ("changes/1/undo", "no change 1"),
    ]:
        ann.post(f"/mine/{path}")
        assert says in ann.get("/mine").words


def test_junk_is_moved_and_taught_or_the_page_says_why_not(daemon, dovecot, page_of):
    cy = User(dovecot, CY)
    for subject in ("Moved by hand", "Wanted after all"):
        passed(daemon, spam(subject, "news@hats.example"), CY)
    page = page_of(CY)
    mails, notices = page.locator(".mail"), page.locator("#notices")
    press(mails.first, "Deliver it", "is in your inbox now")
    assert (cy.subjects("INBOX"), mails.count()) == (["Wanted after all"], 1)
    assert (CY, "ham", "correction") in lessons_of(daemon)
    press(notices, "Undo", "counts as junk again")
    assert (cy.subjects("INBOX"), mails.count()) == ([], 2)
    cy.move("Moved by hand", "Junk", "INBOX")
    press(mails.last, "Deliver it", "no longer in your Junk folder")
    (dovecot.path / "dovecot.conf").rename(dovecot.path / "gone.conf")  # doveadm fails without it
    press(mails.first, "Deliver it", "could not be moved from here")
    assert re.search(f"was not delivered .* user={CY} cause=.doveadm", daemon.log)
    (dovecot.path / "gone.conf").rename(dovecot.path / "dovecot.conf")
    assert (cy.subjects("Junk"), mails.count()) == (["Wanted after all"], 0)


def test_the_setting_is_previewed_saved_explained_and_undone(daemon, page_of):
    doubtful = mail.message("Claim your free bonus today. See you at lunch.", "Doubtful", "pal@hats.example")
    [probability] = [each["probability"] for each in daemon.classify([doubtful], "--user", IDN)]
    spam_from = 2 * probability / (1 + probability)  # twice its odds
    daemon.reload(
        domains={IDN.partition("@")[2]: {"thresholds": {"unsure": probability / 9, "spam": spam_from}}}
    )
    assert passed(daemon, doubtful, IDN).outcomes[0].verdict == "unsure"
    page = page_of(IDN)
    strict = page.locator(".choice", has_text="Strict")
    expect(strict).to_contain_text("1 message would have gone to Junk instead of your inbox: Doubtful")
    strict.click()
    press(page.locator("#setting"), "Save", "strict")
    daemon.wait_for_learner()
    junked = passed(daemon, doubtful, IDN)
    assert junked.outcomes[0].verdict == "spam"
    assert daemon.verdicts([doubtful], "--user", IDN) == ["spam"]
    assert "has set the filter to strict" in " ".join(daemon.output("explain", "--id", junked.id).split())
    press(page.locator("#notices"), "Undo", "as it was")
    expect(page.get_by_role("radio", name="Normal")).to_be_checked()
    expect(page.locator("#junk")).to_contain_text("you have set the filter to strict")


def test_erasing_a_user_ends_their_sessions_and_their_local_login(daemon):
    local, by_mail, bob = visitors = [visitor(daemon) for _ in range(3)]
    by_mail.log_in(ANY_DOMAINS_PASSWORD, "flo@example.org")
    daemon.run("console-password", "Flo@example.org", "--user", stdin=b"a local password\n")
    local.log_in("a local password", "Flo@example.org")
    bob.log_in(PASSWORDS[BOB], BOB)
    assert "Kept out of your inbox flo@example.org" in local.get("/mine").words
    assert [each.get("/mine").status for each in visitors] == [200, 200, 200]
    daemon.run("erase", "--user", "flo@example.org")
    assert [each.get("/mine").status for each in visitors] == [303, 303, 200]
    assert "Flo@example.org" not in Logins(daemon.config).all()


def test_a_server_that_drops_domains_lets_nobody_in_and_is_reported(daemon, dovecot):
    admin, user = visitor(daemon), visitor(daemon)
    admin.log_in()
    assert user.log_in(PASSWORDS[BOB], BOB).status == 303
    usual = daemon.settings["console"]["users"]
    daemon.reload(console={"users": settings_for(dovecot)})
    daemon.wait(lambda: user.get("/mine").status == 303)  # a change of the setting logs users out
    assert logged_in(daemon, BOB, PASSWORDS[BOB]) == BOB
    assert "not set up for this address" in logged_in(daemon, BOB, ANY_DOMAINS_PASSWORD)
    assert "console.users.domain" in admin.get("/").words
    daemon.reload(console={"users": usual})
    daemon.wait(lambda: logged_in(daemon, BOB, ANY_DOMAINS_PASSWORD) == BOB)
