"""The sequenced log of what was taught. It is the truth; every model is derived from it.

A learn or relabel event is a lesson, and stands until it is forgotten or expires. An owner's label
for a message is their strongest, latest standing lesson. So undoing one restores the one before.
A forgotten lesson can be reinstated, and then has the `seq`, and so the rank, that it had.
Raises StoreError.
"""

import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import reduce
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from spamd.model.lessons import OPERATOR, LabelSource, Lesson, TaughtMessage
from spamd.store import NO_LIMIT, schema
from spamd.store.database import Database, Row
from spamd.store.journal import Condition, owned_by
from spamd.store.owners import Owners
from spamd.text import storable

RECENT_SECONDS = 7 * 24 * 3600  # the period over which recent corrections are reported
LINEAGE_CHARS = 16  # of a ledger's id, which never change

_TOMBSTONES = 50_000  # undone events that are kept for followers and for history
_PAGE = 10_000
_EVENTS = schema.EVENTS.select
_LESSON_COLUMNS = "CAST(owner AS TEXT), events.spam, authority, seq, CAST(taught_by AS TEXT)"
_STANDING_LESSONS = (
    f"SELECT message, identity, {_LESSON_COLUMNS} FROM events JOIN messages ON id = message"
    " WHERE standing = 1"
)
_AUTHORITIES = {source.value: source for source in LabelSource}  # quicker than the enum's own lookup
_DELIBERATE = tuple(source.value for source in LabelSource if source.is_deliberate)
_HAS_DAMAGED_LESSON = (
    "EXISTS (SELECT 1 FROM events WHERE events.message = id AND standing = 1"
    f" AND (events.spam NOT IN (0, 1) OR authority NOT IN {tuple(_AUTHORITIES)}))"
)


class Outcome(StrEnum):
    """What a new lesson changed."""

    LEARNED = "learned"
    RELABELLED = "relabelled"
    KNOWN = "already known"


class NewLesson(NamedTuple):
    identity: bytes
    packed: bytes  # the packed extract
    owner: str
    spam: bool
    authority: LabelSource
    source: str
    reason: str
    taught_by: str = ""  # as in Lesson


class Selection(NamedTuple):
    """A filter on events. An event must match all that is given."""

    identities: Sequence[bytes] | None = None
    owner: str | None = None
    source: str | None = None
    since: float | None = None
    until: float | None = None
    after: int | None = None  # a `seq`, like `before`
    before: int | None = None
    standing: bool | None = None
    owners: Owners | None = None


class Event(NamedTuple):
    seq: int
    time: float
    action: str
    message: int
    owner: str
    spam: int
    authority: int
    source: str
    reason: str
    standing: int
    taught_by: str = ""


class Withdrawn(NamedTuple):
    """A forgotten lesson, with all that the ledger may have deleted with it."""

    event: Event
    identity: bytes
    packed: bytes


class LedgerPosition(NamedTuple):
    """A place in the ledger's history. The time detects a restored store that has reused `seq`."""

    ledger: str
    seq: int
    time: float


class Label(NamedTuple):
    """What a message's strongest lesson says."""

    spam: bool
    is_deliberate: bool


class Changes(NamedTuple):
    """The effect of a run of events, for a model that follows the ledger."""

    position: LedgerPosition
    lessons: list[TaughtMessage]
    forgotten: int  # or restored: either needs a refit
    expired: int


