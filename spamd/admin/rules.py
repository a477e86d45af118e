"""Makes and removes allow and block rules. Every daemon on the store follows them within seconds."""

import ipaddress
import re
from collections.abc import Sequence
from difflib import get_close_matches
from email.utils import parseaddr
from typing import Any, NamedTuple, Self, get_args

from spamd.admin import access, changes
from spamd.admin.access import OPERATOR, NotFoundError, Role, Viewer
from spamd.admin.changes import Inverse, Step, Undoing
from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.evidence import domains, signs
from spamd.model_state import policy_rule
from spamd.networks import ascii_domain, without_list_keys
from spamd.policy.conditions import fold
from spamd.store import NO_LIMIT
from spamd.store.rules import Kind, RuleAction, StoredRule
from spamd.store.store import Store
from spamd.text import iso_time

ACTIONS: tuple[RuleAction, ...] = get_args(RuleAction)

_LONGEST_NAME = 320
_LONGEST_TEXT = 200  # of a subject or a glob
_MOST_SUGGESTED = 4
_IPV4_MAPPED_BITS = 96
_TOP_LEVEL_DOMAIN = re.compile(r"[a-z][a-z0-9-]{1,62}")
_LOCAL_PART = re.compile(r"[^\s@<>,;*]+")
_DOMAIN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)+")


class Added(NamedTuple):
    rule: StoredRule
    replaced: StoredRule | None  # an earlier rule for the same conditions and scope


def draft(
    config: Config,
    kind: Kind,
    sender: str | None = None,
    *,
    client: str | None = None,
    subject: str | None = None,
    attachment: str | None = None,
    sign: str | None = None,
    action: RuleAction = "junk",
    user: str | None = None,
    domain: str | None = None,
    without_proof: bool = False,
) -> StoredRule:
    """Return a rule as it would be stored, with the id 0. Raises SpamdError if it makes no sense."""
    if user is not None and domain is not None:
        raise SpamdError("a rule is for a user or for a domain, not both")
    on_content = any(each is not None for each in (subject, attachment, sign))
    if kind == "allow" and (on_content or action != "junk"):
        raise SpamdError("an allow rule goes by a sender or a client alone: anybody can write the rest")
    if sender is None and client is None and not on_content:
        others = " or a client" if kind == "allow" else ", a client, a subject, an attachment or a sign"
        raise SpamdError(f"say what to {kind}: a sender{others}")
    return StoredRule(
        id=0,
        kind=kind,
        sender="" if sender is None else _sender(sender),
        user=None if user is None else _user(user, config),
        domain=None if domain is None else _domain(domain),
        needs_proof=kind == "allow" and client is None and not without_proof,  # the client is the proof
        time=0.0,
        by="",
        client="" if client is None else _network(client),
        subject="" if subject is None else _text(subject, "subject"),
        attachment="" if attachment is None else _glob(attachment),
        sign="" if sign is None else _sign(sign),
        action=action,
    )


def save(store: Store, draft: StoredRule, *, by: str = "", viewer: Viewer = OPERATOR) -> Added:
    """Add a rule, unless the same one exists and overrules as much."""
    draft = as_made_by(viewer, draft)
    with store.transaction():
        earlier = store.rules.find(draft)
        if earlier and _makes_needless(earlier, draft):
            return Added(earlier, None)
        rule = store.rules.add(draft, by=by)
        instead = f", in place of rule {earlier.id}: {in_words(earlier)}" if earlier else ""
        _record(
            store, by, viewer, rule.kind, f"added rule {rule.id}: {in_words(rule)}{instead}", rule, earlier
        )
    return Added(rule, earlier)


def as_made_by(viewer: Viewer, draft: StoredRule) -> StoredRule:
    """Return the draft with its maker's role. Raises SpamdError unless it is for the viewer's own mail."""
    if not access.owns_rule(viewer, draft):
        whom = viewer.address or f"{' or '.join(viewer.domains)}, or for a mailbox there"
        raise SpamdError(f"your rules must be for {whom}")
    return draft._replace(role=viewer.role.value)


def _makes_needless(earlier: StoredRule, draft: StoredRule) -> bool:
    by_rank = list(Role)
    is_as_strong = by_rank.index(Role(earlier.role)) <= by_rank.index(Role(draft.role))
    return is_as_strong and earlier._replace(id=0, time=0.0, by="", role=draft.role) == draft


def add(
    store: Store,
    config: Config,
    kind: Kind,
    sender: str | None = None,
    *,
    by: str = "",
    viewer: Viewer = OPERATOR,
    **terms: Any,
) -> Added:
    """Draft a rule and save it. `terms` are those of `draft`."""
    return save(store, draft(config, kind, sender, **terms), by=by, viewer=viewer)


def remove(store: Store, id: int, *, by: str = "", viewer: Viewer = OPERATOR) -> StoredRule:
    with store.transaction():
        rule = store.rules.remove(id) if 0 < id < NO_LIMIT else None
        if rule is None or not access.owns_rule(viewer, rule):  # raising rolls the removal back
            if not viewer.is_operator:
                raise NotFoundError(f"there is no rule {id}; it may have been removed already")
            changes.require_unchanged(store, [f"rule {id}"])
            raise NotFoundError(f"there is no rule {id}; `spamd rules` lists them")
        _record(store, by, viewer, "remove", f"removed rule {rule.id}: {in_words(rule)}", rule, rule)
    return rule


