"""Everything that scoring reads, as fixed-size arrays in one buffer that processes can share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spamd.model import clues
from spamd.model.pins import PIN, Pins

DEFAULT_SLOTS = 1 << 22
SIGN_SLOTS = 1 << 16
# Columns of Tables.rows. One lookup fetches all four.
HAM, SPAM, WEIGHT, GRADIENTS = range(4)
# Rows of Tables.calibration: the weights of the clues for spam as it is, and for padded spam.
PLAIN, PADDED = range(2)

_SENDER = np.dtype([("key", "<u4"), ("ham", "<u4"), ("spam", "<u4")])


class Tables:
    def __init__(self, slots: int = DEFAULT_SLOTS, buffer: NDArray[np.uint8] | None = None) -> None:
        self.slots = slots
        self.buffer = np.zeros(self.size(slots), np.uint8) if buffer is None else buffer
        record = self.buffer.view(_layout(slots))
        # The calibrated model. A doubted lesson counts as a part of a message in `rows` and `believed`.
        self.rows: NDArray[np.float32] = record["rows"][0]
        self.believed: NDArray[np.float64] = record["believed"][0]
        self.calibration: NDArray[np.float64] = record["calibration"][0]
        self.restraint: NDArray[np.float64] = record["restraint"][0]  # the fields of restraint.Restraint
        self.sign_shifts: NDArray[np.float32] = record["sign_shifts"][0]
        self.senders: NDArray[Any] = record["senders"][0]
        # The textbook models. All kinds share `messages`: how many ham and spam were learned.
        self.containing: NDArray[np.int32] = record["containing"][0]
        self.occurrences: NDArray[np.int32] = record["occurrences"][0]
        self.messages: NDArray[np.int64] = record["messages"][0]
        # What holds for one user alone.
        self.personal_users: NDArray[np.uint16] = record["personal_users"][0]
        self.personal_weights: NDArray[np.float16] = record["personal_weights"][0]
        self.users: NDArray[np.bool_] = record["users"][0]
        self.pins = Pins(record["pins"][0], record["pin_index"][0], record["pins_made"])
        self.revision: NDArray[np.int64] = record["revision"]  # changes whenever the counts do

    @staticmethod
    def size(slots: int) -> int:
        return _layout(slots).itemsize


def _layout(slots: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("rows", "<f4", (slots, 4)),  # a float holds eighths exactly up to two million
            ("believed", "<f8", 2),
            ("calibration", "<f8", (2, clues.COUNT)),
            ("restraint", "<f8", 4),
            ("messages", "<i8", 2),
            ("pins_made", "<i8"),
            ("revision", "<i8"),
            ("sign_shifts", "<f4", SIGN_SLOTS),
            ("senders", _SENDER, slots // 16),
            ("containing", "<i4", (2, slots // 4)),
            ("occurrences", "<i4", (2, slots // 4)),
            ("personal_users", "<u2", slots // 2),
            ("personal_weights", "<f2", slots // 2),
            ("users", "?", slots // 4),
            ("pins", PIN, min(slots // 512, 1 << 16)),
            ("pin_index", "<u2", slots // 8),
        ]
    )
