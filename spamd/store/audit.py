"""The audit log: who changed what, and the data that undoes it. admin/changes.py gives these their meaning.

Only the latest changes are kept. Their steps hold text from mail, so they are kept for less long.
Raises StoreError.
"""

import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from spamd.store import NO_LIMIT, schema
from spamd.store.database import Database, StoredCounter
from spamd.store.journal import owned_by
from spamd.store.owners import Owners
from spamd.text import storable

MOST_KEPT = 50_000
STEP_DAYS = 30


class Change(NamedTuple):
    seq: int
    time: float
    by: str
    action: str  # one word, such as allow or release
    detail: str  # in plain words, without text from mail
    user: str  # the user that it concerns, if any; erasing that user deletes it
    domain: str  # the domain that it concerns, if any; of a domain's admin, perhaps several, with spaces
    undone_by: int  # the `seq` of the change that undid it, or 0
    role: str = "operator"  # its maker's


class StoredStep(NamedTuple):
    """One thing that a change touched."""

    target: str  # the same for every change of the same thing
    user: str
    entry: str  # for a message: its id in the journal, its subject and its sender
    subject: str
    sender: str
    kind: str  # of `inverse`; empty if the step cannot be undone
    inverse: bytes
    extract: bytes | None


class Outline(NamedTuple):
    """What a list of changes shows of one change's steps."""

    can_be_undone: bool
    messages: int
    first_messages: list[tuple[str, str, str]]  # each an entry's id, a subject and a sender


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_seq = StoredCounter(database, "last change")  # an erased number is not used again
        self.recorded: list[int] = []  # the changes that were made through this connection
        self.seen: int | None = None  # the log's `head` when the form that is being handled was shown

    def head(self) -> int:
        return int(self._database.value("SELECT coalesce(max(seq), 0) FROM audit"))

    def record(
        self,
        by: str,
        action: str,
        detail: str,
        user: str | None = None,
        domain: str | None = None,
        role: str = "operator",
    ) -> int:
        database = self._database
        with database.transaction():
            seq = max(self.head(), self._last_seq.read()) + 1
            self._last_seq.set(seq)
            texts = map(storable, (by, action, detail, user or "", domain or ""))
            database.insert(schema.AUDIT, [(seq, time.time(), *texts, 0, role)])
            database.rows("DELETE FROM audit WHERE seq <= ?", seq - MOST_KEPT)
            database.rows("DELETE FROM audit_steps WHERE change <= ?", seq - MOST_KEPT)
        self.recorded.append(seq)
        return seq

    def add_steps(self, seq: int, steps: Iterable[StoredStep]) -> None:
        start = self._database.value("SELECT max(position) FROM audit_steps WHERE change = ?", seq) or 0
        rows = [
            (seq, position, *(storable(value) if isinstance(value, str) else value for value in step))
            for position, step in enumerate(steps, start + 1)
        ]
        self._database.insert(schema.AUDIT_STEPS, rows)

    def reword(self, seq: int, detail: str) -> None:
        self._database.rows("UPDATE audit SET detail = ? WHERE seq = ?", storable(detail), seq)

    def mark_undone(self, seq: int, undone_by: int) -> None:
        self._database.rows("UPDATE audit SET undone_by = ? WHERE seq = ?", undone_by, seq)
        statement = "UPDATE audit_steps SET kind = '', inverse = ?, packed = NULL WHERE change = ?"
        self._database.rows(statement, b"", seq)

    def get(self, seq: int) -> Change | None:
        rows = self._database.rows(f"{schema.AUDIT.select} WHERE seq = ?", seq)
        return Change(*rows[0]) if rows else None

    def latest(self, limit: int, before: int | None = None) -> list[Change]:
        """Return changes, newest first. `before` is the `seq` of the previous page's last one."""
        query = f"{schema.AUDIT.select} WHERE seq < ? ORDER BY seq DESC LIMIT ?"
        return [Change(*row) for row in self._database.rows(query, before or NO_LIMIT, limit)]

    def domains(self) -> list[str]:
        """Return each value that a change's `domain` has."""
        return [domain for (domain,) in self._database.rows("SELECT DISTINCT domain FROM audit")]

    def latest_in(
        self, domains: Collection[str], actions: Collection[str], limit: int, before: int | None = None
    ) -> list[Change]:
        """Return the same for some values of `domain`. Of the operator's changes, only `actions` count."""
        query = (
            f"{schema.AUDIT.select} WHERE seq < ? AND (role <> 'operator' OR action IN"
            f" ({', '.join('?' * len(actions))})) AND domain IN ({{}}) ORDER BY seq DESC LIMIT {limit:d}"
        )
        rows = self._database.rows_in(query, domains, before or NO_LIMIT, *actions)
        return [Change(*row) for row in sorted(rows, reverse=True)[:limit]]

    def last_roles(self, targets: Iterable[str]) -> dict[str, str]:
        """Return the role of whoever changed each of these targets last."""
        query = (
            "SELECT target, role FROM audit_steps JOIN audit ON seq = change"
            " WHERE target IN ({}) ORDER BY seq"
        )
        return {target: role for target, role in self._database.rows_in(query, set(targets))}

    def counts_by_role(self, role: str, since: float) -> list[tuple[str, str, int]]:
        """Return how many changes that role has made since then, for each user and domain."""
        query = "SELECT owner, domain, count(*) FROM audit WHERE role = ? AND time >= ? GROUP BY 1, 2"
        return [(user, domain, count) for user, domain, count in self._database.rows(query, role, since)]

    def touching(self, targets: Iterable[str], after: int, owners: Owners | None = None) -> list[Change]:
        """Return the changes of these targets since the change `after`, newest first.

        With `owners`, the steps that were taken for other users do not count.
        """
        owned = owned_by(owners)
        steps = (
            f"SELECT change FROM audit_steps WHERE change > ?"
            f" AND (owner = '' OR {owned.sql}) AND target IN ({{}})"
        )
        rows = self._database.rows_in(
            f"{schema.AUDIT.select} WHERE seq IN ({steps})", set(map(storable, targets)), after, *owned.values
        )
        return [Change(*row) for row in sorted(set(rows), reverse=True)]

    def steps(self, seq: int) -> list[StoredStep]:
        query = f"{schema.AUDIT_STEPS.select} WHERE change = ? ORDER BY position"
        return [StoredStep(*row[2:]) for row in self._database.rows(query, seq)]

    def outline(self, seq: int, most: int) -> Outline:
        database, steps = self._database, "FROM audit_steps WHERE change = ?"
        messages = f"{steps} AND entry || subject || sender != ''"
        # An entry has a step for each recipient. A message that is not in the journal has only its target.
        message = "coalesce(nullif(entry, ''), target)"
        distinct = f"SELECT entry, subject, sender {messages} GROUP BY {message}, entry, subject, sender"
        return Outline(
            bool(database.rows(f"SELECT 1 {steps} AND kind != '' LIMIT 1", seq)),
            database.value(f"SELECT count(*) FROM ({distinct}) AS listed", seq),
            database.rows(f"{distinct} ORDER BY min(position) LIMIT ?", seq, most),
        )

    def prune(self) -> None:
        """Delete the steps of old changes. It writes nothing if none is due."""
        database, cutoff = self._database, time.time() - STEP_DAYS * 24 * 3600
        oldest = "SELECT time FROM audit WHERE seq = (SELECT min(change) FROM audit_steps)"
        if (database.value(oldest) or cutoff) < cutoff:
            with database.transaction():
                old = "SELECT max(seq) FROM audit WHERE time < ?"
                database.rows(f"DELETE FROM audit_steps WHERE change <= ({old})", cutoff)

    def drop_steps(self, targets: Iterable[str]) -> None:
        self._database.rows_in("DELETE FROM audit_steps WHERE target IN ({})", set(targets))

    def erase(
        self,
        identities: Iterable[bytes],
        mentions: Callable[[str], object],
        redacted_text: Callable[[str], str],
        redacted_extract: Callable[[bytes], bytes],
    ) -> None:
        """Delete what is about these messages or `mentions` a user, and redact the steps that stay."""
        database = self._database
        self.drop_steps(map(message_target, identities))
        named = [seq for seq, detail in database.rows("SELECT seq, detail FROM audit") if mentions(detail)]
        database.rows_in("DELETE FROM audit WHERE seq IN ({})", named)
        database.rows("DELETE FROM audit_steps WHERE change NOT IN (SELECT seq FROM audit)")
        one_step = "WHERE change = ? AND position = ?"
        for seq, position, *columns in database.rows(schema.AUDIT_STEPS.select):
            step = StoredStep(*columns)
            if mentions(f"{step.target} {step.sender} {step.inverse.decode()}"):
                database.rows(f"DELETE FROM audit_steps {one_step}", seq, position)
            elif step.extract or mentions(step.subject):
                statement = f"UPDATE audit_steps SET subject = ?, packed = ? {one_step}"
                extract = step.extract and redacted_extract(step.extract)
                database.rows(statement, redacted_text(step.subject), extract, seq, position)


def message_target(identity: bytes) -> str:
    return f"message {identity.hex()}"
