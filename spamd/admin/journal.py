"""Finds messages in the journal, explains their verdicts, finds their near copies, and writes them as JSON.

The commands and the console share it. An id or a user that matches nothing raises SpamdError with the reason.
"""

import time
from collections.abc import Container, Iterator, Sequence
from email.utils import parseaddr
from functools import cache
from typing import Any, NamedTuple

from spamd.admin import access
from spamd.admin.access import OPERATOR, Viewer, normalize_id
from spamd.config import Config
from spamd.config.logins import canonical_login
from spamd.config.users import as_written, canonical
from spamd.errors import SpamdError
from spamd.evidence import minhash
from spamd.explanation.explain import Explanation, explain_reasons, without_reasons
from spamd.explanation.reasons import decode_reasons
from spamd.policy.verdict import UNJUDGED
from spamd.store.extracts import unpack
from spamd.store.journal import MICROSECONDS, Entry, Page, RecipientOutcome, Search, is_address
from spamd.store.store import Store
from spamd.text import iso_time

Json = dict[str, Any]

NEAR_COPY_SIMILARITY = 0.6  # the share of words and word pairs that near copies have in common
QUICK_DEPTH = 100_000  # how many entries a web page can compare without a noticeable delay

_PAGE_SIZE = 2000
_MAX_RECIPIENTS_NAMED = 10
_SEARCH_SECONDS = 0.6
_TIME_SLICES = 24
_FIRST_COLUMNS = ("id", "time", "from", "to", "subject")


def search(
    store: Store,
    config: Config,
    query: Search,
    limit: int,
    before: int | None = None,
    viewer: Viewer = OPERATOR,
) -> Page:
    """Return one page of the viewer's matches, newest first. `before` is the previous page's `next`.

    Addresses and ids may be given as people type them.
    """
    normal = query._replace(
        to=expand_users(config, query.to, viewer),
        owners=viewer.owners or query.owners,
        sender=query.sender and _bare_address(query.sender),
        id=query.id and normalize_id(query.id),
        login=query.login and canonical_login(query.login, config.users),
    )
    entries, following = store.journal.search(normal, limit, before)
    return Page(access.parts_of(viewer, entries), following)


def quick_search(store: Store, viewer: Viewer) -> Search:
    """Return a search for the viewer's mail that a web page can wait for.

    No index leads to a domain's mail, so the whole journal would be read for a domain that gets little.
    """
    since = None if viewer.is_operator else store.journal.start_of_latest(QUICK_DEPTH)
    return Search(owners=viewer.owners, since=since)


def search_all(store: Store, config: Config, query: Search) -> Iterator[Entry]:
    """Yield every match, newest first, reading a page at a time."""
    before = None
    while True:
        entries, before = search(store, config, query, _PAGE_SIZE, before)
        yield from entries
        if before is None:
            return


def search_with_deadline(
    store: Store,
    config: Config,
    query: Search,
    limit: int,
    before: int | None,
    seconds: float = _SEARCH_SECONDS,
    viewer: Viewer = OPERATOR,
) -> Page:
    """Return the matches that can be found in about `seconds`.

    A search that no index serves goes back one slice of time after another. So a page may be short or
    empty, and still have a `next`.
    """
    if query.id or query.mail_id or query.login or any(map(is_address, [*query.to, query.sender or ""])):
        return search(store, config, query, limit, before, viewer)
    deadline, now = time.monotonic() + seconds, time.time()
    oldest = max(store.journal.oldest() or now, query.since or 0)
    slice_start = min(now, before / MICROSECONDS if before else now, query.until or now)
    slice_seconds = max(1.0, (now - oldest) / _TIME_SLICES)
    entries: list[Entry] = []
    while True:
        slice_start -= slice_seconds
        is_last = slice_start <= oldest
        in_slice = query if is_last else query._replace(since=slice_start)
        found = search(store, config, in_slice, limit - len(entries), before, viewer)
        entries += found.entries
        if found.next or is_last:
            return Page(entries, found.next)
        before = int(slice_start * MICROSECONDS)
        if len(entries) == limit or time.monotonic() > deadline:
            return Page(entries, before)


