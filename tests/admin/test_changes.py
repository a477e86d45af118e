"""Every change is recorded, is refused if it is stale, and is undone exactly."""

import random
from collections import Counter

import pytest
from msgspec import UNSET

from spamd.admin import changes, lessons, rules, thresholds, train
from spamd.admin.changes import StaleError
from spamd.admin.doubts import doubtful_labels
from spamd.config import Config, editing, load
from spamd.errors import SpamdError
from spamd.model.lessons import LabelSource
from spamd.store import audit
from spamd.store.extracts import unpack
from spamd.store.ledger import Selection
from spamd.store.store import Store, open_store
from spamd.training import follower
from tests.support import mail, passing
from tests.support.changes import teach, undo_latest
from tests.support.models import teachings

pytest_plugins = ["tests.support.stores"]

ANN, BOB = "ann@example.org", "bob@example.org"
MESSAGES = [*mail.hams(4), *mail.spams(4)]
FILE = """\
# The site's own.
thresholds: {unsure: 0.4}
domains:
  bare.example: {}
  strict.example:
    thresholds:
      hold: 0.99
"""


class Admin:
    """Makes random changes of every kind to one store and one configuration file."""

    def __init__(self, store, path, seed):
        self.store, self.path, self.random = store, path, random.Random(seed)
        path.write_text(FILE)
        self.entries = passing.record(store, *map(passing.entry, MESSAGES))
        for owner, authority in ((ANN, LabelSource.INFERENCE), (BOB, LabelSource.CORRECTION)):
            chosen = [(self.random.random() < 0.5, raw) for raw in self.random.sample(MESSAGES, 4)]
            store.ledger.teach(teachings(chosen, owner, authority))

    def state(self):
        tables, config = passing.contents(self.store), load(self.path)
        written = editing.written_thresholds(self.path.read_bytes(), self.path, None)
        lessons = self.store.ledger.standing_lessons(Selection())
        return lessons, [tables[name] for name in ("messages", "extracts", "rules")], written, config.domains

    def undo(self, seq):
        changes.undo(changes.Undoing(self.store, Config(), self.path, "root"), seq)

    def teach(self):
        entries, (spam, user) = self.random.sample(self.entries, 2), self._label_and_user()
        lessons.teach_all(self.store, Config(), entries, spam=spam, user=user, by="eve")

    def train(self):
        spam, user = self._label_and_user()
        taught = teachings([(spam, raw) for raw in self.random.sample(MESSAGES, 3)])
        batches = [("/mail", [train.PreparedMessage("", new.identity, new.packed, spam)]) for new in taught]
        train.train(self.store, batches, user, by="eve")

    def forget(self):
        standing = self.store.ledger.standing_lessons(Selection())
        with self.store.transaction():
            if events := self.random.sample(standing, min(len(standing), self.random.randint(1, 3))):
                lessons.forget(self.store, events, by="eve")

    def relabel(self):
        for event in self.store.ledger.standing_lessons(Selection(), 1):
            lessons.relabel(self.store, event.seq, by="eve")

    def add_rule(self):
        kind, sender = self.random.choice(["allow", "block"]), self.random.choice(["a.example", "b.example"])
        rules.add(self.store, Config(), kind, sender, user=self.random.choice([ANN, None]), by="eve")

    def remove_rule(self):
        for rule in self.store.rules.all()[:1]:
            rules.remove(self.store, rule.id, by="eve")

    def set_thresholds(self):
        domain = self.random.choice([None, "bare.example", "strict.example", "new.example"])
        choices = {"spam": [0.8, 0.95, UNSET], "hold": [0.97, None, UNSET]}
        new = {name: self.random.choice(choices[name]) for name in self.random.sample(list(choices), 1)}
        config = load(self.path)
        if editing.with_changes(config, new, domain, keep_domain=True) != config:
            thresholds.save(self.store, self.path, new, domain, config.thresholds_for(domain), by="eve")

    def _label_and_user(self):
        return self.random.random() < 0.5, self.random.choice([ANN, BOB, ""])


def check_undoing(admin, rounds):
    """Return how many changes of each action were made and undone, and how many Undos were refused."""
    kinds = ["teach", "train", "forget", "relabel", "add_rule", "remove_rule", "set_thresholds"]
    start, in_force, seen = admin.state(), [], Counter()
    for _ in range(rounds):
        before, head = admin.state(), admin.store.audit.head()
        getattr(admin, admin.random.choice(kinds))()
        if (seq := admin.store.audit.head()) == head:
            assert admin.state() == before  # nothing changes without a record
            continue
        seen[admin.store.audit.get(seq).action] += 1
        if admin.random.random() < 0.3:
            admin.undo(seq)
            assert admin.state() == before
            continue
        in_force.append(seq)
        if admin.random.random() < 0.4:
            before, earlier = admin.state(), admin.random.choice(in_force)
            try:
                admin.undo(earlier)
                in_force.remove(earlier)
            except StaleError as refusal:
                assert ("eve" in str(refusal), admin.state()) == (True, before)
                seen["refused"] += 1
    for seq in reversed(in_force):
        admin.undo(seq)
    assert admin.state() == start
    return seen


