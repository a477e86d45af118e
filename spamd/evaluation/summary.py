"""A replay in words: the mail that would have been lost and missed."""

import numpy as np

from spamd.evaluation.feedback import Feedback
from spamd.evaluation.replay import Scores
from spamd.mailboxes.bulk import Prepared
from spamd.store.packing import unpack
from spamd.text import printable

_EXAMPLES = 3
_WRONG_ON = {
    "any": "of labels",
    "spam": "of spam's labels",
    "ham": "of ham's labels",
    "sender": "of senders' labels",
}


def lines(run: Scores, stream: list[Prepared], feedback: Feedback) -> list[str]:
    flagged = run.verdicts == "spam"
    lost, missed = np.flatnonzero(flagged & ~run.spam), np.flatnonzero(~flagged & run.spam)
    ham, spam = int((~run.spam).sum()), int(run.spam.sum())
    untrained = int((run.verdicts[missed] == "untrained").sum())
    early = f", {untrained:,} of them before it had learned enough to judge" if untrained else ""

    def examples(positions: list[int]) -> list[str]:
        return [_described(stream[position]) for position in positions[:_EXAMPLES]]

    return [
        f"Of {ham:,} good messages, spamd would have marked {len(lost):,} as spam ({len(lost) / ham:.2%}).",
        *examples(sorted(lost.tolist(), key=lambda position: -run.log_odds[position])),
        f"Of {spam:,} spam, it would have missed {len(missed):,} ({len(missed) / spam:.1%}){early}.",
        *examples(sorted(missed.tolist(), key=lambda position: run.log_odds[position])),
        _condition(feedback),
    ]


def _described(item: Prepared) -> str:
    message = unpack(item.packed)
    parts = item.origin[-30:], message.sender[:35], message.subject[:45]
    return "  " + printable("  ".join(part for part in parts if part))


def _condition(feedback: Feedback) -> str:
    details = []
    if feedback.mistakes_only:
        details.append("only from its mistakes")
    if feedback.delay:
        details.append(f"{feedback.delay:,} messages late")
    if feedback.wrong_labels:
        details.append(f"with {100 * feedback.wrong_labels:g}% {_WRONG_ON[feedback.wrong_on]} wrong")
    how = ", ".join(details) or "each label as soon as it had judged the message"
    return f"It started empty, and learned {how}."
