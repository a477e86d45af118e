"""Fetches a signer's key, and checks a DKIM or ARC signature with it. Results are RFC 8601's words."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key
from dkim.util import InvalidTagValueList, parse_tag_value

from spamd.senders.exchange import LookupFailedError, Question
from spamd.senders.lookups import Lookups
from spamd.senders.signatures import Signature

_FEWEST_BITS = 1024  # RFC 8301
# These keep one check well under a millisecond, so that it can run on the event loop.
_MOST_BITS = 8192
_LARGEST_EXPONENT = 1 << 33
_LONGEST_RECORD = 4096
_MOST_RECORDS = 4


class _Key(NamedTuple):
    type: str
    public: RSAPublicKey | Ed25519PublicKey
    allows_subdomains: bool


async def verify_all(signatures: Sequence[Signature], lookups: Lookups) -> list[str]:
    for signature in signatures:
        if not signature.result:
            lookups.start(_question(signature))
    return [signature.result or await _verify(signature, lookups) for signature in signatures]


def _question(signature: Signature) -> Question:
    return Question(f"{signature.selector}._domainkey.{signature.domain}", "TXT")


async def _verify(signature: Signature, lookups: Lookups) -> str:
    try:
        answer = await lookups.get(_question(signature))
    except LookupFailedError:
        return "temperror"
    records = (record for record in answer.records[:_MOST_RECORDS] if len(record) <= _LONGEST_RECORD)
    key = next(filter(None, map(_read_key, records)), None)
    if (
        not key
        or key.type != signature.key_type
        or (signature.is_for_subdomain and not key.allows_subdomains)
    ):
        return "permerror"
    try:
        if isinstance(key.public, Ed25519PublicKey):
            key.public.verify(signature.value, signature.digest)
        elif key.public.key_size < _FEWEST_BITS:
            return "policy"
        else:
            key.public.verify(signature.value, signature.digest, PKCS1v15(), Prehashed(SHA256()))
    except InvalidSignature:
        return "fail"
    return "pass"


@lru_cache(maxsize=1024)
def _read_key(record: str) -> _Key | None:
    """None if it is malformed, revoked, or not meant for mail (RFC 6376, section 3.6.1)."""
    try:
        tags = parse_tag_value("".join(record.split()).encode())
        key_type = tags.get(b"k", b"rsa").decode()
        public = _public_key(key_type, base64.b64decode(tags.get(b"p", b"")))
    except (InvalidTagValueList, ValueError, UnsupportedAlgorithm):
        return None
    is_for_us = (
        tags.get(b"v", b"DKIM1") == b"DKIM1"
        and b"sha256" in tags.get(b"h", b"sha256").split(b":")
        and not {b"*", b"email"}.isdisjoint(tags.get(b"s", b"*").split(b":"))
    )
    return _Key(key_type, public, b"s" not in tags.get(b"t", b"").split(b":")) if is_for_us else None


def _public_key(key_type: str, data: bytes) -> RSAPublicKey | Ed25519PublicKey:
    if key_type == "ed25519":
        return Ed25519PublicKey.from_public_bytes(data)
    public = load_der_public_key(data)
    if not isinstance(public, RSAPublicKey):
        raise ValueError("not an RSA key")
    if public.key_size > _MOST_BITS or public.public_numbers().e > _LARGEST_EXPONENT:
        raise ValueError("too costly to check")
    return public
