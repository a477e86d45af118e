"""Everything that scoring reads, as fixed-size arrays in one buffer that processes can share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spamd.evidence import minhash
from spamd.evidence.fields import Field

DEFAULT_SLOTS = 1 << 22
SIGN_SLOTS = 256
META_FEATURES = len(Field) + 15  # bayes.py names them

# Columns of Tables.rows. One lookup fetches all four.
HAM, SPAM, WEIGHT, GRADIENTS = range(4)
# Rows of Tables.calibration: the meta-features' weights for spam as it is, and for padded spam.
PLAIN, PADDED = range(2)

# Spam counts that only one user has given, in eighths of a message. See admission.py.
_UNCORROBORATED = np.dtype([("user", "<u2"), ("eighths", "<u2")])
_SENDER = np.dtype([("key", "<u4"), ("ham", "<u4"), ("spam", "<u4")])
_PIN = np.dtype(
    [
        ("minhash", f"V{minhash.BINS}"),
        *((name, "<u4") for name in ("order", "digest", "user", "sender", "proven", "spam", "narrow")),
    ]
)


class Tables:
    def __init__(self, slots: int = DEFAULT_SLOTS, buffer: NDArray[np.uint8] | None = None) -> None:
        self.slots = slots
        self.buffer = np.zeros(self.size(slots), np.uint8) if buffer is None else buffer
        record = self.buffer.view(_layout(slots))
        # The calibrated model. A doubted lesson counts as a part of a message.
        self.rows: NDArray[np.float32] = record["rows"][0]  # for each token
        self.class_sizes: NDArray[np.float64] = record["class_sizes"][0]  # ham and spam
        self.uncorroborated: NDArray[Any] = record["uncorroborated"][0]  # each token's, then the class's
        self.calibration: NDArray[np.float64] = record["calibration"][0]
        self.sign_shifts: NDArray[np.float32] = record["sign_shifts"][0]  # from their priors
        # How much of a new spam's headers and letters was met before: the two means, and the two spreads.
        self.usually_known: NDArray[np.float64] = record["usually_known"][0]
        self.senders: NDArray[Any] = record["senders"][0]
        self.users: NDArray[np.bool_] = record["users"][0]  # who has taught anything
        self.pins: NDArray[Any] = record["pins"][0]
        self.pin_index: NDArray[np.uint16] = record["pin_index"][0]
        self.pins_made: NDArray[np.int64] = record["pins_made"]
        # The textbook models. All kinds share `messages`: how many ham and spam were learned.
        self.containing: NDArray[np.int32] = record["containing"][0]
        self.occurrences: NDArray[np.int32] = record["occurrences"][0]
        self.messages: NDArray[np.int64] = record["messages"][0]
        self.revision: NDArray[np.int64] = record["revision"]  # changes whenever the counts do

    def in_own_memory(self) -> "Tables":
        """Return these tables, or a copy if they are mapped from a file."""
        return self if self.buffer.flags.owndata else Tables(self.slots, self.buffer.copy())

    @staticmethod
    def size(slots: int) -> int:
        return _layout(slots).itemsize


def _layout(slots: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("rows", "<f4", (slots, 4)),  # a float holds eighths exactly up to two million
            ("class_sizes", "<f8", 2),
            ("calibration", "<f8", (2, META_FEATURES)),
            ("usually_known", "<f8", (2, 2)),
            ("messages", "<i8", 2),
            ("pins_made", "<i8"),
            ("revision", "<i8"),
            ("sign_shifts", "<f4", SIGN_SLOTS),
            ("uncorroborated", _UNCORROBORATED, slots + 1),
            ("senders", _SENDER, slots // 16),
            ("containing", "<i4", (2, slots // 4)),
            ("occurrences", "<i4", (2, slots // 4)),
            ("users", "?", slots // 4),
            ("pins", _PIN, min(slots // 512, 1 << 16)),
            ("pin_index", "<u2", slots // 8),
        ]
    )
