"""Finds the rule that applies to a message for one recipient, and why others that match do not.

An allow rule overrules the block rules that are wider than it, as far as `Rule.may_overrule` lets it.
Of the block rules that stand, the severest applies. If none stands, the narrowest allow rule does.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from spamd.config import users
from spamd.config.settings import Users
from spamd.evidence.signs import GROUPS, VIRUS
from spamd.networks import ascii_domain, spellings_of_address
from spamd.policy.conditions import ConditionIndex, Conditions, Traits
from spamd.policy.strictness import Strictness

# People must be able to complain about the filter itself (RFC 5321, 4.5.1, and RFC 2142).
_ALWAYS_REACHABLE = ("postmaster", "abuse")

ALLOW_SENDERS = "allow_senders"

_SEVERITY = {"junk": 0, "hold": 1, "reject": 2}
# By the role of an allow rule's maker: the scopes of the block rules that they could not have removed.
_OUT_OF_REACH = {"domain admin": ("site",), "user": ("site", "domain")}
# A sender that is trusted may still be infected, so no allow rule excuses these.
_PAYLOAD_SIGNS = frozenset({VIRUS, *(sign.name for sign in GROUPS["Attachments"])})

_MOST_LABELS = 20  # of a sender's domain
_MOST_PLUS_PARTS = 5  # of a sender's address
_MOST_UNAPPLIED = 5  # rules that are named for one recipient

# Why a rule that matched did not apply.
_UNPROVEN = "nothing proves that the mail is from that sender (SPF, DKIM or DMARC)"
_SEVERAL_AUTHORS = "the mail does not have exactly one From address"
_RETURN_ADDRESS = "that is only the return address, and allowing goes by the From address"
_UNREAD = "the mail could not be read, so its From address is unknown"
_NOT_THE_MAKERS = "its maker has no say over this mailbox"
_NO_RECIPIENT = "it is for certain recipients, and none was named"


class Sender(NamedTuple):
    authors: tuple[str, ...] = ()  # the From addresses, in lower case; honest mail has one
    is_proven: bool = False  # there is one author, and its domain vouches for the message
    envelope_sender: str = ""  # MAIL FROM
    is_unread: bool = False  # the message could not be read, so its authors are unknown


class Recipient(NamedTuple):
    users: tuple[str, ...] = ()  # what its account may be called, the likeliest first
    domains: tuple[str, ...] = ()  # the one that it was written to, then the one an alias leads to
    is_always_reachable: bool = False
    original: "Recipient | None" = None  # the address that the mail was sent to. Only rules go by it


ANYBODY = Recipient()


def recipient_at(address: str, settings: Users, original: str | None = None) -> Recipient:
    if original:
        return recipient_at(address, settings)._replace(original=recipient_at(original, settings))
    if not address:
        return ANYBODY
    names = tuple(dict.fromkeys(users.candidates(address, settings)))
    written = users.as_written(address, settings)
    domains = [name.rpartition("@")[2] for name in (written, *names) if "@" in name]
    return Recipient(names, tuple(dict.fromkeys(domains)), _local_part(written) in _ALWAYS_REACHABLE)


def _local_part(address: str) -> str:
    """Return it without the source route and quotes of, say, @relay.example:"ann"@example.org."""
    mailbox = address.partition(":")[2] if address.startswith("@") else address
    return mailbox.partition("@")[0].strip('"')


_Scope = tuple[str | None, str | None]  # a rule's user and domain
_SITE: _Scope = (None, None)


class Rule(NamedTuple):
    name: str  # the reason that a verdict is given
    allows: bool  # or else it blocks
    sender: str = ""  # this, and `client` to `sign`, are as in Conditions
    user: str | None = None  # with neither this nor a domain, it is for the whole site
    domain: str | None = None
    needs_proof: bool = False
    client: str = ""
    subject: str = ""
    attachment: str = ""
    sign: str = ""
    action: Literal["junk", "hold", "reject"] = "junk"  # of a block rule
    role: str = "operator"  # its maker's

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.sender, self.client, self.subject, self.attachment, self.sign)

    @property
    def scope(self) -> Literal["user", "domain", "site"]:
        return "user" if self.user else "domain" if self.domain else "site"

    @property
    def is_hard(self) -> bool:
        """Whether it holds or refuses mail for a sign, an attachment or a client."""
        return self.action != "junk" and bool(self.sign or self.attachment or self.client)

    def may_overrule(self, block: "Rule") -> bool:
        """Return whether this allow rule makes an exception to a wider block rule."""
        if block.scope in _OUT_OF_REACH.get(self.role, ()):
            return False
        if not block.is_hard:
            return True
        is_on_payload = bool(block.attachment) or block.sign in _PAYLOAD_SIGNS
        return not is_on_payload and (self.user, self.domain) == (block.user, block.domain)


class RuleMatch(NamedTuple):
    """The rules that match a message for one recipient."""

    applied: Rule | None = None
    unapplied: tuple[tuple[Rule, str], ...] = ()  # each with the cause
    # Of the standing rules that hold or refuse, the widest. Its scope says who may release the message.
    holding: Rule | None = None


_NO_MATCH = RuleMatch()
_NO_TRAITS = Traits()


class _Name(NamedTuple):
    """What one of the sender's names stands for."""

    rank: int  # the narrowest name has the lowest
    is_author: bool  # or else it names only the return address
    is_base: bool = False  # it is an address without its plus part, which only a block rule covers


