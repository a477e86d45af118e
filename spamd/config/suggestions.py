"""What to say about a key or a value that is not known."""

import difflib
from collections.abc import Iterator

from spamd.config import schema
from spamd.config.schema import Shape

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
RETYPE_SPACES = "the file has no-break spaces, as text copied from a web page does; type plain ones"

_BLOCK = "senders are blocked with 'spamd block SENDER', not in this file"
_ALLOW = "use allow_senders, or 'spamd allow SENDER'"
_SPAM = "use thresholds.spam, a probability such as 0.9"

# Words from other filters, for which the nearest spelling would be bad advice.
_BY_WORD = {
    "block": _BLOCK,
    "black": _BLOCK,
    "deny": _BLOCK,
    "disallow": _BLOCK,
    "reject_sender": _BLOCK,
    "whitelist": _ALLOW,
    "welcomelist": _ALLOW,
    "allowlist": _ALLOW,
    "required_": _SPAM,
    "add_header": _SPAM,
    "quarantine": "use thresholds.hold",
    "trusted_networks": "use trusted_relays",
    "internal_networks": "use trusted_relays",
    "mynetworks": "use own_networks",
    "local_addrs": "use own_networks",
}


def closest(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def for_key(name: str, known: list[str]) -> str:
    if NO_BREAK_SPACE in name:
        return RETYPE_SPACES
    if ":" in name:
        return "put a space after the colon"
    word = name.lower().replace("-", "_")
    for foreign, remedy in _BY_WORD.items():
        if foreign in word:
            return remedy
    if word.partition(".")[0] in known and "." in word:
        outer, _, inner = word.partition(".")
        return f"write it as a section: {outer}: {{{inner}: ...}}"
    homes = [home for home, key in _keys(schema.whole_file(), "") if key == word]
    if homes and word not in known and not difflib.get_close_matches(word, known, 1, cutoff=0.8):
        places = " or ".join(f"under {home}" if home else "at the top level" for home in homes)
        return f"it belongs {places}; check the indentation"
    return closest(word, known)


def _keys(shape: Shape, home: str) -> Iterator[tuple[str, str]]:
    """Each key, after the section that it is in."""
    for name, inner in shape.settings.items():
        yield home, name
        yield from _keys(inner.item or inner, f"{home}.{name}" if home else name)
