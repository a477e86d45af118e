"""Features and scores that must not change by accident. `make golden` pins them anew."""

import hashlib
import tempfile
from pathlib import Path

from spamd import Filter
from spamd.evidence.fields import Field
from tests.golden.messages import LESSONS, MESSAGES
from tests.support.models import features_of
from tests.support.site import Site

PINNED = Path(__file__).with_name("vectors.json")
KINDS = ("calibrated", "multinomial", "bernoulli")


def features():
    """For each message and field, how many keys there are and a digest of them."""
    found = features_of(MESSAGES.values())
    return {
        name: " ".join(_digest(own.field(field)) for field in Field)
        for name, own in zip(MESSAGES, found, strict=True)
    }


def scores():
    """Each message's log-odds under each model kind, after `spamd train`."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, authserv_id="mx.example.org")
        site.train(*([raw for spam, raw in LESSONS if spam == label] for label in (False, True)))
        filters = [Filter(site.configure(model={"kind": kind}).file) for kind in KINDS]
        return {
            name: [round(each.classify(raw).log_odds, 4) for each in filters]
            for name, raw in MESSAGES.items()
        }


def _digest(keys):
    return f"{len(keys)}:{hashlib.sha256(keys.tobytes()).hexdigest()[:6]}"
