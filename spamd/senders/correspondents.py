"""Remembers whom our users write to, and gives signs to incoming mail from that.

`keys_of_sent` turns a sent message into hashed keys, `KeyTable` holds them in shared memory, and
`signs_for` looks an incoming message up. Both functions parse mail, so they run in a sandbox.
"""

import hashlib
import mmap
import re
import string
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.domains import in_unicode, is_free_mail, registrable, same_domain
from spamd.evidence.tokens import fold
from spamd.mail.addresses import NamedAddress, domain_of, mailboxes
from spamd.mail.extract import extract
from spamd.mail.message import Entity
from spamd.senders.addressees import ADDRESSED_ELSEWHERE
from spamd.store.correspondents import MOST_KEPT, Correspondents, Cursor

SLOTS = 1 << (2 * MOST_KEPT).bit_length()  # so that the store's keys fill under half of them
SIZE = 8 * (SLOTS + 1)

_FREE_SLOT = 0
_MOST_PROBES = 64

_SITE = ""  # the owner of keys that apply to every user
_WEEK = 7 * 24 * 3600
_MOST_RECIPIENTS = 100  # of one message
_MOST_IDS = 20
_ID = re.compile(rb"<([^<>\s]{3,250})>")
_QUOTED_ID = re.compile(rb"^[ >]{0,4}message-id:\s{0,20}<([^<>\s]{3,250})>", re.IGNORECASE | re.MULTILINE)
_NOT_THE_NAME = re.compile(r"\([^()]*\)|<[^<>]*>|\S*@\S*")
_LONGEST_NAME = 200
_LONGEST_IMITATED = 40  # characters of a domain; each costs about 80 lookups in the table
_DOMAIN_CHARACTERS = string.ascii_lowercase + string.digits + "-."
_WORD = re.compile(rb"[a-z0-9\x80-\xff]+")
_TITLES = frozenset(b"mr mrs ms dr prof".split())
# Many honest strangers share a name that is made of these alone.
_ROLES = frozenset(
    b"account accounts admin billing care customer department desk help hr human info it no office "
    b"payable receivable reply resources sales service services support team tech technical the".split()
)
# A request to be left alone. A wrong match costs little: that one message makes no correspondent.
_OPT_OUT = re.compile(
    r"""^\W* (?: stop | remove | baja ) \W*$
    | unsubscribe | \bopt[ -]?out\b | \b(?: remove | take )\ (?: me | us )\b (?: \ off | \ from | \W*$ )
    | \bstop\ (?: e?-?mailing | sending | spamming | writing | contacting )
    | abmelden | abbestellen | austragen | afmelden | uitschrijven | d[eé]sabonn | d[eé]sinscri
    | \bde\ baja\b | disiscri | descadastr | отпи[сш] | 退订 | 配信停止""",
    re.IGNORECASE | re.VERBOSE,
)
_OPENING_BYTES, _OPENING_CHARS = 8000, 100  # of the body as it was sent, and of its text
_QUOTED_TEXT = re.compile(r"[\n>]")


class _KeyKind(StrEnum):
    """What a key stands for. The values are hashed into stored keys, so they must not change."""

    ADDRESS = "address"
    DOMAIN = "domain"
    LOCAL_PART = "local part"
    NAME = "name"
    NAME_AT_DOMAIN = "name at domain"
    MESSAGE_ID = "id"
    SUBMITTED = "submitted"  # in this week, the user's mail to outsiders came through us


