"""An extract as the ledger stores it: MessagePack, compressed with a checksum."""

import threading

import msgspec
import zstandard

from spamd.errors import StoreError
from spamd.mail.extract import Extract

_DECODER = msgspec.msgpack.Decoder(Extract)


class _Codec(threading.local):
    """Its contexts are costly to make, and may not be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codec = _Codec()


def pack(message: Extract) -> bytes:
    return _codec.compress(msgspec.msgpack.encode(message))


def unpack(packed: bytes) -> Extract:
    try:
        return _DECODER.decode(_codec.decompress(packed))
    except (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the store is damaged: a message does not decode ({error})") from error
