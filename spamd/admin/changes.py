"""The one way to change things: every change is recorded with what it touched and its exact inverse.

Do the work and call `record` in one transaction, with a Step for each thing that was touched. If somebody
has changed one of them since the form was shown, `record` raises, and the work is rolled back. Before work
that cannot be rolled back, such as sending mail, call `require_unchanged` too.

A new kind of change subclasses Inverse, beside the function that makes the change. Raises SpamdError.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from spamd.admin import access
from spamd.admin.access import OPERATOR, NotFoundError, Viewer
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.store.audit import STEP_DAYS, Change, Outline, StoredStep, message_target
from spamd.store.journal import Entry
from spamd.store.store import Store
from spamd.text import iso_time

UNDO = "undo"  # the action of a change that undid another

_InverseT = TypeVar("_InverseT", bound="Inverse | None")


class StaleError(SpamdError):
    """What a change was based on has changed since. Nothing was changed."""


@dataclass(frozen=True)
class Step(Generic[_InverseT]):
    """One thing that a change touched, and what puts it back."""

    target: str  # names the thing: two changes conflict if they share a target
    inverse: _InverseT  # None if this step cannot be undone
    user: str = ""  # erasing this user deletes the step
    entry: str = ""  # for a message: its id in the journal, its subject and its sender
    subject: str = ""
    sender: str = ""
    extract: bytes | None = None  # kept outside the inverse, so that an erasure can redact it


@dataclass
class Undoing:
    """What an inverse has to work with."""

    store: Store
    config: Config
    config_path: Path | None
    by: str
    viewer: Viewer = OPERATOR
    cautions: list[str] = field(default_factory=list)  # what the admin should know, such as what was left
    has_edited_config: bool = False  # the daemon must reload


class Inverse(msgspec.Struct):
    """Data that undoes a step. It is stored as JSON under the class's name, so keep both compatible."""

    # A slow inverse, such as a move over IMAP, is applied first and outside the transaction. If it raises,
    # the change stays in force and Undo can be tried again, so applying it twice must do no harm.
    is_slow: ClassVar[bool] = False

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        """Undo all of a change's steps of this kind, which come latest first. Raise to refuse."""
        raise NotImplementedError


def message_step(entry: Entry, inverse: _InverseT, user: str = "") -> Step[_InverseT]:
    sender = entry.author or entry.author_address or entry.sender or ""
    return Step(target_of(entry), inverse, user, entry.id, entry.subject, sender)


def target_of(entry: Entry) -> str:
    return message_target(entry.identity) if entry.identity else f"entry {entry.id}"


def record(
    store: Store,
    by: str,
    action: str,
    detail: str,
    steps: Sequence[Step[Any]] = (),
    *,
    user: str | None = None,
    domain: str | None = None,
    viewer: Viewer = OPERATOR,
) -> int:
    """Record a change and return its number. `detail` is in the past tense, and quotes no mail.

    It concerns `user` or `domain`, or else all that is the viewer's.
    """
    with store.transaction():
        access.require_room_for_change(store, viewer)
        require_unchanged(store, (step.target for step in steps), viewer)
        seq = _begin(store, by, action, detail, user, domain, viewer)
        store.audit.add_steps(seq, map(_encode, steps))
    return seq


def _begin(
    store: Store, by: str, action: str, detail: str, user: str | None, domain: str | None, viewer: Viewer
) -> int:
    user = user or viewer.address
    domain = domain or user.partition("@")[2] or " ".join(viewer.domains)
    return store.audit.record(by, action, detail, user, domain, viewer.role.value)


def concerning(users: Collection[str]) -> tuple[str | None, str | None]:
    """Return the user if there is only one, and the domain if they all have the same."""
    domains = {user.partition("@")[2] for user in users}
    return min(users) if len(set(users)) == 1 else None, min(domains) if len(domains) == 1 else None


def extend(
    store: Store, seq: int, detail: str, steps: Sequence[Step[Any]], viewer: Viewer = OPERATOR
) -> None:
    """Add to a change that is made in batches. Call it in each batch's transaction."""
    require_unchanged(store, (step.target for step in steps), viewer)
    _append(store, seq, detail, steps)


def _append(store: Store, seq: int, detail: str, steps: Sequence[Step[Any]]) -> None:
    store.audit.reword(seq, detail)
    store.audit.add_steps(seq, map(_encode, steps))


