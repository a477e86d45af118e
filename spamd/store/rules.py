"""Allow and block rules, and each user's strictness, as stored. Raises StoreError.

admin/ validates them and policy/ applies them.
"""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from spamd.store import schema
from spamd.store.database import Database, Row, StoredCounter
from spamd.text import storable

Kind = Literal["allow", "block"]
RuleAction = Literal["junk", "hold", "reject"]


class StoredRule(NamedTuple):
    """A rule. A condition that it does not have is empty. Undo stores it by position: add only at the end."""

    id: int
    kind: Kind
    sender: str  # an address, a domain or a top-level domain, in lower case
    user: str | None  # with neither this nor a domain, it is for the whole site
    domain: str | None
    needs_proof: bool  # it applies only if the sender is authenticated
    time: float
    by: str
    client: str = ""  # a network
    subject: str = ""  # a part of it, case-folded
    attachment: str = ""  # a glob, case-folded
    sign: str = ""
    action: RuleAction = "junk"  # of a block rule
    role: str = "operator"  # its maker's

    @property
    def key(self) -> tuple[str, ...]:
        """Its scope and conditions. No two rules have the same."""
        scope = (self.user or "", self.domain or "")
        return self.sender, *scope, self.client, self.subject, self.attachment, self.sign


class Rules:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._version = StoredCounter(database, "rules version")
        self._last_id = StoredCounter(database, "last rule")

    def version(self) -> int:
        """Return a number that changes with every change of the rules. Read it before `all`."""
        return self._version.read()

    def all(self) -> list[StoredRule]:
        return [_rule(row) for row in self._database.rows(f"{schema.RULES.select} ORDER BY id")]

    def count(self) -> int:
        return int(self._database.value("SELECT count(*) FROM rules"))

    def latest(self, limit: int) -> list[StoredRule]:
        rows = self._database.rows(f"{schema.RULES.select} ORDER BY id DESC LIMIT ?", limit)
        return list(map(_rule, rows))

    def senders(self, kind: Kind) -> set[str]:
        """Return the senders that rules of this kind name."""
        query = "SELECT DISTINCT sender FROM rules WHERE kind = ? AND sender <> ''"
        return {sender for (sender,) in self._database.rows(query, kind)}

    def on_sender(self, kind: Kind, sender: str) -> list[StoredRule]:
        rows = self._database.rows(f"{schema.RULES.select} WHERE sender = ? AND kind = ?", sender, kind)
        return list(map(_rule, rows))

    def of_user(self, user: str) -> list[StoredRule]:
        rows = self._database.rows(f"{schema.RULES.select} WHERE owner = ? ORDER BY id", storable(user))
        return list(map(_rule, rows))

    def find(self, like: StoredRule) -> StoredRule | None:
        """Return the rule that has the same scope and conditions."""
        query = (
            f"{schema.RULES.select} WHERE sender = ? AND owner = ? AND domain = ?"
            " AND client = ? AND subject = ? AND attachment = ? AND sign = ?"
        )
        return next(map(_rule, self._database.rows(query, *like.key)), None)

    def add(self, draft: StoredRule, *, by: str) -> StoredRule:
        """Add a rule under an id that was never used. It replaces any with the same scope and conditions."""
        with self._database.transaction():
            if earlier := self.find(draft):
                self.remove(earlier.id)
            rule = draft._replace(id=self._last_id.add(1), time=time.time(), by=storable(by))
            self.put(rule)
        return rule

    def put(self, rule: StoredRule) -> None:
        """Store a rule as it is, with its id, date and author. Call it in a transaction."""
        id, kind, sender, user, domain, needs_proof, *rest = rule
        row = (id, kind, sender, user or "", domain or "", int(needs_proof), *rest)
        self._database.insert(schema.RULES, [row])
        self.changed()

    def remove(self, id: int) -> StoredRule | None:
        with self._database.transaction():
            found = self._database.rows(f"{schema.RULES.select} WHERE id = ?", id)
            if found:
                self._database.rows("DELETE FROM rules WHERE id = ?", id)
                self.changed()
        return next(map(_rule, found), None)

    def strictness(self, users: Iterable[str] | None = None) -> dict[str, str]:
        """Return the setting of each user who has one, or of each of `users`."""
        select = schema.STRICTNESS.select
        if users is None:
            rows = self._database.rows(select)
        else:
            rows = self._database.rows_in(f"{select} WHERE owner IN ({{}})", map(storable, users))
        return {user: name for user, name in rows}

    def set_strictness(self, user: str, name: str | None) -> None:
        with self._database.transaction():
            self._database.rows("DELETE FROM strictness WHERE owner = ?", storable(user))
            self._database.insert(schema.STRICTNESS, [(storable(user), name)] if name else [])
            self.changed()

    def changed(self) -> None:
        """Change the version, so that daemons reload the rules."""
        self._version.renew()


def _rule(row: Row) -> StoredRule:
    id, kind, sender, owner, domain, needs_proof, *rest = row
    return StoredRule(id, kind, sender, owner or None, domain or None, bool(needs_proof), *rest)
