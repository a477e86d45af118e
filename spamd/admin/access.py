"""Decides who may see and change what. The pages, the API and the digest's links all ask here.

A `Viewer` is the operator, a domain's admin or a user. A copy of a message belongs to the user whose mailbox
it is for, and so to that user's domain. What is somebody else's is answered as if it did not exist.

Routes    Put `@open_to(Role.USER, ...)`, `@operators`, `@admins` or `@public` below each route's decorator.
          A route with none is closed to everybody. In a view, `current.viewer()` is who asks.
Queries   Give `viewer.owners` to the store, so that pages and counts hold only the viewer's rows.
Messages  `get_entry` and `get_held` find one by its id; `part_of` narrows one that a query found. Show only
          what they return. The packed extract stays whole, for teaching: show `extract_of` instead.
          Explain them with `quotable_rules`.
Changes   Give `viewer=` to the functions of `admin`, which act as the operator without it. Offer a release
          only where `bar_to_release` finds nothing against it, and an Undo only where `may_undo`.
Errors    Show `error_text`, since an error may name the site's files, hosts and settings.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from spamd.config import Config
from spamd.config.values import DAY
from spamd.errors import ConfigError, FolderError, SpamdError, StoreError
from spamd.evidence.signs import VIRUS
from spamd.explanation.reasons import decode_reasons
from spamd.mail.extract import Extract
from spamd.model_state import policy_rule
from spamd.networks import ascii_domain
from spamd.policy.rules import ALLOW_SENDERS
from spamd.store.audit import Change
from spamd.store.extracts import unpack
from spamd.store.held import HeldMessage
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.owners import Owners
from spamd.store.rules import StoredRule
from spamd.store.store import Store

JOURNAL_IS_OFF = "the journal is off; `journal: {keep: 30d}` in the configuration turns it on"
ANOTHER_RECIPIENT = "another recipient"  # stands in the place of somebody else's address or override

# Of the operator's changes in a domain, those that its admins are told of: the rest may name others' mail.
SETTINGS_ACTIONS = ("allow", "block", "remove", "thresholds")

_ADDRESS = re.compile(r"""(?:"[^"]{0,64}"|[^\s<>()\[\],;:"@]{1,64})@[\w-]+(?:\.[\w-]+)*""")
# Any other header may name a recipient, as To, Received and those of mailing lists do.
_HEADERS_ABOUT_THE_SENDER = frozenset(
    ("from", "sender", "reply-to", "subject", "date", "message-id", "content-type", "user-agent", "x-mailer")
)

_ViewT = TypeVar("_ViewT", bound=Callable[..., Any])


class Role(StrEnum):
    OPERATOR = "operator"
    DOMAIN_ADMIN = "domain admin"
    USER = "user"


# The log of changes is bounded, and nobody may push the others' changes out of it, and so their Undo.
MOST_CHANGES_A_DAY = {Role.DOMAIN_ADMIN: 1000, Role.USER: 500}


class NotFoundError(SpamdError):
    """It does not exist, or it is somebody else's. The words are the same for both."""


@dataclass(frozen=True)
class Viewer:
    role: Role
    domains: tuple[str, ...] = ()  # a domain admin's, in ASCII
    address: str = ""  # a user's, canonical

    @classmethod
    def operator(cls) -> Self:
        return cls(Role.OPERATOR)

    @classmethod
    def domain_admin(cls, domains: Iterable[str]) -> Self:
        return cls(Role.DOMAIN_ADMIN, domains=tuple(sorted(set(map(ascii_domain, domains)))))

    @classmethod
    def user(cls, address: str) -> Self:
        """`address` is the result of `config.users.canonical`."""
        if not address:  # the empty name is the operator's, in the ledger
            raise ValueError("a user needs an address")
        return cls(Role.USER, address=address)

    @property
    def is_operator(self) -> bool:
        return self.role is Role.OPERATOR

    @property
    def owners(self) -> Owners | None:
        """The users whose rows the viewer may have, or None for all rows."""
        if self.is_operator:
            return None
        return Owners((self.address,) if self.address else (), self.domains)

    def owns(self, user: str) -> bool:
        """Return whether the mail, rules and lessons of this canonical user are the viewer's."""
        return self.owners is None or self.owners.includes(user)

    def administers(self, domain: str | None) -> bool:
        """Return whether a domain's rules and thresholds are the viewer's. None stands for the whole site."""
        return self.is_operator or (domain is not None and ascii_domain(domain) in self.domains)

    @property
    def teacher(self) -> str:
        """The name under which the model bounds the lessons that a domain's admin gives for their users."""
        return " ".join(f"@{domain}" for domain in self.domains)


OPERATOR = Viewer.operator()


# Routes


