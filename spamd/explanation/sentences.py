"""An explanation in a few sentences that a postmaster can paste into a reply."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from spamd.model.scoring import UNFAMILIAR
from spamd.policy import overrides
from spamd.policy.rules import ALLOW_SENDERS
from spamd.policy.strictness import Strictness
from spamd.policy.verdict import Verdict

PERSONAL = "personal model"  # the name of that share

_MOST_SIGNS, _MOST_WORDS = 3, 5
_WORTH_NAMING = 0.25  # in log-odds
_WORTH_CONCEDING = 1.0  # of a sign that points the other way than the verdict
_STRONG_PULL = 2.0
_JUDGED = {
    "ham": "This message was judged good mail",
    "unsure": "This message was judged doubtful (unsure)",
    "spam": "This message was judged spam",
}
INTERNAL = (
    "This message was not judged, because one of the site's users sent it to another. "
    "No block, correction or virus made it spam."
)
_NOT_WEIGHED = {
    "unscanned": "This message got no verdict, because it could not be read at the time.",
    "own": "This message was not judged, because it is the site's own outgoing mail. "
    "No rule applies to such mail.",
}

_SHORTEST, _LONGEST = 3, 24
_SPACELESS_WIDTHS = ("W", "F")  # East Asian characters, which are read in pairs
_FEWEST_HITS = 3  # of a language's stop words, to take a text for that language


class WeighedSign(NamedTuple):
    name: str
    log_odds: float  # its weight at this site; above 0 speaks for spam
    sentence: str


class TellingWord(NamedTuple):
    text: str  # in lower case, otherwise as the message spells it
    log_odds: float


def summary(
    verdict: Verdict,
    shares: Mapping[str, float],
    signs: Sequence[WeighedSign],
    words: Sequence[TellingWord],
    *,
    trained: bool,
    is_by_sender: bool = True,
) -> str:
    """Return the sentences for a verdict. Give `signs` and `words` strongest first."""
    is_suspect = verdict.label in ("spam", "unsure")
    cause = verdict.reason and overrides.cause(verdict.reason, is_by_sender=is_by_sender)
    sentences = [_verdict(verdict, shares, cause, trained=trained), _signs(signs, is_suspect=is_suspect)]
    if not verdict.reason:
        sentences.append(_words(words, is_suspect=is_suspect))
    return " ".join(filter(None, sentences))


def not_weighed(label: str, rule: str | None = None) -> str:
    """Return the sentences for mail without reasons. `rule` is one that set its verdict all the same."""
    if rule:
        return f"{_JUDGED[label]} by a rule alone ({rule}): it could not be read at the time."
    if label in _NOT_WEIGHED:
        return _NOT_WEIGHED[label]
    return f"This message was judged {label}, but the reasons were not recorded."


def strictness(name: str | None, *, is_shared: bool) -> str:
    """Return the sentence for a verdict that a recipient's setting changed, or else ""."""
    if name is None:
        return ""
    who = "One of its recipients" if is_shared else "Its recipient"
    otherwise = "unsure" if name == Strictness.STRICT else "spam"
    return f"{who} has set the filter to {name}; otherwise it would have been {otherwise}."


def own_domain(domain: str | None) -> str:
    """Return the sentence for unproven mail under the site's own domain, or "" for other mail."""
    if domain is None:
        return ""
    return (
        f"It claims to be from {domain}, this site's own domain, but nothing proves that: it may be forged."
    )


def virus_scan(signature: str | None, failure: str | None) -> str:
    """Return the sentence for a virus, or for mail that clamd did not scan, or else ""."""
    if signature:
        return f"ClamAV calls the virus {signature}."
    return f"It was not scanned for viruses, because {failure}." if failure else ""


def virus_sign(signature: str) -> str:
    return f"ClamAV found {signature} in it. That sets the verdict, and is not weighed."


def shared_copy(override: str | None, *, is_by_sender: bool = True) -> str:
    """Return the sentence for a recipient whose copy carried another's verdict. `override` was their own."""
    shared = "Several recipients shared one copy, which got the mildest of their verdicts."
    if override is None:
        return shared
    cause = overrides.cause(override, is_by_sender=is_by_sender)
    return f"{shared} So it did not count that, for this recipient, {cause}."


def applied_rule(rule: str, action: str, conditions: str) -> str:
    return f"{rule.capitalize()} says: {action} {conditions}."


def unapplied_rule(rule: str, sender: str, cause: str) -> str:
    name = f"The setting {rule}" if rule == ALLOW_SENDERS else rule.capitalize()
    return f"{name} matched ({sender}) but did not apply: {cause}."