def test_random_changes_are_undone_exactly_on_either_database(store, tmp_path):
    seen = check_undoing(Admin(store, tmp_path / "spamd.yaml", seed=0), rounds=50)
    assert {"teach", "train", "forget", "remove", "thresholds", "refused"} <= set(seen)


@pytest.mark.parametrize("seed", range(1, 4))
def test_more_random_changes(seed, tmp_path):
    with Store(":memory:") as store:
        check_undoing(Admin(store, tmp_path / "spamd.yaml", seed), rounds=40)


def test_an_undo_names_what_stands_in_its_way(tmp_path):
    with Store(":memory:") as store:
        admin = Admin(store, tmp_path / "spamd.yaml", seed=0)
        for by, value in (("eve", 0.8), ("max", 0.7)):
            thresholds.save(store, admin.path, {"spam": value}, None, load(admin.path).thresholds, by=by)
        with pytest.raises(
            StaleError, match="in change 2, max set the thresholds for the site: spam from 70%"
        ):
            admin.undo(1)
        admin.path.write_text(admin.path.read_text().replace("0.7", "0.6"))
        with pytest.raises(StaleError, match="now has spam from 60%"):
            admin.undo(2)
        with pytest.raises(StaleError, match="now has spam from 60%"):
            thresholds.save(store, admin.path, {"spam": 0.5}, None, Config().thresholds, by="eve")
        assert (store.audit.head(), load(admin.path).thresholds.spam) == (2, 0.6)


def test_erasing_a_user_takes_them_out_of_the_changes(store):
    subjects = "Zeppelin", f"Minutes for {ANN}"
    own, shared = (mail.message(f"Write to {ANN} soon", subject) for subject in subjects)
    entries = passing.record(store, passing.entry(own, [ANN]), passing.entry(shared, [ANN, BOB]))
    for entry, user in zip(entries, (None, BOB), strict=True):
        teach(store, Config(), entry.id, spam=True, user=user)
    rules.add(store, Config(), "block", "pest.example", user=ANN)
    rules.add(store, Config(), "block", ANN, user=BOB)
    with store.transaction():
        lessons.forget(store, store.ledger.standing_lessons(Selection()), by="eve")
    store.erase_users([ANN], lessons.SOURCE, "+")
    kept = repr([passing.contents(store)[table] for table in ("audit", "audit_steps")])
    assert (ANN in kept, "Zeppelin" in kept, "Minutes" in kept) == (False, False, True)
    undo_latest(store)
    [lesson] = store.ledger.standing_lessons(Selection())
    assert ANN not in unpack(store.ledger.packed([lesson.message])[lesson.message]).text


def test_a_forgotten_message_leaves_the_store_after_thirty_days_or_at_once(store, monkeypatch):
    def subjects():
        return {row[5] for row in passing.contents(store)["audit_steps"]} - {""}

    for subject, for_good in (("Kept", False), ("Gone", True)):
        [entry] = passing.record(store, passing.entry(mail.message("Some words", subject)))
        teach(store, Config(), entry.id, spam=True)
        with store.transaction():
            lessons.forget(store, store.ledger.standing_lessons(Selection()), by="eve", for_good=for_good)
    store.sweep(Config())
    assert subjects() == {"Kept"}
    monkeypatch.setattr(audit, "STEP_DAYS", 0)
    store.sweep(Config())
    assert (subjects(), store.audit.head()) == (set(), 4)
    with pytest.raises(SpamdError, match="cannot be undone"):
        changes.undo(changes.Undoing(store, Config(), None, "root"), 2)


def test_a_doubt_is_about_the_label_and_not_about_the_right_one_beneath_it(tmp_path):
    config = Config(store=str(tmp_path / "spamd.db"))
    with open_store(config) as store:
        store.ledger.teach(
            teachings([*((False, raw) for raw in mail.hams(80)), *((True, raw) for raw in mail.spams(80))])
        )
        store.ledger.teach(teachings([(False, mail.spams(80)[0])], source="/slip"))
        follower.after_teaching(store, config)
        [doubt] = doubtful_labels(store, config).likeliest
        assert doubt.lesson.event.source == "/slip"
        store.ledger.forget(Selection(source="/slip"))
        assert doubtful_labels(store, config) == (0, 0, [])


@pytest.mark.parametrize(
    ("settings", "queue_id", "barred"),
    [
        ({"listen": "lmtp://127.0.0.1:1"}, None, {"reject"}),
        ({"listen": "smtp://127.0.0.1:1"}, "4XyZ", {"reject"}),
        ({"listen": "smtp://127.0.0.1:1"}, None, set()),
        ({"listen": "milter://127.0.0.1:1"}, None, {"hold"}),
        ({"listen": "spamc://127.0.0.1:1"}, None, {"hold", "reject"}),
    ],
)
def test_a_preview_promises_nothing_that_the_position_rules_out(settings, queue_id, barred):
    with Store(":memory:") as store:
        passing.record(store, passing.entry(mail.SPAM, verdict="spam", via="ESMTP", queue_id=queue_id))
        for name in ("hold", "reject"):
            [effect] = thresholds.effects(store, Config(**settings), {name: 0.99}, None, since=0)
            assert (effect.total, bool(effect.obstacle)) == ((0, True) if name in barred else (1, False))
