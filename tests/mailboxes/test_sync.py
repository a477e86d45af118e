"""Syncs of real folders on disk, one poll at a time, with a simulated clock."""

import bz2
import gzip
import os

import pytest
import zstandard

from corpora import synthetic
from spamd.mail import limits
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.mailboxes.formats import maildir
from spamd.mailboxes.formats.filesystem import read_message
from spamd.model.lessons import LabelSource
from spamd.store.folders import SECOND_LOOK, OwnMove
from spamd.store.store import open_store
from tests.support import mail
from tests.support.mail import HAM, SPAM
from tests.support.polling import DAY, judged, move, put

pytest_plugins = ["tests.support.polling"]


def test_bootstrap_and_grace(account, polls):
    one, two, three, four, five = mail.hams(5)
    os.utime(put(account / ".Archive", "old:2,S", one), (1e9, 1e9))
    put(account, "read:2,S", two)
    unread = put(account, "unread:2,", three)
    put(account / ".Sent", "sent:2,S", four)
    put(account / "Trash", "binned:2,S", five)
    put(account / ".Ind&AOk-sirables", "theirs:2,", SPAM)
    put(account / "Junk", "ours:2,", judged(b"spam", mail.spams(1)[0]))
    (account / "dovecot.index").write_bytes(b"\0index")
    before = sorted((path, path.stat().st_mtime_ns) for path in account.rglob("*"))
    assert polls() == (1, 1)
    assert polls(3 * DAY) == (2, 2)
    assert {(event.owner, event.authority) for event in polls.events} == {
        ("ann@example.org", LabelSource.INFERENCE),
        ("ann@example.org", LabelSource.AUTOLEARN),
    }
    assert sorted((path, path.stat().st_mtime_ns) for path in account.rglob("*")) == before
    move(unread, account, "unread:2,S")
    assert (polls(), polls(3 * DAY)) == ((2, 2), (3, 2))


@pytest.mark.parametrize(("cause", "learned"), [("recall A1", ["autolearn"]), (SECOND_LOOK, [])])
def test_old_mail_that_spamd_junks_gets_a_new_grace_period_or_is_never_learned(
    account, polls, cause, learned
):
    message = put(account, "m:2,", raw := judged(b"ham", SPAM))
    assert polls() == polls(1.5 * DAY) == (0, 0)
    with open_store(polls.site.config) as store:
        store.own_moves.add([OwnMove(identity(parse(raw)), "ann@example.org", "A1", cause)])
    move(message, account / ".Junk")
    assert polls() == polls(0.9 * DAY) == (0, 0)
    assert (polls(0.2 * DAY), polls.kinds) == ((0, len(learned)), learned)


def test_moves(account, polls):
    message = put(account, "m:2,", judged(b"ham", SPAM))
    assert polls() == (0, 0)
    for folder, counts in [
        (".Junk", (0, 1)),
        (".Trash", (0, 1)),
        (".Archive", (1, 0)),
        (".Junk", (0, 1)),
        ("", (1, 0)),
        (".Junk", (0, 1)),
    ]:
        message = move(message, account / folder)
        assert polls(2) == polls(60) == counts, folder
    message.unlink()
    assert polls() == polls(100 * DAY) == (0, 1)


def test_a_copy_in_both_places_does_not_flip(account, polls, tmp_path):
    kept = put(account, "m:2,S", SPAM)
    polls()
    junked = put(account / ".Junk", "copy:2,S", SPAM)
    assert polls() == (0, 1)
    away = kept.rename(tmp_path / "away")
    polls()
    away.rename(kept)
    assert polls(1) == (0, 1)
    junked.unlink()
    assert polls() == polls(4 * DAY) == (0, 1)
    assert len(polls.events) == 1


def test_two_deliveries_of_one_message(account, polls):
    def delivered(name):
        return put(account, f"{name}:2,", b"Received: by mx id %s; now\r\n" % name.encode() + SPAM)

    first, _ = delivered("a"), delivered("b")
    polls()
    junked = move(first, account / ".Junk")
    assert polls() == (0, 1)
    move(delivered("c"), account, "c:2,S")
    assert polls() == polls(4 * DAY) == (0, 1)
    move(junked, account)
    assert polls() == (1, 0)


def test_filing_the_copy_left_behind_is_no_rescue(account, polls):
    kept = put(account, "m:2,", SPAM)
    polls()
    put(account / ".Junk", "copy:2,", SPAM)
    polls()
    move(kept, account / ".Archive")
    assert polls() == (0, 1)


