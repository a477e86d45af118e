"""Logins that send too much, or spam, are suspended: through real Postfix, with logins checked by Dovecot."""

import itertools
import json
import shutil
import smtplib
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from spamd.admin.logins import Logins
from spamd.mail.message import parse
from spamd.pipeline.envelope import Envelope, traced_login
from spamd.pipeline.outgoing import read_as_incoming
from tests.support import mail
from tests.support.console import Visitor, browser, log_in, with_console
from tests.support.installed import installed
from tests.support.next_hop import NextHop
from tests.support.servers import PASSWORD, Dovecot, Postfix
from tests.support.site import Site
from tests.support.waiting import free_port

LIMITS = {
    "max_recipients": 4,
    "max_spam": 2,
    "logins": {"News": {"max_recipients": 8, "max_spam": "off"}},
}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def sasl():
    """The settings with which a Postfix has Dovecot check logins."""
    port = free_port()
    with Dovecot(f"service auth {{\n inet_listener {{\n port = {port}\n}}\n}}\ndisable_plaintext_auth = no"):
        yield {
            "smtpd_sasl_auth_enable": "yes",
            "smtpd_sasl_type": "dovecot",
            "smtpd_sasl_path": f"inet:127.0.0.1:{port}",
        }


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, trained_state, sasl):
    """Two workers behind one Postfix, which has a port for each of three positions."""
    site = Site(tmp_path_factory.mktemp("outgoing"))
    shutil.copytree(trained_state, site.store.parent)
    site.last_hop, milter_port = NextHop(), free_port()
    site.ports = {"milter": free_port(), "after-queue": free_port()}
    transport = f"smtp:[127.0.0.1]:{site.last_hop.port}"
    services = f"""
127.0.0.1:{site.ports["milter"]} inet n - n - - smtpd -o smtpd_milters=inet:127.0.0.1:{milter_port}
127.0.0.1:{site.ports["after-queue"]} inet n - n - - smtpd -o content_filter=spamd:[127.0.0.1]:{site.port}
spamd unix - - n - - smtp -o smtp_helo_name=marks-own-mail.mx.example.org -o smtp_send_xforward_command=yes
"""
    with Postfix(
        "postfix-before-queue.cf",
        {10025: site.port},
        transport,
        services,
        default_transport=transport,
        spamd_destination_recipient_limit=1,
        **sasl,
    ) as site.postfix:
        site.ports["before-queue"] = site.postfix.port
        with_console(site).configure(
            listen=[f"smtp://127.0.0.1:{site.port}", f"milter://127.0.0.1:{milter_port}"],
            deliver=f"smtp://127.0.0.1:{site.postfix.return_port}",
            hostname="mx.example.org",
            workers=2,
            outgoing=LIMITS,
        )
        yield site.serve()
        site.stop()
    site.last_hop.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


def outsiders(count):
    return [f"friend{next(_numbers)}@example.net" for _ in range(count)]


def submit(site, login, to, raw=None, *, position="milter", helo="laptop", sender="ann@example.org"):
    """Return the refusal, or None if the message was taken."""
    raw = raw or mail.HAM + b"P.S. %d\r\n" % next(_numbers)
    with smtplib.SMTP("127.0.0.1", site.ports[position], helo, 60) as client:
        if login:
            client.login(login, PASSWORD)
        try:
            client.sendmail(sender, to, raw)
        except smtplib.SMTPResponseException as refusal:
            return f"{refusal.smtp_code} {refusal.smtp_error.decode()}"
    return None


def records(site, *arguments):
    return [json.loads(line) for line in site.output(*arguments, "--json").splitlines()]


