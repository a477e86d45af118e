"""Finds messages in the journal, and says what became of them."""

from collections.abc import Iterator, Sequence
from email.utils import parseaddr

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.store.entries import Entry
from spamd.store.journal import Page
from spamd.store.searching import Search
from spamd.store.store import Store

JOURNAL_IS_OFF = "the journal is off; `journal: {keep: 30d}` in the configuration turns it on"

_PAGE = 2000


def normal_id(id: str) -> str:
    """As we write it, however it was typed."""
    return id.strip("<> \t\r\n").upper()


def entry_of(store: Store, config: Config, id: str) -> Entry:
    """From the journal, or from held mail, which may outlast it."""
    if entry := store.journal.get(normal_id(id)):
        return entry
    if held := store.held.get(normal_id(id)):
        return held.entry
    if config.journal is None:
        raise SpamdError(f"message {id} cannot be found: {JOURNAL_IS_OFF}")
    raise SpamdError(
        f"the journal has no message {id}: the id is mistyped, or its entry expired; `spamd log` lists ids"
    )


def users_named(config: Config, names: Sequence[str]) -> list[str]:
    """An alias or a plus address finds all of its user's mail. So does the name as typed."""
    typed = list(map(_bare, names))
    return typed + [canonical(name, config.users) for name in typed]


def _bare(typed: str) -> str:
    """An address or a domain, also as a mail program shows one, or as a rule may name it."""
    address = parseaddr(typed)[1] if "<" in typed else typed.strip().removeprefix("mailto:")
    return address.removeprefix("*@") or typed


def search(store: Store, config: Config, wanted: Search, limit: int, before: int | None = None) -> Page:
    """Takes addresses and ids as people type them. `before` is the `next` of the page before."""
    normal = wanted._replace(
        to=users_named(config, wanted.to),
        sender=wanted.sender and _bare(wanted.sender),
        id=wanted.id and normal_id(wanted.id),
    )
    return store.journal.search(normal, limit, before)


def everything(store: Store, config: Config, wanted: Search) -> Iterator[Entry]:
    """Newest first, a page at a time."""
    before = None
    while True:
        entries, before = search(store, config, wanted, _PAGE, before)
        yield from entries
        if before is None:
            return
