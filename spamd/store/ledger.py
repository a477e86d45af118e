"""The sequenced log of what was taught. It is the truth; every model is derived from it.

A learn or relabel event is a claim, and stands until it is forgotten or expires. An owner's label
for a message is their strongest, latest standing claim. So undoing one uncovers the one before.
"""

import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from spamd.model.lessons import Authority, Lesson, TaughtMessage
from spamd.store.database import Database, Row

LATELY = 7 * 24 * 3600

_TOMBSTONES = 50_000
_CLAIM = "owner, events.spam, authority, seq"
_PAGE = 10_000
_AUTHORITIES = list(Authority)


class Outcome(StrEnum):
    LEARNED = "learned"
    RELABELLED = "relabelled"
    KNOWN = "already known"


class NewLesson(NamedTuple):
    identity: bytes
    packed: bytes  # the extract
    owner: str
    spam: bool
    authority: Authority
    source: str
    reason: str


class Selection(NamedTuple):
    """Events that match everything given."""

    identities: Sequence[bytes] | None = None
    owner: str | None = None
    source: str | None = None
    since: float | None = None
    until: float | None = None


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


class Position(NamedTuple):
    """A place in one history. The time tells a restored backup's other future from ours."""

    ledger: str
    seq: int
    time: float


class Label(NamedTuple):
    """A message's strongest lesson."""

    spam: bool
    is_deliberate: bool


class Changes(NamedTuple):
    position: Position
    lessons: list[TaughtMessage]
    forgotten: int
    expired: int


