"""The normal spelling of IP addresses and domain names, and membership of networks. Never raises."""

import ipaddress
import re
from contextlib import suppress
from functools import lru_cache

_LONGEST_DOMAIN = 253  # RFC 1035
# The label before a zone of Spamhaus DQS or Abusix, or any that is too long and random to be a word.
_LIST_KEY = re.compile(
    r"(?<![\w-])(?:[\w-]+\.(?=[\w-]+\.(?:dq\.spamhaus\.net|mail\.abusix\.zone))"
    r"|(?=[a-z]*[0-9])[a-z0-9]{20,63}\.(?=[\w-]+\.\w))",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def address_in(text: str) -> str | None:
    """Return the IP address in its normal spelling, or None if the text is not one."""
    try:
        address = ipaddress.ip_address(text.strip("[]").lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


@lru_cache(maxsize=4096)
def is_in(address: str | None, networks: tuple[str, ...]) -> bool:
    """Return whether the address is in one of the networks. Malformed text matches nothing."""
    try:
        parsed = ipaddress.ip_address(address or "") if networks else None
    except ValueError:
        return False
    return parsed is not None and any(parsed in network for network in _parsed_networks(networks))


@lru_cache(maxsize=64)
def _parsed_networks(networks: tuple[str, ...]) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    found = []
    for network in networks:
        with suppress(ValueError):
            found.append(ipaddress.ip_network(network, strict=False))
    return found


def without_list_keys(text: str, placeholder: str = "") -> str:
    """Remove each subscriber's key, with its dot, from the DNS lists' zones in this text."""
    return _LIST_KEY.sub(placeholder, text) if "." in text else text


def ascii_domain(domain: str) -> str:
    """Return a domain in lower case, without a final dot, and in ASCII by IDNA 2008 and UTS 46.

    A name that IDNA does not allow is not encoded. Rules are stored in this spelling: do not change it.
    """
    domain = domain.lower().removesuffix(".")
    if domain.isascii() or len(domain) > _LONGEST_DOMAIN:  # encoding takes quadratic time
        return domain
    import idna  # slow to import, and seldom needed

    try:
        return idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        return domain


@lru_cache(maxsize=4096)
def spellings_of(domain: str) -> tuple[str, ...]:
    """Return a domain that is in ASCII, and its Unicode form if it has one."""
    if "xn--" not in domain:
        return (domain,)
    import idna

    try:
        return domain, idna.decode(domain)
    except UnicodeError:
        return (domain,)


def spellings_of_address(address: str) -> tuple[str, ...]:
    """Return an address as it is, and with its domain in ASCII and in Unicode where those differ."""
    local, at, domain = address.rpartition("@")
    others = [f"{local}@{each}" for each in spellings_of(ascii_domain(domain))] if at else []
    return tuple(dict.fromkeys([address, *others]))