class RestoreRule(Inverse):
    """Remove a rule if it is still there, and put back the one that there was before."""

    id: int
    earlier: StoredRule | None

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        for step in steps:
            undoing.store.rules.remove(step.inverse.id)
            if step.inverse.earlier:
                undoing.store.rules.put(step.inverse.earlier)


def _record(
    store: Store,
    by: str,
    viewer: Viewer,
    action: str,
    detail: str,
    rule: StoredRule,
    earlier: StoredRule | None,
) -> None:
    steps: list[Step[Any]] = [Step(f"rule {each.id}", None) for each in {rule, earlier} if each]
    steps.append(Step(f"rule on {conditions_of(rule)} for {scope_of(rule)}", RestoreRule(rule.id, earlier)))
    changes.record(store, by, action, detail, steps, user=rule.user, domain=rule.domain, viewer=viewer)


def scope_of(rule: StoredRule) -> str:
    return rule.user or (f"everyone at {rule.domain}" if rule.domain else "everyone")


def conditions_of(rule: StoredRule) -> str:
    return policy_rule(rule).conditions.in_words()


def in_words(rule: StoredRule) -> str:
    words = f"{rule.kind} {conditions_of(rule)} for {scope_of(rule)}"
    if rule.kind == "block":
        return words if rule.action == "junk" else f"{words}, and {rule.action} it"
    if rule.client:
        return words
    return f"{words}, {'if it is authenticated' if rule.needs_proof else 'even unauthenticated'}"


def _sender(typed: str) -> str:
    """Normalize an address or a domain. Other filters' @example.org and *@example.org are accepted."""
    _, address = parseaddr(typed) if "<" in typed else ("", typed.strip())
    local, _, domain = address.lower().rpartition("@")
    if local in ("", "*"):
        return _suffix(domain) if domain.startswith("*.") else _domain(domain or typed)
    if not _is_local_part(local):
        raise SpamdError(f"{typed!r} is neither one address, like ann@example.org, nor a domain")
    return f"{local}@{_domain(domain)}"


def _suffix(typed: str) -> str:
    """Return click for *.click, and co.uk for *.co.uk."""
    suffix = ascii_domain(typed.removeprefix("*."))
    if _TOP_LEVEL_DOMAIN.fullmatch(suffix) or domains.is_public_suffix(_domain(suffix)):
        return suffix
    raise SpamdError(f"a domain covers its subdomains: give {suffix}, without the star")


def _network(typed: str) -> str:
    try:
        network = ipaddress.ip_network(typed.strip().strip("[]").partition("%")[0], strict=False)
    except ValueError:
        raise SpamdError(f"{typed!r} is not an IP address or a network, like 203.0.113.0/24") from None
    # Clients are known by their IPv4 address, even if they reached an IPv6 socket.
    if mapped := getattr(network.network_address, "ipv4_mapped", None):
        network = ipaddress.ip_network((mapped, network.prefixlen - _IPV4_MAPPED_BITS))
    return str(network.network_address if network.num_addresses == 1 else network)


def _text(typed: str, what: str) -> str:
    text = fold(typed)
    if not text or not text.isprintable() or len(text) > _LONGEST_TEXT:
        raise SpamdError(f"a rule's {what} must have from 1 to {_LONGEST_TEXT} printable characters")
    return text


def _glob(typed: str) -> str:
    glob = _text(typed, "attachment")
    if re.fullmatch(r"\.\w+", glob):
        raise SpamdError(f"an attachment's whole name is matched: for that ending, give '*{glob}'")
    return glob


def _sign(typed: str) -> str:
    name = without_list_keys(typed.strip().lower().removesuffix("."))
    kind, colon, zone = name.partition(":")
    if signs.is_declared(name) and (not colon or _DOMAIN.fullmatch(zone)):
        return name
    containing = [each for each in signs.SIGNS if kind and kind in each]
    near = dict.fromkeys([*get_close_matches(f"{kind}:ZONE" if colon else name, signs.SIGNS), *containing])
    hint = (
        f"did you mean {' or '.join(list(near)[:_MOST_SUGGESTED])}?" if near else "docs/signs.md lists them"
    )
    raise SpamdError(f"there is no sign {typed!r}; {hint}")


def _user(typed: str, config: Config) -> str:
    user = canonical(typed, config.users)
    local, at, domain = user.partition("@")
    if not _is_local_part(local) or (at and not _is_local_part(domain)):
        raise SpamdError(f"{typed!r} is not a user's address, like ann@example.org")
    return user


def _domain(typed: str) -> str:
    domain = ascii_domain(typed.strip().removeprefix("@").removesuffix("."))
    if domains.is_address(domain.partition("/")[0]):
        raise SpamdError(f"{typed} is an IP address, not a domain; give it as the rule's client (--client)")
    if len(domain) > _LONGEST_NAME or not _DOMAIN.fullmatch(domain):
        raise SpamdError(f"{typed!r} is not a domain, like example.org; the only pattern is one like *.click")
    return domain


def _is_local_part(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and text.isprintable() and bool(_LOCAL_PART.fullmatch(text))


def rule_as_json(rule: StoredRule, warnings: Sequence[str]) -> dict[str, Any]:
    conditions = policy_rule(rule).conditions
    given = conditions._asdict() | {"sender": conditions.written_sender}
    return (
        rule._asdict()
        | {name: value or None for name, value in given.items()}
        | {"action": rule.action if rule.kind == "block" else None}
        | {"id": rule.id or None, "time": iso_time(rule.time or None), "warnings": warnings}
    )
