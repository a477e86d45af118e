"""`spamd classify` and `explain` as a user runs them, and the library's agreement with them."""

import json
import re
import subprocess

import pytest

import spamd
from corpora import synthetic
from tests.support import mail
from tests.support.mail import HAM, SPAM
from tests.support.site import COMMAND


def test_classify_keeps_order_across_cores(trained):
    stream = list(synthetic.stream(1500, seed=3))
    lines = [
        line.split()
        for line in trained.output("classify", trained.mbox(raw for _, raw in stream)).splitlines()
    ]
    assert [float(probability) > 0.5 for _, probability, _ in lines] == [spam for spam, _ in stream]


@pytest.mark.parametrize("arguments", [["classify", "-"], ["filter"]])
def test_judging_one_message_imports_nothing_that_it_can_do_without(trained, arguments):
    environment = trained.environment | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [*COMMAND, *arguments], input=SPAM, env=environment, capture_output=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "spamd.pipeline.scan" in imported
    assert not imported & {
        *("spamd.admin", "spamd.daemon", "spamd.delivery", "spamd.mailboxes.sync", "spamd.protocols"),
        *("bs4", "cryptography", "dns", "jinja2", "multiprocessing", "psycopg", "rich", "ruamel.yaml"),
    }


def test_switching_kind_needs_no_retraining(trained):
    [snapshot] = trained.store.parent.glob("*.model-*")
    written, scores = snapshot.stat().st_mtime_ns, set()
    for kind in ("calibrated", "multinomial", "bernoulli"):
        results = trained.configure(model={"kind": kind}).classify([HAM, SPAM])
        assert [result["verdict"] for result in results] == ["ham", "spam"]
        scores.add(results[0]["log_odds"])
    assert (len(scores), snapshot.stat().st_mtime_ns) == (3, written)


def test_explain(trained):
    shown = trained.output("explain", "-", stdin=mail.message("ＰＲＩＺＥ for your bank details"))
    assert re.search(r"(?m)^word pairs +\+\d", shown)
    assert re.search(r"(?m)^ｐｒｉｚｅ +words +\+\d\.\d\d +0 +[1-9]\d*$", shown)
    explained = json.loads(trained.output("explain", "--json", "-", stdin=HAM))
    assert explained["log_odds"] == pytest.approx(trained.classify([HAM])[0]["log_odds"])
    assert explained["log_odds"] < explained["shares"]["words"] < 0


def test_the_library(trained):
    spam_filter, letter = spamd.Filter(trained.file), mail.newsletter(1)
    before = spam_filter.classify(letter)
    assert (before.label, before.probability) == ("spam", trained.classify([letter])[0]["probability"])
    assert [spam_filter.learn(letter, "ham", user="ann") for _ in range(2)] == [True, False]
    assert spam_filter.explain(letter, user="ann").verdict.label == "ham"
    assert spam_filter.forget(letter)
    assert spam_filter.classify(letter, user="ann") == before
    assert spam_filter.classify(bytearray(letter), user="ann") == before
    with pytest.raises(TypeError):
        spam_filter.classify(letter.decode())
    with pytest.raises(spamd.SpamdError):
        spamd.Filter(trained.path / "absent.yaml")
