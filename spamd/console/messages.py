"""The pages that search the journal, explain a message, and teach from it."""

from itertools import chain

from flask import Blueprint, render_template, url_for
from flask.typing import ResponseReturnValue

from spamd.admin import access, journal, lessons, recall
from spamd.console import current, formatting, params
from spamd.console.current import notify, notify_changed, redirect_back
from spamd.console.params import PAGE_SIZE
from spamd.errors import SpamdError
from spamd.store.journal import MICROSECONDS

routes = Blueprint("messages", __name__)

_SEARCH_PARAMETERS = ("to", "from", "subject", "id", "login", "verdict", "action", "since", "until")


@routes.get("/messages")
@access.admins
def page() -> str:
    entries, before = journal.search_with_deadline(
        current.store(),
        current.config(),
        params.search(),
        PAGE_SIZE,
        params.positive_int("before"),
        viewer=current.viewer(),
    )
    filters = {name: typed for name in _SEARCH_PARAMETERS if (typed := params.text(name))}
    return render_template(
        "messages.html",
        entries=entries,
        labels=lessons.labels(current.store(), entries, current.viewer()),
        filters=filters,
        verdicts=formatting.VERDICTS,
        actions=formatting.ACTIONS,
        journal=current.config().journal,
        older=before and url_for(".page", before=before, **filters),  # type: ignore[arg-type]
        searched_back_to=before / MICROSECONDS if before and len(entries) < PAGE_SIZE else None,
    )


@routes.get("/messages/<id>")
@access.admins
def detail(id: str) -> str:
    store, config, entry = current.store(), current.config(), params.entry(id)
    viewer = current.viewer()
    outcomes = journal.outcomes_to_explain(config, entry, params.text("user"))
    copy = params.positive_int("copy")  # counted from 1; an address would not do, as it can occur twice
    outcome = next(chain((each for each in entry.outcomes if each.position + 1 == copy), outcomes), None)
    taught, warnings = lessons.of_message(store, entry.identity, viewer), current.warnings()
    held = access.get_held(store, entry.id, viewer)
    return render_template(
        "message.html",
        entry=entry,
        outcome=outcome,
        explanation=outcome and journal.explain_entry(entry, outcome, access.quotable_rules(store, viewer)),
        extract=access.extract_of(viewer, entry),
        held=held,
        bar_to_release=held and access.bar_to_release(viewer, held.entry),
        recalled=recall.recalled_users(store, entry),
        lessons=taught,
        overruled=dict.fromkeys(text for event in taught for text in warnings.of_lesson(event, entry.id)),
        can_be_taught=lessons.can_be_taught(entry),
    )


@routes.get("/messages/<id>/similar")
@access.admins
def near_copies(id: str) -> str:
    store, viewer, entry = current.store(), current.viewer(), params.entry(id)
    copies = journal.near_copies(store, entry, limit=PAGE_SIZE + 1, depth=journal.QUICK_DEPTH, viewer=viewer)
    labels = lessons.labels(store, [copy.entry for copy in copies], viewer)
    return render_template(
        "similar.html", entry=entry, copies=copies, labels=labels, most=PAGE_SIZE, depth=journal.QUICK_DEPTH
    )


@routes.post("/teach")
@access.admins
def teach() -> ResponseReturnValue:
    store, config = current.store(), current.config()
    if (label := params.choice("as", ("spam", "ham"))) is None:
        raise SpamdError("say whether it is spam or good mail")
    is_spam, entries = label == "spam", params.selected_entries()
    lessons.teach_all(store, config, entries, spam=is_spam, by=current.actor(), viewer=current.viewer())
    if store.audit.recorded:
        what = formatting.describe_entries(entries)
        text = f"Marked {what} as {formatting.label(is_spam)}. The filter learns it within seconds."
        notify_changed(text)
    else:
        notify(f"Nothing changed: that was marked as {formatting.label(is_spam)} already.")
    for warning in current.warnings().of_mark(entries, spam=is_spam):
        notify(warning, level="caution")
    return redirect_back()
