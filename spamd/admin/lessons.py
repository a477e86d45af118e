"""Lessons that a person gives and takes back: teaching, relabelling, forgetting, and picking mail to review.

Each is a change that can be undone (changes.py). They write only the ledger, which the model follows.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from spamd.admin import access, changes
from spamd.admin.access import Viewer
from spamd.admin.changes import Inverse, StaleError, Step, Undoing
from spamd.admin.journal import NEAR_COPY_SIMILARITY, quick_search
from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.evidence import minhash
from spamd.model.lessons import OPERATOR, LabelSource
from spamd.store.audit import message_target
from spamd.store.extracts import unpack
from spamd.store.journal import Entry
from spamd.store.ledger import Event, Label, NewLesson, Outcome, Selection, Withdrawn
from spamd.store.store import Store
from spamd.text import iso_time, pluralize
from spamd.training.teaching import LabelBasis, label_source_of

SOURCE = "journal://"  # a lesson's source is this prefix and the journal entry's id

_REVIEW_DEPTH = 1000  # how many of the latest unsure messages are candidates for review
_PAGE = 500  # extracts in memory at once

_InverseT = TypeVar("_InverseT", bound=Inverse)


def teach_all(
    store: Store,
    config: Config,
    entries: Sequence[Entry],
    *,
    spam: bool,
    user: str | None = None,
    by: str,
    viewer: Viewer = access.OPERATOR,
) -> list[Outcome]:
    """Teach journal entries as corrections, and return an outcome for each lesson.

    The operator teaches as `user`, or else for everybody. Others teach for their own among the recipients.
    """
    named = canonical(user, config.users) if user else OPERATOR
    outcomes, steps = [], []
    with store.transaction():
        for entry in entries:
            if not can_be_taught(entry):
                advice = ", so teach it from its file" if viewer.is_operator else ", so it cannot be taught"
                raise SpamdError(f"message {entry.id} was not read when it passed{advice}")
            recipients = (each.user for each in entry.outcomes if viewer.owns(each.user))
            for owner in [named] if viewer.is_operator else dict.fromkeys(recipients):
                new = corrections(entry, [owner], spam=spam, reason="taught on request", viewer=viewer)
                [outcome], inverse = teach_with_inverse(store, new)
                outcomes.append(outcome)
                if inverse:
                    steps.append(changes.message_step(entry, inverse, owner))
        if steps:
            _record_marks(store, steps, spam, by, viewer)
    return outcomes


def _record_marks(store: Store, steps: Sequence[Step[Any]], spam: bool, by: str, viewer: Viewer) -> None:
    owners = {step.user for step in steps}
    owner, domain = changes.concerning(owners)
    whose = f" for {owner or pluralize(len(owners), 'recipient')}" if any(owners) else ""
    detail = f"marked {pluralize(len({step.entry for step in steps}), 'message')} as {_label(spam)}{whose}"
    changes.record(store, by, "teach", detail, steps, user=owner, domain=domain, viewer=viewer)


class ForgetLessons(Inverse):
    """Forget the lessons that a change taught."""

    lessons: list[tuple[int, float]]  # each with its `seq` and time: an erasure can free a number

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        ledger = undoing.store.ledger
        times = dict(lesson for step in steps for lesson in step.inverse.lessons)
        standing = [event for event in ledger.standing_among(times) if event.time == times[event.seq]]
        if gone := len(times) - len(standing):
            undoing.cautions.append(f"{pluralize(gone, 'lesson')} had expired or been forgotten already")
        ledger.withdraw(standing)


def teach_with_inverse(store: Store, new: Sequence[NewLesson]) -> tuple[list[Outcome], ForgetLessons | None]:
    """Teach, and also return what undoes it, if anything was added. Call it in a transaction."""
    head = store.ledger.position().seq
    outcomes = store.ledger.teach(new)
    added = [(event.seq, event.time) for event in store.ledger.history(Selection(after=head))]
    return outcomes, ForgetLessons(added) if added else None


def steps_of_teaching(store: Store, inverse: ForgetLessons) -> list[Step[ForgetLessons]]:
    """Return a step that names its message for each lesson that was just taught."""
    events = store.ledger.standing_among(seq for seq, _ in inverse.lessons)[::-1]
    return [
        each.step(ForgetLessons([(each.event.seq, each.event.time)])) for each in summaries(store, events)
    ]


def relabel(store: Store, seq: int, *, by: str) -> Event:
    """Correct a lesson to the other label, in its teacher's name. Return the lesson as it was."""
    with store.transaction():
        [lesson] = summaries(store, standing(store, [seq]))
        event = lesson.event
        packed = store.ledger.packed([event.message])[event.message]
        authority = label_source_of(LabelBasis.USER_ACTION)
        source = SOURCE + lesson.entry if lesson.entry else event.source
        new = NewLesson(lesson.identity, packed, event.owner, not event.spam, authority, source, "relabelled")
        _, inverse = teach_with_inverse(store, [new])
        if inverse is None:
            changes.require_unchanged(store, [message_target(lesson.identity)])
            raise SpamdError("that message was relabelled already")
        detail = f"relabelled a message as {_label(new.spam)}{_taught_by(event.owner)}"
        changes.record(store, by, "teach", detail, [lesson.step(inverse)], user=event.owner)
    return event


