"""Says where a rule or a mark will not do what its maker expects, for when it is made and where it is listed.

Nothing is stored: a warning is worked out from the rules, the journal and the configuration as they are now.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from typing import get_args

from msgspec.structs import replace

from spamd.admin import access
from spamd.admin.access import OPERATOR, Viewer
from spamd.admin.rules import conditions_of, in_words
from spamd.admin.thresholds import obstacles
from spamd.config import Config
from spamd.config.users import canonical
from spamd.evidence import domains, signs
from spamd.evidence.detectors.spelling import could_exist
from spamd.mail.addresses import domain_of
from spamd.model.lessons import LabelSource
from spamd.model_state import policy_rule, rule_book
from spamd.networks import without_list_keys
from spamd.pipeline import rule_facts
from spamd.policy import overrides
from spamd.policy.conditions import Traits
from spamd.policy.rules import (
    ALLOW_SENDERS,
    ANYBODY,
    Recipient,
    RuleBook,
    Sender,
    domains_of,
    narrowness,
    recipient_at,
)
from spamd.senders import addressees
from spamd.store.extracts import unpack
from spamd.store.journal import Entry, Search
from spamd.store.ledger import Event
from spamd.store.rules import Kind, StoredRule
from spamd.store.store import Store

_LATEST_TRIED = 5  # of a sender's messages, on which an allow rule is tried
_DOMAIN_DEPTH = 2000  # entries that are searched for them where no index helps
_WIDE_PREFIX = {4: 12, 6: 20}  # by IP version; few providers have a shorter one
_SENDER_CHECKS = {sign.name for sign in signs.GROUPS["Sender checks"]}
_MOST_NAMED = 3  # of the rules that come before one


class _RulesBySender:
    """Finds the stored rules of one kind by their sender. It reads only those that are asked for."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self._store, self._kind = store, kind
        self._on_sender = cache(partial(store.rules.on_sender, kind))

    def related_to(self, sender: str) -> list[StoredRule]:
        """Return the rules on this sender, on a domain that covers it, or on a sender that it covers."""
        names = self._senders.intersection([sender, *domains_of(sender)])
        if "@" not in sender:
            names.update(self._senders_by_domain.get(sender, ()))
        return [rule for name in names for rule in self._on_sender(name)]

    @cached_property
    def _senders(self) -> set[str]:
        return self._store.rules.senders(self._kind)

    @cached_property
    def _senders_by_domain(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for sender in self._senders:
            for domain in domains_of(sender):
                found[domain].append(sender)
        return found


class RuleWarnings:
    """Use one for a whole list, since it reads the site's addresses and rules only once.

    It tells the viewer nothing of the mail, the rules and the networks that are not theirs.
    """

    def __init__(self, store: Store, config: Config, viewer: Viewer = OPERATOR) -> None:
        self._store, self._config, self._viewer = store, config, viewer
        self._by_sender = {kind: _RulesBySender(store, kind) for kind in get_args(Kind)}

    def of(self, rule: StoredRule) -> list[str]:
        checks = (
            self._of_action,
            self._of_recipients,
            self._of_sender,
            self._of_client,
            self._of_sign,
            self._of_proof,
            self._of_rank,
        )
        return list(filter(None, (check(rule) for check in checks)))

    def of_mark(self, entries: Iterable[Entry], *, spam: bool, user: str | None = None) -> list[str]:
        """Return a sentence for each thing that will overrule this mark, by `user` or for everybody."""
        return _outlooks((cause for entry in entries for cause in self._overruling(entry, spam, user)), spam)

    def of_file(self, identity: bytes, packed: bytes, *, spam: bool, user: str | None = None) -> list[str]:
        """Return the same for a message that is taught from a file. The journal may know more about it."""
        if entries := self._store.journal.of([identity]):
            return self.of_mark(entries, spam=spam, user=user)
        facts, recipient = rule_facts.of_extract(unpack(packed)), recipient_at(user or "", self._config.users)
        return _outlooks(self._overruling_rules(*facts, [recipient], spam), spam)

    def of_lesson(self, event: Event, id: str) -> list[str]:
        """Return the same for a lesson that was a deliberate mark. `id` is its message's in the journal."""
        entry = self._store.journal.get(id) if event.authority == LabelSource.CORRECTION else None
        return self.of_mark([entry], spam=bool(event.spam), user=event.owner) if entry else []

    def _overruling(self, entry: Entry, spam: bool, user: str | None) -> Iterator[str]:
        settings = self._config.users
        own = [each for each in entry.outcomes if self._viewer.owns(each.user)]
        outcomes = [each for each in own if not user or each.user == canonical(user, settings)]
        if not spam and any(each.reason == overrides.GTUBE.name for each in outcomes):
            yield f"because {overrides.cause(overrides.GTUBE.name)}"
        recipients = [recipient_at(each.recipient, settings, each.original_recipient) for each in outcomes]
        facts = rule_facts.of_entry(self._config, replace(entry, outcomes=outcomes))
        yield from self._overruling_rules(*facts, recipients, spam)

    def _overruling_rules(
        self, sender: Sender, traits: Traits, recipients: list[Recipient], spam: bool
    ) -> Iterator[str]:
        for rule, _, _ in self._book.find(sender, recipients, self._config.allow_senders, traits):
            if rule is None or rule.allows != spam:
                continue
            if rule.name == ALLOW_SENDERS:
                yield f"while {rule.sender} is in `{ALLOW_SENDERS}`"
            elif made := self._by_name.get(rule.name):
                yield f"while rule {made.id} stands ({self._in_words(made)}): a rule overrules what is taught"

    def _in_words(self, rule: StoredRule) -> str:
        if access.owns_rule(self._viewer, rule):
            return in_words(rule)
        return f"{'an allow' if rule.kind == 'allow' else 'a block'} rule that is not yours to change"

    def _of_action(self, rule: StoredRule) -> str | None:
        if rule.action == "junk":
            return None
        if recipient_at(rule.user or "", self._config.users).is_always_reachable:
            return "postmaster@ and abuse@ get all their mail, so this rule will file it as spam instead."
        causes = self._obstacles
        if rule.action not in causes:
            return None
        if "hold" not in causes:
            return f"{causes['reject']} This rule will hold the mail instead."
        tried = ["reject", "hold"] if rule.action == "reject" else ["hold"]
        return f"{' '.join(causes[each] for each in tried)} This rule will file the mail as spam instead."

    def _of_client(self, rule: StoredRule) -> str | None:
        if not rule.client:
            return None
        network = ipaddress.ip_network(rule.client)
        if network.prefixlen < _WIDE_PREFIX[network.version] and network.is_global:
            return f"{rule.client} is a large part of the internet, and this rule {rule.kind}s all of it."
        if not self._viewer.is_operator:
            return None
        for setting, consequence in (
            ("trusted_relays", "rules go by the client that such a relay got the mail from"),
            ("own_networks", "no rule applies to the site's outgoing mail"),
        ):
            ours = (ipaddress.ip_network(each, strict=False) for each in getattr(self._config, setting))
            if any(network.overlaps(each) for each in ours):
                return f"{rule.client} has addresses of `{setting}`, and {consequence}."
        return None

    def _of_sign(self, rule: StoredRule) -> str | None:
        config, (_, _, zone) = self._config, rule.sign.partition(":")
        if rule.sign == signs.VIRUS and config.clamav is None:
            return "This rule cannot apply yet: set `clamav` in the configuration."
        lists = config.dns.lists if config.dns else ()
        if zone and zone not in [without_list_keys(each.zone) for each in lists]:
            return f"This rule cannot apply yet: {zone} is not among `dns.lists` in the configuration."
        if rule.sign in _SENDER_CHECKS and config.dns is None and config.authserv_id is None:
            return "This rule cannot apply yet: set `dns` in the configuration, so that senders are checked."
        return None

    def _of_recipients(self, rule: StoredRule) -> str | None:
        user, domain = rule.user, rule.domain
        if user and "@" not in user and domains.is_public(user) and user not in self._known_users:
            return f"This rule is for one account that is called {user}, not for the domain of that name."
        if user and (owner := canonical(user, self._config.users)) != user:
            owner = owner if self._viewer.owns(owner) else "somebody else"
            return f"This rule cannot apply: `users` in the configuration now takes {user} for {owner}."
        if not self._viewer.is_operator:  # their domains are right, and they cannot run commands
            is_unknown = user and user not in self._known_users
            return f"No recent mail was for {user}. Check the spelling." if is_unknown else None
        domain = domain_of(user) if user and "@" in user else domain
        if domain and self._known_domains and domain not in self._known_domains:
            return (
                f"No mail for {domain} has been seen here, so this rule may never apply. Check the spelling."
            )
        if user and self._known_users and user not in self._known_users:
            return (
                f"The journal has no mail for {user}, so this rule may never apply. Check the spelling, "
                "and that `spamd log` shows their mail under this name."
            )
        return None

    def _of_sender(self, rule: StoredRule) -> str | None:
        if not policy_rule(rule).conditions.is_sender_alone:
            return None  # its other conditions narrow it
        domain, is_address = domain_of(rule.sender), "@" in rule.sender
        if "." not in domain and not could_exist(f"name.{domain}"):
            return f"There is no top-level domain .{domain} on the internet. Check the spelling."
        if ("." not in domain or domains.is_public_suffix(domain)) and not is_address:
            return f"Anybody can register a name under {domain}, and this rule {rule.kind}s them all."
        if not could_exist(domain):
            return f"{domain} cannot exist on the internet. Check the spelling."
        if domains.is_free_mail(domain) and not is_address:
            return f"Anybody can get an address at {domain}, and this rule {rule.kind}s them all."
        if not addressees.is_site_domain(domain, [rule.user or f"@{rule.domain or ''}"], self._own_domains):
            return None
        if rule.kind == "allow" and is_address:
            return None  # such as a printer, or a shop's service
        if rule.kind == "block" and (self._config.full or self._config.outgoing):
            return f"{domain} is this site's own domain, so this rule also blocks mail between your users."
        return (
            f"{domain} is this site's own domain. No rule applies to your users' own mail, so this one "
            f"{rule.kind}s only outside mail in their name: services that send for you"
            f"{'' if rule.needs_proof else ', and forgeries'}."
        )

    def _of_proof(self, rule: StoredRule) -> str | None:
        if rule.kind == "block" or rule.client:
            return None
        if not rule.needs_proof:
            written = conditions_of(rule)
            return f"Risk: anybody can forge {written} as a sender, and such mail will pass unfiltered."
        if self._config.dns is None and self._config.authserv_id is None:
            return (
                "This rule cannot apply yet, because nothing authenticates senders here: "
                "set `dns` or `authserv_id` in the configuration."
            )
        book = rule_book([rule._replace(user=None, domain=None)])
        since = None if "@" in rule.sender else self._start_of_recent
        search = Search(sender=rule.sender, since=since, owners=self._viewer.owners)
        causes = []
        for entry in self._store.journal.search(search, _LATEST_TRIED).entries:
            sender, _ = rule_facts.of_entry(self._config, entry)
            if sender.is_unread:
                continue
            [match] = book.find(sender, [ANYBODY], ())
            if match.applied:
                return None
            causes += [cause for _, cause in match.unapplied]
        return f"This rule would not apply to the sender's latest mail: {causes[0]}." if causes else None

    def _of_rank(self, rule: StoredRule) -> str | None:
        first = [f"rule {other.id} ({self._in_words(other)})" for other in self._outranking(rule)]
        if rule.kind == "block" and not (rule.user or rule.domain or policy_rule(rule).is_hard):
            narrower = (name for name in self._config.allow_senders if rule.sender in domains_of(name))
            first += [f"{name} in `{ALLOW_SENDERS}`" for name in narrower if name != rule.sender]
        if not first:
            return None
        more = f"; and {len(first) - _MOST_NAMED} more" if len(first) > _MOST_NAMED else ""
        return f"Where both match, it gives way to {'; '.join(first[:_MOST_NAMED])}{more}."

    def _outranking(self, rule: StoredRule) -> list[StoredRule]:
        """Return the opposite rules on a related sender that come first for some of the same mail."""
        if not rule.sender:
            return []
        opposite: Kind = "block" if rule.kind == "allow" else "allow"
        related = self._by_sender[opposite].related_to(rule.sender)
        return sorted(other for other in related if other.key != rule.key and _comes_first(other, rule))

    @cached_property
    def _by_name(self) -> dict[str, StoredRule]:
        return {policy_rule(rule).name: rule for rule in self._store.rules.all()}

    @cached_property
    def _book(self) -> RuleBook:
        return rule_book(self._by_name.values())

    @cached_property
    def _obstacles(self) -> dict[str, str]:
        return obstacles(self._store, self._config)

    @cached_property
    def _known_users(self) -> set[str]:
        """The names that a rule's user can match. Empty if the journal is."""
        users, aliases = self._journal_recipients
        addresses = {name for name in users if "@" not in name or domain_of(name) in self._known_domains}
        return {name for each in addresses | aliases for name in recipient_at(each, self._config.users).users}

    @cached_property
    def _known_domains(self) -> set[str]:
        """The domains that mail has come for, or that the configuration names. Empty if no mail has come."""
        config, seen = self._config, self._seen_domains
        aliases = [*config.users.aliases, *config.users.aliases.values(), *self._journal_recipients[1]]
        named = [*config.domains, *(name for name in aliases if "@" in name)]
        return set(map(domain_of, [*seen, *named])) if seen else set()

    @cached_property
    def _own_domains(self) -> frozenset[str]:
        if not self._viewer.is_operator:
            return frozenset(map(domains.registrable, self._viewer.domains))
        return addressees.site_domains(self._config).union(map(domains.registrable, self._seen_domains))

    @cached_property
    def _seen_domains(self) -> set[str]:
        """The recipients' domains in the daily counts, which leave out the site's outgoing mail."""
        return {count.domain for count in self._store.stats.verdicts()} - {""}

    @cached_property
    def _journal_recipients(self) -> tuple[set[str], set[str]]:
        return self._store.journal.recipients()

    @cached_property
    def _start_of_recent(self) -> float:
        return self._store.journal.start_of_latest(_DOMAIN_DEPTH)


def _outlooks(causes: Iterable[str], spam: bool) -> list[str]:
    outlook = f"Such mail will still be {'delivered as good' if spam else 'filed as spam'}"
    return [f"{outlook} {cause}." for cause in dict.fromkeys(causes)]


def _is_within(rule: StoredRule, other: StoredRule) -> bool:
    """Return whether the other rule is for all of this one's recipients."""
    if other.user:
        return rule.user == other.user
    return other.domain in (None, rule.domain or domain_of(rule.user or ""))


def _comes_first(rule: StoredRule, other: StoredRule) -> bool:
    """Return whether a rule prevails over an opposite one on a related sender, for some recipient."""
    is_within, is_around = _is_within(rule, other), _is_within(other, rule)
    if not (is_within or is_around):
        return False
    ours, theirs = policy_rule(rule), policy_rule(other)
    allow, block = (ours, theirs) if ours.allows else (theirs, ours)
    if not allow.may_overrule(block):
        return ours is block
    if is_within != is_around:
        return is_within
    if rule.sender != other.sender:
        return len(rule.sender) > len(other.sender)
    return narrowness(ours.conditions) < narrowness(theirs.conditions)