def open_to(*roles: Role) -> Callable[[_ViewT], _ViewT]:
    def declare(view: _ViewT) -> _ViewT:
        vars(view)["roles"] = frozenset(roles)
        return view

    return declare


operators = open_to(Role.OPERATOR)
admins = open_to(Role.OPERATOR, Role.DOMAIN_ADMIN)


def public(view: _ViewT) -> _ViewT:
    """Declare a view that needs no login. It has no `current.viewer()`."""
    vars(view)["is_public"] = True
    return view


def is_public(view: Callable[..., Any]) -> bool:
    return bool(getattr(view, "is_public", False))


def may_open(viewer: Viewer, view: Callable[..., Any]) -> bool:
    return is_public(view) or viewer.role in getattr(view, "roles", ())


# Messages


def normalize_id(id: str) -> str:
    """Return an id as it is stored: in upper case, without brackets or spaces."""
    return id.strip("<> \t\r\n").upper()


def get_entry(store: Store, config: Config, id: str, viewer: Viewer = OPERATOR) -> Entry:
    """Return the viewer's part of an entry, from the journal or from held mail, which may be kept longer."""
    entry = store.journal.get(normalize_id(id))
    if part := entry and part_of(viewer, entry):
        return part
    if held := get_held(store, id, viewer):
        return held.entry
    if not viewer.is_operator:
        raise NotFoundError(f"there is no message {id}: the id is mistyped, or its entry expired")
    if config.journal is None:
        raise NotFoundError(f"message {id} cannot be found: {JOURNAL_IS_OFF}")
    raise NotFoundError(
        f"the journal has no message {id}: the id is mistyped, or its entry expired; `spamd log` lists ids"
    )


def get_held(store: Store, id: str, viewer: Viewer = OPERATOR) -> HeldMessage | None:
    """Return the viewer's part of a message, or None if it is not held for them."""
    message = store.held.get(normalize_id(id), owners=viewer.owners)
    return message and held_part_of(viewer, message)


def held_part_of(viewer: Viewer, message: HeldMessage) -> HeldMessage | None:
    """Return the viewer's part of a held message. It is for showing: the commands to resend it are gone."""
    if viewer.is_operator:
        return message
    entry = part_of(viewer, message.entry)
    return message._replace(entry=entry, mail_command=b"", recipient_commands=()) if entry else None


def part_of(viewer: Viewer, entry: Entry) -> Entry | None:
    """Return an entry with only the viewer's copies and nobody else's address, or None if they have none."""
    if viewer.is_operator:
        return entry
    own = [each for each in entry.outcomes if viewer.owns(each.user)]
    if not own:
        return None
    outcomes = [outcome_for(viewer, each)._replace(reason=_own_reason(entry, each)) for each in own]
    login = entry.login if entry.login and viewer.owns(entry.login) else None
    return replace(entry, outcomes=outcomes, login=login)


def _own_reason(entry: Entry, outcome: RecipientOutcome) -> str | None:
    """A shared copy has the override of its mildest recipient, which tells of their rules or lessons."""
    encoded, start = entry.reasons_for(outcome)
    if outcome.reason and encoded:
        with suppress(StoreError):  # a damaged entry must still be listed
            overrides = [each.reason for each in decode_reasons(encoded).recipients]
            if outcome.reason in overrides and outcome.reason != overrides[outcome.position - start]:
                return ANOTHER_RECIPIENT
    return outcome.reason


def parts_of(viewer: Viewer, entries: Iterable[Entry]) -> list[Entry]:
    return [part for entry in entries if (part := part_of(viewer, entry))]


def outcome_for(viewer: Viewer, outcome: RecipientOutcome) -> RecipientOutcome:
    """Return one of the viewer's own outcomes, without the addresses of others."""
    if viewer.is_operator:
        return outcome

    def is_in_own_domain(address: str) -> bool:
        domain = ascii_domain(address.rpartition("@")[2])
        return domain in (*viewer.domains, ascii_domain(outcome.user.rpartition("@")[2]))

    # An alias in another domain may have led to this mailbox.
    recipient = outcome.recipient if is_in_own_domain(outcome.recipient) else outcome.user
    original = outcome.original_recipient

    def masked(address: str) -> str:
        is_shown = address.lower() == recipient.lower() or viewer.owns(address.lower())
        return address if is_shown else ANOTHER_RECIPIENT

    return outcome._replace(
        recipient=recipient,
        original_recipient=original if original and is_in_own_domain(original) else None,
        verdict_of=outcome.verdict_of and masked(outcome.verdict_of),
        reply=outcome.reply and _ADDRESS.sub(lambda found: masked(found[0]), outcome.reply),
    )


