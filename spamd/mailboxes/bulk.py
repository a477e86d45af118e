"""Training on request: streams the messages at some paths into the ledger."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from spamd.config import Config
from spamd.isolation.parallel import spread
from spamd.mail.message import Entity, identity, looks_like_mail, parse
from spamd.mailboxes import mbox, paths
from spamd.mailboxes.base import Place
from spamd.mailboxes.names import FolderNames
from spamd.model.lessons import Authority
from spamd.store.ledger import NewLesson, Outcome
from spamd.store.store import Store
from spamd.training.teaching import FEW, chunks, packed_extract

_ALWAYS_FEW = 5


class Input(NamedTuple):
    path: str
    spam: bool | None  # None for a Takeout export, in which each message has its labels


class Prepared(NamedTuple):
    origin: str
    identity: bytes
    packed: bytes
    spam: bool
    contradicts_label: bool = False


class Skipped(NamedTuple):
    origin: str
    reason: str


@dataclass
class Summary:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # of each reason to skip
    gmail_spam_as_ham: int = 0


def opened(item: paths.Item) -> Entity | Skipped:
    if item.problem or not looks_like_mail(item.raw):
        return Skipped(item.origin, item.problem or paths.NOT_MAIL)
    message = parse(item.raw)
    reason = mbox.why_not_mail(message) if item.in_mbox else None
    return Skipped(item.origin, reason) if reason else message


def batches(*locations: str, advance: Callable[[int], object] = int) -> Iterator[list[paths.Item]]:
    return chunks(
        (item for path in locations for item in paths.read(path, advance)), lambda item: len(item.raw)
    )


def prepared(
    source: Input, config: Config, workers: int, advance: Callable[[int], object] = int
) -> Iterator[list[Prepared | Skipped]]:
    names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)

    def prepare(item: paths.Item) -> Prepared | Skipped:
        message = opened(item)
        if isinstance(message, Skipped):
            return message
        labels = mbox.gmail_labels(message)
        place = names.place_by_labels(labels) if labels else None
        if source.spam is None and place is None:
            return Skipped(item.origin, "in Trash, Sent or Drafts" if labels else "no X-Gmail-Labels header")
        spam = place == Place.JUNK if source.spam is None else source.spam
        return Prepared(
            item.origin, identity(message), packed_extract(message), spam, place == Place.JUNK and not spam
        )

    items = paths.read_labelled(source.path, source.spam, names, advance)
    return spread(
        lambda batch: [prepare(item) for item in batch], chunks(items, lambda item: len(item.raw)), workers
    )


def train(
    store: Store, work: Iterable[tuple[str, Iterator[list[Prepared | Skipped]]]], owner: str
) -> Summary:
    """`work` is each source's name with its messages. Every batch is committed as it goes."""
    summary, known = Summary(), sum(store.ledger.counts())
    few = min(FEW, max(_ALWAYS_FEW, known // 10)) if known else 0
    for source, stream in work:
        first = next(stream, [])
        authority = Authority.CORRECTION if len(first) <= few else Authority.TRAINING
        for batch in chain([first], stream):
            _teach(store, batch, summary, owner, authority, source)
    return summary


def _teach(
    store: Store,
    batch: Sequence[Prepared | Skipped],
    summary: Summary,
    owner: str,
    authority: Authority,
    source: str,
) -> None:
    teachings = []
    for item in batch:
        if isinstance(item, Skipped):
            summary.skipped[item.reason] += 1
            summary.examples.setdefault(item.reason, item.origin)
        else:
            summary.gmail_spam_as_ham += item.contradicts_label
            teachings.append(
                NewLesson(item.identity, item.packed, owner, item.spam, authority, source, "trained")
            )
    summary.outcomes.update(store.ledger.teach(teachings))
