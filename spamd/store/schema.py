"""The store's tables and numbered migrations. The comment above a table says what one row is.

Creating, upgrading, exporting and importing all follow from these declarations. To change the format,
append a Migration, which names any new tables and indexes. A new column is declared at the end of its
table, as `added(TEXT, in_format=3, default="")`. What has been released is never edited.
A new store runs the same migrations as an old one. tests/stores has a store and a backup in each format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Column(NamedTuple):
    sql: str  # its type in PostgreSQL; SQLite's dialect translates it
    python: Any  # the type that a backup's values are converted to
    nullable: bool = False
    added_in: int = 0  # the format that added it, if that is later than its table's
    default: str | float | None = None  # its value in rows from before that format

    @property
    def definition(self) -> str:
        constraint = "" if self.nullable else " NOT NULL"
        default = "" if self.default is None else f" DEFAULT {self.default_literal}"
        return self.sql + constraint + default

    @property
    def default_literal(self) -> str:
        if isinstance(self.default, str):
            return "'" + self.default.replace("'", "''") + "'"
        return "NULL" if self.default is None else str(self.default)


INTEGER = Column("BIGINT", int)
REAL = Column("DOUBLE PRECISION", float)
TEXT = Column("TEXT", str)
BYTES = Column("BYTEA", bytes)


def optional(column: Column) -> Column:
    return column._replace(python=column.python | None, nullable=True)


def added(column: Column, *, in_format: int, default: str | float | None = None) -> Column:
    """Declare a column that a later migration adds. Existing rows and older backups get `default`."""
    if default is None and not column.nullable:
        raise ValueError("an added column needs a default, unless it is optional")
    return column._replace(added_in=in_format, default=default)


class Table(NamedTuple):
    name: str
    columns: Mapping[str, Column]
    key: tuple[str, ...]
    unique: tuple[str, ...] = ()
    clustered: bool = False  # SQLite stores the rows in the key's index, which saves a write
    owner: str | None = None  # the column that names a row's user; erasing the user deletes the row
    unique_dropped_in: int = 0  # the format that gave up `unique`, if one did

    def in_format(self, format: int) -> "Table":
        """Return the table as that format has it: without later columns, or a constraint that is gone."""
        columns = {name: column for name, column in self.columns.items() if column.added_in <= format}
        is_dropped = 0 < self.unique_dropped_in <= format
        return self._replace(columns=columns, unique=() if is_dropped else self.unique)

    @property
    def column_list(self) -> str:
        return ", ".join(self.columns)

    @property
    def select(self) -> str:
        return f"SELECT {self.column_list} FROM {self.name}"

    @property
    def definition(self) -> str:
        parts = [f"{name} {column.definition}" for name, column in self.columns.items()]
        parts.append(f"PRIMARY KEY ({', '.join(self.key)})")
        if self.unique:
            parts.append(f"UNIQUE ({', '.join(self.unique)})")
        layout = " WITHOUT ROWID" if self.clustered else ""
        return f"CREATE TABLE {self.name} ({', '.join(parts)}){layout}"

    @property
    def overwriting(self) -> str:
        """The ON CONFLICT action by which an inserted row replaces the one with its key."""
        others = [f"{name} = excluded.{name}" for name in self.columns if name not in self.key]
        return f"DO UPDATE SET {', '.join(others)}"


class Migration(NamedTuple):
    """The step to one format. It also adds the columns that are declared as added in that format."""

    format: int
    tables: Sequence[Table] = ()
    indexes: Mapping[str, str] = {}  # by name


# The only row: the format, the ledger's id, its last sequence number, and how far it was compacted.
LEDGER = Table("ledger", {"format": INTEGER, "id": TEXT, "head": INTEGER, "compacted": INTEGER}, key=("id",))
# A learned message's identity and present label.
MESSAGES = Table(
    "messages",
    {"id": INTEGER, "identity": BYTES, "spam": INTEGER, "deliberate": INTEGER, "taught": REAL},
    key=("id",),
    unique=("identity",),
)
# A learned message's extract, as MessagePack in zstd.
EXTRACTS = Table("extracts", {"message": INTEGER, "data": BYTES}, key=("message",))
# A learn, relabel, forget, restore or expire. `taught_by` has the domains of the admin who taught it.
EVENTS = Table(
    "events",
    {
        "seq": INTEGER,
        "time": REAL,
        "action": TEXT,
        "message": INTEGER,
        "owner": TEXT,
        "spam": INTEGER,
        "authority": INTEGER,
        "source": TEXT,
        "reason": TEXT,
        "standing": INTEGER,
        "taught_by": added(TEXT, in_format=3, default=""),
    },
    key=("seq",),
)
# A source's last success and error.
SOURCES = Table(
    "sources",
    {
        "name": TEXT,
        "succeeded": optional(REAL),
        "learned": optional(REAL),
        "failed": optional(REAL),
        "error": optional(TEXT),
    },
    key=("name",),
)
# A folder of a followed account.
FOLDERS = Table(
    "folders",
    {"id": INTEGER, "account": TEXT, "name": TEXT, "stamp": optional(TEXT), "waiting": optional(REAL)},
    key=("id",),
    unique=("account", "name"),
)
# A message as it lies in one folder.
COPIES = Table(
    "copies",
    {
        "folder": INTEGER,
        "name": TEXT,
        "identity": BYTES,
        "flags": TEXT,
        "waiting": optional(REAL),
        "gone": optional(REAL),
    },
    key=("folder", "name"),
)
# Where a message was last seen in an account.
LOCATIONS = Table(
    "whereabouts",
    {
        "identity": BYTES,
        "account": TEXT,
        "place": TEXT,
        "deliveries": TEXT,
        "settled": INTEGER,
        "touched": REAL,
    },
    key=("identity", "account"),
)

# A running total, or a version that daemons poll.
COUNTERS = Table("counters", {"name": TEXT, "value": INTEGER}, key=("name",))
# A journal entry. It has only the columns that are searched, so that scanning a million rows is quick.
JOURNAL = Table(
    "journal",
    {
        "seq": INTEGER,  # its time in microseconds, made unique
        "id": TEXT,
        "identity": optional(BYTES),
        "sender_key": TEXT,
        "author_key": TEXT,
        "subject_key": TEXT,
        "message_id": TEXT,
        "queue_id": TEXT,
        "sketch": optional(BYTES),  # the MinHash
        "room": INTEGER,  # the entry's estimated size in bytes, over the journal's three tables
        "name_key": added(TEXT, in_format=3, default=""),  # the author's display name
        "login": added(optional(TEXT), in_format=3),
    },
    key=("seq",),
)
# The rest of a journal entry, as MessagePack.
JOURNAL_DETAILS = Table("journal_details", {"entry": INTEGER, "data": BYTES}, key=("entry",))
_OUTCOME = {
    "position": INTEGER,
    "recipient": TEXT,
    "owner": TEXT,
    "verdict": TEXT,
    "probability": optional(REAL),
    "model_probability": optional(REAL),
    "action": TEXT,
    "reason": optional(TEXT),
    "verdict_of": optional(TEXT),
    "reply": optional(TEXT),
    "domain": TEXT,
    "original_recipient": added(optional(TEXT), in_format=3),
    "moved_to": added(optional(TEXT), in_format=3),
    "move_reason": added(optional(TEXT), in_format=3),
    "moved_back_by": added(optional(TEXT), in_format=3),
}
# One recipient's outcome in a journal entry.
JOURNAL_OUTCOMES = Table(
    "journal_outcomes", {"entry": INTEGER, **_OUTCOME}, key=("entry", "position"), clustered=True
)
# A count of verdicts for one day and domain.
DAILY_VERDICTS = Table(
    "daily_verdicts",
    {"day": TEXT, "domain": TEXT, "verdict": TEXT, "action": TEXT, "total": INTEGER},
    key=("day", "domain", "verdict", "action"),
    clustered=True,
)
# A count of scores for one day and domain.
DAILY_SCORES = Table(
    "daily_scores",
    {"day": TEXT, "domain": TEXT, "thousandths": INTEGER, "total": INTEGER},
    key=("day", "domain", "thousandths"),
    clustered=True,
)
# A delivery that was deferred and has not got through since. Kept for 7 days.
DEFERRALS = Table(
    "deferrals",
    {
        "sender": BYTES,  # hashed, like the recipient
        "recipient": BYTES,  # empty if none was named yet
        "attempt": TEXT,  # the id of the latest attempt
        "time": REAL,
        "domain": TEXT,
        "identity": optional(BYTES),
        "queue_id": optional(TEXT),
        "declared_size": optional(INTEGER),
    },
    key=("sender", "recipient", "attempt"),
    clustered=True,
)
# The results of a message's sender checks.
WIRE_SIGNS = Table(
    "wire_signs", {"identity": BYTES, "signs": TEXT, "time": REAL}, key=("identity",), clustered=True
)
# An allow or block rule. `role` is its maker's.
RULES = Table(
    "rules",
    {
        "id": INTEGER,
        "kind": TEXT,
        "sender": TEXT,
        "owner": TEXT,
        "domain": TEXT,
        "needs_proof": INTEGER,
        "time": REAL,
        "made_by": TEXT,
        "client": added(TEXT, in_format=3, default=""),
        "subject": added(TEXT, in_format=3, default=""),
        "attachment": added(TEXT, in_format=3, default=""),
        "sign": added(TEXT, in_format=3, default=""),
        "action": added(TEXT, in_format=3, default="junk"),
        "role": added(TEXT, in_format=3, default="operator"),
    },
    key=("id",),
    unique=("sender", "owner", "domain"),
    unique_dropped_in=3,  # rules on one sender may differ in their other conditions
    owner="owner",
)
# A held message.
HELD = Table(
    "held",
    {
        "id": TEXT,
        "time": REAL,
        "expires": REAL,
        "size": INTEGER,
        "command": BYTES,
        "details": BYTES,
        "identity": added(optional(BYTES), in_format=3),
    },
    key=("id",),
)
# One recipient of a held message.
HELD_RECIPIENTS = Table(
    "held_recipients", {"held": TEXT, **_OUTCOME, "command": BYTES}, key=("held", "position")
)
# Up to 64 KiB of a held message's bytes.
HELD_CHUNKS = Table(
    "held_chunks", {"held": TEXT, "position": INTEGER, "data": BYTES}, key=("held", "position")
)
# A release's claim on one recipient, with its secret and the next hop's reply. Kept for 14 days.
RELEASES = Table(
    "releases",
    {"held": TEXT, "position": INTEGER, "owner": TEXT, "token": TEXT, "time": REAL, "reply": optional(TEXT)},
    key=("held", "position"),
    owner="owner",
)
# The hash of an address that a user wrote to, or of a Message-ID that they sent.
CORRESPONDENTS = Table(
    "correspondents",
    {"owner": TEXT, "key": INTEGER, "seq": INTEGER, "time": REAL},
    key=("owner", "key"),
    clustered=True,
    owner="owner",
)
# A change that a person made.
AUDIT = Table(
    "audit",
    {
        "seq": INTEGER,
        "time": REAL,
        "made_by": TEXT,
        "action": TEXT,
        "detail": TEXT,
        "owner": TEXT,
        "domain": added(TEXT, in_format=3, default=""),
        "undone_by": added(INTEGER, in_format=3, default=0),
        "role": added(TEXT, in_format=3, default="operator"),
    },
    key=("seq",),
    owner="owner",
)
# One thing that a change touched, and the data that undoes it. Kept for 30 days.
AUDIT_STEPS = Table(
    "audit_steps",
    {
        "change": INTEGER,
        "position": INTEGER,
        "target": TEXT,
        "owner": TEXT,
        "entry": TEXT,
        "subject": TEXT,
        "sender": TEXT,
        "kind": TEXT,
        "inverse": BYTES,
        "packed": optional(BYTES),
    },
    key=("change", "position"),
    owner="owner",
)
# Whose an account is.
ACCOUNTS = Table("accounts", {"name": TEXT, "owner": TEXT}, key=("name",), owner="owner")
# A move that spamd made itself.
OWN_MOVES = Table(
    "filings",
    {
        "identity": BYTES,
        "owner": TEXT,
        "copy": TEXT,
        "cause": TEXT,
        "in_junk": INTEGER,
        "seen": INTEGER,
        "time": REAL,
    },
    key=("identity", "owner", "copy"),
    owner="owner",
)
# How far an inbox is sorted.
BOOKMARKS = Table(
    "bookmarks",
    {"account": TEXT, "owner": TEXT, "validity": INTEGER, "uid": INTEGER, "started": REAL, "looked": REAL},
    key=("account",),
    owner="owner",
)
# A message that could not be learned.
SET_ASIDE = Table(
    "set_aside", {"origin": TEXT, "owner": TEXT, "cause": TEXT, "time": REAL}, key=("origin",), owner="owner"
)
# An address or a spam that a login has sent. Kept for an hour, or while the login is suspended.
OUTGOING_COUNTS = Table(
    "outgoing_counts",
    {
        "name": TEXT,  # the login without its domain
        "message": BYTES,  # a hash, like the item
        "item": BYTES,  # what is counted: an address, or a sending of spam
        "login": TEXT,
        "measure": TEXT,
        "time": REAL,
        "is_forgiven": INTEGER,
    },
    key=("name", "message", "item"),
    clustered=True,
    owner="login",
)
# A suspended login.
SUSPENSIONS = Table(
    "suspensions",
    {
        "name": TEXT,
        "login": TEXT,
        "time": REAL,
        "measure": TEXT,
        "total": INTEGER,
        "allowed": INTEGER,
        "entry": TEXT,
    },
    key=("login",),
    owner="login",
)
# A user's setting, if it is careful or strict.
STRICTNESS = Table("strictness", {"owner": TEXT, "name": TEXT}, key=("owner",), owner="owner")
# When a user first logged in with their mail password. Their sessions end when it is erased.
MAIL_LOGINS = Table("mail_logins", {"owner": TEXT, "time": REAL}, key=("owner",), owner="owner")
# A recent copy that the second look watches or has moved.
UNREAD = Table(
    "unread",
    {
        "entry": TEXT,
        "owner": TEXT,
        "identity": BYTES,
        "time": REAL,
        "place": TEXT,
        "stage": TEXT,
        "changed": REAL,
        "reason": TEXT,
        "is_approved": INTEGER,
        "origin": TEXT,
        "sweep": INTEGER,
        "is_by_users_rule": INTEGER,
    },
    key=("entry", "owner"),
    clustered=True,
    owner="owner",
)
# A recent message that its user has read, marked or moved.
HANDLED = Table(
    "handled",
    {"identity": BYTES, "owner": TEXT, "time": REAL},
    key=("identity", "owner"),
    clustered=True,
    owner="owner",
)
# A key that signs the milter's header for the LMTP stage, or digests and their links.
SECRETS = Table("secrets", {"name": TEXT, "value": BYTES}, key=("name",))
# When a user was last sent a digest, and how often sending has failed since.
DIGESTS = Table(
    "digests",
    {"owner": TEXT, "sent": REAL, "failures": INTEGER, "failed": REAL, "error": optional(TEXT)},
    key=("owner",),
    owner="owner",
)
# A held message that a digest told a user of. Kept while it is held or the link works.
DIGEST_ITEMS = Table(
    "digest_items",
    {"held": TEXT, "owner": TEXT, "time": REAL, "is_sent": INTEGER},
    key=("held", "owner"),
    clustered=True,
    owner="owner",
)

MIGRATIONS = (
    Migration(
        1,
        (LEDGER, MESSAGES, EXTRACTS, EVENTS, SOURCES, FOLDERS, COPIES, LOCATIONS),
        {
            "events_by_message": "events (message)",
            "events_withdrawn": "events (seq) WHERE standing = 0",
            "messages_by_worth": "messages (deliberate, taught)",
            "copies_by_identity": "copies (identity)",
        },
    ),
    Migration(
        2,
        (
            COUNTERS,
            JOURNAL,
            JOURNAL_DETAILS,
            JOURNAL_OUTCOMES,
            DAILY_VERDICTS,
            DAILY_SCORES,
            WIRE_SIGNS,
            RULES,
            HELD,
            HELD_RECIPIENTS,
            HELD_CHUNKS,
            CORRESPONDENTS,
            AUDIT,
            SET_ASIDE,
            ACCOUNTS,
            OWN_MOVES,
            BOOKMARKS,
        ),
        {
            "journal_by_id": "journal (id)",
            "journal_by_identity": "journal (identity)",
            "journal_by_message_id": "journal (message_id)",
            "journal_by_queue_id": "journal (queue_id)",
            "journal_by_sender": "journal (sender_key, seq)",
            "journal_by_author": "journal (author_key, seq)",
            "journal_outcomes_by_owner": "journal_outcomes (owner, entry)",
            "wire_signs_by_time": "wire_signs (time)",
            "held_by_time": "held (time)",
            "held_by_expiry": "held (expires)",
            "correspondents_by_seq": "correspondents (seq)",
        },
    ),
    Migration(
        3,
        (
            AUDIT_STEPS,
            RELEASES,
            SECRETS,
            DEFERRALS,
            OUTGOING_COUNTS,
            SUSPENSIONS,
            DIGESTS,
            DIGEST_ITEMS,
            STRICTNESS,
            MAIL_LOGINS,
            UNREAD,
            HANDLED,
        ),
        {
            "rules_by_conditions": "rules (sender, owner, domain, client, sign)",
            "journal_by_login": "journal (login, seq) WHERE login IS NOT NULL",
            "unread_by_stage": "unread (stage, time)",
            "handled_by_time": "handled (time)",
            "held_recipients_by_owner": "held_recipients (owner)",
            "audit_steps_by_target": "audit_steps (target, change)",
            "journal_outcomes_by_original": (
                "journal_outcomes (original_recipient, entry) WHERE original_recipient IS NOT NULL"
            ),
        },
    ),
)
FORMAT = MIGRATIONS[-1].format


def tables_of(format: int) -> list[Table]:
    """Return the tables that a store of this format has, with the columns that they have in it."""
    return [table.in_format(format) for migration in MIGRATIONS[:format] for table in migration.tables]
