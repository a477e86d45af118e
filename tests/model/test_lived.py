"""Wrong labels, signs and unfamiliar mail."""

import json
import random

import numpy as np
import pytest
from pytest import approx

from corpora import synthetic
from spamd.admin.doubts import doubtful_labels
from spamd.config import Config
from spamd.config.settings import Model as ModelSettings
from spamd.evaluation import measures
from spamd.evaluation.replay import Feedback, Scores
from spamd.evidence import signs
from spamd.model import calibration
from spamd.model.lessons import EVERYONE, LabelSource
from spamd.model.odds import logit
from spamd.model.scoring import SIGN
from spamd.store.store import open_store
from spamd.training.follower import after_teaching
from tests.support import mail
from tests.support.models import Model, features_of, prepared, teachings

SMALL = Config(model=ModelSettings(slots=1 << 18))
NOISY_LISTS = [f"listed:noisy{number}.example" for number in range(8)]
STREAM = list(synthetic.stream(400, noise=0.05))


def with_wire_signs(names_for):
    model = Model(STREAM, SMALL)
    model.store.wire_signs.add(
        (item.identity, names) for item in prepared(STREAM) if (names := names_for(item)) is not None
    )
    return model.refit().scorer


def breakdown(scorer, features):
    [by_user] = scorer.assess([(features, [EVERYONE])], broken_down=True)
    return by_user[EVERYONE].breakdown


def share_of(scorer, name):
    [features] = features_of([mail.HAM])
    return breakdown(scorer, features._replace(signs=(name,))).shares[SIGN + name]


def test_wrong_labels_are_seen_through_and_listed(tmp_path):
    config = Config(store=str(tmp_path / "store"), model=SMALL.model)
    wrong = set(random.Random(0).sample(range(len(STREAM)), 24))
    lessons = [(spam != (index in wrong), raw) for index, (spam, raw) in enumerate(STREAM)]
    model = Model(lessons, config)
    lost, missed = model.mistakes(list(synthetic.stream(200, seed=9, noise=0.05)))
    assert lost == 0
    assert missed <= 12
    after_teaching(model.store, config)
    doubts = doubtful_labels(model.store, config, most=10)
    assert doubts.share == approx(0.06, abs=0.015)
    assert {doubt.lesson.identity for doubt in doubts.likeliest} <= {
        item.identity for item in prepared(lessons[at] for at in wrong)
    }


@pytest.mark.parametrize(("wrong_on", "ham", "spam"), [("any", 0.2, 0.2), ("spam", 0, 0.2), ("ham", 0.2, 0)])
def test_labels_go_wrong_as_asked(wrong_on, ham, spam):
    items, feedback = prepared(STREAM), Feedback(wrong_labels=0.2, wrong_on=wrong_on)
    [features] = features_of([mail.HAM])
    for label, share in ((False, ham), (True, spam)):
        flipped = [feedback.label(item, features) != label for item in items if item.spam == label]
        assert np.mean(flipped) == approx(share, rel=0.4)


def test_a_sign_starts_at_its_prior_and_fades_where_it_misleads():
    scorer = with_wire_signs(lambda item: None if item.spam or item.identity[0] % 2 else NOISY_LISTS)
    unseen = share_of(with_wire_signs(lambda item: None), NOISY_LISTS[0])
    assert unseen == approx(signs.prior(NOISY_LISTS[0]), rel=0.3)
    assert share_of(scorer, NOISY_LISTS[0]) < min(0.8 * unseen, share_of(scorer, "listed:o.example"))


def test_having_been_checked_is_no_sign_of_the_class_that_came_live():
    scorer = with_wire_signs(lambda item: ["spf-pass"] if item.spam else None)
    assert abs(share_of(scorer, "spf-pass")) < 0.3


def test_no_two_declared_signs_share_a_weight():
    assert len({calibration.sign_slots((name,)) for name in signs.SIGNS}) == len(signs.SIGNS)


def test_signs_alone_give_no_grounds_for_refusing():
    [features] = features_of([mail.HAM])
    damning = features._replace(signs=tuple(f"listed:{number}.example" for number in range(15)))
    [by_user] = Model(STREAM, SMALL).scorer.assess([(damning, [EVERYONE])])
    assert by_user[EVERYONE].log_odds > logit(0.999)
    assert by_user[EVERYONE].shared_log_odds < 0


