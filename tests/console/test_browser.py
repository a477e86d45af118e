"""The console in Chromium, against one real daemon that delivers to a real Dovecot, under a path prefix."""

import base64
import re
import shutil

import pytest
from playwright.sync_api import expect

from spamd.admin import held
from spamd.admin.logins import Logins
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.archives import zipped
from tests.support.console import PASSWORD, log_in, with_console
from tests.support.dns import DnsServer
from tests.support.imap import User, journal_of
from tests.support.next_hop import NextHop
from tests.support.parts import attachment
from tests.support.site import Client, Site
from tests.support.waiting import program

ANN, BOB, STRICT = "ann@example.org", "bob@example.org", "office@strict.example"
MARKUP = "</bdi></title><script>alert(1)</script><img src=//tracker.example/x onerror=alert(2)>{{7*7}}\"'"
SUBJECT = f"{MARKUP} \u202efdp.exe \x1b[2J " + "W" * 150
HOSTILE_RECIPIENT = b'"<b>x</b>"@example.org'
HOSTILE = mail.message(
    "<p>Hello &lt;img src=x onerror=alert(3)&gt;</p>"
    '<img src="http://tracker.example/p">'
    '<a href="javascript:alert(4)">here</a>'
    '<a href="http://tracker.example/\'><svg onload=alert(5)>">there</a>',
    f"=?utf-8?b?{base64.b64encode(SUBJECT.encode()).decode()}?=",
    '"<svg onload=alert(6)>" <"a\'><i>b"@tracker.example>',
    'Content-Type: text/html\nMessage-ID: <"><script>alert(7)</script>@tracker.example>\n',
)
COMMENT = "# Kept as the postmaster wrote it.\n"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, trained_state, dovecot):
    site = Site(tmp_path_factory.mktemp("console"))
    shutil.copytree(trained_state, site.store.parent)
    with DnsServer() as dns:
        with_console(site, "/filter").configure(
            listen=f"lmtp://127.0.0.1:{site.port}",
            deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}",
            recall={"doveadm": f"{program('doveadm')} -c {dovecot.path}/dovecot.conf"},
            dns={"resolver": dns.address, "lists": [{"zone": "closed.example"}]},
            domains={"strict.example": {"thresholds": {"hold": 0.9}}},
        )
        site.file.write_text(COMMENT + site.file.read_text())
        yield site.serve()
        site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


@pytest.fixture(scope="module")
def watched_page(chromium, daemon):
    """With whatever it did that no page may do."""
    page, offences = chromium.new_page(), []
    page.on("dialog", lambda dialog: (offences.append(dialog.message), dialog.accept()))
    page.on("pageerror", offences.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and offences.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(daemon.console_url) or offences.append(asked.url))
    log_in(page, daemon)
    return page, offences


@pytest.fixture
def page(watched_page):
    page, offences = watched_page
    yield page
    found, offences[:] = list(offences), []
    assert not found


def passed(daemon, raw, *recipients):
    """The message's id."""
    known = {entry.id for entry in journal_of(daemon)}
    with Client(daemon.port, b"LHLO client.example") as client:
        client.envelope(*(each if isinstance(each, bytes) else each.encode() for each in recipients))
        client.data(raw)
        [id] = daemon.wait(lambda: {entry.id for entry in journal_of(daemon)} - known)
    return id


def learned(daemon):
    with open_store(daemon.config) as store:
        return store.ledger.counts()


def press(page, name, says):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).first.click()
    expect(page.locator(".notice").first).to_contain_text(says)


def type_key(page, key, says):
    with page.expect_navigation():
        page.keyboard.press(key)
    expect(page.locator(".notice").first).to_contain_text(says)


def test_hostile_mail_stays_text_on_every_page_and_fits_a_phone(page, daemon):
    id = passed(daemon, HOSTILE, ANN, HOSTILE_RECIPIENT)
    with open_store(daemon.config) as store:
        passing.hold(store, HOSTILE, [HOSTILE_RECIPIENT.decode()])
    page.goto(f"{daemon.console_url}/messages/{id}")
    press(page, "Mark as good", "Marked")
    expect(page.locator("h1")).to_contain_text(rf"{MARKUP} \u202efdp.exe \x1b[2J")
    expect(page.locator(".letter")).to_contain_text("<img src=x onerror=alert(3)>")
    page.set_viewport_size({"width": 360, "height": 700})
    own = [f"messages/{id}{part}" for part in ("", "/similar", "/recall")]
    for path in ["", "messages", *own, "review", "learning", "thresholds?spam=50", "rules", "changes", "try"]:
        assert page.goto(f"{daemon.console_url}/{path}").ok
        expect(page.locator("[data-load]")).to_have_count(0)
        assert page.locator("main :is(script, img, i, svg[onload], a:not([href^='/filter/']))").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert "\u202e" not in page.content()
        if path in ("messages", *own, "review", "learning"):
            expect(page.locator("main")).to_contain_text(MARKUP)
    page.set_viewport_size({"width": 1280, "height": 800})


