"""Sends each user a digest of their newly held mail, at most one in a period. Start at `send`.

A digest is claimed in the store just before its last byte is sent, and abandoned if the claim fails. So of
several machines one sends it, and a process that dies earlier has used up nothing. Once it is claimed, only
a refusal gives the period back. Without a reply, its messages are listed again in the next period.
"""

import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from spamd import health
from spamd.admin import access, digest_links, digest_message, held, self_service
from spamd.admin.access import Viewer
from spamd.admin.digest_message import Contents, Item
from spamd.config import Config
from spamd.config.endpoints import Endpoint
from spamd.config.settings import DigestSettings
from spamd.config.users import as_written
from spamd.delivery.next_hop import NextHopError, Reply
from spamd.delivery.relay import send_notice
from spamd.errors import SpamdError, StoreError
from spamd.networks import ascii_domain
from spamd.store.digests import LINK_SECONDS, DigestState, Signer
from spamd.store.held import HeldMessage
from spamd.store.journal import Entry
from spamd.store.store import Store
from spamd.text import pluralize

MOST_LISTED = 30  # so that a digest stays under 400 kB whatever the subjects are, and is still recognised

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 60, 3600  # the pause between attempts doubles
# It has no quotes or spaces, and none of the marks with which a local part names another host: % ! @
# Nor has it an encoded word, which the To header would decode into any text, line ends included.
_PLAIN_ADDRESS = re.compile(r"(?!.*=\?)[\w#$&'*+/=?^`{|}~.-]+@[\w.-]+")
_UNKNOWN_RECIPIENT = re.compile(r"5\d\d 5\.1\.[136]\b")  # RFC 3463
_WILDCARD_HOSTS = ("0.0.0.0", "::")
_log = logging.getLogger(__name__)


class Digest(NamedTuple):
    """A user's newly held mail, and the way to them."""

    state: DigestState
    ids: Sequence[str]  # of all of it
    listed: Sequence[HeldMessage]  # the user's part of the likeliest good messages, in that order
    address: str
    route: Config  # whose `deliver` takes it


class Result(NamedTuple):
    user: str
    messages: int
    is_sent: bool
    text: str  # the next hop's reply, or the reason why there is none
    is_trouble: bool = False  # the operator should hear of it


class NotOursError(SpamdError):
    """The mail is held for an address that may be a stranger's."""


class _NotClaimedError(Exception):
    """Somebody else has sent the digest, or it is no longer true."""


def settings_of(config: Config) -> DigestSettings:
    if config.digest is None:
        raise SpamdError(
            "digests are off; `digest: {from: postmaster@example.org}` in the configuration turns them on"
        )
    return config.digest


# When


def period_ends(config: Config, state: DigestState) -> float:
    """Return when the user may next be sent a digest."""
    every = settings_of(config).every
    was_clock_wrong = state.sent > time.time() + every  # it must not stop digests until that day has come
    return 0 if was_clock_wrong else state.sent + every


def is_due(config: Config, state: DigestState) -> bool:
    """Return whether the user's period is over, and so is the pause after a failure."""
    every, now = settings_of(config).every, time.time()
    doubled = _FIRST_RETRY_SECONDS * 2 ** min(state.failures - 1, 20)
    longest = _LONGEST_RETRY_SECONDS if state.error else math.inf  # an unknown recipient seldom appears
    pause = min(doubled, longest, every) if state.failures else 0
    return period_ends(config, state) <= now and abs(now - state.failed) >= pause


# To whom, and what


def prepare(store: Store, config: Config, user: str) -> Digest | None:
    """Return the user's digest, or None if nothing is new. Raises NotOursError."""
    if not user:
        return None
    viewer = Viewer.user(user)
    with store.transaction(write=False):
        state, ids = store.digests.state(user), store.digests.newly_held(user)
        messages = [found for id in ids[:MOST_LISTED] if (found := store.held.get(id, owners=viewer.owners))]
        has_account = store.digests.has_account(user)
    if not messages:
        return None
    # A copy that was held on its way into a mailbox shows that there is one, and how it is reached.
    entry = max((each.entry for each in messages), key=lambda each: _was_for_a_mailbox(config, each))
    address = _address(config, entry, is_mailbox=has_account or _was_for_a_mailbox(config, entry))
    listed = [part for each in messages if (part := access.held_part_of(viewer, each))]
    listed.sort(key=lambda each: access.bar_to_release(viewer, each.entry) is not None)
    return Digest(state, ids, listed, address, held.way_out(config, entry))


def _was_for_a_mailbox(config: Config, entry: Entry) -> bool:
    return entry.via != "milter" and (config.delivers_to_mailboxes or config.maildir is not None)


def _address(config: Config, entry: Entry, *, is_mailbox: bool) -> str:
    """Return the user's own address or, if that is not the site's, the one that the mail was held for.

    Outgoing mail can be held too, where the mail server does not say that it is the site's own.
    """
    user, recipient = entry.outcomes[0].user, as_written(entry.outcomes[0].recipient, config.users)
    candidates = [_with_ascii_domain(each) for each in (user, recipient) if _PLAIN_ADDRESS.fullmatch(each)]
    if not candidates:
        raise NotOursError("that is not a plain address")
    domains = _own_domains(config)
    ours = [each for each in candidates if each.partition("@")[2] in domains]
    if ours or is_mailbox:
        return (ours or candidates)[0]
    domain = candidates[-1].partition("@")[2]
    raise NotOursError(f"{domain} is not known to be your domain; if it is, list it under `domains:`")


