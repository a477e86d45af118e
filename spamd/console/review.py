"""The review page: held mail to release or discard, and the unsure messages that would teach the most."""

from collections.abc import Sequence

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from spamd.admin import access, held, lessons
from spamd.admin.access import normalize_id
from spamd.admin.rule_warnings import RuleWarnings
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
@access.operators
def page() -> ResponseReturnValue:
    store, config = current.store(), current.config()
    shows_all, start = "all" in request.args, params.positive_int("before")
    listed, before = held_page(PAGE_SIZE, start, with_confirmed=shows_all)
    if start and not listed:  # all of a later page has been dealt with, and earlier ones may not
        return redirect(url_for(".page", all=1 if shows_all else None))
    thresholds = [config.thresholds, *map(config.thresholds_for, config.domains)]
    questions = lessons.unsure(store, PAGE_SIZE + 1)
    return render_template(
        "review.html",
        held=listed,
        waiting=store.held.count(confirmed=False),
        confirmed=store.held.count(confirmed=True),
        holds=any(each.hold for each in thresholds),
        shows_all=shows_all,
        before=before,
        labels=lessons.labels(store, [message.entry for message in listed]),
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
    found = current.store().held.latest(
        limit + 1, before=before and before / MICROSECONDS, confirmed=None if with_confirmed else False
    )
    return found[:limit], int(found[limit - 1].entry.time * MICROSECONDS) if len(found) > limit else None


@routes.post("/release")
@access.operators
def release() -> ResponseReturnValue:
    store, config, ids, to = current.store(), current.config(), _ticked_ids(), request.values.getlist("to")
    messages = filter(None, map(store.held.get, ids))
    entries = {message.entry.id: message.entry for message in messages}  # they are gone afterwards
    done = list(held.release_all(store, config, ids, to=to, by=current.actor()))
    if sent := [each for each in done if each.delivered and not each.error]:
        recipients = {outcome.recipient for each in sent for outcome in each.delivered}
        whom = recipients.pop() if len(recipients) == 1 else f"{len(recipients)} recipients"
        what = formatting.describe_entries([entries[each.id] for each in sent])
        learned = ", and learned as good mail" if any(each.taught for each in sent) else ""
        notify_changed(f"Released {what} to {whom}{learned}.")
        for warning in RuleWarnings(store, config).of_mark([entries[each.id] for each in sent], spam=False):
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
@access.operators
def discard() -> ResponseReturnValue:
    store, to = current.store(), request.values.getlist("to")
    ids = store.held.confirmed_ids() if "confirmed" in request.values else _ticked_ids()
    done = list(held.discard_all(store, current.config(), ids, to=to, by=current.actor()))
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
