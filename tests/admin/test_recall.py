"""A phish goes through the real daemon into real Dovecot, and `spamd recall` pulls it back."""

import itertools
import json
import re

import pytest

from spamd.admin import recall
from spamd.admin.access import Viewer
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.store.folders import Bookmark, OwnMove
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.store import Store, open_store
from tests.support import mail
from tests.support.imap import MASTER, ImapServer, User, journal_of, lessons_of
from tests.support.passing import DAY, entry, record
from tests.support.servers import PASSWORD
from tests.support.site import Site
from tests.support.waiting import program

pytest_plugins = ["tests.support.stores"]

TEXT = "Your mailbox at the office will close on Friday unless you confirm who you are. " + " ".join(
    f"Step {number} of the form asks for detail {number * 7}." for number in range(12)
)


@pytest.fixture(scope="module")
def dovecot():
    with ImapServer(MASTER) as server:
        yield server


def phish(name, extra=""):
    return mail.message(f"Dear {name}. {TEXT}", "Confirm", "desk@helpdesk.example", extra)


def test_recall_and_undo_by_each_way_in(site, dovecot):
    ann, bob, cy = (User(dovecot, f"{name}@example.org") for name in ("ann", "bob", "cy"))
    for user, folder in itertools.product((ann, bob, cy), ("INBOX", "Junk")):
        user.client.select(folder)  # creates it
    maildirs = {"maildir": f"{dovecot.mail}/*/*/Maildir"}
    site.configure(deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}", learn={"sources": [maildirs]}).serve()
    same_id = "Message-ID: <same@helpdesk.example>\n"
    site.send(phish("Ann", same_id), ["ann@example.org"])
    site.send(phish("Bob"), ["Bob@example.org"])
    site.send(phish("Cy"), ["cy@example.org"])
    site.send(mail.message("Lunch?", "Lunch", extra=same_id), ["ann@example.org"])
    with open_store(site.config) as store:  # only the move of a message that was seen can be a correction
        site.wait(lambda: store._database.value("SELECT count(*) FROM whereabouts") == 4)
    cy.move("Confirm", "INBOX", "Junk")
    site.wait(lambda: len(journal_of(site)) == 4 and lessons_of(site))
    [reported] = [entry.id for entry in journal_of(site) if entry.outcomes[0].user == "cy@example.org"]

    def correctors(junked):
        bob.put("Junk", junked)  # once this is learned, the learner has seen the moves before it
        site.wait(lambda: lessons_of(site, [identity(parse(junked))]))
        return {user for user, _, kind in lessons_of(site) if kind == "correction"}

    site.configure(recall={"doveadm": f"{program('doveadm')} -c {dovecot.path}/dovecot.conf"})
    asked = site.run("recall", reported)
    assert re.findall(rb"(\w+)@example.org", asked.stdout) == [b"cy", b"Bob", b"ann"]
    assert b"Nothing was moved" in asked.stderr
    assert "2 moved, 1 not there" in site.output("recall", reported, "--yes")
    assert ann.flags("Junk") == bob.flags("Junk") == [("Confirm", set())]
    assert (ann.subjects("INBOX"), bob.subjects("INBOX")) == (["Lunch"], [])
    assert correctors(mail.SPAM) == {"cy@example.org"}

    (site.path / "password").write_text(PASSWORD)
    server = f"127.0.0.1:{dovecot.plain_port}"
    site.configure(recall={"doveadm": "off", "imap": f"imap://admin@{server}", "password_file": "password"})
    assert "2 moved" in site.output("recall", reported, "--undo")
    assert (ann.subjects("INBOX"), bob.subjects("INBOX")) == (["Confirm", "Lunch"], ["Confirm"])
    assert cy.subjects("Junk") == ["Confirm"]
    assert correctors(mail.TEST_SPAM) == {"cy@example.org"}
    with open_store(site.config) as store, pytest.raises(SpamdError, match="has moved anything"):
        recall.undo(store, site.config, reported)

    site.settings["recall"] = {"doveadm": "off"}
    only_ann = {"imap": f"imap://ann%40example.org@{server}", "password_file": "password"}
    site.configure(learn={"sources": [only_ann]})
    printed = site.output("recall", reported, "--yes", "--json", check=False)
    assert [json.loads(line)["result"] for line in printed.splitlines()] == [
        "unreached",
        "unreached",
        "moved",
    ]
    assert (ann.subjects("INBOX"), bob.subjects("INBOX")) == (["Lunch"], ["Confirm"])