def _with_ascii_domain(address: str) -> str:
    local_part, _, domain = address.partition("@")
    return f"{local_part}@{ascii_domain(domain)}"


def _own_domains(config: Config) -> set[str]:
    # An alias is an address of the site's. Where it leads may be anybody's.
    addresses = [settings_of(config).sender, *config.users.aliases]
    return {*config.domains, *(ascii_domain(each.rpartition("@")[2]) for each in addresses if "@" in each)}


def contents(config: Config, digest: Digest, signer: Signer | None) -> Contents:
    """Return what the digest says. Without a signer, its links do not work."""
    viewer, console = Viewer.user(digest.state.user), config.console if _has_url(config) else None
    expires = int(time.time() + LINK_SECONDS)
    items = []
    for entry in (message.entry for message in digest.listed):
        bar, link = access.bar_to_release(viewer, entry), None
        if console and not bar:
            link = digest_links.url(console, signer, entry.id, viewer.address, expires)
        items.append(Item.of(entry, self_service.why(entry, entry.outcomes[0]), bar, link))
    return Contents(
        sender=settings_of(config).sender,
        recipient=digest.address,
        items=items,
        more=len(digest.ids) - len(items),
        first_deletion=min(message.expires for message in digest.listed),
        links_expire=min(expires, max(message.expires for message in digest.listed)),
        own_page=f"{console.url}/" if console and console.users else None,
    )


# Sending


def send(store: Store, config: Config, digest: Digest) -> Result | None:
    """Send a digest whose period is over. Return None if it proved to be sent already, or out of date.

    Raises only StoreError. Any other failure is in the result, and is counted in the store.
    """
    state, count, is_claimed = digest.state, len(digest.ids), False

    def claimed_at_end(raw: bytes) -> Iterator[bytes]:
        nonlocal is_claimed
        yield raw
        is_claimed = store.digests.claim(state, digest.ids)
        if not is_claimed:
            raise _NotClaimedError

    try:
        if digest.route.deliver is None and any(
            held.came_from_a_mail_server(each.entry) for each in digest.listed
        ):
            raise SpamdError("there is no `deliver:` in the configuration to send it to")
        signer = store.digests.signer()
        raw = digest_message.as_message(contents(config, digest, signer), signer)
        reply = send_notice(digest.route, digest.address, claimed_at_end(raw))
    except _NotClaimedError:
        return None
    except StoreError:
        raise
    except Exception as error:  # one user's digest must not stop the others'
        if not isinstance(error, SpamdError | NextHopError):
            _log.exception("unexpected failure in a digest")
        text = f"it may have arrived, so it waits for the next period: {error}" if is_claimed else str(error)
        store.digests.note_failure(state, text)
        return Result(state.user, count, False, text, is_trouble=True)
    if reply.accepts:
        store.digests.note_accepted(state.user, digest.ids)
        return Result(state.user, count, True, str(reply))
    is_trouble = not _is_unknown_recipient(reply)
    store.digests.note_failure(state, str(reply) if is_trouble else None, ends_claim=is_claimed)
    return Result(state.user, count, False, str(reply), is_trouble)


def _is_unknown_recipient(reply: Reply) -> bool:
    """Any sender can make up an address, so that says nothing of the site's health."""
    return bool(_UNKNOWN_RECIPIENT.match(str(reply)))


# What the operator should know


def report_health(waiting: Sequence[DigestState]) -> None:
    if failing := [state for state in waiting if state.error]:
        latest = max(failing, key=lambda state: state.failed)
        # /health shows the problem without a login, so addresses are only in the remedy.
        problem = f"the digest for {pluralize(len(failing), 'user')} could not be sent"
        health.warn("digest", problem, f"mend this, and run 'spamd digest': {latest.user}: {latest.error}")
    else:
        health.clear("digest")


def setup_problems(config: Config) -> Iterator[tuple[str, str]]:
    """Yield what keeps digests or their links from being of use, each with its remedy."""
    has_milter = any(listener.protocol == "milter" for listener in config.listeners)
    if not config.relays and not (has_milter and (config.deliver or config.full)):
        problem = "no mail can be held here, so there is nothing to tell users of"
        yield problem, "use the position full, lmtp, before-queue or after-queue, or a milter with deliver:"
    remedy = "set console.proxy to the URL that users open"
    if config.console is None:
        yield "there is no console, so users get no links to deliver their mail", "set console:"
    elif not _has_url(config):
        yield f"{config.console.url} is no URL for a browser, so users get no links", remedy
    elif Endpoint("http", urlsplit(config.console.url).hostname or "").is_local:
        yield f"links lead to {config.console.url}, which opens only on this machine", remedy


def unreached_users(store: Store, config: Config) -> Iterator[tuple[str, str]]:
    """Yield a problem and its remedy, if mail is newly held for anybody who gets no digest."""
    causes = {}
    for state in store.digests.waiting():
        try:
            prepare(store, config, state.user)
        except NotOursError as error:
            causes[state.user] = str(error)
    if causes:
        user, cause = next(iter(causes.items()))
        count = pluralize(len(causes), "address", "addresses")
        yield f"none goes to {count} with held mail, such as {user}", cause


def _has_url(config: Config) -> bool:
    host = config.console and urlsplit(config.console.url).hostname
    return bool(host) and host not in _WILDCARD_HOSTS
