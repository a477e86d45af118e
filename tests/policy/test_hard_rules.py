"""Rules that hold and refuse, on one real daemon that has learned nothing, and in its console."""

import io
import itertools
import json
import smtplib
import zipfile
from email.message import EmailMessage
from email.policy import SMTP
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from spamd.admin import journal, lessons, rules
from spamd.admin.rule_preview import preview
from spamd.model_state import rule_book
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.scan import ScanRequest
from spamd.store.journal import Search
from spamd.store.store import open_store
from tests.support.changes import release
from tests.support.console import Visitor, browser, log_in, with_console
from tests.support.mail import header
from tests.support.next_hop import NextHop
from tests.support.site import Site
from tests.support.waiting import free_port

ANN, BOB, POSTMASTER = (f"{name}@example.org" for name in ("ann", "bob", "postmaster"))
RELAY, PEST = "127.0.0.20", "127.0.0.66"
RULES = [
    ("block", {"sender": "*.click", "action": "reject"}),
    ("block", {"attachment": "*.ISO", "action": "hold"}),
    ("block", {"subject": "Große Chance", "user": ANN, "action": "reject"}),
    ("block", {"client": f"{PEST}/31", "action": "reject"}),
    ("block", {"client": "203.0.113.0/24"}),
    ("block", {"sign": "subject-shouts", "domain": "example.org", "action": "hold"}),
    ("allow", {"sender": "jo@friend.example", "user": ANN, "without_proof": True}),
]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = with_console(Site(tmp_path_factory.mktemp("hard")))
    site.hop, site.lmtp_port = NextHop(), free_port()
    listen = [f"smtp://127.0.0.1:{site.port}", f"lmtp://127.0.0.1:{site.lmtp_port}"]
    site.configure(listen=listen, deliver=site.hop.url, trusted_relays=[RELAY])
    with open_store(site.config) as site.opened:
        for kind, terms in RULES:
            rules.add(site.opened, site.config, kind, **terms)
        site.serve()
        yield site
        site.stop()
    site.hop.stop()
    assert "Traceback" not in site.log, site.log[-4000:]


def sent(
    site,
    *to,
    author="jo@friend.example",
    subject="Agenda",
    file=None,
    source="127.0.0.10",
    lmtp=False,
    top=b"",
):
    """Return the journal's entry, and the copies that reached the next hop."""
    message, mail_id = EmailMessage(SMTP), f"{next(_numbers)}@mail.example"
    message["From"], message["To"], message["Subject"], message["Message-ID"] = (
        author,
        to[0],
        subject,
        f"<{mail_id}>",
    )
    message.set_content(f"See you. {mail_id}")
    if file:
        message.add_attachment(file[1], "application", "octet-stream", filename=file[0])
    client, port = (smtplib.LMTP, site.lmtp_port) if lmtp else (smtplib.SMTP, site.port)
    earlier = len(site.hop.deliveries)
    with client("127.0.0.1", port, "mail.example", source_address=(source, 0)) as connection:
        connection.ehlo()
        connection.mail(author)
        assert [connection.rcpt(each)[0] for each in to] == [250] * len(to)
        codes = [connection.data(top + message.as_bytes())[0]]
        codes += [connection.getreply()[0] for _ in (to[1:] if lmtp else ())]
    [entry] = site.wait(lambda: site.opened.journal.search(Search(mail_id=mail_id), 1).entries)
    done = [(each.action, each.reason) for each in entry.outcomes]
    return SimpleNamespace(entry=entry, codes=codes, done=done, copies=site.hop.deliveries[earlier:])


def zipped(name):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr(name, b"data")
    return "files.zip", archive.getvalue()


def test_a_rule_refuses_while_the_sender_waits_and_holds_after_the_queue(site):
    waiting, queued = (sent(site, BOB, author="a@deals.click", lmtp=lmtp) for lmtp in (False, True))
    assert (waiting.codes, waiting.done, waiting.copies) == ([550], [("reject", "block rule 1")], [])
    assert (queued.codes, queued.done, queued.copies) == ([250], [("hold", "block rule 1")], [])
    said = site.output("explain", "--id", queued.entry.id)
    assert "not refused: spamd cannot do that in this position" in said
    assert "Block rule 1 says: reject *.click." in " ".join(said.split())


def test_the_postmaster_gets_what_others_are_refused(site):
    found = sent(site, POSTMASTER, author="a@deals.click")
    assert (found.codes, [header(each.data, "X-Spam-Reason") for each in found.copies]) == (
        [250],
        ["block rule 1"],
    )


def test_a_users_allow_does_not_pass_a_file_that_the_site_holds_even_in_an_archive(site):
    assert sent(site, ANN, file=("notes.txt", b"x")).done == [("deliver", "allow rule 7")]
    found = sent(site, ANN, file=zipped("docs/Setup.iso"))
    assert found.done == [("hold", "block rule 2")]
    summary = journal.explain_entry(found.entry, found.entry.outcomes[0]).summary
    assert "Allow rule 7 matched (jo@friend.example) but did not apply: block rule 2 comes first." in summary
    [held] = [
        row
        for row in map(json.loads, site.output("held", "--json").splitlines())
        if row["id"] == found.entry.id
    ]
    assert (held["rule"], held["rule_scope"]) == ("block rule 2", "site")


