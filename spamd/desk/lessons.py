"""Lists single lessons, undoes them, and brings them back."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamd.model.lessons import Authority
from spamd.store import teachers
from spamd.store.entries import Entry
from spamd.store.ledger import Event, NewLesson, Selection
from spamd.store.packing import unpack
from spamd.store.store import Store


class Described(NamedTuple):
    event: Event
    sender: str  # text from mail, as is the subject
    subject: str


def latest(store: Store, user: str | None, limit: int, before: int | None = None) -> list[Described]:
    with store.database.transaction(write=False):
        events = teachers.lessons(store.database, user, limit, before)
        packed = store.ledger.packed({event.message for event in events})
    extracts = [unpack(packed[event.message]) for event in events]
    return [Described(event, each.sender, each.subject) for event, each in zip(events, extracts, strict=True)]


def about(store: Store, identity: bytes | None) -> list[Event]:
    """A message's standing lessons, latest first."""
    events = store.ledger.history(Selection([identity])) if identity else []
    return [event for event in events if event.standing]


def taught_since(store: Store, entries: Iterable[Entry], source: str, seq: int) -> list[int]:
    """The lessons about these messages that came from `source` after the ledger stood at `seq`."""
    events = store.ledger.history(Selection([entry.identity for entry in entries if entry.identity]))
    return [event.seq for event in events if event.seq > seq and event.source.startswith(source)]


def withdraw(store: Store, numbers: Iterable[int], *, by: str = "") -> list[NewLesson]:
    """Undoes those of the lessons that still stand, by their `seq`. `restore` takes the result."""
    withdrawn = []
    for seq in numbers:
        with store.database.transaction(write=False):
            event = teachers.standing(store.database, seq)
            if event is None:
                continue
            lesson = _as_new(store, event)
        instant = event.time, math.nextafter(event.time, math.inf)
        store.ledger.forget(Selection([lesson.identity], event.owner, event.source, *instant))
        detail = f"undid the lesson that message {event.message} is {'spam' if event.spam else 'ham'}"
        store.audit.record(by, "forget", detail, event.owner)
        withdrawn.append(lesson)
    return withdrawn


def restore(store: Store, lessons: Sequence[NewLesson], *, by: str = "") -> None:
    with store.database.transaction():
        store.ledger.teach(lessons)
        for lesson in lessons:
            detail = f"brought back a {'spam' if lesson.spam else 'ham'} lesson that was undone"
            store.audit.record(by, "teach", detail, lesson.owner)


def _as_new(store: Store, event: Event) -> NewLesson:
    [identity] = store.ledger.identities_of([event.message])
    packed = store.ledger.packed([event.message])[event.message]
    kind = Authority(event.authority)
    return NewLesson(identity, packed, event.owner, bool(event.spam), kind, event.source, event.reason)
