"""No message crashes the reader or outruns its sandbox, and the cheap readings are cheap on any input.

Cost is the processor time and memory that the kernel counts for a sandbox, under the product's own limits.
"""

import os
import subprocess
import sys
from base64 import encodebytes

import pytest
from hypothesis import given, settings, target
from hypothesis import strategies as st

from spamd.mail import limits
from spamd.mail.extract import Depth, extract, preload
from spamd.mail.message import parse
from spamd.sandbox.pool import READ_SECONDS, BlockingPool
from spamd.sandbox.process import Failure, Sandbox
from spamd.store.extracts import pack, unpack
from tests.support import archives, hostile
from tests.support.parts import attachment, html, multipart, pdf, pdf_text, png

ALLOWED_SECONDS = {Depth.WHOLE: READ_SECONDS, Depth.PLAIN: READ_SECONDS / 2, Depth.HEADERS: READ_SECONDS / 4}
IS_FUZZING = not settings.default.derandomize
LARGEST = limits.BODY_BYTES if IS_FUZZING else 200_000


def read_and_store(jobs):
    return [unpack(pack(extract(parse(raw), depth))) for raw, depth in jobs]


def processor_seconds(jobs):
    start = os.times().user
    read_and_store(jobs)
    return [os.times().user - start]


@pytest.fixture(scope="module")
def sandbox():
    preload()
    sandbox = Sandbox(processor_seconds)
    yield sandbox
    sandbox.close()


def cost(sandbox, raw):
    """Read at each depth, and return the largest share of the allowed time that any took."""
    shares = []
    for depth, allowed in ALLOWED_SECONDS.items():
        [seconds] = sandbox.run([(raw, depth)], allowed)
        assert not isinstance(seconds, Failure), f"{depth}: {seconds.cause}"
        shares.append(seconds / allowed)
    return max(shares)


@pytest.mark.parametrize("name", hostile.messages())
def test_known_costly_messages_are_read_whole(sandbox, name):
    cost(sandbox, hostile.messages()[name])


@pytest.mark.parametrize("foreign", ["svg", "math"])
def test_an_option_outside_html_does_not_corrupt_memory(foreign):
    """Python's debugging allocator aborts at a write past a block. The pages fill blocks in many ways."""
    script = f"""
from spamd.mail import markup
for breaks in range(24):
    for comments in range(24):
        padding = "<br>" * breaks + "<!---->" * comments
        document, _ = markup.parse(padding + "<{foreign}>" + "<option selected>a" * 200)
        assert markup.text(document.body).split() == ["a"] * 200
"""
    done = subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pdf_that_outruns_the_sandbox_does_not_hide_the_message():
    bomb = pdf(pdf_text("x") * 2_000_000)
    raw = multipart("mixed", html("<p>Open this"), attachment("application/pdf", "a.pdf", bomb))
    preload()
    with BlockingPool(read_and_store) as readers:
        [read] = readers.read([raw], seconds=0.3)
    assert read.overrun
    assert read.result.text == "Open this"
    assert {"limit-reached", "pdf-attachment"} <= set(read.result.notes)


TAGS = (
    "a b p div table tr td select option selectedcontent button svg math style script title template form "
    "textarea body html font li h1 ruby rt frameset foreignObject desc base img input iframe nobr caption"
).split()
# NUMBER is replaced by a counter, since caches would make equal pieces cheap.
MARKUP = [
    *(f"<{tag}>" for tag in TAGS),
    *(f"</{tag}>" for tag in TAGS),
    *"< > <!-- --> <![CDATA[ \" ' = & &# &amp; 9 a \0 \u200b é \ufdfa".split(),
    *("<a href=", "<p ", " aNUMBER=1", "<option selected>", "<p hidden>", "<p class='cNUMBER a' id=iNUMBER>"),
    *("<p style='color:#NUMBER;background:#NUMBER'>", "<b style='font-size:0'>", "<p style='", "font:"),
    *("{", "}", ",", ";", "/*", "[", "(", "@media x{", ".cNUMBER", "p", "{display:none}", "{color:#fff}"),
    *("http://", "https://hNUMBER.test/?u=", "/v3/__http:/", "%25", "aHR0c", "data:image/png;base64,"),
    *(
        "location=",
        "atob('",
        "'+'",
        "\\x3c",
        "60,",
        "PHNjcmlwdD4",
        "<svg onload=",
        "\nSUMMARY",
        ":",
        " ",
        "\n",
    ),
]
MIME = [
    *("\n", "\n\n", " ", "\r", ";", "=", '"', "*", "'", "%", "a", "é", "NUMBER", "From ", ">", "(", "<", "@"),
    *("\n--b", "\n--b\n", "\n--bNUMBER\n", "--", "\nSubject: ", "\nFrom: ", "\nReceived: ", "\nXNUMBER: "),
    *("\nContent-Type: ", "text/html", "message/rfc822", "multipart/alternative; boundary=b", "image/png"),
    *("; charset=", "utf-7", "utf-16", "punycode", "cpNUMBER", "; name*NUMBER*=", "; name=a.eml", "+2AA-"),
    *("\nContent-Transfer-Encoding: base64", "=?utf-8?q?", "=?cpNUMBER?b?", "=FF", "?="),
]