def expand_users(config: Config, names: Sequence[str], viewer: Viewer = OPERATOR) -> list[str]:
    """Return each name as typed and as its canonical user, so that an alias finds all that user's mail."""
    typed = list(map(_bare_address, names))
    written = [as_written(name, config.users) for name in typed]
    # Where another domain's alias leads is not the viewer's to find out.
    followed = [
        canonical(name, config.users)
        for name, plain in zip(typed, written, strict=True)
        if viewer.owns(plain)
    ]
    return typed + written + followed


def _bare_address(typed: str) -> str:
    """Return the address or domain in "Ann <ann@example.org>", "mailto:..." or "*@example.org"."""
    address = parseaddr(typed)[1] if "<" in typed else typed.strip().removeprefix("mailto:")
    return address.removeprefix("*@").removeprefix("*.").removesuffix("@") or typed


def outcomes_to_explain(config: Config, entry: Entry, user: str | None = None) -> list[RecipientOutcome]:
    """Return the first outcome with each distinct explanation, of all recipients or of `user`."""
    outcomes = entry.outcomes if user is None else _outcomes_for(config, entry, user)
    decoded = cache(decode_reasons)
    kinds: dict[object, RecipientOutcome] = {}
    for outcome in outcomes:
        reasons, start = entry.reasons_for(outcome)
        own = decoded(reasons).recipients[outcome.position - start] if reasons else None
        overruled = own and (own.unapplied_rules, own.applied_rule, own.reason, own.strictness)
        afterwards = entry.withheld(outcome), describe_second_look(outcome)
        kinds.setdefault((outcome.verdict, outcome.reason, afterwards, overruled), outcome)
    return list(kinds.values())


def _outcomes_for(config: Config, entry: Entry, user: str) -> list[RecipientOutcome]:
    names = {canonical(user, config.users), as_written(user, config.users), user.lower()}
    found = [
        each
        for each in entry.outcomes
        if names & {each.user, each.original_recipient, each.recipient.lower()}
    ]
    if found:
        return found
    named = ", ".join(outcome.recipient for outcome in entry.outcomes[:_MAX_RECIPIENTS_NAMED])
    others = len(entry.outcomes) - _MAX_RECIPIENTS_NAMED
    more = f" and {others} more" if others > 0 else ""
    raise SpamdError(f"message {entry.id} was not for {user}, but for {named or 'nobody by name'}{more}")


def explain_entry(
    entry: Entry, outcome: RecipientOutcome, quotable_rules: Container[str] | None = None
) -> Explanation:
    """Explain a verdict from the reasons stored at delivery.

    If a shared copy carried another recipient's verdict, that verdict is the one explained, unless that
    recipient is not in this part of the entry.
    """
    reasons, start = entry.reasons_for(outcome)
    if reasons is None or outcome.verdict == UNJUDGED.label:
        rule = outcome.reason if _is_by_rule_alone(outcome) else None
        return without_reasons(outcome.verdict, rule, is_internal=reasons is not None)
    same_copy = (other for other in entry.outcomes if entry.reasons_for(other)[1] == start)
    verdict_of = next(
        (each.position - start for each in same_copy if each.recipient == outcome.verdict_of), None
    )
    extract = unpack(entry.packed) if entry.packed else None
    is_shared = outcome.verdict_of is not None
    return explain_reasons(
        reasons,
        extract,
        outcome.position - start,
        verdict_of=verdict_of,
        is_shared=is_shared,
        quotable_rules=quotable_rules,
    )


def _is_by_rule_alone(outcome: RecipientOutcome) -> bool:
    return outcome.verdict in ("ham", "spam") and outcome.probability is None


