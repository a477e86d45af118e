"""Tries a rule on the journal before it is made, with the matcher that live mail gets. It changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from spamd.admin import access, journal, lessons, rules
from spamd.admin.access import OPERATOR, Viewer
from spamd.config import Config
from spamd.model_state import policy_rule
from spamd.pipeline import rule_facts
from spamd.policy.rules import RuleBook, recipient_at
from spamd.policy.verdict import UNJUDGED
from spamd.store.journal import Entry
from spamd.store.ledger import Label
from spamd.store.rules import StoredRule
from spamd.store.store import Store
from spamd.text import pluralize

QUICK_DEPTH, DEPTH = 5000, 100_000  # of the latest messages that are tried: for a page, and for a command

_PAGE = 500
_MOST_LISTED = 50


@dataclass
class Preview:
    """Each count is of messages, not of recipients."""

    tried: int = 0
    is_whole_journal: bool = True
    matched: int = 0
    known_good: int = 0  # of those matched: taught as good mail
    known_spam: int = 0
    judged_good: int = 0  # of the rest: not judged spam at the time, for some recipient
    overruled: int = 0  # of those matched: another rule comes first, for all its recipients
    listed: list[tuple[Entry, Label | None]] = field(default_factory=list)  # the likeliest mistakes first

    def in_words(self) -> str:
        if not self.tried:
            return "The journal has no mail to try it on."
        messages = pluralize(self.tried, "message")
        among = f"the journal's {messages}" if self.is_whole_journal else f"the latest {messages}"
        if not self.matched:
            return f"It would have matched none of {among}."
        untaught = self.matched - self.known_good - self.known_spam
        words = (
            f"It would have matched {self.matched:,} of {among}: {self.known_good:,} known to be good, "
            f"{self.known_spam:,} known to be spam, and {untaught:,} that nobody has marked"
        )
        words += f", of which the filter let {self.judged_good:,} through." if untaught else "."
        return words + (f" Another rule comes first for {self.overruled:,}." if self.overruled else "")

    def as_json(self) -> dict[str, Any]:
        listed = [
            journal.entry_as_json(entry) | {"known_as": known_as(label)} for entry, label in self.listed
        ]
        return {name: value for name, value in vars(self).items() if name != "listed"} | {"messages": listed}


def known_as(label: Label | None) -> str | None:
    return None if label is None else "spam" if label.spam else "ham"


def preview(
    store: Store, config: Config, draft: StoredRule, depth: int, viewer: Viewer = OPERATOR
) -> Preview:
    """Try the rule on the viewer's latest `depth` entries."""
    rule, found = policy_rule(rules.as_made_by(viewer, draft)), Preview()
    alone, with_others = RuleBook([rule]), RuleBook([*map(policy_rule, store.rules.all()), rule])
    recipient_of = cache(partial(recipient_at, settings=config.users))
    for entries in _pages(store, depth, found, viewer, allows=rule.allows):
        matched = []
        for entry in entries:
            sender, traits = rule_facts.of_entry(config, entry)
            recipients = [
                recipient_of(each.recipient, original=each.original_recipient) for each in entry.outcomes
            ]
            if any(match.applied for match in alone.find(sender, recipients, (), traits)):
                matched.append(entry)
                matches = with_others.find(sender, recipients, config.allow_senders, traits)
                found.overruled += all(match.applied != rule for match in matches)
        labels, parts = lessons.labels(store, matched, viewer), access.parts_of(viewer, matched)
        _count(found, [(entry, labels.get(entry.id)) for entry in parts], allows=rule.allows)
    return found


def _pages(
    store: Store, depth: int, found: Preview, viewer: Viewer, *, allows: bool
) -> Iterator[list[Entry]]:
    """Yield the entries that such a rule can apply to, newest first, and count them as tried."""
    search, before = journal.quick_search(store, viewer), None
    for start in range(0, depth, _PAGE):
        entries, before = store.journal.search(search, min(_PAGE, depth - start), before)
        # Of the site's own mail, only that between its users is read whole, and only a block counts for it.
        eligible = [entry for entry in entries if _is_inbound(entry) or (entry.packed and not allows)]
        found.tried += len(eligible)
        yield eligible
        if before is None:
            return
    found.is_whole_journal = False


def _is_inbound(entry: Entry) -> bool:
    return any(outcome.verdict != UNJUDGED.label for outcome in entry.outcomes)


def _count(found: Preview, matched: list[tuple[Entry, Label | None]], *, allows: bool) -> None:
    for entry, label in matched:
        found.matched += 1
        found.known_good += bool(label and not label.spam)
        found.known_spam += bool(label and label.spam)
        found.judged_good += label is None and _was_let_through(entry)

    def rank(item: tuple[Entry, Label | None]) -> int:
        """Put first what is known to be the opposite of what the rule takes it for, then what seems so."""
        entry, label = item
        if label:
            return 0 if label.spam == allows else 3
        return 1 if _was_let_through(entry) != allows else 2

    found.listed = sorted([*found.listed, *matched], key=rank)[:_MOST_LISTED]


def _was_let_through(entry: Entry) -> bool:
    return any(outcome.verdict != "spam" for outcome in entry.outcomes)
