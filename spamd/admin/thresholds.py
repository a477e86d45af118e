"""Changes of thresholds: whether one is valid, whether it can work here, saving it, and its preview."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import UNSET

from spamd.admin import access, held
from spamd.admin.access import OPERATOR, Viewer
from spamd.admin.changes import Inverse, StaleError, Step, Undoing, record, require_unchanged
from spamd.config import Config, editing
from spamd.config.editing import Changes, Threshold, own_thresholds, with_changes
from spamd.config.loading import parse
from spamd.config.settings import Domain, Thresholds
from spamd.errors import SpamdError
from spamd.model.odds import logit
from spamd.model_state import stored_strictness
from spamd.networks import ascii_domain
from spamd.policy.decision import Action, Grounds, action_for, mildest, thresholds_of
from spamd.policy.overrides import GTUBE
from spamd.policy.rules import RuleBook, recipient_at
from spamd.policy.strictness import Strictness
from spamd.store.journal import Entry, RecipientOutcome, Search
from spamd.store.stats import Scored
from spamd.store.store import Store

NAMES = ("unsure", "spam", "hold", "reject")
MOST_REPLAYED = 50_000  # few enough that the preview keeps up with a slider

_OFF = 2.0  # above every probability
_WORDS = {"reject": "refuse"}  # as the console says it
_NEVER_HELD = ("spamc", "filter", "sort")  # values of an entry's `via`
_MOST_LISTED = 10
_POSITION_DEPTH = 100  # how many of the latest entries show where spamd stands
_PAGE = 500  # entries in memory at once

# By a recipient's address, and whether an override set the verdict, which their strictness yields to.
ThresholdsOf = Callable[[str, bool], Thresholds]


class Effect(NamedTuple):
    """The effect of moving one threshold. Each recipient counts once."""

    name: str
    before: float | None
    after: float | None
    is_stricter: bool
    spam: int  # how many would cross the threshold, by their label
    ham: int
    unlabelled: int
    likely_spam: int  # the sum of the probabilities of the unlabelled
    labelled_ham: list[Entry]  # a few examples of `ham`
    likeliest_ham: list[Entry]  # the few of `unlabelled` with the lowest probabilities
    is_upper_bound: bool = False  # some of the mail was judged by a release that recorded no grounds
    obstacle: str | None = None  # why this threshold can have no effect here

    @property
    def total(self) -> int:
        return self.spam + self.ham + self.unlabelled


def validation_errors(config: Config, changes: Changes, domain: str | None) -> list[str]:
    """Return the reasons why these changes would be refused, such as thresholds out of order."""
    changed = with_changes(config, changes, domain)
    if problem := _disorder(changed, domain):
        return [problem]
    return [
        f"{other} has {_settings_in_words(own_thresholds(changed, other))} of its own. {problem}"
        for other in changed.domains
        if (problem := _disorder(changed, other))
    ]


def _disorder(config: Config, domain: str | None) -> str | None:
    proposed = config.thresholds_for(domain)
    if proposed.unsure > proposed.spam:
        return "Unsure cannot start above spam. Lower the one, or raise the other."
    if min(proposed.hold or _OFF, proposed.reject or _OFF) < proposed.spam:
        return "Only spam can be held or refused, so those thresholds cannot start below it."
    if proposed.reject and config.model.kind != "calibrated":
        return "Only the calibrated model can refuse mail. This site's model is too sure of itself for that."
    return None


def obstacles(store: Store, config: Config) -> dict[str, str]:
    """Return why `hold` or `reject` can have no effect in spamd's position, for each that can have none."""
    protocols, found = {listener.protocol for listener in config.listeners}, {}
    if not config.relays and "milter" not in protocols:
        found["hold"] = (
            "Nothing can be held here: only the SMTP, LMTP and milter positions can keep mail back."
        )
    elif not config.relays and config.deliver is None:
        found["hold"] = (
            "Nothing can be held here: without `deliver:`, a milter has nowhere to release mail to."
        )
    if "milter" not in protocols and (not protocols & {"smtp", "smtps"} or _is_after_the_queue(store)):
        found["reject"] = (
            "Nothing can be refused here: spamd can refuse mail only as a milter or before the queue, "
            "while the sender still waits."
        )
    return found


def _is_after_the_queue(store: Store) -> bool:
    """Whether the mail server had accepted all of the latest mail that came by SMTP."""
    latest = [each for each in store.journal.search(Search(), _POSITION_DEPTH).entries if _came_by_smtp(each)]
    return bool(latest) and all(entry.queue_id for entry in latest)


def _came_by_smtp(entry: Entry) -> bool:
    return entry.via.startswith("ESMTP")


