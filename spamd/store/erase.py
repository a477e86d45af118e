"""Deletes every row that is one user's, in one transaction. Raises StoreError, with nothing deleted.

What is other people's stays, with this user's address taken out of its text. That reads the whole journal
and ledger, since any message may name anybody.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from spamd.errors import StoreError
from spamd.model.lessons import OPERATOR
from spamd.store import backup, journal, schema
from spamd.store.audit import Audit
from spamd.store.correspondents import Correspondents
from spamd.store.database import Database
from spamd.store.extracts import pack, unpack
from spamd.store.folders import without_place
from spamd.store.held import HeldMail
from spamd.store.journal import LIKE, Journal, escape_like, is_address
from spamd.store.ledger import Ledger, Selection
from spamd.store.rules import Rules
from spamd.text import storable

_PLACEHOLDER = "erased@invalid"
_TABLES_WITH_USERS = ("events", "journal_outcomes", "held_recipients", "rules", "strictness", "accounts")
_TABLES_WITH_LOGINS = ("journal", "outgoing_counts", "suspensions")
_COLUMNS_WITH_USERS = [(table, "owner") for table in _TABLES_WITH_USERS]
_COLUMNS_WITH_USERS += [(table, "login") for table in _TABLES_WITH_LOGINS]
_TABLES_WITH_MAIL = (
    schema.JOURNAL,
    schema.JOURNAL_DETAILS,
    schema.JOURNAL_OUTCOMES,
    schema.HELD,
    schema.HELD_RECIPIENTS,
    schema.RELEASES,
    schema.EXTRACTS,
)
_OWNED_TABLES = [table for table in schema.tables_of(schema.FORMAT) if table.owner]


class Erased(NamedTuple):
    counts: Counter[str]  # of rows, by table
    accounts: list[str]


def namesakes(database: Database, local_part: str) -> set[str]:
    """Return the stored users that have this local part, with any domain or none."""
    local_part = storable(local_part)
    return {
        owner
        for table, column in _COLUMNS_WITH_USERS
        for (owner,) in database.rows(
            f"SELECT DISTINCT {column} FROM {table} WHERE {column} = ? OR {column} {LIKE}",
            local_part,
            f"{escape_like(local_part)}@%",
        )
    }


def erase_users(database: Database, users: Sequence[str], by_id_source: str, delimiters: str) -> Erased:
    """Delete these users' rows. Lessons from `by_id_source` are deleted with their journal entries.

    `delimiters` are the characters that start an address's extension.
    """
    erased = Erased(Counter(), [])
    with database.transaction():
        for user in users:
            _UserEraser(database, storable(user), delimiters, erased).run(by_id_source)
    return erased


def _address_pattern(user: str, delimiters: str) -> re.Pattern[str]:
    """Match the user's address with any extension: plain, in a URL, or within a list's return address."""
    if not is_address(user):  # a bare account name could be an ordinary word
        return re.compile(r"(?!)")
    local, _, domain = map(re.escape, user.rpartition("@"))
    starts = "|".join(f"{re.escape(each)}|%{ord(each):02x}" for each in delimiters) or "(?!)"
    name = rf"{local}(?:(?:{starts})[\w.+=%#&'~-]{{0,64}})?"
    plain = rf"(?:(?<![\w.+-])|(?<=%[0-9a-f]{{2}})){name}(?:@|%40){domain}(?![\w-]|\.\w)"
    return re.compile(rf"{plain}|(?<![\w.]){name}={domain}(?=@)", re.IGNORECASE)


class _UserEraser:
    def __init__(self, database: Database, user: str, delimiters: str, erased: Erased) -> None:
        self._database = database
        self._user, self._erased = user, erased
        self._address = _address_pattern(user, delimiters)
        self._local_part = user.rpartition("@")[0]

    def run(self, by_id_source: str) -> None:
        self._erase_accounts()
        identities = self._erase_entries() | self._erase_held()
        self._erase_lessons(identities, by_id_source)
        self._erase_wire_signs(identities)
        self._erase_mentions()
        if is_address(self._user):
            for table in _TABLES_WITH_MAIL:
                self._redact_table(table)
        for name in ("journal_outcomes", "held_recipients"):  # mail to their address that reached others
            self._database.rows(
                f"UPDATE {name} SET original_recipient = NULL WHERE original_recipient = ?", self._user
            )
        for table in _OWNED_TABLES:
            self._delete(table.name, f"{table.owner} = ?", self._user)
        Audit(self._database).erase(
            identities, self._address.search, self._redacted_text, self._redacted_extract
        )
        Rules(self._database).changed()
        Correspondents(self._database).changed()

    def _erase_accounts(self) -> None:
        for account in self._accounts():
            self._delete("copies", "folder IN (SELECT id FROM folders WHERE account = ?)", account)
            self._delete("folders", "account = ?", account)
            self._delete("whereabouts", "account = ?", account)
            self._erased.accounts.append(account)

    def _accounts(self) -> list[str]:
        """Return the user's accounts.

        Format 1 did not record owners. An account without one is the user's if one of its folders taught
        lessons for this user and for no other.
        """
        rows = self._database.rows
        owners = {account: owner for account, owner in rows("SELECT name, owner FROM accounts")}
        teachers = rows("SELECT DISTINCT source, owner FROM events WHERE owner != ?", OPERATOR)
        theirs = {source for source, owner in teachers if owner == self._user}
        others = {source for source, owner in teachers if owner != self._user}
        found = {account for account, owner in owners.items() if owner == self._user}
        for account, placed_name in rows("SELECT account, name FROM folders"):
            folder = without_place(placed_name)
            if account not in owners and folder in theirs and folder not in others:
                found.add(account)
        return sorted(found)

    def _erase_entries(self) -> set[bytes]:
        """Remove the user from the journal, and return the identities of the entries that were deleted."""
        database, user = self._database, self._user
        received = self._column("SELECT entry FROM journal_outcomes WHERE owner = ?", user)
        sent = self._sent_entries()
        database.rows("DELETE FROM journal_outcomes WHERE owner = ?", user)
        remaining = database.rows_in(
            "SELECT entry FROM journal_outcomes WHERE entry IN ({})", received - sent
        )
        shared = {seq for (seq,) in remaining}
        database.rows_in(
            "UPDATE journal_outcomes SET verdict_of = 'an erased user' WHERE verdict_of IS NOT NULL"
            " AND lower(verdict_of) NOT IN (SELECT lower(recipient) FROM journal_outcomes AS kept"
            " WHERE kept.entry = journal_outcomes.entry) AND entry IN ({})",
            shared,
        )
        gone = list((received | sent) - shared)
        identities = database.rows_in("SELECT identity FROM journal WHERE seq IN ({})", gone)
        database.rows_in("DELETE FROM unread WHERE entry IN (SELECT id FROM journal WHERE seq IN ({}))", gone)
        Journal(self._database).remove(gone)
        self._erased.counts["journal"] += len(received | sent)
        return {identity for (identity,) in identities if identity}

    def _sent_entries(self) -> set[int]:
        start = f"{escape_like(self._user.partition('@')[0])}%"
        query = (
            f"SELECT seq, sender_key, author_key FROM journal WHERE sender_key {LIKE} OR author_key {LIKE}"
        )
        logged_in = self._column("SELECT seq FROM journal WHERE login = ?", self._user)
        return logged_in | {
            seq
            for seq, *senders in self._database.rows(query, start, start)
            if self._user in senders or any(map(self._address.fullmatch, senders))
        }

    def _erase_held(self) -> set[bytes]:
        """Remove the user from held mail, and return the identities of the messages that were deleted.

        A message that is still held for others keeps its bytes.
        """
        held, identities = HeldMail(self._database), set()
        query = "SELECT held, position FROM held_recipients WHERE owner = ?"
        for id, position in self._database.rows(query, self._user):
            message = held.get(id)
            held.drop_recipients(id, [position])
            if message and message.entry.identity and not held.get(id):
                identities.add(message.entry.identity)
            self._erased.counts["held"] += 1
        return identities

    def _erase_lessons(self, identities: set[bytes], by_id_source: str) -> None:
        ledger = Ledger(self._database)
        own = ledger.history(Selection(owner=self._user))
        by_id = ledger.history(Selection(list(identities), OPERATOR, by_id_source))
        events = own + by_id
        ledger.erase(events)
        self._erased.counts["events"] += len(events)
        self._erased.counts["lessons"] += sum(event.standing for event in events)

    def _erase_wire_signs(self, identities: set[bytes]) -> None:
        self._database.rows_in(
            "DELETE FROM wire_signs WHERE identity IN ({})"
            " AND NOT EXISTS (SELECT 1 FROM messages WHERE messages.identity = wire_signs.identity)"
            " AND NOT EXISTS (SELECT 1 FROM journal WHERE journal.identity = wire_signs.identity)",
            identities,
        )

    def _erase_mentions(self) -> None:
        """Delete source health rows that name the user. A source's next pass restores its row."""
        for name, error in self._database.rows("SELECT name, error FROM sources"):
            text = f"{name} {error}"
            if self._address.search(text) or any(account in text for account in self._erased.accounts):
                self._delete("sources", "name = ?", name)

    def _redact_table(self, table: schema.Table) -> None:
        """Take the address out of every row. A recipient stays: it is an alias of somebody else by now."""
        one_row = " AND ".join(f"{name} = ?" for name in table.key)
        for page in backup.pages(self._database, table):
            for values in page:
                row = dict(zip(table.columns, values, strict=True))
                may_name_user = self._may_name_user(values)
                for column, value in row.items():
                    new: object
                    if column in ("data", "details"):
                        is_extract = table is schema.EXTRACTS
                        new = self._redacted_extract(value) if is_extract else self._redacted_entry(value)
                    else:
                        new = self._redacted(value) if may_name_user and column != "recipient" else value
                    if new != value:
                        statement = f"UPDATE {table.name} SET {column} = ? WHERE {one_row}"
                        self._database.rows(statement, new, *map(row.get, table.key))

    def _may_name_user(self, value: object) -> bool:
        """Look for the local part anywhere in it, which is much quicker than the pattern."""
        return self._local_part in msgspec.msgpack.encode(value).decode(errors="replace").lower()

    def _redacted_entry(self, data: bytes) -> bytes:
        with suppress(StoreError):  # one damaged entry must not keep anybody from being erased
            entry = journal.decode(data)
            packed = entry.packed and self._redacted_extract(entry.packed)
            if packed != entry.packed or self._may_name_user(data):
                texts = {
                    name: self._redacted(each) for name, each in asdict(entry).items() if type(each) is str
                }
                reasons = self._redacted_reasons(entry.reasons)
                stages = [
                    replace(each, reasons=self._redacted_reasons(each.reasons)) for each in entry.stages
                ]
                return journal.encode(replace(entry, **texts, packed=packed, reasons=reasons, stages=stages))
        return data

    def _redacted_reasons(self, reasons: bytes | None) -> bytes | None:
        return None if reasons and self._address.search(reasons.decode("latin-1")) else reasons

    def _redacted_extract(self, packed: bytes) -> bytes:
        if self._may_name_user(extract := unpack(packed)):
            return pack(msgspec.convert(self._redacted(msgspec.to_builtins(extract)), type(extract)))
        return packed

    def _redacted_text(self, text: str) -> str:
        return self._address.sub(_PLACEHOLDER, text)

    def _redacted(self, value: object) -> object:
        if isinstance(value, str):
            return self._redacted_text(value)
        if isinstance(value, list | tuple):
            return [self._redacted(item) for item in value]
        return value

    def _column(self, query: str, *values: object) -> set[int]:
        return {value for (value,) in self._database.rows(query, *values)}

    def _delete(self, table: str, condition: str, value: object) -> None:
        count = self._database.value(f"SELECT count(*) FROM {table} WHERE {condition}", value)
        self._database.rows(f"DELETE FROM {table} WHERE {condition}", value)
        self._erased.counts[table] += count
