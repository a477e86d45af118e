"""The right thing is learned, as the right kind of lesson, and once."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from spamd import Filter, cli
from spamd.errors import SpamdError
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.store.folders import OwnMove
from spamd.store.store import open_store
from tests.support import mail
from tests.support.mail import HAM, SPAM
from tests.support.marked import ORIGINAL, SUBJECT, forwarded, report_on, with_subject
from tests.support.polling import DAY, judged, move, put

pytest_plugins = ["tests.support.polling"]


def run(site, command, *arguments):
    """The command in this process, which spares its start."""
    arguments = [command, "--config", site.file, *arguments]
    return CliRunner().invoke(cli.program, list(map(str, arguments)), catch_exceptions=False).output


def lessons(site, *options):
    return [json.loads(line) for line in run(site, "history", "--json", "--limit", 0, *options).splitlines()]


def test_thunderbirds_own_keywords_are_no_corrections(account, polls):
    for folder in (account, mail.make_maildir(account / ".Junk")):
        (folder / "dovecot-keywords").write_text("0 Junk\n1 NonJunk\n")
    marked, filed, passed = (
        put(account, f"{n}:2,", judged(b"ham", raw)) for n, raw in enumerate(mail.spams(3))
    )
    put(account, "flagged:2,b", judged(b"spam", SPAM))
    assert polls() == (0, 0)
    marked = move(marked, account, "0:2,a")
    filed = move(filed, account / ".Junk", "1:2,a")
    move(passed, account, "2:2,b")
    assert (polls(), polls.kinds) == ((0, 2), ["inference"] * 2)
    move(marked, account, "0:2,Sb")
    assert (polls(), polls.kinds[2:]) == ((1, 1), ["inference"])
    filed = move(filed, account, "1:2,b")
    assert (polls(), polls.kinds[3:]) == ((2, 0), ["correction"])
    move(filed, account / ".Junk", "1:2,a")
    assert (polls(), polls.kinds[4:]) == ((1, 1), ["correction"])


def test_our_verdicts_through_exim_wait(site, account, polls):
    site.configure(listen="spamc://127.0.0.1:2")
    ours, missed, theirs = mail.spams(3)
    put(account / ".Junk", "ours:2,", b"X-Spam-Score: 9.0\r\nX-Spam-Flag: YES\r\n" + ours)
    assert polls() == (0, 0)
    put(account / ".Junk", "missed:2,S", b"X-Spam-Score: -2.0\r\n" + missed)
    assert (polls(), polls.kinds) == ((0, 1), ["correction"])
    put(account / ".Junk", "theirs:2,", b"X-Spam-Score: 9.0\r\nX-Spam-Status: Yes\r\n" + theirs)
    assert polls() == (0, 2)
    assert (polls(7 * DAY), polls.kinds[1:]) == ((0, 3), ["inference", "autolearn"])


def test_outgoing_mail_is_never_learned(account, polls):
    submitted = b"Received: from pc ([203.0.113.4]) by mx.example.org with ESMTPSA; now\r\n" + HAM
    colleagues = put(account, "colleague:2,S", submitted)
    put(account / ".Archive", "reply:2,S", mail.message("My reply.", sender="Ann <ann@example.org>"))
    put(account / ".Junk", "forgery:2,S", mail.message("Pay up.", sender="Ann <ann@example.org>"))
    assert polls(7 * DAY) == (0, 1)
    move(colleagues, account / ".Junk")
    assert polls() == (0, 1)


def test_our_own_moves_are_no_corrections(site, account, polls):
    message = put(account, "m:2,", judged(b"ham", SPAM))
    polls()
    with open_store(site.config) as store:
        store.own_moves.add([OwnMove(identity(parse(SPAM)), "ann@example.org", "m", "recall")])
    message = move(message, account / ".Junk")
    assert polls() == (0, 0)
    message = move(message, account)
    assert polls() == (1, 0)
    move(message, account / ".Junk")
    assert (polls(), polls.kinds) == ((0, 1), ["correction"] * 2)


def test_bulk_is_never_a_correction(trained):
    large = [raw + b"-" * 1_000_000 for raw in mail.spams(13, seed=8)]
    run(trained, "train", "--spam", trained.mbox(large))
    singles = [part for raw in mail.hams(20, seed=9) for part in ("--ham", trained.mbox([raw]))]
    run(trained, "train", *singles)
    assert "20 relabelled" in run(trained, "train", "--spam", trained.mbox(mail.hams(20, seed=9)))
    assert {lesson["authority"] for lesson in lessons(trained)} == {"training"}
    run(trained, "train", "--spam", trained.mbox([SPAM]))
    assert lessons(trained)[-1]["authority"] == "correction"


def test_the_library_teaches_as_the_command_does(site):
    ham, spam = mail.hams(25), mail.spams(25)
    run(site, "train", "--ham", site.mbox(ham), "--spam", site.mbox(spam))
    by_command = Filter(site.file)
    by_library = Filter(site.configure(store="other/spamd.db").file)
    for label, group in (("spam", spam), ("ham", ham)):
        assert all(by_library.learn(raw, label) for raw in group)
    for raw in (HAM, SPAM, mail.newsletter(1)):
        assert by_library.classify(raw).log_odds == pytest.approx(by_command.classify(raw).log_odds)
    assert by_library.learn(spam[0], "ham")
    assert lessons(site)[-1]["authority"] == "correction"


def test_training_by_id(trained):
    stamped = trained.run("filter", stdin=SPAM).stdout
    said = run(trained, "train", "--ham-id", mail.header(stamped, "X-Spam-Id"), "--user", "Ann@example.org")
    assert "1 learned" in said
    [lesson] = lessons(trained, trained.mbox([stamped]))
    assert (lesson["label"], lesson["user"], lesson["authority"]) == ("ham", "ann@example.org", "correction")
    with pytest.raises(SpamdError, match="no message"):
        run(trained, "train", "--spam-id", mail.header(stamped, "X-Spam-Id"), "--spam-id", "NOSUCH")
    assert lessons(trained)[-1] == lesson


def test_forwarded_reports(site, polls):
    reports = site.mbox([forwarded(ORIGINAL, SPAM), forwarded(with_subject("Again")), HAM])
    assert "train again with --attached" in run(site, "train", "--spam", reports)
    assert "3 forgotten" in run(site, "forget", "--source", reports)
    said = run(site, "train", "--spam", reports, "--attached")
    assert "3 learned" in said
    assert "1 skipped: no message is attached" in said
    assert "1 already known" in run(site, "train", "--spam", site.mbox([report_on(ORIGINAL)]))
    assert "3 forgotten" in run(site, "forget", reports, "--attached")
    assert polls.of({"spam": reports.name, "attached": True})() == (0, 3)
    assert SUBJECT in {lesson["subject"] for lesson in lessons(site)}


def test_a_costly_message_is_set_aside(site, account, polls, costly, caplog):
    path = put(account / ".Junk", "pit:2,", costly)
    put(account / ".Junk", "spam:2,", SPAM)
    assert (polls(), polls.errors) == ((0, 1), [])
    for said in (caplog.text, run(site, "status")):
        assert f"{account}/.Junk, message pit" in said
        assert "MiB of memory" in said
    path.unlink()
    assert polls() == polls() == (0, 1)
    assert "set aside" not in run(site, "status")
    given = site.mbox([costly, HAM])
    assert "1 learned, 0 relabelled, 0 already known, 1 skipped" in run(site, "train", "--ham", given)
    assert f"{given}:1" in run(site, "status")
    with pytest.raises(SpamdError, match="cannot be learned: it needs more"):
        Filter(site.file).learn(costly, "spam")


def test_forget_checks_its_names_and_can_preview(trained):
    run(trained, "train", "--spam", trained.mbox([HAM]), "--user", "ann@example.org")
    for option, name, advice in [
        ("--user", "anne@example.org", "did you mean ann@example.org"),
        ("--user", "ann", "did you mean ann@example.org"),
        ("--source", "/no/such", "nothing was learned from /no/such"),
    ]:
        with pytest.raises(SpamdError, match=advice):
            run(trained, "forget", option, name)
    before = lessons(trained)
    said = run(trained, "forget", "--user", "ann@example.org", "--dry-run")
    assert "1 would be forgotten" in said
    assert before[-1]["subject"] in said
    assert lessons(trained) == before
    assert "1 forgotten, 0 not known" in run(trained, "forget", "--message", before[-1]["message"])
    assert "0 forgotten" in run(trained, "forget", "--user", "ann@example.org")


def test_status_lists_the_labels_that_look_wrong(site):
    run(site, "train", "--ham", site.mbox([*mail.hams(80), SPAM]), "--spam", site.mbox(mail.spams(80)))
    wrong = json.loads(run(site, "status", "--json"))["wrong_labels"]
    assert 0 < wrong["share"] < 0.05
    assert (wrong["likeliest"][0]["label"], wrong["likeliest"][0]["subject"]) == (
        "ham",
        mail.header(SPAM, "subject"),
    )
    assert f"message {wrong['likeliest'][0]['message']}, taught as ham by the operator" in run(site, "status")


def test_a_format_1_site_learns_nothing_twice_and_nothing_forgotten(site, polls):
    archive = mail.ROOT / "tests/stores/format-1-site.tar.gz"
    subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive], cwd=site.path, check=True)
    with open_store(site.config) as store, store.transaction():
        for table, column in [("folders", "name"), ("folders", "account"), ("whereabouts", "account")]:
            moved = f"UPDATE {table} SET {column} = replace({column}, '/srv/spamd-site', ?)"
            store._database.rows(moved, str(site.path))
    before = lessons(site)
    for path in list(site.path.glob("mail/**/cur/*")):  # so that each is read again
        path.rename(path.with_name(f"new-{path.name}"))
    polls.of({"maildir": "mail/*/*"})()
    polls(10 * DAY)
    said = run(site, "train", "--ham", site.path / "ham.mbox", "--spam", site.path / "spam.mbox")
    assert "0 learned, 0 relabelled, 40 already known" in said
    tagged_since = (site.path / "ham.mbox").read_bytes().replace(b"\nSubject: ", b"\nSubject: [SPAM] ")
    (site.path / "tagged.mbox").write_bytes(tagged_since)
    assert "20 already known" in run(site, "train", "--ham", site.path / "tagged.mbox")
    assert (lessons(site), polls.errors) == (before, [])
    ann = site.path / "mail/example.org/ann"
    rescued = move(ann / ".Junk/cur/new-tagged:2,S", ann)
    polls()
    assert [lesson["action"] for lesson in lessons(site, rescued)] == ["learn", "relabel"]