def _verdict(verdict: Verdict, shares: Mapping[str, float], cause: str | None, *, trained: bool) -> str:
    if verdict.probability is None:
        return (
            "This message got no verdict: too little mail has been learned, and its signs do not condemn it."
        )
    judged = _JUDGED[verdict.label]
    if cause:
        return (
            f"{judged}, because {cause}. "
            f"Apart from that, it has {_chance(verdict.probability)} chance of being spam."
        )
    chance = f"{judged}, with {_chance(verdict.probability)} chance of being spam"
    if not trained:
        return f"{chance}, on its signs alone, since too little mail has been learned to weigh its words."
    if _turns_the_total(shares.get(PERSONAL, 0.0), sum(shares.values())):
        return f"{chance}, mainly because of what its recipient has taught the filter."
    if abs(shares.get(UNFAMILIAR, 0.0)) >= _STRONG_PULL:
        return f"{chance}; it is unlike the mail learned here, so its words counted for less."
    return f"{chance}."


def _turns_the_total(share: float, total: float) -> bool:
    """Return whether the total would point the other way without this share."""
    return share * total > 0 >= (total - share) * total


def _chance(probability: float) -> str:
    if probability > 0.99:
        return "more than a 99%"
    if probability < 0.01:
        return "less than a 1%"
    percent = round(100 * probability)
    is_read_with_a_vowel = percent in (8, 11, 18) or 80 <= percent < 90
    return f"{'an' if is_read_with_a_vowel else 'a'} {percent}%"


def _signs(signs: Sequence[WeighedSign], *, is_suspect: bool) -> str:
    side = 1 if is_suspect else -1
    agreeing = [sign for sign in signs if side * sign.log_odds >= _WORTH_NAMING]
    opposing = [sign for sign in signs if side * sign.log_odds <= -_WORTH_CONCEDING]
    against, in_favour = (agreeing, opposing) if is_suspect else (opposing, agreeing)
    parts = [
        f"{lead}: {_listed([_clause(sign) for sign in named[:_MOST_SIGNS]], '; ', '; and ')}"
        for lead, named in (("what speaks against it", against), ("what speaks for it", in_favour))
        if named
    ]
    if not parts:
        return "Nothing in how it is built or where it came from weighed much."
    sentence = "; but ".join(parts if is_suspect else reversed(parts))
    return f"{sentence[0].upper()}{sentence[1:]}."


def _clause(sign: WeighedSign) -> str:
    first_word, _, rest = sign.sentence.removesuffix(".").partition(" ")
    is_abbreviation = len(first_word) > 1 and first_word.isupper()
    return f"{first_word if is_abbreviation else first_word.lower()} {rest}"


def _words(words: Sequence[TellingWord], *, is_suspect: bool) -> str:
    quoted = [f'"{word.text}"' for word in words if (word.log_odds > 0) == is_suspect][:_MOST_WORDS]
    if not quoted:
        return ""
    kind = "spam" if is_suspect else "good mail"
    subject = "The word" if len(quoted) == 1 else "The words"
    verb = "is" if len(quoted) == 1 else "are"
    return f"{subject} {_listed(quoted, ', ', ' and ')} {verb} typical of the {kind} learned here."


def _listed(items: Sequence[str], separator: str, last_separator: str) -> str:
    *others, last = items
    return f"{separator.join(others)}{last_separator}{last}" if others else last


def stop_words_for(words: Iterable[str]) -> frozenset[str]:
    """Return the stop words of English, which all mail has some of, and of the best-fitting language."""
    by_language, distinct = _stop_words(), set(words)
    english = by_language["english"]
    distinct -= english
    likeliest = max(by_language.values(), key=lambda listed: len(listed & distinct))
    return english | likeliest if len(likeliest & distinct) >= _FEWEST_HITS else english


def quotable(token: str, stop_words: frozenset[str]) -> str | None:
    """Return a word or a word pair as the summary quotes it, or None if it is not fit to quote."""
    pieces = token.split(" ")
    word = "".join(pieces)
    if word in stop_words or not all(unicodedata.category(letter)[0] in "LM" for letter in word):
        return None
    if len(pieces) > 1:
        are_characters = len(word) == len(pieces)
        is_spaceless = all(unicodedata.east_asian_width(letter) in _SPACELESS_WIDTHS for letter in word)
        return word if are_characters and is_spaceless else None
    return word if _SHORTEST <= len(word) <= _LONGEST else None


@cache
def _stop_words() -> dict[str, frozenset[str]]:
    from stop_words import AVAILABLE_LANGUAGES, get_stop_words

    found = {language: set(get_stop_words(language)) for language in AVAILABLE_LANGUAGES}
    # Tokens end at an apostrophe, so "doesn't" is met as "doesn".
    found["english"] |= {word.partition("'")[0] for word in found["english"]}
    found["english"].add("https")  # the list has http and www
    return {language: frozenset(words) for language, words in found.items()}
