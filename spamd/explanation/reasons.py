"""What weighed on a message when it was judged, small and cheap enough to store for every message.

It holds tokens' keys, not words: explain.py finds the words in the extract, when somebody asks.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd.errors import StoreError
from spamd.evidence import signs
from spamd.evidence.fields import Field
from spamd.evidence.tokens import HASH_BITS
from spamd.model.scoring import PRIOR, SIGN, Assessment, Breakdown
from spamd.networks import without_list_keys
from spamd.policy.decision import Decision
from spamd.policy.rules import Rule

CLUES = 15

TOKEN = np.dtype([("key", "<u4"), ("share", "<f4"), ("ham", "<u4"), ("spam", "<u4")])

# The summary quotes words, so this many pairs and words are also kept for each of ham and spam. That is
# more than it quotes, since some will turn out to be stop words.
_SPARE_PAIRS, _SPARE_WORDS = 2, 12
_FIELD_ENDS = np.array([Field.WORDS, Field.ROUTE, Field.SUBJECT_GRAMS], np.uint32) << HASH_BITS


class SharesForSigns(NamedTuple):
    """The shares under one set of signs. Recipients' signs can differ, as their correspondents do."""

    signs: tuple[str, ...]
    shares: dict[str, float]  # they add up to the shared model's log-odds


class UnappliedRule(NamedTuple):
    """A rule that matched the message and did not decide."""

    rule: str  # its name
    sender: str  # with its other conditions, if it has any
    cause: str


class AppliedRule(NamedTuple):
    """What a rule said when it applied. It may be gone by the time that somebody asks."""

    rule: str  # its name
    action: str  # allow, junk, hold or reject
    conditions: str


class VirusScan(NamedTuple):
    """What came of sending a message to clamd. With neither field, it was found clean."""

    signature: str | None = None  # ClamAV's name for what it found
    failure: str | None = None  # why the message was not scanned, or not all of it


class ForRecipient(NamedTuple):
    weighing: int  # an index into Reasons.weighings
    label: str = ""
    probability: float | None = None
    score: float = 0.0
    log_odds: float | None = None
    reason: str | None = None
    personal_share: float = 0.0
    unapplied_rules: tuple[UnappliedRule, ...] = ()
    applied_rule: AppliedRule | None = None  # unless it only allows or junks a sender
    strictness: str | None = None  # the recipient's setting, if it changed the label


class Reasons(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the journal stores to explain a message. Add fields only at the end, with a default."""

    trained: bool
    weighings: list[SharesForSigns]
    tokens: bytes  # an array of TOKEN
    recipients: list[ForRecipient]  # in the envelope's order
    unproven_own_domain: str | None = None  # the site's, if From has it and the checks did not prove it
    listings: dict[str, str] = {}  # what a DNS list has listed, by the name of its sign
    virus_scan: VirusScan | None = None  # None without `clamav`


_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(Reasons)


def encode_reasons(reasons: Reasons, decisions: Sequence[Decision], listings: Mapping[str, str]) -> bytes:
    """Add what the sandbox did not know: each recipient's decision, and what the DNS lists have listed."""
    recipients = [_decided(*pair) for pair in zip(reasons.recipients, decisions, strict=True)]
    return _ENCODER.encode(msgspec.structs.replace(reasons, recipients=recipients, listings=dict(listings)))


def _decided(own: ForRecipient, decision: Decision) -> ForRecipient:
    verdict = decision.verdict
    unapplied = [
        UnappliedRule(rule.name, rule.conditions.in_words(), cause)
        for rule, cause in decision.unapplied_rules
    ]
    return ForRecipient(
        own.weighing,
        verdict.label,
        verdict.probability,
        verdict.score,
        verdict.log_odds,
        verdict.reason,
        own.personal_share,
        tuple(unapplied),
        _applied(decision.rule),
        decision.strictness,
    )


def _applied(rule: Rule | None) -> AppliedRule | None:
    if rule is None or (rule.conditions.is_sender_alone and rule.action == "junk"):
        return None
    return AppliedRule(rule.name, "allow" if rule.allows else rule.action, rule.conditions.in_words())


def decode_reasons(recorded: bytes) -> Reasons:
    try:
        reasons = _DECODER.decode(recorded)
    except ValueError as error:
        raise StoreError(f"the store is damaged: a message's reasons do not decode ({error})") from error
    return msgspec.structs.replace(reasons, weighings=list(map(_without_list_keys, reasons.weighings)))


def _without_list_keys(weighing: SharesForSigns) -> SharesForSigns:
    """Earlier releases stored a DNS list's key in the name of its sign."""
    shares = {without_list_keys(name): share for name, share in weighing.shares.items()}
    return SharesForSigns(tuple(map(without_list_keys, weighing.signs)), shares)


def gather_reasons(
    signs_by_recipient: Sequence[tuple[str, ...]],
    assessments: Sequence[Assessment],
    unproven_own_domain: str | None = None,
) -> Reasons:
    """Gather the reasons from each recipient's assessment, which must have been broken down."""
    by_signs = dict(zip(signs_by_recipient, assessments, strict=True))
    distinct_signs = list(by_signs)
    trained = assessments[0].trained
    breakdowns = [each.breakdown for each in by_signs.values() if each.breakdown]
    if trained:
        shares, tokens = [each.shares for each in breakdowns], _telling_tokens(breakdowns[0]).tobytes()
    else:
        shares, tokens = list(map(_untrained_shares, distinct_signs)), b""
    recipients = [
        ForRecipient(distinct_signs.index(names), personal_share=each.personal_shift if trained else 0.0)
        for names, each in zip(signs_by_recipient, assessments, strict=True)
    ]
    return Reasons(
        trained, list(map(SharesForSigns, distinct_signs, shares)), tokens, recipients, unproven_own_domain
    )


def _untrained_shares(names: tuple[str, ...]) -> dict[str, float]:
    return {PRIOR: signs.BASELINE, **{SIGN + name: signs.prior(name) for name in signs.counted(names)}}


def _telling_tokens(breakdown: Breakdown) -> NDArray[np.void]:
    """Choose the tokens that weighed most. Byte 4-grams are left out, since nobody could read them."""
    pairs_end, words_end, readable_end = breakdown.keys.searchsorted(_FIELD_ENDS).tolist()
    shares = breakdown.contributions
    is_chosen = np.zeros(readable_end, np.bool_)
    _mark_largest(is_chosen, np.abs(shares[:readable_end]), CLUES)
    for field, most in ((slice(pairs_end), _SPARE_PAIRS), (slice(pairs_end, words_end), _SPARE_WORDS)):
        _mark_largest(is_chosen[field], shares[field], most)
        _mark_largest(is_chosen[field], -shares[field], most)
    [places] = is_chosen.nonzero()
    tokens = np.empty(len(places), TOKEN)
    tokens["key"], tokens["share"] = breakdown.keys[places], shares[places]
    tokens["ham"], tokens["spam"] = np.ceil(breakdown.ham[places]), np.ceil(breakdown.spam[places])
    return tokens


def _mark_largest(marks: NDArray[np.bool_], values: NDArray[np.floating], most: int) -> None:
    if len(values) <= most:
        marks[:] = True
    elif most:
        marks[values.argpartition(-most)[-most:]] = True
