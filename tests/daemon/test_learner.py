"""How the learner keeps the model in step with the ledger."""

import threading

from spamd.admin.doubts import doubtful_labels
from spamd.daemon.context import Context
from spamd.daemon.learner import ModelFollower
from spamd.model.lessons import LabelSource
from spamd.store.ledger import Selection
from spamd.store.snapshot import Snapshot
from spamd.store.store import open_store
from tests.support import mail
from tests.support.models import teachings
from tests.support.waiting import eventually


def test_a_doubt_that_arose_during_a_refit_stays_listed_when_the_refit_ends(trained, monkeypatch):
    context = Context(trained.config, None, processes=1)
    follower, save = ModelFollower(context), Snapshot.save
    fitted, may_save, saved = threading.Event(), threading.Event(), threading.Event()

    def save_when_allowed(snapshot, *model):
        fitted.set()
        may_save.wait(30)
        edition = save(snapshot, *model)
        saved.set()
        return edition

    monkeypatch.setattr(Snapshot, "save", save_when_allowed)
    with open_store(trained.config) as store:

        def doubted_owners():
            return [doubt.lesson.event.owner for doubt in doubtful_labels(store, trained.config).likeliest]

        follower.take_up_snapshot(store)
        _, (first, *_) = store.ledger.taught_messages()
        store.ledger.forget(Selection([first.identity]))  # forgetting starts a refit
        follower.follow(store)
        assert fitted.wait(30)
        slip = mail.spams(1, seed=41)[0]
        store.ledger.teach(teachings([(False, slip)], "bob@example.org", LabelSource.INFERENCE))
        follower.follow(store)
        assert "bob@example.org" in doubted_owners()

        may_save.set()
        assert saved.wait(30)
        assert "bob@example.org" in doubted_owners()
        [doubts_file] = trained.store.parent.glob("*.doubts")
        doubts_file.unlink()  # so that taking up the refit has to write it
        eventually(lambda: follower.follow(store) or context.counters.total("refits"))
        assert "bob@example.org" in doubted_owners()
