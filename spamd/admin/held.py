"""Lists held mail, and releases or discards it, for all its recipients or for some.

A release claims its recipients, sends the message, and only then deletes it. So of two releases one sends,
and one that cannot write to the store sends nothing. If its process dies, the message is still held.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from spamd.admin import access, changes, lessons
from spamd.admin.access import OPERATOR, Viewer, normalize_id
from spamd.admin.changes import Recorder, Step
from spamd.admin.journal import expand_users
from spamd.admin.recall import MoveCopy, Target
from spamd.config import Config
from spamd.config.settings import NextHopSettings
from spamd.delivery.relay import resend
from spamd.errors import SpamdError, StoreError
from spamd.pipeline.released import release_header
from spamd.store import files
from spamd.store.held import HeldMessage
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.store import Store
from spamd.text import pluralize

RELEASED, DISCARDED = "released", "discarded"  # an outcome's reason

_PAGE = 500
_FRONT_ENDS = ("milter", "ESMTP", "LMTP")
_UNRECORDED_REPLY = "250 Taken earlier; the reply could not be recorded"

# Called with the copies that were delivered, in the transaction that deletes them. Returns whether it taught.
_RecordRelease = Callable[[Entry], bool]


class Release(NamedTuple):
    """What became of one message. Each outcome has the next hop's reply."""

    id: str
    delivered: Sequence[RecipientOutcome] = ()
    refused: Sequence[RecipientOutcome] = ()  # the message stays held for these
    taught: bool = False
    error: str | None = None


class Discard(NamedTuple):
    id: str
    discarded: Sequence[RecipientOutcome] = ()
    error: str | None = None


def everything(store: Store, config: Config, to: Sequence[str] = ()) -> Iterator[HeldMessage]:
    """Yield the held messages, newest first. They are read a page at a time."""
    before = None
    while page := store.held.latest(_PAGE, expand_users(config, to), before):
        yield from page
        before = page[-1].entry.time


def release_all(
    store: Store,
    config: Config,
    ids: Sequence[str],
    *,
    to: Sequence[str] = (),
    by: str = "",
    viewer: Viewer = OPERATOR,
) -> Iterator[Release]:
    """Send held messages to the next hop, and teach them as ham for those who got them, as one change.

    `to` chooses recipients, as in a search, among the viewer's own. One message's error stops no other.
    """
    recorder = _recorder(store, config, ids, to, by, viewer, "release", RELEASED)
    for id in dict.fromkeys(map(normalize_id, ids)):
        try:
            with store.held.new_token() as token:
                released = _release(store, config, id, to, viewer, token, partial(_teach, store, recorder))
        except SpamdError as error:
            released = Release(id, error=access.error_text(viewer, error))
        delivered = [access.outcome_for(viewer, each) for each in released.delivered]
        refused = [access.outcome_for(viewer, each) for each in released.refused]
        yield released._replace(delivered=delivered, refused=refused)


def release_untaught(
    store: Store, config: Config, id: str, user: str, *, on_release: Callable[[], None]
) -> Release:
    """Release one user's copy with no lesson. `on_release` records the change, in the same transaction.

    The caller has judged it again, and so has seen to it that no virus and no standing rule holds it.
    """

    def record(_: Entry) -> bool:
        on_release()
        return False

    with store.held.new_token() as token:
        return _release(store, config, id, (), Viewer.user(user), token, record, heeds_bar=False)


def discard_all(
    store: Store,
    config: Config,
    ids: Sequence[str],
    *,
    to: Sequence[str] = (),
    by: str = "",
    viewer: Viewer = OPERATOR,
) -> Iterator[Discard]:
    """Delete held messages, as one change that teaches nothing and cannot be undone. `to` as in a release."""
    recorder = _recorder(store, config, ids, to, by, viewer, "discard", DISCARDED)
    for id in dict.fromkeys(map(normalize_id, ids)):
        try:
            outcomes = _discard(store, config, id, to, viewer, recorder)
            discarded = Discard(id, [access.outcome_for(viewer, each) for each in outcomes])
        except SpamdError as error:
            discarded = Discard(id, error=access.error_text(viewer, error))
        yield discarded


