"""What a pass needs to know of a copy in a folder. It runs in a sandbox."""

from email.utils import parseaddr
from functools import partial
from typing import NamedTuple

from spamd.config import Config
from spamd.mail import trace, wrappers
from spamd.mail.identity import identity
from spamd.mail.message import Entity, looks_like_mail, parse
from spamd.pipeline.readers import Readers
from spamd.pipeline.teaching import readers_for
from spamd.training.studies import Study, study

NOTHING_ATTACHED = "no message is attached to it"

_IS_SPAM = {b"spam": True, b"ham": False, b"unsure": False}
_LONGEST_AUTHOR = 300


class Job(NamedTuple):
    raw: bytes
    attached: bool  # learn the messages attached to it, not itself
    owner: str


class Examined(NamedTuple):
    study: Study
    identity_of_copy: bytes  # as the journal has it: another if the study looked through a wrapper
    flagged: bool | None  # whether we called it spam; None if we gave no verdict
    delivery: str
    is_submission: bool  # its author logged in to this site to send it
    is_by_owner: bool  # as far as its From header says


# The messages to learn from a copy, or else why there are none.
Examiners = Readers[Job, list[Examined] | str]


def examiners(config: Config) -> Examiners:
    verdict_header = f"{config.headers.prefix}-verdict".lower().encode()
    serves_exim = any(listener.protocol == "spamc" for listener in config.listeners)
    return readers_for(partial(_examine, verdict_header, serves_exim))


def _examine(verdict_header: bytes, serves_exim: bool, job: Job) -> list[Examined] | str:
    if not looks_like_mail(job.raw):
        return "it is not mail"
    copy = parse(job.raw)
    examined = []
    for message in wrappers.attached(copy) if job.attached else [copy]:
        flagged = _IS_SPAM.get(message.get(verdict_header))
        if flagged is None and serves_exim:
            flagged = _flagged_through_exim(message)
        studied = study(message)
        examined.append(
            Examined(
                studied,
                identity(message) if studied.was_marked else studied.identities.current,
                flagged,
                trace.delivery(message.fields),
                trace.is_submission(message.fields),
                _is_from(job.owner, message),
            )
        )
    return examined or NOTHING_ATTACHED


def _flagged_through_exim(message: Entity) -> bool | None:
    """Exim writes the headers itself, and may add no more than a score and a flag."""
    is_spamassassins = b"x-spam-status" in message.first or b"x-spam-checker-version" in message.first
    if b"x-spam-score" not in message.first or is_spamassassins:
        return None
    return message.get(b"x-spam-flag").upper() == b"YES"


def _is_from(address: str, message: Entity) -> bool:
    author = message.get(b"from")[-_LONGEST_AUTHOR:].decode(errors="replace").lower()
    return "@" in address and address in author and parseaddr(author)[1] == address
