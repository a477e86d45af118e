"""A user's own page: what was held or junked for them and why, delivering it, and rules on its senders.

The sentences are for somebody who has never heard of a probability, and say nothing of other recipients.
Every `viewer` here is a user. What cannot be done raises SpamdError, in words for them.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from spamd.admin import access, changes, held, lessons, recall, rules
from spamd.admin.access import NotFoundError, Viewer
from spamd.admin.recall import MoveCopy, RecallStatus, Target
from spamd.config import Config
from spamd.config.users import candidates
from spamd.config.values import DAY
from spamd.errors import SpamdError, StoreError
from spamd.evidence import signs
from spamd.explanation.reasons import ForRecipient, SharesForSigns, decode_reasons
from spamd.mail.addresses import domain_of
from spamd.model.lessons import LabelSource
from spamd.model.scoring import SIGN
from spamd.model_state import rule_book
from spamd.networks import spellings_of_address
from spamd.pipeline import rule_facts
from spamd.policy import overrides
from spamd.policy.rules import recipient_at
from spamd.policy.strictness import Strictness
from spamd.store.journal import BY_RECIPIENT, Entry, RecipientOutcome, Search
from spamd.store.ledger import Selection
from spamd.store.rules import Kind, StoredRule
from spamd.store.store import Store

DAYS = 30  # of the journal that a user is shown
MOST_READ = 1000  # entries of each kind, for one page
MOST_RULES = 500

_WORTH_NAMING = 1.0  # a sign's log-odds
_log = logging.getLogger(__name__)

_LIKE_SPAM = "It reads like other spam that has arrived here."
_SUSPECT = "The way that it was written and sent is typical of spam."
_TAUGHT = "It reads like mail that you have moved to Junk."
_STRICT = "It looks doubtful, and you have set the filter to strict."
_AFTERWARDS = "It turned out to be spam after it had arrived."
_UNKNOWN = "It was taken for spam."
_BY_OVERRIDE = {
    overrides.VIRUS.name: "It carries a virus.",
    overrides.GTUBE.name: "It is a test message for spam filters.",
    overrides.PIN: "It is nearly the same as a message that was marked as spam.",
    overrides.DISLIKE.name: "You keep moving this sender's mail to Junk.",
}
_BY_RULE = "Your mail administrator has blocked mail like this."
_BY_PERSONAL_RULE = "One of your rules blocked it."

# The signs that a user can make sense of, or should be warned of. The first that applies is named.
_BY_SIGNS = {
    "It has an attachment that could harm your computer.": (
        "active-attachment",
        "disguised-attachment",
        "html-attachment-with-script",
        "html-attachment-redirects",
        "html-attachment-encoded",
    ),
    "It asks you to type in a password or other details.": ("password-field", "html-attachment-with-form"),
    "It has the name of somebody you know, but comes from another address.": (
        "name-of-colleague-or-correspondent",
    ),
    "The sender's address imitates another one.": ("from-look-alike",),
    "It may not be from who it says it is from.": (
        "dmarc-fail",
        "dmarc-enforced",
        "name-claims-other-domain",
        "from-borrowed",
    ),
    "A link in it does not lead where it seems to.": (
        "link-look-alike",
        "link-disguised-host",
        "link-names-another-host",
        "link-hides-shared-host",
    ),
    "Its sender, or a link in it, is known for spam.": (signs.LISTED.removesuffix(":"),),
    "It reports on a message that was never sent from here.": ("bounce-for-unsent-mail",),
    "It has an attachment that could not be checked.": ("archive-locked", "archive-unreadable"),
    "Its words are disguised to get past spam filters.": (
        "disguised-heading",
        "disguised-text",
        "invisible-characters",
    ),
    "It has no proper sender's address.": ("from-without-address", "from-malformed", "from-unroutable"),
}


# Why a message was held or junked


def why(entry: Entry, outcome: RecipientOutcome) -> str:
    """Return one sentence on why this recipient's copy was held or junked. It quotes nothing of the mail."""
    if outcome.verdict != "spam" and outcome.action == "deliver":
        return _AFTERWARDS
    encoded, start = entry.reasons_for(outcome)
    if encoded:
        with suppress(StoreError):  # damaged reasons must not keep the other messages off the page
            reasons = decode_reasons(encoded)
            # The outcome's own reason may be that of another recipient, whose copy this one shared.
            own = reasons.recipients[outcome.position - start]
            if own.reason:
                return _BY_OVERRIDE.get(own.reason) or _by_rule(entry, outcome)
            if own.strictness == Strictness.STRICT:
                return _STRICT
            return _by_evidence(own, reasons.weighings[own.weighing], trained=reasons.trained)
    if signs.VIRUS in entry.signs:
        return _BY_OVERRIDE[overrides.VIRUS.name]
    is_by_rule_alone = outcome.verdict == "spam" and outcome.probability is None
    return _by_rule(entry, outcome) if is_by_rule_alone else _UNKNOWN