@pytest.mark.parametrize("position", ["milter", "before-queue"])
def test_a_login_that_sends_spam_is_suspended_under_all_its_spellings(daemon, position):
    name, learned = position.replace("-", "."), daemon.metrics()['spamd_learned_messages{label="spam"}']
    login, spams, to = f"{name}@example.org", mail.spams(3, seed=77), outsiders(1)
    for spelling, raw in [(name, spams[0]), (name, spams[0]), (login.upper(), spams[1])]:  # one is a retry
        assert submit(daemon, spelling, to, raw, position=position) is None
    refusal = submit(daemon, login, to, spams[2], position=position, helo="spamd-doctor.invalid")
    assert refusal.startswith("451 4.7.1")
    assert refusal.endswith("ask postmaster@example.org")
    assert submit(daemon, name, ["bob@example.org"], position=position).startswith("451 4.7.1")
    assert submit(daemon, f"{name}@other.example", outsiders(1), position=position) is None

    assert f"warning login suspended login={login}" in daemon.log
    daemon.wait(lambda: f"suspended for unusual outgoing mail: {login}" in daemon.http("/health")[1])
    assert daemon.http("/health")[0] == 200
    daemon.wait(lambda: daemon.metrics()["spamd_suspended_logins"] == 1)
    assert "3 messages that would be spam in an hour, over the limit of 2" in daemon.output("suspended")
    daemon.wait(lambda: "defer" in daemon.output("log", "--login", login))
    sent = records(daemon, "log", "--login", login.upper())[::-1][:4]
    assert [(each["login"], each["action"]) for each in sent] == [
        (name, "deliver"),
        (name, "deliver"),
        (login, "deliver"),
        (login, "defer"),
    ]
    daemon.postfix.wait(lambda: not daemon.postfix.queued())
    assert not any(b"X-Spam" in each.data for each in daemon.last_hop.deliveries)
    assert daemon.metrics()['spamd_learned_messages{label="spam"}'] == learned

    assert f"resumed {login}" in daemon.output("suspended", "--resume", name.upper())
    assert submit(daemon, login, to, spams[2], position=position) is None
    daemon.wait(lambda: daemon.http("/health") == (200, "ok\n"))


def test_outside_addresses_are_counted_once_each_whatever_the_sender_claims(daemon):
    login, friends = "cy@example.org", outsiders(4)
    colleagues = [f"colleague{number}@example.org" for number in range(6)]
    for to in (colleagues, friends, friends):
        assert submit(daemon, login, to, sender="cy@example.net") is None
    assert submit(daemon, login, outsiders(1), sender="cy@example.net").startswith("451")
    # The journal is written after the reply, and an entry that comes after the erasure would stay.
    daemon.wait(lambda: len({each["id"] for each in records(daemon, "log", "--login", login)}) == 4)
    assert "journal entries" in daemon.output("erase", "--user", login)
    assert records(daemon, "suspended") == []
    assert b"cy@example.org" not in daemon.store.read_bytes()


def test_an_address_that_routes_through_our_domain_is_outside(daemon):
    to = ["a%example.net@example.org", "example.net!b", "example.net!c@example.org", *outsiders(2)]
    assert submit(daemon, "gus@example.org", to).startswith("451")
    daemon.run("suspended", "--resume", "gus")


def test_a_login_without_a_domain_carries_no_suspension_from_one_namesake_to_another(daemon):
    assert submit(daemon, "hal@b.example", outsiders(4)) is None
    assert submit(daemon, "hal", outsiders(1)).startswith("451")
    assert submit(daemon, "hal@a.example", outsiders(1)) is None
    assert submit(daemon, "hal@a.example", outsiders(4)).startswith("451")
    assert "could be hal@b.example or hal@a.example" in daemon.error("suspended", "--resume", "hal")
    daemon.run("suspended", "--resume", "hal@a.example", "--resume", "hal@b.example")


def test_one_login_has_limits_of_its_own_and_its_large_mailing_passes_once_resumed(daemon):
    login, readers = "news@example.org", outsiders(20)
    for raw in mail.spams(3, seed=78):
        assert submit(daemon, login, readers[:8], raw) is None
    assert submit(daemon, login, readers, mail.HAM).startswith("451")
    daemon.run("suspended", "--resume", login)
    assert submit(daemon, login, readers, mail.HAM) is None
    assert "is not suspended" in daemon.error("suspended", "--resume", login)


def test_after_the_queue_a_suspended_logins_mail_waits_there(daemon):
    login, to = "dee@example.org", outsiders(5)

    def reached():
        return sum(address in str(each) for each in daemon.last_hop.deliveries for address in to)

    assert submit(daemon, login, to, mail.SPAM, position="after-queue") is None
    daemon.postfix.wait(lambda: "account is suspended" in daemon.postfix.log.partition(to[0])[2])
    [suspension] = records(daemon, "suspended")
    assert (suspension["setting"], suspension["count"]) == ("max_recipients", 5)  # its copies are one spam
    assert reached() < 5
    daemon.run("suspended", "--resume", login)
    daemon.postfix.wait(lambda: reached() == 5 or daemon.postfix.flush())


