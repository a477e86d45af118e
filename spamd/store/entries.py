"""What is recorded of a message that passed: by the journal, and with held mail."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from spamd.errors import StoreError
from spamd.store.database import Row, storable

OUTCOME_COLUMNS = (
    "position, recipient, owner, verdict, probability, model_probability, action, reason, verdict_of, reply"
)

_LONGEST_TEXT = 400  # characters of a subject, an address or a reply


class RecipientOutcome(NamedTuple):
    position: int  # among the envelope's recipients
    recipient: str  # as the envelope has it; empty where none was named
    user: str  # its canonical form
    verdict: str
    probability: float | None  # as the headers showed it
    model_probability: float | None
    action: str  # deliver, hold, reject or defer
    reason: str | None = None  # what overruled the model, if anything did
    verdict_of: str | None = None  # the other recipient whose verdict a shared copy carried
    reply: str | None = None  # the next hop's

    @property
    def domain(self) -> str:
        return domain_of(self.recipient)


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Part of the store's format: add fields only at the end, with a default."""

    id: str
    time: float
    via: str
    outcomes: Sequence[RecipientOutcome] = ()
    client: str | None = None
    sender: str | None = None  # of the envelope
    author: str = ""  # the From header, decoded
    author_address: str = ""
    subject: str = ""
    message_id: str | None = None
    queue_id: str | None = None
    size: int = 0
    identity: bytes | None = None  # None if the message could not be read
    signs: Sequence[str] = ()
    reasons: bytes | None = None  # the explanation as it stood; the store does not look inside
    packed: bytes | None = None  # the extract
    sketch: bytes | None = None  # for finding near copies


_DECODER = msgspec.msgpack.Decoder(Entry)


def domain_of(address: str) -> str:
    _, at, domain = address.rpartition("@")
    return tidy(domain.lower()) if at else ""


def tidy(text: str) -> str:
    """Text from mail, bounded, and fit for a column."""
    text = text[:_LONGEST_TEXT]
    return text if text.isprintable() else storable(text)[:_LONGEST_TEXT]


def without_outcomes(entry: Entry) -> Entry:
    """Tidied for `encode`. The outcomes get rows of their own."""
    return msgspec.structs.replace(
        entry,
        outcomes=(),
        client=entry.client and tidy(entry.client),
        sender=entry.sender and tidy(entry.sender),
        author=tidy(entry.author),
        author_address=tidy(entry.author_address),
        subject=tidy(entry.subject),
        message_id=entry.message_id and tidy(entry.message_id),
        queue_id=entry.queue_id and tidy(entry.queue_id),
    )


def encode(entry: Entry) -> bytes:
    return msgspec.msgpack.encode(entry)


def decode(data: bytes, outcomes: Sequence[RecipientOutcome] = ()) -> Entry:
    try:
        return msgspec.structs.replace(_DECODER.decode(data), outcomes=outcomes)
    except ValueError as error:
        raise StoreError(f"the store is damaged: an entry does not decode ({error})") from error


def outcome_row(outcome: RecipientOutcome) -> Row:
    """OUTCOME_COLUMNS, and the domain."""
    return (
        outcome.position,
        tidy(outcome.recipient),
        tidy(outcome.user),
        str(outcome.verdict),
        outcome.probability,
        outcome.model_probability,
        str(outcome.action),
        outcome.reason and tidy(outcome.reason),
        outcome.verdict_of and tidy(outcome.verdict_of),
        outcome.reply and tidy(outcome.reply),
        outcome.domain,
    )
