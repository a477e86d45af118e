"""Sweeps, one at a time, over a journal and the real Dovecot that has its mail. Rules decide here."""

import itertools
import re
import sys
import time

import pytest

from spamd.admin import access, changes, held, lessons, recall, rules, second_look, sweep
from spamd.admin.sweep import Sweeper
from spamd.admin.unread_mover import UnreadMover
from spamd.errors import SpamdError
from spamd.evidence import features
from spamd.mailboxes.recall import RecallAccount, identity_pool
from spamd.model_state import FixedModelState
from spamd.pipeline import rescan
from spamd.store.held import HeldMail
from spamd.store.journal import ActionGrounds
from spamd.store.store import open_store
from spamd.store.unread import CopyStage, WatchedCopy
from spamd.training.follower import current_tables
from tests.support import mail, passing
from tests.support.imap import MASTER, ImapServer, Proxy, User
from tests.support.passing import DAY
from tests.support.servers import PASSWORD
from tests.support.waiting import free_port

pytest_plugins = ["tests.support.stores"]

SENDER = "offers@mega.example"
_numbers = itertools.count()


@pytest.fixture(scope="module")
def dovecot():
    with ImapServer(MASTER) as server:
        yield server


@pytest.fixture(scope="module")
def pool():
    features.preload()  # or each sweep's sandbox would load it
    with identity_pool() as pool:
        yield pool


class Office:
    """A site whose mail is put into the journal and the mailboxes directly, and that has blocked SENDER."""

    def __init__(self, site, dovecot, pool):
        self.site, self.dovecot, self.pool = site, dovecot, pool
        (site.path / "password").write_text(PASSWORD)
        self.log_in_at(dovecot.plain_port)
        self.store = open_store(site.config)
        self.add_rule("block", sender=SENDER)

    def add_rule(self, kind, **terms):
        return rules.add(self.store, self.site.config, kind, by="me", **terms).rule

    def log_in_at(self, port):
        master = {"imap": f"imap://admin@127.0.0.1:{port}", "password_file": "password", "doveadm": "off"}
        self.site.configure(recall=master | {"automatic": True})

    def user(self):
        address = f"user{next(_numbers)}@example.org"
        user = User(self.dovecot, address)
        user.address = address
        return user

    def deliver(self, user, subject, flags=None, folder="INBOX", sender=SENDER, **fields):
        message_id = f"<{next(_numbers)}@mega.example>"
        raw = mail.message("Hello.", subject, sender, f"Message-ID: {message_id}\n")
        user.put(folder, raw, flags)
        fields = {"age": 3600, "message_id": message_id, "author_address": sender} | fields
        return passing.record(self.store, passing.entry(raw, [user.address], **fields))[0]

    def start(self, dry_run=False):
        """As a daemon that has just started."""
        config = self.site.config
        self.mover = UnreadMover(config, self.pool, lambda: False, lambda: None)
        state = FixedModelState(config, current_tables(config))
        self.sweeper = Sweeper(config, state, self.mover, dry_run=dry_run)
        return self

    def sweep(self):
        return self.sweeper.sweep(self.store, lambda: False)

    def outcome(self, entry):
        return self.store.journal.get(entry.id).outcomes[0]


@pytest.fixture
def office(request, site, dovecot, pool):
    if hasattr(request, "param"):
        site.configure(store=request.getfixturevalue(request.param).database())
    office = Office(site, dovecot, pool)
    yield office
    office.store.close()