def _by_rule(entry: Entry, outcome: RecipientOutcome) -> str:
    grounds = entry.grounds_of(outcome)
    scope = grounds and (grounds.rule_scope or grounds.applied_scope)
    if scope is None:  # earlier releases did not record whose rule it was
        return "A rule blocks mail like this."
    return _BY_PERSONAL_RULE if scope == "user" else _BY_RULE


def _by_evidence(own: ForRecipient, weighing: SharesForSigns, *, trained: bool) -> str:
    weights = {name: weighing.shares.get(SIGN + name, 0.0) for name in weighing.signs}
    strong = {name.partition(":")[0] for name, weight in weights.items() if weight >= _WORTH_NAMING}
    for sentence, names in _BY_SIGNS.items():
        if strong.intersection(names):
            return sentence
    shared, by_signs = sum(weighing.shares.values()), sum(weights.values())
    if own.personal_share > max(shared, 0.0):
        return _TAUGHT
    return _LIKE_SPAM if trained and shared - by_signs > by_signs else _SUSPECT


# What was held or junked


class KeptOut(NamedTuple):
    """A message that was kept out of the user's inbox."""

    entry: Entry  # their part of it
    expires: float | None = None  # None if it is in Junk, and not held

    @property
    def why(self) -> str:
        return why(self.entry, self.entry.outcomes[0])

    @property
    def is_blocked_above(self) -> bool:
        """Whether it has a virus or came under an admin's rule, which no rule of the user's can excuse."""
        grounds = self.entry.grounds_of(self.entry.outcomes[0])
        scopes = {grounds.rule_scope, grounds.applied_scope} if grounds else set()
        return signs.VIRUS in self.entry.signs or not scopes.isdisjoint(("site", "domain"))


def latest_entries(store: Store, viewer: Viewer, verdict: str | None = None) -> list[Entry]:
    """Return the user's part of their latest entries, newest first."""
    search = Search(verdict=verdict, since=time.time() - DAYS * DAY, owners=viewer.owners)
    return access.parts_of(viewer, store.journal.search(search, MOST_READ).entries)


def held_for(store: Store, viewer: Viewer) -> list[KeptOut]:
    found = (access.held_part_of(viewer, each) for each in store.held.latest(MOST_READ, owners=viewer.owners))
    return [KeptOut(message.entry, message.expires) for message in found if message]


def junked_for(store: Store, config: Config, viewer: Viewer, latest: list[Entry]) -> list[KeptOut]:
    """Return what spamd has put in the user's Junk, newest first. `latest` is from `latest_entries`."""
    older_spam = latest_entries(store, viewer, "spam") if len(latest) == MOST_READ else []
    entries = {entry.id: entry for entry in [*latest, *older_spam]}.values()
    return list(map(KeptOut, _in_junk(store, config, viewer, list(entries))))


