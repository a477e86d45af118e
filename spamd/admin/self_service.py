"""What a user sees of their own mail: why a message was held or junked.

The words are for somebody who has never heard of a probability. They say nothing of other recipients.
"""

from contextlib import suppress

from spamd.errors import StoreError
from spamd.evidence import signs
from spamd.explanation.reasons import ForRecipient, SharesForSigns, decode_reasons
from spamd.model.scoring import SIGN
from spamd.policy import overrides
from spamd.store.journal import Entry, RecipientOutcome

_WORTH_NAMING = 1.0  # a sign's log-odds

_LIKE_SPAM = "It reads like other spam that has arrived here."
_SUSPECT = "The way that it was written and sent is typical of spam."
_TAUGHT = "It reads like mail that you have moved to Junk."
_UNKNOWN = "It was taken for spam."
_BY_OVERRIDE = {
    overrides.VIRUS.name: "It carries a virus.",
    overrides.GTUBE.name: "It is a test message for spam filters.",
    overrides.PIN: "It is nearly the same as a message that was marked as spam.",
    overrides.DISLIKE.name: "You keep moving this sender's mail to Junk.",
}
_BY_RULE = "Your mail administrator has blocked mail like this."
_BY_PERSONAL_RULE = "One of your rules blocks it."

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


def why(entry: Entry, outcome: RecipientOutcome) -> str:
    """Return one sentence on why this recipient's copy was held or junked. It quotes nothing of the mail."""
    encoded, start = entry.reasons_for(outcome)
    if encoded:
        with suppress(StoreError):  # damaged reasons must not keep the other messages off the page
            reasons = decode_reasons(encoded)
            # The outcome's own reason may be that of another recipient, whose copy this one shared.
            own = reasons.recipients[outcome.position - start]
            if own.reason:
                return _BY_OVERRIDE.get(own.reason) or _by_rule(entry, outcome)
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
