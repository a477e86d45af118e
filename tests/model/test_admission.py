"""A user's lesson holds for that user, and reaches others only as far as other evidence agrees."""

import random
import re

import pytest
from pytest import approx

from corpora import synthetic
from spamd.config import Config
from spamd.config.settings import Model as ModelSettings
from spamd.evidence.features import featurize
from spamd.mail.extract import extract
from spamd.mail.message import parse
from spamd.model.admission import Admission, shared_lesson
from spamd.model.lessons import EVERYONE, LabelSource, user_key
from spamd.model.odds import logit
from spamd.store.ledger import Selection
from spamd.store.snapshot import Recipe, Snapshot
from spamd.training import follower
from tests.support import mail
from tests.support.models import Model, features_of, teachings

CONFIG = Config(model=ModelSettings(slots=1 << 18), authserv_id="mx.test")
TRAINING = list(synthetic.stream(200, noise=0.1))
GOOD = mail.hams(60, seed=11)
NOTICE = (
    "A new device has signed in to your account. If that was you, there is nothing to do. If it was not, "
    "look through your recent activity and choose another password. We write to you about every such change."
)


def teach(model, stream, owner, authority=LabelSource.CORRECTION):
    model.store.ledger.teach(teachings(stream, owner, authority))
    model.fitted = follower.catch_up(model.store, CONFIG, model.fitted) or model.refit().fitted
    return model


def before_and_after_a_refit(model):
    yield
    model.refit()
    yield


def issue(number):
    """Of a newsletter whose issues have little in common but their sender."""
    words = mail.hams(1, seed=100 + number)[0].partition(b"\r\n\r\n")[2].decode()
    return mail.message(words.replace("\r", ""), f"Parish news {number}", "Parish <news@parish.example>")


def notice(number, sender, result):
    results = f"Authentication-Results: mx.test; dmarc={result} header.from={sender.partition('@')[2]}\n"
    head = results + "Received: from out.example by mx.test; Mon, 7 Dec 2026 10:00:00 +0000\n"
    return head.replace("\n", "\r\n").encode() + mail.message(
        f"{NOTICE} Case {number}.", "New sign-in", sender
    )


def new_kind_of_spam(number):
    text = (
        f"Gutter cleaning robots at half price, batch {number}. Our installers visit your street on Friday."
    )
    return mail.message(text, f"Gutter robots {number}", f"Robots <sales{number}@gutters.example>")


def campaign(number):
    return GOOD[0].replace(b"Subject: ", b"Subject: %d " % number).replace(b"From: ", b"From: x%d" % number)


@pytest.mark.parametrize("seed", range(4))
def test_no_one_user_makes_others_lose_good_mail(seed):
    rng = random.Random(seed)
    trained = rng.choice([0, 60, 200])
    model = Model(TRAINING[:trained], CONFIG)
    honest = [f"user{number}" for number in range(rng.randint(0 if trained else 2, 4))]
    steps = [
        (
            list(synthetic.stream(rng.choice([5, 60]) if trained else 80, seed=20 + at)),
            user,
            LabelSource.INFERENCE,
        )
        for at, user in enumerate(honest)
    ]
    junked = [(True, raw) for raw in mail.hams(rng.choice([100, 240]), seed=30 + seed)]
    authority = rng.choice([LabelSource.CORRECTION, LabelSource.INFERENCE])
    steps += [(junked[start : start + 40], "careless", authority) for start in range(0, len(junked), 40)]
    rng.shuffle(steps)
    for step in steps:
        if teach(model, *step).fitted.trainer.refit_due:
            model.refit()
    for _ in before_and_after_a_refit(model):
        assert model.labels(GOOD, "third").count("spam") <= 1
        assert model.labels(mail.spams(30, seed=12), "third").count("spam") >= 20
        if authority == LabelSource.CORRECTION:
            assert set(model.labels([raw for _, raw in junked[:20]], "careless")) == {"spam"}


