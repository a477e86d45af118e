"""Signs in how the subject and the text are presented. What they say is left to the tokens."""

from collections.abc import Iterator, Mapping

from spamd.evidence.detection import spelling
from spamd.evidence.detection.authors import Author, address_in
from spamd.mail.extract import Extract

PREVIEW_CHARS = 200  # a newsletter hides a preview line of up to this length

_SUBJECT_CHARS, _TEXT_CHARS = 300, 2000  # that are searched for disguises
_FEWEST_DISGUISED_WORDS = 3  # one or two are slips between keyboard layouts
_CAPTION_CHARS = 200
_FEWEST_SHOUTED_CHARS = 20


def signs(author: Author, message: Extract, headers: Mapping[str, str]) -> Iterator[str]:
    subject = message.subject[:_SUBJECT_CHARS]
    if spelling.disguised_words(subject):
        yield "disguised-heading"
    if "!!" in subject or (len(subject) >= _FEWEST_SHOUTED_CHARS and subject.isupper() and subject.isascii()):
        yield "subject-shouts"
    if "@" in subject:
        recipient = address_in(headers.get("to", "")).lower()
        if "@" in recipient and recipient != author.address and recipient in subject.lower():
            yield "subject-names-recipient"
    if spelling.disguised_words(message.text[:_TEXT_CHARS]) >= _FEWEST_DISGUISED_WORDS:
        yield "disguised-text"
    if message.hidden > max(PREVIEW_CHARS, len(message.text)):
        yield "hidden-text"
    if "img" in message.tags and len(message.text) < _CAPTION_CHARS:
        yield "image-only"
    if message.tags and all(media_type != "text/plain" for media_type, _, _ in message.parts):
        yield "html-only"
