"""Who was sent a digest of held mail and when, what it told of, and the signatures. Raises StoreError.

A held message is new to a user until a digest that tells of it was accepted. No time is compared for that,
so neither a late commit nor another machine's clock can hide one.

A digest is claimed before it can arrive, and settled by the next hop's reply. A claim that is never settled
uses up the user's period, and leaves its messages new.
"""

import hashlib
import hmac
import time
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from spamd.mail.identity import identity
from spamd.mail.message import Entity
from spamd.store import schema
from spamd.store.database import Database
from spamd.store.journal import sanitize
from spamd.store.secrets import Secrets

SIGNATURE_HEADER = "X-Spamd-Digest"  # not under `headers.prefix`, since such headers are renamed in passing
LINK_SECONDS = 14 * 24 * 3600

_MAC_BYTES = 16
_NEW = (
    "FROM held_recipients AS waiting WHERE NOT EXISTS (SELECT 1 FROM digest_items AS item"
    " WHERE item.held = waiting.held AND item.owner = waiting.owner AND is_sent = 1)"
)


class DigestState(NamedTuple):
    user: str
    sent: float = 0  # when the latest digest that may have arrived was claimed
    failures: int = 0  # attempts in a row that were not accepted
    failed: float = 0  # the time of the last of those
    error: str | None = None  # its cause, if the operator should hear of it


class DigestMark(NamedTuple):
    """What shows whether a message that has SIGNATURE_HEADER is a digest."""

    content: bytes  # its `signed_content`
    signature: bytes


def digest_mark(message: Entity) -> DigestMark | None:
    signature = message.get(SIGNATURE_HEADER.lower().encode())
    return DigestMark(signed_content(message), signature) if signature else None


def signed_content(message: Entity) -> bytes:
    """Hash the identity and the exact body. An identity ignores spaces, whose removal can make a link."""
    return hashlib.sha256(identity(message) + message.body).digest()


class Digests:
    def __init__(self, database: Database) -> None:
        self._database, self._secrets = database, Secrets(database)

    def waiting(self) -> list[DigestState]:
        """Return the state of each user who has newly held mail."""
        with self._database.transaction(write=False):
            users = [user for (user,) in self._database.rows(f"SELECT DISTINCT owner {_NEW} ORDER BY owner")]
            rows = self._database.rows_in(schema.DIGESTS.select + " WHERE owner IN ({})", users)
        states = {row[0]: DigestState(*row) for row in rows}
        return [states.get(user, DigestState(user)) for user in users]

    def state(self, user: str) -> DigestState:
        rows = self._database.rows(f"{schema.DIGESTS.select} WHERE owner = ?", user)
        return DigestState(*rows[0]) if rows else DigestState(user)

    def newly_held(self, user: str) -> list[str]:
        """Return the ids of the user's newly held messages, the likeliest good one first."""
        overridden_last = "min(CASE WHEN reason IS NULL THEN 0 ELSE 1 END)"
        order = f"{overridden_last}, min(coalesce(model_probability, probability, 1)), held"
        query = f"SELECT held {_NEW} AND owner = ? GROUP BY held ORDER BY {order}"
        return [id for (id,) in self._database.rows(query, user)]

    def has_account(self, user: str) -> bool:
        """Return whether a source follows a mailbox of this user."""
        return bool(self._database.value("SELECT 1 FROM accounts WHERE owner = ? LIMIT 1", user))

    def claim(self, seen: DigestState, ids: Collection[str]) -> bool:
        """Claim a digest of these messages. Return False if another came first, or one is no longer held."""
        user, now = seen.user, time.time()
        with self._database.transaction():
            if self.state(user).sent != seen.sent or not set(ids) <= set(self.newly_held(user)):
                return False
            self._save(seen._replace(sent=now))
            items = [(id, user, now, 0) for id in ids]
            self._database.insert(schema.DIGEST_ITEMS, items, schema.DIGEST_ITEMS.overwriting)
        return True

    def note_accepted(self, user: str, ids: Collection[str]) -> None:
        with self._database.transaction():
            statement = "UPDATE digest_items SET is_sent = 1 WHERE owner = ? AND held IN ({})"
            self._database.rows_in(statement, ids, user)
            self._database.rows("UPDATE digests SET failures = 0, error = NULL WHERE owner = ?", user)

    def note_failure(self, seen: DigestState, error: str | None, *, ends_claim: bool = False) -> None:
        """Count an attempt that was not accepted. `ends_claim` gives the user's period back."""
        with self._database.transaction():
            if not self.newly_held(seen.user):  # a user who was erased meanwhile must not be stored again
                return
            sent = seen.sent if ends_claim else self.state(seen.user).sent
            self._save(
                DigestState(seen.user, sent, seen.failures + 1, time.time(), error and sanitize(error))
            )

    def prune(self, period: float) -> None:
        """Delete what no link, no held message and no period needs any more."""
        now = time.time()
        old_items = "FROM digest_items WHERE time < ? AND held NOT IN (SELECT id FROM held)"
        old_states = "FROM digests WHERE sent < ? AND owner NOT IN (SELECT owner FROM held_recipients)"
        for old, seconds in ((old_items, LINK_SECONDS), (old_states, max(period, LINK_SECONDS))):
            if self._database.value(f"SELECT 1 {old} LIMIT 1", now - seconds):
                with self._database.transaction():
                    self._database.rows(f"DELETE {old}", now - seconds)

    def _save(self, state: DigestState) -> None:
        self._database.insert(schema.DIGESTS, [state], schema.DIGESTS.overwriting)

    # Signatures

    def signer(self) -> "Signer":
        """Return the site's signer. The first call makes its key."""
        return Signer(self._secrets.key("digest"))

    def is_digest(self, mark: DigestMark | None) -> bool:
        """Return whether the message with this mark is a digest of this site's."""
        if mark is None or (signer := self._existing_signer()) is None:
            return False
        return hmac.compare_digest(mark.signature, signer.for_message(mark.content).encode())

    def user_of_link(self, id: str, expires: int, signature: str) -> str | None:
        """Return the user who was sent this link, or None if it is forged or they were erased."""
        if signer := self._existing_signer():
            for (user,) in self._database.rows("SELECT owner FROM digest_items WHERE held = ?", id):
                if hmac.compare_digest(signature, signer.for_link(id, user, expires)):
                    return str(user)
        return None

    def _existing_signer(self) -> "Signer | None":
        key = self._secrets.existing_key("digest")
        return Signer(key) if key else None


class Signer:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def for_message(self, content: bytes) -> str:
        """Sign a digest's `signed_content`, which covers its sender, recipient, subject and whole body."""
        return self._mac("message", content)

    def for_link(self, id: str, user: str, expires: int) -> str:
        return self._mac("link", id, user, expires)

    def _mac(self, *parts: object) -> str:
        return hmac.digest(self._key, msgspec.msgpack.encode(parts), "sha256")[:_MAC_BYTES].hex()
