"""Sources on disk: each stays inside its account, and an error in one is reported and stops no other."""

import gzip
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from corpora import synthetic
from spamd.mail.message import parse
from spamd.mailboxes.poller import poll
from spamd.mailboxes.sources import account_name, source_groups
from spamd.senders.correspondents import keys_of_sent
from spamd.store.correspondents import Cursor
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from tests.support import mail, passing
from tests.support.waiting import program

NOBODY = 65534


@pytest.fixture
def one_poll(site, monkeypatch):
    """Return a function that polls once and gives the lessons, as user and label, and the errors."""
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 60)  # files that were just written have settled

    def run(source):
        site.configure(deliver="smtp://127.0.0.1:1", learn={"grace": 0, "sources": [source]})
        with open_store(site.config) as store:
            [group] = source_groups(site.config)
            [errors] = poll(store, group).errors.values()
            return sorted((event.owner, event.spam) for event in store.ledger.history(Selection())), errors

    return run


def junk(site, user, folder=".Junk"):
    """A new spam in the user's Maildir."""
    path = mail.make_maildir(mail.make_maildir(site.path / f"mail/{user}/Maildir") / folder) / "cur/1"
    path.write_bytes(mail.message(f"For {user} in {folder}"))
    return path


MAILDIRS = {"maildir": "mail/*/Maildir"}


def test_links_do_not_lead_into_another_account(site, one_poll):
    secret = junk(site, "ann")
    (junk(site, "bob").parent / "2").symlink_to(secret)
    (junk(site, "cy", ".Spam").parents[2] / ".Junk").mkdir()
    (site.path / "mail/cy/Maildir/.Junk/cur").symlink_to(secret.parent)
    for user, target in [("abe", secret.parents[2]), ("al", secret.parents[1]), ("amy", site.path / "mail")]:
        (site.path / "mail" / user).mkdir()
        (site.path / "mail" / user / "Maildir").symlink_to(target)
    lessons, errors = one_poll(MAILDIRS)
    assert lessons == [("ann", True), ("bob", True), ("cy", True)]
    assert [error.partition("/mail/")[2] for error in errors] == [
        f"{path} is a link that leads out of its account, and is not followed"
        for path in ("bob/Maildir/.Junk/cur/2", "cy/Maildir/.Junk/cur")
    ]


def test_an_account_that_is_a_link(site, one_poll):
    program("chown", as_root=True)
    for user in ("ann", "bob"):
        home = junk(site, user).parents[3]
        (home / "Maildir").rename(site.path / f"{user}-elsewhere")
        (home / "Maildir").symlink_to(site.path / f"{user}-elsewhere")
    os.lchown(home / "Maildir", NOBODY, NOBODY)
    lessons, [error] = one_poll(MAILDIRS)
    assert lessons == [("ann", True)]
    assert "bob/Maildir is a link to another user's files" in error


def test_an_mbox_that_is_a_link(site, one_poll):
    (site.path / "mail/ann").mkdir(parents=True)
    (site.path / "mail/ann/Junk").symlink_to(site.mbox([mail.SPAM]))
    (site.path / "mail/ann/Spam-1.gz").write_bytes(gzip.compress(synthetic.mbox(mail.spams(2))))
    (site.path / "mail/ann/old.pst").write_bytes(b"!BDN" + bytes(99))
    lessons, errors = one_poll({"mbox": "mail/*"})
    assert lessons == [("ann", True)] * 2
    assert "Junk is a link that leads out" in errors[0]
    assert "old.pst is an Outlook data file" in errors[1]


def test_odd_files_are_named_and_stop_nothing(site, one_poll):
    folder = junk(site, "ann").parents[1]
    os.mkfifo(folder / "dovecot-keywords")
    os.mkfifo(junk(site, "bob").parent / "pipe")
    (junk(site, "cy").parents[2] / "/".join("x" * 200)).mkdir(parents=True)
    junk(site, "di")
    lessons, errors = one_poll(MAILDIRS)
    assert lessons == [(user, True) for user in ("ann", "bob", "cy", "di")]
    assert [error.partition("/mail/")[2].partition(";")[0] for error in errors] == [
        "ann/Maildir/.Junk/dovecot-keywords is not a regular file",
        "bob/Maildir/.Junk/cur/pipe is not a regular file",
        "cy/Maildir/x has folders nested over 40 deep",
    ]