class _Met(NamedTuple):
    """Conditions that the message meets, and the rules that have them."""

    conditions: Conditions
    rules: dict[_Scope, Rule]
    name: _Name


class RuleBook:
    def __init__(self, rules: Iterable[Rule] = (), strictness: Mapping[str, Strictness] = {}) -> None:
        """A later rule replaces an earlier one with the same scope and conditions.

        What users have decided holds however the mail spells their domain, in ASCII or in Unicode.
        """
        self._strictness = {
            spelling: chosen for user, chosen in strictness.items() for spelling in spellings_of_address(user)
        }
        self._rules: dict[Conditions, dict[_Scope, Rule]] = defaultdict(dict)
        self.may_hold = False  # some rule holds mail, or would where it cannot refuse
        for rule in rules:
            by_scope = self._rules[rule.conditions]
            by_scope[rule.user, rule.domain] = rule
            if rule.user and rule.role == "user":
                for spelling in spellings_of_address(rule.user)[1:]:
                    by_scope[spelling, None] = rule._replace(user=spelling)
            self.may_hold |= rule.action != "junk"
        self.names_clients = any(conditions.client for conditions in self._rules)
        self._index = ConditionIndex(self._rules)

    def strictness_of(self, recipient: Recipient) -> Strictness:
        """Return the setting of the recipient's mailbox. An alias that led there has none."""
        chosen = (self._strictness[user] for user in recipient.users if user in self._strictness)
        return next(chosen, Strictness.NORMAL)

    def find(
        self,
        sender: Sender,
        recipients: Iterable[Recipient],
        allow_senders: tuple[str, ...],
        traits: Traits = _NO_TRAITS,
    ) -> list[RuleMatch]:
        """Return each recipient's rules.

        A message may name a thousand authors and a thousand recipients, and other mail waits meanwhile.
        So the conditions are tested once, and only those that are met are looked at for each recipient.
        """
        met = self._met(sender, allow_senders, traits) if self._rules or allow_senders else []
        return [
            _match(sender, met, recipient, traits.signs[at] if traits.signs else ()) if met else _NO_MATCH
            for at, recipient in enumerate(recipients)
        ]

    def _met(self, sender: Sender, allow_senders: tuple[str, ...], traits: Traits) -> list[_Met]:
        """Return the conditions that are met, narrowest first."""
        names = _names_of(sender)
        anybody = _Name(len(names), is_author=True)
        met = [
            _Met(conditions, self._rules[conditions], names.get(conditions.sender, anybody))
            for conditions in self._index.met_by(names, traits)
        ]
        for rule in _listed(sender, allow_senders):
            if rule.sender in names:
                met.append(_Met(rule.conditions, {_SITE: rule}, names[rule.sender]))
        return sorted(met, key=lambda each: (each.name.rank, *narrowness(each.conditions), each.conditions))


def narrowness(conditions: Conditions) -> tuple[int, int]:
    """Return a key that sorts conditions on one sender, narrowest first."""
    return -conditions.prefix_length, -sum(map(bool, conditions))


def _match(sender: Sender, met: list[_Met], recipient: Recipient, signs: Collection[str]) -> RuleMatch:
    met = [each for each in met if not each.conditions.sign or each.conditions.sign in signs]
    matching = [
        (rule, _NOT_THE_MAKERS if _is_beyond_maker(rule, recipient) else _obstacle(rule, sender, name))
        for rule, name in _narrowest_first(met, recipient)
    ]
    allows, standing = _weigh(matching)
    severest = max(standing, key=lambda rule: _SEVERITY[rule.action], default=None)
    applied = severest or (allows[0] if allows else None)
    holding = next((rule for rule in reversed(standing) if rule.action != "junk"), None)

    others = ((rule, obstacle) for rule, obstacle in matching if rule is not applied)
    unapplied = [
        (rule, obstacle or (f"{applied.name} comes first" if applied else _UNREAD))
        for rule, obstacle in islice(others, _MOST_UNAPPLIED)
    ]
    if recipient == ANYBODY:
        scoped = (rule for each in met for rule in _rules_on(each) if rule.scope != "site")
        unapplied += [(rule, _NO_RECIPIENT) for rule in islice(scoped, _MOST_UNAPPLIED)]
    return RuleMatch(applied, tuple(unapplied[:_MOST_UNAPPLIED]), holding)


