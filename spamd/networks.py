"""IP addresses, as mail servers write them."""

import ipaddress
from contextlib import suppress
from functools import lru_cache


@lru_cache(maxsize=4096)
def address_in(text: str) -> str | None:
    """The address in its usual spelling, or None if this is no address."""
    try:
        address = ipaddress.ip_address(text.strip("[]").lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


@lru_cache(maxsize=4096)
def is_in(address: str | None, networks: tuple[str, ...]) -> bool:
    """Whatever is not an address or a network matches nothing."""
    for network in networks if address else ():
        with suppress(ValueError):
            if ipaddress.ip_address(address or "") in ipaddress.ip_network(network, strict=False):
                return True
    return False
