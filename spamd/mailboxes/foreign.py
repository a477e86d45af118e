"""Files that hold mail in a form that we do not read, and what to do about each."""

from typing import NamedTuple


class Foreign(NamedTuple):
    what: str
    advice: str

    def __str__(self) -> str:
        return f"{self.what}; {self.advice}"


def _archive(what: str, command: str) -> Foreign:
    return Foreign(what, f"unpack it ({command}), and name the mbox or folder that comes out")


_BY_IMAP = "learn from this account with an imap: source"
_TAR = _archive("a tar archive", "tar -xf FILE")
_TAR_MAGIC, _TAR_MAGIC_AT = (b"ustar\x0000", b"ustar  \0"), 257
_BY_FIRST_BYTES: dict[bytes | tuple[bytes, ...], Foreign] = {
    (b"PK\x03\x04", b"PK\x05\x06"): _archive("a zip archive", "unzip FILE"),
    b"7z\xbc\xaf\x27\x1c": _archive("a 7-Zip archive", "7z x FILE"),
    b"Rar!\x1a\x07": _archive("a RAR archive", "unrar x FILE"),
    b"\x04\x22\x4d\x18": _archive("compressed with LZ4", "unlz4 FILE"),
    (b"070701", b"070707"): _archive("a cpio archive", "cpio -id < FILE"),
    b"\x1f\x9d": _archive("compressed with compress", "gunzip FILE"),
    b"\x1f\x8b": _archive("compressed twice", "gunzip FILE"),
    b"!BDN": Foreign(
        "an Outlook data file (.pst or .ost)",
        "convert it to mbox files (readpst -o FOLDER FILE, from pst-utils), and name those",
    ),
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": Foreign(
        "an Outlook .msg or other Office file", "save the message as .eml, or convert it (msgconvert FILE)"
    ),
    b"\xcf\xad\x12\xfe": Foreign("an Outlook Express folder (.dbx)", "convert it to .eml files (undbx FILE)"),
    (b"\xff\xfe\0\0", b"\0\0\xfe\xff", b"F\0r\0o\0m\0", b"\0F\0r\0o\0m"): Foreign(
        "text in UTF-32, or in UTF-16 without a byte order mark", "save it as UTF-8"
    ),
    b"BABYL OPTIONS:": Foreign("an Rmail Babyl file", "convert it to an mbox (M-x unrmail in Emacs)"),
    b"*mbx*\r\n": Foreign("a UW IMAP mbx folder", _BY_IMAP),
    b"2 M1e C": Foreign("a Dovecot dbox file", _BY_IMAP),
}


def recognise(start: bytes) -> Foreign | None:
    if start.startswith(_TAR_MAGIC, _TAR_MAGIC_AT):
        return _TAR
    return next((kind for magic, kind in _BY_FIRST_BYTES.items() if start.startswith(magic)), None)
