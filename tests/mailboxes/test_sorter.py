"""`sort: true`: the real daemon with no listener, on an account in real Dovecot."""

import itertools
import json
import re
import signal
import time

import pytest

from benchmarks.speed import meters
from spamd.store.folders import Bookmark
from spamd.store.store import open_store
from tests.support import mail
from tests.support.dns import DnsServer
from tests.support.imap import Proxy, User, journal_of, lessons_of

_accounts = itertools.count()


def titled(subject, raw):
    return re.sub(rb"(?m)^Subject:[^\r\n]*", b"Subject: " + subject.encode(), raw, count=1)


def spam(subject):
    return titled(subject, mail.SPAM)


class Sorted:
    def __init__(self, site, dovecot, proxy):
        self.site, self.proxy, self.address = site, proxy, f"user{next(_accounts)}@example.org"
        self.user = User(dovecot, self.address)
        del site.settings["listen"]
        # The interval is longer than any test: only IDLE can make it pass.
        site.configure(learn={"interval": 3600, "sources": [proxy.source(site, self.address, sort=True)]})
        self._marks = itertools.count()

    def serve(self, *options):
        starts = self.site.log.count("sorting new mail")
        self.site.serve(options=options)
        self.site.wait(lambda: self.site.log.count("sorting new mail") > starts)

    def wait_for_junk(self, *subjects):
        self.site.wait(lambda: self.user.subjects("Junk") == sorted(subjects))

    def settle(self):
        """Wait until all mail so far is sorted, by waiting for one more message: they go in order."""
        judged = self.site.log.count("left in the inbox")
        self.user.put("INBOX", titled(f"mark {next(self._marks)}", mail.HAM))
        self.site.wait(lambda: self.site.log.count("left in the inbox") > judged)

    def inbox(self):
        return [subject for subject in self.user.subjects("INBOX") if not subject.startswith("mark")]


@pytest.fixture
def account(trained, dovecot):
    with Proxy(dovecot) as proxy:
        yield Sorted(trained, dovecot, proxy)


def test_only_new_spam_is_moved_and_what_is_put_back_stays(account):
    site, user = account.site, account.user
    user.put("INBOX", spam("old"))
    user.put("INBOX", titled("binned", mail.HAM), r"(\Deleted)")
    user.put("Archive", spam("filed last year"), arrived=time.time() - 365 * 86400)
    user.put("Junk", spam("junked by the provider"))
    account.serve()
    site.wait(lambda: lessons_of(site))
    user.put("INBOX", spam("new"), r"(\Flagged)")
    account.wait_for_junk("junked by the provider", "new")
    user.put("INBOX", spam("new").replace(b"Message-ID: <", b"Message-ID: <again."))
    account.wait_for_junk("junked by the provider", "new", "new")
    assert user.flags("Junk")[1] == ("new", {rb"\Flagged"})

    user.put("Junk", spam("seen last"))  # once this is learned, the learner has seen our moves
    site.wait(lambda: len(lessons_of(site)) > 1)
    assert lessons_of(site) == [(account.address, "spam", "inference")] * 2

    user.move("new", "Junk", "INBOX")
    user.move("junked by the provider", "Junk", "INBOX")
    user.move("filed last year", "Archive", "INBOX")
    account.settle()
    assert account.inbox() == ["binned", "filed last year", "junked by the provider", "new", "new", "old"]
    assert not any(rb"\Seen" in flags for _, flags in user.flags("INBOX"))
    site.wait(lambda: lessons_of(site).count((account.address, "ham", "correction")) == 2)
    entries = [json.loads(line) for line in site.output("log", "--json", "--verdict", "spam").splitlines()]
    assert [(entry["to"], entry["subject"], entry["reply"]) for entry in entries] == [
        (account.address, "new", "moved to Junk")
    ] * 2


def test_no_sandbox_is_kept_between_messages(account):
    with DnsServer([]) as dns:
        account.site.configure(dns={"resolver": dns.address})  # sender checks have sandboxes of their own
        account.serve()
        learner = account.site.children()[0]
        for _ in range(2):
            account.settle()
            account.site.wait(lambda: meters.family(learner) == [learner])


def test_a_dry_run_says_what_it_would_move(account):
    account.serve("--dry-run")
    account.user.put("INBOX", spam("new"))
    account.site.wait(lambda: re.search("would move to Junk .*subject=new", account.site.log))
    account.settle()
    assert (account.inbox(), journal_of(account.site)) == (["new"], [])
    assert not account.proxy.count(rb"^\S+ (SELECT|CREATE|UID (MOVE|COPY|STORE|EXPUNGE))")


