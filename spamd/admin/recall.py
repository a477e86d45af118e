"""Pulls a message and its near copies out of their recipients' inboxes into Junk, and puts them back.

`plan` only reads the journal. `recall` and `put_back` are changes that can be undone; `move` is the moving
alone. They open each recipient's account in turn, which can take a while. One that cannot be reached is
reported in its results, and the others go on.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Self

from spamd.admin import changes
from spamd.admin.access import OPERATOR, Role, Viewer, get_entry, normalize_id
from spamd.admin.changes import Inverse, Step, Undoing
from spamd.admin.journal import NearCopy, near_copies
from spamd.config import Config
from spamd.errors import FolderError, SpamdError
from spamd.mailboxes.imap.connection import ConnectionLostError
from spamd.mailboxes.recall import RecallAccount, identity_pool, open_account
from spamd.store.folders import SECOND_LOOK, OwnMove
from spamd.store.journal import BY_ADMIN, Entry, Search, domain_of
from spamd.store.store import Store
from spamd.text import pluralize

SKIPPED = "skipped as asked"

_BY_THE_OPERATOR = "only the operator can put it back"
_NEVER_DELIVERED = {"reject": "it was refused", "defer": "it was deferred"}
_AUTHENTICATED_SIGNS = frozenset({"dmarc-pass", "author-signed"})
_ESTABLISHED_SECONDS = 7 * 24 * 3600  # longer than a campaign keeps one domain
_EARLIER_ENTRIES = 20  # several are searched, since some may be forged
_MAX_NAMED = 3


class Target(NamedTuple):
    """One recipient's copy of a message."""

    entry: Entry
    recipient: str
    user: str
    similarity: float = 1.0  # with the reported message; 1 for the same text
    spared: str | None = None  # why a recall leaves it alone

    @property
    def key(self) -> str:
        return f"copy {self.entry.id} {self.user}"

    def step(self, inverse: Inverse | None) -> Step[Inverse | None]:
        """Return a change's step that touched this copy alone."""
        return replace(changes.message_step(self.entry, inverse, self.user), target=self.key)


class RecallStatus(StrEnum):
    MOVED = "moved"
    ABSENT = "absent"  # the copy is not in the folder that it would be moved from
    SPARED = "spared"
    UNREACHED = "unreached"


_STATUS_WORDS = {
    RecallStatus.ABSENT: "not there",
    RecallStatus.SPARED: "left alone",
    RecallStatus.UNREACHED: "could not be reached",
}


class RecallResult(NamedTuple):
    target: Target
    status: RecallStatus
    detail: str  # for the postmaster to read


def plan(
    store: Store, config: Config, id: str, skip: Collection[str] = (), viewer: Viewer = OPERATOR
) -> list[Target]:
    """Return the viewer's copies of the message, then of its near copies, newest first. `skip` spares ids."""
    reported = get_entry(store, config, id, viewer)
    copies = [NearCopy(reported, 1.0), *near_copies(store, reported, viewer=viewer)]
    skipped = set(map(normalize_id, skip))
    if unknown := skipped - {copy.entry.id for copy in copies}:
        raise SpamdError(f"{min(unknown)} is not among the near copies of {reported.id}")
    targets = []
    for entry, similarity in copies:
        genuine = _why_genuine(store, entry, reported, viewer)
        for each in entry.outcomes:
            spared = SKIPPED if entry.id in skipped else _NEVER_DELIVERED.get(each.action, genuine)
            if (
                not spared
                and each.action == "deliver"
                and entry.is_from_milter(each)
                and each.reason != "released"
            ):
                spared = "it was passed on, and reached no mailbox here"
            targets.append(Target(entry, each.recipient, each.user, similarity, spared))
    return targets


def recall(
    store: Store, config: Config, id: str, targets: Sequence[Target], by: str = "", viewer: Viewer = OPERATOR
) -> list[RecallResult]:
    """Move the targets that are still in their inboxes to Junk. Return a result for each, in order."""
    if config.recall.automatic:  # or a second look would move what was to be left alone
        with store.transaction():
            for target in targets:
                if target.spared == SKIPPED and target.entry.identity:
                    store.unread.note_handled(target.user, [target.entry.identity])
    return _change(store, config, id, targets, by, viewer, to_junk=True)


def put_back(
    store: Store, config: Config, id: str, targets: Sequence[Target], by: str = "", viewer: Viewer = OPERATOR
) -> list[RecallResult]:
    """Move recalled targets that are still in Junk to their inboxes. Return a result for each, in order."""
    if not viewer.is_operator:
        roles = store.audit.last_roles(target.key for target in targets)
        targets = [
            each if roles.get(each.key) == Role.DOMAIN_ADMIN else each._replace(spared=_BY_THE_OPERATOR)
            for each in targets
        ]
    return _change(store, config, id, targets, by, viewer, to_junk=False)


