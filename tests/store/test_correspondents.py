"""Correspondents' keys in the store, on both databases."""

import math

from spamd.config import Config
from spamd.store import correspondents
from spamd.store.correspondents import Cursor, Key

pytest_plugins = ["tests.support.stores"]


def test_correspondents_are_followed_and_bounded_for_each_user(store, monkeypatch):
    monkeypatch.setattr(correspondents, "MOST_PER_OWNER", 2)
    store.correspondents.add([Key("bob", 2**64 - 1, 1.0), Key("ann", 1, 2.0), Key("ann", 2, 3.0)])
    first = store.correspondents.since(Cursor())
    assert first.keys == [2**64 - 1, 1, 2]
    store.correspondents.add([Key("ann", 3, 4.0), Key("ann", 1, 5.0), Key("ann", 2, 0.0)])
    second = store.correspondents.since(first.cursor)
    assert (second.anew, second.keys) == (False, [3, 1])
    store.sweep(Config(), seconds=math.inf)
    third = store.correspondents.since(second.cursor)
    assert (third.anew, third.keys) == (True, [2**64 - 1, 3, 1])
