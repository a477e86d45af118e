"""Signs in attachments' names, and in what was noted while the message was read."""

import re
from collections.abc import Iterator

from spamd.mail.extract import Extract
from spamd.mail.notes import Note

# What Windows or macOS runs or mounts on a double click.
_ACTIVE = frozenset(
    "apk appx bat chm cmd com cpl dll exe hta img iso jar jnlp js jse lnk msc msi msix one pif ps1 reg scf "
    "scr url vbe vbs vhd vhdx wsf wsh xll docm xlsm pptm xlam".split()
)
_OPENS_IN_BROWSER = frozenset("htm html shtml xhtml svg".split())
_POSES_AS_DOCUMENT = re.compile(r"\.(?:pdf|docx?|xlsx?|jpe?g|png|txt|wav|mp3)[\s_]*$")
_REVERSES_THE_REST = "\u202e"

_SIGN_OF_NOTE: dict[str, str] = {
    Note.LIMIT_REACHED: "limit-reached",
    Note.INVISIBLE_CHARACTERS: "invisible-characters",
    Note.HTML_ATTACHMENT: "html-attachment",
    Note.DISGUISED_ATTACHMENT: "disguised-attachment",
    Note.ATTACHMENT_WITH_FORM: "html-attachment-with-form",
    Note.ATTACHMENT_WITH_SCRIPT: "html-attachment-with-script",
    Note.ATTACHMENT_REDIRECTS: "html-attachment-redirects",
    Note.ENCODED_SCRIPT: "html-attachment-encoded",
    Note.SVG_ATTACHMENT: "html-attachment",
    Note.PASSWORD_FIELD: "password-field",
    Note.PDF_LOCKED: "pdf-locked",
    Note.PDF_UNREADABLE: "pdf-unreadable",
    Note.PDF_LINK_ONLY: "pdf-link-only",
    Note.LINK_REDIRECTED: "link-redirected",
}


def signs(message: Extract) -> Iterator[str]:
    for note in message.notes:
        if note in _SIGN_OF_NOTE:
            yield _SIGN_OF_NOTE[note]
    for _, filename, _ in message.parts:
        if filename:
            yield from _name_signs(filename)


def _name_signs(filename: str) -> Iterator[str]:
    stem, dot, extension = filename.lower().rstrip(". ").rpartition(".")  # Windows drops those at the end
    is_active = bool(dot) and extension in _ACTIVE
    if is_active:
        yield "active-attachment"
    if _REVERSES_THE_REST in filename:
        yield "disguised-attachment"
    if (is_active or extension in _OPENS_IN_BROWSER) and _POSES_AS_DOCUMENT.search(stem):
        yield "disguised-attachment"
