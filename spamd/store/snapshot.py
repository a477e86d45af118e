"""The model on disk: plain arrays in a NumPy archive, with checksums, replaced atomically.

A snapshot is only a cache of the ledger. One that can't be used is reported and rebuilt.
"""

import logging
import mmap
import struct
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd.evidence.fields import TOKENIZER_VERSION
from spamd.model.tables import Tables
from spamd.model.training import Counted, Progress, Trainer
from spamd.store import files
from spamd.store.ledger import LedgerPosition

FORMAT = 7

_ABANDONED_SECONDS = 600
_UNREADABLE = (
    *(OSError, ValueError, KeyError, EOFError, RuntimeError),
    *(struct.error, zipfile.BadZipFile, msgspec.DecodeError),
)
_TABLES = "tables.npy"
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member; it ends with the sizes of the name and the extra
# An empty extra field. With it, the array of the archive's first member starts at a multiple of 64.
_PADDING = struct.pack("<HH", 0xFFFF, 0)
_ALIGNMENT = 64
_CHUNK_BYTES = 256 * 1024
_log = logging.getLogger(__name__)


class Recipe(NamedTuple):
    """What a model depends on besides the ledger."""

    slots: int
    authserv_id: str | None
    tokenizer: int = TOKENIZER_VERSION
    format: int = FORMAT


class DoubtedLabel(NamedTuple):
    spam: bool
    chance_wrong: float


class _Header(msgspec.Struct):
    recipe: Recipe
    position: LedgerPosition
    progress: Progress


class Snapshot:
    def __init__(self, stem: Path, recipe: Recipe) -> None:
        # A new release can prepare its snapshot while the old one still runs on its own.
        self.path = stem.with_name(f"{stem.name}.model-{recipe.format}.{recipe.tokenizer}")
        self.recipe = recipe
        self._stem = stem
        self._doubts_path = stem.with_name(f"{stem.name}.doubts")

    @property
    def owner_like(self) -> Path | None:
        return self._stem if self._stem.exists() else None

    @contextmanager
    def exclusive(self, *, wait: bool) -> Iterator[bool]:
        """Lock out other refits, and yield whether the lock was granted.

        The lock only avoids duplicate work, so it counts as granted if its file cannot be made.
        """
        with ExitStack() as stack:
            granted = True
            with suppress(OSError):
                held = files.lock(
                    self._stem.with_name(f"{self._stem.name}.lock"), wait=wait, like=self.owner_like
                )
                granted = held is not None and bool(stack.enter_context(held))
            yield granted

    def edition(self) -> str | None:
        """Return the id that `save` gave the file, or None if it is unreadable. It takes about 0.1 ms."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.comment.decode() or None
        except _UNREADABLE:
            return None

    def progress(self) -> Progress | None:
        """Return what the saved model remembers besides its tables, which are not loaded."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return msgspec.json.decode(archive["header"].tobytes(), type=_Header).progress
        except _UNREADABLE:
            return None

    def doubts(self) -> dict[int, DoubtedLabel] | None:
        """Return the model's latest doubts by the ledger's number for the message, if any were saved."""
        try:
            return msgspec.json.decode(self._doubts_path.read_bytes(), type=dict[int, DoubtedLabel])
        except _UNREADABLE:
            return None

    def save_doubts(self, trainer: Trainer) -> None:
        """Write the doubts if they have changed. Unlike the model, they are small enough to keep current."""
        doubts = {
            message: DoubtedLabel(trainer.counted[message].spam, chance)
            for message, chance in trainer.progress.doubts.items()
            if message in trainer.counted
        }
        if doubts != self.doubts():
            with suppress(OSError), files.replacing(self._doubts_path, self.owner_like) as file:
                file.write(msgspec.json.encode(doubts))

    def discard_other_versions(self) -> None:
        """Delete other releases' snapshots, which would keep what has just been forgotten."""
        for path in files.starting_with(self._stem.with_name(f"{self._stem.name}.model-")):
            if path != self.path:
                path.unlink(missing_ok=True)

    def save(self, trainer: Trainer, position: LedgerPosition) -> str:
        """Write the model, and return the new edition.

        The doubts are left alone, since the learner may have saved newer ones during a refit.
        """
        edition = uuid.uuid4().hex
        header = _Header(self.recipe, position, trainer.progress)
        files.make_folder(self.path.parent)
        for leftover in files.drafts_of(self.path):  # of a writer that was killed
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                leftover.unlink(missing_ok=True)
        arrays: dict[str, NDArray[Any]] = {
            "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
            "messages": np.fromiter(trainer.counted, np.int64),
            "counted": np.array(list(trainer.counted.values()), np.float64).reshape(-1, len(Counted._fields)),
            **trainer.calibrator.arrays(),
        }
        with files.replacing(self.path, self.owner_like) as file, zipfile.ZipFile(file, "w") as archive:
            archive.comment = edition.encode()
            _add_array(archive, _TABLES, trainer.tables.buffer, extra=_PADDING)
            for name, array in arrays.items():
                _add_array(archive, f"{name}.npy", array)
        return edition

    def load(self) -> tuple[Trainer, LedgerPosition] | None:
        """Return the saved model. Its tables are mapped from the file, which changes to them never reach."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = msgspec.json.decode(archive["header"].tobytes(), type=_Header)
                if header.recipe != self.recipe:
                    _log.info("model %s was made with other settings; rebuilding it", self.path)
                    return None
                buffer = _map_array(file, archive.zip.getinfo(_TABLES))
                trainer = Trainer(Tables(self.recipe.slots, buffer))
                counted = _counted_from(archive["counted"])
                trainer.counted = dict(zip(archive["messages"].tolist(), counted, strict=True))
                for name, array in trainer.calibrator.arrays().items():
                    array[...] = archive[name]
        except FileNotFoundError:
            return None
        except _UNREADABLE as error:
            _log.warning("model %s cannot be read (%s); rebuilding it from the ledger", self.path, error)
            return None
        trainer.progress = header.progress
        return trainer, header.position


def _counted_from(rows: NDArray[np.float64]) -> Iterator[Counted]:
    spam, amounts, teachers = rows.T
    shared = cache(Counted)  # few of them differ, and making one is slow
    return map(shared, spam.astype(bool).tolist(), amounts.tolist(), teachers.astype(np.int64).tolist())


def _add_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any], extra: bytes = b"") -> None:
    entry = zipfile.ZipInfo(name)
    entry.extra = extra
    with archive.open(entry, "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


def _map_array(file: IO[bytes], member: zipfile.ZipInfo) -> NDArray[np.uint8]:
    """Check an array of bytes, and map it. A copy would cost a command more than judging a message does."""
    file.seek(member.header_offset)
    name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    start = file.tell() + name_size + extra_size
    if _checksum(file, start, member.file_size) != member.CRC:
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {member.filename!r}")
    file.seek(start)
    np.lib.format.read_magic(file)
    (size,), _, _ = np.lib.format.read_array_header_1_0(file)
    array = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8, size, file.tell())
    # NumPy would copy an unaligned table at each look-up.
    return array.copy() if file.tell() % _ALIGNMENT else array


def _checksum(file: IO[bytes], start: int, size: int) -> int:
    """Return the CRC-32 of a part of a file. It is read, since a disk error in a map would kill us."""
    file.seek(start)
    checksum = 0
    while chunk := file.read(min(size, _CHUNK_BYTES)):
        checksum = zlib.crc32(chunk, checksum)
        size -= len(chunk)
    return checksum
