"""Undoes a change, as the console's button does."""

from spamd.admin import access, changes, held, lessons
from spamd.config import Config
from spamd.errors import SpamdError


def undo_latest(store, config=None):
    changes.undo(changes.Undoing(store, config or Config(), None, "root"), store.audit.head())


def teach(store, config, id, *, spam, user=None):
    return lessons.teach_all(
        store, config, [access.get_entry(store, config, id)], spam=spam, user=user, by=""
    )


def release(store, config, id, **terms):
    """Release one message, and raise its error."""
    [released] = held.release_all(store, config, [id], **terms)
    if released.error:
        raise SpamdError(released.error)
    return released
