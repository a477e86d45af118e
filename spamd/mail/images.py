"""What a picture's file says about itself. No pixel is decoded."""

import hashlib
import io
import re

import msgspec

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r?\n) | (?P<jpeg>\xff\xd8\xff) | (?P<gif>GIF8[79]a) | (?P<webp>RIFF....WEBP)"
    rb"| (?P<bmp>BM....\0\0\0\0) | (?P<tiff>II\*\0|MM\0\*) | (?P<avif>....ftypavi) | (?P<heic>....ftyphei)",
    re.VERBOSE | re.DOTALL,
)
_DIGEST_CHARS = 16
_LONGEST_SIDE = 2**31 - 1
_HEAD_BYTES = 128 * 1024  # a camera's notes and preview come before the size


class Image(msgspec.Struct, frozen=True, array_like=True):
    """A picture that the message carries. Part of the store's format, like Extract."""

    kind: str  # by its content: png, jpeg, gif, webp and so on, or "unknown"
    width: int  # in pixels; 0 if the file does not say
    height: int
    size: int  # in bytes
    digest: str  # equal for equal files


def kind_of(data: bytes) -> str | None:
    found = _SIGNATURE.match(data)
    return found.lastgroup if found else None


def describe(data: bytes) -> Image:
    import imagesize  # type: ignore[import-untyped]

    kind = kind_of(data)
    sides = imagesize.get(io.BytesIO(data[:_HEAD_BYTES]), exif_rotation=False) if kind else (0, 0)
    width, height = (side if 0 < side <= _LONGEST_SIDE else 0 for side in sides)
    digest = hashlib.sha256(data).hexdigest()[:_DIGEST_CHARS]
    return Image(kind or "unknown", width, height, len(data), digest)
