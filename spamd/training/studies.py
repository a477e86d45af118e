"""What a lesson needs of a message. Call `study` in a sandbox: see pipeline/teaching.py."""

from collections.abc import Sequence
from typing import NamedTuple

from spamd.mail import wrappers
from spamd.mail.extract import extract
from spamd.mail.identity import format_1_identities, identity
from spamd.mail.message import Entity
from spamd.store.packing import pack
from spamd.store.store import Store


class Identities(NamedTuple):
    current: bytes
    # In a store that began in format 1, which cannot be keyed anew because it keeps no whole messages.
    # The first is that of this very copy.
    former: Sequence[bytes]

    @property
    def likeliest_first(self) -> list[bytes]:
        return [*self.former[:1], self.current, *self.former[1:]]


class Study(NamedTuple):
    identities: Identities
    packed: bytes  # the extract
    is_forward: bool  # it has another message attached
    was_marked: bool  # a filter had wrapped or rewritten it, and this is of the original


def study(message: Entity) -> Study:
    original = wrappers.original(message)
    return Study(
        _identities(message, original),
        pack(extract(original)),
        bool(wrappers.attached(original)),
        original is not message,
    )


def identities_of(message: Entity) -> Identities:
    return _identities(message, wrappers.original(message))


def _identities(message: Entity, original: Entity) -> Identities:
    former = format_1_identities(message)
    if original is not message:
        former += format_1_identities(original)
    return Identities(identity(original), former)


def stored_identities(store: Store, messages: Sequence[Identities]) -> list[bytes]:
    """For each message, the identity under which the store knows it, or else will."""
    known = store.ledger.known_identities({each for message in messages for each in message.likeliest_first})
    return [
        next((each for each in message.likeliest_first if each in known), message.current)
        for message in messages
    ]
