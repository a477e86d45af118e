"""What may move unread mail, and what may not. The real model learns and scores here."""

import math
import random

import numpy as np
import pytest

from benchmarks.featurized import CONFIG, featurized, public
from benchmarks.sweeper import Event, Sweeper, UnguardedSweeper
from benchmarks.taught import TaughtModel, by_label, taught_by
from spamd.model.lessons import OPERATOR, LabelSource, Lesson
from spamd.model.odds import logit
from spamd.model.scoring import Assessment
from spamd.policy import overrides
from spamd.policy.decision import Action, Facts, decide
from spamd.policy.second_look import Place, Report, Reports, UnreadCopy, latest_reports, reconsider
from tests.support import mail

ANN, BOB, READER = "ann@example.org", "bob@example.org", "reader@example.org"
INFERENCE, _, CORRECTION, AUTOLEARN = LabelSource
ARRIVED, BEFORE, SINCE = 100, 50, 150
UNREAD_SPAM = 100


def features(text, sender):
    [example] = featurized([(False, mail.message(text, "News", sender))])
    return example.features


def words(stem):
    return " ".join(f"{stem}{number}" for number in range(40))


MESSAGE = features(words("kite"), "news@kites.example")
NEAR_COPY = features(words("kite") + " again", "other@elsewhere.example")
SAME_SENDER = features(words("reel"), "news@kites.example")
UNRELATED = features(words("sail"), "crew@boats.example")


def report(owner, spam, message=NEAR_COPY, time=SINCE, source=CORRECTION, taught_by=""):
    return Report.of(Event(object(), spam, owner, source, time, taught_by), message)


def kept(owner, message=SAME_SENDER, time=SINCE):
    return report(owner, False, message, time, INFERENCE)


def reason(place, probability, reports=(), *, pinned=None, action=Action.DELIVER, drifted=0.7, **fields):
    """Return why the reader's copy of MESSAGE moves, or None.

    It scores `probability` while any report of a near copy is left in, and otherwise `drifted`.
    """

    def score_without(left_out):
        agreeing = [each for each in reports if each.spam == left_out.spam and each.time >= ARRIVED]
        near_copies = {each.message for each in agreeing if each.keys is NEAR_COPY.keys}
        left_in = len(near_copies) - np.median(left_out.counts)
        return logit(probability if left_in > 0 else drifted)

    copy = UnreadCopy(place, [READER], MESSAGE, score_without, (), ARRIVED, 0.7, None)._replace(**fields)
    assessment = Assessment(logit(probability), logit(probability), trained=True, pinned=pinned)
    decision = decide(assessment, Facts(), CONFIG)._replace(action=action)
    move = reconsider(copy, decision, CONFIG.thresholds, Reports(reports))
    assert move is None or move.to is (Place.JUNK if place is Place.INBOX else Place.INBOX)
    return move and move.reason


@pytest.mark.parametrize(("place", "spam"), [(Place.INBOX, True), (Place.JUNK, False), (Place.HOLD, False)])
def test_a_move_takes_two_people_or_the_operator_or_the_recipient(place, spam):
    def after(*reports):
        return reason(place, 0.99 if spam else 0.01, reports)

    label = "spam" if spam else "good"
    marked = f"marked similar mail as {label}"
    assert after(report(ANN, spam), report(BOB, spam)) == f"similar mail has since been learned as {label}"
    assert after(report(ANN, spam, time=BEFORE), report(BOB, spam)) is None
    assert after(report(OPERATOR, spam)) == f"the operator {marked}"
    assert after(report(READER, spam)) == f"its recipient {marked}"
    assert after(report(READER, spam, taught_by="@example.org")) == f"its domain's admin {marked}"
    assert after(*(report(each, spam, taught_by="@example.org") for each in (ANN, BOB))) is None
    assert after() is None
    assert after(*[report(ANN, spam)] * 50) is None
    assert after(report(ANN, spam), report(BOB, not spam)) is None
    assert after(report(ANN, spam), report(OPERATOR, spam, UNRELATED)) is None
    assert after(report(ANN, spam), kept(BOB)) is None


