"""Which labels look wrong: those that the rest of what was taught speaks against."""

from typing import NamedTuple

from spamd.config import Config
from spamd.store.opening import snapshot_of
from spamd.store.packing import unpack
from spamd.store.store import Store


class Doubt(NamedTuple):
    message: int  # the ledger's number for it
    identity: bytes
    user: str  # who gave the label; empty for the operator
    spam: bool  # the label
    chance_wrong: float
    sender: str  # text from mail, as is the subject
    subject: str


class Doubts(NamedTuple):
    messages: int  # how many labels look wrong
    share: float  # of all messages taught
    likeliest: list[Doubt]


def doubtful_labels(store: Store, config: Config, most: int = 5) -> Doubts | None:
    """As of the last snapshot, so that it needs no fitting. None if there is no snapshot yet."""
    chances = snapshot_of(config).doubts()
    if chances is None:
        return None
    _, taught_messages = store.ledger.taught_messages()
    doubted = [taught for taught in taught_messages if taught.message in chances]
    doubted.sort(key=lambda taught: -chances[taught.message])
    extracts = store.ledger.packed(taught.message for taught in doubted[:most])
    likeliest = []
    for message, identity, (lesson, *_) in doubted[:most]:
        if message in extracts:
            extract = unpack(extracts[message])
            likeliest.append(
                Doubt(
                    message,
                    identity,
                    lesson.owner,
                    lesson.spam,
                    chances[message],
                    extract.sender,
                    extract.subject,
                )
            )
    return Doubts(len(doubted), len(doubted) / max(1, len(taught_messages)), likeliest)
