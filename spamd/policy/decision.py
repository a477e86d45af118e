"""What is to be done with a message for one recipient, and why."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from spamd.policy.verdict import Verdict


class Action(StrEnum):
    DELIVER = "deliver"
    HOLD = "hold"
    REJECT = "reject"
    DEFER = "defer"


class Decision(NamedTuple):
    action: Action
    verdict: Verdict  # as the headers will show it; its reason names what overruled the model
    model_probability: float | None = None  # whatever overruled it


_BY_SEVERITY = (Action.DELIVER, Action.HOLD, Action.DEFER, Action.REJECT)


def most_lenient(decisions: Sequence[Decision]) -> int:
    """Which of them a copy that several recipients share is given: losing good mail is the worse mistake."""

    def severity(index: int) -> tuple[int, bool, float]:
        action, verdict, _ = decisions[index]
        return _BY_SEVERITY.index(action), verdict.is_spam, verdict.score

    return min(range(len(decisions)), key=severity)


def without_hold(decisions: Sequence[Decision]) -> list[Decision]:
    return [
        each._replace(action=Action.DELIVER) if each.action is Action.HOLD else each for each in decisions
    ]