def test_a_copy_left_in_junk_does_not_second_the_user_who_marked_that_message():
    marked = report(ANN, True)
    left_in_junk = report(BOB, True, source=AUTOLEARN)._replace(message=marked.message)

    def after(*reports):
        return reason(Place.INBOX, 0.99, reports)

    assert after(marked, left_in_junk) is None
    assert after(marked, left_in_junk._replace(is_deliberate=True))


def test_the_reason_says_marked_only_if_the_marked_mail_is_similar():
    reports = [report(READER, True, source=AUTOLEARN), report(READER, True, UNRELATED)]
    assert reason(Place.INBOX, 0.99, reports) == "similar mail has since been learned as spam"


def test_many_voters_cost_few_scorings_and_none_of_them_alone_moves_mail():
    crowd = [report(f"user{number}@example.org", True, UNRELATED) for number in range(500)]
    assert reason(Place.INBOX, 0.99, [*crowd, report(ANN, True)]) is None
    assert reason(Place.INBOX, 0.99, [*crowd, report(ANN, True), report(BOB, True)])
    scorings = []

    def score_without(left_out):
        scorings.append(left_out)
        return 0.0 if len(left_out.teachers) == len(crowd) else 9.0

    assert reason(Place.INBOX, 0.99, crowd, score_without=score_without)
    assert len(scorings) < 50


def test_drift_is_put_down_to_each_user_by_their_number_of_lessons():
    def after(place, spam, probability, drifted, lessons_of_ann):
        reports = [report(ANN, spam), report(BOB, spam), *[kept(ANN, UNRELATED)] * lessons_of_ann]
        return reason(place, probability, reports, drifted=drifted)

    assert after(Place.INBOX, True, 0.995, drifted=0.99, lessons_of_ann=0)
    assert after(Place.INBOX, True, 0.995, drifted=0.99, lessons_of_ann=50) is None
    assert after(Place.JUNK, False, 0.01, drifted=0.02, lessons_of_ann=0) is None


def test_only_a_clear_score_moves_mail():
    junked, rescued = [report(OPERATOR, True)], [report(OPERATOR, False)]
    assert reason(Place.INBOX, 0.91, junked) is None
    assert reason(Place.JUNK, 0.6, rescued) is None
    assert reason(Place.HOLD, 0.01, rescued, action=Action.HOLD) is None


def test_mail_that_the_recipient_keeps_vouches_for_its_sender_and_not_for_a_forgery():
    assert reason(Place.JUNK, 0.01, [kept(READER)]) == "its recipient reads and keeps this sender's mail"
    assert reason(Place.JUNK, 0.01, [kept(ANN), kept(BOB), kept(READER, UNRELATED)]) is None
    assert reason(Place.JUNK, 0.01, [kept(READER, time=BEFORE)]) is None
    assert reason(Place.JUNK, 0.01, [kept(READER), report(ANN, False)]) is None
    assert reason(Place.JUNK, 0.01, [kept(READER), report(ANN, False)], drifted=0.01)
    assert reason(Place.JUNK, 0.01, [kept(READER, SAME_SENDER._replace(proven=7))]) is None
    assert reason(Place.JUNK, 0.01, [kept(READER)], features=MESSAGE._replace(signs=("dmarc-fail",))) is None


def test_a_score_that_has_its_own_lesson_in_it_moves_nothing():
    def with_lesson(owner, spam, source, **options):
        lessons = [Lesson(owner, spam, source, 1)]
        return reason(Place.JUNK, 0.01, [report(OPERATOR, False)], lessons=lessons, **options)

    assert with_lesson(ANN, False, CORRECTION)
    assert with_lesson(READER, True, AUTOLEARN) is None
    assert with_lesson(ANN, True, AUTOLEARN) is None
    assert with_lesson(READER, True, AUTOLEARN, pinned=False) == overrides.cause(overrides.PIN)
    assert with_lesson(READER, False, CORRECTION, pinned=False) is None


