"""What Postfix says about a message's origin in XFORWARD. The sender has no say in any of it."""

import re
from collections.abc import Mapping

ATTRIBUTES = (b"NAME", b"ADDR", b"PORT", b"PROTO", b"HELO", b"IDENT", b"SOURCE")
# SOURCE=LOCAL means "our own mail" only where Postfix is set up as the snippets show. They also make it
# greet with this prefix. Otherwise it may mean just "from this machine", as fetched mail is.
MARKS_OWN_MAIL = "marks-own-mail."

_UNKNOWN = (b"", b"[UNAVAILABLE]", b"[TEMPUNAVAIL]")
_ESCAPED = re.compile(rb"\+([0-9A-F]{2})")


def text(forwarded: Mapping[bytes, bytes], name: bytes) -> str | None:
    value = forwarded.get(name, b"")
    if value.upper() in _UNKNOWN:
        return None
    return _ESCAPED.sub(lambda escape: bytes([int(escape[1], 16)]), value).decode(errors="replace")


def is_own(forwarded: Mapping[bytes, bytes], greeting: str) -> bool:
    return greeting.startswith(MARKS_OWN_MAIL) and forwarded.get(b"SOURCE", b"").upper() == b"LOCAL"