class KeyTable:
    """A hash set of 64-bit keys, of fixed size. Without `memory`, processes forked later share it.

    There are no locks. A key is one aligned word, so a reader sees it whole or not at all. If two writers
    take one slot at once, a key is lost until `follow` reads it from the store.
    """

    def __init__(self, memory: mmap.mmap | bytearray | memoryview | None = None) -> None:
        words = memoryview(mmap.mmap(-1, SIZE) if memory is None else memory).cast("B").cast("Q")
        self._is_used, self._slots = words[:1], words[1:]
        self._array = np.frombuffer(self._slots, np.uint64)
        self._cursor = Cursor()

    def __bool__(self) -> bool:
        return bool(self._is_used[0])

    def __contains__(self, key: int) -> bool:
        for probe in range(_MOST_PROBES):
            found = self._slots[(key + probe) % len(self._slots)]
            if found == _FREE_SLOT:
                return False
            if found == key:
                return True
        return False

    def add(self, keys: Iterable[int]) -> None:
        added = np.fromiter(keys, np.uint64)
        _insert(self._array, added)
        self._is_used[0] |= len(added) > 0

    def follow(self, stored: Correspondents) -> None:
        """Catch up with the store, which is cheap when nothing is new. Raises StoreError."""
        cursor, anew = self._cursor, False
        keys: list[int] = []
        while True:
            news = stored.since(cursor)
            cursor = news.cursor
            if news.anew:
                anew, keys = True, []
            if not news.keys:
                break
            keys += news.keys
        if anew and self:
            self._replace(keys)
        else:
            self.add(keys)
        self._cursor = cursor

    def _replace(self, keys: list[int]) -> None:
        """Replace all keys. The new table is built first, so that readers never see an empty one."""
        fresh = np.zeros_like(self._array)
        _insert(fresh, np.array(keys, np.uint64))
        self._array[:] = fresh
        self._is_used[0] = bool(keys)


def keys_of_sent(
    user: str, message: Entity, recipients: Sequence[str] = (), *, submitted: bool = False
) -> list[int]:
    """Return the keys to remember for a message that `user` sent.

    `recipients` are the envelope's, where they are known. `submitted` means that we see the message on its
    way out of the site, and not at its delivery to a colleague or later in a Sent folder.
    """
    own_ids = _ID.findall(message.get(b"message-id"))[:1]
    keys = [_key(_KeyKind.MESSAGE_ID, _SITE, found) for found in own_ids]
    # These may go to a spammer, who must gain nothing by them, nor by answering them.
    if _is_automatic_reply(message) or _is_opt_out(message):
        return keys
    keys += [_key(_KeyKind.MESSAGE_ID, user, found) for found in own_ids]
    if _is_sent_by_a_program(message):
        return keys
    if submitted and own_ids:
        keys += [_key(_KeyKind.SUBMITTED, owner, _week()) for owner in (user, _SITE)]
    addressed = mailboxes(message, b"to", b"cc", b"bcc")
    addressed += [NamedAddress("", recipient) for recipient in recipients if "@" in recipient]
    for mailbox in addressed[:_MOST_RECIPIENTS]:
        keys += _keys_of(mailbox, user)
    for author in mailboxes(message, b"from")[:1]:
        # A contact form sends under its visitor's name, who is no colleague.
        if "@" not in user or same_domain(domain_of(user), domain_of(author.address)):
            keys += _keys_of(author, _SITE)
    return list(dict.fromkeys(keys))


def signs_for(
    table: KeyTable,
    users: Collection[str],
    message: Entity,
    proven_author: str | None,
    *,
    sender: str | None = None,
    checks: Collection[str] = (),
) -> list[str]:
    """Return a message's correspondent signs for one recipient.

    `users` are the names of the recipient's account, and empty if there is no recipient. `sender` is MAIL
    FROM, and `checks` are the wire signs found so far.
    """
    if not table:
        return []
    own, site, anybody = _Known(table, users), _Known(table, [_SITE]), _Known(table, [*users, _SITE])
    signs = []
    if proven_author and own.has_address(proven_author) and not _is_replayed(proven_author, sender, checks):
        signs.append("known-correspondent")

    is_bounce = _is_bounce(message, sender)
    answered = _answered_ids(message, is_bounce)
    cites_our_mail = own.has(_KeyKind.MESSAGE_ID, answered)

    is_posing = False
    authors = mailboxes(message, b"from")
    if authors and not anybody.has_person(authors[0], is_proven=bool(proven_author)):
        stranger = authors[0]
        has_known_name = anybody.has(_KeyKind.NAME, _personal_name(stranger.name))
        is_posing = cites_our_mail and (has_known_name or own.is_imitated_by(stranger))
        # A service that sends somebody's invoice or document does not answer our mail.
        may_be_service = proven_author and not cites_our_mail
        if has_known_name and may_be_service and _is_via_service(message, stranger, anybody):
            signs.append("sent-for-correspondent")
        elif has_known_name:
            signs.append("name-of-colleague-or-correspondent")

    is_forged = "dmarc-fail" in checks and not proven_author
    # A Message-ID is no secret: it is in every stolen mailbox that the message reached.
    if cites_our_mail and not is_forged and not is_posing:
        signs.append("reply-to-our-mail")

    if is_bounce and answered and not site.has(_KeyKind.MESSAGE_ID, answered):
        # A Sent folder is not enough for this sign: it misses some mail, and is read after a bounce arrives.
        sees_outgoing = (own if users else site).has(_KeyKind.SUBMITTED, [_week(), _week(ago=1)])
        if sees_outgoing:
            signs.append("bounce-for-unsent-mail")
    return signs