@pytest.mark.parametrize("office", ["postgresql"], indirect=True)
def test_only_untouched_recent_mail_moves_and_the_rest_is_never_judged_again(office):
    ann = office.user()
    marks = [r"\Seen", r"\Flagged", r"\Answered", r"\Deleted", "Junk", "NonJunk", "$NotJunk", "$label1"]
    for mark in marks:
        office.deliver(ann, f"Marked {mark}", f"({mark})")
    office.deliver(ann, "Read, with no Message-ID", r"(\Seen)", message_id=None)
    office.deliver(ann, "Archived", folder="Archive")
    office.deliver(ann, "Old", age=2 * DAY + 60)
    office.deliver(ann, "Own", verdict="own")
    office.deliver(ann, "Sent with a login", login="bob")
    marked = office.deliver(ann, "Marked as good by the operator")
    lessons.teach_all(office.store, office.site.config, [marked], spam=False, by="me")
    office.deliver(ann, "Filed by her Sieve", folder="Junk", sender="friend@example.net")
    office.deliver(ann, "Honest", sender="friend@example.net")
    moved = office.deliver(ann, "Unread", "($HasAttachment)")
    before = ann.flags("INBOX")

    office.start().sweep()
    assert ann.flags("Junk") == [("Filed by her Sieve", set()), ("Unread", {b"$HasAttachment"})]
    assert ann.flags("INBOX") == before[:-1]
    assert office.outcome(moved).moved_to == "junk"
    assert office.sweep().judged == 2  # the honest one, and the one whose mark the operator may change

    office.store.erase_users([ann.address], lessons.SOURCE, "+")
    assert ann.address not in str(passing.contents(office.store)["unread"])


@pytest.mark.parametrize("viewer", [access.OPERATOR, access.Viewer.domain_admin(["example.org"])])
def test_an_admins_mark_moves_the_marked_message_itself(trained, dovecot, pool, viewer):
    office = Office(trained, dovecot, pool)
    with office.store:
        ann = office.user()
        entry = office.deliver(ann, "Offer", sender="friend@example.net")
        lessons.teach_all(office.store, trained.config, [entry], spam=True, by="me", viewer=viewer)
        office.start().sweep()
    assert ann.subjects("Junk") == ["Offer"]


def test_a_copy_that_a_recall_skips_stays(office):
    ann, config = office.user(), office.site.config
    entry = office.deliver(ann, "Offer")
    recall.recall(office.store, config, entry.id, recall.plan(office.store, config, entry.id, [entry.id]))
    office.start().sweep()
    assert ann.subjects("INBOX") == ["Offer"]


def test_a_users_own_rule_neither_waits_nor_uses_up_the_limit(office, monkeypatch):
    monkeypatch.setattr(sweep, "_FLOOR", 1)
    ann, bob, friend = office.user(), office.user(), "friend@example.net"
    office.add_rule("block", sender=friend, user=ann.address)
    for subject in "12":
        office.deliver(ann, subject, sender=friend)
    office.start().sweep()
    office.deliver(bob, "Offer", age=0)
    office.sweep()
    assert (ann.subjects("Junk"), bob.subjects("Junk")) == (["1", "2"], ["Offer"])


def test_undoing_a_put_back_moves_each_copy_its_own_way(office):
    ann, bob, raw = office.user(), office.user(), mail.message("Hello.", "Offer", SENDER)
    store, config = office.store, office.site.config
    office.add_rule("allow", sender=SENDER, user=bob.address, without_proof=True)
    entry = passing.entry(raw, [ann.address, bob.address], author_address=SENDER)
    entry.outcomes[1] = entry.outcomes[1]._replace(verdict="spam")
    passing.record(store, entry)
    ann.put("INBOX", raw)
    bob.put("Junk", raw)
    office.start().sweep()
    second_look.put_back(store, config, entry.id)
    assert ann.subjects("INBOX") == bob.subjects("Junk") == ["Offer"]
    changes.undo(changes.Undoing(store, config, None, "me"), store.audit.recorded[-1])
    assert ann.subjects("Junk") == bob.subjects("INBOX") == ["Offer"]


def test_mail_that_is_read_at_the_last_moment_stays(office):
    ann = office.user()
    entry = office.deliver(ann, "Offer")

    def read_it_first(line):
        if b" SELECT " in line:
            ann.client.select("INBOX")
            ann.client.store("1", "+FLAGS", r"\Seen")
        return line

    with Proxy(office.dovecot) as proxy:
        proxy.on_command = read_it_first
        office.log_in_at(proxy.port)
        office.start().sweep()
    assert ann.subjects("INBOX") == ["Offer"]
    assert office.outcome(entry).moved_to is None
    assert not office.store.own_moves.of(ann.address, [entry.identity])