def storable(text: str) -> str:
    """File names need not be valid text, but columns must."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "")


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database

    def teach(self, teachings: Sequence[NewLesson]) -> list[Outcome]:
        """Record claims, in one transaction."""
        database, now = self.database, time.time()
        outcomes, events, extracts, changed = [], [], [], {}
        with database.transaction():
            seq = database.value("SELECT head FROM ledger")
            ids = self._ids(teaching.identity for teaching in teachings)
            claims = self._claims(ids.values())
            for identity, packed, owner, spam, authority, source, reason in teachings:
                message = ids.setdefault(identity, seq + 1)
                standing = claims[message]
                if not _adds_something(standing, Lesson(owner, spam, authority, seq + 1)):
                    outcomes.append(Outcome.KNOWN)
                    continue
                if not standing:
                    extracts.append((message, packed))
                own = [claim for claim in standing if claim.owner == owner]
                rivals = own or (standing if authority.is_deliberate else [])
                relabels = bool(rivals) and _strongest(rivals).spam != spam
                outcomes.append(Outcome.RELABELLED if relabels else Outcome.KNOWN if own else Outcome.LEARNED)
                seq += 1
                standing.append(Lesson(owner, spam, authority, seq))
                action = "relabel" if relabels else "learn"
                events.append(
                    Event(
                        seq,
                        now,
                        action,
                        message,
                        owner,
                        int(spam),
                        int(authority),
                        storable(source),
                        reason,
                        1,
                    )
                )
                changed[message] = identity
            database.many(
                "INSERT INTO messages VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET spam = excluded.spam, deliberate = excluded.deliberate, taught = excluded.taught",
                [
                    (message, identity, *_summary(claims[message]), now)
                    for message, identity in changed.items()
                ],
            )
            database.many("INSERT INTO extracts VALUES (?, ?)", extracts)
            self._append(events)
        return outcomes

    def forget(self, selection: Selection) -> int:
        """Withdraw claims, and erase messages that have none left. Returns how many messages."""
        with self.database.transaction():
            events = [event for event in self.history(selection) if event.standing]
            self._withdraw(events, "forget", "undone on request")
        self.database.scrub()
        return len({event.message for event in events})

    def erase(self, events: Sequence[Event]) -> None:
        """Unlike forgetting, this leaves no record. The ledger gets a new id, so that followers refit."""
        if not events:
            return
        with self.database.transaction():
            self.database.rows_in("DELETE FROM events WHERE seq IN ({})", [event.seq for event in events])
            self._resummarize({event.message for event in events})
            self.database.rows(
                "UPDATE ledger SET id = ?, compacted = 0, head = (SELECT coalesce(max(seq), 0) FROM events)",
                uuid.uuid4().hex,
            )

    def overflow(self, max_messages: int, max_age: float | None) -> list[tuple[int, bool]]:
        """The messages past the bounds, and whether each was taught on purpose."""
        query, cutoff = (
            "SELECT id, deliberate FROM messages WHERE deliberate IN (0, 1) AND",
            time.time() - (max_age or 0),
        )
        old = self.database.rows(f"{query} taught < ?", cutoff) if max_age else []
        excess = sum(self.counts()) - len(old) - max_messages
        if excess > 0:
            old += self.database.rows(
                f"{query} taught >= ? ORDER BY deliberate, taught, id LIMIT ?",
                cutoff if max_age else 0,
                excess,
            )
        return [(message, bool(deliberate)) for message, deliberate in old]

    def expire(self, messages: Sequence[int]) -> None:
        for start in range(0, len(messages), _PAGE):
            with self.database.transaction():
                query = "SELECT * FROM events WHERE standing = 1 AND message IN ({})"
                rows = self.database.rows_in(query, messages[start : start + _PAGE])
                self._withdraw([Event(*row) for row in rows], "expire", "past the ledger's bounds")

    def check_writable(self) -> None:
        with self.database.transaction():
            self.database.rows("UPDATE ledger SET head = head")

    def counts(self) -> tuple[int, int]:
        total, spam = self.database.rows("SELECT count(*), coalesce(sum(spam), 0) FROM messages")[0]
        return total - int(spam), int(spam)

    def corrections_since(self, moment: float) -> tuple[int, int]:
        """How many messages were corrected to ham, and to spam."""
        query = (
            "SELECT spam, count(*) FROM events WHERE standing = 1"
            " AND authority = ? AND time >= ? GROUP BY spam"
        )
        found = {spam: count for spam, count in self.database.rows(query, int(Authority.CORRECTION), moment)}
        return found.get(0, 0), found.get(1, 0)

    def history(self, selection: Selection, limit: int | None = None) -> list[Event]:
        """Latest first. A source also selects the folders below it."""
        source = selection.source and storable(selection.source).rstrip("/")
        tests = {
            "owner = ?": selection.owner,
            "time >= ?": selection.since,
            "time < ?": selection.until,
            f"substr(source || '/', 1, {len(source or '') + 1}) = ?": None
            if source is None
            else source + "/",
        }
        given = {test: value for test, value in tests.items() if value is not None}
        query = "SELECT * FROM events WHERE " + " AND ".join(["1 = 1", *given])
        if selection.identities is None:
            rows = self.database.rows(f"{query} ORDER BY seq DESC LIMIT ?", *given.values(), limit or 2**62)
        else:
            rows = self.database.rows_in(
                query + " AND message IN ({})", self._ids(selection.identities).values(), *given.values()
            )
        return [Event(*row) for row in sorted(rows, reverse=True)[: limit or None]]

    def position(self) -> Position:
        query = "SELECT id, head, coalesce((SELECT time FROM events WHERE seq = head), 0) FROM ledger"
        return Position(*self.database.rows(query)[0])

    def taught_messages(self) -> tuple[Position, list[TaughtMessage]]:
        """Everything that stands, in the order it was first taught."""
        query = (
            f"SELECT message, identity, {_CLAIM} FROM events JOIN messages ON id = message"
            " WHERE standing = 1 AND message >= ? AND message < ? ORDER BY message"
        )
        found: list[TaughtMessage] = []
        with self.database.transaction(write=False):
            position = self.position()
            start = self.database.value("SELECT min(id) FROM messages")
            while start is not None:
                found += _lessons(self.database.rows(query, start, start + _PAGE))
                start = self.database.value("SELECT min(id) FROM messages WHERE id >= ?", start + _PAGE)
        return position, found

    def changes(self, since: Position, limit: int) -> Changes | None:
        """The next events' effect. None if `since` is not in this history, or no longer."""
        database = self.database
        with database.transaction(write=False):
            ledger, compacted = database.rows("SELECT id, compacted FROM ledger")[0]
            query = "SELECT seq, time, action, message FROM events WHERE seq >= ? ORDER BY seq LIMIT ?"
            events = database.rows(query, since.seq, limit + 1)
            if ledger != since.ledger or since.seq < compacted:
                return None
            if since.seq and (not events or events.pop(0)[:2] != since[1:]):
                return None
            rows = database.rows_in(
                f"SELECT message, identity, {_CLAIM} FROM events JOIN messages ON id = message"
                " WHERE standing = 1 AND message IN ({}) ORDER BY message",
                {message for _, _, action, message in events if action != "expire"},
            )
        actions = [action for _, _, action, _ in events]
        lessons = sorted(_lessons(rows), key=lambda lesson: max(claim.seq for claim in lesson.lessons))
        position = Position(ledger, *events[-1][:2]) if events else since
        return Changes(position, lessons, actions.count("forget"), actions.count("expire"))

    def packed(self, messages: Iterable[int]) -> dict[int, bytes]:
        """Their extracts. Messages that were erased meanwhile are left out."""
        rows = self.database.rows_in("SELECT message, data FROM extracts WHERE message IN ({})", messages)
        return {message: data for message, data in rows}

    def labels(self, identities: Iterable[bytes]) -> dict[bytes, Label]:
        query = "SELECT identity, spam, deliberate FROM messages WHERE identity IN ({})"
        rows = self.database.rows_in(query, set(identities))
        return {identity: Label(bool(spam), bool(deliberate)) for identity, spam, deliberate in rows}

    def known_identities(self, identities: Collection[bytes]) -> set[bytes]:
        """Those that were taught or seen in a folder. What was forgotten is still known to have been seen."""
        return {
            identity
            for table in ("messages", "whereabouts")
            for (identity,) in self.database.rows_in(
                f"SELECT identity FROM {table} WHERE identity IN ({{}})", identities
            )
        }

    def _ids(self, identities: Iterable[bytes]) -> dict[bytes, int]:
        rows = self.database.rows_in(
            "SELECT identity, id FROM messages WHERE identity IN ({})", set(identities)
        )
        return {identity: message for identity, message in rows}

    def _claims(self, messages: Iterable[int]) -> defaultdict[int, list[Lesson]]:
        claims = defaultdict(list)
        query = f"SELECT message, {_CLAIM} FROM events WHERE standing = 1 AND message IN ({{}})"
        for row in self.database.rows_in(query, messages):
            claims[row[0]].append(_claim(row))
        return claims

    def _append(self, events: Sequence[Event]) -> None:
        if events:
            self.database.many("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", events)
            self.database.rows("UPDATE ledger SET head = ?", events[-1].seq)

    def _withdraw(self, events: Sequence[Event], action: str, reason: str) -> None:
        database, now = self.database, time.time()
        head = database.value("SELECT head FROM ledger")
        database.rows_in("UPDATE events SET standing = 0 WHERE seq IN ({})", [event.seq for event in events])
        self._append(
            [
                event._replace(seq=seq, time=now, action=action, reason=reason, standing=0)
                for seq, event in enumerate(events, head + 1)
            ]
        )
        self._resummarize({event.message for event in events})
        self._compact()

    def _resummarize(self, touched: set[int]) -> None:
        """After lessons were taken away. A message goes with its last one."""
        database = self.database
        left = self._claims(touched)
        summaries = [(*_summary(claims), message) for message, claims in left.items()]
        database.many("UPDATE messages SET spam = ?, deliberate = ? WHERE id = ?", summaries)
        database.rows_in("DELETE FROM messages WHERE id IN ({})", touched - left.keys())
        database.rows_in("DELETE FROM extracts WHERE message IN ({})", touched - left.keys())

    def _compact(self) -> None:
        database = self.database
        query = "SELECT seq FROM events WHERE standing = 0 ORDER BY seq DESC LIMIT 1 OFFSET ?"
        if horizon := database.value(query, _TOMBSTONES):
            database.rows("DELETE FROM events WHERE standing = 0 AND seq <= ?", horizon)
            database.rows("UPDATE ledger SET compacted = ? WHERE compacted < ?", horizon, horizon)


