"""Turns a message's stored reasons into an Explanation: its shares, its signs and its telling words."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spamd.evidence import signs
from spamd.evidence.detectors.content import archived_file_signs
from spamd.evidence.features import readable_words
from spamd.evidence.fields import Field
from spamd.evidence.tokens import HASH_BITS
from spamd.explanation import sentences
from spamd.explanation.reasons import (
    CLUES,
    TOKEN,
    AppliedRule,
    Reasons,
    SharesForSigns,
    UnappliedRule,
    decode_reasons,
)
from spamd.explanation.sentences import PERSONAL, TellingWord, WeighedSign
from spamd.mail.extract import Extract
from spamd.model.odds import sigmoid
from spamd.model.scoring import SIGN
from spamd.policy.verdict import Verdict

_TEXT_FIELDS = (Field.PAIRS.label, Field.WORDS.label)


class Clue(NamedTuple):
    text: str
    field: str
    log_odds: float
    ham: int  # learned messages that have it
    spam: int


class _Unpacked(NamedTuple):
    verdict: Verdict
    shares: dict[str, float]  # they add up to the verdict's log-odds
    clues: list[Clue]  # strongest first


class Explanation(_Unpacked):
    """Why a message got its verdict. It unpacks as three values; the rest is reached by name."""

    summary: str = ""  # a few sentences
    signs: Sequence[WeighedSign] = ()  # strongest first
    words: Sequence[TellingWord] = ()  # of the subject and the text, strongest first
    unapplied_rules: Sequence[UnappliedRule] = ()  # narrowest first; the summary names them too


def explain_reasons(
    encoded: bytes,
    extract: Extract | None,
    position: int = 0,
    *,
    reject: bool = False,
    verdict_of: int | None = None,
    is_shared: bool = False,
    quotable_rules: Container[str] | None = None,
) -> Explanation:
    """Explain the verdict for the recipient at `position` in the envelope. The reasons do not store `reject`.

    `verdict_of` is the position of another recipient, if they shared a copy that carried that one's verdict.
    With `is_shared` alone, the recipient's own verdict is explained, and that the copy carried another.
    With `quotable_rules`, any other rule is only named, and only if it applied.
    Raises StoreError if the reasons are damaged. Words that a later tokenizer reads differently are left out.
    """
    reasons = decode_reasons(encoded)
    own = reasons.recipients[position if verdict_of is None else verdict_of]
    verdict = Verdict(own.label, own.probability, own.score, own.log_odds, reject, own.reason)
    spelled = readable_words(extract) if extract and reasons.tokens else {}
    clues, weighing = _clues(reasons, spelled), reasons.weighings[own.weighing]
    shares = _shares(verdict, weighing, own.personal_share)
    verdict = _with_model_probability(verdict, shares)
    found = Explanation(verdict, shares, clues[:CLUES])
    found.signs = _signs(weighing, reasons.listings)
    if reasons.virus_scan and reasons.virus_scan.signature:
        meaning = sentences.virus_sign(reasons.virus_scan.signature)
        found.signs = [WeighedSign(signs.VIRUS, 0.0, meaning), *found.signs]
    found.words = _telling_words(clues, spelled)
    asked = reasons.recipients[position]

    def is_quotable(rule: AppliedRule | UnappliedRule) -> bool:
        return quotable_rules is None or rule.rule in quotable_rules

    found.unapplied_rules = tuple(filter(is_quotable, asked.unapplied_rules))
    paragraph = [
        sentences.summary(
            verdict,
            found.shares,
            found.signs,
            found.words,
            trained=reasons.trained,
            is_by_sender=not own.applied_rule,
        ),
        sentences.strictness(own.strictness, is_shared=verdict_of is not None),
        sentences.virus_scan(*reasons.virus_scan) if reasons.virus_scan else "",
        _archived_culprit(extract) if extract else "",
        sentences.own_domain(reasons.unproven_own_domain),
        sentences.shared_copy(asked.reason, is_by_sender=not asked.applied_rule)
        if is_shared or verdict_of is not None
        else "",
        sentences.applied_rule(*asked.applied_rule)
        if asked.applied_rule and is_quotable(asked.applied_rule)
        else "",
        *(sentences.unapplied_rule(*each) for each in found.unapplied_rules),
    ]
    found.summary = " ".join(filter(None, paragraph))
    return found


def without_reasons(label: str, rule: str | None = None, *, is_internal: bool = False) -> Explanation:
    """Explain a message whose score did not count. `rule` is one that set its verdict all the same."""
    found = Explanation(Verdict(label, reason=rule), {}, [])
    found.summary = sentences.INTERNAL if is_internal else sentences.not_weighed(label, rule)
    return found


def _archived_culprit(extract: Extract) -> str:
    """Name the file in an archive whose signs weigh most, and the archive that holds it."""
    weights = {file: sum(map(signs.prior, archived_file_signs(file))) for file in extract.archived}
    file = max(weights, key=weights.__getitem__, default=None)
    return f"The file {file.name} is in {file.place}." if file and weights[file] else ""


def _shares(verdict: Verdict, weighing: SharesForSigns, personal_share: float) -> dict[str, float]:
    if verdict.log_odds is None:
        return {}
    shares = dict(weighing.shares)
    if personal_share:
        shares[PERSONAL] = personal_share
    return shares


def _with_model_probability(verdict: Verdict, shares: dict[str, float]) -> Verdict:
    """Restore the probability from the shares: earlier releases stored an edited one with an override."""
    total = sum(shares.values())
    if not verdict.reason or math.isclose(verdict.log_odds or 0.0, total, abs_tol=1e-3):
        return verdict
    return replace(verdict, probability=sigmoid(total), log_odds=total)


def _signs(weighing: SharesForSigns, listings: Mapping[str, str]) -> list[WeighedSign]:
    weighed = [
        WeighedSign(name, weighing.shares.get(SIGN + name, 0.0), _meaning(name, weighing.shares, listings))
        for name in weighing.signs
    ]
    return sorted(weighed, key=lambda sign: -abs(sign.log_odds))


def _meaning(name: str, shares: dict[str, float], listings: Mapping[str, str]) -> str:
    """Say what a sign means, and which sign counted in its place. The shares tell, as priors may change."""
    counted = [member for member in signs.family(name) if SIGN + member in shares]
    if counted and name not in counted:
        return f"{signs.sentence(name)} Of its family, only {counted[0]} counts."
    if name in listings:  # it takes the place of the sentence's list of what may have been listed
        return f"{listings[name]} is on {signs.sentence(name).partition(' is on ')[2]}"
    return signs.sentence(name)


def _clues(reasons: Reasons, spelled: dict[int, str]) -> list[Clue]:
    clues = [
        Clue(spelled[key], Field(key >> HASH_BITS).label, share, ham, spam)
        for key, share, ham, spam in np.frombuffer(reasons.tokens, TOKEN).tolist()
        if share and key in spelled
    ]
    return sorted(clues, key=lambda clue: (-abs(clue.log_odds), clue.text))


def _telling_words(clues: list[Clue], spelled: dict[int, str]) -> list[TellingWord]:
    if not clues:
        return []
    stop_words = sentences.stop_words_for(spelled.values())
    return [
        TellingWord(word, clue.log_odds)
        for clue in clues
        if clue.field in _TEXT_FIELDS
        and _was_seen_in_its_class(clue)
        and (word := sentences.quotable(clue.text, stop_words))
    ]


def _was_seen_in_its_class(clue: Clue) -> bool:
    """Return whether any learned message of the class that the word favours contained it."""
    return (clue.spam if clue.log_odds > 0 else clue.ham) > 0
