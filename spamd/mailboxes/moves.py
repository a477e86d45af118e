"""What it means that a message is seen in a folder. Pure, and the same for every source.

Only a message that is present is ever asked about, so deleting, emptying Junk and a listing that
misses a file teach nothing. Trash, Drafts and Sent are never looked into.
"""

from typing import NamedTuple

from spamd.mailboxes.base import JUNK_KEYWORD, NOT_JUNK_KEYWORD, READ, Place
from spamd.model.lessons import Authority

_DELIVERIES = 8


class Memory(NamedTuple):
    """Where a message last came to rest in an account."""

    place: Place
    deliveries: dict[str, Place]  # the same for each time that it was delivered
    settled: bool = False  # it has taught what it can from there


class Sighting(NamedTuple):
    place: Place
    flags: str = ""
    earlier_flags: str | None = None  # None for a copy that we had not seen
    arrived: bool = True  # the user may have put it here just now
    flagged: bool | None = None  # whether we called it spam; None if we gave no verdict
    delivery: str = ""  # tells two deliveries apart, if their first letters are the same
    waited: bool = False  # the grace period is over
    filed_by_us: bool = False  # we put spam into Junk ourselves


class Conclusion(NamedTuple):
    spam: bool
    authority: Authority
    reason: str


class Decision(NamedTuple):
    memory: Memory
    lesson: Conclusion | None = None
    wait: bool = False  # ask again when the grace period is over


def decide(memory: Memory | None, seen: Sighting) -> Decision:
    deliveries = dict(memory.deliveries if memory else {})
    if seen.delivery and (seen.arrived or seen.delivery not in deliveries):
        deliveries[seen.delivery] = seen.place
    here = Memory(seen.place, dict(list(deliveries.items())[-_DELIVERIES:]))
    if lesson := _correction(memory, seen):
        return Decision(here._replace(settled=True), lesson)
    if memory and (memory.settled or (memory.place != seen.place and not _redelivered(memory, seen))):
        return Decision(memory._replace(deliveries=here.deliveries))
    lesson, needs_grace = _inference(seen)
    if lesson and needs_grace and not seen.waited:
        return Decision(here, wait=True)
    return Decision(here._replace(settled=lesson is not None), lesson)


def _correction(memory: Memory | None, seen: Sighting) -> Conclusion | None:
    def corrected(spam: bool, reason: str) -> Conclusion:
        return Conclusion(spam, Authority.CORRECTION, reason)

    in_junk = seen.place == Place.JUNK
    if seen.place in (Place.HAM, Place.SPAM):
        return corrected(seen.place == Place.SPAM, f"put in a {seen.place} folder") if seen.arrived else None
    if memory is None:
        if in_junk and seen.flagged is False and NOT_JUNK_KEYWORD not in seen.flags:
            return corrected(True, "found in Junk although we passed it")
        if not in_junk and seen.flagged and (seen.filed_by_us or NOT_JUNK_KEYWORD in seen.flags):
            return corrected(False, "rescued although we flagged it")
        return None
    came_from = memory.deliveries.get(seen.delivery, memory.place)
    if seen.arrived and came_from != seen.place and not _redelivered(memory, seen):
        return corrected(in_junk, "moved into Junk" if in_junk else "moved out of Junk")
    gained = set(seen.flags) - set(seen.flags if seen.earlier_flags is None else seen.earlier_flags)
    if JUNK_KEYWORD in gained:
        return corrected(True, "marked as junk")
    if NOT_JUNK_KEYWORD in gained:
        return corrected(False, "marked as not junk")
    return None


def _inference(seen: Sighting) -> tuple[Conclusion | None, bool]:
    """What leaving the message where it is suggests, and whether only after the grace period."""
    if seen.place == Place.JUNK and NOT_JUNK_KEYWORD not in seen.flags:
        if seen.flagged:
            return Conclusion(True, Authority.ECHO, "flagged by us and left in Junk"), True
        return Conclusion(True, Authority.INFERENCE, "in Junk without a verdict of ours"), False
    if seen.place == Place.ORDINARY and JUNK_KEYWORD in seen.flags:
        return Conclusion(True, Authority.INFERENCE, "came with a junk keyword"), False
    if seen.place == Place.ORDINARY and READ in seen.flags:
        return Conclusion(False, Authority.INFERENCE, "read and kept"), True
    return None, False


def _redelivered(memory: Memory, seen: Sighting) -> bool:
    """A new delivery that lies where delivery would put it is not the user's doing."""
    comparable = any(known[:1] == seen.delivery[:1] for known in memory.deliveries)
    as_delivered = seen.place != Place.JUNK or bool(seen.flagged)
    return comparable and as_delivered and seen.delivery not in memory.deliveries
