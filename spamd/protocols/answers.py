"""How a decision reads on the wire: the SMTP reply that refuses, and our Received header."""

import time
from email.utils import formatdate
from functools import lru_cache

from spamd.delivery.replies import Reply
from spamd.pipeline.envelope import Envelope
from spamd.policy.decision import Action

NO_ROOM = Reply.of(452, "4.3.1 Insufficient storage, try again later")
REFUSALS = {
    Action.REJECT: Reply.of(550, "5.7.1 Message refused as spam"),
    Action.DEFER: Reply.of(451, "4.3.0 Message could not be scanned, try again later"),
}


def received(origin: str, hostname: str, mark: str, envelope: Envelope) -> tuple[str, str]:
    date = _date(int(time.time()))
    return (
        "Received",
        f"from {origin}\n\tby {hostname} {mark} with {envelope.via} id {envelope.id};\n\t{date}",
    )


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, localtime=True)