def test_a_domains_admin_recalls_only_their_own_and_puts_back_only_what_they_recalled(dovecot, tmp_path):
    store = Store(":memory:")
    users = [User(dovecot, name) for name in ("di@a.example", "ed@a.example", "flo@b.example")]
    raw = phish("all", "Message-ID: <all@helpdesk.example>\n")
    for user in users:
        user.client.select("Junk")
        user.put("INBOX", raw)
    (tmp_path / "password").write_text(PASSWORD)
    imap = f"imap://admin@127.0.0.1:{dovecot.plain_port}"
    settings = {"recall": {"doveadm": "off", "imap": imap, "password_file": str(tmp_path / "password")}}
    config, admin = Site(tmp_path, **settings).config, Viewer.domain_admin(["a.example"])
    to = ["di@a.example", "ed@a.example", "flo@b.example"]
    [reported] = record(store, entry(raw, to, message_id="<all@helpdesk.example>"))
    recall.recall(store, config, reported.id, recall.plan(store, config, reported.id)[:1])

    own = recall.plan(store, config, reported.id, viewer=admin)
    recall.recall(store, config, reported.id, own, viewer=admin)
    assert [user.subjects("Junk") for user in users] == [["Confirm"], ["Confirm"], []]
    results = recall.put_back(store, config, reported.id, recall.recalled(store, own), viewer=admin)
    assert [user.subjects("Junk") for user in users] == [["Confirm"], [], []]
    assert recall.describe_troubles(results, admin) == [
        "not moved for di@a.example: only the operator can put it back"
    ]


def test_our_moves_are_found_under_every_name_of_an_account(store):
    filings = store.own_moves
    moved = OwnMove(b"one", "ann@example.org", "A1", "recall A1")
    filings.add([moved])
    filings.mark_seen("ann", [b"one"])
    assert filings.of("", [b"one"])[b"one"].seen
    assert not filings.of("ann@example.net", [b"one"])
    filings.add([moved._replace(in_junk=False)])
    assert [(each.in_junk, each.seen) for each in filings.caused_by("recall A1", 9)] == [(False, False)]
    filings.remove(moved)
    assert not filings.of("ann", [b"one"])
    for uid in (1, 2**32 - 1):
        store.bookmarks.save(bookmark := Bookmark("imap://ann@host", "ann", 7, uid, 1.0, 2.0))
        assert store.bookmarks.get("imap://ann@host") == bookmark


def test_the_genuine_mail_that_a_phish_copies_is_spared(site, monkeypatch):
    def delivered(id, author, signs=(), action="deliver"):
        outcome = RecipientOutcome(0, "ann@example.org", "ann@example.org", "ham", 0.1, 0.1, action)
        return Entry(id, 0, "smtp", [outcome], author_address=author, signs=signs)

    copies = [
        delivered("B", "news@bank.example", ["dmarc-pass"]),
        delivered("C", "news@bank-login.example", ["dmarc-pass"]),
        delivered("D", "news@bank.example", action="reject"),
        delivered("E", "news@bank.example"),
    ]
    monkeypatch.setattr(recall, "get_entry", lambda *_: delivered("A", "news@bank.example", ["dmarc-fail"]))
    monkeypatch.setattr(
        recall, "near_copies", lambda *_, **__: [recall.NearCopy(copy, 0.9) for copy in copies]
    )
    with open_store(site.config) as store:
        targets = recall.plan(store, site.config, "A", skip=["e"])
    assert [target.entry.id for target in targets if not target.spared] == ["A", "C"]


def test_a_recall_spares_the_established_sender_that_another_domain_imitates(memory):
    def signed(raw, author, age=0):
        return entry(raw, author_address=author, signs=("author-signed",), age=age)

    _, genuine, sibling, reported = record(
        memory,
        signed(mail.HAM, "desk@mill.example", age=9 * DAY),
        signed(mail.SPAM, "desk@mill.example"),
        signed(mail.SPAM, "desk@mill-login.example"),
        signed(mail.SPAM, "desk@mill-secure.example"),
    )
    is_spared = {
        target.entry.id: bool(target.spared) for target in recall.plan(memory, Config(), reported.id)
    }
    assert is_spared == {reported.id: False, sibling.id: False, genuine.id: True}
