"""The real daemon delivers to Dovecot, follows what its users do, and judges their unread mail again."""

import json
import random
import shutil
import smtplib
import time

import pytest
from playwright.sync_api import expect

from benchmarks.speed import meters
from spamd.admin.logins import Logins
from spamd.store.journal import Search
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from spamd.store.unread import CopyStage, WatchedCopy
from tests.support import mail
from tests.support.console import Visitor, log_in, with_console
from tests.support.imap import User, lessons_of
from tests.support.servers import PASSWORD
from tests.support.site import Site
from tests.support.waiting import program

expect.set_options(timeout=30_000)

BY_IMAP = "ivy@imap.example"  # everybody else's account is followed as a Maildir
HELD = "hal@strict.example"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, trained_state, dovecot):
    site = Site(tmp_path_factory.mktemp("second-look"))
    shutil.copytree(trained_state, site.store.parent)
    site.users = {
        address.partition("@")[0]: User(dovecot, address)
        for address in [*map(at_office, "ann bob cy dee eve".split()), BY_IMAP, HELD]
    }
    for user in site.users.values():
        user.client.select("INBOX")  # creates it
        user.client.select("Junk")
    (site.path / "password").write_text(PASSWORD)
    account = f"imap://{BY_IMAP.replace('@', '%40')}@127.0.0.1:{dovecot.plain_port}"
    with_console(site).configure(
        listen=f"lmtp://127.0.0.1:{site.port}",
        deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}",
        recall={"automatic": True, "doveadm": f"{program('doveadm')} -c {dovecot.path}/dovecot.conf"},
        thresholds={"spam": 0.6},  # a model of so few messages is sure of nothing that is new to it
        domains={"strict.example": {"thresholds": {"hold": 0.6}}},
        learn={
            "sources": [
                {"maildir": f"{dovecot.mail}/example.org*/*/Maildir"},
                {"imap": account, "password_file": "password"},
            ]
        },
    )
    with open_store(site.config) as site.opened:  # kept open, since the tests poll it
        yield site.serve()
    site.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


def at_office(name):
    return f"{name}@example.org"


def deliver(site, raw, address):
    with smtplib.LMTP("127.0.0.1", site.port, "client.example") as client:
        client.sendmail("bounces@mailer.example", [address], raw)


def wait_until_seen(site, count):
    """Only the move of a message that the learner has seen is a correction."""
    site.wait(lambda: site.opened._database.value("SELECT count(*) FROM whereabouts") >= count)


def wait_for_sweep(site):
    """Until a sweep has ended that began after the model took up what the ledger holds now."""
    site.wait_for_learner()
    sweeps = site.metrics()["spamd_second_look_sweeps_total"]
    with site.opened.transaction():
        site.opened.unread.answers.renew()  # so that one is due
    site.wait(lambda: site.metrics()["spamd_second_look_sweeps_total"] > sweeps)


def correctors(site):
    lessons = [each for each in site.opened.ledger.history(Selection()) if each.owner]
    return sorted((each.owner.partition("@")[0], "spam" if each.spam else "ham") for each in lessons)


def phish(number):
    rng = random.Random(7)
    text = " ".join(f"{rng.choice(['vault', 'token', 'ledger', 'wallet'])}{step}" for step in range(60))
    return mail.message(
        f"Dear colleague {number}. {text}",
        "Your wallet",
        "desk@wallets.example",
        f"Message-ID: <{number}@wallets.example>\n",
    )


