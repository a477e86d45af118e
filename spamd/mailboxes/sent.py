"""Notes whom an account's user writes to, from its Sent folders. Sent mail itself is never learned."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import FolderError, StoreError
from spamd.mail import limits
from spamd.mail.extract import Depth
from spamd.mail.message import parse
from spamd.mailboxes.base import Account, BusyError, Copy, Folder
from spamd.mailboxes.confinement import in_words
from spamd.pipeline.readers import Readers
from spamd.senders.addresses import mailboxes
from spamd.senders.correspondents import keys_of_sent
from spamd.store.correspondents import Key
from spamd.store.sightings import CopyState, FolderState, Sightings
from spamd.store.store import Store

_AT_ONCE = 100


class _Sent(NamedTuple):
    owner: str
    head: bytes


class _Keys(NamedTuple):
    author: str
    keys: list[int]


def note(store: Store, config: Config, account: Account, stopping: Callable[[], bool]) -> dict[str, str]:
    """Reads what is new in the account's Sent folders. Gives the errors, by folder."""
    if not account.sent:
        return {}

    def keys_of_each(jobs: Iterable[tuple[_Sent, Depth]]) -> list[_Keys]:
        return [_keys_of(sent, config) for sent, _ in jobs]

    # Under a name of its own, so that a pass over the account's other folders leaves these alone.
    sightings = Sightings(store.database, f"sent by {account.name}", account.owner)
    places = [(folder.place, folder.name) for folder in account.sent]
    states = sightings.folders(places, drop_others=account.complete)
    with Readers(keys_of_each, depths=list(Depth)[:1]) as readers:
        noter = _Noter(store, sightings, readers, account.owner, stopping)
        for folder, state in zip(account.sent, states, strict=True):
            try:
                noter.catch_up(folder, state)
            except BusyError:
                continue
            except StoreError:
                raise
            except (OSError, FolderError) as error:
                folder.problem = in_words(error)
            except Exception as error:  # the other accounts go on
                folder.problem = f"{folder.name}: unexpected {error!r}"
    return {folder.name: folder.problem for folder in account.sent if folder.problem}


def _keys_of(sent: _Sent, config: Config) -> _Keys:
    """Runs in a sandbox. In an account that is named after nobody, each message's author is its user."""
    message = parse(sent.head)
    authors = [canonical(author.address, config.users) for author in mailboxes(message, b"from")]
    user = sent.owner or next(iter(authors), "")
    return _Keys(user, keys_of_sent(user, message) if user else [])


class _Noter:
    def __init__(
        self,
        store: Store,
        sightings: Sightings,
        readers: Readers[_Sent, _Keys],
        owner: str,
        stopping: Callable[[], bool],
    ) -> None:
        self._store, self._sightings, self._readers = store, sightings, readers
        self._owner, self._stopping = owner, stopping

    def catch_up(self, folder: Folder, state: FolderState) -> None:
        stamp = folder.stamp()
        if stamp is not None and stamp == state.stamp:
            return
        listing, known = folder.listing(), self._sightings.copies(state.id)
        new = [name for name in listing if name not in known]
        unread = len(new)
        copies = map(_only_head, folder.read(new) if new else ())
        while not self._stopping() and (batch := list(islice(copies, _AT_ONCE))):
            self._record(state.id, batch)
            unread -= len(batch)
        is_finished = not (unread or folder.problem or folder.unsettled)
        gone = [copy for name, copy in known.items() if name not in listing]
        final_stamp = stamp if is_finished else None
        if gone or final_stamp != state.stamp:
            with self._store.database.transaction():
                self._sightings.drop_copies(state.id, gone)
                self._sightings.finish(state.id, final_stamp)

    def _record(self, folder: int, copies: list[Copy]) -> None:
        reads = self._readers.read([_Sent(self._owner, copy.raw) for copy in copies])
        keys = [
            Key(read.result.author, key, copy.arrived)
            for copy, read in zip(copies, reads, strict=True)
            if read.result
            for key in read.result.keys
        ]
        with self._store.database.transaction():
            self._store.correspondents.add(keys)
            self._sightings.save_copies(
                folder, [CopyState(copy.name, b"", "", None, None) for copy in copies]
            )


def _only_head(copy: Copy) -> Copy:
    return copy._replace(raw=copy.raw[: limits.HEADER_BYTES])
