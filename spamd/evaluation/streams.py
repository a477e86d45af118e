"""Labelled mail in the order it is replayed: from an index, from folders, or from the ledger."""

from collections.abc import Sequence
from pathlib import Path

from spamd.config import Config
from spamd.errors import FolderError, SpamdError
from spamd.isolation.parallel import cores
from spamd.mail.identity import identity
from spamd.mail.message import parse
from spamd.mailboxes import bulk
from spamd.mailboxes.bulk import Input, Prepared
from spamd.mailboxes.compression import read_message
from spamd.store.opening import open_store, store_exists
from spamd.training.teaching import packed_extract


def from_index(index: Path) -> list[Prepared]:
    """Lines of `spam|ham path`, as in the TREC spam track. Paths start at the index's folder."""
    stream = []
    for number, line in enumerate(index.read_text("utf-8-sig", "surrogateescape").splitlines(), 1):
        if not line.strip():
            continue
        label, *path = line.strip().split(None, 1)
        if label.lower() not in ("ham", "spam") or not path:
            raise FolderError(f"{index}:{number}: expected 'ham PATH' or 'spam PATH', not {line[:60]!r}")
        try:
            message = parse(read_message(index.parent / path[0]))
        except OSError as error:
            raise FolderError(f"{index}:{number}: {path[0]}: {error.strerror}") from error
        stream.append(Prepared(path[0], identity(message), packed_extract(message), label.lower() == "spam"))
    return stream


def from_folders(inputs: Sequence[Input], config: Config) -> list[Prepared]:
    batches = (batch for source in inputs for batch in bulk.prepared(source, config, cores()))
    return _interleaved([item for batch in batches for item in batch if isinstance(item, Prepared)])


def from_ledger(config: Config) -> list[Prepared]:
    if not store_exists(config):
        raise SpamdError(
            f"there is no store at {config.store}; train first, or give --index or --ham and --spam"
        )
    with open_store(config) as store, store.database.transaction(write=False):
        _, taught_messages = store.ledger.taught_messages()
        packed = store.ledger.packed(taught.message for taught in taught_messages)
    return _interleaved(
        [
            Prepared(f"#{message}", key, packed[message], lessons[0].spam)
            for message, key, lessons in taught_messages
        ]
    )


def _interleaved(stream: list[Prepared]) -> list[Prepared]:
    """Mail is trained label by label but arrives mixed. Each label keeps its own order."""
    placed = []
    for spam in (False, True):
        group = [item for item in stream if item.spam == spam]
        placed += [((index + 0.5) / len(group), item) for index, item in enumerate(group)]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]
