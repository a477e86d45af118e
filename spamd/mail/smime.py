"""Opens the CMS container (RFC 5652) in which S/MIME wraps a message. No signature is verified.

asn1crypto reads the BER that mail clients write; cryptography reads only DER. It is slow to import, so
mime.py imports this module at first use.
"""

import re
import zlib

from asn1crypto import cms

from spamd.mail import limits
from spamd.mail.content import Note

_ENCRYPTED = ("enveloped_data", "authenticated_enveloped_data")
# A signed file, such as invoice.pdf.p7m, has no MIME header.
_MIME_HEADER = re.compile(rb"(?:[!-9;-~]++:.*+\n(?>[ \t].*+\n)*+)*?content-[\w-]++:", re.IGNORECASE)


def wrapped_entity(container: bytes, notes: set[Note]) -> bytes | None:
    """Return the MIME entity in a signed or compressed container. Add to `notes` if it is encrypted."""
    try:
        outer = cms.ContentInfo.load(container)
        kind = outer["content_type"].native
        if kind in _ENCRYPTED:
            notes.add(Note.ENCRYPTED)
        if kind not in ("signed_data", "compressed_data"):
            return None
        content = outer["content"]["encap_content_info"]["content"].native
        if kind == "compressed_data":
            content = zlib.decompressobj().decompress(content, limits.BODY_BYTES)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, zlib.error):  # it is damaged
        return None
    is_entity = isinstance(content, bytes) and _MIME_HEADER.match(content, 0, limits.HEADER_BYTES)
    return content if is_entity else None
