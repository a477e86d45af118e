"""Finds out which user a name and a mail password prove, by asking the site's IMAP server.

The server is always asked about the very user whose mail would be shown. So a plus part, an alias or another
spelling opens that user's page only with that user's password. No password is kept.
"""

import re
import secrets
import threading
from typing import NamedTuple

from spamd import health
from spamd.admin.logins import LONGEST_PASSWORD
from spamd.config.settings import MailLogin, Users
from spamd.config.users import as_written, canonical
from spamd.errors import FolderError, SpamdError
from spamd.mailboxes.imap import login
from spamd.networks import ascii_domain

REMEDY = "check console.users and that server; 'spamd doctor' tries it"

# Without a master user's separator, and without anything that IMAP would have to quote.
_ACCOUNT = re.compile(r"[\w.'&=+-]{1,64}(@[a-z0-9.-]{1,253})?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AT_ONCE = 4  # of the console's eight threads
_WARNING_SECONDS = 600

_turns = threading.BoundedSemaphore(_AT_ONCE)


class Account(NamedTuple):
    name: str  # as the server is asked
    user: str  # canonical


class UncheckedError(SpamdError):
    """The password could not be checked. The words are for the user; the operator gets a warning."""

    def __init__(self, text: str, *, was_tried: bool = False) -> None:
        super().__init__(text)
        self.was_tried = was_tried  # the server got the password, so it may have been a wrong guess


def spelled(typed: str, users: Users) -> str:
    """Return a name in lower case, without a plus part, and with its domain in ASCII."""
    local, at, domain = typed.partition("@")
    return as_written(local + at + ascii_domain(domain), users)


def account_of(typed: str, settings: MailLogin, users: Users) -> Account | None:
    """Return the account that a name stands for, or None if it can be nobody's."""
    name = spelled(typed, users)
    if "@" in name:
        user = canonical(name, users)
        account = Account(user, user)
    elif settings.domain:
        address = f"{name}@{ascii_domain(settings.domain)}"
        account = Account(name, canonical(address, users))
        if account.user not in (address, name):  # it is an alias of somebody else by now
            return None
    else:
        return None
    return account if _ACCOUNT.fullmatch(account.name) else None


def accepts(settings: MailLogin, account: Account, password: str, client_ip: str | None = None) -> bool:
    """Return whether this is the account's password. Raises UncheckedError."""
    if not 0 < len(password) <= LONGEST_PASSWORD or _CONTROL.search(password):
        return False
    if not _turns.acquire(blocking=False):
        raise UncheckedError(
            "the mail server is busy, so your password was not checked. Try again in a moment"
        )
    try:
        is_accepted = login.accepts_password(settings, account.name, password, client_ip)
        is_proof = not is_accepted or _heeds_domain(settings, account, password, client_ip)
    except FolderError as error:
        health.warn("mail logins", f"users cannot log in: {error}", REMEDY, seconds=_WARNING_SECONDS)
        raise UncheckedError(
            "the mail server could not be asked, so your password was not checked. Try again later",
            was_tried=isinstance(error, login.UndecidedLoginError),
        ) from error
    finally:
        _turns.release()
    health.clear("mail logins")
    if not is_proof:
        raise _ignored_domain(settings)
    return is_accepted


def _heeds_domain(settings: MailLogin, account: Account, password: str, client_ip: str | None) -> bool:
    """Return whether the login proves its domain too: the server must refuse it at a made-up one.

    Many servers drop the domain, and Ann could then pass for any domain's ann. Some do so only for system
    accounts, so the answer for one password says nothing about another.
    """
    local, _, domain = account.name.partition("@")
    if not settings.check_domain or domain in ("", ascii_domain(settings.domain or "")):
        return True
    elsewhere = f"{local}@spamd-{secrets.token_hex(4)}.invalid"
    return not login.accepts_password(settings, elsewhere, password, client_ip)


def _ignored_domain(settings: MailLogin) -> UncheckedError:
    if settings.domain:
        return UncheckedError(f"only addresses at {settings.domain} can log in with that password")
    health.warn(
        "mail logins: domain",
        f"a user could not log in, since {settings.server} takes their password with any domain",
        "name the domain of its accounts in console.users.domain",
        seconds=_WARNING_SECONDS,
    )
    return UncheckedError(
        "your password is right, but logging in is not set up for this address. Tell your mail administrator"
    )