def _in_junk(store: Store, config: Config, viewer: Viewer, entries: list[Entry]) -> list[Entry]:
    """Go by the verdict, then by spamd's own moves, then by the user's word. No mailbox is opened."""
    identities, users = _identities(entries), spellings_of_address(viewer.address)
    own_moves = [move for user in users for move in store.own_moves.all_of(user, identities)]
    junked_at = {entry.id: entry.time for entry in entries if _was_junked(entry)}
    for move in sorted(own_moves, key=lambda move: move.time):
        if move.in_junk:
            junked_at[move.copy] = move.time
        else:
            junked_at.pop(move.copy, None)
    junked = [entry for entry in entries if entry.id in junked_at]
    rescued_at = _rescue_times(store, config, viewer, _identities(junked))
    return [entry for entry in junked if rescued_at.get(entry.identity or b"", 0) < junked_at[entry.id]]


def _identities(entries: Iterable[Entry]) -> list[bytes]:
    return [entry.identity for entry in entries if entry.identity]


def _was_junked(entry: Entry) -> bool:
    return any(
        outcome.is_in_junk
        and not (outcome.reply or "").startswith(("4", "5"))  # the mailbox did not take it
        and not entry.is_from_milter(outcome)  # it was forwarded
        for outcome in entry.outcomes
    )


def _rescue_times(
    store: Store, config: Config, viewer: Viewer, identities: list[bytes]
) -> dict[bytes, float]:
    """Return when the user called each of these messages good, where that is their last word on it."""
    names = {*candidates(viewer.address, config.users), *spellings_of_address(viewer.address)}
    events = store.ledger.standing_lessons(Selection(identities)) if identities else []
    last = {
        event.message: event
        for event in reversed(events)
        if event.owner in names and LabelSource(event.authority).is_deliberate
    }
    identity_of = store.ledger.identities_of(set(last))
    return {identity_of[message]: event.time for message, event in last.items() if not event.spam}


def find(store: Store, config: Config, viewer: Viewer, id: str) -> KeptOut:
    if message := access.get_held(store, id, viewer):
        return KeptOut(message.entry, message.expires)
    with suppress(NotFoundError):
        if junked := _in_junk(store, config, viewer, [access.get_entry(store, config, id, viewer)]):
            return KeptOut(junked[0])
    raise NotFoundError("that message is no longer on this page: it was delivered already, or is too old")


# What the user does


class Delivery(Enum):
    RELEASED = auto()
    STILL_HELD = auto()  # the next hop did not take it
    MOVED = auto()
    NOT_IN_JUNK = auto()
    MAILBOX_UNREACHED = auto()


def may_deliver(viewer: Viewer, message: KeptOut) -> bool:
    return access.bar_to_release(viewer, message.entry) is None


def deliver(store: Store, config: Config, viewer: Viewer, message: KeptOut, *, by: str) -> Delivery:
    """Release the user's copy, or move it out of Junk, and teach it as their good mail."""
    if bar := access.bar_to_release(viewer, message.entry):
        raise SpamdError(bar)
    if message.expires is None:
        return _move_to_inbox(store, config, viewer, message.entry, by)
    [release] = held.release_all(store, config, [message.entry.id], by=by, viewer=viewer)
    if release.delivered:
        return Delivery.RELEASED
    _log_failure(
        viewer, message.entry, release.error or "; ".join(each.reply or "" for each in release.refused)
    )
    return Delivery.STILL_HELD


