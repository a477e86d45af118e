"""A phish goes through the real daemon into real Dovecot, and `spamd recall` pulls it back."""

import itertools
import json

import pytest

from spamd.desk import recall
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.store.entries import Entry, RecipientOutcome
from spamd.store.opening import open_store
from tests.support import mail
from tests.support.imap import ImapServer, User, journal_of, lessons_of
from tests.support.servers import PASSWORD
from tests.support.waiting import program

MASTER = f"passdb {{\n driver = static\n args = password={PASSWORD}\n master = yes\n}}"
TEXT = "Your mailbox at the office will close on Friday unless you confirm who you are. " + " ".join(
    f"Step {number} of the form asks for detail {number * 7}." for number in range(12)
)
_domains = itertools.count()


@pytest.fixture(scope="module")
def dovecot():
    with ImapServer(MASTER) as server:
        yield server


def phish(name, extra=""):
    return mail.message(f"Dear {name}. {TEXT}", "Confirm", "desk@helpdesk.example", extra)


def lines(site, *arguments, **options):
    return [json.loads(line) for line in site.output(*arguments, "--json", **options).splitlines()]


@pytest.mark.parametrize("way", ["doveadm", "master"])
def test_recall_and_undo(site, dovecot, way):
    domain = f"d{next(_domains)}.example"
    ann, bob, cy = (User(dovecot, f"{name}@{domain}") for name in ("ann", "bob", "cy"))
    for user in (ann, bob, cy):
        user.client.select("INBOX"), user.client.select("Junk")
    (site.path / "password").write_text(PASSWORD)
    ways = {
        "doveadm": {"doveadm": f"{program('doveadm')} -c {dovecot.path}/dovecot.conf"},
        "master": {"imap": f"imap://admin@127.0.0.1:{dovecot.plain_port}", "password_file": "password"},
    }
    learn = {"sources": [{"maildir": f"{dovecot.mail}/{domain[:-1]}?/*/Maildir"}]}
    site.configure(
        deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}", learn=learn, recall={"doveadm": None}
    ).serve()
    site.send(phish("Ann", "Message-ID: <same@helpdesk.example>\n"), [f"ann@{domain}"])
    site.send(phish("Bob"), [f"Bob@{domain}"])
    site.send(phish("Cy"), [f"cy@{domain}"])
    site.send(
        mail.message("Lunch?", "Lunch", extra="Message-ID: <same@helpdesk.example>\n"), [f"ann@{domain}"]
    )
    cy.move("Confirm", "INBOX", "Junk")
    site.wait(lambda: len(journal_of(site)) == 4 and lessons_of(site))
    [reported] = [entry.id for entry in journal_of(site) if entry.outcomes[0].user == f"cy@{domain}"]

    asked = site.run("recall", reported)
    assert [f"{name}@{domain}" in asked.stdout.decode() for name in ("ann", "Bob", "cy")] == [True] * 3
    assert b"Lunch" not in asked.stdout
    assert b"Nothing was moved" in asked.stderr
    assert {line["result"] for line in lines(site, "recall", reported, "--yes", check=False)} == {"unreached"}
    assert (ann.subjects("Junk"), bob.subjects("Junk")) == ([], [])

    site.settings["recall"] = {"doveadm": None} | ways[way]
    assert "2 moved, 1 not there" in site.configure().output("recall", reported, "--yes")
    assert ann.flags("Junk") == bob.flags("Junk") == [("Confirm", set())]
    assert (ann.subjects("INBOX"), bob.subjects("INBOX")) == (["Lunch"], [])

    def only_cy_has_taught(junked):
        bob.put("Junk", junked)  # once this is learned, the learner has seen the moves before it
        site.wait(lambda: lessons_of(site, [identity(parse(junked))]))
        taught = [user for user, _, kind in lessons_of(site) if kind == "correction"]
        return set(taught) <= {f"cy@{domain}"}

    assert only_cy_has_taught(mail.SPAM)
    assert "2 moved" in site.output("recall", reported, "--undo")
    assert (ann.subjects("INBOX"), bob.subjects("INBOX")) == (["Confirm", "Lunch"], ["Confirm"])
    assert cy.subjects("Junk") == ["Confirm"]
    assert only_cy_has_taught(mail.TEST_SPAM)
    assert "has moved anything" in site.error("recall", reported, "--undo")


def test_the_genuine_mail_that_a_phish_copies_is_spared(site, monkeypatch):
    def entry(id, author, signs=(), action="deliver"):
        outcome = RecipientOutcome(0, "ann@example.org", "ann@example.org", "ham", 0.1, 0.1, action)
        return Entry(id, 0, "smtp", [outcome], author_address=author, signs=signs)

    copies = [
        entry("B", "news@bank.example", ["dmarc-pass"]),
        entry("C", "news@bank-login.example", ["dmarc-pass"]),
        entry("D", "news@bank.example", action="reject"),
        entry("E", "news@bank.example"),
    ]
    monkeypatch.setattr(recall, "entry_of", lambda *_: entry("A", "news@bank.example", ["dmarc-fail"]))
    monkeypatch.setattr(recall, "near_copies", lambda *_: [recall.Copy(copy, 0.9) for copy in copies])
    with open_store(site.config) as store:
        targets = recall.plan(store, site.config, "A", skip=["e"])
    assert [target.entry.id for target in targets if not target.spared] == ["A", "C"]