class Teacher(NamedTuple):
    user: str  # empty for the operator
    ham: int  # standing lessons
    spam: int
    corrections: int
    latest: float


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def teach(self, new_lessons: Sequence[NewLesson]) -> list[Outcome]:
        """Record the lessons that add something, in one transaction, and return each lesson's outcome."""
        database, now = self._database, time.time()
        outcomes, events, extracts = [], [], []
        changed: dict[int, bytes] = {}
        with database.transaction():
            head = database.value("SELECT head FROM ledger")
            numbers = self._numbers_of(new.identity for new in new_lessons)
            standing = self._standing(numbers.values())
            for new in new_lessons:
                lesson = Lesson(new.owner, new.spam, new.authority, head + 1, new.taught_by)
                message = numbers.setdefault(new.identity, lesson.seq)  # numbered after its first lesson
                earlier = standing[message]
                if not _adds_something(earlier, lesson):
                    outcomes.append(Outcome.KNOWN)
                    continue
                outcome = _outcome(earlier, lesson)
                outcomes.append(outcome)
                events.append(_event(new, outcome, lesson.seq, message, now))
                if not earlier:
                    extracts.append((message, new.packed))
                earlier.append(lesson)
                changed[message] = new.identity
                head = lesson.seq
            rows = [(id, identity, *_summary(standing[id]), now) for id, identity in changed.items()]
            database.insert(schema.MESSAGES, rows, schema.MESSAGES.overwriting)
            database.insert(schema.EXTRACTS, extracts)
            self._append(events)
        return outcomes

    def forget(self, selection: Selection) -> int:
        """Withdraw lessons, and delete messages that have none left. Return how many messages lost one."""
        with self._database.transaction():
            events = self.standing_lessons(selection)
            self.withdraw(events)
        self._database.scrub()
        return len({event.message for event in events})

    def withdraw(self, events: Sequence[Event]) -> None:
        """Forget these standing lessons. Call it in a transaction."""
        self._withdraw(events, "forget", "undone on request")

    def reinstate(self, lessons: Sequence[Withdrawn]) -> None:
        """Let forgotten lessons stand again, with their own dates and ranks. Call it in a transaction."""
        database = self._database
        numbers = self._numbers_of(lesson.identity for lesson in lessons)
        events, deleted = [], []
        for event, identity, packed in lessons:
            if identity not in numbers:
                numbers[identity] = event.message
                deleted.append((event.message, identity, packed))
            events.append(event._replace(message=numbers[identity], standing=1))
        database.insert(schema.MESSAGES, [(id, identity, 0, 0, 0.0) for id, identity, _ in deleted])
        database.insert(schema.EXTRACTS, [(id, packed) for id, _, packed in deleted])
        database.insert(schema.EVENTS, events, schema.EVENTS.overwriting)
        self._announce(events, "restore", "brought back on request")

    def erase(self, events: Sequence[Event]) -> None:
        """Delete events without leaving a record. The ledger gets a new id, so that followers refit."""
        if not events:
            return
        with self._database.transaction():
            self._database.rows_in("DELETE FROM events WHERE seq IN ({})", [event.seq for event in events])
            self._resummarize({event.message for event in events})
            self._database.rows(
                "UPDATE ledger SET id = ?, compacted = 0, head = (SELECT coalesce(max(seq), 0) FROM events)",
                self.position().ledger[:LINEAGE_CHARS] + uuid.uuid4().hex[LINEAGE_CHARS:],
            )

    def overflow(self, max_messages: int, max_age: float | None) -> list[tuple[int, bool]]:
        """Return the messages past the bounds, each with whether it was taught deliberately."""
        cutoff = time.time() - max_age if max_age else 0
        # Naming both values of the index's first column lets the database use it for `taught`.
        select = "SELECT id, deliberate FROM messages WHERE deliberate IN (0, 1)"
        surplus = self._database.rows(f"{select} AND taught < ?", cutoff)
        too_many = sum(self.counts()) - len(surplus) - max_messages
        if too_many > 0:
            oldest_inferences_first = "ORDER BY deliberate, taught, id LIMIT ?"
            surplus += self._database.rows(
                f"{select} AND taught >= ? {oldest_inferences_first}", cutoff, too_many
            )
        return [(message, bool(deliberate)) for message, deliberate in surplus]

    def expire(self, messages: Sequence[int]) -> None:
        for start in range(0, len(messages), _PAGE):
            with self._database.transaction():
                query = f"{_EVENTS} WHERE standing = 1 AND message IN ({{}})"
                rows = self._database.rows_in(query, messages[start : start + _PAGE])
                self._withdraw([Event(*row) for row in rows], "expire", "past the ledger's bounds")

    def check_writable(self) -> None:
        with self._database.transaction():
            self._database.rows("UPDATE ledger SET head = head")

    def counts(self) -> tuple[int, int]:
        """Return the numbers of ham and of spam messages."""
        total, spam = self._database.rows("SELECT count(*), coalesce(sum(spam), 0) FROM messages")[0]
        return total - int(spam), int(spam)

    def corrections_since(self, moment: float) -> tuple[int, int]:
        """Return how many messages were corrected to ham, and how many to spam."""
        query = (
            "SELECT spam, count(*) FROM events WHERE standing = 1"
            " AND authority = ? AND time >= ? GROUP BY spam"
        )
        found = {
            spam: count for spam, count in self._database.rows(query, int(LabelSource.CORRECTION), moment)
        }
        return found.get(0, 0), found.get(1, 0)

    def history(self, selection: Selection, limit: int | None = None) -> list[Event]:
        """Return the selected events, latest first. A source also selects the folders below it."""
        condition, values = _condition(selection)
        query = f"{_EVENTS} WHERE {condition}"
        if selection.identities is None:
            rows = self._database.rows(f"{query} ORDER BY seq DESC LIMIT ?", *values, limit or NO_LIMIT)
        else:
            messages = self._numbers_of(selection.identities).values()
            rows = self._database.rows_in(query + " AND message IN ({})", messages, *values)
        return [Event(*row) for row in sorted(rows, reverse=True)[: limit or None]]

    def position(self) -> LedgerPosition:
        query = "SELECT id, head, coalesce((SELECT time FROM events WHERE seq = head), 0) FROM ledger"
        return LedgerPosition(*self._database.rows(query)[0])

    def taught_messages(self) -> tuple[LedgerPosition, list[TaughtMessage]]:
        """Return every message that has a standing lesson, in the order they were first taught."""
        query = f"{_STANDING_LESSONS} AND message >= ? AND message < ? ORDER BY message"
        found: list[TaughtMessage] = []
        with self._database.transaction(write=False):
            position = self.position()
            start = self._database.value("SELECT min(id) FROM messages")
            while start is not None:
                found += _taught_messages(self._database.rows(query, start, start + _PAGE))
                start = self._database.value("SELECT min(id) FROM messages WHERE id >= ?", start + _PAGE)
        return position, found

    def taught_among(self, messages: Iterable[int]) -> list[TaughtMessage]:
        query = f"{_STANDING_LESSONS} AND message IN ({{}}) ORDER BY message"
        return list(_taught_messages(self._database.rows_in(query, messages)))

    def taught_of(self, identities: Iterable[bytes]) -> list[TaughtMessage]:
        return self.taught_among(self._numbers_of(identities).values())

    def changes(self, since: LedgerPosition, limit: int) -> Changes | None:
        """Return the effect of the next events, or None if `since` is compacted or of another history."""
        with self._database.transaction(write=False):
            events = self._events_after(since, limit)
            if events is None:
                return None
            touched = {event.message for event in events if event.action != "expire"}
            taught = self.taught_among(touched)
        position = LedgerPosition(since.ledger, events[-1].seq, events[-1].time) if events else since
        actions = [event.action for event in events]
        in_order = sorted(taught, key=_last_taught)
        return Changes(
            position, in_order, actions.count("forget") + actions.count("restore"), actions.count("expire")
        )

    def packed(self, messages: Iterable[int]) -> dict[int, bytes]:
        """Return these messages' packed extracts. Messages that were deleted meanwhile are left out."""
        # An extract counts as damaged if it was lost or has become text, or if its lesson is damaged.
        query = (
            "SELECT id, CAST(data AS BYTEA) FROM messages"
            f" LEFT JOIN extracts ON extracts.message = id AND NOT {_HAS_DAMAGED_LESSON} WHERE id IN ({{}})"
        )
        return {message: data or b"" for message, data in self._database.rows_in(query, messages)}

    def labels(self, identities: Iterable[bytes], owners: Owners | None = None) -> dict[bytes, Label]:
        """Return the labels of those that have one. With `owners`, other users' lessons do not count."""
        label, intent = label_column(owners), label_column(owners, "deliberate")
        query = f"SELECT identity, {label.sql}, {intent.sql} FROM messages WHERE identity IN ({{}})"
        rows = self._database.rows_in(query, set(identities), *label.values, *intent.values)
        return {
            identity: Label(bool(spam), bool(deliberate))
            for identity, spam, deliberate in rows
            if spam is not None
        }

    def owners(self) -> set[str]:
        """Return everybody who has taught, even if it was undone since."""
        return {owner for (owner,) in self._database.rows("SELECT DISTINCT owner FROM events")}

    def top_teachers(self, limit: int, owners: Owners | None = None) -> list[Teacher]:
        """Return the users with the most corrections, and then with the most lessons."""
        owned = owned_by(owners)
        query = (
            "SELECT owner, count(*), sum(spam), sum(CASE WHEN authority = ? THEN 1 ELSE 0 END), max(time)"
            f" FROM events WHERE standing = 1 AND {owned.sql}"
            " GROUP BY owner ORDER BY 4 DESC, 2 DESC, 1 LIMIT ?"
        )
        rows = self._database.rows(query, int(LabelSource.CORRECTION), *owned.values, limit)
        return [
            Teacher(owner, total - int(spam), int(spam), int(corrections), latest)
            for owner, total, spam, corrections, latest in rows
        ]

    def standing_lessons(self, selection: Selection, limit: int | None = None) -> list[Event]:
        """Return the selected lessons that stand, latest first."""
        return self.history(selection._replace(standing=True), limit)

    def count(self, selection: Selection) -> int:
        """Return how many events match, whatever their message."""
        condition, values = _condition(selection)
        return int(self._database.value(f"SELECT count(*) FROM events WHERE {condition}", *values))

    def standing_among(self, numbers: Iterable[int]) -> list[Event]:
        rows = self._database.rows_in(f"{_EVENTS} WHERE standing = 1 AND seq IN ({{}})", numbers)
        return [Event(*row) for row in sorted(rows, reverse=True)]

    def identities_of(self, messages: Iterable[int]) -> dict[int, bytes]:
        rows = self._database.rows_in("SELECT id, identity FROM messages WHERE id IN ({})", messages)
        return {message: identity for message, identity in rows}

    def known_identities(self, identities: Collection[bytes]) -> set[bytes]:
        """Return those identities that are taught or were seen in a folder, even if since forgotten."""
        return {
            identity
            for table in ("messages", "whereabouts")
            for (identity,) in self._database.rows_in(
                f"SELECT identity FROM {table} WHERE identity IN ({{}})", identities
            )
        }

    def _events_after(self, since: LedgerPosition, limit: int) -> list[Event] | None:
        ledger, compacted = self._database.rows("SELECT id, compacted FROM ledger")[0]
        if ledger != since.ledger or since.seq < compacted:
            return None
        time_query = "SELECT time FROM events WHERE seq = ?"
        if since.seq and self._database.value(time_query, since.seq) != since.time:
            return None
        query = f"{_EVENTS} WHERE seq > ? ORDER BY seq LIMIT ?"
        return [Event(*row) for row in self._database.rows(query, since.seq, limit)]

    def _numbers_of(self, identities: Iterable[bytes]) -> dict[bytes, int]:
        query = "SELECT identity, id FROM messages WHERE identity IN ({})"
        return {identity: message for identity, message in self._database.rows_in(query, set(identities))}

    def _standing(self, messages: Iterable[int]) -> defaultdict[int, list[Lesson]]:
        standing = defaultdict(list)
        query = f"SELECT message, {_LESSON_COLUMNS} FROM events WHERE standing = 1 AND message IN ({{}})"
        for message, *columns in self._database.rows_in(query, messages):
            standing[message].append(_lesson(*columns))
        return standing

    def _append(self, events: Sequence[Event]) -> None:
        if events:
            self._database.insert(schema.EVENTS, events)
            self._database.rows("UPDATE ledger SET head = ?", events[-1].seq)

    def _withdraw(self, events: Sequence[Event], action: str, reason: str) -> None:
        numbers = [event.seq for event in events]
        self._database.rows_in("UPDATE events SET standing = 0 WHERE seq IN ({})", numbers)
        self._announce(events, action, reason)

    def _announce(self, events: Sequence[Event], action: str, reason: str) -> None:
        """Append an event for each lesson that has ceased to stand or stands again, for followers."""
        head, now = self._database.value("SELECT head FROM ledger"), time.time()
        self._append(
            [
                event._replace(seq=seq, time=now, action=action, reason=reason, standing=0)
                for seq, event in enumerate(events, head + 1)
            ]
        )
        self._resummarize({event.message for event in events})
        self._compact()

    def _resummarize(self, touched: set[int]) -> None:
        """Update the messages whose lessons have changed, and delete those that have none left."""
        database = self._database
        left = self._standing(touched)
        summaries = [(*_summary(lessons), message, message) for message, lessons in left.items()]
        taught = "(SELECT max(time) FROM events WHERE message = ? AND standing = 1)"
        database.many(
            f"UPDATE messages SET spam = ?, deliberate = ?, taught = {taught} WHERE id = ?", summaries
        )
        database.rows_in("DELETE FROM messages WHERE id IN ({})", touched - left.keys())
        database.rows_in("DELETE FROM extracts WHERE message IN ({})", touched - left.keys())

    def _compact(self) -> None:
        """Delete the oldest undone events. A follower that has not read them yet must refit."""
        database = self._database
        query = "SELECT seq FROM events WHERE standing = 0 ORDER BY seq DESC LIMIT 1 OFFSET ?"
        if horizon := database.value(query, _TOMBSTONES):
            database.rows("DELETE FROM events WHERE standing = 0 AND seq <= ?", horizon)
            database.rows("UPDATE ledger SET compacted = ? WHERE compacted < ?", horizon, horizon)


