"""The one parser of address headers such as From and To (RFC 5322, section 3.4).

It never raises, and its time is linear in the header's length. Encoded words are decoded only after
parsing, so they cannot supply an address. A malformed header is read as follows:

- Text without an address is part of the next name: `Lee, Ann <ann@example.org>` has one address.
- A quote or comment that is never closed is ordinary text.
- Where one entry has several addresses, all count, and those in angle brackets come first.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from spamd.mail.decoding import header_text
from spamd.mail.extract import Extract
from spamd.mail.message import Entity
from spamd.networks import ascii_domain

_LONGEST_CACHED = 400  # characters; longer headers are rare, and would make the cache large

# Nearly every From has this form, which needs no tokenizing.
_NAME_AND_ADDRESS = re.compile(r'(?:"([^"\\]*)"\s*|([^<>@"(:\\]*))<([\w.+=-]+@[\w.-]+)>')
_PARENTHESIS = re.compile(r"\\.|[()]")
_QUOTED_OR_OPENING = re.compile(r'\\.|"(?>[^"\\]|\\.)*+"|\(')
_QUOTING = re.compile(r'\\(.)|"')
_SPACE_IN_ADDRESS = re.compile(r"(?<=[.@])\s+|(?<!\s)\s++(?=[.@])")
_ANY_DOMAIN = re.compile(r"@([\w.-]+)")
# A masked header that every mail client reads as one address: in brackets after a name, or alone.
_ONE_ENTRY = re.compile(r'[^<>@,;]*<(?:@[^<>:]*:)?[^<>@]*@[^<>@]*>|(?:"q*"|[^\s<>@,;"]*)@[^\s<>@,;"]*')
# Matched against a masked header. Obsolete syntax allows a source route, and space around "." and "@".
_TOKEN = re.compile(
    r"""< (?: \s*+ @ [^<>:]*+ : )? (?P<bracketed> [^<>,;]*+ ) >?
    | (?P<word> (?> [^\s<>,;:"()\[]++ | "q*+"(?=\s*+[.@]) | (?<=@)\[[\w.:]*+\]
                  | (?<=[.@])\s++ | (?<=[^\s<>,;:])\s++(?=[.@]) )++ )
    | (?P<separator> [,;:] )
    | \s++""",
    re.VERBOSE,
)


class NamedAddress(NamedTuple):
    """What RFC 5322 calls a mailbox."""

    written_name: str
    written_address: str

    @property
    def name(self) -> str:
        """Return the display name, with its encoded words decoded."""
        return header_text(self.written_name.encode())

    @property
    def address(self) -> str:
        """Return the address in lower case."""
        return self.written_address.lower()


class AddressHeader(NamedTuple):
    addresses: tuple[NamedAddress, ...]  # distinct, and each has an "@"
    # The first of them. Failing that, what stands in its place: `root` in `Cron <root>`, or nothing.
    first: NamedAddress
    masked: str  # the header, with comments turned into spaces and quoted text into the letter q


def authors(message: Extract) -> tuple[str, ...]:
    """Return the addresses of all From headers, in lower case."""
    headers = [parse_addresses(value) for name, value in message.headers if name == "from"]
    return tuple([found.address for header in headers for found in header.addresses])


def sole_author(message: Extract) -> str | None:
    """Return the From address, if there is exactly one and no mail client could show another."""
    values = [value for name, value in message.headers if name == "from"]
    if len(values) != 1 or is_ambiguous(values[0]):
        return None
    found = parse_addresses(values[0]).addresses
    return found[0].address if len(found) == 1 else None


def is_ambiguous(value: str) -> bool:
    """Return whether a header is malformed, and has an "@" that is not its first address's.

    Clients repair `"ann@bank.example", eve@evil.example` in different ways, so it has no provable author.
    """
    header = parse_addresses(value)
    if _ONE_ENTRY.fullmatch(header.masked.strip()):
        return False
    shown = header_text(value.encode()).lower()
    return shown.count("@") > (shown.count(header.first.address) if header.addresses else 0)


def author_address(message: Extract) -> str:
    """Return the first From address, or else a local name such as `root`, or else the empty string."""
    for name, value in message.headers:
        if name == "from":
            return parse_addresses(value).first.address
    return ""


def mailboxes(message: Entity, *names: bytes) -> list[NamedAddress]:
    """Return the addresses in all headers that have one of these names."""
    values = [value.decode(errors="replace") for name, value in message.fields if name in names]
    return [found for value in values for found in parse_addresses(value).addresses]


def claimed_domains(message: Entity) -> list[str]:
    """Return the distinct domains for DMARC to check. A From too malformed to have an address has one."""
    if found := mailboxes(message, b"from"):
        return list(dict.fromkeys(domain_of(author.address) for author in found))
    domains = _ANY_DOMAIN.findall(message.get(b"from").decode(errors="replace"))
    return [domain_of(domains[-1])] if domains else []


def domain_of(address: str) -> str:
    """Return an address's domain as the DNS spells it. Text without an "@" is taken as a domain."""
    return ascii_domain(address.rpartition("@")[2].rstrip("."))


def parse_addresses(value: str) -> AddressHeader:
    """Parse the value of one header, unfolded and not yet decoded."""
    return _parse_cached(value) if len(value) <= _LONGEST_CACHED else _parse(value)


def _parse(value: str) -> AddressHeader:
    if plain := _NAME_AND_ADDRESS.fullmatch(value):
        only = NamedAddress((plain[1] or plain[2] or "").strip(), plain[3])
        masked = f'"{"q" * len(plain[1])}{value[plain.end(1) :]}' if plain[1] else value
        return AddressHeader((only,), only, masked)
    masked = _mask(value)
    distinct: dict[str, NamedAddress] = {}
    for found in _addresses(value, masked):
        distinct.setdefault(found.address, found)
    addresses = tuple(distinct.values())
    return AddressHeader(addresses, addresses[0] if addresses else _local_name(value, masked), masked)


_parse_cached = lru_cache(maxsize=4096)(_parse)


def _mask(value: str) -> str:
    """Blank out comments and the insides of quoted strings, keeping every position."""
    comment_ends = _comment_ends(value)
    pieces, position = [], 0
    while found := _QUOTED_OR_OPENING.search(value, position):
        start, end = found.span()
        if found[0].startswith('"'):
            mask = '"' + "q" * (end - start - 2) + '"'
        elif start in comment_ends:
            end = comment_ends[start]
            mask = " " * (end - start)
        else:
            mask = found[0]
        pieces += [value[position:start], mask]
        position = end
    return "".join([*pieces, value[position:]])


def _comment_ends(value: str) -> dict[int, int]:
    """Map the position of each "(" that is closed to the position after its ")". Comments nest."""
    ends, unclosed = {}, []
    for found in _PARENTHESIS.finditer(value):
        if found[0] == "(":
            unclosed.append(found.start())
        elif found[0] == ")" and unclosed:
            ends[unclosed.pop()] = found.end()
    return ends


def _addresses(value: str, masked: str) -> Iterator[NamedAddress]:
    name_start, groups_end = 0, masked.rfind(";")
    bare: list[re.Match[str]] = []  # this entry's addresses that stand outside angle brackets
    is_after_address = False
    for token in _TOKEN.finditer(masked + ","):
        if _is_address(token["bracketed"]):
            name = _unquoted(value[name_start : token.start()])
            yield NamedAddress(name, _address_at(value, masked, *token.span("bracketed")))
            name_start, is_after_address = token.end(), True
        elif _is_address(token["word"]):
            bare.append(token)
        elif token["separator"] == ":":
            if token.start() < groups_end:  # what came before names a group
                name_start = token.end()
        elif token["separator"] and (bare or is_after_address or token[0] == ";"):
            for word in bare:
                name = _comment_in(value[word.end() : token.start()]) if word is bare[-1] else ""
                yield NamedAddress(name, _address_at(value, masked, *word.span()))
            name_start, bare, is_after_address = token.end(), [], False


def _is_address(text: str | None) -> bool:
    return text is not None and "@" in text.strip()[1:-1]


def _address_at(value: str, masked: str, start: int, end: int) -> str:
    """Return the address in this span, without its comments and optional spaces."""
    address = _SPACE_IN_ADDRESS.sub("", masked[start:end].strip())
    if '"' not in address:
        return address
    pairs = zip(value[start:end], masked[start:end], strict=True)
    return "".join(character for character, mask in pairs if not mask.isspace())


def _local_name(value: str, masked: str) -> NamedAddress:
    """Read a header that has no address. The result has no "@", so it cannot pass for one."""
    if (bracket := masked.rfind("<")) >= 0:
        name, local = _unquoted(value[:bracket]), value[bracket + 1 :].partition(">")[0]
    else:
        name, local = _comment_in(value), value
    local = header_text(local.encode())
    return NamedAddress(name, "" if "@" in local else local)


def _unquoted(name: str) -> str:
    return _QUOTING.sub(r"\1", name).strip()


def _comment_in(text: str) -> str:
    """Return the name of the old form `ann@example.org (Ann Lee)`."""
    return text.partition("(")[2].rstrip(") ")