def test_a_message_is_found_explained_taught_and_untaught(page, daemon):
    text = "You have been selected to receive a cash prize! Send your bank details. Act now, no obligation!"
    id = passed(daemon, mail.message(text, "Zeppelin prize", "Prize desk <win@lucky.example>"), ANN, BOB)
    passed(daemon, mail.HAM, ANN)
    page.goto(f"{daemon.console_url}/messages")
    page.get_by_label("Subject").fill("zeppelin")
    page.keyboard.press("Enter")
    page.wait_for_url("**/filter/messages?subject=zeppelin")
    page.locator(".rows a").click()
    page.wait_for_url(f"**/messages/{id}")
    expect(page.locator(".summary")).to_contain_text("This message was judged spam")
    marked = page.locator(".letter mark.spam").all_inner_texts()
    assert set(marked) & {"prize", "cash", "bank", "selected", "obligation"}
    expect(page.locator(".row", has_text=BOB)).to_contain_text("Delivered")

    ham, spam = learned(daemon)
    press(page, "Mark as spam", "as spam")
    press(page, "Mark as good", "as good")
    assert learned(daemon) == (ham + 1, spam)
    press(page, "Undo", "Undone: marked 1 message")
    assert learned(daemon) == (ham, spam + 1)
    press(page, "Forget", "Forgot the lesson")
    assert learned(daemon) == (ham, spam)
    press(page, "Undo", "Undone: forgot the lesson")
    daemon.wait_for_model(ham, spam + 1)
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".row", has_text="Marked 1 message as spam")).to_contain_text(
        f"Zeppelin prize from Prize desk <win@lucky.example> · {id}"
    )


def test_a_sender_is_blocked_for_one_user_and_let_go(page, daemon):
    def verdict_for(user):
        id = passed(daemon, note, user)
        return next(entry.outcomes[0].reason for entry in journal_of(daemon) if entry.id == id)

    note = mail.message("The agenda is ready for review.", "Agenda", "pest@pest.example")
    page.goto(f"{daemon.console_url}/messages/{passed(daemon, note, ANN)}")
    page.get_by_label("Sender").select_option("@pest.example")
    press(page, "Block", f"block pest.example for {ANN}")
    daemon.wait(lambda: verdict_for(ANN) == "block rule 1")
    assert verdict_for(BOB) is None
    page.get_by_role("link", name="Rules").click()
    page.get_by_label("Sender", exact=True).fill("pest*.example")
    press(page, "Add rule", "is not a domain")
    press(page, "Remove", "Removed the rule")
    expect(page.locator("main")).to_contain_text("No rules yet")
    press(page, "Undo", "Undone: removed rule")
    expect(page.locator(".row")).to_contain_text(f"pest.example for {ANN}")


def test_review_by_keyboard(page, daemon, dovecot):
    user = User(dovecot, STRICT)
    user.client.select("INBOX"), user.client.select("Junk")
    wanted, unwanted = mail.spams(2, seed=77)
    ids = [passed(daemon, raw, STRICT) for raw in (wanted, unwanted)]
    with open_store(daemon.config) as store:
        notes = [mail.message(f"Words {name} " * 9, f"Doubt {name}") for name in ("one", "two")]
        passing.record(store, *(passing.entry(raw, verdict="unsure") for raw in notes))
    page.goto(f"{daemon.console_url}/review")
    for key in ("Space", "Enter", "Space"):  # Enter on a ticked box must release nothing
        page.locator(f"#held [value='{ids[0]}']").press(key)
    page.keyboard.press("k")
    type_key(page, "s", "as spam")
    assert [page.locator(f"#held [value='{id}']").count() for id in ids] == [1, 0]
    assert user.subjects("INBOX") == []
    type_key(page, "r", f"to {STRICT}, and learned as good mail")
    assert user.subjects("INBOX") == [mail.header(wanted, "Subject")]
    [stored] = (dovecot.mail / "strict.example/office/Maildir").glob("[cn][ue][rw]/*")
    assert mail.header(daemon.run("filter", stdin=stored.read_bytes()).stdout, "X-Spam-Verdict") is None
    type_key(page, "u", "Undone: released 1 held message")
    assert (user.subjects("INBOX"), len(user.subjects("Junk"))) == ([], 1)

    ham, spam = learned(daemon)
    for name in ("one", "two"):
        page.get_by_role("link", name=f"Doubt {name}").focus()
        page.keyboard.press("x")
    type_key(page, "g", "Marked 2 messages as good")
    assert learned(daemon) == (ham + 2, spam)
    expect(page.locator("#unsure")).not_to_contain_text("Doubt")