def _weigh(matching: Sequence[tuple[Rule, str | None]]) -> tuple[list[Rule], list[Rule]]:
    """Return the allow rules that count and the block rules that stand, each narrowest first.

    Unread mail gets the benefit of the doubt: an allow rule on its return address overrules as usual.
    """
    allows, standing = [], []
    overruling: dict[tuple[_Scope, str], Rule] = {}
    for rule, obstacle in matching:
        if not rule.allows:
            if not any(allow.may_overrule(rule) for allow in overruling.values()):
                standing.append(rule)
            continue
        if obstacle is None:
            allows.append(rule)
        if obstacle in (None, _UNREAD):
            overruling.setdefault(((rule.user, rule.domain), rule.role), rule)
    return allows, standing


def _narrowest_first(met: list[_Met], recipient: Recipient) -> Iterator[tuple[Rule, _Name]]:
    """Yield a user's rules before a domain's or the site's, and within those in the order of `met`."""
    for scope in _scopes_of(recipient):
        for each in met:
            if (rule := each.rules.get(scope)) and _covers(rule, each.name):
                yield rule, each.name


def _rules_on(met: _Met) -> Iterator[Rule]:
    return (rule for rule in met.rules.values() if _covers(rule, met.name))


def _covers(rule: Rule, name: _Name) -> bool:
    return not (rule.allows and name.is_base)


def _is_beyond_maker(rule: Rule, recipient: Recipient) -> bool:
    """Return whether somebody's allow rule reaches another's mailbox, by way of the original recipient.

    A sender can name any original recipient, so whoever has a login could allow their own mail to everybody.
    """
    if not rule.allows or rule.role == "operator":
        return False
    if rule.role == "user":
        return rule.user not in recipient.users
    domain = rule.domain or (rule.user or "").rpartition("@")[2]
    return ascii_domain(domain) not in map(ascii_domain, recipient.domains)


def _obstacle(rule: Rule, sender: Sender, name: _Name) -> str | None:
    """Return why a matching rule cannot count. The return address never allows: no reader sees it."""
    if not rule.allows or not rule.sender:
        return None
    if sender.is_unread:
        return _UNREAD
    if not name.is_author:
        return _RETURN_ADDRESS
    if len(sender.authors) != 1:
        return _SEVERAL_AUTHORS
    return _UNPROVEN if rule.needs_proof and not sender.is_proven else None


def _listed(sender: Sender, allow_senders: tuple[str, ...]) -> list[Rule]:
    """Return a rule if allow_senders has the author, and if it has its domain. Subdomains do not count."""
    authors = [sender.envelope_sender.lower()] if sender.is_unread else sender.authors[:1]
    written = [name for author in authors for name in (author, author.rpartition("@")[2])]
    names = dict.fromkeys(_spelled(name) for name in written if name in allow_senders)
    return [Rule(ALLOW_SENDERS, allows=True, sender=name, needs_proof=True) for name in names]


def _scopes_of(recipient: Recipient) -> Iterable[_Scope]:
    """Return the scopes, narrowest first. A mailbox comes before an alias that leads there."""
    addressees = [recipient, recipient.original or ANYBODY]
    of_users: list[_Scope] = [(user, None) for each in addressees for user in each.users]
    of_domains: list[_Scope] = [(None, ascii_domain(name)) for each in addressees for name in each.domains]
    return dict.fromkeys([*of_users, *of_domains, _SITE])


def _names_of(sender: Sender) -> dict[str, _Name]:
    """Return all that a rule might call the sender."""
    addresses = [(_spelled(author), True) for author in sender.authors]
    addresses.append((_spelled(sender.envelope_sender), False))
    addresses = [(address, is_author) for address, is_author in addresses if "@" in address]
    names: dict[str, _Name] = {}
    for address, is_author in addresses:
        names.setdefault(address, _Name(len(names), is_author))
    for address, is_author in addresses:
        for base in _without_plus_parts(address):
            names.setdefault(base, _Name(len(names), is_author, is_base=True))
    for address, is_author in addresses:
        for domain in domains_of(address):
            names.setdefault(domain, _Name(len(names), is_author))
    return names


def _without_plus_parts(address: str) -> list[str]:
    """Return ann+a@example.org and ann@example.org for ann+a+b@example.org."""
    local, _, domain = address.rpartition("@")
    parts = local.split("+", _MOST_PLUS_PARTS)
    return [f"{'+'.join(parts[:count])}@{domain}" for count in range(len(parts) - 1, 0, -1)]


def domains_of(name: str) -> list[str]:
    """Return the domains that cover an address or a domain, narrowest first."""
    labels = name.rpartition("@")[2].split(".")[-_MOST_LABELS:]
    return [".".join(labels[start:]) for start in range(len(labels))]


def _spelled(name: str) -> str:
    """Spell an address or a domain as rules are stored."""
    local, at, domain = name.lower().rpartition("@")
    return local + at + ascii_domain(domain.removesuffix("."))
