"""What is to be done with a message for one recipient, and why."""

from enum import StrEnum
from typing import NamedTuple

from spamd.policy.verdict import Verdict


class Action(StrEnum):
    DELIVER = "deliver"
    REJECT = "reject"
    DEFER = "defer"


class Decision(NamedTuple):
    action: Action
    verdict: Verdict  # as the headers will show it; its reason names what overruled the model
    model_probability: float | None = None  # whatever overruled it
