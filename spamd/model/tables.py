"""Everything that scoring reads, as fixed-size arrays in one buffer that processes can share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spamd.evidence.fields import Field

DEFAULT_SLOTS = 1 << 22
# Columns of Tables.rows. One lookup fetches all four.
HAM, SPAM, WEIGHT, GRADIENTS = range(4)
# Columns of the evidence on a message: each field's Naive Bayes vote comes first.
TEXT_MARGIN, OTHER_MARGIN, BIAS, WORST_PHRASE, WORST_PASSAGE, LENGTH, EVIDENCE = range(
    len(Field), len(Field) + 7
)
SKETCH = 32
PIN = np.dtype(
    [("sketch", "<u4", SKETCH), ("user", "<u4"), ("sender", "<u4"), ("spam", "<u4"), ("order", "<u4")]
)


class Tables:
    def __init__(self, slots: int = DEFAULT_SLOTS, buffer: NDArray[np.uint8] | None = None) -> None:
        self.slots = slots
        self.buffer = np.zeros(self.size(slots), np.uint8) if buffer is None else buffer
        record = self.buffer.view(_layout(slots))
        self.rows: NDArray[np.float32] = record["rows"][0]
        self.containing: NDArray[np.int32] = record["containing"][0]
        self.occurrences: NDArray[np.int32] = record["occurrences"][0]
        self.personal_users: NDArray[np.uint16] = record["personal_users"][0]
        self.personal_weights: NDArray[np.float16] = record["personal_weights"][0]
        self.users: NDArray[np.bool_] = record["users"][0]
        self.pins: NDArray[Any] = record["pins"][0]
        self.pin_index: NDArray[np.uint16] = record["pin_index"][0]
        self.calibration: NDArray[np.float64] = record["calibration"][0]
        self.messages: NDArray[np.int64] = record["messages"][0]
        self.pins_made: NDArray[np.int64] = record["pins_made"]
        self.revision: NDArray[np.int64] = record["revision"]

    @staticmethod
    def size(slots: int) -> int:
        return _layout(slots).itemsize


def _layout(slots: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("rows", "<f4", (slots, 4)),  # counts up to 2**24 are exact in a float
            ("containing", "<i4", (2, slots // 4)),
            ("occurrences", "<i4", (2, slots // 4)),
            ("personal_users", "<u2", slots // 2),
            ("personal_weights", "<f2", slots // 2),
            ("users", "?", slots // 4),
            ("pins", PIN, min(slots // 512, 1 << 16)),
            ("pin_index", "<u2", slots // 8),
            ("calibration", "<f8", (2, EVIDENCE)),
            ("messages", "<i8", 2),
            ("pins_made", "<i8"),
            ("revision", "<i8"),
        ]
    )