def test_changing_what_a_folder_means_relabels(site, polls):
    name = site.mbox([SPAM]).name
    assert [polls.of({label: name})() for label in ("ham", "spam", "ham")] == [(1, 0), (0, 1), (1, 0)]


def test_keywords_are_per_folder(account, polls):
    (account / "dovecot-keywords").write_text("0 $Label1\n1 $Junk\n2 NonJunk\n")
    message = put(account, "m,S=9:2,a", HAM)
    assert polls() == (0, 0)
    message = move(message, account, "m,S=9:2,Sab")
    assert polls() == (0, 1)
    move(message, account, "m,S=9:2,Sc")
    assert polls() == (1, 0)


def test_compressed_encrypted_and_missing(account, polls):
    for compress, raw in zip((gzip.compress, bz2.compress, zstandard.compress), mail.spams(3), strict=True):
        put(account / ".Junk", compress.__module__, compress(raw))
    bomb = put(account / ".Junk", "bomb", zstandard.compress(SPAM + bytes(200_000_000)))
    assert len(read_message(bomb)) == limits.RAW_BYTES
    put(account / ".Junk", "secret", b"CRYPTED\x03\x07" + bytes(99))
    for _ in ("at first", "and still"):
        assert polls() == (0, 4)
        assert "encrypted; learn from this account with an imap: source" in polls.errors[0]
    polls.of({"maildir": "typo/*"})()
    assert "matches nothing" in polls.errors[0]


def test_a_poll_with_nothing_new_lists_and_opens_nothing(account, polls, monkeypatch):
    put(account / ".Junk", "m", SPAM)
    put(account, "waiting:2,S", HAM)
    polls()
    monkeypatch.setattr(maildir.MaildirFolder, "listing", None)
    assert polls() == (0, 1)


def test_what_was_forgotten_is_not_learned_again(account, polls):
    message = put(account / ".Junk", "m:2,", SPAM)
    assert polls() == (0, 1)
    polls.forget(owner="ann@example.org")
    message = move(message, account / ".Junk", "renamed:2,S")
    assert polls() == polls(4 * DAY) == (0, 0)
    move(message, account)
    assert polls() == (1, 0)


def test_labelled_folders(site, polls):
    ham, spam = site.path / "ham.mbox", site.path / "spam"
    polls.of({"spam": "spam"}, {"ham": "ham.mbox"})
    ham.write_bytes(synthetic.mbox([HAM, SPAM]))
    assert (polls(), len(polls.errors)) == ((2, 0), 1)
    spam.mkdir()
    (spam / "a.eml").write_bytes(SPAM)
    (spam / "notes.txt").write_text("not mail")
    assert (polls(), polls.errors) == ((1, 1), [])
    ham.write_bytes(b"")  # being compacted
    polls()
    ham.write_bytes(synthetic.mbox([b"Status: RO\n" + SPAM]))
    assert polls(1) == polls() == (1, 1)
    ham.write_bytes(b"")
    polls()
    (spam / "a.eml").unlink()
    ham.write_bytes(synthetic.mbox([SPAM]))
    assert polls(1) == (2, 0)
    assert len(polls.events) == 4


def test_a_half_written_message_waits(site, polls):
    path, whole = site.path / "spam.mbox", synthetic.mbox(mail.spams(2))
    path.write_bytes(whole[:-20])
    assert polls.of({"spam": "spam.mbox"})(10) == (0, 1)
    lock = site.path / "spam.mbox.lock"
    lock.touch()
    path.write_bytes(whole)
    assert polls() == (0, 1)
    lock.unlink()
    assert polls() == (0, 2)


def test_thunderbird_and_takeout(site, polls):
    profile = site.path / "profile"
    (profile / "Archives.sbd").mkdir(parents=True)
    (profile / "Inbox.msf").write_text("// index")
    (profile / "Inbox").write_bytes(
        synthetic.mbox([b"X-Mozilla-Status: 0009\n" + SPAM, b"X-Mozilla-Status: 0001\n" + HAM])
    )
    (profile / "Junk").write_bytes(synthetic.mbox([SPAM]))
    assert polls.of({"mbox": "profile"})(4 * DAY) == (1, 1)
    labels = [
        b"Inbox,Opened",
        b"Archived,\n Important",
        b"Inbox,Unread",
        b"Sent",
        b"Trash,Opened",
        b"=?UTF-8?Q?Spam,Ge=C3=B6ffnet?=",
    ]
    takeout = site.mbox(b"X-Gmail-Labels: %s\n%s" % pair for pair in zip(labels, mail.hams(6), strict=True))
    assert polls.of({"mbox": takeout.name})() == (3, 2)