def test_one_recipients_rule_costs_the_others_nothing(site):
    mail = {"author": "a@other.example", "subject": "Eine GROSSE  chance für Sie"}
    assert sent(site, ANN, **mail).codes == [550]
    shared = sent(site, ANN, BOB, **mail)
    assert (shared.codes, [len(each.recipients) for each in shared.copies]) == ([250], [2])
    assert "another of its recipients may want it" in shared.entry.withheld(shared.entry.outcomes[0])

    split = sent(site, BOB, ANN, **mail, lmtp=True)
    assert (split.codes, split.done) == ([250, 250], [("deliver", None), ("hold", "block rule 3")])
    [copy] = split.copies
    assert (copy.recipients, header(copy.data, "X-Spam-Verdict")) == (
        [f"RCPT TO:<{BOB}>".encode()],
        "untrained",
    )
    held = site.opened.held.get(split.entry.id).entry
    assert [(each.recipient, held.grounds_of(each).rule_scope) for each in held.outcomes] == [(ANN, "user")]
    release(site.opened, site.config, held.id)
    released = site.hop.deliveries[-1]
    assert (released.recipients, header(released.data, "X-Spam-Flag")) == (
        [f"RCPT TO:<{ANN}>".encode()],
        None,
    )


def test_the_client_is_the_first_outside_the_trusted_relays(site):
    def received(client):
        return (
            f"Received: from a.example (a.example [{client}]) by mx.example.org with ESMTP; now\r\n".encode()
        )

    through_postfix = {"source": "127.0.0.1", "lmtp": True}
    assert sent(site, BOB, top=received(PEST), **through_postfix).done == [("hold", "block rule 4")]
    relayed = sent(site, BOB, top=received(RELAY) + received("203.0.113.7"), **through_postfix)
    forged = sent(site, BOB, top=received("198.51.100.1") + received("203.0.113.7"), **through_postfix)
    assert (relayed.done, forged.done) == ([("deliver", "block rule 5")], [("deliver", None)])
    tried = preview(site.opened, site.config, rules.draft(site.config, "block", client="203.0.113.7"), 100)
    assert [entry.id for entry, _ in tried.listed] == [relayed.entry.id]
    saved = [received(client) + b"Subject: Hello\r\n\r\nHello" for client in ("203.0.113.7", "198.51.100.1")]
    assert [verdict == "spam" for verdict in site.verdicts(saved)] == [True, False]


def test_a_sign_holds_mail_for_one_domain(site):
    shouting = {"subject": "READ THIS RIGHT NOW PLEASE!!!"}
    assert sent(site, BOB, **shouting).done == [("hold", "block rule 6")]
    assert sent(site, "cy@example.net", **shouting).codes == [250]


def test_unscanned_mail_is_ruled_by_its_envelope(site):
    rebuilding = SimpleNamespace(ready=False, rules=rule_book(site.opened.rules.all()))
    pipeline = BlockingPipeline(site.config, rebuilding)
    envelopes = [
        Envelope("test", [BOB], "a@other.example", client) for client in (PEST, "203.0.113.7", "192.0.2.1")
    ]
    results = [pipeline.process(ScanRequest(each, b"Subject: Hello\r\n\r\n")) for each in envelopes]
    pipeline.close()
    done = [(each.decisions[0].action, each.verdict.label) for each in results]
    assert done == [("reject", "spam"), ("deliver", "spam"), ("deliver", "unscanned")]
    entry = results[1].entry()
    assert "by a rule alone (block rule 5)" in journal.explain_entry(entry, entry.outcomes[0]).summary


@pytest.fixture(scope="module")
def invoices(site):
    """Three messages, of which the first is known to be good."""
    entries = [sent(site, BOB, subject=f"Invoice {number}").entry for number in range(3)]
    site.opened.ledger.teach(lessons.corrections(entries[0], [BOB], spam=False, reason="a test"))
    return entries


def test_a_dry_run_counts_good_mail_and_adds_nothing(site, invoices):
    before = site.opened.rules.all()
    _, counts, _, first, *others = site.output("block", "--subject", "INVOICE", "--dry-run").splitlines()
    assert "matched 3 of" in counts and "1 known to be good, 0 known to be spam, and 2 that nobody" in counts
    assert (first.split()[0], len(others)) == (invoices[0].id, 2)
    token = site.output("console-password", "--token").strip()
    visitor = Visitor(site, Authorization=f"Bearer {token}")
    answer = visitor.json(f"/api/rules/preview?kind=block&subject=invoice&for={ANN}")
    assert (answer["matched"], answer["rule"]["subject"]) == (0, "invoice")
    assert site.opened.rules.all() == before


def test_the_console_shows_the_matches_before_it_saves_and_can_undo(site, invoices):
    before = site.opened.rules.all()
    with browser() as chromium:
        page = chromium.new_page()
        log_in(page, site)
        page.goto(f"{site.console_url}/rules")
        page.get_by_label("Subject contains").fill("invoice")
        page.locator("select[name=action]").select_option("hold")
        page.get_by_role("button", name="Add rule").click()
        expect(page.locator("#preview .callout")).to_contain_text("1 known to be good")
        expect(page.locator("#preview .row")).to_have_count(3)
        assert site.opened.rules.all() == before
        page.get_by_role("button", name="Save this rule").click()
        expect(page.locator(".notice")).to_contain_text(
            'block mail with subject "invoice" for everyone, and hold it'
        )
        site.wait(lambda: sent(site, BOB, subject="Re: Invoice").done == [("hold", "block rule 8")])
        page.get_by_role("button", name="Undo").click()
        expect(page.locator(".row")).to_have_count(len(before))
    assert site.opened.rules.all() == before
