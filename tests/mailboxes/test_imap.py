"""IMAP sources against real Dovecot, which a proxy makes behave as other servers do."""

import itertools
import re
import time
from contextlib import closing

import pytest

from spamd.errors import FolderError
from spamd.mail import limits
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.mailboxes.folder_names import FolderNames
from spamd.mailboxes.imap import account as gmail
from spamd.mailboxes.imap import connection, login
from spamd.mailboxes.poller import poll
from spamd.mailboxes.sources import source_groups
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.imap import ImapServer, Proxy, User
from tests.support.servers import PASSWORD

SETTINGS = r"""
namespace inbox {
  separator = /
  mailbox "[Gmail]/All Mail" {
    special_use = \All
  }
  mailbox "[Gmail]/Sent Mail" {
    special_use = \Sent
  }
}
namespace board {
  type = public
  separator = /
  prefix = Board/
  location = maildir:~/../board
}
"""
ALL_MAIL, SEEN = '"[Gmail]/All Mail"', r"(\Seen)"
_accounts = itertools.count()


@pytest.fixture(scope="module")
def dovecot():
    with ImapServer(SETTINGS) as server:
        yield server


class Followed:
    """A new account that is polled on request."""

    def __init__(self, site, dovecot, proxy):
        self.site, self.proxy, self.address = site, proxy, f"user{next(_accounts)}@example.org"
        self.user = User(dovecot, self.address)
        self.use()

    def use(self, **more):
        source = self.proxy.source(self.site, self.address, **more)
        self.site.configure(deliver="smtp://127.0.0.1:1", learn={"grace": 0, "sources": [source]})
        [self.group] = source_groups(self.site.config)

    def connect(self):
        return closing(login.as_source(self.group.sources[0]))

    def learn(self):
        with open_store(self.site.config) as store:
            assert list(poll(store, self.group).errors.values()) == [[]]
            return store.ledger.counts()


@pytest.fixture
def account(site, dovecot, monkeypatch):
    monkeypatch.setenv("IMAP_SECRET", PASSWORD)
    with Proxy(dovecot) as proxy:
        followed = Followed(site, dovecot, proxy)
        yield followed
        followed.group.close()


def test_public_folders_and_sent_mail_are_not_learned(account):
    mine, notice, sent = mail.hams(3)
    for folder, raw in [("Boards", mine), ("Board/News", notice), ("Board/Spam", mail.SPAM), ("Sent", sent)]:
        account.user.put(folder, raw, SEEN)
    assert account.learn() == (1, 0)
    with open_store(account.site.config) as store:
        assert set(passing.owners_of_correspondents(store)) == {account.address}


def imitate_gmail(proxy):
    """Keywords such as gm-Sent become labels."""

    def with_labels(line):
        labels = b" ".join(rb'"\\%s"' % name for name in re.findall(rb"gm-(\w+)", line))
        line = re.sub(
            rb"(FETCH \(UID \d+ FLAGS \([^)]*\))\)", lambda m: b"%s X-GM-LABELS (%s))" % (m[1], labels), line
        )
        return line.replace(b" IDLE ", b" IDLE X-GM-EXT-1 ")

    proxy.on_command, proxy.on_reply = lambda line: line.replace(b" X-GM-LABELS", b""), with_labels


def test_gmails_archive_is_learned_and_nothing_is_downloaded_twice(account):
    imitate_gmail(account.proxy)
    in_inbox, archived, starred, sent = mail.hams(4)
    account.user.put("INBOX", in_inbox, SEEN)
    account.user.put("Project", sent, r"(\Seen gm-Sent)")
    for raw, label in [(in_inbox, " gm-Inbox"), (archived, ""), (starred, " gm-Starred"), (sent, " gm-Sent")]:
        account.user.put(ALL_MAIL, raw, rf"(\Seen{label})")
    assert account.learn() == account.learn() == (3, 0)
    assert re.findall(rb"FETCH (\S+) .*BODY", b"".join(account.proxy.commands)) == [b"1", b"3,2"]


