"""Mail that was accepted and not delivered: its bytes, its envelope and why. Raises StoreError.

This is the only copy. It goes when it is released, discarded, erased or expired, and never to make room.

A release first claims its recipients, and holds a lease while it sends. So a claim without a lease was left
by a process that died. The next hop's reply is then added to the claim, and kept for some days.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from spamd.errors import StoreError
from spamd.model.lessons import OPERATOR, LabelSource
from spamd.store import NO_LIMIT, journal, schema, stages
from spamd.store.database import Database, Row, StoredCounter
from spamd.store.journal import (
    OUTCOME_COLUMNS,
    Condition,
    Entry,
    RecipientOutcome,
    addressed_to,
    owned_by,
    sanitize,
)
from spamd.store.ledger import label_column
from spamd.store.owners import Owners

_CHUNK = 64 * 1024
_PAGE = 50
_COLUMNS = "id, time, expires, size, command, CAST(details AS BYTEA)"
_CLAIM_SECONDS = 14 * 24 * 3600  # longer than a mail server keeps a message in its queue
_TAUGHT_AS_SPAM_BY = (
    "EXISTS (SELECT 1 FROM events WHERE message = messages.id AND standing = 1 AND events.spam = 1"
    f" AND authority IN ({LabelSource.TRAINING:d}, {LabelSource.CORRECTION:d}) AND events.owner = {{}})"
)


class HeldMessage(NamedTuple):
    entry: Entry  # with the outcomes of the recipients that it is still held for
    expires: float
    size: int
    mail_command: bytes  # as the client sent it, without the line's end
    recipient_commands: Sequence[bytes]  # one for each outcome


class Claim(NamedTuple):
    """A release to one recipient, from before it is sent."""

    held: str
    position: int
    user: str
    token: str  # secret, and the same for the recipients who are sent one copy
    time: float
    reply: str | None = None  # once the next hop has taken it


class HeldMail:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._size = StoredCounter(database, "held size")

    def add(
        self,
        entry: Entry,
        mail_command: bytes,
        recipient_commands: Sequence[bytes],
        chunks: Iterable[bytes],
        *,
        keep: float,
        max_size: int,
    ) -> bool:
        """Store a message and return True, or return False if it would take the total past `max_size`."""
        database = self._database
        with database.transaction():
            if entry.stages:  # in the position `full`, each mailbox's copy comes apart, under one id
                # A released copy's position is not used again, or its claim would pass for this one's.
                unclaimed = max((claim.position + 1 for claim in self.claims(entry.id)), default=0)
                if earlier := self.get(entry.id):
                    self._add_copies(earlier.entry, entry, recipient_commands, unclaimed)
                    return True
                nobody = replace(entry, outcomes=(), grounds=(), stages=())
                entry = stages.appended(nobody, entry, start=unclaimed)
            if self.size() + entry.size > max_size:
                return False
            size = 0
            for position, piece in enumerate(_pieces(chunks)):
                database.insert(schema.HELD_CHUNKS, [(entry.id, position, piece)])
                size += len(piece)
            details = journal.encode(journal.details_of(entry))
            row = (entry.id, entry.time, time.time() + keep, size, mail_command, details, entry.identity)
            database.insert(schema.HELD, [row])
            self._add_recipients(entry.id, zip(entry.outcomes, recipient_commands, strict=True))
            self._size.add(size)
        return True

    def _add_copies(self, held: Entry, more: Entry, commands: Sequence[bytes], start: int) -> None:
        """Hold a message for more recipients. Those that Postfix only tries again are held already."""
        both, waiting = stages.appended(held, more, start=start), set(map(stages.copy_of, held.outcomes))
        new = zip(both.outcomes[len(held.outcomes) :], commands, strict=True)
        self._add_recipients(held.id, [pair for pair in new if stages.copy_of(pair[0]) not in waiting])
        details = journal.encode(journal.details_of(both))
        self._database.rows("UPDATE held SET details = ? WHERE id = ?", details, held.id)

    def _add_recipients(self, id: str, recipients: Iterable[tuple[RecipientOutcome, bytes]]) -> None:
        rows = [(id, *journal.outcome_row(outcome), command) for outcome, command in recipients]
        self._database.insert(schema.HELD_RECIPIENTS, rows)

    def size(self) -> int:
        return self._size.read()

    def count(self, *, confirmed: bool | None = None, owners: Owners | None = None) -> int:
        """Count all held messages, or those that a person has, or has not, confirmed as spam."""
        wanted = _selected((), confirmed, owners)
        return int(self._database.value(f"SELECT count(*) FROM held WHERE {wanted.sql}", *wanted.values))

    def confirmed_ids(self, owners: Owners | None = None) -> list[str]:
        wanted = _selected((), True, owners)
        return [
            id for (id,) in self._database.rows(f"SELECT id FROM held WHERE {wanted.sql}", *wanted.values)
        ]

    def get(self, id: str, to: Sequence[str] = (), owners: Owners | None = None) -> HeldMessage | None:
        """Return a held message. With `to` or `owners`, as in a journal search, it has only their copies."""
        with self._database.transaction(write=False):
            rows = self._database.rows(f"SELECT {_COLUMNS} FROM held WHERE id = ?", sanitize(id))
            found = self._with_recipients(rows, addressed_to(to, owners))
            return next((each for each in found if each.entry.outcomes), None)

    def latest(
        self,
        limit: int,
        to: Sequence[str] = (),
        before: float | None = None,
        *,
        confirmed: bool | None = None,
        owners: Owners | None = None,
    ) -> list[HeldMessage]:
        """Return held messages, newest first.

        `to` is as in a journal search. `before` is the time of the previous page's last message. With
        `owners`, a message has only their copies.
        """
        wanted = _selected(to, confirmed, owners)
        query = f"SELECT {_COLUMNS} FROM held WHERE time < ? AND {wanted.sql} ORDER BY time DESC LIMIT ?"
        with self._database.transaction(write=False):
            rows = self._database.rows(query, before or NO_LIMIT, *wanted.values, limit)
            return self._with_recipients(rows, owned_by(owners))

    def chunks(self, message: HeldMessage) -> Iterator[bytes]:
        """Yield the message's bytes. Raise if it is deleted meanwhile, so that no part is sent as whole."""
        query = "SELECT data FROM held_chunks WHERE held = ? AND position = ?"
        position = size = 0
        while size < message.size:
            piece = self._database.value(query, message.entry.id, position)
            if piece is None:
                raise StoreError(f"message {message.entry.id} was deleted while it was being read")
            yield piece
            position += 1
            size += len(piece)

    @contextmanager
    def new_token(self) -> Iterator[str]:
        """Yield a token for `claim`. It is live until the block ends, or this process does."""
        token = secrets.token_hex(16)
        self._database.lease(token)
        try:
            yield token
        finally:
            with suppress(StoreError):  # a lost connection has ended it
                self._database.end_lease(token)

    def is_live(self, token: str) -> bool:
        """Return whether the release with this token is still running, in another connection."""
        is_ours = self._database.lease(token)
        self._database.end_lease(token)
        return not is_ours

    def claim(self, id: str, outcomes: Iterable[RecipientOutcome], token: str) -> None:
        """Claim these recipients, in the transaction that found no live claim on them."""
        claims = [Claim(id, outcome.position, outcome.user, token, time.time()) for outcome in outcomes]
        self._database.insert(schema.RELEASES, claims, schema.RELEASES.overwriting)

    def note_sent(self, id: str, replies: Mapping[int, str]) -> None:
        """Add the next hop's replies, by position, to the claims of the recipients that it took."""
        rows = [(sanitize(reply), id, position) for position, reply in replies.items()]
        with self._database.transaction():
            self._database.many("UPDATE releases SET reply = ? WHERE held = ? AND position = ?", rows)

    def claims(self, id: str) -> list[Claim]:
        return [Claim(*row) for row in self._database.rows(f"{schema.RELEASES.select} WHERE held = ?", id)]

    def drop_recipients(self, id: str, positions: Iterable[int]) -> None:
        """Remove these recipients, and delete the message if none is left."""
        database = self._database
        with database.transaction():
            database.rows_in("DELETE FROM held_recipients WHERE held = ? AND position IN ({})", positions, id)
            if not database.value("SELECT 1 FROM held_recipients WHERE held = ? LIMIT 1", id):
                self._remove([id])

    def expire(self) -> Iterator[list[str]]:
        """Delete the messages that are past their expiry time. Yield their ids after each transaction."""
        while due := self._database.rows(f"SELECT id FROM held WHERE expires < ? LIMIT {_PAGE}", time.time()):
            ids = [id for (id,) in due]
            with self._database.transaction():
                self._remove(ids)
            yield ids
        old = "FROM releases WHERE time < ? AND held NOT IN (SELECT id FROM held)"
        if self._database.value(f"SELECT 1 {old} LIMIT 1", cutoff := time.time() - _CLAIM_SECONDS):
            with self._database.transaction():
                self._database.rows(f"DELETE {old}", cutoff)

    def _remove(self, ids: Sequence[str]) -> None:
        database = self._database
        freed = database.rows_in("SELECT size FROM held WHERE id IN ({})", ids)
        self._size.add(-sum(size for (size,) in freed))
        database.rows_in("DELETE FROM held WHERE id IN ({})", ids)
        database.rows_in("DELETE FROM held_recipients WHERE held IN ({})", ids)
        database.rows_in("DELETE FROM held_chunks WHERE held IN ({})", ids)

    def _with_recipients(self, rows: Sequence[Row], wanted: Condition) -> list[HeldMessage]:
        outcomes, commands = defaultdict(list), defaultdict(list)
        query = (
            f"SELECT held, command, {OUTCOME_COLUMNS} FROM held_recipients"
            f" WHERE {wanted.sql} AND held IN ({{}}) ORDER BY position"
        )
        for id, command, *columns in self._database.rows_in(query, [id for id, *_ in rows], *wanted.values):
            outcomes[id].append(RecipientOutcome(*columns))
            commands[id].append(command)
        return [
            HeldMessage(
                journal.decode_or_stand_in(details, outcomes[id], id, arrival),
                expires,
                size,
                command,
                commands[id],
            )
            for id, arrival, expires, size, command, details in rows
        ]