def test_a_threshold_is_previewed_saved_and_put_back(page, daemon):
    before = daemon.file.read_text()
    with open_store(daemon.config) as store:
        kept = passing.entry(
            mail.message("Borderline words " * 9, "Borderline"), ["cy@other.example"], "unsure"
        )
        passing.record(store, kept, passing.entry(mail.SPAM, ["cy@other.example"], "unsure"))
    page.goto(f"{daemon.console_url}/messages/{kept.id}")
    press(page, "Mark as good", "Marked")
    page.goto(f"{daemon.console_url}/thresholds")
    with page.expect_navigation():
        page.get_by_label("Whose thresholds").select_option("other.example")
    slider, preview = page.get_by_label("Spam threshold"), page.locator("#preview")
    slider.fill("40")
    expect(preview).to_contain_text("Unsure cannot start above spam")
    slider.fill("66")
    slider.press("ArrowLeft")
    expect(preview).to_contain_text("90% → 65%")
    expect(preview).to_contain_text("2 more messages would have been flagged as spam")
    expect(preview.locator(".tile", has_text="Good mail lost")).to_contain_text("1 known")
    expect(preview.locator(".rows").first).to_contain_text("Borderline")
    assert daemon.file.read_text() == before

    press(page, "Save", "in force now")
    assert daemon.file.read_text().startswith(COMMENT)
    assert [daemon.config.thresholds_for(name).spam for name in ("other.example", None)] == [0.65, 0.9]
    daemon.wait(lambda: "configuration reloaded" in daemon.log)
    press(page, "Undo", "Undone: set the thresholds")
    assert daemon.config.thresholds_for("other.example").spam == 0.9


@pytest.fixture
def colleague(chromium, daemon):
    """A second admin's page."""
    Logins(daemon.config).set_password("bea", PASSWORD)
    page = chromium.new_page()
    page.goto(f"{daemon.console_url}/login?name=bea")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Overview").wait_for()
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    page.close()


def test_two_admins_release_once_and_discard_across_pages(page, colleague, daemon, dovecot):
    user = User(dovecot, "two@example.org")
    with open_store(daemon.config) as store:
        list(held.discard_all(store, daemon.config, [each.entry.id for each in store.held.latest(99)]))
        entries = [passing.hold(store, raw, ["two@example.org"]) for raw in mail.spams(52, seed=5)]
    for each in (page, colleague):
        each.goto(f"{daemon.console_url}/review")
        each.locator(f"#held [value='{entries[-1].id}']").check()
    expect(page.locator("#held")).to_contain_text("52 messages wait for review. This page shows 50.")
    working = daemon.settings["deliver"]
    with NextHop("lmtp") as failing:
        failing.script[b"dot"] = b"452 4.2.2 Over quota"
        daemon.reload(deliver=failing.url)
        press(page, "Release", "is still held for two@example.org. The next hop said: 452")
        daemon.reload(deliver=working)
    expect(page.locator(".notice.problem")).to_have_count(1)
    page.locator(f"#held [value='{entries[-1].id}']").check()
    press(page, "Release", "Released")
    press(colleague, "Release", "it was released already")
    assert len(user.subjects("INBOX")) == 1

    colleague.get_by_role("link", name="Older").click()
    colleague.locator(f"#held [value='{entries[0].id}']").check()
    press(colleague, "Confirm as spam", "as spam")
    expect(colleague.locator("#held .row")).to_have_count(50)
    press(colleague, "Discard confirmed spam", "Discarded 1 held message")
    colleague.locator("#held").get_by_label("All", exact=True).check()
    press(colleague, "Discard", "Discarded 50 held messages")
    expect(colleague.locator("#held")).to_contain_text("Nothing waits here")
    assert colleague.get_by_role("button", name="Undo").count() == 0
    page.goto(f"{daemon.console_url}/messages/{entries[0].id}")
    expect(page.locator(".row", has_text="two@example.org")).to_contain_text("Discarded")