@pytest.mark.parametrize("killed", ["before the move", "after the move", "after the user undid the move"])
def test_a_kill_leads_to_one_move_and_a_true_record(office, monkeypatch, killed):
    ann, real_move = office.user(), RecallAccount.move
    entry = office.deliver(ann, "Offer")

    def move(*arguments, **options):
        if killed != "before the move":
            real_move(*arguments, **options)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RecallAccount, "move", move)
        office.start().sweep()
    is_undone = killed == "after the user undid the move"
    if is_undone:
        ann.move("Offer", "Junk", "INBOX")
    office.start().sweep()
    assert (ann.subjects("INBOX"), ann.subjects("Junk")) == (
        (["Offer"], []) if is_undone else ([], ["Offer"])
    )
    assert office.outcome(entry).is_in_junk != is_undone
    assert office.sweep().judged == 0


def test_an_account_that_fails_stops_no_other_and_is_tried_again_later(office):
    ann, bob = office.user(), office.user()
    for user in (ann, bob):
        office.deliver(user, "Offer", message_id=None)
    with Proxy(office.dovecot) as proxy:
        source = proxy.source(office.site, ann.address, password_command=f"echo '{PASSWORD}'")
        office.site.configure(learn={"sources": [source], "interval": 30})
        proxy.on_command = lambda line: None
        retry_at = office.start().sweep().retry_at
        assert (ann.subjects("Junk"), bob.subjects("Junk")) == ([], ["Offer"])
        [warning] = second_look.conditions(0, office.mover.unreached)
        assert ann.address in warning.problem

        proxy.on_command, commands = lambda line: line, len(proxy.commands)
        assert office.sweep().retry_at == retry_at > time.time() + 20
        assert len(proxy.commands) == commands
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: retry_at + 1)
            office.sweep()
    assert ann.subjects("Junk") == ["Offer"]
    assert not office.mover.unreached


def test_a_dry_run_says_once_what_it_would_move(office, caplog):
    ann = office.user()
    office.deliver(ann, "Offer")
    with caplog.at_level("INFO"):
        office.start(dry_run=True).sweep()
        office.sweep()
    assert caplog.text.count("a second look would move to Junk") == 1
    assert ann.subjects("INBOX") == ["Offer"]


def test_small_sweeps_add_up_to_the_limit_and_the_answer_holds(office, monkeypatch):
    monkeypatch.setattr(sweep, "_FLOOR", 3)
    ann, site = office.user(), office.site
    office.start()

    def arrive(*subjects):
        for subject in subjects:
            office.deliver(ann, subject, age=0)
        office.sweep()

    arrive("1", "2")
    arrive("3", "4")
    assert ann.subjects("Junk") == ["1", "2"]
    listed = site.run("second-look")
    assert len(re.findall(rb"(?m)^waits .* inbox to junk +it comes under block rule 1", listed.stdout)) == 2
    assert b"2 moves wait for your answer" in listed.stderr

    arrive("5", "6")
    as_listed = "second-look", "--listed-at", re.search(rb"--listed-at (\d+)", listed.stderr)[1].decode()
    declined = site.run(*as_listed, "--decline")
    assert sorted(re.findall(rb" (\d) +inbox to junk", declined.stdout)) == [b"3", b"4"]
    assert b"declined 2 moves" in declined.stdout
    assert b"2 newer moves wait" in declined.stderr
    assert "newer than that list" in site.error(*as_listed, "--approve")
    assert sorted(each.entry.subject for each in second_look.waiting(office.store)) == ["5", "6"]
    assert "approved 2 moves" in site.output("second-look", "--approve")
    assert "no moves wait" in site.error("second-look", "--approve")
    office.sweep()
    arrive("7")  # a yes starts the count anew
    assert (ann.subjects("INBOX"), ann.subjects("Junk")) == (["3", "4"], ["1", "2", "5", "6", "7"])

    arrive("8", "9", "10")
    assert len(second_look.waiting(office.store)) == 3
    rules.remove(office.store, 1)
    office.start().sweep()
    assert not second_look.waiting(office.store)
    assert len(ann.subjects("Junk")) == 5