ONE_POLL = """
from spamd.config import load
from spamd.mailboxes import poller, sources
from spamd.store.store import open_store
with open_store(config := load(None)) as store:
    print(poller.poll(store, sources.source_groups(config)[0]).errors, store.ledger.counts())
"""


def test_unreadable_folders_and_the_capability_that_opens_them(site):
    """As the systemd unit runs: not as root, for whom os.access would honour capabilities."""
    setpriv = program("setpriv", as_root=True)
    site.configure(deliver="smtp://127.0.0.1:1", learn={"sources": [MAILDIRS]})
    closed = [junk(site, "ann", ".Spam").parents[1], junk(site, "bob").parents[3]]
    junk(site, "ann"), junk(site, "cy")
    for path in closed:
        os.chown(path, NOBODY, NOBODY)
        path.chmod(0o700)

    def run(*options):
        command = [setpriv, *options, sys.executable, "-c", ONE_POLL]
        return subprocess.run(command, env=site.environment, stdout=subprocess.PIPE, text=True).stdout

    without = run("--bounding-set=-all")
    assert without.endswith("(0, 2)\n")
    assert "ann/Maildir/.Spam: Permission denied" in without
    assert "bob/Maildir: Permission denied" in without
    subprocess.run(["chown", "-R", "4242", site.store.parent], check=True)
    right = "+dac_read_search"
    assert run("--reuid=4242", f"--inh-caps={right}", f"--ambient-caps={right}").endswith(": []} (0, 4)\n")


@pytest.mark.parametrize(
    ("source", "file", "user"),
    [
        (MAILDIRS, "mail/ann/Maildir/.Gesendet/cur/1:2,S", "ann"),
        ({"mbox": "mail/*"}, "mail/ann/Sent-1", "ann"),
        ({"mbox": "mail/ann"}, "mail/ann/takeout.mbox", "writer@example.org"),
    ],
)
def test_sent_mail_yields_correspondents_and_no_lesson(site, one_poll, source, file, user):
    labels = "X-Gmail-Labels: Sent,Opened\n" if "takeout" in file else ""
    sent = mail.message(extra=f"Message-ID: <1@example.org>\nStatus: RO\n{labels}")
    (site.path / file).parent.mkdir(parents=True)
    (site.path / file).write_bytes(synthetic.mbox([sent]))
    assert one_poll(source) == ([], [])
    with open_store(site.config) as store:
        news = store.correspondents.since(Cursor())
        assert set(news.keys) == set(keys_of_sent(user, parse(sent)))
        assert set(passing.owners_of_correspondents(store)) == {user}
        one_poll(source)
        assert store.correspondents.since(news.cursor).cursor == news.cursor


def test_a_ham_source_that_is_a_whole_account_leaves_junk_out(site, one_poll):
    (site.path / "kept").mkdir()
    for name, raw in [("Inbox", mail.HAM), ("Junk", mail.SPAM)]:
        site.mbox([raw]).rename(site.path / "kept" / name)
    assert one_poll({"ham": "kept"}) == ([("", False)], [])


@pytest.mark.parametrize(
    ("pattern", "root", "name"),
    [
        ("/v/*/*/Maildir", "/v/example.org/ann/Maildir", "ann@example.org"),
        ("/home/*/Maildir", "/home/ann/Maildir", "ann"),
        ("/v/*/*", "/v/a/ann@x.org", "ann@x.org"),
        ("/v/*/*", "/v/ann/Maildir", "ann"),
        ("/v/example.org/*/Maildir", "/v/example.org/mail/Maildir", "mail"),
        ("/m", "/m", ""),
    ],
)
def test_account_names(pattern, root, name):
    assert account_name(pattern, Path(root)) == name