def text_of(pieces):
    return st.lists(st.sampled_from(pieces), max_size=6).map("".join)


@st.composite
def repetitive(draw, pieces):
    """Draw long repeats of a few pieces, which is what nearly always makes a parser slow."""
    runs = []
    for _ in range(draw(st.integers(1, 2))):
        before, unit = draw(text_of(pieces)), draw(text_of(pieces))
        repeats = draw(st.sampled_from([1, 40, 3000, LARGEST]))
        repeats = min(repeats, LARGEST // 2 // max(1, len(unit)))
        if "NUMBER" in unit:
            runs += [before, *(unit.replace("NUMBER", f"{number:06}") for number in range(repeats))]
        else:
            runs += [before, unit * repeats]
    return ("".join(runs) + draw(text_of(pieces))).encode()


@st.composite
def damaged_file(draw):
    starts = [b"\xff\xd8\xff\xe0", b"II*\0", b"RIFF\0\0\0\0WEBP", b"\0\0\0\x18ftypheic", b"GIF89a"]
    data = bytearray(draw(st.sampled_from([pdf(pdf_text("a"), link="http://a.test"), png(9, 9), *starts])))
    for _ in range(draw(st.integers(0, 4))):
        position = draw(st.integers(0, len(data)))
        data[position : position + draw(st.integers(0, 4))] = draw(st.binary(max_size=16))
    return b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n" + encodebytes(data)


@st.composite
def damaged_archive(draw):
    """Draw an archive or a document with a few bytes changed, and perhaps put it into a sound zip."""
    data = bytearray(draw(st.sampled_from(archives.samples())))
    extremes = st.sampled_from([b"\0", b"\x01", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\xff" * 9])
    for _ in range(draw(st.integers(0, 4))):
        position, new = draw(st.integers(0, len(data))), draw(extremes | st.binary(max_size=8))
        data[position : position + draw(st.sampled_from([0, len(new), len(new), len(data)]))] = new
    name = draw(st.sampled_from(["a.zip", "a.7z", "a.rar", "a.docx"]))
    if draw(st.booleans()):
        name, data = "outer.zip", archives.zipped({name: bytes(data)})
    return attachment("application/octet-stream", name, data)


XML = [
    *("<w:p>", "</w:p>", "<w:r>", "</w:r>", "<w:t>", "</w:t>", "<w:vanish/>", "<f>", "<a/>", "<a", ">", "/>"),
    *(" aNUMBER='1'", "&amp;", "&#0;", "<![CDATA[", "<!--", "<!DOCTYPE a [", "http://", "a", " ", "é"),
    *("<Relationship Type='/header' Target='hNUMBER'/>", "<a TargetMode='External' Target='http://NUMBER'/>"),
]


@st.composite
def repetitive_document(draw):
    xml = b"<a>" + draw(repetitive(XML))
    files = archives.docx("") | {"word/document.xml": xml, "word/_rels/document.xml.rels": xml}
    return attachment("application/octet-stream", "a.docx", archives.zipped(files))


TYPES = [b"text/html", b"text/html; name=a.html", b"text/plain", b"text/calendar"]
MIME_STARTS = [b"", b"Subject: ", b"Content-Type: ", b"Content-Type: multipart/mixed; boundary=b\n\n--b\n"]
MESSAGES = st.one_of(
    st.tuples(st.sampled_from([b"Content-Type: %s\n\n" % kind for kind in TYPES]), repetitive(MARKUP)),
    st.tuples(st.sampled_from(MIME_STARTS), repetitive(MIME)),
    st.tuples(damaged_file()),
).map(b"".join)


@given(raw=MESSAGES)
def test_no_message_is_costly(sandbox, raw):
    share = cost(sandbox, raw)
    if IS_FUZZING:  # steering by measured cost would make the seeded run vary
        target(share)


@given(raw=damaged_archive() | repetitive_document())
def test_no_archive_or_document_is_costly(sandbox, raw):
    share = cost(sandbox, raw)
    if IS_FUZZING:
        target(share)


@pytest.mark.parametrize("bomb", archives.BOMBS)
def test_archive_bombs_are_read_within_the_limits(sandbox, bomb):
    cost(sandbox, attachment("application/octet-stream", "a.zip", archives.BOMBS[bomb]()))