def label_column(owners: Owners | None, column: str = "spam") -> Condition:
    """Return an expression for `spam` or `deliberate` of a row of `messages`.

    With `owners`, it goes by their lessons and the operator's alone, and is NULL if there are none.
    """
    if owners is None:
        return Condition(f"messages.{column}")
    is_deliberate = f"CASE WHEN authority IN {_DELIBERATE} THEN 1 ELSE 0 END"
    owned = owned_by(owners, "events.owner")
    return Condition(
        f"(SELECT {'events.spam' if column == 'spam' else is_deliberate} FROM events"
        f" WHERE events.message = messages.id AND standing = 1"
        f" AND (events.owner = {OPERATOR!r} OR {owned.sql})"
        f" ORDER BY {is_deliberate} DESC, events.seq DESC LIMIT 1)",
        owned.values,
    )


def _condition(selection: Selection) -> Condition:
    conditions: dict[str, object] = {
        "owner = ?": selection.owner,
        "time >= ?": selection.since,
        "time < ?": selection.until,
        "seq > ?": selection.after,
        "seq < ?": selection.before,
        "standing = ?": None if selection.standing is None else int(selection.standing),
    }
    if selection.source is not None:
        folder = storable(selection.source).rstrip("/") + "/"
        conditions[f"substr(source || '/', 1, {len(folder)}) = ?"] = folder
    given = (Condition(sql, (value,)) for sql, value in conditions.items() if value is not None)
    return reduce(Condition.also, given, owned_by(selection.owners))


