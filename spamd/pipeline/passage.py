"""One message's way through: what was decided for whom, and the record of what became of it."""

import logging
import time
from collections import defaultdict
from typing import NamedTuple

from spamd.config import Config
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.scanning import Scan
from spamd.policy import verdict as verdicts
from spamd.policy.deciding import OWN_MAIL
from spamd.policy.decision import Decision, most_lenient

_LOGGED_RECIPIENTS = 10
_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """One copy of the message."""

    decision: Decision
    members: list[int]  # which of the envelope's recipients get it


class Passage:
    def __init__(self, config: Config, envelope: Envelope, size: int, scan: Scan, started: float) -> None:
        self.envelope = envelope
        self._config, self._size, self._started = config, size, started
        self.outcomes = _outcomes(scan.decisions, envelope)

    def headers(self, outcome: Outcome) -> list[tuple[str, str]]:
        """None for the site's own mail, which passes exactly as it came."""
        if outcome.decision == OWN_MAIL:
            return []
        return verdicts.headers(outcome.decision.verdict, self._config.headers.prefix)

    def record(self, outcome: Outcome | None, reply: object) -> None:
        """Call it for each outcome, with what the sender was told."""
        envelope = self.envelope
        recipients = [envelope.recipients[at] for at in outcome.members] if outcome else envelope.recipients
        more = "..." if len(recipients) > _LOGGED_RECIPIENTS else ""
        details = {
            "id": envelope.id,
            "queue_id": envelope.queue_id,
            "via": envelope.via,
            "client": envelope.client or envelope.peer,
            "from": None if envelope.sender is None else f"<{envelope.sender}>",
            "to": ",".join(recipients[:_LOGGED_RECIPIENTS]) + more or None,
            "size": self._size,
            **(_verdict_details(outcome.decision) if outcome else {}),
            "ms": round(1000 * (time.monotonic() - self._started)),
            "reply": str(reply),
        }
        _log.info("message", extra={"details": details})


def _outcomes(decisions: list[Decision], envelope: Envelope) -> list[Outcome]:
    if decisions and not envelope.may_split:
        return [Outcome(decisions[most_lenient(decisions)], list(range(len(decisions))))]
    members = defaultdict(list)
    for index, decision in enumerate(decisions):
        members[decision].append(index)
    return [Outcome(*pair) for pair in members.items()]


def _verdict_details(decision: Decision) -> dict[str, object]:
    verdict = decision.verdict
    probability = None if verdict.probability is None else round(verdict.probability, 4)
    return {"verdict": verdict.label, "probability": probability, "reason": verdict.reason}
