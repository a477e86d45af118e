"""The figures of `make accuracy` hold, with room for noise. Public mail is read once and then cached."""

import pytest

from benchmarks import accuracy


@pytest.mark.parametrize(("stream", "draw"), [("spamassassin", 0), ("enron1", 1)])
def test_good_mail_is_kept_from_the_first_message(stream, draw):
    figures = accuracy.lived(stream, draw)
    assert figures["good mail lost"] < 0.55
    assert figures["spam missed, settled"] < 16
    assert figures["1-ROCA, settled"] < 0.35
    assert figures["calibration error"] < 2


def test_a_narrow_training_does_not_condemn_ordinary_mail():
    figures = accuracy.unfamiliar("list", draw=0)
    assert figures["good mail lost"] < 3
    assert figures["phish-a: spam caught"] > 62


def test_disguised_public_spam_is_still_caught():
    escaped = accuracy.disguises("enron4", draw=0)
    assert {disguise: share for disguise, share in escaped.items() if share > 10} == {}
