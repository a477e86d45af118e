"""Derives a label from where a message is found and how it got there. Start at `interpret`.

This is a pure state machine, the same for every kind of source. It is asked only about messages that are
present, so deleting mail, emptying Junk and a listing that misses a file teach nothing.
"""

from typing import NamedTuple

from spamd.mailboxes.folders import (
    CLIENT_JUNK,
    CLIENT_NOT_JUNK,
    JUNK_KEYWORD,
    NOT_JUNK_KEYWORD,
    READ,
    FolderRole,
)
from spamd.training.teaching import LabelBasis

_MAX_DELIVERIES = 8


class MessageState(NamedTuple):
    """What is stored about one message in one account between syncs."""

    role: FolderRole  # of the folder that it was last put in
    deliveries: dict[str, FolderRole]  # the same for each time that it was delivered
    settled: bool = False  # it has been labelled there, so staying teaches nothing more


class Observation(NamedTuple):
    """What a sync knows about one copy that is new, has changed, or has waited out the grace period."""

    role: FolderRole
    flags: str = ""
    earlier_flags: str | None = None  # None for a copy that we had not seen
    arrived: bool = True  # the user may have put it here just now
    flagged: bool | None = None  # whether we called it spam; None if we gave no verdict
    delivery: str = ""  # identifies a delivery; comparable only with ids of the same first letter
    waited: bool = False  # the grace period is over
    filed_by_us: bool = False  # we put spam into Junk ourselves
    moved_by_us: bool = False  # it is here because spamd has just moved it
    junked_by_second_look: bool = False
    outgoing: bool = False  # one of the site's own users sent it
    was_corrected: bool = False  # this user has corrected or trained it before


class DerivedLabel(NamedTuple):
    spam: bool
    basis: LabelBasis
    reason: str

    @property
    def needs_grace(self) -> bool:
        """Whether the label rests only on the user's not objecting, which they need time to do."""
        return self.basis in (LabelBasis.READ_AND_KEPT, LabelBasis.OUR_VERDICT)


class Transition(NamedTuple):
    state: MessageState
    label: DerivedLabel | None = None
    wait: bool = False  # ask again when the grace period is over


def interpret(state: MessageState | None, seen: Observation) -> Transition:
    """Return the message's next state, and the label to teach if there is one."""
    deliveries = _updated_deliveries(state, seen)
    here = MessageState(seen.role, deliveries)
    if seen.outgoing and seen.role not in (FolderRole.HAM, FolderRole.SPAM):
        return Transition(here)
    if not seen.moved_by_us:
        if label := _label_from_action(state, seen):
            return Transition(here._replace(settled=True), label)
        if state and (state.settled or _is_copy_left_behind(state, seen)):
            return Transition(state._replace(deliveries=deliveries))
    label = _label_from_inaction(seen)
    if state and label and label.basis == LabelBasis.OUR_VERDICT and _has_copy_that_passed(state, seen):
        return Transition(state._replace(deliveries=deliveries))
    if label and label.needs_grace and not seen.waited:
        return Transition(here, wait=True)
    return Transition(here._replace(settled=label is not None), label)


def is_moved_by_user(state: MessageState | None, seen: Observation) -> bool:
    """Return whether the user has just put a message that we knew into one of their folders."""
    if state is None or seen.moved_by_us or seen.role not in (FolderRole.ORDINARY, FolderRole.JUNK):
        return False
    is_new_copy = seen.earlier_flags is None  # also after a move between two folders of one role
    return (seen.arrived or is_new_copy) and not _is_redelivered(state, seen)


def _updated_deliveries(state: MessageState | None, seen: Observation) -> dict[str, FolderRole]:
    deliveries = dict(state.deliveries if state else {})
    if seen.delivery and (seen.arrived or seen.delivery not in deliveries):
        deliveries[seen.delivery] = seen.role
    return dict(list(deliveries.items())[-_MAX_DELIVERIES:])


def _label_from_action(state: MessageState | None, seen: Observation) -> DerivedLabel | None:
    """Return the label that a move or a new keyword implies."""
    if seen.role in (FolderRole.HAM, FolderRole.SPAM):
        submitted = DerivedLabel(
            seen.role == FolderRole.SPAM, LabelBasis.SUBMITTED, f"put in a {seen.role} folder"
        )
        return submitted if seen.arrived else None
    if state is None:
        return _label_from_verdict(seen)
    came_from = state.deliveries.get(seen.delivery, state.role)
    if seen.arrived and came_from != seen.role and not _is_redelivered(state, seen):
        if seen.role == FolderRole.JUNK:
            return _label_for_junking(seen, "moved into Junk")
        return DerivedLabel(False, LabelBasis.USER_ACTION, "moved out of Junk")
    return _label_from_keyword(seen)