class ReinstateLesson(Inverse):
    """Let a forgotten lesson stand again. The step has the message's extract."""

    event: Event
    identity: bytes
    wire_signs: tuple[str, ...] | None = None  # old ones are pruned once their message has no lesson

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        undoing.store.ledger.reinstate(
            [Withdrawn(step.inverse.event, step.inverse.identity, step.extract or b"") for step in steps]
        )
        inverses = (step.inverse for step in steps)
        undoing.store.wire_signs.add(
            (each.identity, each.wire_signs) for each in inverses if each.wire_signs is not None
        )


def standing(store: Store, numbers: Collection[int], viewer: Viewer = access.OPERATOR) -> list[Event]:
    """Return the lessons with these `seq` numbers, which must all be in force and the viewer's."""
    events = [event for event in store.ledger.standing_among(numbers) if viewer.owns(event.owner)]
    if gone := set(numbers) - {event.seq for event in events}:
        if viewer.is_operator:
            changes.require_unchanged(store, (f"lesson {seq}" for seq in gone))
        raise StaleError(f"nothing was changed: {pluralize(len(gone), 'lesson')} had been forgotten already")
    return events


def forget(
    store: Store,
    events: Sequence[Event],
    *,
    by: str,
    for_good: bool = False,
    viewer: Viewer = access.OPERATOR,
) -> str:
    """Forget standing lessons as one change, and return it in words.

    Call it in the transaction that read them. With `for_good` it cannot be undone, and the record of
    changes keeps nothing of their messages.
    """
    owner, domain = changes.concerning({event.owner for event in events})
    what = pluralize(len(events), "lesson")
    if len(events) == 1:
        what = f"the lesson that a message is {_label(bool(events[0].spam))}"
    detail = f"forgot {what}{_taught_by(owner)}{', for good' if for_good else ''}"
    seq = changes.record(store, by, "forget", detail, user=owner, domain=domain, viewer=viewer)
    for start in range(0, len(events), _PAGE):
        batch = events[start : start + _PAGE]
        steps = _steps_of_forgetting(store, batch, viewer)
        if for_good:
            store.audit.drop_steps(step.target for step in steps)
        else:
            changes.extend(store, seq, detail, steps, viewer)
    store.ledger.withdraw(events)
    return detail


def _steps_of_forgetting(store: Store, events: Sequence[Event], viewer: Viewer) -> list[Step[Any]]:
    lessons = summaries(store, events, viewer)
    packed = store.ledger.packed({event.message for event in events})
    wire_signs = store.wire_signs.of({lesson.identity for lesson in lessons})
    steps: list[Step[Any]] = []
    for lesson in lessons:
        event = lesson.event
        inverse = ReinstateLesson(event, lesson.identity, wire_signs.get(lesson.identity))
        steps += [
            lesson.step(inverse, packed.get(event.message)),
            Step(f"lesson {event.seq}", None, event.owner),
        ]
    return steps


def _label(spam: bool) -> str:
    return "spam" if spam else "good"


def _taught_by(owner: str | None) -> str:
    return f", taught by {owner}" if owner else ""


def can_be_taught(entry: Entry) -> bool:
    return entry.identity is not None and entry.packed is not None


def corrections(
    entry: Entry, owners: Iterable[str], *, spam: bool, reason: str, viewer: Viewer = access.OPERATOR
) -> list[NewLesson]:
    """Return a lesson on the entry for each owner, or none if the message was not read."""
    if entry.identity is None or entry.packed is None:
        return []
    authority = label_source_of(LabelBasis.USER_ACTION)
    if viewer.teacher:
        reason += ", by the domain's admin"
    return [
        NewLesson(
            entry.identity, entry.packed, owner, spam, authority, SOURCE + entry.id, reason, viewer.teacher
        )
        for owner in dict.fromkeys(owners)
    ]