def test_mail_comes_back_when_its_rule_is_gone_if_nothing_else_had_condemned_it():
    def placed_by(name, probability):
        return reason(Place.JUNK, 0.01, arrival_reason=name, arrival_probability=probability)

    assert placed_by("block rule 3", 0.02) == "it no longer comes under block rule 3"
    assert placed_by("block rule 3", 0.95) is None
    assert placed_by(overrides.PIN, 0.02) is None


def test_a_report_that_was_taken_back_is_none_and_nobody_crowds_out_another():
    rescue, junking = Event(b"x", False, ANN, CORRECTION, 2), Event(b"x", True, ANN, CORRECTION, 1)
    flood = [Event(b"%d" % number, True, BOB, CORRECTION, 3) for number in range(600)]
    assert latest_reports([*flood, rescue, junking]) == [*flood[:500], rescue]


class Office:
    """The reader has unread copies of these examples, and no limit stops a sweep."""

    def __init__(self, training, unread):
        self._model = TaughtModel(taught_by(OPERATOR, training))
        self._features = {example.identity: example.features for example in public("spamassassin")}
        self._sweepers = [kind(self._model.model, self._features.get) for kind in (Sweeper, UnguardedSweeper)]
        for sweeper in self._sweepers:
            sweeper._moves_allowed = lambda now: math.inf
            sweeper.deliver(unread, READER, ARRIVED)

    def moves_after(self, lessons):
        """Return how many copies move, and how many would without the guard."""
        self._model.teach(lessons)
        for sweeper in self._sweepers:
            sweeper.hear([teaching for teaching, _ in lessons], SINCE)
        return [len(sweeper.sweep(SINCE, lambda key: True)) for sweeper in self._sweepers]


def shuffled_mail():
    examples = public("spamassassin")
    return by_label(random.Random(22).sample(examples, len(examples)))


@pytest.mark.parametrize(("hams", "spams"), [(150, 5), (60, 30), (600, 250)])
def test_a_user_who_junks_everything_moves_nothing_until_a_second_agrees(hams, spams):
    ham, spam = shuffled_mail()
    unread = ham[-40:] + spam[-UNREAD_SPAM:]
    office = Office(ham[:hams] + spam[:spams], unread)
    moved, unguarded = office.moves_after(taught_by(ANN, unread, CORRECTION, spam=True))
    assert moved == 0 < unguarded
    moved, _ = office.moves_after(taught_by(BOB, spam[-UNREAD_SPAM:], CORRECTION))
    assert moved > 0


def test_a_crowd_that_rescues_good_mail_does_not_second_a_user_who_rescues_spam():
    ham, spam = shuffled_mail()
    unread = spam[-UNREAD_SPAM:]
    office = Office(ham[:150] + spam[:60], unread)
    crowd = [taught_by(f"user{at}@example.org", [ham[-at]], CORRECTION)[0] for at in range(1, 71)]
    moved, unguarded = office.moves_after(crowd + taught_by(ANN, unread, CORRECTION, spam=False))
    assert moved == 0 < unguarded


def test_reports_of_other_mail_do_not_second_a_user_who_rescues_spam():
    ham, spam = shuffled_mail()
    unread = spam[-UNREAD_SPAM:]
    office = Office(ham[:150] + spam[:60], unread)
    honest, hostile = taught_by(BOB, ham[-30:], CORRECTION), taught_by(ANN, unread, CORRECTION, spam=False)
    moved, unguarded = office.moves_after(honest + hostile)
    assert moved == 0 < unguarded


@pytest.mark.parametrize(("hams", "spams"), [(60, 30), (600, 250)])
@pytest.mark.parametrize("source", [CORRECTION, INFERENCE])
def test_a_user_who_rescues_or_keeps_spam_brings_none_to_another(hams, spams, source):
    ham, spam = shuffled_mail()
    office = Office(ham[:hams] + spam[:spams], spam[-UNREAD_SPAM:])
    moved, unguarded = office.moves_after(taught_by(ANN, spam[-UNREAD_SPAM:], source, spam=False))
    assert moved == 0 < unguarded
