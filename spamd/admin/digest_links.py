"""Makes the links in a digest, and acts on one. A bad link raises LinkError.

A token names a held message and a time of expiry, and signs them together with the user. It does not name
the user: the store knows who was told of that message, until they are erased.
"""

import logging
import re
import time
from enum import StrEnum, auto
from typing import NamedTuple

from spamd.admin import access, held
from spamd.admin.access import Viewer
from spamd.config import Config
from spamd.config.settings import Console
from spamd.errors import SpamdError
from spamd.store.digests import Signer
from spamd.store.held import HeldMessage
from spamd.store.store import Store

PATH = "/digest"
PARAMETER = "t"  # the token is in the query, because the path of a request that fails is logged

_TOKEN = re.compile(r"([0-9A-F]{12})-([0-9a-f]{1,12})-([0-9a-f]{32})")
_log = logging.getLogger(__name__)


class LinkError(SpamdError):
    """The link was not made by this site, was cut short, or its user has been erased."""


class ExpiredLinkError(LinkError):
    """Its signature is not checked, since the store may have forgotten whose it was."""


class Fate(StrEnum):
    """What has become of the user's copy."""

    HELD = auto()
    BARRED = auto()  # it is held, and the user may not release it
    DELIVERED = auto()
    UNDER_WAY = auto()
    NOT_DELIVERED = auto()  # a release has just failed
    DELIVERED_EARLIER = auto()
    DISCARDED = auto()
    GONE = auto()  # it has expired, or the journal no longer says what became of it


class Link(NamedTuple):
    id: str
    viewer: Viewer
    fate: Fate
    message: HeldMessage | None  # the user's part, while it is held


def url(console: Console, signer: Signer | None, id: str, user: str, expires: int) -> str:
    """Return the link to a user's held message. Without a signer, it shows the form and does not work."""
    token = f"{id}-{expires:x}-{signer.for_link(id, user, expires)}" if signer else f"{id}-not-signed"
    return f"{console.url}{PATH}?{PARAMETER}={token}"


def resolve(store: Store, token: str) -> Link:
    found = _TOKEN.fullmatch(token)
    if found is None:
        raise LinkError("this link is not valid")
    id, expires, signature = found[1], int(found[2], 16), found[3]
    if expires < time.time():
        raise ExpiredLinkError("this link has expired")
    with store.transaction(write=False):
        user = store.digests.user_of_link(id, expires, signature)
        if user is None:
            raise LinkError("this link is not valid")
        viewer = Viewer.user(user)
        message = access.get_held(store, id, viewer)
        return Link(id, viewer, _fate(store, id, viewer, message), message)


def deliver(store: Store, config: Config, link: Link) -> Fate:
    """Release the user's copy, if it is theirs to release."""
    if link.fate is not Fate.HELD:
        return link.fate
    id, viewer = link.id, link.viewer
    [release] = held.release_all(store, config, [id], by=f"{viewer.address} (digest)", viewer=viewer)
    if release.delivered:
        return Fate.DELIVERED
    # After a double click, the browser shows the answer to the second.
    if any(store.held.is_live(claim.token) for claim in store.held.claims(id) if viewer.owns(claim.user)):
        return Fate.UNDER_WAY
    fate = _fate(store, id, viewer, access.get_held(store, id, viewer))
    if fate is not Fate.HELD:
        return fate
    details = {"id": id, "to": viewer.address, "cause": release.error or release.refused[0].reply}
    _log.warning("release from a digest failed", extra={"details": details})
    return Fate.NOT_DELIVERED


def _fate(store: Store, id: str, viewer: Viewer, message: HeldMessage | None) -> Fate:
    if message:
        return Fate.BARRED if access.bar_to_release(viewer, message.entry) else Fate.HELD
    how = held.how_it_left(store, id, viewer)
    if how is None:
        return Fate.GONE
    return Fate.DELIVERED_EARLIER if how == held.RELEASED else Fate.DISCARDED
