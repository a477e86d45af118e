"""What `spamd train` does: reads the messages at some paths in sandboxes, and teaches them.

A message that cannot be learned is skipped and counted. An unreadable path raises FolderError, and the
batches before it stay committed.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from spamd.admin import changes
from spamd.admin.changes import Step
from spamd.admin.lessons import ForgetLessons, steps_of_teaching, teach_with_inverse
from spamd.config import Config
from spamd.mail import identity
from spamd.mail.message import parse
from spamd.mailboxes.folder_names import FolderNames
from spamd.mailboxes.folders import FolderRole
from spamd.mailboxes.formats import gmail, paths
from spamd.mailboxes.formats.containers import MailItem, why_skipped
from spamd.mailboxes.sync import NOTHING_ATTACHED
from spamd.model.lessons import LabelSource
from spamd.store.digests import DigestMark
from spamd.store.folders import Unlearned
from spamd.store.ledger import NewLesson, Outcome
from spamd.store.store import Store
from spamd.text import pluralize
from spamd.training import teaching
from spamd.training.teaching import Identities, identities_of, read_for_lesson, whole_message_pool

_log = logging.getLogger(__name__)


class TrainInput(NamedTuple):
    path: str
    spam: bool | None  # None for a Takeout export, in which each message has its labels
    attached: bool = False  # learn the messages attached to these


class _PrepareJob(NamedTuple):
    source: TrainInput
    item: MailItem


class PreparedMessage(NamedTuple):
    """A labelled message that has been read and is ready to teach."""

    origin: str
    identity: bytes
    packed: bytes
    spam: bool
    former_identities: Sequence[bytes] = ()
    contradicts_label: bool = False  # given as ham, although Gmail labelled it Spam
    is_forward: bool = False
    digest_mark: DigestMark | None = None


class Skipped(NamedTuple):
    origin: str
    reason: str
    is_too_costly: bool = False


Batch = list[PreparedMessage | Skipped]


@dataclass
class Summary:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    examples: dict[str, str] = field(default_factory=dict)  # one origin for each reason to skip
    gmail_spam_as_ham: int = 0
    messages: Counter[str] = field(default_factory=Counter)  # by source, as are the forwards
    forwards: Counter[str] = field(default_factory=Counter)
    few: list[PreparedMessage] = field(default_factory=list)  # all the messages, or none if they are many

    @property
    def sources_of_reports(self) -> list[str]:
        """The sources in which most messages only forward another."""
        return [source for source, count in self.forwards.items() if count > self.messages[source] / 2]


def train(store: Store, named_batches: Iterable[tuple[str, Batch]], owner: str, *, by: str = "") -> Summary:
    """Teach batches, each given with its source's name, and commit them one by one, as one change."""
    # Read ahead far enough to know whether these are corrections or bulk training.
    rest = ((source, [_unless_digest(store, item) for item in batch]) for source, batch in named_batches)
    ahead, messages = [], 0
    while messages <= teaching.MAX_CORRECTIONS_AT_ONCE and (following := next(rest, None)):
        ahead.append(following)
        messages += sum(isinstance(item, PreparedMessage) for item in following[1])
    in_bulk = teaching.is_bulk(store, messages)
    authority = teaching.label_source_of(teaching.LabelBasis.SUBMITTED, in_bulk=in_bulk)
    summary = Summary()
    are_few = messages <= teaching.MAX_CORRECTIONS_AT_ONCE
    record = _Record(store, by, owner, names_messages=are_few)
    store.expect_many_writes()
    for source, batch in chain(ahead, rest):
        _record_skipped(store, [item for item in batch if isinstance(item, Skipped)], owner, summary)
        ready = [item for item in batch if isinstance(item, PreparedMessage)]
        if are_few:
            summary.few += ready
        with store.transaction():
            if inverse := _teach(store, ready, owner, authority, source, summary):
                record.add(source, inverse)
    return summary


def _unless_digest(store: Store, item: PreparedMessage | Skipped) -> PreparedMessage | Skipped:
    if isinstance(item, PreparedMessage) and store.digests.is_digest(item.digest_mark):
        return Skipped(item.origin, "spamd's own digest of held mail")
    return item


