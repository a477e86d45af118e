"""Writes a digest of held mail, as plain text and HTML.

All text from held mail goes through `defanged`. Escaping is not enough, because mail clients turn whatever
looks like a URL, a host name or an address into a link.
"""

import re
import textwrap
import time
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from email import policy, utils
from email.headerregistry import Address
from email.message import EmailMessage
from typing import NamedTuple

from spamd.mail.addresses import parse_addresses
from spamd.mail.message import parse
from spamd.store.digests import SIGNATURE_HEADER, Signer, signed_content
from spamd.store.journal import Entry
from spamd.text import pluralize

_SUBJECT_CHARS, _NAME_CHARS, _ADDRESS_CHARS = 120, 60, 100
_COLUMNS = 72
_JOINERS = "\u200c\u200d"  # invisible, but Persian, Indic scripts and emoji need them
_LINK_PUNCTUATION = re.compile(
    r"""  \b\d++ (?: [.:]\d++ ){1,2} (?! [\w.:]*[^\W\d] | [.:]\d )  # a price, a date or a time stays as it is
        | (?P<mark> (?<= [^\s.] ) \. (?= [^\s.] ) | [。．｡] (?= [a-z0-9] ) | : (?= \S ) | \\ (?= \\ )
                  | (?<= \S ) [@＠] (?= \S ) )""",
    re.VERBOSE | re.IGNORECASE,
)
_DEFANGED_MARK = re.compile(r"(\[[.:@]\])")


class Item(NamedTuple):
    """One held message, as a digest shows it."""

    id: str
    name: str
    address: str
    subject: str
    arrived: str
    why: str
    bar: str | None  # why the user may not have it delivered, as a sentence
    link: str | None

    @classmethod
    def of(cls, entry: Entry, why: str, bar: str | None, link: str | None) -> "Item":
        address = entry.author_address or entry.sender or ""
        name = parse_addresses(entry.author).first.name
        if len(address) > _ADDRESS_CHARS:  # its end says whose it is
            address = "…" + address[1 - _ADDRESS_CHARS :]
        return cls(
            entry.id,
            defanged(name if name != address else "", _NAME_CHARS),
            defanged(address, _ADDRESS_CHARS) or "(no sender)",
            defanged(entry.subject, _SUBJECT_CHARS) or "(no subject)",
            f"{day(entry.time)}, {datetime.fromtimestamp(entry.time):%H:%M}",
            why,
            bar and f"{bar[0].upper()}{bar[1:]}.",
            link,
        )


class Contents(NamedTuple):
    sender: str
    recipient: str
    items: Sequence[Item]
    more: int  # newly held messages that are not listed
    first_deletion: float  # when the first of the listed messages expires
    links_expire: float  # or the last of the listed messages does, if that is sooner
    own_page: str | None  # where the user can log in, and see all their held mail

    @property
    def subject(self) -> str:
        return f"{pluralize(len(self.items) + self.more, 'message')} held as likely spam"

    @property
    def opening(self) -> str:
        if len(self.items) == 1:
            return "It was kept out of your inbox. If you do not want it, there is nothing to do."
        return "The likeliest to be good mail comes first. If you want none of them, there is nothing to do."

    @property
    def and_more(self) -> str:
        return f"And {self.more:,} more, for which there is no room here."

    @property
    def closing(self) -> list[str]:
        has_links = any(item.link for item in self.items)
        subject = "It" if len(self.items) == 1 else "The oldest of these"
        times = f"{subject} will be deleted on {day(self.first_deletion)}."
        if has_links:
            times += (
                f" The links work until {day(self.links_expire)}. Whoever has them can deliver"
                " your mail, so do not forward this message."
            )
        return [
            times,
            "Addresses and links from held mail are written with brackets, so that they cannot be clicked.",
            f"For help, write to {self.sender}.",
        ]


def day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%-d %B}"


def defanged(text: str, longest: int) -> str:
    """Return text from mail as one bounded line, without control characters or anything like a link."""
    visible = "".join(filter(_is_harmless, " ".join(text.split()))).strip(f" {_JOINERS}")
    if len(visible) > longest:
        visible = visible[: longest - 1] + "…"
    return _LINK_PUNCTUATION.sub(_bracketed, visible)


def _is_harmless(character: str) -> bool:
    return character in _JOINERS or unicodedata.category(character) not in ("Cc", "Cf", "Cs")


def _bracketed(found: re.Match[str]) -> str:
    return f"[{found['mark']}]" if found["mark"] else found[0]


def as_text(contents: Contents) -> str:
    def paragraph(text: str) -> str:
        return textwrap.fill(text, _COLUMNS, break_long_words=False, break_on_hyphens=False)

    blocks = [f"{contents.subject}.", paragraph(contents.opening)]
    for item in contents.items:
        sender = f"{item.name} ({item.address})" if item.name else item.address
        lines = [f"From:     {sender}", f"Subject:  {item.subject}", f"Arrived:  {item.arrived}"]
        lines.append(f"Why:      {item.why}")
        if item.link:
            lines.append(f"Deliver:  {item.link}")
        else:
            lines.append(f"Deliver:  {item.bar or 'Ask the postmaster.'} Its id is {item.id}.")
        blocks.append("\n".join(lines))
    if contents.more:
        blocks.append(contents.and_more)
    if contents.own_page:
        blocks.append(f"See all your held mail: {contents.own_page}")
    return "\n\n".join([*blocks, *map(paragraph, contents.closing)]) + "\n"


def as_html(contents: Contents) -> str:
    from spamd import pages  # the mail workers must not load the templates' library

    return pages.render("digest_mail.html", digest=contents, with_faint_brackets=_with_faint_brackets)


def _with_faint_brackets(text: str) -> str:
    from markupsafe import Markup

    pieces = _DEFANGED_MARK.split(text)
    pieces[1::2] = [
        Markup('<span class="f">[</span>{}<span class="f">]</span>').format(mark[1:-1])
        for mark in pieces[1::2]
    ]
    return Markup().join(pieces)


def as_message(contents: Contents, signer: Signer) -> bytes:
    """Return the signed message. Its body is in ASCII, so that no mail server converts it."""
    message = EmailMessage(policy.SMTP if contents.recipient.isascii() else policy.SMTPUTF8)
    message["From"] = Address("Spam filter", addr_spec=contents.sender)
    message["To"] = Address("", *contents.recipient.split("@"))
    message["Subject"] = contents.subject
    message["Date"] = utils.formatdate(time.time(), localtime=True)
    message["Message-ID"] = utils.make_msgid(domain=contents.sender.partition("@")[2])
    # No automatic reply: by RFC 3834, for Exchange, and for programs that are older than both.
    message["Auto-Submitted"] = "auto-generated"
    message["X-Auto-Response-Suppress"] = "All"
    message["Precedence"] = "bulk"
    message.set_content(as_text(contents), cte="quoted-printable")
    message.add_alternative(as_html(contents), subtype="html", cte="quoted-printable")
    # The first serialization chooses the MIME boundary, which the second keeps.
    message[SIGNATURE_HEADER] = signer.for_message(signed_content(parse(message.as_bytes())))
    return message.as_bytes()