def save(
    store: Store,
    path: Path,
    changes: Changes,
    domain: str | None,
    based_on: Thresholds,
    *,
    by: str,
    viewer: Viewer = OPERATOR,
) -> str:
    """Write thresholds to the configuration file, and return the change in words. It reloads no daemon.

    It is refused if one of them is no longer as in `based_on`, which is what the admin went by.
    """
    domain = domain and ascii_domain(domain)
    access.require_domain(viewer, domain)
    detail = f"set the thresholds for {domain or 'the site'}: {_settings_in_words(changes)}"
    with store.transaction():  # so that only one admin edits the file at a time
        require_unchanged(
            store, (_target(name, whose) for name in changes for whose in (domain, None)), viewer
        )
        data = editing.read(path, changes, domain)
        config, written = parse(data, path), editing.written_thresholds(data, path, domain)
        for name in changes:
            if (found := getattr(config.thresholds_for(domain), name)) != getattr(based_on, name):
                raise StaleError(
                    f"nothing was changed: {_file(path, viewer)} now has "
                    f"{_settings_in_words({name: found})}. "
                    "If that is not shown here, spamd has to be reloaded first"
                )
        was_bare = bool(domain) and config.domains.get(domain or "") == Domain()
        steps = [
            Step(
                _target(name, domain),
                RestoreThreshold(name, domain, written.get(name, UNSET), value, was_bare),
            )
            for name, value in changes.items()
        ]
        record(store, by, "thresholds", detail, steps, domain=domain, viewer=viewer)
        editing.save_thresholds(path, changes, domain)
    return detail


class RestoreThreshold(Inverse):
    """Put a threshold in the configuration file back as it was, or take it out if it was not there."""

    name: str
    domain: str | None
    before: Threshold = UNSET
    after: Threshold = UNSET
    keep_domain: bool = False  # the file listed the domain without a setting

    @classmethod
    def apply(cls, undoing: Undoing, steps: Sequence[Step[Self]]) -> None:
        path, inverses = undoing.config_path, [step.inverse for step in steps]
        if path is None:
            raise SpamdError("this spamd was started without a configuration file, so it cannot undo that")
        domain, earlier = inverses[0].domain, {each.name: each.before for each in inverses}
        data = editing.read(path, earlier, domain)
        written = editing.written_thresholds(data, path, domain)
        for each in inverses:
            found = _settings_in_words({each.name: written.get(each.name, UNSET)})
            if found != _settings_in_words({each.name: each.after}):  # in words, they are rounded alike
                raise StaleError(
                    f"nothing was undone: {_file(path, undoing.viewer)} now has {found}. "
                    "It was edited since, or that change was made on another machine"
                )
        if problems := validation_errors(parse(data, path), earlier, domain):
            raise StaleError(f"nothing was undone: the other thresholds have changed since. {problems[0]}")
        editing.save_thresholds(path, earlier, domain, keep_domain=inverses[0].keep_domain)
        undoing.has_edited_config = True


def _file(path: Path, viewer: Viewer) -> str:
    return str(path) if viewer.is_operator else "the configuration"


def _target(name: str, domain: str | None) -> str:
    return f"threshold {name} for {domain or 'the site'}"


def _settings_in_words(settings: Changes) -> str:
    def in_words(value: Threshold) -> str:
        if value is UNSET:
            return "not set"
        return "off" if value is None else f"from {100 * value:.10g}%"

    return ", ".join(f"{_WORDS.get(name, name)} {in_words(value)}" for name, value in settings.items())


def effects(
    store: Store,
    config: Config,
    changes: Changes,
    domain: str | None,
    since: float,
    viewer: Viewer = OPERATOR,
) -> list[Effect]:
    """Return the effect of each change on the viewer's mail since then, given that the others are made."""
    since = max(since, store.journal.start_of_latest(MOST_REPLAYED))
    proposed = with_changes(config, changes, domain)
    in_force = config.thresholds_for(domain)
    barred = obstacles(store, config)
    return [
        _effect(store, proposed, name, getattr(in_force, name), domain, since, barred.get(name), viewer)
        for name in changes
    ]


def _effect(
    store: Store,
    proposed: Config,
    name: str,
    before: float | None,
    domain: str | None,
    since: float,
    obstacle: str | None,
    viewer: Viewer,
) -> Effect:
    after = getattr(proposed.thresholds_for(domain), name)
    low, high = sorted([before or _OFF, after or _OFF])
    chosen = stored_strictness(store)
    old = thresholds_in(with_changes(proposed, {name: before}, domain), chosen)
    new = thresholds_in(proposed, chosen)
    is_stricter = after == low
    if chosen:  # for some users, the thresholds lie elsewhere
        low = low if low == _OFF else Strictness.STRICT.moved(low)
        high = high if high == _OFF else Strictness.CAREFUL.moved(high)
    moved: list[Scored]
    if obstacle:
        moved, is_upper_bound = [], False
    elif name in (Action.HOLD, Action.REJECT):
        # The grounds for refusing may be far below the probability, but are never above it.
        candidates = store.stats.in_band(
            low, _OFF if name == Action.REJECT else high, since, GTUBE.name, viewer.owners
        )
        moved, is_upper_bound = _with_other_action(store, candidates, Action(name), old, new, viewer)
    else:
        candidates = store.stats.in_band(low, high, since, owners=viewer.owners)
        moved, is_upper_bound = _with_other_verdict(store, candidates, name, old, new), False
    ham = [each for each in moved if each.spam is False]
    unlabelled = [each for each in moved if each.spam is None]
    return Effect(
        name,
        before,
        after,
        is_stricter=is_stricter,
        spam=len(moved) - len(ham) - len(unlabelled),
        ham=len(ham),
        unlabelled=len(unlabelled),
        likely_spam=round(sum(each.probability for each in unlabelled)),
        labelled_ham=access.parts_of(viewer, _least_suspect(store, ham)),
        likeliest_ham=access.parts_of(viewer, _least_suspect(store, unlabelled)),
        is_upper_bound=is_upper_bound,
        obstacle=obstacle,
    )


