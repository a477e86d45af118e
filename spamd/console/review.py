"""The review page: held mail to release or discard, and the unsure messages that would teach the most."""

from collections.abc import Sequence
from fractions import Fraction

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from spamd.admin import access, held, lessons
from spamd.admin.access import normalize_id
from spamd.console import current, formatting, params
from spamd.console.current import notify, notify_changed, redirect_back
from spamd.console.params import PAGE_SIZE
from spamd.errors import SpamdError
from spamd.store.extracts import unpack
from spamd.store.held import HeldMessage
from spamd.store.journal import MICROSECONDS, Entry
from spamd.text import pluralize

routes = Blueprint("review", __name__)

_PREVIEW_CHARS = 200
_MAX_PROBLEMS = 3


@routes.get("/review")
@access.admins
def page() -> ResponseReturnValue:
    store, config, viewer = current.store(), current.config(), current.viewer()
    shows_all, start = "all" in request.args, params.positive_int("before")
    listed, before = held_page(PAGE_SIZE, start, with_confirmed=shows_all)
    if start and not listed:  # all of a later page has been dealt with, and earlier ones may not
        return redirect(url_for(".page", all=1 if shows_all else None))
    domains: Sequence[str | None] = viewer.domains or [None, *config.domains]
    questions = lessons.unsure(store, PAGE_SIZE + 1, viewer)
    return render_template(
        "review.html",
        held=listed,
        waiting=store.held.count(confirmed=False, owners=viewer.owners),
        confirmed=store.held.count(confirmed=True, owners=viewer.owners),
        holds=any(config.thresholds_for(domain).hold for domain in domains),
        shows_all=shows_all,
        before=before,
        labels=lessons.labels(store, [message.entry for message in listed], viewer),
        bars={each.entry.id: access.bar_to_release(viewer, each.entry) for each in listed},
        questions=questions[:PAGE_SIZE],
        has_more_questions=len(questions) > PAGE_SIZE,
        preview_text=_preview_text,
    )


def held_page(
    limit: int, before: int | None, *, with_confirmed: bool
) -> tuple[list[HeldMessage], int | None]:
    """Return a page of held mail, and the `before` of the next page if there is one.

    Mail that somebody has confirmed as spam is left out, unless `with_confirmed` is set.
    """
    viewer = current.viewer()
    found = current.store().held.latest(
        limit + 1,
        before=before and before / MICROSECONDS,
        confirmed=None if with_confirmed else False,
        owners=viewer.owners,
    )
    listed = [part for message in found[:limit] if (part := access.held_part_of(viewer, message))]
    if len(found) <= limit:
        return listed, None
    # A product of floats may round up, and the next page would then repeat this message.
    return listed, int(Fraction(found[limit - 1].entry.time) * MICROSECONDS)


@routes.post("/release")
@access.admins
def release() -> ResponseReturnValue:
    store, config, ids, to = current.store(), current.config(), _ticked_ids(), request.values.getlist("to")
    viewer = current.viewer()
    messages = filter(None, (access.get_held(store, id, viewer) for id in ids))
    entries = {message.entry.id: message.entry for message in messages}  # they are gone afterwards
    done = list(held.release_all(store, config, ids, to=to, by=current.actor(), viewer=viewer))
    if sent := [each for each in done if each.delivered and not each.error]:
        recipients = {outcome.recipient for each in sent for outcome in each.delivered}
        whom = recipients.pop() if len(recipients) == 1 else f"{len(recipients)} recipients"
        what = formatting.describe_entries([entries[each.id] for each in sent])
        learned = ", and learned as good mail" if any(each.taught for each in sent) else ""
        notify_changed(f"Released {what} to {whom}{learned}.")
        for warning in current.warnings().of_mark([entries[each.id] for each in sent], spam=False):
            notify(warning, level="caution")
    problems = [each.error for each in done if each.error]
    for each in done:
        problems += [
            f"{formatting.describe_entries([entries[each.id]])} is still held for {outcome.recipient}. "
            f"The next hop said: {outcome.reply}"
            for outcome in each.refused
        ]
    _notify_problems(problems)
    return redirect_back()


@routes.post("/discard")
@access.admins
def discard() -> ResponseReturnValue:
    store, viewer, to = current.store(), current.viewer(), request.values.getlist("to")
    ids = store.held.confirmed_ids(viewer.owners) if "confirmed" in request.values else _ticked_ids()
    done = list(held.discard_all(store, current.config(), ids, to=to, by=current.actor(), viewer=viewer))
    if count := sum(not each.error for each in done):
        notify(f"Discarded {pluralize(count, 'held message')}{' for ' * bool(to)}{', '.join(to)}.")
    elif not ids:
        notify("Nothing was discarded: no confirmed spam is held now.", level="caution")
    _notify_problems([each.error for each in done if each.error])
    return redirect_back()


def _ticked_ids() -> list[str]:
    if ids := request.values.getlist("id"):
        return list(map(normalize_id, ids))
    raise SpamdError("tick at least one message first")


def _notify_problems(problems: Sequence[str]) -> None:
    for problem in problems[:_MAX_PROBLEMS]:
        notify(formatting.sentence(problem), level="problem")
    if len(problems) > _MAX_PROBLEMS:
        notify(f"{len(problems) - _MAX_PROBLEMS:,} more failed too.", level="problem")


def _preview_text(entry: Entry) -> str:
    return unpack(entry.packed).text[:_PREVIEW_CHARS] if entry.packed else ""
