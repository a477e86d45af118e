"""Tells which messages some copies are, in a sandbox, for those who move them."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from spamd.mail import trace
from spamd.mail.extract import Depth
from spamd.mail.identity import identity
from spamd.mail.message import Entity, parse
from spamd.pipeline.readers import Readers
from spamd.training.studies import Identities, identities_of


class Identified(NamedTuple):
    identity: bytes
    as_learned: Identities
    delivery: str  # differs when the same message is sent again, and not when a copy is moved


Identifiers = Readers[bytes, Identified]


def identifiers() -> Identifiers:
    return Readers(_identify_each, depths=list(Depth)[:1])


def _identify_each(jobs: Iterable[tuple[bytes, Depth]]) -> list[Identified]:
    return [_identify(parse(raw)) for raw, _ in jobs]


def _identify(message: Entity) -> Identified:
    delivery = f"{trace.delivery(message.fields)}-{zlib.crc32(message.get(b'message-id')):x}"
    return Identified(identity(message), identities_of(message), delivery)