class Recorder:
    """Records one change that is made a message at a time, and cannot be rolled back.

    Nothing is recorded before the first `add`, and a killed process leaves a record of what it did.
    """

    def __init__(
        self,
        store: Store,
        by: str,
        action: str,
        describe: Callable[[int], str],
        users: Collection[str],
        viewer: Viewer = OPERATOR,
    ) -> None:
        """`describe` words the change, given the number of calls of `add`. `users` are all it may concern."""
        access.require_room_for_change(store, viewer)  # now, since the work cannot be rolled back
        self._store, self._by, self._action, self._describe = store, by, action, describe
        self._user, self._domain = concerning(users)
        self.viewer = viewer
        self._seq = self._count = 0

    def add(self, steps: Sequence[Step[Any]]) -> None:
        """Call it last in a transaction, or outside one. It does not look for changes made meanwhile."""
        store, detail = self._store, self._describe(self._count + 1)
        with store.transaction():
            seq = self._seq or _begin(
                store, self._by, self._action, detail, self._user, self._domain, self.viewer
            )
            _append(store, seq, detail, steps)
        self._seq, self._count = seq, self._count + 1


def require_unchanged(store: Store, targets: Iterable[str], viewer: Viewer = OPERATOR) -> None:
    """Raise StaleError if any of these has changed since the form that is being handled was shown."""
    audit = store.audit
    if audit.seen is None:
        return
    for later in audit.touching(targets, audit.seen, viewer.owners):
        if later.seq not in audit.recorded:
            raise StaleError(f"nothing was changed: since you opened the page, {_told(viewer, later)}")


def undo(undoing: Undoing, seq: int) -> Change:
    """Put back what a change replaced, and return that change. The Undo is recorded as a change too."""
    store = undoing.store
    _, steps = _undoable(store, seq, undoing.viewer)
    _apply(undoing, steps, slow=True)
    with store.transaction():
        change, steps = _undoable(store, seq, undoing.viewer)  # again: the slow inverses took time
        detail = f"undid change {seq}, in which {_in_words(change)}"
        undone_by = store.audit.record(
            undoing.by, UNDO, detail, change.user, change.domain, undoing.viewer.role.value
        )
        store.audit.add_steps(
            undone_by, (step._replace(kind="", inverse=b"", extract=None) for step in steps)
        )
        store.audit.mark_undone(seq, undone_by)
        _apply(undoing, steps, slow=False)  # last, since a file's edit is not rolled back
    return change


def _undoable(store: Store, seq: int, viewer: Viewer) -> tuple[Change, list[StoredStep]]:
    """Return a change and its steps, or raise the reason why it cannot be undone now."""
    audit = store.audit
    if (change := audit.get(seq)) is None or access.change_for(viewer, change) is None:
        raise NotFoundError(f"there is no change {seq}")
    if not access.may_undo(viewer, change):
        raise SpamdError("only the operator can undo the operator's changes")
    if change.undone_by:
        undoing = audit.get(change.undone_by)
        undone = undoing and access.change_for(viewer, undoing)
        raise StaleError(f"that was undone already{f', by {undone.by}' if undone else ''}")
    steps = audit.steps(seq)
    if not any(step.kind for step in steps):
        raise SpamdError(f"change {seq} is of a kind that cannot be undone, or is over {STEP_DAYS} days old")
    for later in audit.touching((step.target for step in steps), seq, viewer.owners):
        if not later.undone_by and later.action != UNDO:
            raise StaleError(f"nothing was undone: later, in change {later.seq}, {_told(viewer, later)}")
    return change, steps


def _apply(undoing: Undoing, stored: Sequence[StoredStep], *, slow: bool) -> None:
    kinds = {kind.__name__: kind for kind in Inverse.__subclasses__()}
    for name in dict.fromkeys(step.kind for step in reversed(stored) if step.kind):
        if name not in kinds:
            raise SpamdError("that change was made by a newer release, which has to undo it too")
        if (kind := kinds[name]).is_slow == slow:
            kind.apply(undoing, [_decode(step, kind) for step in reversed(stored) if step.kind == name])


def change_as_json(change: Change, outline: Outline) -> dict[str, Any]:
    return {
        "id": change.seq,
        "time": iso_time(change.time),
        "by": change.by,
        "action": change.action,
        "detail": change.detail,
        "user": change.user or None,
        "domain": change.domain if change.domain and " " not in change.domain else None,
        "undone_by": change.undone_by or None,
        "message_count": outline.messages,
        "messages": [
            {"id": id or None, "subject": subject, "from": sender}
            for id, subject, sender in outline.first_messages
        ],
    }


def _told(viewer: Viewer, change: Change) -> str:
    shown = access.change_for(viewer, change)
    return _in_words(shown) if shown else "somebody else changed the same thing"


def _in_words(change: Change) -> str:
    return f"{change.by or 'somebody'} {change.detail}"


def _encode(step: Step[Any]) -> StoredStep:
    kind, data = (
        (type(step.inverse).__name__, msgspec.json.encode(step.inverse)) if step.inverse else ("", b"")
    )
    return StoredStep(step.target, step.user, step.entry, step.subject, step.sender, kind, data, step.extract)


def _decode(step: StoredStep, kind: type[Inverse]) -> Step[Inverse]:
    inverse = msgspec.json.decode(step.inverse, type=kind)
    return Step(step.target, inverse, step.user, step.entry, step.subject, step.sender, step.extract)