@dataclass
class _Record:
    """The change that one run makes. It grows with each batch, so that a run that is killed is in it too."""

    store: Store
    by: str
    owner: str
    names_messages: bool  # a step for each message would slow bulk training
    seq: int = 0
    taught: Counter[str] = field(default_factory=Counter)  # by source

    def add(self, source: str, inverse: ForgetLessons) -> None:
        self.taught[source] += len(inverse.lessons)
        sources = " and ".join(self.taught) if len(self.taught) <= 2 else f"{len(self.taught)} sources"
        whose = f" for {self.owner}" if self.owner else ""
        detail = f"trained {pluralize(self.taught.total(), 'message')}{whose} from {sources}"
        self.seq = self.seq or changes.record(self.store, self.by, "train", detail, user=self.owner)
        if self.names_messages:
            steps = steps_of_teaching(self.store, inverse)
        else:
            steps = [Step(f"training {self.seq}", inverse, self.owner)]
        changes.extend(self.store, self.seq, detail, steps)


def _record_skipped(store: Store, skipped: Sequence[Skipped], owner: str, summary: Summary) -> None:
    for origin, reason, is_too_costly in skipped:
        summary.skipped[reason] += 1
        summary.examples.setdefault(reason, origin)
        if is_too_costly:
            _log.warning("%s is set aside: %s", origin, reason)
            store.set_aside.add([Unlearned(origin, owner, reason, time.time())])


def _teach(
    store: Store,
    messages: Sequence[PreparedMessage],
    owner: str,
    authority: LabelSource,
    source: str,
    summary: Summary,
) -> ForgetLessons | None:
    possible = [Identities(message.identity, message.former_identities) for message in messages]
    lessons = [
        NewLesson(identity, message.packed, owner, message.spam, authority, source, "trained")
        for message, identity in zip(messages, teaching.stored_identities(store, possible), strict=True)
    ]
    outcomes, inverse = teach_with_inverse(store, lessons)
    summary.outcomes.update(outcomes)
    summary.gmail_spam_as_ham += sum(message.contradicts_label for message in messages)
    summary.messages[source] += len(messages)
    summary.forwards[source] += sum(message.is_forward for message in messages)
    return inverse


def prepared(source: TrainInput, config: Config, workers: int) -> Iterator[Batch]:
    return (batch for _, batch in prepared_in_turn([source], config, workers))


def prepared_in_turn(
    sources: Sequence[TrainInput], config: Config, workers: int, advance: paths.Advance | None = None
) -> Iterator[tuple[TrainInput, Batch]]:
    """Yield the batches of each source in turn. They share sandboxes, which are slow to start."""
    names = FolderNames(config.learn.junk_folders, config.learn.trash_folders)
    jobs = (
        [_PrepareJob(source, item) for item in items]
        for source in sources
        for items in _in_batches(paths.read_labelled(source.path, source.spam, names, advance))
    )
    with whole_message_pool(partial(_prepare, names)) as pool:
        for reads in pool.spread(jobs, workers):
            batch: Batch = []
            for job, (result, overrun) in reads:
                batch += result or [Skipped(job.item.origin, str(overrun), is_too_costly=True)]
            yield job.source, batch


def _prepare(names: FolderNames, job: _PrepareJob) -> Batch:
    """Return the messages to teach from one item, or why it is skipped. Runs in a sandbox."""
    source, item = job
    if reason := why_skipped(item):
        return [Skipped(item.origin, reason)]
    copy = parse(item.raw)
    labels = gmail.labels(copy)
    role = names.role_by_labels(labels) if labels else None
    if source.spam is None and role in (None, FolderRole.SENT):
        return [Skipped(item.origin, "in Trash, Sent or Drafts" if labels else "no X-Gmail-Labels header")]
    spam = role == FolderRole.JUNK if source.spam is None else source.spam
    contradicts_label = role == FolderRole.JUNK and not spam
    lesson_inputs = map(read_for_lesson, identity.attached_messages(copy) if source.attached else [copy])
    return [
        PreparedMessage(item.origin, current, packed, spam, former, contradicts_label, is_forward, mark)
        for (current, former), packed, is_forward, _, mark in lesson_inputs
    ] or [Skipped(item.origin, NOTHING_ATTACHED)]


def identities(locations: Sequence[str], *, attached: bool) -> Iterator[Identities]:
    """Yield the identities of the messages at these paths, except those too costly to have been learned."""

    def identify(item: MailItem) -> list[Identities]:
        if item.problem:
            return []
        copy = parse(item.raw)
        return list(map(identities_of, identity.attached_messages(copy) if attached else [copy]))

    with whole_message_pool(identify) as pool:
        for batch in _in_batches(item for path in locations for item in paths.read(path)):
            for read in pool.read(batch):
                yield from read.result or ()


def _in_batches(items: Iterable[MailItem]) -> Iterator[list[MailItem]]:
    return teaching.chunks(items, lambda item: len(item.raw))
