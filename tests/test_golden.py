import json

from pytest import approx

from tests import golden

PINNED = json.loads(golden.PINNED.read_text())


def test_features_are_as_pinned():
    assert golden.features() == {name: vector["features"] for name, vector in PINNED.items()}


def test_scores_are_as_pinned():
    expected = {name: approx(vector["log_odds"], abs=0.002) for name, vector in PINNED.items()}
    assert golden.scores() == expected
