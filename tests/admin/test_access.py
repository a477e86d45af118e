"""A viewer's queries, on both databases. tests/console/test_roles.py tries the routes."""

import pytest

from spamd.admin import access, changes, held, journal, lessons, rule_preview, rules
from spamd.admin.access import Role, Viewer
from spamd.config import Config
from spamd.config.settings import Users
from spamd.errors import SpamdError
from spamd.store.journal import Search
from spamd.store.ledger import Selection
from tests.support import mail
from tests.support.passing import entry, hold, record

pytest_plugins = ["tests.support.stores"]

ANN, ZED = "ann@a_1.example", "zed@ax1.example"  # in SQL, the underscore would match the x
OURS, THEIRS = Viewer.domain_admin(["A_1.example"]), Viewer.domain_admin(["ax1.example"])
BOTH = Viewer.domain_admin([*OURS.domains, *THEIRS.domains])


def test_labels_and_counts_go_by_the_viewers_own_lessons_and_the_operators(store):
    def seen_by(viewer):
        label = lessons.labels(store, [shared], viewer).get(shared.id)
        return (
            label and label.spam,
            {
                each.spam
                for each in store.stats.in_band(0, 2, 0, owners=viewer.owners)
                if each.id == shared.id
            },
            store.held.count(confirmed=True, owners=viewer.owners),
            store.ledger.count(Selection(owners=viewer.owners)),
        )

    shared = hold(store, to=[ANN, ZED])
    record(store, entry(mail.SPAM, [ZED]))
    lessons.teach_all(store, Config(), [shared], spam=True, by="", viewer=THEIRS)
    assert seen_by(OURS) == (None, {None}, 0, 0)
    assert seen_by(THEIRS) == (True, {True}, 1, 1)
    assert store.held.confirmed_ids() == []
    lessons.teach_all(store, Config(), [shared], spam=True, by="")
    assert seen_by(OURS) == (True, {True}, 1, 0)
    assert [len(journal.near_copies(store, shared, viewer=each)) for each in (OURS, THEIRS)] == [0, 1]
    assert store.journal.ids_of([shared.identity], OURS.owners) == {shared.identity: shared.id}
    assert [each.total for each in store.journal.volume(0, 10**9, OURS.owners)] == [1]
    assert [each.user for each in store.ledger.top_teachers(9, THEIRS.owners)] == [ZED]


def test_a_change_is_listed_only_for_those_who_have_all_its_domains(store):
    [shared] = record(store, entry(to=[ANN, ZED]))
    rules.add(store, Config(), "block", "example.net", by="both", viewer=BOTH, user=ANN)
    lessons.teach_all(store, Config(), [shared], spam=True, by="both", viewer=BOTH)
    rules.add(store, Config(), "block", "example.net", by="root")
    listed = [
        [each.action for each in access.latest_changes(store, viewer, 2)] for viewer in (OURS, THEIRS, BOTH)
    ]
    assert listed == [["block"], [], ["teach", "block"]]


@pytest.mark.parametrize(("ours", "theirs"), [(OURS, THEIRS), (Viewer.user(ANN), Viewer.user(ZED))])
def test_a_days_changes_are_bounded_before_anything_is_done(store, monkeypatch, ours, theirs):
    def block(viewer, sender, user=ANN):
        rules.add(store, Config(), "block", sender, viewer=viewer, user=user)

    monkeypatch.setattr(access, "MOST_CHANGES_A_DAY", dict.fromkeys(Role, 2))
    waiting = hold(store, to=[ANN])
    for sender in ("a.example", "b.example", "c.example"):
        block(access.OPERATOR, sender)
    block(theirs, "d.example", ZED)
    block(ours, "d.example")
    block(ours, "e.example")
    with pytest.raises(SpamdError, match="tomorrow"):
        block(ours, "f.example")
    with pytest.raises(SpamdError, match="tomorrow"):
        list(held.discard_all(store, Config(), [waiting.id], viewer=ours))
    assert (len(store.rules.all()), store.held.count()) == (6, 1)
    changes.undo(changes.Undoing(store, Config(), None, "", ours), store.audit.head())
    block(theirs, "e.example", ZED)


def test_a_small_domains_pages_do_not_read_the_whole_journal(store, monkeypatch):
    monkeypatch.setattr(journal, "QUICK_DEPTH", 2)
    old, _, new = record(
        store,
        entry(mail.SPAM, [ANN], "unsure", age=30),
        entry(to=[ZED], age=20),
        entry(to=[ANN], verdict="unsure", age=10),
    )
    assert [each.entry.id for each in lessons.unsure(store, 9, OURS)] == [new.id]
    assert old.id in [each.entry.id for each in lessons.unsure(store, 9)]
    draft = rules.draft(Config(), "block", "example.net", user=ANN)
    assert rule_preview.preview(store, Config(), draft, 9, OURS).tried == 1


def test_mail_to_an_alias_is_its_mailboxes_and_the_alias_cannot_be_found_out(store):
    config = Config(users=Users(aliases={"info@ax1.example": ANN}))
    [outcome] = entry(to=["info@ax1.example"]).outcomes
    [sent] = record(store, entry(outcomes=[outcome._replace(user=ANN, verdict_of=ZED)]))
    assert access.part_of(THEIRS, sent) is None
    [found] = journal.search(store, config, Search(), 9, viewer=OURS).entries
    assert [(each.recipient, each.verdict_of) for each in found.outcomes] == [(ANN, "another recipient")]
    by_alias = Search(to=["info@ax1.example"])
    assert [
        len(journal.search(store, config, by_alias, 9, viewer=each).entries) for each in (OURS, BOTH)
    ] == [0, 1]
