"""Turns a message and a label into a lesson in the ledger.

In order: teaching or forgetting one message, choosing a lesson's label source, reading a message in a
sandbox, and the ledger's bounds. Nothing here refits the model: a daemon follows the ledger, and other
callers use `follower.after_teaching`. Raises StoreError and UnreadableError.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.mail import identity
from spamd.mail.extract import Depth, extract, preload
from spamd.mail.identity import format_1_identities
from spamd.mail.message import Entity, parse
from spamd.model.lessons import MINIMUM_OF_EACH, LabelSource
from spamd.sandbox.pool import BlockingPool
from spamd.store.digests import DigestMark, digest_mark
from spamd.store.extracts import pack
from spamd.store.ledger import NewLesson, Outcome, Selection
from spamd.store.store import Store

# Messages submitted together are corrections if they are few: a share of the store, within these limits.
MAX_CORRECTIONS_AT_ONCE = 100
_MIN_CORRECTIONS_AT_ONCE = 5
_CORRECTIONS_SHARE_OF_STORE = 0.1
_SAME_RUN_SECONDS = 60

Job = TypeVar("Job")
Result = TypeVar("Result")
T = TypeVar("T")

_CHUNK_MESSAGES = 256
_CHUNK_BYTES = 8 * 1024 * 1024
_log = logging.getLogger(__name__)


class LabelBasis(Enum):
    """How a label came about."""

    USER_ACTION = auto()  # a user moved it, gave it a keyword, or corrected its verdict
    SUBMITTED = auto()  # given with its label: to a command, the library, spamc or a labelled folder
    OTHER_FILTER = auto()  # a mail client or an earlier filter may have filed it unattended
    READ_AND_KEPT = auto()
    OUR_VERDICT = auto()  # we flagged it, and nobody objected


class Identities(NamedTuple):
    """The identities under which the store may know one message."""

    current: bytes
    # Its identities in store format 1, this copy's own first. An upgraded store still uses them, because
    # it keeps no whole messages from which to compute new ones.
    former: Sequence[bytes]

    @property
    def likeliest_first(self) -> list[bytes]:
        return [*self.former[:1], self.current, *self.former[1:]]


class LessonInput(NamedTuple):
    identities: Identities
    packed: bytes  # the extract
    is_forward: bool  # it has another message attached
    was_marked: bool  # a filter had wrapped or rewritten it, and this is of the original
    digest_mark: DigestMark | None  # if it claims to be a digest of held mail, which is never learned


class UnreadableError(SpamdError):
    """Reading the message exceeded a limit on time or memory. Nothing was changed."""


def teach(store: Store, config: Config, raw: bytes, *, spam: bool, user: str | None, source: str) -> Outcome:
    """Teach one message. `source` names the caller in the history. Without a user, it is the operator's.

    A digest of held mail teaches nothing, and counts as known.
    """
    lesson_input = _read_in_sandbox(read_for_lesson, raw)
    if store.digests.is_digest(lesson_input.digest_mark):
        return Outcome.KNOWN
    [identity] = stored_identities(store, [lesson_input.identities])
    owner = canonical(user or "", config.users)
    in_bulk = is_part_of_bulk(store, identity, spam=spam, owner=owner, source=source)
    label_source = label_source_of(LabelBasis.SUBMITTED, in_bulk=in_bulk)
    lesson = NewLesson(identity, lesson_input.packed, owner, spam, label_source, source, "taught on request")
    return store.ledger.teach([lesson])[0]


def forget(store: Store, config: Config, raw: bytes, user: str | None) -> int:
    """Undo a user's lessons on the message, or everybody's for None. Return 0 if there were none."""
    owner = None if user is None else canonical(user, config.users)
    return store.ledger.forget(Selection(_read_in_sandbox(identities_of, raw).likeliest_first, owner))


def label_source_of(basis: LabelBasis, *, in_bulk: bool = False) -> LabelSource:
    """Return the label source of a lesson. Every caller that teaches decides it here.

    A correction is pinned and counted as a mistake of ours. Training and corrections outrank inferences.
    """
    match basis:
        case LabelBasis.USER_ACTION:
            return LabelSource.CORRECTION
        case LabelBasis.SUBMITTED:
            return LabelSource.TRAINING if in_bulk else LabelSource.CORRECTION
        case LabelBasis.OTHER_FILTER | LabelBasis.READ_AND_KEPT:
            return LabelSource.INFERENCE
        case LabelBasis.OUR_VERDICT:
            return LabelSource.AUTOLEARN


def is_bulk(store: Store, messages: int) -> bool:
    """Return whether this many messages, submitted together, are training rather than corrections."""
    if messages > MAX_CORRECTIONS_AT_ONCE:
        return True
    ham, spam = store.ledger.counts()
    if min(ham, spam) < MINIMUM_OF_EACH:
        return True  # there have been no verdicts to correct
    return messages > max(_MIN_CORRECTIONS_AT_ONCE, _CORRECTIONS_SHARE_OF_STORE * (ham + spam))


def is_part_of_bulk(store: Store, identity: bytes, *, spam: bool, owner: str, source: str) -> bool:
    """Like `is_bulk` for a single message, counting those that the same caller has just submitted."""
    earlier = store.ledger.history(Selection([identity]))
    if any(event.standing and bool(event.spam) != spam for event in earlier):
        return False  # it reverses an earlier lesson, so it is a correction
    since = time.time() - _SAME_RUN_SECONDS
    latest = store.ledger.history(Selection(), 2 * MAX_CORRECTIONS_AT_ONCE)
    same_run = [event for event in latest if (event.owner, event.source) == (owner, source)]
    return is_bulk(store, 1 + sum(event.time > since for event in same_run))


def read_for_lesson(message: Entity) -> LessonInput:
    """Return what a lesson needs of a message, without other filters' marks. Call it in a sandbox."""
    original = identity.unwrapped(message)
    return LessonInput(
        _identities(message, original),
        pack(extract(original)),
        bool(identity.attached_messages(original)),
        original is not message,
        digest_mark(original),
    )