class _Known(NamedTuple):
    """What the table holds for any of these owners."""

    table: KeyTable
    owners: Collection[str]

    def has(self, kind: _KeyKind, values: Iterable[bytes]) -> bool:
        return any(_key(kind, owner, value) in self.table for value in values for owner in self.owners)

    def has_address(self, address: str) -> bool:
        return self.has(_KeyKind.ADDRESS, [_normalized(address)])

    def has_person(self, mailbox: NamedAddress, *, is_proven: bool) -> bool:
        """Return whether the address is known, or is a known person's second one at the same domain."""
        if self.has_address(mailbox.address):
            return True
        return is_proven and self.has(_KeyKind.NAME_AT_DOMAIN, _name_at_domain(mailbox))

    def is_imitated_by(self, stranger: NamedAddress) -> bool:
        """Return whether the address has a known local part, or a domain one slip away from a known one."""
        if self.has(_KeyKind.LOCAL_PART, _personal_local_part(stranger)):
            return True
        domain = _registrable_domain(stranger)
        if len(domain) > _LONGEST_IMITATED or self.has(_KeyKind.DOMAIN, [domain.encode(errors="replace")]):
            return False
        return self.has(_KeyKind.DOMAIN, _look_alikes(domain))


def _is_replayed(author: str, sender: str | None, checks: Collection[str]) -> bool:
    """Return whether a third party sent on what the author wrote to somebody else. A blind copy is not so."""
    if ADDRESSED_ELSEWHERE not in checks or sender is None:
        return False
    return not same_domain(domain_of(author), domain_of(sender))


def _is_via_service(message: Entity, author: NamedAddress, known: _Known) -> bool:
    """Return whether a service wrote in somebody's name: replies go to a known address, and to no other."""
    reply_to = mailboxes(message, b"reply-to")
    is_answered_to_known = len(reply_to) == 1 and known.has_address(reply_to[0].address)
    return is_answered_to_known and not is_free_mail(domain_of(author.address))


def _key(kind: _KeyKind, owner: str, value: bytes) -> int:
    text = f"{kind}\0{owner.lower()}\0".encode(errors="replace") + value
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) or 1  # 0 marks a free slot


def _keys_of(mailbox: NamedAddress, owner: str) -> list[int]:
    values = {
        _KeyKind.ADDRESS: [_normalized(mailbox.address)],
        _KeyKind.DOMAIN: [_registrable_domain(mailbox).encode(errors="replace")],
        _KeyKind.LOCAL_PART: _personal_local_part(mailbox),
        _KeyKind.NAME: _personal_name(mailbox.name),
        _KeyKind.NAME_AT_DOMAIN: _name_at_domain(mailbox),
    }
    return [_key(kind, owner, value) for kind in values for value in values[kind]]


def _normalized(address: str) -> bytes:
    return f"{address.rpartition('@')[0].lower()}@{domain_of(address)}".encode(errors="replace")