def _adds_something(standing: list[Lesson], new: Lesson) -> bool:
    own = [claim for claim in standing if claim.owner == new.owner]
    if not own:
        return True
    current = _strongest(own)
    if new.rank < current.rank:
        return False
    overruled = new.authority.is_deliberate and _strongest(standing).spam != new.spam
    return new.spam != current.spam or new.rank[0] > current.rank[0] or overruled


def _strongest(claims: list[Lesson]) -> Lesson:
    return max(claims, key=lambda claim: claim.rank)


def _summary(claims: list[Lesson]) -> tuple[int, int]:
    strongest = _strongest(claims)
    return int(strongest.spam), int(strongest.authority.is_deliberate)


def _claim(row: Row) -> Lesson:
    owner, spam, authority, seq = row[-4:]
    return Lesson(sys.intern(owner), bool(spam), _AUTHORITIES[authority], seq)


def _lessons(rows: list[Row]) -> Iterator[TaughtMessage]:
    for (message, identity), group in groupby(rows, itemgetter(0, 1)):
        by_owner: dict[str, Lesson] = {}
        for claim in sorted(map(_claim, group), key=lambda claim: claim.rank, reverse=True):
            by_owner.setdefault(claim.owner, claim)
        yield TaughtMessage(message, identity, tuple(by_owner.values()))