class NearCopy(NamedTuple):
    """Another message of the same campaign."""

    entry: Entry
    similarity: float  # 1 for the same text


def near_copies(
    store: Store,
    entry: Entry,
    *,
    limit: int | None = None,
    depth: int | None = None,
    viewer: Viewer = OPERATOR,
) -> list[NearCopy]:
    """Return an entry's near copies in the viewer's mail, newest first, among the latest `depth` entries."""
    if entry.minhash is None:
        return []
    similarities: dict[str, float] = {}
    since = store.journal.start_of_latest(depth) if depth else 0
    for ids, others in store.journal.minhashes(viewer.owners, since):
        shares = minhash.similarity(entry.minhash, others)
        similarities.update(
            (ids[index], float(shares[index])) for index in (shares >= NEAR_COPY_SIMILARITY).nonzero()[0]
        )
        similarities.pop(entry.id, None)
        if limit and len(similarities) >= limit:
            break
    return [
        NearCopy(found, similarities[found.id])
        for found in access.parts_of(viewer, store.journal.with_ids(list(similarities)[:limit]))
    ]


def entry_as_json(entry: Entry) -> Json:
    """Return an entry as the console's API gives it, with its recipients in a list."""
    recipients = [
        _recipient_fields(each) | _newer_fields(entry, each) | _second_look_fields(each)
        for each in entry.outcomes
    ]
    return _message_fields(entry) | {"login": entry.login, "recipients": recipients}


def recipient_records(entry: Entry, **more: object) -> list[Json]:
    """Return an entry as `spamd log` gives it: a flat record for each recipient, keys in column order.

    Newer fields come last, since programs may read the CSV by position.
    """
    column_order, message = dict.fromkeys(_FIRST_COLUMNS), _message_fields(entry) | more
    login = {"login": entry.login}
    return [
        column_order
        | _recipient_fields(outcome)
        | message
        | _newer_fields(entry, outcome)
        | login
        | _second_look_fields(outcome)
        for outcome in entry.outcomes
    ]


def _message_fields(entry: Entry) -> Json:
    return {
        "id": entry.id,
        "time": iso_time(entry.time),
        "from": entry.author_address or entry.sender,
        "subject": entry.subject,
        "message_id": entry.message_id,
        "queue_id": entry.queue_id,
        "sender": entry.sender,
        "client": entry.client,
        "via": entry.via,
        "size": entry.size,
    }


def _recipient_fields(outcome: RecipientOutcome) -> Json:
    return {
        "to": outcome.recipient or None,
        "verdict": outcome.verdict,
        "probability": outcome.probability,
        "action": outcome.action,
        "reason": outcome.reason,
        "verdict_of": outcome.verdict_of,
        "model_probability": outcome.model_probability,
        "reply": outcome.reply,
    }


def _newer_fields(entry: Entry, outcome: RecipientOutcome) -> Json:
    grounds = entry.grounds_of(outcome)
    return {
        "withheld": entry.withheld(outcome),
        "original_to": outcome.original_recipient,
        "rule": grounds and grounds.rule,
        "rule_scope": grounds and grounds.rule_scope,
    }


def _second_look_fields(outcome: RecipientOutcome) -> Json:
    return {
        "moved_to": outcome.moved_to,
        "moved_back_by": outcome.moved_back_by,
        "second_look": describe_second_look(outcome),
    }


def describe_second_look(outcome: RecipientOutcome) -> str | None:
    """Return a clause on what a second look did with this copy and why, or None if it did nothing."""
    if outcome.moved_to is None:
        return None
    if outcome.reason == "released":
        done, undone = "released it", "moved it to Junk"
    elif outcome.moved_to == "junk":
        done, undone = "moved it to Junk", "moved it back"
    else:
        done, undone = "moved it from Junk to the inbox", "moved it back"
    afterwards = f"; then {outcome.moved_back_by} {undone}" if outcome.moved_back_by else ""
    return f"a second look {done}, because {outcome.move_reason}{afterwards}"
