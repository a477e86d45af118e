"""Every sign: a named yes/no fact about a message, with one plain sentence and a prior.

A prior is the weight, in log-odds, that a sign has before the site has taught its own. Priors are set
by judgement: about 1 for what much good mail also does, 2 for what little does, 3 and more for what
has hardly any honest use. A name that is not declared here weighs nothing, so a store that a later
version wrote still opens.
"""

from collections.abc import Iterable
from typing import NamedTuple

# The log-odds of a message without signs when nothing is learned. With the default thresholds, priors
# that add up to 3 make it unsure, and 5.2 spam.
BASELINE = -3.0

LISTED = "listed:"  # followed by the zone of a DNS list
_ANY_LIST = LISTED + "ZONE"


class Sign(NamedTuple):
    name: str
    prior: float
    sentence: str


GROUPS: dict[str, tuple[Sign, ...]] = {
    "Sender checks": (
        Sign("spf-pass", 0.0, "It came from a server that its return address's domain allows (SPF)."),
        Sign("spf-fail", 0.8, "It came from a server that its return address's domain forbids (SPF)."),
        Sign("spf-softfail", 0.5, "It came from a server that its return address's domain doubts (SPF)."),
        Sign("spf-neutral", 0.0, "Its return address's domain takes no side on the sending server (SPF)."),
        Sign("spf-none", 0.0, "Its return address's domain does not say who may send for it (SPF)."),
        Sign("spf-permerror", 0.2, "Its return address's domain has a broken SPF record."),
        Sign("spf-temperror", 0.0, "SPF could not be checked at the time."),
        Sign("dkim-pass", 0.0, "It has a valid DKIM signature."),
        Sign("dkim-fail", 0.4, "Its DKIM signature does not match it."),
        Sign("dkim-neutral", 0.0, "Its DKIM signature could not be read."),
        Sign("dkim-policy", 0.0, "Its DKIM signature is of a kind that is not accepted."),
        Sign("dkim-none", 0.0, "It has no DKIM signature."),
        Sign("dkim-permerror", 0.2, "Its DKIM signature is malformed or has no key."),
        Sign("dkim-temperror", 0.0, "DKIM could not be checked at the time."),
        Sign("dmarc-pass", -0.5, "The author's domain vouches for it (DMARC)."),
        Sign("dmarc-fail", 1.5, "The author's domain does not vouch for it (DMARC)."),
        Sign("dmarc-none", 0.0, "The author's domain has no DMARC policy."),
        Sign("dmarc-permerror", 0.0, "The author's domain has a broken DMARC record."),
        Sign("dmarc-temperror", 0.0, "DMARC could not be checked at the time."),
        Sign("dmarc-enforced", 1.0, "The author's domain asks that mail it does not vouch for be kept out."),
        Sign("author-signed", -0.5, "It has a valid signature of the author's own domain."),
        Sign("arc-pass", -2.5, "A forwarder that this site trusts vouches for it (ARC)."),
        Sign("rdns-pass", 0.0, "The sending server has a name that leads back to it."),
        Sign("rdns-fail", 0.7, "The sending server's name does not lead back to it."),
        Sign("rdns-none", 1.0, "The sending server has no name."),
        Sign("rdns-temperror", 0.0, "The sending server's name could not be checked at the time."),
        Sign(_ANY_LIST, 3.0, "Its server, its sender or one of its links is on the DNS list ZONE."),
    ),
    "Correspondents": (
        Sign("known-correspondent", -4.0, "It is proven to come from somebody the recipient has written to."),
        Sign("reply-to-our-mail", -4.0, "It answers a message that the recipient sent."),
        Sign(
            "name-of-colleague-or-correspondent",
            3.0,
            "A stranger sent it under the name of a colleague or correspondent.",
        ),
        Sign("bounce-for-unsent-mail", 3.0, "It reports on a message that this site never sent."),
    ),
}

SIGNS: dict[str, Sign] = {sign.name: sign for group in GROUPS.values() for sign in group}


def prior(name: str) -> float:
    sign = _declared(name)
    return sign.prior if sign else 0.0


def sentence(name: str) -> str:
    sign = _declared(name)
    if sign is None:
        return f"It has the sign {name}."
    return sign.sentence.replace("ZONE", name.removeprefix(LISTED))


def day_one_log_odds(names: Iterable[str]) -> float:
    return BASELINE + sum(map(prior, names))


def _declared(name: str) -> Sign | None:
    return SIGNS.get(_ANY_LIST if name.startswith(LISTED) else name)
