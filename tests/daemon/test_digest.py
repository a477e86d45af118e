"""The digest of held mail from the real daemon: through Postfix and Dovecot, and its links in a browser."""

import re
import signal
import smtplib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from spamd.mail import limits
from spamd.store.store import open_store
from tests.support import mail
from tests.support.console import Visitor
from tests.support.digests import SETTINGS, links, subjects
from tests.support.installed import output
from tests.support.next_hop import STALL, NextHop
from tests.support.passing import contents, hold
from tests.support.servers import PASSWORD, Dovecot, Postfix
from tests.support.site import Site
from tests.support.waiting import free_port, program

ANN, BOB = "ann@example.org", "bob@example.org"
VACATION = 'require "vacation"; vacation "I am away.";'


def with_links(site, prefix=""):
    """Configure a console without a login. A link needs none, and a password is slow to hash."""
    site.console_port = free_port()
    site.console_url = f"http://127.0.0.1:{site.console_port}{prefix}"
    return site.configure(console={"address": site.console_url}, recall={"doveadm": "off"})


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The position `full`. Ann's inbox is sorted and learned from, and everybody is on holiday."""
    site, milter, spamc = Site(tmp_path_factory.mktemp("digest")), free_port(), free_port()
    with ExitStack() as stack:
        replies = stack.enter_context(NextHop())
        away = f"submission_host = 127.0.0.1:{replies.port}\nplugin {{\n sieve = ~/away.sieve\n}}"
        dovecot = stack.enter_context(Dovecot(away))
        aliases = f"inline:{{ info@example.org={BOB} }}"
        ports = {11332: milter, 10024: site.port}
        postfix = stack.enter_context(Postfix("postfix-full.cf", ports, None, virtual_alias_maps=aliases))
        with dovecot.login(ANN) as client:
            client.select()  # which makes her home
        (dovecot.mail / "example.org/ann/away.sieve").write_text(VACATION)
        (site.path / "password").write_text(PASSWORD)
        inbox = {
            "imap": f"imaps://ann%40example.org@127.0.0.1:{dovecot.port}",
            "password_file": "password",
            "ca_file": str(dovecot.certificate),
            "sort": True,
        }
        with_links(site, "/spamd").configure(
            listen=[
                f"milter://127.0.0.1:{milter}",
                f"lmtp://127.0.0.1:{site.port}",
                f"spamc://127.0.0.1:{spamc}",
            ],
            deliver=f"lmtp://127.0.0.1:{dovecot.lmtp_port}",
            full={"release_to": f"smtp://127.0.0.1:{postfix.return_port}"},
            thresholds={"hold": 0.99},
            learn={"sources": [inbox], "grace": 0, "allow_tell": True},
            digest=SETTINGS | {"every": "0.3s"},
        )
        stack.callback(site.stop)
        site.serve().wait(lambda: "sorting new mail" in site.log)
        chain = SimpleNamespace(site=site, postfix=postfix, dovecot=dovecot, replies=replies, spamc=spamc)
        send(chain, mail.message(mail.GTUBE, "Kites"), [ANN, "info@example.org"])
        chain.anns, chain.bobs = (inbox_of(chain, user, 1)[0] for user in ("ann", "bob"))
        yield chain
    assert "Traceback" not in site.log, site.log[-4000:]


def send(chain, raw, to, sender="writer@example.net"):
    with smtplib.SMTP("127.0.0.1", chain.postfix.port, "mail.example.net") as client:
        client.sendmail(sender, to, raw)


def inbox_of(chain, user, count):
    chain.site.wait(lambda: len(chain.dovecot.files(user)) == count)
    return [
        file.read_bytes() for file in sorted(chain.dovecot.files(user), key=lambda file: file.stat().st_mtime)
    ]


def spamc(chain, raw, *options):
    command = [program("spamc"), "-d", "127.0.0.1", "-p", str(chain.spamc), *options]
    return subprocess.run(command, input=raw, capture_output=True).stdout


def test_it_is_neither_judged_nor_learned_nor_answered(full):
    site, digest = full.site, full.anns
    site.wait(lambda: "via=sort" in site.log)
    assert b"(digest)" in spamc(full, digest, "-R")
    assert site.log.count("reason=digest") == 4  # for both users over LMTP, in Ann's inbox, and by spamc
    assert b"X-Spam-" not in digest + full.bobs

    spamc(full, digest, "-L", "spam")
    assert "1 skipped: spamd's own digest" in output(site, "train", "--ham", site.mbox([digest]))
    send(full, mail.message(subject="Are you there?").replace(b"reader@", b"ann@"), [ANN])
    site.wait(lambda: full.replies.deliveries and site.log.count("via=sort") == 2)
    assert [mail.header(each.data, "Subject") for each in full.replies.deliveries] == ["Auto: Are you there?"]
    with full.dovecot.login(ANN) as client:
        client.select()
        client.store("1", "+FLAGS", r"\Seen")
        client.copy("1", "Junk")
        client.copy("2", "Junk")
    site.wait(lambda: "learned " in site.log)
    with open_store(site.config) as store:
        assert store.ledger.counts() == (0, 1)
        site.wait(lambda: len(contents(store)["journal"]) >= 3)  # it is written in batches
        assert (len(contents(store)["journal"]), contents(store)["correspondents"]) == (3, [])