def _move_to_inbox(store: Store, config: Config, viewer: Viewer, entry: Entry, by: str) -> Delivery:
    """The lesson is taught even if the copy cannot be moved, so that such mail is not junked again."""
    access.require_room_for_change(store, viewer)  # now, since a move cannot be rolled back
    user = entry.outcomes[0].user  # as this copy spelled it
    target = Target(entry, user, user)
    [result] = recall.move(store, config, [target], to_junk=False, moved_by=BY_RECIPIENT)
    is_moved = result.status is RecallStatus.MOVED
    with store.transaction():
        if is_moved and entry.identity:
            store.journal.note_later_move(entry.identity, user, to_junk=False, by=BY_RECIPIENT)
        new = lessons.corrections(entry, [user], spam=False, reason="asked for out of Junk", viewer=viewer)
        _, forget = lessons.teach_with_inverse(store, new)
        steps = [target.step(forget)] if forget else []
        steps += [target.step(MoveCopy.of(entry, to_junk=True))] if is_moved else []
        if steps:
            done = "moved a message out of Junk" if is_moved else "marked a message in Junk as good"
            changes.record(store, by, "teach", f"{done} for {user}", steps, viewer=viewer)
    if is_moved:
        return Delivery.MOVED
    if result.status is RecallStatus.ABSENT:
        return Delivery.NOT_IN_JUNK
    _log_failure(viewer, entry, result.detail)
    return Delivery.MAILBOX_UNREACHED


def _log_failure(viewer: Viewer, entry: Entry, cause: str) -> None:
    """The cause is for the operator. The user is told only what to do."""
    details = {"id": entry.id, "user": viewer.address, "cause": cause}
    _log.warning("a user's message was not delivered", extra={"details": details})


def sender_of(config: Config, entry: Entry) -> str | None:
    """Return the From address as a rule would have it, or None if no rule can name it alone."""
    with suppress(SpamdError):
        sender = rules.draft(config, "block", entry.author_address).sender
        return sender if "@" in sender else None  # *@example.org would stand for the whole domain
    return None


class Proof(Enum):
    """How far a message is known to be from its From address."""

    PROVEN = auto()
    UNKNOWN = auto()
    DOUBTED = auto()


def proof_of(config: Config, viewer: Viewer, entry: Entry) -> Proof:
    sender, _ = rule_facts.of_entry(config, entry)
    if sender.is_proven:
        return Proof.PROVEN
    # Real mail from the user's own domain is seldom judged at all, and forgers favour that domain.
    is_own_domain = domain_of(entry.author_address) == domain_of(viewer.address)
    return Proof.DOUBTED if is_own_domain or "dmarc-fail" in entry.signs else Proof.UNKNOWN


def add_rule(
    store: Store, config: Config, viewer: Viewer, kind: Kind, message: KeptOut, *, by: str
) -> StoredRule:
    """Allow or block a message's sender for this user alone. A block only sends mail to Junk.

    An allow rule asks for proof unless the sender offers none, since it would then never apply.
    """
    sender = sender_of(config, message.entry)
    if sender is None:
        raise SpamdError("that message has no sender's address to make a rule for")
    without_proof = proof_of(config, viewer, message.entry) is Proof.UNKNOWN
    draft = rules.draft(config, kind, sender, user=viewer.address, without_proof=without_proof)
    if kind == "allow" and (
        message.is_blocked_above or _gives_way(store, config, rules.as_made_by(viewer, draft), message.entry)
    ):
        raise SpamdError("your mail administrator blocks such mail, so a rule of yours would not let it in")
    with store.transaction():
        if not store.rules.find(draft) and len(store.rules.of_user(viewer.address)) >= MOST_RULES:
            raise SpamdError(f"you have {MOST_RULES} rules, which is the most; remove one first")
        return rules.save(store, draft, by=by, viewer=viewer).rule


def _gives_way(store: Store, config: Config, allow: StoredRule, entry: Entry) -> bool:
    """Return whether an admin's rule would still block this message. That rule may be newer than it."""
    outcome = entry.outcomes[0]
    book = rule_book([*store.rules.all(), allow])
    sender, traits = rule_facts.of_entry(config, entry)
    recipient = recipient_at(outcome.recipient, config.users, outcome.original_recipient)
    [match] = book.find(sender, [recipient], config.allow_senders, traits)
    return match.applied is not None and not match.applied.allows and match.applied.scope != "user"