def _recorder(
    store: Store,
    config: Config,
    ids: Sequence[str],
    to: Sequence[str],
    by: str,
    viewer: Viewer,
    action: str,
    done: str,
) -> Recorder:
    def describe(count: int) -> str:
        return f"{done} {pluralize(count, 'held message')}{' for ' * bool(to)}{', '.join(to)}"

    chosen = expand_users(config, to, viewer)
    messages = filter(None, (store.held.get(normalize_id(id), chosen, viewer.owners) for id in ids))
    users = {outcome.user for message in messages for outcome in message.entry.outcomes}
    return Recorder(store, by, action, describe, users, viewer)


def _release(
    store: Store,
    config: Config,
    id: str,
    to: Sequence[str],
    viewer: Viewer,
    token: str,
    record: _RecordRelease,
    *,
    heeds_bar: bool = True,
) -> Release:
    with store.transaction():
        message = _unclaimed(store, config, id, to, viewer)
        entry = message.entry
        if heeds_bar and (bar := access.bar_to_release(viewer, entry)):
            raise SpamdError(f"message {id} stays held: {bar}")
        route = way_out(config, entry)
        if route.deliver is None and came_from_a_mail_server(entry):
            if not viewer.is_operator:
                raise SpamdError(f"message {id} stays held: the postmaster has set up no way to deliver it")
            raise SpamdError(
                f"message {id} stays held: without `deliver:` in the configuration, it would go to "
                f"{config.maildir} and not to its recipients"
            )
        taken = _taken_earlier(store, config, entry)
        unsent = {
            outcome: command
            for outcome, command in zip(entry.outcomes, message.recipient_commands, strict=True)
            if outcome.position not in taken
        }
        store.held.claim(id, unsent, token)
    refused = []
    if unsent:
        raw = b"".join([release_header(id, token), *store.held.chunks(message)])
        replies = resend(route, message.mail_command, list(unsent.values()), raw)
        for outcome, reply in zip(unsent, replies, strict=True):
            if reply.accepts:
                taken[outcome.position] = str(reply)
            else:
                refused.append(outcome._replace(reply=str(reply)))
    delivered = [
        outcome._replace(action="deliver", reason=RELEASED, reply=taken[outcome.position])
        for outcome in entry.outcomes
        if outcome.position in taken
    ]
    try:
        taught = bool(delivered) and _record_release(
            store, config, replace(entry, outcomes=delivered), record
        )
    except (StoreError, OSError) as error:
        text = f"message {id} was delivered, but is still listed as held"
        if not viewer.is_operator:
            return Release(id, delivered, refused, error=f"{text}; tell the postmaster")
        advice = "once that is mended, releasing it again on this machine records it without sending it"
        if isinstance(error, OSError):  # there is no receipt either
            advice = "discard it once that is mended, since releasing it would send it again"
        return Release(id, delivered, refused, error=f"{text}: {error}; {advice}")
    return Release(id, delivered, refused, taught)


def way_out(config: Config, entry: Entry) -> Config:
    """Return the configuration whose `deliver` takes the release.

    What the milter held is addressed as the sender wrote it. Only the mail server knows where that leads.
    """
    if config.full and entry.via == "milter":
        return replace(config, deliver=config.full.release_to, next_hop=NextHopSettings())
    return config


def _record_release(store: Store, config: Config, released: Entry, record: _RecordRelease) -> bool:
    """Record that the next hop has taken a message, and delete it. Return whether it was taught."""
    id, positions = released.id, [outcome.position for outcome in released.outcomes]
    receipts = [_receipt(config, id, position) for position in positions]
    try:  # apart from the rest, which needs much more room on a disk that may be full by now
        store.held.note_sent(id, {each.position: each.reply or "" for each in released.outcomes})
    except StoreError:
        for receipt in receipts:
            files.create(receipt)
        raise
    with store.transaction():
        # A recipient who was erased meanwhile has no claim left, and must not be stored again.
        claimed = {claim.position for claim in store.held.claims(id)}
        entry = replace(released, outcomes=[each for each in released.outcomes if each.position in claimed])
        store.held.drop_recipients(id, positions)
        store.journal.note_release(id, entry.outcomes)
        store.stats.note_release(entry)
        taught = record(entry)
    for receipt in receipts:
        with suppress(OSError):
            receipt.unlink()
    return taught


