"""Reads DKIM signatures, and does all of their checking that needs no key. Any bytes are accepted."""

import base64
import re
from collections.abc import Sequence
from typing import NamedTuple

import dkim
from dkim.util import InvalidTagValueList, parse_tag_value

from spamd.evidence.domains import same_domain
from spamd.senders.addresses import domain_of
from spamd.senders.signed import RawField, SignedMessage, header_hash

Tags = dict[bytes, bytes]

MOST_SIGNATURES = 5
# dkimpy raises IndexError for an i= that is the bare domain, and base64 raises ValueError.
MALFORMED = (dkim.DKIMException, InvalidTagValueList, ValueError, IndexError)

_MOST_READ = 50  # signatures, of which the author's own are checked first
_LONGEST_FIELD = 8 * 1024
_DNS_NAME = re.compile(r"[\w.-]{1,253}", re.ASCII)
_KEY_TYPES = {b"rsa-sha256": "rsa", b"ed25519-sha256": "ed25519"}  # RFC 8301 retired rsa-sha1
_FORMS = {b"simple": False, b"relaxed": True}


class Signature(NamedTuple):
    domain: str = ""
    selector: str = ""
    result: str | None = None  # if it is settled without the key
    key_type: str = ""
    digest: bytes = b""  # of what was signed
    value: bytes = b""
    is_for_subdomain: bool = False


def read_signatures(message: SignedMessage, author_domain: str, *, verify: bool) -> list[Signature]:
    fields = message.fields(b"dkim-signature")[:_MOST_READ]
    if len(fields) > MOST_SIGNATURES:
        fields.sort(key=lambda field: not same_domain(_signer(field), author_domain))
    if not verify:
        return [Signature(_signer(field), result="temperror") for field in fields[:MOST_SIGNATURES]]
    return [_read(message, field) for field in fields[:MOST_SIGNATURES]]


def tags_of(field: RawField) -> Tags:
    """Raises one of MALFORMED."""
    if len(field.value) > _LONGEST_FIELD:
        raise ValueError("too long")
    tags: Tags = parse_tag_value(field.value.translate(None, b" \t\r\n"))
    return tags


def over_message(message: SignedMessage, field: RawField, tags: Tags) -> Signature:
    """A DKIM-Signature or ARC-Message-Signature whose tags are validated. Raises one of MALFORMED."""
    header_form, _, body_form = tags.get(b"c", b"simple").lower().partition(b"/")
    body_form = body_form or b"simple"
    names = tags[b"h"].lower().split(b":")
    if b"from" not in names or header_form not in _FORMS or body_form not in _FORMS:
        raise ValueError("From is not signed, or the form is unknown")
    fields = message.signed_fields([*names, b"from"])  # a From that was added later breaks it
    signature = over_fields(fields, field, tags, relaxed=_FORMS[header_form])
    if signature.result:
        return signature
    body = message.body_hash(relaxed=_FORMS[body_form])
    if int(tags.get(b"l", body.length)) < body.length:
        return signature._replace(result="policy")  # anybody may have written the rest
    if body.digest != base64.b64decode(tags[b"bh"]):
        return signature._replace(result="fail")
    return signature


def over_fields(fields: Sequence[RawField], field: RawField, tags: Tags, *, relaxed: bool) -> Signature:
    domain, selector = domain_of(tags[b"d"].decode()), tags[b"s"].decode().lower()
    if not _DNS_NAME.fullmatch(domain) or not _DNS_NAME.fullmatch(selector):
        raise ValueError("no name in the DNS")
    if tags[b"a"] not in _KEY_TYPES:
        return Signature(domain, selector, "policy")
    return Signature(
        domain,
        selector,
        key_type=_KEY_TYPES[tags[b"a"]],
        digest=header_hash(fields, field, relaxed=relaxed),
        value=base64.b64decode(tags[b"b"]),
        is_for_subdomain=b"@" in tags.get(b"i", b"") and domain_of(tags[b"i"].decode()) != domain,
    )


def _signer(field: RawField) -> str:
    try:
        return domain_of(tags_of(field).get(b"d", b"").decode())
    except MALFORMED:
        return ""


def _read(message: SignedMessage, field: RawField) -> Signature:
    try:
        tags = tags_of(field)
        dkim.validate_signature_fields(tags)
        return over_message(message, field, tags)
    except MALFORMED:
        return Signature(result="permerror")