def test_lost_connections_and_kills_lose_nothing(account):
    """On a server without MOVE, where a move takes three commands."""
    site, user, proxy = account.site, account.user, account.proxy
    proxy.on_reply = lambda line: line.replace(b" MOVE ", b" ")
    user.put("INBOX", titled("binned", mail.HAM), r"(\Deleted)")
    account.serve()
    moved = []
    for step, kills in [("SELECT", False), ("UID COPY", True), ("UID STORE", False), ("UID EXPUNGE", True)]:
        reached = []

        def hang_up_once(line, step=step, reached=reached, kills=kills):
            if (reached and not kills) or step.encode() not in line:
                return line
            reached.append(line)
            return None

        proxy.on_command = hang_up_once
        user.put("INBOX", spam(step))
        site.wait(lambda reached=reached: reached)
        moved.append(step)
        if kills:
            site.stop(signal.SIGKILL)
            proxy.on_command = lambda line: line
            user.put("INBOX", spam(f"while down at {step}"))
            moved.append(f"while down at {step}")
            account.serve()
        site.wait(lambda: set(user.subjects("Junk")) == set(moved) and account.inbox() == ["binned"])
    assert not proxy.count(rb"^\S+ EXPUNGE")


def test_the_original_of_an_unfinished_move_is_no_rescue(account):
    site, user, proxy = account.site, account.user, account.proxy
    hidden = [b"INBOX"]  # from the learner, so that it finds the copy in Junk first

    def without_move(line):
        is_hidden = line.startswith(b"* LIST") and line.split()[-1] in hidden
        return b"" if is_hidden else line.replace(b" MOVE ", b" ")

    def wait_for_syncs(*counts):
        for count in counts:
            user.put("Junk", spam(f"marker {count}"))
            site.wait(lambda count=count: len(lessons_of(site)) >= count)

    proxy.on_reply = without_move
    proxy.on_command = lambda line: None if b"UID STORE" in line else line
    account.serve()
    user.put("INBOX", spam("half moved"))
    site.wait(lambda: user.subjects("Junk"))
    wait_for_syncs(1)
    hidden.clear()
    wait_for_syncs(2, 3)
    assert account.inbox() == ["half moved"]
    assert {label for _, label, _ in lessons_of(site)} == {"spam"}


def test_after_a_long_stop_and_a_renumbering_only_unread_new_mail_is_moved(account):
    now, user = time.time(), account.user
    user.put("INBOX", spam("old"), arrived=now - 7300)
    user.put("INBOX", spam("read and kept"), r"(\Seen)", arrived=now - 3600)
    user.put("INBOX", spam("called good"), "($NotJunk)")
    user.put("INBOX", spam("waiting"), arrived=now - 3600)
    with open_store(account.site.config) as store:
        name = f"imap://{account.address}@127.0.0.1"
        store.bookmarks.save(Bookmark(name, account.address, 7, 900, now - 9000, now - 7200))
    account.serve()
    account.wait_for_junk("waiting")


def test_a_server_that_cannot_move_safely_is_named_in_status(account):
    account.proxy.on_reply = lambda line: line.replace(b" MOVE ", b" ").replace(b" UIDPLUS ", b" ")
    account.site.serve()
    account.site.wait(lambda: "neither MOVE nor UIDPLUS" in account.site.log)
    account.site.wait(lambda: "neither MOVE nor UIDPLUS" in account.site.output("status"))


def test_a_wrong_password_is_a_fault_until_it_is_mended(account):
    site = account.site
    site.environment["WRONG"] = "not the password"
    [source] = site.settings["learn"]["sources"]
    site.configure(learn={"sources": [source | {"password_env": "WRONG"}]}).serve()
    site.wait(lambda: site.http("/health")[1].startswith("new mail is not sorted"))
    assert (
        "FAIL  daemon: new mail is not sorted" in site.run("doctor", "--daemon", check=False).stdout.decode()
    )
    site.reload(learn={"sources": [source]})
    site.wait(lambda: "sorting new mail" in site.log and site.http("/health") == (200, "ok\n"))


def test_a_dry_run_needs_something_to_sort(site):
    assert "sort: true" in site.error("serve", "--dry-run")