def _teach(store: Store, recorder: Recorder, entry: Entry) -> bool:
    """Teach a released message as ham for those who got it, and record that with its Undo."""
    steps: list[Step[Any]] = []
    taught, reason = False, "released from held mail"
    for user in dict.fromkeys(outcome.user for outcome in entry.outcomes):
        new = lessons.corrections(entry, [user], spam=False, reason=reason, viewer=recorder.viewer)
        _, forget = lessons.teach_with_inverse(store, new)
        taught |= bool(new)
        steps.append(changes.message_step(entry, forget, user))
        # Delivered mail cannot be held again, so an Undo moves it to Junk.
        steps.append(Target(entry, user, user).step(MoveCopy.of(entry, to_junk=True, is_required=False)))
    recorder.add(steps)
    return taught


def _discard(
    store: Store, config: Config, id: str, to: Sequence[str], viewer: Viewer, recorder: Recorder
) -> list[RecipientOutcome]:
    with store.transaction():
        entry = _unclaimed(store, config, id, to, viewer).entry
        if _taken_earlier(store, config, entry):
            raise SpamdError(f"message {id} was delivered already; releasing it again only records that")
        outcomes = [outcome._replace(reason=DISCARDED) for outcome in entry.outcomes]
        store.held.drop_recipients(id, [outcome.position for outcome in outcomes])
        store.journal.note_release(id, outcomes)
        recorder.add([Target(entry, each.recipient, each.user).step(None) for each in outcomes])
    return outcomes


def _unclaimed(store: Store, config: Config, id: str, to: Sequence[str], viewer: Viewer) -> HeldMessage:
    """Return the message with the chosen recipients. Raise unless it is ours to release or discard."""
    message = store.held.get(id, expand_users(config, to, viewer), viewer.owners)
    if message is None:
        if store.held.get(id, owners=viewer.owners):
            raise SpamdError(f"message {id} is not held for {' or '.join(to)}")
        raise SpamdError(f"message {id} is not held: {_why_not_held(store, id, viewer)}")
    positions = {outcome.position for outcome in message.entry.outcomes}
    tokens = {claim.token for claim in store.held.claims(id) if claim.position in positions}
    if any(map(store.held.is_live, tokens)):
        raise SpamdError(f"message {id} is being released by somebody else at this moment")
    if viewer.is_operator and not to:  # what others did with their own copies is no reason to refuse
        changes.require_unchanged(store, [changes.target_of(message.entry)])
    return message


def _taken_earlier(store: Store, config: Config, entry: Entry) -> dict[int, str]:
    """Return the next hop's replies, by position, to a release that could not be recorded."""
    positions = {outcome.position for outcome in entry.outcomes}
    return {
        claim.position: claim.reply or _UNRECORDED_REPLY
        for claim in store.held.claims(entry.id)
        if claim.position in positions
        and (claim.reply or _receipt(config, entry.id, claim.position).exists())
    }


def _receipt(config: Config, id: str, position: int) -> Path:
    """Return the file that says that the next hop took a copy. It is empty, so it fits on a full disk."""
    return config.state_stem.with_name(f"{config.state_stem.name}.released-{id}-{position}")


def came_from_a_mail_server(entry: Entry) -> bool:
    """Tell by the client's address or the queue id, which only a mail server passes on."""
    return entry.via.startswith(_FRONT_ENDS) and bool(entry.client or entry.queue_id)


def how_it_left(store: Store, id: str, viewer: Viewer) -> str | None:
    """Return RELEASED or DISCARDED, if the store still knows that of the viewer's copy."""
    entry = store.journal.get(id)
    reasons = {each.reason for each in entry.outcomes if viewer.owns(each.user)} if entry else set()
    if RELEASED in reasons or any(claim.reply and viewer.owns(claim.user) for claim in store.held.claims(id)):
        return RELEASED
    return DISCARDED if DISCARDED in reasons else None


def _why_not_held(store: Store, id: str, viewer: Viewer) -> str:
    if how := how_it_left(store, id, viewer):
        return "it was released already" if how == RELEASED else "it was discarded"
    entry = store.journal.get(id)
    outcomes = [each for each in entry.outcomes if viewer.owns(each.user)] if entry else []
    if any(outcome.action == "hold" for outcome in outcomes):
        return "it has expired"
    if not viewer.is_operator:
        return "it never was" if outcomes else "the id is mistyped, or it has expired"
    return (
        "it never was; `spamd log` shows what became of it"
        if entry
        else "`spamd held` lists the ids of those that are"
    )