class LessonSummary(NamedTuple):
    event: Event
    identity: bytes
    entry: str  # the message's id in the journal, or empty
    sender: str  # untrusted text from mail, like the subject and the text
    subject: str
    text: str

    def step(self, inverse: _InverseT, extract: bytes | None = None) -> Step[_InverseT]:
        target, user = message_target(self.identity), self.event.owner
        return Step(target, inverse, user, self.entry, self.subject, self.sender, extract)


def latest(
    store: Store, selection: Selection, limit: int, viewer: Viewer = access.OPERATOR
) -> list[LessonSummary]:
    """Return the latest of the viewer's selected lessons that are in force."""
    with store.transaction(write=False):
        events = store.ledger.standing_lessons(selection._replace(owners=viewer.owners), limit)
        found = summaries(store, events, viewer)
    # A source names the site's files or servers.
    return (
        found
        if viewer.is_operator
        else [each._replace(event=each.event._replace(source="")) for each in found]
    )


def summaries(store: Store, events: Sequence[Event], viewer: Viewer = access.OPERATOR) -> list[LessonSummary]:
    identities = store.ledger.identities_of({event.message for event in events})
    ids, packed = store.journal.ids_of(identities.values(), viewer.owners), store.ledger.packed(identities)
    found = []
    for event in events:
        identity = identities[event.message]
        id = ids.get(identity, "")
        # Of several deliveries, name the one that was taught. The operator may have picked anybody's.
        if id and event.source.startswith(SOURCE) and viewer.is_operator:
            id = event.source.removeprefix(SOURCE)
        extract = unpack(packed.get(event.message, b""))
        found.append(LessonSummary(event, identity, id, extract.sender, extract.subject, extract.text))
    return found


def of_message(store: Store, identity: bytes | None, viewer: Viewer = access.OPERATOR) -> list[Event]:
    """Return a message's lessons that are in force, latest first: the viewer's, and the operator's."""
    events = store.ledger.standing_lessons(Selection([identity])) if identity else []
    return [event for event in events if event.owner == OPERATOR or viewer.owns(event.owner)]


def labels(store: Store, entries: Iterable[Entry], viewer: Viewer = access.OPERATOR) -> dict[str, Label]:
    """Return the label of each entry that has one, by its id. It goes by the lessons of `of_message`."""
    identities = {entry.id: entry.identity for entry in entries if entry.identity}
    known = store.ledger.labels(identities.values(), viewer.owners)
    return {id: known[identity] for id, identity in identities.items() if identity in known}


class ReviewItem(NamedTuple):
    entry: Entry
    alike: int  # how many other unsure messages are its near copies


def unsure(store: Store, limit: int, viewer: Viewer = access.OPERATOR) -> list[ReviewItem]:
    """Return one unsure message of each campaign that nobody has labelled, largest campaign first."""
    page = store.journal.search(quick_search(store, viewer)._replace(verdict="unsure"), _REVIEW_DEPTH)
    candidates = list(filter(can_be_taught, access.parts_of(viewer, page.entries)))
    settled = {id for id, label in labels(store, candidates, viewer).items() if label.is_deliberate}
    items = [
        ReviewItem(campaign[0], len(campaign) - 1)
        for campaign in _campaigns(candidates)
        if settled.isdisjoint(entry.id for entry in campaign)
    ]
    return sorted(items, key=lambda item: -item.alike)[:limit]


def _campaigns(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group the entries: each joins the group whose first entry is most similar, if it is near."""
    campaigns: list[list[Entry]] = []
    first_signatures: list[bytes] = []
    for entry in entries:
        signature = entry.minhash or minhash.BLANK
        similarities = minhash.similarity(signature, first_signatures)
        if campaigns and similarities.max() >= NEAR_COPY_SIMILARITY:
            campaigns[similarities.argmax()].append(entry)
        else:
            campaigns.append([entry])
            first_signatures.append(signature)
    return campaigns


def event_as_json(event: Event) -> dict[str, Any]:
    """Return the fields of a ledger event that `spamd history --json` and the console's API share."""
    authority = LabelSource(event.authority)
    return {
        "time": iso_time(event.time),
        "message": event.message,
        "label": "spam" if event.spam else "ham",
        "user": event.owner or None,
        "authority": authority.name.lower() if authority.is_deliberate else "inference",
        "reason": event.reason,
        "source": event.source,
    }
