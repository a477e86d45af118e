"""What makes two copies one message. Identities are stored, so a change here needs a way back."""

import hashlib
import re

from spamd.mail.decoding import header_text
from spamd.mail.marks import untagged
from spamd.mail.message import UNSTABLE_BYTES, Entity, body_digest

_BYTES = 16
_IDENTIFYING = frozenset(b"from sender reply-to to cc subject date content-type".split())
_DOMAIN = re.compile(rb"@[\w.-]+")

_FORMAT_1_IDENTIFYING = (b"from", b"to", b"cc", b"subject", b"date", b"message-id")
_FORMAT_1_BODY_BYTES = 512 * 1024
_FORMAT_1_UNSTABLE_BYTES = b" \t\n\0\x80"


def identity(message: Entity) -> bytes:
    """A hash of what the author wrote: who, to whom, when, about what, and the whole body."""
    lines = [
        name + b":" + (_plain_subject(value) if name == b"subject" else value)
        for name, value in message.fields
        if name in _IDENTIFYING or (name == b"message-id" and _is_the_authors(value, message))
    ]
    # A filter that tags a message without a subject gives it one, and may reorder the fields.
    written = b"\1".join(sorted(line for line in lines if line != b"subject:"))
    return _hash(written.translate(None, UNSTABLE_BYTES) + body_digest(message))


def format_1_identity(message: Entity) -> bytes:
    """The identity under which a store of format 1 knew the message."""
    return _format_1_hash(message.first, message.body)


def format_1_identities(message: Entity) -> list[bytes]:
    """That of this copy, and if a filter has tagged its subject, that of a copy without the tag."""
    copies = [message.first]
    subject = message.get(b"subject")
    if (plain := untagged(subject.decode("latin-1")).encode("latin-1")) != subject:
        copies.append(message.first | {b"subject": plain})
    return [_format_1_hash(fields, message.body) for fields in copies]


def _format_1_hash(fields: dict[bytes, bytes], body: bytes) -> bytes:
    pieces = [*(fields.get(name, b"") for name in _FORMAT_1_IDENTIFYING), body[:_FORMAT_1_BODY_BYTES]]
    return _hash(b"\1".join(pieces).translate(None, _FORMAT_1_UNSTABLE_BYTES))


def _is_the_authors(message_id: bytes, message: Entity) -> bool:
    """Any other may be an MTA's, which adds one to one copy where another has none."""
    domain = _DOMAIN.search(message_id.lower())
    return domain is not None and domain[0] in _DOMAIN.findall(message.get(b"from").lower())


def _plain_subject(value: bytes) -> bytes:
    """Decoded, because a filter that tags a subject may encode all of it anew."""
    text = header_text(value) if b"=?" in value else value.decode(errors="surrogateescape")
    return untagged(text).encode(errors="surrogateescape")


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_BYTES]
