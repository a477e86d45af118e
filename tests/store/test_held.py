"""Held mail in the store, on both databases."""

import math
import random

import pytest

from spamd.admin import access, lessons
from spamd.config import Config
from spamd.errors import StoreError
from tests.support import mail
from tests.support.passing import hold

pytest_plugins = ["tests.support.stores"]


def test_held_mail_goes_when_it_expires_and_never_to_make_room(store):
    large = random.Random(0).randbytes(200_000)
    due, kept = hold(store, keep=-1), hold(store, large)
    assert hold(store, max_size=store.held.size() + len(mail.SPAM) - 1) is None
    store.sweep(Config(journal=None), seconds=math.inf)
    assert (store.held.get(due.id), store.held.count(), store.held.size()) == (None, 1, len(large))
    assert b"".join(store.held.chunks(store.held.get(kept.id))) == large
    assert access.get_entry(store, Config(), kept.id).outcomes == kept.outcomes


@pytest.mark.parametrize(
    ("teachers", "is_confirmed"),
    [(["eve"], False), (["ann"], False), (["ann", "bob"], True), ([""], True)],
)
def test_only_the_operator_or_all_its_recipients_confirm_held_spam(store, teachers, is_confirmed):
    held = hold(store, to=["ann@example.org", "bob@example.org"])
    owners = [name and f"{name}@example.org" for name in teachers]
    store.ledger.teach(lessons.corrections(held, owners, spam=True, reason="junked"))
    assert store.held.confirmed_ids() == [held.id] * is_confirmed


def test_held_mail_that_goes_while_it_is_read_is_not_cut_short(store):
    held = hold(store, bytes(100_000))
    chunks = store.held.chunks(store.held.get(held.id))
    next(chunks)
    store.held.drop_recipients(held.id, [0])
    with pytest.raises(StoreError, match="while it was being read"):
        next(chunks)
