"""Teaches a message that has passed, by its id, and undoes that. The model follows the ledger by itself."""

from collections.abc import Iterable

from spamd.config import Config
from spamd.config.users import canonical
from spamd.desk.journal import entry_of
from spamd.errors import SpamdError
from spamd.model.lessons import OPERATOR
from spamd.store.entries import Entry
from spamd.store.ledger import NewLesson, Outcome, Selection
from spamd.store.store import Store
from spamd.training.kinds import Ground, kind_of

SOURCE = "journal://"  # followed by the id


def teach(
    store: Store, config: Config, id: str, *, spam: bool, user: str | None = None, by: str = ""
) -> Outcome:
    """A correction by that user, or else by the operator, which counts for everybody."""
    entry = entry_of(store, config, id)
    if not can_be_taught(entry):
        raise SpamdError(f"message {entry.id} was not read when it passed, so teach it from its file")
    owner = canonical(user, config.users) if user else OPERATOR
    with store.database.transaction():
        (outcome,) = store.ledger.teach(corrections(entry, [owner], spam=spam, reason="taught on request"))
        if outcome != Outcome.KNOWN:
            store.audit.record(by, "teach", f"taught {entry.id} as {'spam' if spam else 'ham'}", owner)
    return outcome


def undo(store: Store, config: Config, id: str, *, by: str = "") -> bool:
    """Withdraws what `teach` and a release taught of it; earlier labels come back. False if nothing was."""
    entry = entry_of(store, config, id)
    if entry.identity is None:
        return False
    undone = store.ledger.forget(Selection([entry.identity], source=SOURCE + entry.id))
    if undone:
        store.audit.record(by, "forget", f"undid what was taught of {entry.id}")
    return bool(undone)


def can_be_taught(entry: Entry) -> bool:
    return entry.identity is not None and entry.packed is not None


def corrections(entry: Entry, owners: Iterable[str], *, spam: bool, reason: str) -> list[NewLesson]:
    """None for a message that was not read."""
    if entry.identity is None or entry.packed is None:
        return []
    kind = kind_of(Ground.USERS_ACT)
    return [
        NewLesson(entry.identity, entry.packed, owner, spam, kind, SOURCE + entry.id, reason)
        for owner in dict.fromkeys(owners)
    ]