def _week(ago: int = 0) -> bytes:
    return b"%d" % (time.time() // _WEEK - ago)


def _personal_name(name: str) -> list[bytes]:
    """Return one spelling for "Ann Lee", "LEE, Ann (CEO)" and look-alikes, or none for a name like "Ann"."""
    written = _WORD.findall(fold(_NOT_THE_NAME.sub(" ", name[:_LONGEST_NAME])).lower())
    words = {word for word in written if len(word) > 1} - _TITLES
    return [b" ".join(sorted(words))] if len(words) > 1 and not words <= _ROLES else []


def _registrable_domain(mailbox: NamedAddress) -> str:
    return registrable(domain_of(mailbox.address))


def _look_alikes(domain: str) -> Iterator[bytes]:
    """Yield the domains that this one may imitate. Known ones are hashed, and cannot be compared with it."""
    yield fold(in_unicode(domain))
    for at in range(len(domain) + 1):
        head, tail = domain[:at], domain[at:]
        dropped, swapped = tail[1:], tail[:2][::-1] + tail[2:]
        added_or_changed = [character + rest for character in _DOMAIN_CHARACTERS for rest in (tail, dropped)]
        for edited in dropped, swapped, *added_or_changed:
            yield (head + edited).encode(errors="replace")


def _name_at_domain(mailbox: NamedAddress) -> list[bytes]:
    """Return the name with its registrable domain, or none at a provider where anybody can take that name."""
    domain = _registrable_domain(mailbox)
    names = [] if is_free_mail(domain) else _personal_name(mailbox.name)
    return [name + b"@" + domain.encode(errors="replace") for name in names]


def _personal_local_part(mailbox: NamedAddress) -> list[bytes]:
    """Return what stands before the "@", or none for a role such as `support`."""
    words = _WORD.findall(fold(mailbox.address.rpartition("@")[0][:_LONGEST_NAME]).lower())
    return [] if set(words) <= _ROLES else [b" ".join(words)]


def _is_automatic_reply(message: Entity) -> bool:
    return (
        message.get(b"auto-submitted").lower().startswith(b"auto-replied")
        or message.get(b"precedence").lower() == b"auto_reply"
        or message.get(b"content-type").lower().startswith(b"multipart/report")
        or any(map(message.get, (b"x-autoreply", b"x-autorespond")))
    )


def _is_sent_by_a_program(message: Entity) -> bool:
    """Return whether it is a notice, a mailing or a forward, which shows nothing of whom the user knows."""
    return (
        message.get(b"auto-submitted").lower()[:2] not in (b"", b"no")
        or message.get(b"precedence").lower() in (b"bulk", b"junk")
        or bool(message.get(b"x-sieve-redirected-from"))
    )


def _is_opt_out(message: Entity) -> bool:
    """Return whether the subject or the first line asks for no more mail."""
    opening = extract(message._replace(body=message.body[:_OPENING_BYTES]))
    first_line = _QUOTED_TEXT.split(opening.text.lstrip()[:_OPENING_CHARS])[0]
    return any(map(_OPT_OUT.search, (opening.subject[:_OPENING_CHARS], first_line)))


def _is_bounce(message: Entity, sender: str | None) -> bool:
    has_null_sender = message.get(b"return-path") == b"<>" if sender is None else not sender
    return has_null_sender or b"delivery-status" in message.get(b"content-type").lower()


def _answered_ids(message: Entity, is_bounce: bool) -> list[bytes]:
    """Return the latest Message-IDs of the thread, and for a bounce those quoted in its body."""
    ids = _ID.findall(message.get(b"in-reply-to"))[:_MOST_IDS]
    ids += _ID.findall(message.get(b"references"))[-_MOST_IDS:]
    if is_bounce:
        ids += _QUOTED_ID.findall(message.body)[:_MOST_IDS]
    return ids


def _insert(slots: NDArray[np.uint64], keys: NDArray[np.uint64]) -> None:
    """Insert all the keys at once, by linear probing. A key that finds no free slot is dropped."""
    homes = (keys % np.uint64(len(slots))).astype(np.intp)
    for probe in range(_MOST_PROBES):
        if not len(keys):
            return
        places = (homes + probe) % len(slots)
        is_free = slots[places] == _FREE_SLOT
        slots[places[is_free]] = keys[is_free]
        is_left = slots[places] != keys
        keys, homes = keys[is_left], homes[is_left]