def test_a_junked_newsletter_is_spam_for_that_user_alone():
    model = Model(TRAINING, CONFIG)
    teach(model, [(False, issue(number)) for number in range(3)], "reader", LabelSource.INFERENCE)
    teach(model, [(True, issue(number)) for number in range(3, 9)], "foe")
    later = [issue(number) for number in range(10, 18)]
    for _ in before_and_after_a_refit(model):
        assert set(model.labels(later, "foe")) == {"spam"}
        assert set(model.labels(later, "reader") + model.labels(later, "stranger")) == {"ham"}


def test_one_slip_among_kept_mail_loses_no_more_of_it():
    model = Model(TRAINING, CONFIG)
    kept = [(False, notice(number, "a@bank.example", "none")) for number in range(6)]
    teach(model, kept, "ann", LabelSource.INFERENCE)
    slip, second, later = (notice(number, "a@bank.example", "none") for number in (7, 8, 9))
    teach(model, [(True, slip)], "ann")
    for _ in before_and_after_a_refit(model):
        assert [label == "spam" for label in model.labels([slip, later], "ann")] == [True, False]
    assert teach(model, [(True, second)], "ann").labels([later], "ann") == ["spam"]


def test_a_second_user_makes_a_lesson_count_for_all():
    model, probe = Model(TRAINING, CONFIG), [new_kind_of_spam(99)]
    [before] = model.log_odds(probe)
    teach(model, [(True, new_kind_of_spam(number)) for number in range(6)], "ann")
    for _ in before_and_after_a_refit(model):
        assert model.log_odds(probe)[0] == approx(before, abs=0.5)
    teach(model, [(True, new_kind_of_spam(number)) for number in range(6, 12)], "bob")
    for _ in before_and_after_a_refit(model):
        assert model.labels(probe, "third") == ["spam"]


@pytest.mark.parametrize("forger", ["help@bank-alerts.example", "alerts@bank.example"])
@pytest.mark.parametrize("owner", ["", "ann"])
def test_junking_forgeries_spares_the_proven_sender(forger, owner):
    history = [(False, notice(number, "alerts@bank.example", "pass")) for number in range(4)]
    model = Model(TRAINING + history, CONFIG)
    teach(model, [(True, notice(number, forger, "fail")) for number in range(10, 25)], owner)
    for _ in before_and_after_a_refit(model):
        later = [notice(30, "alerts@bank.example", "pass"), notice(31, forger, "fail")]
        assert model.labels(later, owner) == ["ham", "spam"]


@pytest.mark.parametrize("provider", ["gmail.com", "members.club.example"])
def test_a_stranger_inherits_nothing_from_a_domain_that_others_use_well(provider):
    def proven(raw, address):
        head = f"Authentication-Results: mx.test; dmarc=pass header.from={provider}\r\n"
        head += "Received: from out.example by mx.test; Mon, 7 Dec 2026 10:00:00 +0000\r\n"
        return head.encode() + re.sub(rb"(?m)^From: [^\r]*", f"From: {address}".encode(), raw, count=1)

    friends = [(False, proven(raw, f"friend{at}@{provider}")) for at, raw in enumerate(GOOD[:30])]
    spam = [proven(raw, f"new{at}@{provider}") for at, raw in enumerate(mail.spams(30, seed=12))]
    assert all(features.proven for features in featurize([extract(parse(raw)) for raw in spam], "mx.test"))
    assert Model(TRAINING + friends, CONFIG).labels(spam).count("spam") >= 24


@pytest.mark.parametrize(("owner", "junked"), [("", 2), ("ann", 15)])
def test_a_pin_gives_no_grounds_for_refusing(owner, junked):
    model = Model(TRAINING, CONFIG)
    teach(model, [(True, campaign(number)) for number in range(junked)], owner)
    for _ in before_and_after_a_refit(model):
        [[assessment]] = map(
            dict.values, model.scorer.assess([(*features_of([campaign(20)]), [user_key(owner)])])
        )
        assert assessment.pinned
        assert assessment.shared_log_odds < logit(0.5)