@pytest.mark.parametrize("spam_in_it", [0, 15])
def test_a_script_that_no_good_mail_had_is_unsure_at_worst(spam_in_it):
    def written(like, text):
        head = like.partition(b"\r\nContent-Type")[0].partition(b"\r\n\r\n")[0]
        return head + b"\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n" + text.encode() * 3

    offer = "今だけの特別なご案内です。会員の登録は無料ですので、午後三時までに必ず確認してください。"
    lessons = [(True, written(raw, offer)) for raw in mail.spams(spam_in_it, seed=8)]
    note = written(
        mail.HAM if spam_in_it else mail.SPAM, "会議のご案内です。資料は午後三時までに必ず確認してください。"
    )
    model = Model(STREAM + lessons, SMALL)
    verdict, shares, _ = model.explain(note)
    assert verdict.label != "spam"
    assert shares["unfamiliar mail"] < 0
    assert verdict.log_odds == approx(model.log_odds([note])[0])
    # The limit's share offsets what the words were given, and so is large only where they were.
    assert (verdict.log_odds - shares["unfamiliar mail"] > logit(0.99)) == bool(spam_in_it)


@pytest.mark.parametrize("added", [b"quorum ZX81 plinth wombat", b"xq7 zzkj wvvp 9f3a1c " * 3])
def test_new_words_do_not_excuse_known_spam(added):
    disguised = mail.SPAM.replace(b"Subject: ", b"Subject: " + added + b" ", 1)
    assert Model(STREAM[:100], SMALL).labels([disguised]) == ["spam"]


@pytest.mark.parametrize("wrong", [0, 0.04])
def test_tune_is_not_misled_by_wrong_labels(wrong):
    rng = np.random.default_rng(0)
    spam = rng.random(20_000) < 0.4
    log_odds = rng.normal(np.where(spam, 8, -8), 4) + logit(0.4)  # these are the true log-odds
    scores = Scores("", spam ^ (rng.random(len(spam)) < wrong), log_odds, np.full(len(spam), "ham"))
    cost = measures.operating_point(
        spam, log_odds, measures.threshold_for(*measures.tuning_data(scores), 0.005)
    )
    assert cost.ham_lost / cost.ham == approx(0.005, rel=0.3)


def test_evaluate_opens_with_its_mistakes_and_checks_its_index(site):
    for number, (_, raw) in enumerate(STREAM[:60]):
        (site.path / str(number)).write_bytes(raw)
    index = site.path / "index"
    lines = "".join(f"{'spam' if spam else 'ham'} {number}\n" for number, (spam, _) in enumerate(STREAM[:60]))
    index.write_text(lines)
    ham = sum(not spam for spam, _ in STREAM[:60])
    assert site.output("evaluate", "--index", index).startswith(f"Of {ham} good messages, spamd would have")
    result = json.loads(site.output("evaluate", "--index", index, "--wrong-labels", "90%", "--json"))
    assert result["ham"] == ham
    assert result["one_minus_roca_percent"] > 50
    (site.path / "picture").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    index.write_text(lines + "ham picture\n")
    assert "index:61: " in site.error("evaluate", "--index", index)


def test_tune_writes_a_domains_thresholds_only_on_enough_ham(site):
    site.train(*([raw for spam, raw in STREAM[:200] if spam == label] for label in (False, True)))
    before = site.file.read_text()
    assert "Nothing was written" in site.output("tune", "--write")
    assert "no user at example.net" in site.error("tune", "--domain", "example.net")
    assert site.file.read_text() == before
    with open_store(site.config) as store:
        store.ledger.teach(teachings(STREAM[200:], "ann@example.net", LabelSource.INFERENCE))
    site.output("tune", "--domain", "Example.NET", "--max-false-positives", "5%", "--write")
    assert site.config.thresholds_for("example.net").spam < site.config.thresholds.spam == 0.9


def test_good_mail_that_resembles_spam_is_believed_in_the_end():
    head, _, body = mail.SPAM.partition(b"\r\n\r\n")
    twins = [head + b"\r\n\r\nHarbour kayak club order %d. " % number + body for number in range(12)]
    model = Model(STREAM, SMALL).correct([(False, raw) for raw in twins], authority=LabelSource.TRAINING)
    believed = [counted.is_believed for counted in model.fitted.trainer.counted.values()][-len(twins) :]
    assert not believed[0]
    assert all(believed[6:])