def recalled(store: Store, targets: Sequence[Target], by_recall_of: str | None = None) -> list[Target]:
    """Return the targets that a recall has moved to Junk, and that nobody has put back with spamd."""
    own_moves = store.own_moves.all_of("", {each.entry.identity for each in targets if each.entry.identity})
    moved = {
        (own_move.copy, own_move.owner)
        for own_move in own_moves
        if own_move.in_junk
        and (own_move.cause == _cause(by_recall_of) if by_recall_of else own_move.cause != SECOND_LOOK)
    }
    return [target._replace(spared=None) for target in targets if (target.entry.id, target.user) in moved]


def recalled_users(store: Store, entry: Entry) -> set[str]:
    """Return the users whose copy of this entry is recalled."""
    targets = [Target(entry, each.recipient, each.user) for each in entry.outcomes]
    return {target.user for target in recalled(store, targets)}


def undo(
    store: Store, config: Config, id: str, by: str = "", skip: Collection[str] = ()
) -> list[RecallResult]:
    """Put back what the recalls of this id moved, except the copies with the ids in `skip`."""
    wanted = [target for target in plan(store, config, id, skip) if target.spared != SKIPPED]
    if not (targets := recalled(store, wanted, id)):
        raise SpamdError(f"no recall of {normalize_id(id)} has moved anything that could be put back")
    return put_back(store, config, id, targets, by)


def move(
    store: Store,
    config: Config,
    targets: Sequence[Target],
    *,
    to_junk: bool,
    cause: str | None = None,
    on_moved: Callable[[Target], None] | None = None,
    moved_by: str = BY_ADMIN,
) -> list[RecallResult]:
    """Move the targets that are not spared between their inboxes and Junk, so that it teaches nothing.

    `cause` is stored with each move. Without one, a copy keeps the cause of its earlier move.
    The journal names `moved_by` where this reverses the move of a second look.
    """

    def record(target: Target) -> None:
        store.journal.note_later_move(target.entry.identity or b"", target.user, to_junk=to_junk, by=moved_by)
        if on_moved:
            on_moved(target)

    results: dict[int, RecallResult] = {}
    positions_by_user: dict[str, list[int]] = defaultdict(list)
    for position, target in enumerate(targets):
        if target.spared:
            results[position] = RecallResult(target, RecallStatus.SPARED, target.spared)
        elif not target.user or not target.entry.identity:
            missing = "could not be read when it passed" if target.user else "came without a recipient"
            results[position] = RecallResult(target, RecallStatus.UNREACHED, f"it {missing}")
        else:
            positions_by_user[target.user].append(position)
    with identity_pool() as readers:
        for user, positions in positions_by_user.items():
            try:
                with open_account(config, user, readers) as account:
                    for position in positions:
                        results[position] = _move_copy(store, account, targets[position], to_junk, cause)
                        if results[position].status == RecallStatus.MOVED:
                            record(targets[position])
            except FolderError as error:
                for position in positions:
                    results.setdefault(
                        position, RecallResult(targets[position], RecallStatus.UNREACHED, str(error))
                    )
    return [results[position] for position in range(len(targets))]


class MoveCopy(Inverse):
    """Move one user's copy. It has what is needed to find the copy, since the journal may not."""

    is_slow: ClassVar[bool] = True

    identity: bytes | None
    message_id: str | None
    time: float
    size: int
    to_junk: bool
    is_required: bool  # if the account cannot be reached, the Undo fails and can be tried again

    @classmethod
    def of(cls, entry: Entry, *, to_junk: bool, is_required: bool = True) -> Self:
        return cls(entry.identity, entry.message_id, entry.time, entry.size, to_junk, is_required)

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        results = []
        for to_junk in (False, True):  # a second look can move copies of one message both ways
            targets = [step.inverse.target(step) for step in steps if step.inverse.to_junk == to_junk]
            results += move(undoing.store, undoing.config, targets, to_junk=to_junk)
        if any(step.inverse.is_required for step in steps):
            _require_reached(results, undoing.viewer)
        undoing.cautions += describe_troubles(results, undoing.viewer)

    def target(self, step: Step[Any]) -> Target:
        entry = Entry(
            step.entry, self.time, "", message_id=self.message_id, size=self.size, identity=self.identity
        )
        return Target(entry, step.user, step.user)


def _require_reached(results: Sequence[RecallResult], viewer: Viewer) -> None:
    """Raise if an Undo could not reach an account, so that it can be tried again."""
    if any(result.status == RecallStatus.UNREACHED for result in results):
        moved = sum(result.status == RecallStatus.MOVED for result in results)
        troubles = "; ".join(describe_troubles(results, viewer))
        raise SpamdError(f"that is not undone: {moved} of {len(results)} moved; {troubles}")