def test_a_sweep_gives_the_processor_time_that_sets_the_pause_after_it(office):
    assert office.start().sweep().processor_seconds == 0
    office.deliver(office.user(), "Unread", age=0)
    result = office.sweep()
    assert result.judged == 1 and result.processor_seconds > 0


def test_a_question_lists_only_unread_mail_and_does_not_search_for_each_copy(office, monkeypatch):
    monkeypatch.setattr(sweep, "_FLOOR", 2)
    ann, searched, find = office.user(), [], RecallAccount.find
    for subject in "1", "2", "3":
        office.deliver(ann, subject, age=0)
    office.deliver(ann, "Read", r"(\Seen)", age=0)
    office.deliver(ann, "No Message-ID", age=0, message_id=None)

    def noted_find(account, entry, **where):
        searched.append(entry.subject)
        return find(account, entry, **where)

    monkeypatch.setattr(RecallAccount, "find", noted_find)
    office.start().sweep()
    asked = sorted(each.entry.subject for each in second_look.waiting(office.store))
    assert asked == ["1", "2", "3", "No Message-ID"]
    assert sorted(searched) == ["No Message-ID", "Read"]


@pytest.mark.parametrize(
    ("unread", "daily", "allowed"), [(100, 0, 20), (1000, 0, 50), (1000, 30, 90), (1000, 200, 250)]
)
def test_the_limit_follows_the_unread_mail_and_the_usual_moves(memory, unread, daily, allowed):
    def copies(count, stage, age):
        then = time.time() - age
        return [
            WatchedCopy(str(next(_numbers)), "ann", b"", then, "inbox", stage, then) for _ in range(count)
        ]

    memory.unread.add(copies(unread, CopyStage.OPEN, 0))
    for days in range(1, 8):
        memory.unread.add(copies(daily, CopyStage.MOVED, days * DAY + 60))
    assert sweep.moves_allowed(memory) == allowed


def test_moves_are_undone_singly_and_as_a_sweep_and_never_made_again(office):
    ann, site, store = office.user(), office.site, office.store
    first, second, _ = (office.deliver(ann, subject) for subject in ("First", "Second", "Third"))
    office.start().sweep()
    assert not recall.recalled_users(store, first)
    [number] = {each.copy.sweep for each in second_look.latest_moves(store, 9)}

    assert "back in the inbox" in site.output("second-look", "--put-back", first.id.lower())
    assert "moved back already" in site.error("second-look", "--put-back", first.id)
    ann.move("First", "INBOX", "Junk")  # her own decision, which the Undo must leave alone
    assert "there is no sweep 1" in site.error("second-look", "--undo", 1)
    site.run("second-look", "--undo", number)
    office.start().sweep()
    assert (ann.subjects("INBOX"), ann.subjects("Junk")) == (["Second", "Third"], ["First"])
    told = "a second look moved it to Junk, because it comes under block rule 1; then an admin moved it back"
    assert told in site.output("log", "--id", second.id)
    assert told in site.output("explain", "--id", second.id)
    with pytest.raises(SpamdError, match="undone already"):
        changes.undo(changes.Undoing(store, site.config, None, "me"), number)