def _adds_something(earlier: list[Lesson], new: Lesson) -> bool:
    own = [lesson for lesson in earlier if lesson.owner == new.owner]
    if not own:
        return True
    current = _strongest(own)
    if new.rank < current.rank:
        return False
    if new.spam != current.spam:
        return True
    # Saying the same again matters if it is now deliberate, or if somebody else has since overruled it.
    is_overruled = _strongest(earlier).spam != new.spam
    return new.authority.is_deliberate and (is_overruled or not current.authority.is_deliberate)


def _outcome(earlier: list[Lesson], new: Lesson) -> Outcome:
    """Classify a new lesson. Only a deliberate one can relabel what somebody else taught."""
    if own := [lesson for lesson in earlier if lesson.owner == new.owner]:
        return Outcome.RELABELLED if _strongest(own).spam != new.spam else Outcome.KNOWN
    if earlier and new.authority.is_deliberate and _strongest(earlier).spam != new.spam:
        return Outcome.RELABELLED
    return Outcome.LEARNED


def _event(new: NewLesson, outcome: Outcome, seq: int, message: int, now: float) -> Event:
    return Event(
        seq=seq,
        time=now,
        action="relabel" if outcome == Outcome.RELABELLED else "learn",
        message=message,
        owner=new.owner,
        spam=int(new.spam),
        authority=int(new.authority),
        source=storable(new.source),
        reason=new.reason,
        standing=1,
        taught_by=new.taught_by,
    )


