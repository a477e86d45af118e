"""One pass over one account: compare its folders with what we knew, and teach what that means."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from spamd.config import Config
from spamd.errors import FolderError
from spamd.mail.message import Entity, identity, looks_like_mail, parse
from spamd.mail.trace import delivery
from spamd.mailboxes import moves
from spamd.mailboxes.base import READ, Account, BusyError, Copy, Folder, Place
from spamd.model.lessons import Authority
from spamd.store.ledger import NewLesson, Outcome
from spamd.store.sightings import CopyState, FolderState, Sightings
from spamd.store.store import Store
from spamd.training.teaching import FEW, chunks, packed_extract

# A copy that is back within this time was only missed by a listing.
_MISSED_SECONDS = 5.0
_FLAGGED = {b"spam": True, b"ham": False, b"unsure": False}
_log = logging.getLogger(__name__)


@dataclass
class Result:
    errors: dict[str, str] = field(default_factory=dict)  # by folder
    learned: set[str] = field(default_factory=set)  # folders that taught something
    again_at: float = float("inf")  # when there will be work even if nothing changes


class _Work(NamedTuple):
    folder: Folder
    id: int
    stamp: str | None
    listing: dict[str, str]
    known: dict[str, CopyState]


class _Seen(NamedTuple):
    name: str
    identity: bytes
    arrived: float
    message: Entity | None


class Pass:
    def __init__(
        self, store: Store, config: Config, account: Account, stopping: Callable[[], bool] = bool
    ) -> None:
        self._store, self._account, self._stopping = store, account, stopping
        self._grace = config.learn.grace
        self._verdict_header = f"{config.headers.prefix}-verdict".lower().encode()
        self._sightings = Sightings(store.database, account.name, account.owner)
        self._places: dict[int, Place] = {}
        self._just_left: set[tuple[Place, bytes]] = set()
        self._now = time.time()
        self._result = Result()

    def run(self) -> Result:
        """Absences in every folder are noted before any arrival is judged."""
        # Junk comes last, so that a message first seen in two places counts as junked.
        folders = sorted(self._account.folders, key=lambda folder: folder.place == Place.JUNK)
        states = self._sightings.folders(
            [(folder.place, folder.name) for folder in folders], drop_others=self._account.complete
        )
        work: list[_Work] = []
        for folder, state in zip(folders, states, strict=True):
            self._places[state.id] = folder.place
            self._guarded(folder, partial(self._list, folder, state, work))
        for item in work:
            self._guarded(item.folder, partial(self._study, item))
        return self._result

    def _guarded(self, folder: Folder, step: Callable[[], None]) -> None:
        try:
            step()
        except BusyError:
            self._again_in(1)
        except (OSError, FolderError) as error:
            folder.problem = str(error)
        if folder.problem:
            self._result.errors[folder.name] = folder.problem

    def _again_in(self, seconds: float) -> None:
        self._result.again_at = min(self._result.again_at, self._now + seconds)

    def _is_over(self, waiting: float | None) -> bool:
        if waiting is not None and waiting + self._grace > self._now and self._grace:
            self._again_in(waiting + self._grace - self._now)
            return False
        return waiting is not None

    def _list(self, folder: Folder, state: FolderState, work: list[_Work]) -> None:
        stamp = folder.stamp()
        if stamp is not None and stamp == state.stamp and not self._is_over(state.waiting):
            return
        listing, known = folder.listing(), self._sightings.copies(state.id)
        absent = [copy for name, copy in known.items() if name not in listing]
        lost = [copy for copy in absent if copy.gone and copy.gone < self._now - _MISSED_SECONDS]
        if absent:
            with self._store.database.transaction():
                self._sightings.save_copies(
                    state.id, [copy._replace(gone=self._now) for copy in absent if not copy.gone]
                )
                self._sightings.drop_copies(state.id, lost)
        if len(absent) > len(lost) or folder.unsettled:
            stamp = None
            self._again_in(1 if folder.unsettled else _MISSED_SECONDS + 0.1)
        known = {name: copy for name, copy in known.items() if name in listing}
        self._just_left.update((folder.place, copy.identity) for copy in absent if not copy.gone)
        changed = {
            name: flags
            for name, flags in listing.items()
            if (copy := known.get(name)) is None
            or copy.gone
            or copy.flags != flags
            or self._is_over(copy.waiting)
        }
        work.append(
            _Work(folder, state.id, stamp, changed, {name: known[name] for name in changed if name in known})
        )

    def _study(self, work: _Work) -> None:
        unread = len(work.listing)
        for copies in chunks(
            work.folder.read(list(work.listing)) if unread else (), lambda copy: len(copy.raw)
        ):
            self._record(work, [self._open(work.folder, copy) for copy in copies])
            unread -= len(copies)
            if self._stopping():
                return
        with self._store.database.transaction():
            self._sightings.finish(work.id, None if unread or work.folder.problem else work.stamp)

    def _open(self, folder: Folder, copy: Copy) -> _Seen:
        if not looks_like_mail(copy.raw):
            _log.warning("%s: %s is not mail; skipped", folder.name, copy.name)
            return _Seen(copy.name, b"", copy.arrived, None)
        message = parse(copy.raw)
        return _Seen(copy.name, identity(message), copy.arrived, message)

    def _record(self, work: _Work, batch: list[_Seen]) -> None:
        """Lessons are stored together with the sightings that led to them, or not at all."""
        stored = self._sightings.whereabouts(seen.identity for seen in batch)
        memories = {
            key: moves.Memory(Place(place), {name: Place(at) for name, at in deliveries.items()}, settled)
            for key, (place, deliveries, settled) in stored.items()
        }
        copies, teachings = [], []
        for seen in batch:
            waiting = None
            if seen.message:
                memory, since = memories.get(seen.identity), self._grace_start(work, seen)
                decision = moves.decide(memory, self._sighting(work, seen, seen.message, memory, since))
                memories[seen.identity] = decision.memory
                if decision.wait:
                    waiting = since
                    self._again_in(since + self._grace - self._now)
                if decision.lesson:
                    teachings.append(self._teaching(work, seen, seen.message, decision.lesson))
            copies.append(CopyState(seen.name, seen.identity, work.listing[seen.name], waiting, None))
        with self._store.database.transaction():
            outcomes = self._store.ledger.teach(teachings)
            self._sightings.save_copies(work.id, copies)
            self._sightings.save_whereabouts(memories.items())
        if taught := len(outcomes) - outcomes.count(Outcome.KNOWN):
            self._result.learned.add(work.folder.name)
            _log.info(
                "learned %d from %s (%d relabelled)",
                taught,
                work.folder.name,
                outcomes.count(Outcome.RELABELLED),
            )

    def _grace_start(self, work: _Work, seen: _Seen) -> float:
        before = work.known.get(seen.name)
        if before is None:
            return min(seen.arrived, self._now)
        # Old mail that is opened today may yet be junked today.
        return before.waiting or (self._now if READ not in before.flags else seen.arrived)

    def _sighting(
        self, work: _Work, seen: _Seen, message: Entity, memory: moves.Memory | None, since: float
    ) -> moves.Sighting:
        before = work.known.get(seen.name)
        came_back = bool(before.gone) if before else (work.folder.place, seen.identity) in self._just_left
        arrived = before is None and not came_back
        if came_back and memory and memory.place != work.folder.place:
            # It has moved here only if it has left the other place.
            arrived = memory.place not in map(
                self._places.get, self._sightings.folders_holding(seen.identity)
            )
        return moves.Sighting(
            place=work.folder.place,
            flags=work.listing[seen.name],
            earlier_flags=before.flags if before else None,
            arrived=arrived,
            flagged=_FLAGGED.get(message.get(self._verdict_header)),
            delivery=delivery(message.fields),
            waited=since + self._grace <= self._now or not self._grace,
            filed_by_us=self._account.filed_by_us,
        )

    def _teaching(self, work: _Work, seen: _Seen, message: Entity, lesson: moves.Conclusion) -> NewLesson:
        in_bulk = work.folder.place in (Place.HAM, Place.SPAM) and len(work.listing) > FEW
        authority = Authority.TRAINING if in_bulk else lesson.authority
        packed = packed_extract(message)
        return NewLesson(
            seen.identity,
            packed,
            self._account.owner,
            lesson.spam,
            authority,
            work.folder.name,
            lesson.reason,
        )
