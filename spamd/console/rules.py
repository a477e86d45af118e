"""The page that lists, tries, adds and removes allow and block rules."""

from typing import Any

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from spamd.admin import access, rule_preview, rules
from spamd.console import current, formatting, params
from spamd.console.current import notify, notify_changed, redirect_back
from spamd.errors import SpamdError
from spamd.evidence.domains import is_public_suffix
from spamd.evidence.signs import SIGNS
from spamd.model_state import policy_rule
from spamd.policy.conditions import Conditions
from spamd.store.rules import Kind, StoredRule

routes = Blueprint("rules", __name__)

_MAX_LISTED = 200
_KINDS: dict[str, Kind] = {"allow": "allow", "block": "block"}


@routes.get("/rules")
@access.admins
def page(**of_preview: Any) -> str:
    wanted = params.text("find") or ""
    latest, count = _latest_rules(wanted)
    warnings = current.warnings()
    listed = [(rule, warnings.of(rule)) for rule in latest]
    return render_template(
        "rules.html",
        rules=listed,
        count=count,
        wanted=wanted,
        signs=SIGNS,
        conditions_of=rules.conditions_of,
        **of_preview,
    )


def _latest_rules(wanted: str) -> tuple[list[StoredRule], int]:
    """Return the latest of the viewer's rules that have this text, and the number of them all."""
    store, viewer = current.store(), current.viewer()
    if viewer.is_operator and not wanted:
        return store.rules.latest(_MAX_LISTED), store.rules.count()
    found = [rule for rule in access.rules_of(store, viewer) if wanted.lower() in rules.in_words(rule)]
    return found[::-1][:_MAX_LISTED], len(found)


def requested_rule() -> StoredRule:
    """Return the draft that the form or the query describes."""
    kind = _KINDS.get(params.text("kind") or "")
    if kind is None:
        raise SpamdError("say whether to allow or to block")
    action = next((each for each in rules.ACTIONS if each == (params.text("action") or "junk")), None)
    if action is None:
        raise SpamdError("a rule's action is junk, hold or reject")
    viewer = current.viewer()
    whom = params.text("for") or (viewer.domains[0] if len(viewer.domains) == 1 else None)
    is_user = "@" in (whom or "").lstrip("@")
    draft = rules.draft(
        current.config(),
        kind,
        **{name: params.text(name) for name in Conditions._fields},
        action=action,
        user=whom if is_user else None,
        domain=None if is_user else whom,
        without_proof="without_proof" in request.values,
    )
    return rules.as_made_by(viewer, draft)


def _wants_preview(draft: StoredRule) -> bool:
    """Return whether to show the rule's effect first. Only one that allows or junks a sender may skip it."""
    conditions = policy_rule(draft).conditions
    is_ending = "@" not in draft.sender and ("." not in draft.sender or is_public_suffix(draft.sender))
    is_plain = conditions.is_sender_alone and not is_ending and draft.action == "junk"
    return "preview" in request.form or ("is_typed" in request.form and not is_plain)


def _preview_page(draft: StoredRule) -> str:
    store, config = current.store(), current.config()
    earlier = store.rules.find(draft)
    return page(
        draft=rules.in_words(draft),
        replaces=earlier and rules.in_words(earlier),
        preview=rule_preview.preview(store, config, draft, rule_preview.QUICK_DEPTH, current.viewer()),
        cautions=current.warnings().of(draft),
    )


@routes.post("/rules")
@access.admins
def add() -> ResponseReturnValue:
    store = current.store()
    try:
        draft = requested_rule()
    except SpamdError as error:
        if "is_typed" not in request.form:
            raise
        notify(formatting.sentence(str(error)), level="problem")
        return page(), 400  # with the form as it was filled in
    if _wants_preview(draft):
        return _preview_page(draft)
    added = rules.save(store, draft, by=current.actor(), viewer=current.viewer())
    if not store.audit.recorded:
        notify(f"Nothing changed: there is already a rule to {rules.in_words(added.rule)}.")
    else:
        instead = f" It replaces the rule to {rules.in_words(added.replaced)}." if added.replaced else ""
        notify_changed(f"Added a rule: {rules.in_words(added.rule)}.{instead}")
    for warning in current.warnings().of(added.rule):
        notify(warning, level="caution")
    return redirect_back()


@routes.post("/rules/<int:id>/remove")
@access.admins
def remove(id: int) -> ResponseReturnValue:
    rule = rules.remove(current.store(), id, by=current.actor(), viewer=current.viewer())
    notify_changed(f"Removed the rule to {rules.in_words(rule)}.")
    return redirect_back()