def test_in_the_position_full_a_login_is_stopped_and_its_earlier_mail_arrives(tmp_path, sasl):
    site, login = Site(tmp_path), "ann@example.org"
    with NextHop() as outside:
        main_cf = sasl | {"default_transport": f"smtp:[127.0.0.1]:{outside.port}"}
        with installed(site, "full", main_cf=main_cf, dns="off", outgoing=LIMITS) as servers:
            site.ports = {"full": servers.postfix.port}
            assert submit(site, login, ["bob@example.org", *outsiders(4)], position="full") is None
            assert submit(site, login, outsiders(1), position="full").startswith("451 4.7.1")
            servers.postfix.wait(lambda: list(servers.dovecot.mail.glob("*/bob/Maildir/new/*")))
            [copy] = servers.postfix.wait(lambda: outside.deliveries)
            assert b"X-Spam" not in copy.data


def test_mail_flows_while_the_store_is_locked(daemon):
    with closing(sqlite3.connect(daemon.store, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert submit(daemon, "eli@example.org", outsiders(3)) is None
        assert submit(daemon, "eli@example.org", outsiders(1)) is None
        assert "warning: outgoing mail is not counted" in daemon.http("/health")[1]
    daemon.wait(lambda: daemon.http("/health") == (200, "ok\n"))


def test_the_console_shows_what_a_login_sent_and_resumes_it(daemon):
    login = "flo@example.org"
    assert submit(daemon, login, outsiders(5), mail.message(subject="Open this")).startswith("451")
    api = Visitor(daemon, Authorization=f"Bearer {Logins(daemon.config).new_token('monitor')}")
    [message] = daemon.wait(lambda: api.json("/api/messages?login=flo")["messages"])
    assert message["login"] == login
    assert [each["id"] for each in api.json("/api/suspended")["suspended"]] == [message["id"]]
    with browser() as chromium:
        page = chromium.new_page()
        log_in(page, daemon)
        page.get_by_role("link", name="Suspended", exact=True).click()
        expect(page.get_by_text("5 outside addresses in an hour")).to_be_visible()
        page.get_by_role("link", name="What it sent").click()
        page.get_by_role("link", name="Open this").click()
        expect(page.locator("main")).to_contain_text(login)
        page.get_by_role("link", name="Suspended", exact=True).click()
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_text("No login is suspended")).to_be_visible()
        assert submit(daemon, login, outsiders(1)) is None
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_text(f"Undone: resumed the login {login}")).to_be_visible()
    assert submit(daemon, login, outsiders(1)).startswith("451")
    daemon.run("suspended", "--resume", login)


def test_only_the_mail_servers_own_received_header_names_a_login():
    def received(queue_id, login=""):
        line = login and f"\t(Authenticated sender: {login})\r\n"
        return f"Received: from a (b [192.0.2.7])\r\n{line}\tby mx (Postfix) id {queue_id}\r\n".encode()

    own = Envelope("ESMTP", client="192.0.2.7", queue_id="4F1A2", is_own=True)
    stranger = Envelope("ESMTP", client="192.0.2.7", queue_id="4F1A2")
    assert traced_login(own, received("4F1A2", "ann") + received("4F1A2", "boss")) == "ann"
    assert traced_login(own, received("4F1A2") + received("4F1A2", "boss")) is None
    assert traced_login(own, received("99999", "boss")) is None
    assert traced_login(stranger, received("4F1A2", "boss")) is None


def test_the_way_that_own_mail_comes_speaks_neither_for_nor_against_it():
    def read(raw, inside="example.org"):
        return read_as_incoming(parse(raw), {inside})[1]

    raw = b"From: ann@example.org\r\nTo: bo@example.net\r\nMessage-ID: <1@laptop>\r\nSubject: Hi\r\n\r\nHi"
    trace = (
        b"Authentication-Results: mx.example.org; dmarc=pass header.from=example.org\r\n"
        b"Received: from laptop (unknown [93.184.216.34]) by mx.example.org with ESMTPSA\r\n"
    )
    assert read(trace + raw).signs == ()
    assert read(trace + raw).keys.tolist() == read(raw).keys.tolist()
    assert "no-trace-of-author" in read(trace + raw, inside="other.example").signs


def test_a_broken_from_line_counts_after_postfix_has_completed_it():
    def signs(author):
        return read_as_incoming(parse(b"From: %s\r\n\r\nHi" % author), {"example.org"})[1].signs

    completed = b"Parcel@mx.example.org, desk@mx.example.org,\r\n <notice@depot.example.net>"
    assert signs(completed) == signs(b"Parcel desk, <notice@depot.example.net>")
    assert "from-malformed" in signs(completed)