def _selected(to: Sequence[str], confirmed: bool | None, owners: Owners | None) -> Condition:
    addressed = addressed_to(to, owners)
    if owners and owners.users:  # an index leads to a user's mail, so nobody else's is read
        wanted = addressed._replace(sql=f"id IN (SELECT held FROM held_recipients WHERE {addressed.sql})")
    else:
        wanted = Condition().and_exists("held_recipients WHERE held_recipients.held = id", addressed)
    if confirmed is None:
        return wanted
    is_spam = _is_confirmed_spam(owners)
    return wanted.also(is_spam if confirmed else is_spam._replace(sql=f"NOT {is_spam.sql}"))


def _is_confirmed_spam(owners: Owners | None) -> Condition:
    """It takes the operator, or all that it is held for: one user's word must not delete another's mail.

    With `owners`, only their copies and lessons count.
    Earlier releases stored a held message's identity only in the journal.
    """
    spam, deliberate = label_column(owners), label_column(owners, "deliberate")
    owned = owned_by(owners, "waiting.owner")
    return Condition(
        f"EXISTS (SELECT 1 FROM messages WHERE {spam.sql} = 1 AND {deliberate.sql} = 1"
        " AND messages.identity ="
        " coalesce(held.identity, (SELECT identity FROM journal WHERE journal.id = held.id LIMIT 1))"
        f" AND ({_TAUGHT_AS_SPAM_BY.format(repr(OPERATOR))}"
        " OR NOT EXISTS (SELECT 1 FROM held_recipients AS waiting WHERE waiting.held = held.id"
        f" AND {owned.sql} AND NOT {_TAUGHT_AS_SPAM_BY.format('waiting.owner')})))",
        spam.values + deliberate.values + owned.values,
    )


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _CHUNK):
            yield chunk[start : start + _CHUNK]
