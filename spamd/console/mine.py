"""A user's page: their held and junked mail, their rules, and their one setting. It needs no script."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from flask import Blueprint, abort, g, render_template
from flask.typing import ResponseReturnValue

from spamd.admin import access, changes, digest_message, rules, self_service, strictness
from spamd.admin.access import Role
from spamd.admin.self_service import MOST_READ, Delivery, KeptOut, Proof
from spamd.console import current, formatting, params
from spamd.console.current import Level, notify, notify_changed, redirect_back
from spamd.errors import SpamdError
from spamd.mail.addresses import parse_addresses
from spamd.model_state import policy_rule
from spamd.policy.strictness import Strictness
from spamd.store import NO_LIMIT
from spamd.store.rules import StoredRule

routes = Blueprint("mine", __name__, url_prefix="/mine")
users = access.open_to(Role.USER)

_SHOWN = 10  # messages in each list, until more are asked for
_DELIVERIES: dict[Delivery, tuple[str, Level]] = {
    Delivery.RELEASED: ("{} is on its way to your inbox.", "done"),
    Delivery.MOVED: ("{} is in your inbox now.", "done"),
    Delivery.STILL_HELD: (
        "{} could not be delivered just now. It is still held: try again later.",
        "problem",
    ),
    Delivery.NOT_IN_JUNK: (
        "{} is no longer in your Junk folder, so it was not moved. You may have moved or deleted it.",
        "caution",
    ),
    Delivery.MAILBOX_UNREACHED: (
        "{} could not be moved from here. Please move it out of Junk in your mail program.",
        "caution",
    ),
}
_UNDONE = {
    "allow": "That rule is taken back.",
    "block": "That rule is taken back.",
    "remove": "The rule is back.",
    "strictness": "Your setting is as it was.",
}

# A slow mail server must not take all of the console's threads.
_mail_server_turns = threading.BoundedSemaphore(2)


@routes.get("")
@users
def page() -> str:
    store, config, viewer = current.store(), current.config(), current.viewer()
    latest = self_service.latest_entries(store, viewer)
    own_rules = store.rules.of_user(viewer.address)
    held, junked = (
        self_service.held_for(store, viewer),
        self_service.junked_for(store, config, viewer, latest),
    )
    lists = _lists([*held, *junked], own_rules)
    lengths = {name: length for name in lists if (length := params.positive_int(name))}
    return render_template(
        "mine.html",
        address=viewer.address,
        lists=lists,
        lengths=lengths,
        first_length=_SHOWN,
        notices=g.login.take_notices(),
        at=_spot({name: min(len(lists[name]), lengths.get(name, _SHOWN)) for name in lists}),
        most_read=MOST_READ,
        has_journal=config.journal is not None,
        rules=own_rules[::-1],
        chosen=strictness.of_user(store, viewer.address),
        preview=strictness.preview(store, config, viewer, latest),
        previewed=len(latest),
        day=digest_message.day,
        name_of=lambda entry: parse_addresses(entry.author).first.name,
        sender_of=partial(self_service.sender_of, config),
        may_deliver=partial(self_service.may_deliver, viewer),
        conditions_of=rules.conditions_of,
    )


def _lists(messages: list[KeptOut], own_rules: list[StoredRule]) -> dict[str, list[KeptOut]]:
    """Sort messages into the page's lists, newest first. A blocked sender's are set apart."""
    blocks = (policy_rule(rule).conditions for rule in own_rules if rule.kind == "block")
    blocked = {conditions.sender for conditions in blocks if conditions.is_sender_alone}
    lists: dict[str, list[KeptOut]] = {"held": [], "junk": [], "blocked": []}
    for message in sorted(messages, key=lambda each: each.entry.time, reverse=True):
        if self_service.sender_of(current.config(), message.entry) in blocked:
            lists["blocked"].append(message)
        else:
            lists["held" if message.expires else "junk"].append(message)
    return lists


def _spot(shown: dict[str, int]) -> str:
    """Return where the notices go: where their form was, or as near as the lists still reach."""
    asked = params.text("at") or ""
    name, _, position = asked.partition("-")
    if shown.get(name) and position.isdecimal() and int(position):
        return f"{name}-{min(int(position), shown[name])}"
    return asked if asked in ("rules", "setting") else "top"


@routes.post("/messages/<id>/deliver")
@users
def deliver(id: str) -> ResponseReturnValue:
    _deliver(_message(id))
    return redirect_back()


@routes.post("/messages/<id>/allow")
@users
def allow(id: str) -> ResponseReturnValue:
    """Deliver the message too, unless it may be forged."""
    store, config, viewer, message = current.store(), current.config(), current.viewer(), _message(id)
    rule = self_service.add_rule(store, config, viewer, "allow", message, by=current.actor())
    proof = self_service.proof_of(config, viewer, message.entry)
    if proof is Proof.DOUBTED:
        notify_changed(
            f"Mail that is proven to be from {rule.sender} will reach your inbox. "
            "This message may be forged, so it was not delivered.",
            "caution",
        )
        return redirect_back()
    risk = "" if rule.needs_proof else " So will mail that only claims to be from them."
    notify_changed(f"Mail from {rule.sender} will reach your inbox from now on.{risk}")
    _deliver(message)
    return redirect_back()


@routes.post("/messages/<id>/block")
@users
def block(id: str) -> ResponseReturnValue:
    store, config, viewer, message = current.store(), current.config(), current.viewer(), _message(id)
    rule = self_service.add_rule(store, config, viewer, "block", message, by=current.actor())
    text = f"Mail from {rule.sender} will be kept out of your inbox from now on."
    if self_service.proof_of(config, viewer, message.entry) is Proof.DOUBTED:
        notify_changed(
            f"{text} This message may be forged: undo this if you want their real mail.", "caution"
        )
    else:
        notify_changed(text)
    return redirect_back()


@routes.post(f"/rules/<int(max={NO_LIMIT}):id>/remove")
@users
def remove_rule(id: int) -> ResponseReturnValue:
    store, viewer = current.store(), current.viewer()
    rule = rules.remove(store, id, by=current.actor(), viewer=viewer)
    notify_changed(f"Your rule for {rules.conditions_of(rule)} is removed.")
    return redirect_back()


@routes.post("/strictness")
@users
def set_strictness() -> ResponseReturnValue:
    store, viewer = current.store(), current.viewer()
    chosen = Strictness(params.choice("strictness", list(Strictness)) or abort(400, "Choose a setting."))
    if strictness.save(store, viewer, chosen, by=current.actor()):
        notify_changed(f"The filter is {chosen} with your new mail from now on.")
    else:
        notify(f"Your setting was {chosen} already.")
    return redirect_back()


@routes.post(f"/changes/<int(max={NO_LIMIT}):seq>/undo")
@users
def undo(seq: int) -> ResponseReturnValue:
    undoing = changes.Undoing(current.store(), current.config(), None, current.actor(), current.viewer())
    with _turn_at_mail_server():
        change = changes.undo(undoing, seq)
    if change.action in _UNDONE:
        notify(f"Undone. {_UNDONE[change.action]}")
    elif undoing.cautions:  # their words are for an admin
        notify("The filter no longer takes it for good mail, but the message stays where it is.", "caution")
    else:
        notify("Undone. That message counts as junk again.")
    return redirect_back()


def _message(id: str) -> KeptOut:
    """Return the message that a change is to be made on."""
    store, viewer = current.store(), current.viewer()
    return self_service.find(store, current.config(), viewer, id)


def _deliver(message: KeptOut) -> None:
    store = current.store()
    changes_so_far = len(store.audit.recorded)
    with _turn_at_mail_server():
        result = self_service.deliver(store, current.config(), current.viewer(), message, by=current.actor())
    text, level = _DELIVERIES[result]
    text = formatting.sentence(text.format(formatting.describe_entries([message.entry])))
    if len(store.audit.recorded) == changes_so_far:
        notify(text, level)
    elif level == "done":
        notify_changed(text)
    else:
        notify_changed(f"{text} The filter has learned that you wanted it.", level)


@contextmanager
def _turn_at_mail_server() -> Iterator[None]:
    if not _mail_server_turns.acquire(blocking=False):
        raise SpamdError("the mail server is busy; try again in a moment")
    try:
        yield
    finally:
        _mail_server_turns.release()