def test_two_reports_move_a_campaign_once_and_that_teaches_nothing(daemon):
    users, addresses = daemon.users, [*map(at_office, ["ann", "bob", "cy", "dee", "eve"]), BY_IMAP]
    for number, address in enumerate(addresses):
        deliver(daemon, phish(number), address)
    wait_until_seen(daemon, len(addresses))
    users["dee"].client.select("INBOX")
    users["dee"].client.store("1", "+FLAGS", r"\Seen")
    daemon.wait(lambda: daemon.opened._database.value("SELECT 1 FROM handled"))
    users["dee"].client.store("1", "-FLAGS", r"\Seen")

    users["ann"].move("Your wallet", "INBOX", "Junk")
    daemon.wait(lambda: correctors(daemon))
    wait_for_sweep(daemon)
    assert daemon.metrics()["spamd_second_look_moves_total"] == 0

    users["bob"].move("Your wallet", "INBOX", "Junk")
    daemon.wait(lambda: daemon.metrics()["spamd_second_look_moves_total"] == 3)
    assert users["cy"].flags("Junk") == users["ivy"].flags("Junk") == [("Your wallet", set())]
    assert users["dee"].subjects("INBOX") == ["Your wallet"]
    learner = daemon.children()[0]
    daemon.wait(lambda: meters.family(learner) == [learner])  # no sandbox outlives its sweep
    store = daemon.opened
    daemon.wait(lambda: store._database.value("SELECT count(*) FROM filings WHERE seen = 1") == 3)
    # A move is a copy and then a deletion. No person moves a message back between the two.
    present = "SELECT count(*) FROM copies WHERE gone IS NULL"
    daemon.wait(lambda: store._database.value(present) == len(addresses))
    assert not store._database.value("SELECT 1 FROM copies WHERE waiting IS NOT NULL AND flags = ''")
    assert correctors(daemon) == [("ann", "spam"), ("bob", "spam")]

    for name in ("cy", "ivy"):
        users[name].move("Your wallet", "Junk", "INBOX")
    daemon.wait(lambda: len(correctors(daemon)) == 4)
    assert lessons_of(daemon)[0][1:] == lessons_of(daemon)[1][1:] == ("ham", "correction")
    logged = json.loads(daemon.output("log", "--to", BY_IMAP, "--json"))
    assert (logged["verdict"] != "spam", logged["moved_to"]) == (True, "junk")
    assert logged["second_look"].endswith("; then its recipient moved it back")
    assert sorted(mistake.was_spam for mistake in daemon.opened.stats.mistakes(0)) == [
        False,
        False,
        True,
        True,
    ]


def test_rescues_bring_a_newsletter_out_of_junk_and_out_of_hold(daemon):
    users, earlier = daemon.users, len(lessons_of(daemon))
    seen = daemon.opened._database.value("SELECT count(*) FROM whereabouts")
    news = " ".join(f"kite{number} reel{number}" for number in range(8)).encode()
    rescuers = ["ann", "bob"]
    for issue, address in enumerate([*map(at_office, [*rescuers, "cy"]), BY_IMAP, HELD]):
        deliver(daemon, mail.newsletter(issue) + news, address)
    wait_until_seen(daemon, seen + 4)
    for issue, name in enumerate(rescuers):
        users[name].move(f"issue {issue}", "Junk", "INBOX")
    for name, issue in [("cy", 2), ("ivy", 3), ("hal", 4)]:
        daemon.wait(
            lambda name=name, issue=issue: f"Kite deals, issue {issue}" in users[name].subjects("INBOX")
        )
    daemon.wait(lambda: not daemon.opened._database.value("SELECT 1 FROM filings WHERE seen = 0"))
    daemon.wait(lambda: daemon.opened.held.count() == 0)
    assert len(lessons_of(daemon)) == earlier + len(rescuers)