def test_its_signature_spares_no_other_content_and_no_other_recipient(full):
    digest = mail.on_the_wire(full.anns[full.anns.index(b"From: Spam filter") :])
    signature = f"X-Spamd-Digest: {mail.header(digest, 'X-Spamd-Digest')}\n"
    changes = [
        (b"/spamd/", b"/x/"),
        (b"Kites", b"Ki> tes"),
        (b"likely spam\r\n", b"likely spam" + (b"\r\n" + b" " * 900) * 5 + b"Buy now\r\n"),
        (b"\r\n\r\n", b"\r\n" + b"a:\n" * limits.HEADER_FIELDS + b"Buy now\r\n\r\n"),
        (b"\r\n\r\n", b"\r\n" + b"a: %s\r\n" % (b"a" * 900) * 150 + b"Buy now\r\n\r\n"),
        (b"Precedence: bulk", b"Precedence: bulk\rSubject: Buy now"),
    ]
    altered = [digest.replace(old, new, 1) for old, new in changes]
    answers = [
        spamc(full, raw, "-R")
        for raw in (digest, digest + b"Buy now", mail.message(extra=signature), *altered)
    ]
    assert [b"(digest)" in answer for answer in answers] == [True] + [False] * 8
    send(full, digest, ["cy@example.org"], sender="")
    assert b"X-Spam-Verdict" in inbox_of(full, "cy", 1)[0]
    send(full, digest, [ANN], sender="")
    full.site.wait(
        lambda: [line for line in full.site.log.splitlines() if "milter" in line and "=digest" in line]
    )


def test_a_link_asks_first_and_delivers_one_copy(full, chromium):
    site, [link] = full.site, links(full.bobs)
    path, scanner = link.removeprefix(site.console_url), Visitor(site, "/spamd")
    with open_store(site.config) as store:
        before = contents(store)["held_recipients"]
        answers = [scanner.ask(method, path) for method in ("HEAD", "GET")]
        assert [(each.status, each.headers["Set-Cookie"]) for each in answers] == [(200, None)] * 2
        assert contents(store)["held_recipients"] == before
    assert "ann@" not in answers[1].text
    assert [scanner.ask(method, path[:-1]).status for method in ("GET", "POST")] == [404, 404]
    assert "This link has expired" in scanner.ask("POST", re.sub("-.*-", "-1-", path)).words

    page = chromium.new_page()
    page.goto(link)
    page.get_by_role("button", name="Deliver it to my inbox").click()
    page.get_by_role("heading", name="Delivered", exact=True).wait_for()
    assert mail.header(inbox_of(full, "bob", 2)[1], "Subject") == "Kites"
    assert "Already delivered" in scanner.ask("POST", path).words
    assert page.context.cookies() == []
    assert urlsplit(link).query[-32:] not in site.log

    anns = links(full.anns)[0].removeprefix(site.console_url)
    assert "Deliver this message?" in scanner.get(anns).words
    output(site, "discard", anns.partition("=")[2][:12])
    assert "This message was deleted" in scanner.get(anns).words


def test_two_daemons_send_each_digest_once_through_trouble_and_a_kill(postgresql, hop, tmp_path):
    settings = {"store": postgresql.database(), "deliver": hop.url, "digest": SETTINGS | {"every": "0.2s"}}
    one, other = (with_links(Site(tmp_path / name, **settings)) for name in "ab")
    users = [f"user{number}@example.org" for number in range(8)]
    with ExitStack() as stack:
        store = stack.enter_context(open_store(one.config))
        stack.callback(one.stop)
        stack.callback(other.stop)
        hop.script[b"DATA"] = STALL
        id = hold(store, to=users, subject="For all").id
        one.serve()
        assert hop.stalled.wait(30)
        one.stop(signal.SIGKILL)
        hop.script = {b"RCPT TO:<user3@example.org> NOTIFY=NEVER": b"452 4.2.2 Over quota"}
        hop.release.set()
        for site in (one, other):
            site.serve()
        warning = "ok\nwarning: the digest for 1 user could not be sent\n"
        for site in (one, other):
            site.wait(lambda site=site: site.http("/health") == (200, warning))
        hop.script.clear()
        for site in (one, other):
            site.wait(lambda site=site: site.http("/health") == (200, "ok\n"))
        assert sorted(mail.header(each.data, "To") for each in hop.deliveries) == users
        assert subjects(hop.last) == ["For all"]

        # Any machine takes any link. A release that fails leaves the message held.
        path = "/digest?" + urlsplit(links(hop.last)[0]).query
        hop.script[b"RCPT"] = b"451 Later"
        assert "still held, and nothing is lost" in Visitor(one).ask("POST", path).words
        hop.script = {b"dot": STALL}
        hop.stalled.clear()
        hop.release.clear()
        with ThreadPoolExecutor() as threads:  # a double click
            first = threads.submit(Visitor(other).ask, "POST", path)
            assert hop.stalled.wait(30)
            assert "It is being delivered" in Visitor(one).ask("POST", path).words
            hop.release.set()
        assert (first.result().status, len(hop.deliveries)) == (200, len(users) + 1)
        assert len(store.held.get(id).entry.outcomes) == len(users) - 1
    assert "Traceback" not in one.log + other.log
