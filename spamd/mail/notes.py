"""Facts noticed while a message is read. An extract stores their values, so those never change."""

from enum import StrEnum


class Note(StrEnum):
    LIMIT_REACHED = "limit-reached"  # more headers, parts, levels or tags than are read; never mere size
    INVISIBLE_CHARACTERS = "invisible-characters"  # between the letters of Latin words

    HTML_ATTACHMENT = "html-attachment"
    SVG_ATTACHMENT = "svg-attachment"
    PDF_ATTACHMENT = "pdf-attachment"
    CALENDAR = "calendar"
    ATTACHED_MESSAGE = "attached-message"
    DISGUISED_ATTACHMENT = "disguised-attachment"  # a page whose declared type and name both say otherwise

    # Of an HTML or SVG attachment, which opens in a browser.
    ATTACHMENT_WITH_FORM = "attachment-with-form"
    ATTACHMENT_WITH_SCRIPT = "attachment-with-script"
    ATTACHMENT_REDIRECTS = "attachment-redirects"  # sends the browser elsewhere as it opens
    ENCODED_SCRIPT = "encoded-script"  # its script holds a page or an address in encoded form
    PASSWORD_FIELD = "password-field"  # in the body or in an attachment

    PDF_LOCKED = "pdf-locked"  # needs a password
    PDF_UNREADABLE = "pdf-unreadable"  # damaged, or beyond the limits
    PDF_LINK_ONLY = "pdf-link-only"  # one page, with a link and few words

    LINK_REDIRECTED = "link-redirected"  # a link carries the address of another host, and is read as that
    LINK_PROTECTED = "link-protected"  # the same, by a known link-protection service