def test_a_wide_rule_is_asked_about_approved_and_undone_in_the_console(daemon, chromium):
    eve, count = daemon.users["eve"], 3
    # most of the day's limit is used up
    now = time.time()
    daemon.opened.unread.add(
        [WatchedCopy(f"{n}", "al", b"", now, "inbox", CopyStage.MOVED, now) for n in range(18)]
    )
    for number in range(count):
        deliver(
            daemon,
            mail.message("Lunch is at noon.", f"<b>Menu</b> {number}", "cook@canteen.example"),
            "eve@example.org",
        )
    daemon.wait(lambda: len(daemon.opened.journal.search(Search(subject="Menu"), 9).entries) == count)

    def menus(folder):
        return sum("Menu" in subject for subject in eve.subjects(folder))

    daemon.run("block", "cook@canteen.example")
    daemon.wait(lambda: "3 unread copies wait for your answer" in daemon.http("/health")[1])
    visitor = Visitor(daemon, Authorization=f"Bearer {Logins(daemon.config).new_token('monitor')}")
    assert (len(visitor.json("/api/second-look")["waiting"]), menus("INBOX")) == (count, count)

    page = chromium.new_page()
    log_in(page, daemon)
    page.get_by_role("link", name="See the list").click()
    expect(page.get_by_text("3 into Junk")).to_be_visible()
    page.get_by_role("button", name="Move them").click()
    daemon.wait(lambda: menus("Junk") == count and daemon.http("/health")[1] == "ok\n")

    page.reload()
    page.get_by_role("link", name="<b>Menu</b> 2").click()
    expect(
        page.get_by_text("A second look moved it to Junk, because it comes under block rule")
    ).to_be_visible()
    page.get_by_role("button", name="Put back").click()
    expect(page.get_by_text("1 copy put back")).to_be_visible()
    assert menus("INBOX") == 1
    page.get_by_role("link", name="Second look").click()
    page.get_by_role("button", name="Undo the sweep").first.click()
    expect(page.get_by_text("Undone: moved 3 unread copies")).to_be_visible()
    assert menus("INBOX") == count
    page.close()


def test_health_hears_of_the_answer_during_a_sweep(trained):
    opened, doveadm = trained.path / "opened", trained.path / "doveadm"
    doveadm.write_text(f"#!/bin/sh\ntouch {opened}\nread never\n")  # it keeps the sweep waiting
    doveadm.chmod(0o700)
    with_console(trained).configure(recall={"automatic": True, "doveadm": str(doveadm)})
    copy = WatchedCopy("1", "al", b"", time.time() - 3600, "inbox", CopyStage.ASKED)
    with open_store(trained.config) as store:
        store.unread.add([copy])
        trained.serve()
        trained.wait(lambda: opened.exists() and "waits for your answer" in trained.http("/health")[1])
        assert trained.metrics()["spamd_second_look_waiting"] == 1
        store.unread.advance([copy], CopyStage.DECLINED)
    trained.wait(lambda: trained.http("/health")[1] == "ok\n")
    metrics = trained.metrics()
    assert (metrics["spamd_second_look_waiting"], metrics["spamd_second_look_sweeps_total"]) == (0, 0)


def test_nothing_waits_once_the_second_look_is_switched_off(trained):
    with_console(trained).configure(recall={"automatic": True, "doveadm": "off"})
    with open_store(trained.config) as store:
        store.unread.add([WatchedCopy("1", "al", b"", time.time(), "inbox", CopyStage.ASKED)])
        assert store.lease("second look")  # so that no sweep withdraws the question
        trained.serve()
        trained.wait(lambda: "waits for your answer" in trained.http("/health")[1])
        trained.reload(recall={"automatic": False})
        trained.wait(lambda: trained.http("/health")[1] == "ok\n")
        assert trained.metrics()["spamd_second_look_waiting"] == 0


def test_the_warning_of_an_unreached_account_ends_with_the_lease(site, postgresql, hop):
    recall = {"automatic": True, "doveadm": program("false")}
    with_console(site).configure(store=postgresql.database(), deliver=hop.url, recall=recall)
    site.train([mail.HAM], [mail.SPAM])
    site.serve()
    site.send(mail.message(sender="cook@canteen.example"))
    site.run("block", "cook@canteen.example")
    site.wait(lambda: "cannot move the mail of 1 user" in site.http("/health")[1])

    with open_store(site.config) as rival:

        def take_over():
            rival._database.rows(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' "
                "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            )
            return rival.lease("second look")

        site.wait(take_over)
        site.wait(lambda: site.http("/health")[1] == "ok\n")