def _label_from_verdict(seen: Observation) -> DerivedLabel | None:
    """Infer a move from a message first seen in a folder that contradicts our verdict."""
    called_not_junk = NOT_JUNK_KEYWORD in seen.flags
    if seen.role == FolderRole.JUNK:
        we_passed_it = seen.flagged is False and not called_not_junk
        return _label_for_junking(seen, "found in Junk although we passed it") if we_passed_it else None
    if seen.flagged and (seen.filed_by_us or called_not_junk):
        return DerivedLabel(False, LabelBasis.USER_ACTION, "rescued although we flagged it")
    return None


def _label_for_junking(seen: Observation, reason: str) -> DerivedLabel:
    """Credit the user with a move to Junk, unless Thunderbird's filter marked and moved it unread."""
    if CLIENT_JUNK in seen.flags and READ not in seen.flags and not seen.was_corrected:
        return DerivedLabel(True, LabelBasis.OTHER_FILTER, "moved into Junk by a mail client")
    return DerivedLabel(True, LabelBasis.USER_ACTION, reason)


def _label_from_keyword(seen: Observation) -> DerivedLabel | None:
    if seen.earlier_flags is None:
        return None
    earlier = set(seen.earlier_flags)
    gained = set(seen.flags) - earlier
    # A client's filter sets its keyword on new mail. It never overrides a user's, so that is the user.
    if JUNK_KEYWORD in gained or (CLIENT_JUNK in gained and NOT_JUNK_KEYWORD in earlier):
        return DerivedLabel(True, LabelBasis.USER_ACTION, "marked as junk")
    if NOT_JUNK_KEYWORD in gained or (CLIENT_NOT_JUNK in gained and JUNK_KEYWORD in earlier):
        return DerivedLabel(False, LabelBasis.USER_ACTION, "marked as not junk")
    # Format 1 stored the client's keywords as a person's, so that swap is not a change.
    if CLIENT_JUNK in gained and JUNK_KEYWORD not in earlier and seen.role != FolderRole.JUNK:
        return DerivedLabel(True, LabelBasis.OTHER_FILTER, "marked as junk by a mail client")
    if CLIENT_NOT_JUNK in gained and CLIENT_JUNK in earlier:
        return DerivedLabel(False, LabelBasis.OTHER_FILTER, "no longer marked as junk by a mail client")
    return None


def _label_from_inaction(seen: Observation) -> DerivedLabel | None:
    """Return the label that is implied by the message's staying where it is."""
    if seen.role == FolderRole.JUNK and NOT_JUNK_KEYWORD not in seen.flags:
        if seen.junked_by_second_look:
            return None  # learning it would let a few reports confirm themselves
        if seen.flagged:
            return DerivedLabel(True, LabelBasis.OUR_VERDICT, "flagged by us and left in Junk")
        return DerivedLabel(True, LabelBasis.OTHER_FILTER, "in Junk without a verdict of ours")
    if seen.role != FolderRole.ORDINARY:
        return None
    if JUNK_KEYWORD in seen.flags or CLIENT_JUNK in seen.flags:
        return DerivedLabel(True, LabelBasis.OTHER_FILTER, "came with a junk keyword")
    return DerivedLabel(False, LabelBasis.READ_AND_KEPT, "read and kept") if READ in seen.flags else None


def _is_copy_left_behind(state: MessageState, seen: Observation) -> bool:
    return state.role != seen.role and not _is_redelivered(state, seen)


def _has_copy_that_passed(state: MessageState, seen: Observation) -> bool:
    """Return whether we also delivered it to the inbox, as for another recipient who shares the mailbox."""
    return state.role == FolderRole.ORDINARY and not seen.moved_by_us


def _is_redelivered(state: MessageState, seen: Observation) -> bool:
    """Return whether this is a new delivery in the folder it was delivered to, rather than a move."""
    comparable = any(known[:1] == seen.delivery[:1] for known in state.deliveries)
    as_delivered = seen.role != FolderRole.JUNK or bool(seen.flagged)
    return comparable and as_delivered and seen.delivery not in state.deliveries
