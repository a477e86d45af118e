"""The page that a digest's link opens. It needs no login, and starts no session: the link is the proof."""

from flask import Blueprint, render_template, request

from spamd.admin import access, digest_links, digest_message, self_service
from spamd.admin.digest_links import ExpiredLinkError, Fate, Link, LinkError
from spamd.console import current
from spamd.errors import StoreError
from spamd.mail.addresses import parse_addresses

routes = Blueprint("digest", __name__)


@routes.get(digest_links.PATH)
@access.public
def ask() -> tuple[str, int]:
    """Change nothing, since mail scanners open links."""
    link = _link()
    return _page(link.fate, link)


@routes.post(digest_links.PATH)
@access.public
def deliver() -> tuple[str, int]:
    link = _link()
    fate = digest_links.deliver(current.store(), current.config(), link)
    return _page(fate, link, {Fate.BARRED: 403, Fate.NOT_DELIVERED: 503}.get(fate, 200))


@routes.errorhandler(LinkError)
def _refuse(error: LinkError) -> tuple[str, int]:
    return (
        _page("expired", status=410) if isinstance(error, ExpiredLinkError) else _page("invalid", status=404)
    )


@routes.errorhandler(StoreError)
def _apologize(_: StoreError) -> tuple[str, int]:
    """The error names the store, and the visitor may be anybody."""
    return _page("unavailable", status=503)


def _link() -> Link:
    return digest_links.resolve(current.store(), request.args.get(digest_links.PARAMETER, ""))


def _page(state: str, link: Link | None = None, status: int = 200) -> tuple[str, int]:
    config, mail = current.config(), None
    if link and link.message:
        entry = link.message.entry
        mail = {
            "id": entry.id,
            "subject": entry.subject,
            "name": parse_addresses(entry.author).first.name,
            "address": entry.author_address or entry.sender or "",
            "to": link.viewer.address,
            "arrived": digest_message.day(entry.time),
            "expires": digest_message.day(link.message.expires),
            "why": self_service.why(entry, entry.outcomes[0]),
            "bar": access.bar_to_release(link.viewer, entry),
        }
    helper = config.digest.sender if config.digest else "your postmaster"
    may_log_in = bool(config.console and config.console.users)
    page = render_template("digest_link.html", state=state, mail=mail, helper=helper, may_log_in=may_log_in)
    return page, status