def describe_troubles(results: Sequence[RecallResult], viewer: Viewer = OPERATOR) -> list[str]:
    """Return a clause for each of the first few reasons why a copy that was to move did not."""
    recipients: dict[str, list[str]] = defaultdict(list)
    for target, status, detail in sorted(results, key=lambda each: each.status != RecallStatus.UNREACHED):
        if status == RecallStatus.UNREACHED and not viewer.is_operator:  # the detail names servers and files
            recipients["the mailbox could not be reached"].append(target.recipient)
        elif status in (RecallStatus.UNREACHED, RecallStatus.ABSENT) or detail == _BY_THE_OPERATOR:
            recipients[detail].append(target.recipient)
    clauses = [
        f"not moved for {_first_few(sorted(set(names)))}: {detail}" for detail, names in recipients.items()
    ]
    if others := sum(map(len, list(recipients.values())[_MAX_NAMED:])):
        clauses[_MAX_NAMED:] = [f"{others:,} more not moved, for other reasons"]
    return clauses


def not_moved(results: Sequence[RecallResult]) -> list[tuple[int, str]]:
    """Return how many copies were not moved for each reason, with that reason in words."""
    counts = Counter(result.status for result in results)
    return [(counts[status], words) for status, words in _STATUS_WORDS.items() if counts[status]]


def _cause(id: str) -> str:
    return f"recall {normalize_id(id)}"


def _why_genuine(store: Store, entry: Entry, reported: Entry, viewer: Viewer) -> str | None:
    """Return why this near copy is probably the genuine mail that the phish imitates, or None."""
    if not _is_authenticated(entry):
        return None
    if domain_of(entry.author_address) == domain_of(reported.author_address):
        if _is_authenticated(reported):
            return None
        return "its sender is proven, and that of the reported message is not"
    long_ago = Search(
        sender=entry.author_address,
        verdict="ham",
        until=reported.time - _ESTABLISHED_SECONDS,
        owners=viewer.owners,
    )
    earlier, _ = store.journal.search(long_ago, _EARLIER_ENTRIES)
    if any(_is_authenticated(each) and each.author_address == entry.author_address for each in earlier):
        return "its sender is proven, and has sent good mail for over a week"
    return None


def _is_authenticated(entry: Entry) -> bool:
    return not _AUTHENTICATED_SIGNS.isdisjoint(entry.signs) and "dmarc-fail" not in entry.signs


def _change(
    store: Store,
    config: Config,
    id: str,
    targets: Sequence[Target],
    by: str,
    viewer: Viewer,
    *,
    to_junk: bool,
) -> list[RecallResult]:
    def describe(count: int) -> str:
        copies = f"{pluralize(count, 'copy', 'copies')} of message {normalize_id(id)}"
        return f"moved {copies} to Junk" if to_junk else f"put {copies} back"

    wanted = [target for target in targets if not target.spared]
    changes.require_unchanged(store, (target.key for target in wanted), viewer)
    users = {target.user for target in wanted}
    recorder = changes.Recorder(store, by, "recall" if to_junk else "unrecall", describe, users, viewer)
    return move(
        store,
        config,
        targets,
        to_junk=to_junk,
        cause=_cause(id) if to_junk else None,
        on_moved=lambda target: recorder.add([target.step(MoveCopy.of(target.entry, to_junk=not to_junk))]),
    )


def _move_copy(
    store: Store, account: RecallAccount, target: Target, to_junk: bool, cause: str | None
) -> RecallResult:
    entry, identity = target.entry, target.entry.identity or b""
    found = account.find(entry, in_junk=not to_junk)
    if not found.uids:
        detail = "not in the inbox" if to_junk else "no longer in Junk"
        if store.held.get(entry.id, [target.user]):
            detail += "; it is held"
        elif found.has_namesake:
            detail += "; a different message has its Message-ID"
        return RecallResult(target, RecallStatus.ABSENT, detail)
    own_moves = store.own_moves.all_of(target.user, [identity])
    earlier = next((each for each in own_moves if each.copy == entry.id), None)
    cause = cause or (earlier.cause if earlier else _cause(entry.id))
    own_move = OwnMove(identity, target.user, entry.id, cause, to_junk)
    store.own_moves.add([own_move])  # first, so that the learner never takes the move for the user's
    try:
        account.move(found, to_junk=to_junk)
    except FolderError as error:
        # After a lost connection the copy may be in Junk. Either way it then stays listed as recalled.
        if not (to_junk and isinstance(error, ConnectionLostError)):
            store.own_moves.remove(own_move)
            store.own_moves.add([earlier] if earlier else [])
        raise
    return RecallResult(target, RecallStatus.MOVED, "moved to Junk" if to_junk else "back in the inbox")


def _first_few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
