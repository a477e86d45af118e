"""The page that judges a pasted or uploaded message. Nothing is delivered, learned or recorded."""

import io
import re
from contextlib import closing
from typing import NamedTuple

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from spamd.admin import access, journal, lessons
from spamd.config.users import as_written, canonical
from spamd.console import current, formatting, params
from spamd.errors import SpamdError
from spamd.explanation.explain import Explanation
from spamd.mail import charsets, limits
from spamd.mail.addresses import mailboxes
from spamd.mail.extract import Extract
from spamd.mail.message import looks_like_mail, parse
from spamd.mailboxes.formats import containers
from spamd.networks import address_in
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import NOBODY, Envelope
from spamd.pipeline.scan import ScanRequest
from spamd.store.extracts import unpack
from spamd.store.journal import Search

routes = Blueprint("try_message", __name__)

_PLAIN_TEXT_HEADER = b"Content-Type: text/plain; charset=utf-8\n\n"
_CHARSET = re.compile(
    r"""^(content-type:[^:]{0,500}?charset\s{0,9}=[\s"']{0,9}([\w.-]{1,40}))""", re.I | re.M
)
_MOST_ADDRESSEES = 20  # that are looked for in the journal
_NO_HEADERS_REMARK = (
    "This has no headers, so it looks odder than the whole message would. Paste its source instead."
)


class TrialResult(NamedTuple):
    explanation: Explanation
    extract: Extract
    remarks: list[str]


@routes.get("/try")
@access.admins
def page() -> str:
    return render_template("try.html", trial=None, problem=None)


@routes.post("/try")
@access.admins
def judge() -> ResponseReturnValue:
    try:
        upload = request.files.get("file")
        trial = scan_file(upload.read(), upload.filename or "the file") if upload else _scan_pasted()
    except SpamdError as error:
        return render_template(
            "try.html", trial=None, problem=access.error_text(current.viewer(), error)
        ), 400
    return render_template("try.html", trial=trial, problem=None)


def scan_file(data: bytes, name: str) -> TrialResult:
    """Judge the first message in a file. Raise SpamdError if it holds none that can be read."""
    items = containers.read(io.BufferedReader(io.BytesIO(data)), name)
    first = next(items, None)
    if first is None or first.problem:
        raise SpamdError(f"{name}: {first.problem if first else 'it holds no message'}")
    return _scan(first.raw, ["The file holds several messages; this is the first."] if any(items) else [])


def _scan_pasted() -> TrialResult:
    text = request.form.get("text", "").lstrip()
    if not text:
        raise SpamdError("Paste a message, or choose a file.")
    if looks_like_mail(text.encode()):
        return scan_file(_as_sent(text), "the text")
    return _scan(_PLAIN_TEXT_HEADER + text.encode(), [_NO_HEADERS_REMARK])


def _as_sent(source: str) -> bytes:
    """Encode each part of a pasted message in the charset that it declares. The browser gives us text."""
    start, *rest = _CHARSET.split(source)
    pieces = [start.encode()]
    for declaration, label, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        pieces += [declaration.encode(), text.encode() if text.isascii() else charsets.encode(text, label)]
    return b"".join(pieces)


def _addressee(raw: bytes) -> str:
    """Return the first address that it was delivered or written to, preferring one that gets mail here."""
    header, viewer = parse(raw[: limits.HEADER_BYTES]), current.viewer()
    named = [each.address for name in (b"delivered-to", b"to", b"cc") for each in mailboxes(header, name)]
    found = list(filter(_is_viewers, named))
    for address in found[:_MOST_ADDRESSEES]:
        latest = journal.search(
            current.store(), current.config(), Search(to=[address]), 1, viewer=viewer
        ).entries
        if any(map(lessons.can_be_taught, latest)):  # outgoing mail cannot
            return address
    return found[0] if found else NOBODY


def _is_viewers(address: str) -> bool:
    """A verdict shows its recipient's rules and lessons, and one for nobody shows everybody's rules."""
    users, viewer = current.config().users, current.viewer()
    return viewer.owns(as_written(address, users)) and viewer.owns(canonical(address, users))


def _scan(raw: bytes, remarks: list[str]) -> TrialResult:
    state, client = current.daemon().state, params.text("client")
    if not state.ready:
        raise SpamdError("The model is being rebuilt. Try again in a moment.")
    if client and not address_in(client):
        raise SpamdError(f"{client} is not an IP address.")
    recipient = params.text("user") or _addressee(raw)
    if not _is_viewers(recipient):
        raise SpamdError(f"Name a recipient at {' or '.join(current.viewer().domains)} to judge it for.")
    if recipient and not params.text("user"):
        remarks = [*remarks, f"It was judged for {recipient}, to whom it is addressed."]
    envelope = Envelope("console", [recipient], client=client and address_in(client), may_hold=True)
    with closing(BlockingPipeline(current.config(), state)) as pipeline:
        result = pipeline.process(ScanRequest(envelope, raw, wants_reasons=True))
    quotable = access.quotable_rules(current.store(), current.viewer())
    explanation, packed = result.explanation(quotable), result.metadata.packed
    if explanation is None or packed is None:
        raise SpamdError(f"This message cannot be read: {result.trouble}.")
    notes = [formatting.sentence(note) for note in (result.trouble, result.withheld) if note]
    return TrialResult(explanation, unpack(packed), remarks + notes)
