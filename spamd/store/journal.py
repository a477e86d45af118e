"""The record of what was judged: an entry per message, with each recipient's outcome. Raises StoreError.

The daemon writes it through a JournalWriter, so that mail never waits for it. Held mail reuses its types.
Search terms reach the database only as parameters.

To add a searchable field, give the same name to a field of Entry, a field of Search and an added column
of schema.JOURNAL. Once filled in, it is matched exactly. Other kinds of match go in `_entry_condition`.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import msgspec

from spamd.errors import StoreError
from spamd.mail.addresses import parse_addresses
from spamd.networks import ascii_domain, without_list_keys
from spamd.store import NO_LIMIT, schema
from spamd.store.database import Database, Row, StoredCounter
from spamd.store.extracts import DAMAGED
from spamd.store.owners import Owners
from spamd.text import storable

MICROSECONDS = 1_000_000
LIKE = "LIKE ? ESCAPE '\\'"
OUTCOME_COLUMNS = (
    "position, recipient, owner, verdict, probability, model_probability, action, reason, verdict_of, reply,"
    " original_recipient, moved_to, move_reason, moved_back_by"
)
BY_RECIPIENT, BY_ADMIN = "its recipient", "an admin"  # the values of `moved_back_by`

_LONGEST_TEXT = 400  # characters of a subject, an address or a reply
_PAGE = 500
_MINHASH_PAGE = 10_000
_DETAILS = (
    "SELECT seq, id, CAST(data AS BYTEA) FROM journal JOIN journal_details ON entry = seq WHERE seq IN ({})"
)
_DOMAIN = re.compile(r"@\S+|[^\s.]+(?:\.[^\s.]+)+")
_MOST_WORDS = 10  # of a sender's name in a search
# Estimated bytes of the searched columns and the indexes, which come on top of an entry's encoded details.
_BYTES_PER_ENTRY = 700
_BYTES_PER_OUTCOME = 200


class RecipientOutcome(NamedTuple):
    """What was decided for one recipient of a message."""

    position: int  # among the envelope's recipients
    recipient: str  # as the envelope has it; empty where none was named
    user: str  # its canonical form
    verdict: str
    probability: float | None  # as the headers showed it
    model_probability: float | None
    action: str  # deliver, hold, reject or defer
    reason: str | None = None  # the name of the override that set the verdict, if one did
    verdict_of: str | None = None  # the other recipient whose verdict a shared copy carried
    reply: str | None = None  # the next hop's SMTP reply
    original_recipient: str | None = None  # the address that it was sent to, if an alias led from there
    moved_to: str | None = None  # inbox or junk, if a second look moved or released it there
    move_reason: str | None = None  # a clause that says why
    moved_back_by: str | None = None  # who is known to have reversed that move

    @property
    def domain(self) -> str:
        return domain_of(self.recipient)

    @property
    def is_in_junk(self) -> bool:
        """Whether its verdict, or else a second look and what followed, has put a delivered copy in Junk."""
        if self.moved_to:
            return (self.moved_to == "junk") != bool(self.moved_back_by)
        return self.action == "deliver" and self.verdict == "spam" and self.reason != "released"


class ActionGrounds(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why one recipient's copy was or was not held or refused. Add fields only at the end, with a default."""

    hold: float  # the log-odds that were compared with that threshold; -inf if the action was ruled out
    reject: float
    withheld: str | None = None  # a clause on each action that was not taken though it was called for
    by_rule: str = "deliver"  # the action that a rule gave this recipient, whatever the thresholds
    rule: str | None = None  # of the rules that would hold or refuse it, the name of the widest
    rule_scope: str | None = None  # and whose that is: site, domain or user
    applied_scope: str | None = None  # the same, of the rule that set the verdict


NO_GROUNDS = ActionGrounds(-math.inf, -math.inf)