def identities_of(message: Entity) -> Identities:
    return _identities(message, identity.unwrapped(message))


def _identities(message: Entity, original: Entity) -> Identities:
    former = format_1_identities(message)
    if original is not message:
        former += format_1_identities(original)
    if as_saved := message.as_saved or original.as_saved:
        former += identities_of(as_saved).likeliest_first
    return Identities(identity.identity(original), former)


def stored_identities(store: Store, messages: Sequence[Identities]) -> list[bytes]:
    """Return, for each message, the identity that the store knows, or else its current one."""
    known = store.ledger.known_identities({each for message in messages for each in message.likeliest_first})
    return [
        next((each for each in message.likeliest_first if each in known), message.current)
        for message in messages
    ]


def whole_message_pool(read: Callable[[Job], Result]) -> BlockingPool[Job, Result]:
    """Return a sandbox pool that never falls back to a part of a message, which would mislead."""

    def work(jobs: Iterable[tuple[Job, Depth]]) -> list[Result]:
        return [read(job) for job, _ in jobs]

    return BlockingPool(work, [Depth.WHOLE])


def _read_in_sandbox(read: Callable[[Entity], Result], raw: bytes) -> Result:
    def parse_and_read(message: bytes) -> Result:
        return read(parse(message))

    preload()  # else each call's sandbox would import it anew
    with whole_message_pool(parse_and_read) as pool:
        [(result, overrun)] = pool.read([raw])
    if result is None:
        raise UnreadableError(f"the message cannot be learned: {overrun}")
    return result


def chunks(items: Iterable[T], size: Callable[[T], int], most: int = _CHUNK_MESSAGES) -> Iterator[list[T]]:
    """Yield batches that are bounded in count and in bytes."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) >= most or total >= _CHUNK_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def surplus_messages(store: Store, config: Config) -> tuple[list[int], str]:
    """Return the messages past the ledger's bounds, and a description of them for the user."""
    surplus = store.ledger.overflow(config.learn.max_messages, config.learn.max_age)
    deliberate = sum(is_deliberate for _, is_deliberate in surplus)
    description = (
        f"{len(surplus)} messages past learn.max_messages or learn.max_age"
        f" ({len(surplus) - deliberate} inferred, {deliberate} trained or corrected)"
    )
    return [message for message, _ in surplus], description


def enforce_bounds(store: Store, config: Config) -> None:
    messages, description = surplus_messages(store, config)
    if messages:
        _log.warning("dropping %s", description)
        store.ledger.expire(messages)


def missing_training(ham: int, spam: int) -> str | None:
    """Return a notice of how much training is needed before verdicts start, or None."""
    needs = [
        f"{MINIMUM_OF_EACH - count} more {label}"
        for label, count in (("ham", ham), ("spam", spam))
        if count < MINIMUM_OF_EACH
    ]
    return f"untrained: verdicts start after {' and '.join(needs)}" if needs else None
