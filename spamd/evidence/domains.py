"""Who owns a host name, by the Public Suffix List that ships with `publicsuffixlist`. Nothing is fetched.

Any text is accepted: what is not a domain name is owned by nobody but itself.
"""

from functools import cache, lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_LONGEST_NAME = 253  # RFC 1035
_REMEMBERED = 20_000


def registrable(host: str) -> str:
    """The part that its owner registered, in lower case: example.co.uk for www.Example.co.uk.

    Customers of a shared host are different owners: ann.github.io and bob.github.io.
    """
    return _registrable(host[-_LONGEST_NAME:])


def same_domain(one: str, other: str) -> bool:
    """Whether two hosts have one owner. DMARC calls this relaxed alignment."""
    return bool(one) and registrable(one) == registrable(other)


def is_public(host: str) -> bool:
    """Whether this name could exist on the internet: it lies below a suffix that is on the list."""
    return _is_public(registrable(host))


def is_on_shared_host(host: str) -> bool:
    """Whether it is a name that a hosting service gives out to anybody, or that service's own."""
    return _is_on_shared_host(registrable(host))


def is_address(host: str) -> bool:
    if not host[-1:].isdigit() and ":" not in host:
        return False
    try:
        ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True


@lru_cache(maxsize=_REMEMBERED)
def _registrable(host: str) -> str:
    name = _in_ascii(host.lower().rstrip("."))
    if is_address(name):
        return name
    return _suffixes(only_icann=False).privatesuffix(name) or name


@lru_cache(maxsize=_REMEMBERED)
def _is_public(domain: str) -> bool:
    return _suffixes(only_icann=True).privatesuffix(domain, accept_unknown=False) is not None


@lru_cache(maxsize=_REMEMBERED)
def _is_on_shared_host(domain: str) -> bool:
    registry = _suffixes(only_icann=True).publicsuffix(domain)
    return _suffixes(only_icann=False).publicsuffix(domain) != registry


def _in_ascii(name: str) -> str:
    """One spelling for each name: bücher.example is xn--bcher-kva.example."""
    if name.isascii():
        return name
    try:
        return name.encode("idna").decode()
    except UnicodeError:
        return name


@cache
def _suffixes(*, only_icann: bool) -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(only_icann=only_icann)