def test_single_copies_are_recalled_and_put_back_and_each_undo_is_exact(page, colleague, daemon, dovecot):
    def in_junk():
        return [name[:3] for name, user in users.items() if user.subjects("Junk")]

    def act(page, button, ticked, says):
        page.get_by_label("All", exact=True).uncheck()
        page.get_by_label(f"The copy to {ticked}@").check()
        press(page, button, says)

    users = {name: User(dovecot, name) for name in ("dee@recall.example", "eli@recall.example")}
    for user in users.values():
        user.client.select("INBOX"), user.client.select("Junk")
    text = " ".join(f"The draft {number} is ready for review on Tuesday {number * 7}." for number in range(9))
    ids = [passed(daemon, mail.message(f"Dear {name}. {text}", "Draft"), name) for name in users]
    page.goto(f"{daemon.console_url}/messages/{ids[0]}")
    page.get_by_role("link", name="Recall from inboxes").click()
    act(page, "Move to Junk", "dee", "1 copy moved to Junk, 1 left alone")
    page.reload()
    expect(page.locator("#copies")).to_contain_text("2 copies, 1 recalled")
    assert page.locator(".notice").count() == 0
    act(page, "Move to Junk", "eli", "1 copy moved to Junk")
    press(page, "Undo", "Undone: moved 1 copy")
    assert in_junk() == ["dee"]
    act(page, "Move to Junk", "eli", "1 copy moved to Junk")

    colleague.goto(f"{daemon.console_url}/messages/{ids[1]}")
    expect(colleague.locator(".row", has_text="eli@")).to_contain_text("recalled to Junk")
    colleague.get_by_role("link", name="Put it back").click()
    working = daemon.settings["recall"]
    daemon.reload(recall={"doveadm": "off"})
    act(colleague, "Put back", "eli", "0 copies put back, 1 could not be reached")
    expect(colleague.locator(".notice").first).to_have_class("notice problem")
    daemon.reload(recall=working)
    act(colleague, "Put back", "eli", "1 copy put back")
    assert in_junk() == ["dee"]
    press(page, "Undo", "bea (console) put 1 copy")
    press(colleague, "Undo", "Undone: put 1 copy")
    assert in_junk() == ["dee", "eli"]


def test_trying_a_message_records_nothing(page, daemon):
    entries = len(journal_of(daemon))
    page.goto(f"{daemon.console_url}/try")
    page.get_by_label("Paste its source").fill("Claim your cash prize </textarea><i>now")
    page.get_by_role("button", name="Judge it").click()
    expect(page.locator(".verdict")).to_contain_text("This has no headers")
    expect(page.locator(".letter")).to_contain_text("</textarea><i>now")
    archive = attachment("application/zip", "a.zip", zipped({"<i>b.exe": b"MZ"}))
    page.get_by_label("Paste its source").fill(archive.decode())
    page.get_by_role("button", name="Judge it").click()
    expect(page.locator("details", has_text="Files in archives")).to_contain_text("<i>b.exe in a.zip")
    for data, says in [(b"\xef\xbb\xbf" + mail.HAM, "judged good mail"), (b"%PDF-1.4\n\0", "upload.eml")]:
        upload = {"name": "upload.eml", "mimeType": "message/rfc822", "buffer": data}
        page.get_by_label("Or choose a file").set_input_files(upload)
        page.get_by_role("button", name="Judge it").click()
        expect(page.locator(".summary, .callout")).to_contain_text(says, ignore_case=True)
    assert len(journal_of(daemon)) == entries


def test_the_overview_shows_each_list_and_works_without_a_script(page, chromium, daemon):
    page.goto(daemon.console_url)
    expect(page.locator("#dns .row", has_text="closed.example")).to_contain_text("Failing")
    plain = chromium.new_page(java_script_enabled=False)
    log_in(plain, daemon)
    plain.get_by_role("link", name="Thresholds").click()
    plain.locator("#hold").fill("99.5")
    plain.get_by_role("button", name="Preview").click()
    expect(plain.locator("#preview")).to_contain_text("off → 99.5%")


def test_the_overview_shows_a_failing_next_hop_beside_held_mail_until_it_recovers(chromium, trained, hop):
    site = with_console(trained).configure(deliver=hop.url, thresholds={"hold": 0.9}).serve()
    site.send(mail.SPAM)
    hop.script = {b"RCPT": b"452 4.3.1 <i>No room</i>"}
    for _ in range(3):
        assert Client(site.port).transaction().startswith(b"452")
    site.wait(lambda: len(journal_of(site)) == 4)
    with chromium.new_page() as page:
        log_in(page, site)
        expect(page.locator(".callout.problem")).to_contain_text("defers mail: 452 4.3.1 <i>No room</i>")
        expect(page.get_by_role("link", name="1 held message waits")).to_be_visible()
        expect(page.locator("a.key.spam")).to_have_attribute("href", re.compile("since="))
        page.get_by_role("link", name="1 message was deferred").click()
        expect(page.locator("main")).to_contain_text("Deferred")
        hop.script = {}
        site.wait(lambda: site.http("/health") == (200, "ok\n"))
        page.goto(site.console_url)
        expect(page.locator(".callout.done")).to_contain_text("The filter is running")
        site.reload(journal=False)
        site.wait(lambda: not journal_of(site))
        page.get_by_role("link", name="24 hours").click()
        expect(page.locator("svg rect.spam")).to_have_count(1)