def thresholds_in(config: Config, strictness: dict[str, Strictness]) -> ThresholdsOf:
    book = RuleBook(strictness=strictness)

    @cache
    def of(address: str, has_override: bool) -> Thresholds:
        recipient = recipient_at(address, config.users)
        thresholds = thresholds_of(config, recipient)
        return thresholds if has_override else book.strictness_of(recipient).applied_to(thresholds)

    return of


def _with_other_verdict(
    store: Store, candidates: list[Scored], name: str, old: ThresholdsOf, new: ThresholdsOf
) -> list[Scored]:
    """Return the deliveries that pass the threshold `name` under only one of the two configurations."""

    def passes(copy: list[Scored], thresholds: ThresholdsOf) -> bool:
        return all(each.probability >= getattr(thresholds(each.recipient, False), name) for each in copy)

    by_id = defaultdict(list)
    for each in candidates:
        if not is_overridden(each):
            by_id[each.id].append(each)
    # A shared copy gets the mildest verdict. The entry is needed only where its recipients would differ.
    mixed = [
        id
        for id, deliveries in by_id.items()
        if len({(passes([each], old), passes([each], new)) for each in deliveries}) > 1
    ]
    split = (entry for entry in _entries(store, mixed) if len(entry.sharing_copy_of(entry.outcomes[0])) == 1)
    copies = [[each] for entry in split for each in by_id.pop(entry.id)]
    copies += by_id.values()
    return [each for copy in copies if passes(copy, old) != passes(copy, new) for each in copy]


def _with_other_action(
    store: Store,
    candidates: list[Scored],
    action: Action,
    old: ThresholdsOf,
    new: ThresholdsOf,
    viewer: Viewer,
) -> tuple[list[Scored], bool]:
    """Return the deliveries that get `action` under only one of the two, and whether any is an estimate."""
    by_id = {each.id: each for each in candidates}
    moved, is_upper_bound = [], False
    for entry in _entries(store, list(by_id)):
        if (replayed_action(entry, old) is action) != (replayed_action(entry, new) is action):
            own = [each for each in entry.outcomes if viewer.owns(each.user)]
            moved += [by_id[entry.id]._replace(recipient=each.recipient) for each in own]
            is_upper_bound |= not entry.grounds
    return moved, is_upper_bound


def _entries(store: Store, ids: Sequence[str]) -> Iterator[Entry]:
    for start in range(0, len(ids), _PAGE):
        yield from store.journal.with_ids(ids[start : start + _PAGE])


def replayed_action(entry: Entry, thresholds: ThresholdsOf) -> Action:
    """Return the action that these thresholds would have given the whole message."""
    return mildest(
        action_for(_grounds(entry, outcome), thresholds(outcome.recipient, is_overridden(outcome)))
        for outcome in entry.outcomes
    )


def _grounds(entry: Entry, outcome: RecipientOutcome) -> Grounds:
    """Return the recorded grounds, or for an earlier release's entry the strongest that it can have had."""
    if recorded := entry.grounds_of(outcome):
        return Grounds(recorded.hold, recorded.reject, Action(recorded.by_rule))
    probability = outcome.model_probability or outcome.probability
    if not probability or (is_overridden(outcome) and outcome.verdict == "ham"):
        return Grounds()
    log_odds = math.inf if probability == 1 or outcome.reason == GTUBE.name else logit(probability)
    may_hold = entry.via not in _NEVER_HELD
    may_refuse = (
        may_hold and not entry.via.startswith("LMTP") and not (_came_by_smtp(entry) and entry.queue_id)
    )
    return Grounds(log_odds if may_hold else -math.inf, log_odds if may_refuse else -math.inf)


def is_overridden(delivery: Scored | RecipientOutcome) -> bool:
    return delivery.reason not in (None, held.RELEASED, held.DISCARDED)


def _least_suspect(store: Store, found: Iterable[Scored]) -> list[Entry]:
    in_order = sorted(found, key=lambda each: each.probability)
    ids = list(dict.fromkeys(each.id for each in in_order))[:_MOST_LISTED]
    return sorted(store.journal.with_ids(ids), key=lambda entry: ids.index(entry.id))
