"""A user's setting from careful to strict: what each choice would have changed for them, and saving it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from spamd.admin import access, changes
from spamd.admin.access import Viewer
from spamd.admin.changes import Inverse, Step, Undoing
from spamd.admin.held import DISCARDED, RELEASED
from spamd.admin.thresholds import ThresholdsOf, is_overridden, replayed_action, thresholds_in
from spamd.config import Config
from spamd.model_state import stored_strictness
from spamd.networks import spellings_of_address
from spamd.policy.decision import Action
from spamd.policy.rules import recipient_at
from spamd.policy.second_look import Place
from spamd.policy.strictness import Strictness
from spamd.store.journal import Entry, RecipientOutcome
from spamd.store.store import Store

# The messages that would have gone elsewhere, by where they went and where they would have gone.
Differences = dict[tuple[Place, Place], list[Entry]]


def of_user(store: Store, user: str) -> Strictness:
    return stored_strictness(store, [user]).get(user, Strictness.NORMAL)


def save(store: Store, viewer: Viewer, strictness: Strictness, *, by: str) -> bool:
    """Set the user's strictness, and return whether that changed it."""
    user = viewer.address
    with store.transaction():
        earlier = of_user(store, user)
        if earlier is strictness:
            return False
        _put(store, user, strictness)
        step = Step(f"strictness of {user}", RestoreStrictness(earlier), user)
        detail = f"set the filter to {strictness} for {user}"
        changes.record(store, by, "strictness", detail, [step], viewer=viewer)
    return True


class RestoreStrictness(Inverse):
    earlier: Strictness

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        for step in steps:
            _put(undoing.store, step.user, step.inverse.earlier)


def _put(store: Store, user: str, strictness: Strictness) -> None:
    store.rules.set_strictness(user, None if strictness is Strictness.NORMAL else strictness.value)


def preview(
    store: Store, config: Config, viewer: Viewer, entries: Sequence[Entry]
) -> dict[Strictness, Differences]:
    """Return how each setting would have changed where the user's copies of these entries went on arrival."""
    # The other recipients count, since a shared copy gets the mildest of their verdicts.
    shared = [entry.id for entry in entries if len(entry.grounds) != len(entry.outcomes)]
    whole = {entry.id: entry for entry in store.journal.with_ids(shared)}
    chosen = stored_strictness(store, _users_of(config, [*entries, *whole.values()]))
    choices = {each: thresholds_in(config, chosen | {viewer.address: each}) for each in Strictness}
    found: dict[Strictness, Differences] = {each: defaultdict(list) for each in Strictness}
    for entry in access.parts_of(viewer, entries):
        outcome = entry.outcomes[0]
        went = _place_on_arrival(outcome)
        if went is None or outcome.probability is None or is_overridden(outcome):
            continue
        places = {
            each: _replayed_place(whole.get(entry.id, entry), outcome, thresholds)
            for each, thresholds in choices.items()
        }
        if len(set(places.values())) == 1:  # any difference has another cause, such as a new threshold
            continue
        for strictness, place in places.items():
            if place not in (went, None):
                found[strictness][went, place].append(entry)
    return found


def _users_of(config: Config, entries: Sequence[Entry]) -> set[str]:
    """Return every name under which a recipient of these entries may have a setting."""
    addresses = {outcome.recipient for entry in entries for outcome in entry.outcomes}
    users = {user for address in addresses for user in recipient_at(address, config.users).users}
    return {spelling for user in users for spelling in spellings_of_address(user)}


def _place_on_arrival(outcome: RecipientOutcome) -> Place | None:
    if outcome.action == Action.HOLD or outcome.reason in (RELEASED, DISCARDED):
        return Place.HOLD
    if outcome.action != Action.DELIVER:
        return None
    return Place.JUNK if outcome.verdict == "spam" else Place.INBOX


def _replayed_place(entry: Entry, outcome: RecipientOutcome, thresholds: ThresholdsOf) -> Place | None:
    def is_spam(copy: RecipientOutcome) -> bool:
        probability = copy.model_probability or copy.probability or 0
        return probability >= thresholds(copy.recipient, False).spam

    action = replayed_action(entry, thresholds)
    if action is not Action.DELIVER:
        return Place.HOLD if action is Action.HOLD else None
    return Place.JUNK if all(map(is_spam, entry.sharing_copy_of(outcome))) else Place.INBOX
