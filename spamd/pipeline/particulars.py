"""What the store keeps of a message's content. It is gathered in the sandbox, which has read it."""

from typing import NamedTuple

from spamd.evidence.fields import sender_address
from spamd.mail.extract import Extract
from spamd.mail.identity import identity
from spamd.mail.message import Entity
from spamd.pipeline import reasons
from spamd.pipeline.judge import Case, Judge, Judgement
from spamd.policy.decision import Action
from spamd.store.packing import pack
from spamd.store.sketches import sketch_of


class Particulars(NamedTuple):
    author: str = ""
    author_address: str = ""
    subject: str = ""
    message_id: str | None = None
    identity: bytes | None = None
    wire_signs: tuple[str, ...] | None = None  # those that all recipients share; None if nothing was checked
    reasons: bytes | None = None
    packed: bytes | None = None
    sketch: bytes | None = None


def of_headers(message: Entity, extract: Extract) -> Particulars:
    """Enough to find the message, and too little to learn it."""
    message_id = message.get(b"message-id").decode(errors="replace")
    return Particulars(extract.sender, sender_address(extract), extract.subject, message_id or None)


def of_judged(message: Entity, case: Case, judge: Judge, judgement: Judgement) -> Particulars:
    found = of_headers(message, case.extract)._replace(
        identity=identity(message), wire_signs=_shared_wire_signs(case)
    )
    is_held = any(decision.action is Action.HOLD for decision in judgement.decisions)
    if judge.config.journal is None and not is_held:
        return found
    return found._replace(
        reasons=reasons.record(judge, judgement),
        packed=pack(case.extract),
        sketch=sketch_of(judgement.features),
    )


def _shared_wire_signs(case: Case) -> tuple[str, ...] | None:
    if not case.wire_signs:
        return None
    first, *others = case.wire_signs
    return tuple(name for name in first if all(name in other for other in others))
