"""What a calendar shows of an invitation (RFC 5545). Lines that it does not understand are skipped."""

import re
from itertools import islice

from spamd.mail import limits
from spamd.mail.content import Content
from spamd.mail.html import without_tags
from spamd.mail.links import written_in

_FOLD = re.compile(rb"\n[ \t]")
_SHOWN_PROPERTY = re.compile(
    r"""^(?P<name>SUMMARY|DESCRIPTION|LOCATION|COMMENT|X-ALT-DESC|URL|ATTACH|CONFERENCE)
    (?: ; (?: "[^"\n]*+" | [^":\n] )*+ )?   # parameters
    : (?P<value>.*)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ONLY_LINKS = ("URL", "ATTACH", "CONFERENCE")
_PROPERTIES = 100


def unfolded(data: bytes) -> bytes:
    """Before decoding, since a line may be folded inside a character."""
    return _FOLD.sub(b"", data.replace(b"\r\n", b"\n"))


def read(source: str) -> Content:
    content = Content()
    for found in islice(_SHOWN_PROPERTY.finditer(source), _PROPERTIES):
        value = _unescaped(found["value"][: limits.TEXT_CHARS])
        if found["name"].upper() in _ONLY_LINKS:
            content.links += written_in(value)
        else:
            content.add(without_tags(value))  # calendars show HTML in a description
        if len(content.text) > limits.ATTACHMENT_CHARS:
            break
    return content


def _unescaped(value: str) -> str:
    return value.replace("\\n", " ").replace("\\N", " ").replace("\\,", ",").replace("\\;", ";")