def test_held_mail_waits_for_the_next_hop_and_what_a_virus_or_a_rule_holds_stays(office, hop):
    site, store = office.site, office.store
    office.add_rule("allow", sender="shop@kites.example", without_proof=True)
    office.add_rule("block", sender="kites.example", subject="Ruled", action="hold")

    def hold(subject, **fields):
        return passing.hold(store, mail.message("Kites.", subject, "shop@kites.example"), **fields)

    by_removed_rule = [ActionGrounds(0, 0, by_rule="hold", rule="block rule 9", rule_scope="site")]
    wanted, infected = hold("Wanted", grounds=by_removed_rule), hold("Infected", signs=("virus",))
    ruled = hold("Ruled")
    list(held.discard_all(store, site.config, [hold("Discarded").id]))
    site.configure(deliver=f"smtp://127.0.0.1:{free_port()}")
    office.start().sweep()
    assert "Next hop is unavailable" in office.mover.unreached["ann@example.org"]

    site.configure(deliver=hop.url)
    office.start().sweep()
    office.sweep()
    assert len(hop.deliveries) == 1
    assert {each.entry.id for each in store.held.latest(9)} == {infected.id, ruled.id}
    assert (office.outcome(wanted).action, office.outcome(wanted).moved_to) == ("deliver", "inbox")
    assert store.ledger.counts() == (0, 0)
    assert {each.action: each.total for each in store.stats.verdicts()} == {"hold": 3, "deliver": 1}


@pytest.mark.parametrize("is_reply_stored", [False, True])
def test_a_release_that_a_kill_interrupts_is_not_sent_again(office, hop, monkeypatch, is_reply_stored):
    office.site.configure(deliver=hop.url)
    office.add_rule("allow", sender="shop@kites.example", without_proof=True)
    entry = passing.hold(office.store, mail.message("Kites.", "Wanted", "shop@kites.example"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(HeldMail, "drop_recipients" if is_reply_stored else "note_sent", lambda *_: sys.exit())
        office.start().sweep()
    office.start().sweep()
    assert len(hop.deliveries) == 1
    assert office.outcome(entry).moved_to == ("inbox" if is_reply_stored else None)


def test_a_message_that_came_twice_moves_as_one(office):
    ann, raw = office.user(), mail.message("Hello.", "Twice", SENDER)
    entries = passing.record(office.store, *(passing.entry(raw, [ann.address]) for _ in range(2)))
    for _ in entries:
        ann.put("INBOX", raw)
    office.start().sweep()
    assert ann.subjects("Junk") == ["Twice", "Twice"]
    assert [office.outcome(entry).moved_to for entry in entries] == ["junk", "junk"]


def test_a_message_to_very_many_is_judged_in_parts_that_fit_the_sandbox(office, monkeypatch):
    recipients = [f"member{number}@example.org" for number in range(130)]
    passing.hold(office.store, mail.message(sender=SENDER), recipients)
    parts, seconds_for = [], rescan.seconds_for
    monkeypatch.setattr(rescan, "seconds_for", lambda part: parts.append(part) or seconds_for(part))
    office.start().sweep()
    judged = [each.user for part in parts for request in part for each in request.entry.outcomes]
    assert sorted(judged) == sorted(recipients)
    assert max(map(seconds_for, parts)) < 60
    assert office.store.unread.count(CopyStage.OPEN) == len(recipients)


def test_a_backlog_of_read_mail_is_closed_a_page_at_a_time(office, monkeypatch):
    ann = office.user()
    read = [office.deliver(ann, f"Read {number}", r"(\Seen)") for number in range(5)]
    office.deliver(ann, "Unread", sender="friend@example.net")
    with office.store.transaction():
        office.store.unread.note_handled(ann.address, [entry.identity for entry in read])
    asked, handled = [], office.store.unread.handled
    monkeypatch.setattr(office.store.unread, "handled", lambda page: asked.append(page) or handled(page))
    monkeypatch.setattr("spamd.store.unread._PAGE", 2)
    assert office.start().sweep().judged == 1
    assert office.store.unread.count(CopyStage.CLOSED) == len(read)
    assert max(map(len, asked)) == 2


def test_what_is_missing_is_said(site):
    site.configure(recall={"automatic": True, "doveadm": "off"})
    assert re.search(r"warn +second look: .*no way into any mailbox", site.output("doctor"))
    assert "journal, which is off" in site.configure(journal="off").error("config")
