"""Why a message in the journal got its verdict, as things stood then."""

from spamd.config import Config
from spamd.config.users import canonical
from spamd.errors import SpamdError
from spamd.pipeline.explanation import Explanation, explain_recorded, without_reasons
from spamd.store.entries import Entry, RecipientOutcome
from spamd.store.packing import unpack

_MOST_NAMED = 10


def outcomes_to_explain(config: Config, entry: Entry, user: str | None = None) -> list[RecipientOutcome]:
    """That of `user`, or else the first recipient's with each different verdict."""
    if user is None:
        kinds = {(outcome.verdict, outcome.reason): outcome for outcome in reversed(entry.outcomes)}
        return sorted(kinds.values())
    wanted = canonical(user, config.users)
    for outcome in entry.outcomes:
        if wanted == outcome.user or user.lower() == outcome.recipient.lower():
            return [outcome]
    recipients = ", ".join(outcome.recipient for outcome in entry.outcomes[:_MOST_NAMED])
    raise SpamdError(f"message {entry.id} was not for {user}, but for {recipients or 'nobody by name'}")


def explain_entry(entry: Entry, outcome: RecipientOutcome) -> Explanation:
    """Where a shared copy carried another recipient's verdict, that is the one explained."""
    if entry.reasons is None:
        return without_reasons(outcome.verdict)
    decisive = next((other for other in entry.outcomes if other.recipient == outcome.verdict_of), outcome)
    return explain_recorded(entry.reasons, unpack(entry.packed) if entry.packed else None, decisive.position)
