"""Reads messages for learning, in a sandbox, and teaches or forgets one on request.

Neither refits the model: a daemon follows the ledger, and others call `follower.after_teaching`.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.mail.extract import Depth, preload
from spamd.mail.message import Entity, parse
from spamd.pipeline.readers import Readers
from spamd.store.ledger import NewLesson, Outcome, Selection
from spamd.store.store import Store
from spamd.training import kinds
from spamd.training.kinds import Ground
from spamd.training.studies import identities_of, stored_identities, study

Job = TypeVar("Job")
Result = TypeVar("Result")


class UnreadableError(SpamdError):
    """Reading the message passes a limit on time or memory. Nothing was changed."""


def readers_for(read: Callable[[Job], Result]) -> Readers[Job, Result]:
    """Readers that take a message whole or not at all: a lesson from a part of it would mislead."""

    def work(jobs: Iterable[tuple[Job, Depth]]) -> list[Result]:
        return [read(job) for job, _ in jobs]

    return Readers(work, [Depth.WHOLE])


def teach(store: Store, config: Config, raw: bytes, *, spam: bool, user: str | None, source: str) -> Outcome:
    """`source` names the caller in the history. Without a user, the lesson is the operator's."""
    studied = _read(study, raw)
    [identity] = stored_identities(store, [studied.identities])
    owner = canonical(user or "", config.users)
    in_bulk = kinds.is_part_of_bulk(store, identity, spam=spam, owner=owner, source=source)
    kind = kinds.kind_of(Ground.HANDED_IN, in_bulk=in_bulk)
    lesson = NewLesson(identity, studied.packed, owner, spam, kind, source, "taught on request")
    return store.ledger.teach([lesson])[0]


def forget(store: Store, config: Config, raw: bytes, user: str | None) -> int:
    """Undo that user's lessons on the message, or for None everybody's. 0 if there were none."""
    owner = None if user is None else canonical(user, config.users)
    return store.ledger.forget(Selection(_read(identities_of, raw).likeliest_first, owner))


def _read(read: Callable[[Entity], Result], raw: bytes) -> Result:
    def parse_and_read(message: bytes) -> Result:
        return read(parse(message))

    preload()  # else each call's sandbox would import it anew
    with readers_for(parse_and_read) as readers:
        [(result, overrun)] = readers.read([raw])
    if result is None:
        raise UnreadableError(f"the message cannot be learned: {overrun}")
    return result
