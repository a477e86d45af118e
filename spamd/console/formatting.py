"""Formats numbers, times and verdicts for the pages. `FILTERS` gives the templates these functions."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from typing import Any

from markupsafe import Markup

from spamd import pages
from spamd.admin.rules import scope_of
from spamd.config.values import MB
from spamd.explanation.sentences import TellingWord
from spamd.model.lessons import LabelSource
from spamd.store.journal import Entry, RecipientOutcome
from spamd.text import iso_time, pluralize

VERDICTS = {
    "ham": "Good",
    "unsure": "Unsure",
    "spam": "Spam",
    "untrained": "Untrained",
    "unscanned": "Unscanned",
    "own": "Own mail",
}
ACTIONS = {"deliver": "Delivered", "hold": "Held", "reject": "Refused", "defer": "Deferred"}

_KINDS_OF_LESSON = {LabelSource.TRAINING: "Training", LabelSource.CORRECTION: "Correction"}
_STRENGTHS = ((2.0, "strongly"), (0.75, "clearly"), (0.25, "a little"))  # by least log-odds
_MAX_HIGHLIGHTED = 16
_FIRST_CJK = "\u2e80"  # East Asian text has no spaces, so \b does not find its words
_MAX_SUBJECT_CHARS = 60
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"  # Hangul fillers and the empty Braille cell


def number(value: float) -> str:
    return f"{value:,.0f}"


def chance(probability: float | None) -> str:
    """Format a probability. It is never 0% or 100%, since the model is never certain."""
    if probability is None:
        return ""
    if probability < 0.01:
        return "<1%"
    if probability > 0.999:
        return ">99.9%"
    return f"{probability:.1%}" if probability >= 0.99 else f"{probability:.0%}"


def percent(threshold: float) -> str:
    """Format a threshold as an exact percentage, without the % sign."""
    return f"{100 * threshold:.10f}".rstrip("0").rstrip(".")


def share(part: int, whole: int) -> str:
    if not part:
        return "0%"
    whole = max(part, whole)
    return f"{part / whole:.0%}" if part * 10 >= whole else f"{100 * part / whole:.2g}%"


def size(count: int) -> str:
    return f"{count / MB:.1f} MB" if count >= MB else f"{count / 1024:.1f} kB"


def short_time(seconds: float) -> str:
    """Format a time briefly: without the date if it is today, and without the hour in another year."""
    then = datetime.fromtimestamp(seconds)
    if then.date() == date.today():
        return f"{then:%H:%M}"
    return f"{then:%-d %b, %H:%M}" if then.year == date.today().year else f"{then:%-d %b %Y}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}".removesuffix(".") + "."


def with_code(text: str) -> Markup:
    """Turn the backticks around commands and settings in an error message into <code> elements."""
    pieces = enumerate(re.split(r"`([^`]+)`", pages.as_text(text)))
    return Markup().join(Markup("<code>%s</code>") % piece if at % 2 else piece for at, piece in pieces)


def label(is_spam: bool) -> str:
    return "spam" if is_spam else "good"


def kind_of_lesson(authority: int) -> str:
    return _KINDS_OF_LESSON.get(LabelSource(authority), "Inference")


def strength(log_odds: float) -> str:
    """Say in words how strongly, and in which direction, a weight counts."""
    adverb = next((words for least, words in _STRENGTHS if abs(log_odds) >= least), None)
    return f"{adverb} {'suspect' if log_odds > 0 else 'reassuring'}" if adverb else "hardly counts"


def delivery_status(outcome: RecipientOutcome) -> str:
    """Say what happened to a recipient's copy: its action, unless the next hop refused it."""
    if outcome.action == "deliver" and (outcome.reply or "").startswith(("4", "5")):
        return "Not delivered"
    if outcome.moved_back_by:
        return "Moved to Junk" if outcome.reason == "released" else "Moved back"
    if outcome.moved_to and outcome.reason != "released":
        return "Moved to Junk" if outcome.moved_to == "junk" else "Moved to inbox"
    if outcome.reason in ("released", "discarded"):
        return outcome.reason.capitalize()
    return ACTIONS.get(outcome.action, outcome.action)


def subject(text: str) -> str:
    """Return a subject as it is shown. One that would take no room could not be clicked."""
    return text.strip() if _is_visible(text) else "(no subject)"


def _is_visible(text: str) -> bool:
    shown = pages.as_text(text)
    return any(unicodedata.category(each)[0] in "LNPS" and each not in _BLANK_LETTERS for each in shown)


def describe_entries(entries: Sequence[Entry]) -> str:
    """Return a single message's subject in quotes, or else the number of messages."""
    if len(entries) > 1 or not _is_visible(entries[0].subject):
        return pluralize(len(entries), "message")
    whole = entries[0].subject.replace("`", "\N{MODIFIER LETTER GRAVE ACCENT}")  # or a notice shows <code>
    return f"“{whole[:_MAX_SUBJECT_CHARS]}{'…' * (len(whole) > _MAX_SUBJECT_CHARS)}”"


def highlight(text: str, words: Sequence[TellingWord]) -> Iterator[tuple[str, str | None]]:
    """Split text into pieces, each with "spam" or "ham" if it is one of the words, or else None."""
    strongest = words[:_MAX_HIGHLIGHTED]
    patterns = [
        f"({re.escape(word.text)})" if word.text >= _FIRST_CJK else rf"\b({re.escape(word.text)})\b"
        for word in strongest
    ]
    done = 0
    for found in re.finditer("|".join(patterns), text, re.IGNORECASE) if patterns else ():
        word = strongest[(found.lastindex or 1) - 1]
        yield text[done : found.start()], None
        yield found[0], "spam" if word.log_odds > 0 else "ham"
        done = found.end()
    yield text[done:], None


FILTERS: dict[str, Callable[..., Any]] = {
    "verdict": lambda name: VERDICTS.get(name, name),
    "chance": chance,
    "delivery_status": delivery_status,
    "highlight": highlight,
    "iso_time": iso_time,
    "kind_of_lesson": kind_of_lesson,
    "label": label,
    "number": number,
    "percent": percent,
    "pluralize": pluralize,
    "scope_of": scope_of,
    "sentence": sentence,
    "share": share,
    "short_time": short_time,
    "size": size,
    "strength": strength,
    "subject": subject,
    "with_code": with_code,
}
