"""Which text goes into which field. Each field is weighed as one witness."""

import re
from enum import IntEnum
from functools import lru_cache

from spamd.mail import authentication
from spamd.mail.extract import Extract

# Change this with anything that changes a feature: snapshots of another version are rebuilt.
TOKENIZER_VERSION = 1


class Field(IntEnum):
    PAIRS = 0
    WORDS = 1
    ROUTE = 2
    SENDER = 3
    HEADERS = 4
    LINKS = 5
    FORM = 6
    SUBJECT_GRAMS = 7
    HEADER_GRAMS = 8
    TEXT_GRAMS = 9

    @property
    def label(self) -> str:
        return self.name.lower().replace("_grams", " fragments").replace("pairs", "word pairs")


WORD_FIELDS = range(Field.WORDS, Field.SUBJECT_GRAMS)
GRAM_FIELDS = range(Field.SUBJECT_GRAMS, len(Field))

_FIELD_OF_HEADER = {
    "received": Field.ROUTE,
    "reply-to": Field.SENDER,
    "sender": Field.SENDER,
}
_GRAMS_ONLY = ("date", "to", "cc")  # as words too, they measured no better
# How a text is encoded must not change its verdict; signatures are long and random.
_NOT_EVIDENCE = frozenset(
    "subject from content-type content-transfer-encoding mime-version authentication-results "
    "dkim-signature domainkey-signature x-google-dkim-signature arc-seal arc-message-signature "
    "arc-authentication-results autocrypt".split()
)
_HOST = re.compile(r"//(?:[^/?#\\@]*@)?([\w.-]+)")
_NAMED_HOST = re.compile(r"(?:^|[\s/@\"'(<])((?:[a-z0-9-]{1,63}\.){1,6}[a-z]{2,12})\b")
_ADDRESS = re.compile(r"<([^<>]*)>[^<>]*$")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
# What is longer is mostly a tracking code, which would crowd out the other headers and links.
_HEADER_CHARS, _LINK_CHARS = 200, 80
_TEXT_END_CHARS = 3000
_HIDDEN_CHARS = 200  # more than a newsletter's preview line


def field_texts(message: Extract, authserv_id: str | None) -> list[str]:
    """The text of each field from WORDS on, before folding."""
    groups: dict[int, list[str]] = {field: [] for field in range(Field.ROUTE, Field.LINKS)}
    lines = [message.sender]
    for name, value in message.headers:
        if name not in _NOT_EVIDENCE:
            lines.append(f"{name}:{value[:_HEADER_CHARS]}")
            if field := _FIELD_OF_HEADER.get(name):
                groups[field].append(value)
            elif name not in _GRAMS_ONLY:
                groups[Field.HEADERS].append(lines[-1])
    groups[Field.SENDER].append(message.sender)
    return [
        f"{message.subject[:300]} {_both_ends(message.text)}",
        *(" ".join(group)[:2500] for group in groups.values()),
        " ".join(dict.fromkeys([target[:_LINK_CHARS] for target, _ in message.links]))[:2000],
        " ".join(_form(message, authserv_id)),
        f"   {message.subject[:300]}   ",  # so that its first and last letters have grams of their own
        "\n".join(lines)[:2500],
    ]


def sender_address(message: Extract) -> str:
    found = _ADDRESS.search(message.sender)
    return (found[1] if found else message.sender).lower()


def _both_ends(text: str) -> str:
    """Padding in front of a text must not push all of it out of view."""
    return text if len(text) <= 2 * _TEXT_END_CHARS else f"{text[:_TEXT_END_CHARS]} {text[-_TEXT_END_CHARS:]}"


def _form(message: Extract, authserv_id: str | None) -> list[str]:
    """Single-valued traits, one token each, so that their counts make a categorical model."""
    traits = ["any_message", *(_token("tag", tag) for tag in message.tags)]  # the first acts as a bias
    for media_type, filename, _ in message.parts:
        if filename or media_type != "text/plain":  # a text twin is free to add, so it says nothing
            traits.append(_token("type", media_type))
        if filename:
            traits.append(_token("file", filename.rpartition(".")[2][:8]))
    if message.hidden > _HIDDEN_CHARS:
        traits.append("hidden_text")
    for target, shown in message.links:
        if "." in shown and (host := _HOST.search(target)) and _names_another(shown, host[1]):
            traits.append("link_names_another_host")
            break
    display, bracket, address = message.sender.rpartition("<")
    if bracket and "." in display and _names_another(display, address.rstrip("> ").rpartition("@")[2]):
        traits.append("name_shows_another_domain")
    traits += [_token(r.method, r.outcome) for r in authentication.results(message, authserv_id)]
    return traits


@lru_cache(maxsize=1024)
def _token(kind: str, value: str) -> str:
    return f"{kind}_{_NOT_ALPHANUMERIC.sub('_', value)}"


def _names_another(text: str, host: str) -> bool:
    named = _NAMED_HOST.search(text[:200].lower())
    return named is not None and named[1].split(".")[-2:] != host.lower().split(".")[-2:]
