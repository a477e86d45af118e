"""What each action in a mailbox means."""

import pytest

from spamd.mailboxes.folders import FolderRole
from spamd.mailboxes.moves import Observation, interpret
from spamd.training.teaching import label_source_of

INBOX, JUNK = FolderRole.ORDINARY, FolderRole.JUNK
WAIT = "wait"


def seen(role, flags="", **details):
    return Observation(role, flags, **details)


def again(role, before, now, **details):
    return Observation(role, now, earlier_flags=before, arrived=False, **details)


STORIES = {
    "moved into Junk": ([seen(INBOX), seen(JUNK)], [None, "spam correction"]),
    "found in Junk although we passed it": ([seen(JUNK, flagged=False)], ["spam correction"]),
    "rescued, and junked again": (
        [seen(JUNK, flagged=True), seen(INBOX, flagged=True), seen(JUNK, flagged=True)],
        [WAIT, "ham correction", "spam correction"],
    ),
    "rescued from our own Maildir before we looked": (
        [seen(INBOX, flagged=True, filed_by_us=True)],
        ["ham correction"],
    ),
    "flagged, where nothing files spam": ([seen(INBOX, flagged=True)], [None]),
    "unread mail never counts": ([seen(INBOX, waited=True)], [None]),
    "read mail counts after the grace period, once": (
        [seen(INBOX, "R"), again(INBOX, "R", "R", waited=True), seen(INBOX, "R", waited=True)],
        [WAIT, "ham inference", None],
    ),
    "flagged and left in Junk": (
        [seen(JUNK, flagged=True), again(JUNK, "", "", flagged=True, waited=True)],
        [WAIT, "spam autolearn"],
    ),
    "junked by a second look, left there, and then rescued": (
        [
            seen(INBOX),
            seen(JUNK, flagged=True, moved_by_us=True, junked_by_second_look=True, waited=True),
            again(JUNK, "", "R", flagged=True, junked_by_second_look=True, waited=True),
            seen(INBOX, "R", flagged=True, junked_by_second_look=True),
        ],
        [None, None, None, "ham correction"],
    ),
    "another filter's Junk": ([seen(JUNK)], ["spam inference"]),
    "a move reverses an inference": (
        [seen(INBOX, "R", waited=True), seen(JUNK, "R")],
        ["ham inference", "spam correction"],
    ),
    "the copy left behind by a COPY": (
        [seen(INBOX), seen(JUNK), again(INBOX, "", "R", waited=True)],
        [None, "spam correction", None],
    ),
    "keywords": (
        [seen(INBOX), again(INBOX, "", "J"), again(INBOX, "J", "RJ", waited=True), again(INBOX, "RJ", "RN")],
        [None, "spam correction", None, "ham correction"],
    ),
    "a move outranks a stale keyword": (
        [seen(JUNK, "J"), seen(INBOX, "RJ", waited=True)],
        ["spam inference", "ham correction"],
    ),
    "a keyword that a client's filter may have set": ([seen(INBOX, "RJ", waited=True)], ["spam inference"]),
    "marked not junk but left in Junk": ([seen(JUNK, "N", flagged=True, waited=True)], [None]),
    "delivered again is not a rescue": (
        [seen(JUNK, flagged=False, delivery="o1"), seen(INBOX, "R", delivery="o2", waited=True)],
        ["spam correction", None],
    ),
    "labelled folders": (
        [seen(FolderRole.HAM), seen(FolderRole.SPAM), again(FolderRole.HAM, "", "R")],
        ["ham correction", "spam correction", None],
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_story(story):
    (observations, expected), state, results = STORIES[story], None, []
    for observation in observations:
        state, lesson, wait = interpret(state, observation)
        results.append(
            WAIT
            if wait
            else lesson and f"{'spam' if lesson.spam else 'ham'} {label_source_of(lesson.basis).name.lower()}"
        )
    assert results == expected
