"""How labels reach the model in a replay: late, wrong, or only for its mistakes."""

import hashlib
from typing import Literal, NamedTuple

from spamd.evidence.features import Features
from spamd.mailboxes.bulk import Prepared

# Which labels go wrong: any, only those of spam, only those of ham, or all those of some senders.
WrongOn = Literal["any", "spam", "ham", "sender"]


class Feedback(NamedTuple):
    delay: int = 0  # messages that arrive before a label does
    mistakes_only: bool = False  # once verdicts have started
    wrong_labels: float = 0.0  # the share that is flipped
    wrong_on: WrongOn = "any"
    seed: int = 0

    def label(self, item: Prepared, features: Features) -> bool:
        """As it is taught. A hash picks the wrong ones, so copies of a message get the same label."""
        if not self.wrong_labels or self.wrong_on == ("ham" if item.spam else "spam"):
            return item.spam
        by_sender = self.wrong_on == "sender" and features.sender
        key = features.sender.to_bytes(4) if by_sender else item.identity
        draw = hashlib.blake2s(key, digest_size=4, salt=self.seed.to_bytes(8)).digest()
        return item.spam != (int.from_bytes(draw) < self.wrong_labels * 2**32)