def test_gmail_is_read_within_its_download_budget(account, monkeypatch):
    monkeypatch.setattr(gmail, "_BURST_BYTES", 10_000)
    account.use()
    for raw in [*mail.hams(50), mail.message(sender=account.address)]:
        account.user.put(ALL_MAIL, raw, SEEN)
    first, _ = account.learn()
    assert 0 < first < 50
    monkeypatch.setattr(gmail, "_BYTES_PER_DAY", 1)
    account.user.put("Junk", mail.SPAM)
    assert account.learn() == (first, 1)
    monkeypatch.setattr(gmail, "_BYTES_PER_DAY", 10**15)
    assert account.learn() == (50, 1)


def test_a_large_folder_is_searched_in_parts_and_only_changes_are_fetched(account, monkeypatch):
    monkeypatch.setattr(connection, "_SEARCH_BATCH", 3)
    for raw in mail.hams(8):
        account.user.put("INBOX", raw, SEEN)
    account.user.put("INBOX", mail.HAM)
    replies = []
    account.proxy.on_reply = lambda line: replies.append(line) or line
    assert account.learn() == (8, 0)
    assert max(len(re.findall(rb" \d+", line)) for line in replies if line.startswith(b"* SEARCH")) == 3
    account.user.client.select("INBOX")
    account.user.client.store("9", "+FLAGS", SEEN)
    account.proxy.commands.clear()
    assert account.learn() == (9, 0)
    assert set(re.findall(rb"FETCH (\S+)", b"".join(account.proxy.commands))) == {b"9"}


def test_a_long_message_has_the_identity_of_its_file(account):
    raw = mail.message(("and so on " * 90 + "\n") * (limits.RAW_BYTES // 850))
    account.user.put("INBOX", raw)
    with account.connect() as imap, imap.examined("INBOX"):
        [message] = imap.messages([1])
    assert len(message.raw) < len(raw)
    assert identity(parse(message.raw)) == identity(parse(raw))


@pytest.mark.parametrize("tells_uidnext", [True, False])
def test_idle_waits_for_news_and_for_nothing_else(account, tells_uidnext):
    def as_courier(line):
        return b"" if line.startswith(b"* OK [UIDNEXT") and not tells_uidnext else line

    account.proxy.on_reply = as_courier
    account.user.put("Junk", mail.SPAM)
    checks = itertools.count()
    with account.connect() as imap:
        for _ in ("to see how it stands", "to wait until we stop"):
            imap.idle("Junk", 3600, lambda: next(checks) == 2)
        assert (next(checks), account.proxy.count(b" IDLE")) == (3, 1)
        # News that comes in one packet with the start of IDLE
        account.proxy.on_reply = lambda line: as_courier(line).replace(b"+ idling", b"+ idling\r\n* 1 EXISTS")
        deadline = time.monotonic() + 30
        imap.idle("Junk", 3600, lambda: time.monotonic() > deadline and pytest.fail("never noticed"))
        assert account.proxy.count(b" IDLE") == 2


@pytest.mark.parametrize("mechanism", ["xoauth2", "oauthbearer"])
def test_oauth_with_a_token_from_a_command(account, mechanism):
    token = account.site.path / "token"
    token.write_text("expired\n")
    account.user.put("Junk", mail.SPAM)
    account.use(auth=mechanism, password_command=f"cat {token}")
    with pytest.raises(FolderError, match="Authentication failed"):
        account.learn()
    token.write_text(f"{PASSWORD}\nand a note\n")
    assert account.learn() == (0, 1)
    assert account.proxy.count(b"AUTHENTICATE " + mechanism.upper().encode()) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [("echo hush; echo locked >&2; exit 3", "failed with status 3: locked$"), ("true", "printed nothing")],
)
def test_a_failing_password_command(account, command, cause):
    account.use(password_command=command)
    with pytest.raises(FolderError, match=f"^password_command {cause}"):
        account.learn()


def test_an_account_without_junk_gets_one_when_it_is_needed(account):
    account.proxy.on_reply = lambda line: b"" if rb"\Junk" in line else line
    account.proxy.on_command = lambda line: line.replace(b'"Junk"', b"Made")
    with account.connect() as imap:
        assert imap.make_junk(FolderNames()) == "Junk"
        assert b"Made" in b"".join(account.user.client.lsub()[1])
        assert imap.make_junk(FolderNames(junk=["made"])) == "Made"