def extract_of(viewer: Viewer, entry: Entry) -> Extract | None:
    """Return what was read of a message. Only the operator gets the headers that may name recipients."""
    if not entry.packed:
        return None
    extract = unpack(entry.packed)
    if viewer.is_operator:
        return extract
    return replace(
        extract, headers=[each for each in extract.headers if each[0] in _HEADERS_ABOUT_THE_SENDER]
    )


def bar_to_release(viewer: Viewer, entry: Entry) -> str | None:
    """Return why the viewer may not release the entry's held copies, as a clause, or None if they may."""
    if viewer.is_operator:
        return None
    above = "the postmaster" if viewer.role is Role.USER else "the site's operator"
    if not entry.via:  # so it is not known what held it
        return f"its record is damaged, so only {above} can release it"
    if VIRUS in entry.signs or any(outcome.reason == VIRUS for outcome in entry.outcomes):
        return f"it has a virus, so only {above} can release it"
    scopes = {grounds.rule_scope for grounds in map(entry.grounds_of, entry.outcomes) if grounds}
    if "site" in scopes:
        return f"a rule of the whole site holds it, so only {above} can release it"
    if "domain" in scopes and viewer.role is Role.USER:
        return "a rule of the whole domain holds it, so only an admin can release it"
    return None


# Settings, changes and errors


def require_domain(viewer: Viewer, domain: str | None) -> None:
    if not viewer.administers(domain):
        raise NotFoundError(f"your domains are {', '.join(viewer.domains)}")


def owns_rule(viewer: Viewer, rule: StoredRule) -> bool:
    return viewer.owns(rule.user) if rule.user else viewer.administers(rule.domain)


def rules_of(store: Store, viewer: Viewer) -> list[StoredRule]:
    return [rule._replace(by=_maker(viewer, rule)) for rule in store.rules.all() if owns_rule(viewer, rule)]


def quotable_rules(store: Store, viewer: Viewer) -> set[str] | None:
    """Return the names of the rules that an explanation may quote, or None for all.

    Another domain's rule can match by way of an alias. Nothing tells whose a removed rule was.
    """
    if viewer.is_operator:
        return None
    shown = (rule for rule in store.rules.all() if owns_rule(viewer, rule) or not (rule.user or rule.domain))
    return {ALLOW_SENDERS, *(policy_rule(rule).name for rule in shown)}


def change_for(viewer: Viewer, change: Change) -> Change | None:
    """Return a change as the viewer is told of it, or None unless it lies wholly in what is theirs."""
    if viewer.is_operator:
        return change
    if viewer.role is Role.USER:
        is_theirs = viewer.owns(change.user) and change.role == Role.USER
    else:
        is_listed = change.role != Role.OPERATOR or change.action in SETTINGS_ACTIONS
        is_theirs = is_listed and _administers_all(viewer, change.domain)
    return change._replace(by=_maker(viewer, change)) if is_theirs else None


def latest_changes(store: Store, viewer: Viewer, limit: int, before: int | None = None) -> list[Change]:
    """Return the changes that an admin is told of, newest first. `before` is the `seq` of the last one."""
    if viewer.is_operator:
        return store.audit.latest(limit, before)
    domains = [each for each in store.audit.domains() if _administers_all(viewer, each)]
    found = store.audit.latest_in(domains, SETTINGS_ACTIONS, limit, before)
    return [shown for change in found if (shown := change_for(viewer, change))]


def require_room_for_change(store: Store, viewer: Viewer) -> None:
    """Raise if the viewer has made all of a day's changes. The admins of a domain share theirs."""
    if viewer.is_operator:
        return
    counts = store.audit.counts_by_role(viewer.role.value, since=time.time() - DAY)
    made = sum(
        count
        for user, domain, count in counts
        if (viewer.owns(user) if viewer.role is Role.USER else _administers_all(viewer, domain))
    )
    if made >= MOST_CHANGES_A_DAY[viewer.role]:
        raise SpamdError("you have made very many changes today; try again tomorrow")


def may_undo(viewer: Viewer, change: Change) -> bool:
    return viewer.is_operator or (change.role != Role.OPERATOR and change_for(viewer, change) is not None)


def _administers_all(viewer: Viewer, domains: str) -> bool:
    return all(map(viewer.administers, domains.split(" ")))


def _maker(viewer: Viewer, made: Change | StoredRule) -> str:
    """Name who made it. The name of a login with more rights is half of what it takes to use that login."""
    if made.role == Role.OPERATOR and not viewer.is_operator:
        return "the operator"
    if made.role == Role.DOMAIN_ADMIN and viewer.role is Role.USER:
        return "the domain's admin"
    return made.by


def error_text(viewer: Viewer, error: Exception) -> str:
    if viewer.is_operator or not isinstance(error, StoreError | ConfigError | FolderError | OSError):
        return str(error)
    return "the mail system has a fault; try again later, and tell the postmaster if it lasts"