def _strongest(lessons: list[Lesson]) -> Lesson:
    return max(lessons, key=attrgetter("rank"))


def _summary(lessons: list[Lesson]) -> tuple[int, int]:
    """Return a message's `spam` and `deliberate` columns."""
    strongest = _strongest(lessons)
    return int(strongest.spam), int(strongest.authority.is_deliberate)


def _lesson(owner: str, spam: int, authority: int, seq: int, taught_by: str) -> Lesson:
    source = _AUTHORITIES.get(authority, LabelSource.INFERENCE)
    return Lesson(sys.intern(owner), bool(spam), source, seq, sys.intern(taught_by))


def _taught_messages(rows: list[Row]) -> Iterator[TaughtMessage]:
    """Group rows of _STANDING_LESSONS, which must be ordered by message."""
    for (message, identity), group in groupby(rows, itemgetter(0, 1)):
        lessons = [_lesson(*columns) for _, _, *columns in group]
        by_owner: dict[str, Lesson] = {}
        for lesson in sorted(lessons, key=attrgetter("rank"), reverse=True):
            by_owner.setdefault(lesson.owner, lesson)
        yield TaughtMessage(message, identity, tuple(by_owner.values()))


def _last_taught(taught: TaughtMessage) -> int:
    return max(lesson.seq for lesson in taught.lessons)