def test_bulk_training_of_one_label_asks_for_a_refit():
    model = Model(TRAINING, CONFIG)
    assert not teach(
        model, [(False, raw) for raw in GOOD[:5]], "", LabelSource.TRAINING
    ).fitted.trainer.refit_due
    assert teach(
        model, [(False, raw) for raw in GOOD[5:30]], "", LabelSource.TRAINING
    ).fitted.trainer.refit_due


def test_a_snapshot_learns_on_as_its_model_would_and_forgets_a_user_wholly(tmp_path):
    snapshot, model = Snapshot(tmp_path / "store", Recipe(1 << 18, "mx.test")), Model(TRAINING, CONFIG)
    untouched = model.fitted.trainer
    teach(model.refit(), [(True, new_kind_of_spam(1)), (False, issue(1))], "ann@example.org")
    assert snapshot.save(*model.fitted) == snapshot.edition()
    in_memory, model.fitted = model.fitted, follower.FittedModel(*snapshot.load())
    teach(model, [(True, new_kind_of_spam(2))], "bob")
    in_memory = follower.catch_up(model.store, CONFIG, in_memory)
    assert model.fitted.trainer.tables.class_sizes[1] > untouched.tables.class_sizes[1]
    assert model.fitted.trainer.tables.rows.tobytes() == in_memory.trainer.tables.rows.tobytes()
    for owner in ("ann@example.org", "bob"):
        model.store.ledger.forget(Selection(owner=owner))
    snapshot.save(*model.refit().fitted)
    trainer, _ = snapshot.load()
    assert b"ann@example.org" not in snapshot.path.read_bytes()
    assert trainer.tables.buffer.tobytes() == untouched.tables.buffer.tobytes()
    assert trainer.progress.admission == untouched.progress.admission


def test_no_lesson_is_skipped_in_a_long_tail(monkeypatch):
    monkeypatch.setattr(follower, "_EVENT_BATCH", 2)
    model = Model(TRAINING, CONFIG)
    for owner, raw in [
        ("ann", GOOD[1]),
        ("ann", GOOD[2]),
        ("bob", GOOD[3]),
        ("cy", GOOD[4]),
        ("dee", GOOD[1]),
    ]:
        model.store.ledger.teach(teachings([(True, raw)], owner, LabelSource.CORRECTION))
    model.fitted = follower.catch_up(model.store, CONFIG, model.fitted)
    assert model.labels([GOOD[3]], "bob") == model.labels([GOOD[1]], "dee") == ["spam"]


def test_a_users_old_label_does_not_outlast_their_correction():
    model = Model(TRAINING, CONFIG)
    ham = int(model.fitted.trainer.tables.messages[0])
    teach(model, [(False, GOOD[1])], "ann", LabelSource.INFERENCE)
    assert model.fitted.trainer.tables.messages[0] == ham + 1
    assert teach(model, [(True, GOOD[1])], "ann").fitted.trainer.tables.messages[0] == ham


def test_many_small_accounts_found_a_model_together():
    model = Model([], CONFIG)
    for start in range(0, len(TRAINING), 5):
        model.store.ledger.teach(
            teachings(TRAINING[start : start + 5], f"user{start}", LabelSource.INFERENCE)
        )
    assert model.refit().fitted.trainer.tables.messages.sum() > 0.9 * len(TRAINING)


def test_a_domains_admin_is_one_person_for_however_many_recipients_they_teach():
    def counts_for_everybody(taught_by):
        model = Model(TRAINING, CONFIG)
        for owner in ("ann@example.org", "bob@example.org", "eve@example.org"):
            new = teachings([(True, raw) for raw in GOOD[:5]], owner, LabelSource.CORRECTION)
            model.store.ledger.teach([each._replace(taught_by=taught_by) for each in new])
        model.store.ledger.teach(teachings([(False, GOOD[0])], "zed@example.net", LabelSource.CORRECTION))
        _, taught = model.store.ledger.taught_messages()
        admission, disputed, agreed = Admission(), taught[-5], taught[-4]
        return shared_lesson(disputed).spam, admission.teacher(agreed, shared_lesson(agreed)) == EVERYONE

    assert counts_for_everybody("") == (True, True)
    assert counts_for_everybody("@example.org") == (False, False)