class StageRecord(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One time that a stage of the position `full` judged a message. stages.py joins them."""

    start: int  # the position of its first outcome
    is_milter: bool
    reasons: bytes | None  # in place of the entry's own


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One message that was judged. It is stored by position: add fields only at the end, with a default."""

    id: str
    time: float
    via: str
    outcomes: Sequence[RecipientOutcome] = ()
    client: str | None = None
    sender: str | None = None  # of the envelope
    author: str = ""  # the From header, decoded
    author_address: str = ""
    subject: str = ""
    message_id: str | None = None
    queue_id: str | None = None
    size: int = 0
    identity: bytes | None = None  # None if the message could not be read
    signs: Sequence[str] = ()
    reasons: bytes | None = None  # the explanation as it stood; the store does not look inside
    packed: bytes | None = None  # the packed extract
    minhash: bytes | None = None  # the MinHash, for finding near copies
    grounds: Sequence[ActionGrounds] = ()  # by an outcome's position; earlier releases recorded none
    declared_size: int = 0  # MAIL's SIZE parameter, which tells apart messages that were never received
    login: str | None = None  # with which its sender logged in to the mail server
    outside_client: str | None = None  # the client that rules went by, which may be behind a trusted relay
    stages: Sequence[StageRecord] = ()  # in the order of their outcomes; only in the position `full`

    def reasons_for(self, outcome: RecipientOutcome) -> tuple[bytes | None, int]:
        """Return the reasons that explain an outcome, and the position of the first recipient in them."""
        stage = self._stage_of(outcome)
        return (stage.reasons, stage.start) if stage else (self.reasons, 0)

    def is_from_milter(self, outcome: RecipientOutcome) -> bool:
        """Return whether the outcome is the first stage's, for an address and not for a mailbox."""
        stage = self._stage_of(outcome)
        return stage is not None and stage.is_milter

    def sharing_copy_of(self, outcome: RecipientOutcome) -> list[RecipientOutcome]:
        """Return the outcomes that had to share one copy with this one, itself included."""
        if self.via.startswith("LMTP") or (self.stages and not self.is_from_milter(outcome)):
            return [outcome]
        return [each for each in self.outcomes if self._stage_of(each) == self._stage_of(outcome)]

    def _stage_of(self, outcome: RecipientOutcome) -> StageRecord | None:
        following = bisect(self.stages, outcome.position, key=lambda stage: stage.start)
        return self.stages[following - 1] if following else None

    def grounds_of(self, outcome: RecipientOutcome) -> ActionGrounds | None:
        return self.grounds[outcome.position] if self.grounds else None

    def withheld(self, outcome: RecipientOutcome) -> str | None:
        """Return why that recipient's copy was not held or refused, if it passed such a threshold."""
        return self.grounds[outcome.position].withheld if self.grounds else None


class Search(NamedTuple):
    """The terms of a search. An entry must match all that are given."""

    to: Sequence[str] = ()  # any of these: a user or alias, a domain, or the part of an address before the @
    sender: str | None = None  # an address, a domain with its subdomains, or words of the name or address
    subject: str | None = None  # a part of it, in any case
    id: str | None = None  # the entry's
    mail_id: str | None = None  # a Message-ID, or the mail server's queue id
    verdict: str | None = None
    action: str | None = None
    since: float | None = None
    until: float | None = None
    at_least: float | None = None  # the model's own probability
    below: float | None = None
    login: str | None = None  # canonical; it is found with and without its domain
    owners: Owners | None = None  # only copies for these users are looked at


class Page(NamedTuple):
    entries: list[Entry]  # newest first, each with the outcomes that match
    next: int | None  # the `before` that gives the following page; None on the last


class Volume(NamedTuple):
    """The number of deliveries with one verdict in one period."""

    start: float  # of a period
    verdict: str
    total: int  # of recipients


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._size = StoredCounter(database, "journal room")

    def add(self, new: Sequence[Entry]) -> None:
        with self._database.transaction():
            self._insert(self._free_numbers(new), new)

    def put(self, entries: Sequence[Entry]) -> None:
        """Add the entries, each in the place of any that has its id."""
        query = "SELECT id, seq FROM journal WHERE id IN ({})"
        with self._database.transaction():
            numbers = {id: seq for id, seq in self._database.rows_in(query, [each.id for each in entries])}
            known = [each for each in entries if each.id in numbers]
            self.remove(list(numbers.values()))
            self._insert([numbers[each.id] for each in known], known)
            self.add([each for each in entries if each.id not in numbers])

    def _insert(self, numbers: Sequence[int], new: Sequence[Entry]) -> None:
        database = self._database
        searched, details, outcomes = [], [], []
        total_size = 0
        with database.transaction():
            for seq, whole in zip(numbers, new, strict=True):
                entry = details_of(whole)
                data = encode(entry)
                size = len(data) + _BYTES_PER_ENTRY + _BYTES_PER_OUTCOME * len(whole.outcomes)
                total_size += size
                searched.append(_journal_row(entry, seq, size))
                details.append((seq, data))
                outcomes += [(seq, *outcome_row(outcome)) for outcome in whole.outcomes]
            database.insert(schema.JOURNAL, searched)
            database.insert(schema.JOURNAL_DETAILS, details)
            database.insert(schema.JOURNAL_OUTCOMES, outcomes)
            self._size.add(total_size)

    def get(self, id: str) -> Entry | None:
        return next(iter(self.with_ids([id])), None)

    def ids_of(self, identities: Iterable[bytes], owners: Owners | None = None) -> dict[bytes, str]:
        """Return the id of each message's latest entry, or of its latest for any of `owners`."""
        wanted = _is_for(owners)
        query = f"SELECT identity, id FROM journal WHERE {wanted.sql} AND identity IN ({{}}) ORDER BY seq"
        rows = self._database.rows_in(query, set(identities), *wanted.values)
        return {identity: id for identity, id in rows}

    def with_ids(self, ids: Iterable[str]) -> list[Entry]:
        """Return the entries that have these ids, newest first."""
        return self._load(self._numbers_of(ids), Condition())

    def of(self, identities: Iterable[bytes]) -> list[Entry]:
        """Return an entry for each time that one of these messages was judged, newest first."""
        rows = self._database.rows_in("SELECT seq FROM journal WHERE identity IN ({})", set(identities))
        return self._load([seq for (seq,) in rows], Condition())

    def search(self, search: Search, limit: int, before: int | None = None) -> Page:
        """Return up to `limit` matching entries, newest first. `before` is the previous page's `next`."""
        on_entry, on_outcome = _entry_condition(search), _outcome_condition(search)
        if _starts_from_outcomes(search):
            seq, source = "entry", "journal_outcomes"
            wanted = on_outcome.and_exists("journal WHERE seq = entry", on_entry)
        else:
            seq, source = "seq", "journal"
            wanted = on_entry.and_exists("journal_outcomes WHERE entry = seq", on_outcome)
        first = int((search.since or 0) * MICROSECONDS)
        end = NO_LIMIT if search.until is None else int(search.until * MICROSECONDS)
        query = (
            f"SELECT DISTINCT {seq} FROM {source} WHERE {seq} >= ? AND {seq} < ? AND {wanted.sql}"
            f" ORDER BY {seq} DESC LIMIT ?"
        )
        with self._database.transaction(write=False):
            rows = self._database.rows(query, first, min(end, before or end), *wanted.values, limit + 1)
            numbers = [number for (number,) in rows[:limit]]
            found = self._load(numbers, on_outcome)
        return Page(found, numbers[-1] if len(rows) > limit else None)

    def minhashes(
        self, owners: Owners | None = None, since: float = 0
    ) -> Iterator[tuple[list[str], list[bytes]]]:
        """Yield the ids and MinHashes of the entries that have one, newest first, a page at a time."""
        wanted = _is_for(owners)
        query = (
            f"SELECT seq, id, sketch FROM journal WHERE seq >= ? AND seq < ? AND sketch IS NOT NULL"
            f" AND {wanted.sql}"
            f" ORDER BY seq DESC LIMIT {_MINHASH_PAGE}"
        )
        before = NO_LIMIT
        while page := self._database.rows(query, int(since * MICROSECONDS), before, *wanted.values):
            yield [id for _, id, _ in page], [minhash for _, _, minhash in page]
            before, _, _ = page[-1]

    def volume(self, since: float, step: int, owners: Owners | None = None) -> list[Volume]:
        """Count deliveries by verdict for each `step` seconds. Over many days, Stats.verdicts is quicker."""
        owned = owned_by(owners)
        query = (
            f"SELECT entry / {step * MICROSECONDS:d}, verdict, count(*) FROM journal_outcomes"
            f" WHERE entry >= ? AND action <> 'defer' AND {owned.sql} GROUP BY 1, 2 ORDER BY 1, 2"
        )
        rows = self._database.rows(query, int(since * MICROSECONDS), *owned.values)
        return [Volume(period * step, verdict, total) for period, verdict, total in rows]

    def oldest(self) -> float | None:
        """Return the time of the oldest entry, or None if the journal is empty."""
        seq = self._database.value("SELECT min(seq) FROM journal")
        return None if seq is None else seq / MICROSECONDS

    def recipients(self) -> tuple[set[str], set[str]]:
        """Return the users that the entries are for, and the other addresses that their mail was sent to."""
        query = "SELECT DISTINCT {0} FROM journal_outcomes WHERE {0} IS NOT NULL"
        users = self._database.rows(query.format("owner"))
        aliases = self._database.rows(query.format("original_recipient"))
        return {user for (user,) in users}, {alias for (alias,) in aliases}

    def start_of_latest(self, most: int) -> float:
        """Return the time of the `most`-th latest entry, or 0 if there are fewer."""
        seq = self._database.value("SELECT seq FROM journal ORDER BY seq DESC LIMIT 1 OFFSET ?", most - 1)
        return 0 if seq is None else float(seq / MICROSECONDS)

    def note_release(self, id: str, outcomes: Iterable[RecipientOutcome]) -> None:
        """Record that a held message was released to these recipients, or discarded for them."""
        # Not by position: in the position `full`, the journal and held mail each number their own.
        statement = (
            "UPDATE journal_outcomes SET action = ?, reason = ?, reply = ? WHERE entry = ?"
            " AND recipient = ? AND coalesce(original_recipient, '') = ?"
        )
        with self._database.transaction():
            for seq, outcome in product(self._numbers_of([id]), outcomes):
                reason, reply = sanitize(outcome.reason or ""), sanitize(outcome.reply or "")
                copy = sanitize(outcome.recipient), sanitize(outcome.original_recipient or "")
                self._database.rows(statement, outcome.action, reason, reply, seq, *copy)

    def note_move(self, id: str, user: str, to: str, reason: str) -> None:
        """Record that a second look moved or released this user's copy. Call it in a transaction."""
        statement = (
            "UPDATE journal_outcomes SET moved_to = ?, move_reason = ?"
            " WHERE entry = ? AND owner = ? AND action = 'deliver'"
        )
        for seq in self._numbers_of([id]):
            self._database.rows(statement, str(to), sanitize(reason), seq, sanitize(user))

    def note_later_move(self, identity: bytes, user: str, *, to_junk: bool, by: str) -> None:
        """Record where somebody has put a user's message. It changes only copies that a second look moved."""
        statement = (
            "UPDATE journal_outcomes SET moved_back_by = CASE WHEN moved_to = ? THEN NULL ELSE ? END"
            " WHERE entry IN (SELECT seq FROM journal WHERE identity = ?) AND owner = ?"
            " AND moved_to IS NOT NULL"
        )
        with self._database.transaction():
            self._database.rows(statement, "junk" if to_junk else "inbox", by, identity, sanitize(user))

    def size(self) -> int:
        """Return an estimate of the bytes that the journal takes in the store."""
        return self._size.read()

    def prune(self, older_than: float, max_size: int) -> Iterator[int]:
        """Delete the oldest entries until both bounds hold. Yield a count after each short transaction."""
        cutoff = int(older_than * MICROSECONDS)
        while True:
            excess = self.size() - max_size
            oldest = []
            for seq, size in self._database.rows(f"SELECT seq, room FROM journal ORDER BY seq LIMIT {_PAGE}"):
                if seq >= cutoff and excess <= 0:
                    break
                oldest.append(seq)
                excess -= size
            if not oldest:
                return
            self.remove(oldest)
            yield len(oldest)

    def remove(self, numbers: Sequence[int]) -> None:
        database = self._database
        with database.transaction():
            freed = database.rows_in("SELECT room FROM journal WHERE seq IN ({})", numbers)
            self._size.add(-sum(size for (size,) in freed))
            database.rows_in("DELETE FROM journal WHERE seq IN ({})", numbers)
            database.rows_in("DELETE FROM journal_details WHERE entry IN ({})", numbers)
            database.rows_in("DELETE FROM journal_outcomes WHERE entry IN ({})", numbers)

    def _free_numbers(self, new: Sequence[Entry]) -> list[int]:
        """Return an unused sequence number for each entry.

        The number is its time in microseconds, so that entries from several machines sort in one order.
        """
        query = "SELECT seq FROM journal WHERE seq IN ({})"
        wanted = [int(entry.time * MICROSECONDS) for entry in new]
        taken = {seq for (seq,) in self._database.rows_in(query, wanted)}
        numbers = []
        for first_choice in wanted:
            seq = first_choice
            while seq in taken or (seq != first_choice and self._database.rows_in(query, [seq])):
                seq += 1
            taken.add(seq)
            numbers.append(seq)
        return numbers

    def _numbers_of(self, ids: Iterable[str]) -> list[int]:
        rows = self._database.rows_in("SELECT seq FROM journal WHERE id IN ({})", map(sanitize, ids))
        return [seq for (seq,) in rows]

    def _load(self, numbers: Sequence[int], on_outcome: "Condition") -> list[Entry]:
        database, outcomes = self._database, defaultdict(list)
        query = (
            f"SELECT entry, {OUTCOME_COLUMNS} FROM journal_outcomes"
            f" WHERE {on_outcome.sql} AND entry IN ({{}}) ORDER BY entry, position"
        )
        with database.transaction(write=False):
            for seq, *columns in database.rows_in(query, numbers, *on_outcome.values):
                outcomes[seq].append(RecipientOutcome(*columns))
            details = database.rows_in(_DETAILS, numbers)
        return [
            decode_or_stand_in(data, outcomes[seq], id, seq / MICROSECONDS)
            for seq, id, data in sorted(details, reverse=True)
        ]


# How entries are stored

_DECODER = msgspec.msgpack.Decoder(Entry)


def _journal_row(entry: Entry, seq: int, size: int) -> Row:
    """Return the entry's searched columns. One that is not derived here is the field of the same name."""
    derived = {
        "seq": seq,
        "sender_key": (entry.sender or "").lower(),
        "author_key": entry.author_address.lower(),
        "name_key": parse_addresses(entry.author).first.written_name.casefold(),
        "subject_key": entry.subject.casefold(),
        "message_id": (entry.message_id or "").strip("<> "),
        "queue_id": entry.queue_id or "",
        "sketch": entry.minhash,
        "room": size,
    }
    return tuple(
        derived[name] if name in derived else getattr(entry, name) for name in schema.JOURNAL.columns
    )


def outcome_row(outcome: RecipientOutcome) -> Row:
    """Return an outcome's columns in the order of the schema."""
    return (
        outcome.position,
        sanitize(outcome.recipient),
        sanitize(outcome.user),
        str(outcome.verdict),
        outcome.probability,
        outcome.model_probability,
        str(outcome.action),
        outcome.reason and sanitize(outcome.reason),
        outcome.verdict_of and sanitize(outcome.verdict_of),
        outcome.reply and sanitize(outcome.reply),
        outcome.domain,
        outcome.original_recipient and sanitize(outcome.original_recipient),
        outcome.moved_to,
        outcome.move_reason,
        outcome.moved_back_by,
    )


def details_of(entry: Entry) -> Entry:
    """Return the entry with its text sanitized, and without its outcomes, which get rows of their own."""
    fields = msgspec.structs.asdict(entry)
    texts = {name: sanitize(value) for name, value in fields.items() if isinstance(value, str)}
    return msgspec.structs.replace(entry, outcomes=(), **texts)


def encode(entry: Entry) -> bytes:
    return msgspec.msgpack.encode(entry)


def decode(data: bytes, outcomes: Sequence[RecipientOutcome] = ()) -> Entry:
    try:
        entry = _DECODER.decode(data)
        signs = list(map(without_list_keys, entry.signs))  # earlier releases stored a DNS list's key
        return msgspec.structs.replace(entry, outcomes=outcomes, signs=signs)
    except ValueError as error:
        raise StoreError(f"the store is damaged: an entry does not decode ({error})") from error


def decode_or_stand_in(data: bytes, outcomes: Sequence[RecipientOutcome], id: str, time: float) -> Entry:
    """Return the entry, or if it is damaged one that says so. The others must still be listed."""
    try:
        return decode(data, outcomes)
    except StoreError:
        return Entry(id, time, via="", outcomes=outcomes, subject=DAMAGED.subject)


def sanitize(text: str) -> str:
    """Return text from mail cut to a bounded length, with only characters that a column can hold."""
    text = text[:_LONGEST_TEXT]
    return text if text.isprintable() else storable(text)[:_LONGEST_TEXT]


def domain_of(address: str) -> str:
    _, at, domain = address.rpartition("@")
    return sanitize(domain.lower()) if at else ""


# How a search becomes SQL


class Condition(NamedTuple):
    """A part of a WHERE clause, with its parameters."""

    sql: str = "1 = 1"
    values: tuple[object, ...] = ()

    def also(self, other: "Condition") -> "Condition":
        return Condition(f"{self.sql} AND ({other.sql})", self.values + other.values)

    def and_exists(self, rows: str, other: "Condition") -> "Condition":
        """Also require one of `rows`, a table with a WHERE clause, to meet `other`, unless that is empty."""
        if not other.values:
            return self
        return self.also(Condition(f"EXISTS (SELECT 1 FROM {rows} AND {other.sql})", other.values))


def _entry_condition(search: Search) -> Condition:
    condition = Condition()
    for column, value in _exact_terms(search).items():
        exactly = Condition(f"{column} = ?", (sanitize(value),))
        condition = condition.also(_logged_in_as(value) if column == "login" else exactly)
    if search.login and search.owners:
        condition = condition.also(owned_by(search.owners, "login"))
    if search.sender:
        condition = condition.also(_any_of([_sent_by(name) for name in _spellings([search.sender])]))
    if search.subject:
        pattern = f"%{escape_like(search.subject.casefold())}%"
        condition = condition.also(Condition(f"subject_key {LIKE}", (pattern,)))
    if search.mail_id:
        bare = sanitize(search.mail_id.strip("<> "))
        condition = condition.also(Condition("message_id = ? OR queue_id = ?", (bare, bare)))
    return condition


def _outcome_condition(search: Search) -> Condition:
    condition = addressed_to(search.to, search.owners)
    for test, value in (
        ("verdict = ?", search.verdict and sanitize(search.verdict)),
        ("action = ?", search.action and sanitize(search.action)),
        ("model_probability >= ?", search.at_least),
        ("model_probability < ?", search.below),
    ):
        if value is not None:
            condition = condition.also(Condition(test, (value,)))
    return condition


def _exact_terms(search: Search) -> dict[str, str]:
    """Return the search's terms that are named after a column of the journal, such as `id`."""
    return {name: term for name, term in search._asdict().items() if term and name in schema.JOURNAL.columns}


def _starts_from_outcomes(search: Search) -> bool:
    """Return whether it is quicker to scan the outcomes and look up their entries than the reverse."""
    if _exact_terms(search) or search.mail_id or is_address(search.sender or ""):
        return False
    if any(map(is_address, search.to)) or (search.owners and search.owners.users):
        return True
    return not (search.subject or search.sender)


def addressed_to(names: Sequence[str], owners: Owners | None = None) -> Condition:
    """Return the condition that an outcome is for any of these users, domains or local parts.

    With `owners` it must also be theirs, and an alias in another domain does not find it.
    """
    if owners is None:
        return _any_of([_received_by(name) for name in _spellings(names)])
    return owned_by(owners).also(_any_of([_received_within(name, owners) for name in _spellings(names)]))


def owned_by(owners: Owners | None, column: str = "owner") -> Condition:
    """Return the condition that `Owners.includes` the user in that column. None includes everybody."""
    if owners is None:
        return Condition()
    by_name = [Condition(f"{column} = ?", (sanitize(user),)) for user in owners.user_spellings]
    by_domain = [_like(column, f"%@{escape_like(domain)}") for domain in owners.domain_spellings]
    return _any_of(by_name + by_domain) if by_name or by_domain else Condition("1 = ?", (0,))


def _is_for(owners: Owners | None) -> Condition:
    """Return the condition that a row of `journal` has a copy for any of them."""
    return Condition().and_exists("journal_outcomes WHERE entry = seq", owned_by(owners))


def _received_within(name: str, owners: Owners) -> Condition:
    def has_name(column: str) -> Condition:
        if is_address(name):
            return Condition(f"{column} = ?", (name,))
        patterns = f"{escape_like(name)}@%", f"%@{escape_like(name.lstrip('@'))}"
        return _any_of([_like(column, pattern) for pattern in patterns])

    by_alias = has_name("original_recipient").also(owned_by(owners, "original_recipient"))
    return _any_of([has_name("owner"), by_alias])


def _received_by(name: str) -> Condition:
    if is_address(name):
        return Condition("owner = ? OR original_recipient = ?", (name, name))
    domain = name.lstrip("@")
    named, in_domain = f"{escape_like(name)}@%", f"%@{escape_like(domain)}"
    return Condition(
        f"domain = ? OR owner = ? OR owner {LIKE} OR original_recipient IS NOT NULL"
        f" AND (original_recipient {LIKE} OR original_recipient {LIKE})",
        (domain, name, named, named, in_domain),
    )


def _sent_by(name: str) -> Condition:
    if is_address(name):
        return Condition("sender_key = ? OR author_key = ?", (name, name))
    if _DOMAIN.fullmatch(name):
        # It may also be the start of an address or a name, such as jo.lind or Booking.com.
        start, domain = escape_like(name), escape_like(name.lstrip("@"))
        patterns = [f"%@{domain}", f"%.{domain}", f"{start}@%"]
        tests = [(column, pattern) for column in ("sender_key", "author_key") for pattern in patterns]
        exactly = _any_of([_like(*test) for test in [*tests, ("name_key", f"{start}%")]])
        return _sender_contains(name.lstrip("@")).also(exactly)  # the first rules out most entries sooner
    words = [bare for word in name.split() if (bare := word.strip('",'))] or [name]
    return reduce(Condition.also, map(_sender_contains, words[:_MOST_WORDS]), Condition())


def _logged_in_as(login: str) -> Condition:
    name, at, _ = sanitize(login).partition("@")
    if at:
        return Condition("login IN (?, ?)", (sanitize(login), name))
    return Condition(f"login IS NOT NULL AND (login = ? OR login {LIKE})", (name, f"{escape_like(name)}@%"))


def _sender_contains(text: str) -> Condition:
    in_address, in_name = f"%{escape_like(text)}%", f"%{escape_like(text.casefold())}%"
    return _any_of(
        [_like("sender_key", in_address), _like("author_key", in_address), _like("name_key", in_name)]
    )


def _like(column: str, pattern: str) -> Condition:
    return Condition(f"{column} {LIKE}", (pattern,))


def _spellings(names: Sequence[str]) -> list[str]:
    """Return each name as typed and in IDNA: people type bücher.example for xn--bcher-kva.example."""
    spellings = []
    for name in (sanitize(name.lower()) for name in names):
        local, at, domain = name.rpartition("@")
        spellings += [name, local + at + ascii_domain(domain)]
    return list(dict.fromkeys(spellings))


def _any_of(choices: Sequence[Condition]) -> Condition:
    if not choices:
        return Condition()
    values = tuple(value for choice in choices for value in choice.values)
    return Condition(f"({' OR '.join(choice.sql for choice in choices)})", values)


def is_address(text: str) -> bool:
    return "@" in text.lstrip("@")


def escape_like(text: str) -> str:
    """Return the text as a LIKE pattern that matches only itself."""
    return re.sub(r"[\\%_]", r"\\\g<0>", sanitize(text))
