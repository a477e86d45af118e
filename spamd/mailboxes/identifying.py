"""Tells which messages some copies are, in a sandbox, for those who move them."""

from collections.abc import Iterable

from spamd.mail.extract import Depth
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.pipeline.readers import Readers

Identifiers = Readers[bytes, bytes]


def identifiers() -> Identifiers:
    return Readers(_identify, depths=list(Depth)[:1])


def _identify(jobs: Iterable[tuple[bytes, Depth]]) -> list[bytes]:
    return [identity(parse(raw)) for raw, _ in jobs]
