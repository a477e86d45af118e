"""Signs in who a message claims to be from, and where replies go."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from operator import countOf, itemgetter
from typing import NamedTuple

from spamd.evidence import domains
from spamd.evidence.detection import spelling
from spamd.evidence.folding import fold
from spamd.mail.extract import Extract

_LONGEST_READ = 400
_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|\([^()]*\)')
_IN_BRACKETS = re.compile(r"<([^<>]*)>[^<>]*$")
_BARE = re.compile(r"(?<![^\s<>,;:\"()])[^\s<>,;:\"()@]+@[^\s<>,;:\"()]+")
_ADDRESS = re.compile(r"[^\s@<>,]+@(?:[\w-]+\.)*[\w-]+|[^\s@<>,]+@\[[\w.:]+\]")
# Unquoted "Lee, Ann <...>" is a common slip. A comma with no name after it is not.
_BROKEN = re.compile(r",\W*_?<|>.*[<@]|\s>|<\s")
_WORD = re.compile(r"[a-z]+")
_DECORATION = re.compile("[\u2600-\u27bf\u2b00-\u2bff\U0001f300-\U0001faff]|[*!$_.~=#]{3}|[*$]{2}")
_NAME_OF_HEADER = itemgetter(0)
_STEM = 3  # letters that a name and an address must share: Robert and rob@


class Author(NamedTuple):
    name: str
    address: str  # in lower case; empty where there is none
    domain: str
    owner: str  # the registrable part of the domain
    signs: tuple[str, ...]  # those that the From line shows by itself


def read(written: str | None, decoded: str) -> Author:
    """The address comes from the line as `written`, since an encoded word could decode into another."""
    if written is None:
        return Author("", "", "", "", ())
    return _read(written[-_LONGEST_READ:], decoded[:_LONGEST_READ])


def signs(author: Author, message: Extract, headers: Mapping[str, str]) -> Iterator[str]:
    yield from author.signs
    if "from" not in headers and "received" in headers:
        yield "from-without-address"
    if "from" in headers and countOf(map(_NAME_OF_HEADER, message.headers), "from") > 1:
        yield "from-malformed"
    if "reply-to" in headers:
        yield from _reply_signs(author, address_in(headers["reply-to"]).lower())


def address_in(line: str) -> str:
    """One address of a header, as it is spelled there, or nothing."""
    line = _QUOTED_OR_COMMENT.sub("_", line[:_LONGEST_READ]) if '"' in line or "(" in line else line
    if bracketed := _IN_BRACKETS.search(line[:_LONGEST_READ]):
        return bracketed[1].strip()
    bare = _BARE.search(line[:_LONGEST_READ])
    return bare[0].rstrip("_") if bare else ""


@lru_cache(maxsize=4096)
def _read(written: str, decoded: str) -> Author:
    name = _name_in(decoded)
    spelled = address_in(written)
    found = list(_name_signs(name))
    is_broken = _BROKEN.search(_QUOTED_OR_COMMENT.sub("q", written))
    if is_broken or ("@" in spelled and not _ADDRESS.fullmatch(spelled)):
        found.append("from-malformed")
    if "@" not in spelled:
        return Author(name, "", "", "", (*found, "from-without-address"))
    mailbox, _, domain = spelled.rpartition("@")
    address, domain = spelled.lower(), domain.lower().rstrip(".")
    owner = domains.registrable(domain)
    found += _address_signs(mailbox, domain)
    is_the_mailbox = name.lower() == mailbox.lower() and not name.lower().endswith(spelling.UNMISTAKABLE)
    if not is_the_mailbox and spelling.named_domain(name) not in (None, owner):  # maria.li is a person
        found.append("name-claims-other-domain")
    elif _is_unrelated(name, address):
        found.append("name-unrelated-to-address")
    return Author(name, address, domain, owner, tuple(found))


def _reply_signs(author: Author, reply_to: str) -> Iterator[str]:
    # A contact form gives its visitor's address as the name and for replies. That is one oddity, not two.
    is_counted = "name-claims-other-domain" in author.signs and reply_to in author.name.lower()
    if "@" not in reply_to or reply_to == author.address or is_counted:
        return
    domain = reply_to.rpartition("@")[2]
    if domains.is_free_mail(domain):
        yield "reply-to-free-mail"
    elif domains.registrable(domain) != author.owner:
        yield "reply-to-elsewhere"


def _name_in(line: str) -> str:
    """Before the address, or in the old manner after it: ann@example.org (Ann Lee)."""
    if "<" in line:
        return line.rpartition("<")[0].strip(' "')
    return line.partition("(")[2].rstrip(") ")


def _name_signs(name: str) -> Iterator[str]:
    if spelling.disguised_words(name):
        yield "disguised-heading"
    if _DECORATION.search(name):
        yield "name-decorated"


def _address_signs(mailbox: str, domain: str) -> Iterator[str]:
    if not spelling.could_exist(domain):
        yield "from-unroutable"
    elif domains.is_on_shared_host(domain):
        yield "from-shared-host"
    if spelling.imitates_ascii(domain):
        yield "from-look-alike"
    # Honest senders put ticket numbers and the like into addresses too, but beside a word.
    is_made_up = mailbox.isalnum() and spelling.looks_random(mailbox)
    if is_made_up or spelling.looks_random(domains.in_unicode(domain)):
        yield "from-random"


def _is_unrelated(name: str, address: str) -> bool:
    """A name in another script cannot be compared, and counts as related."""
    folded = fold(name).lower()
    words = _WORD.findall(folded.decode()) if folded.isascii() else []
    if not words:
        return False
    initials = "".join(word[0] for word in words)
    either_order = initials[:2], initials[:2][::-1], initials[0] + initials[-1]
    if len(words) > 1 and (initials in address or address.startswith(either_order)):
        return False
    without_suffix = address.rpartition(".")[0] or address
    return not any(word[:_STEM] in without_suffix for word in words if len(word) > 1)
