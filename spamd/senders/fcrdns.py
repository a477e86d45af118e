"""Forward-confirmed reverse DNS: whether a client's address has a name that leads back to it."""

from functools import lru_cache
from ipaddress import ip_address

from spamd.networks import address_in
from spamd.senders.dns import DnsQuestion, LookupFailedError, Lookups

_MOST_NAMES = 5  # PTR records that are followed


@lru_cache(maxsize=4096)
def reverse_name(address: str) -> str:
    """Return the name of an address's PTR record: 1.2.0.192.in-addr.arpa for 192.0.2.1."""
    return ip_address(address.partition("%")[0]).reverse_pointer


async def check_fcrdns(client: str, lookups: Lookups) -> str:
    """Check that a name of the client resolves back to it. Return pass, fail, none or temperror."""
    try:
        names = (await lookups.get(DnsQuestion(reverse_name(client), "PTR"))).records[:_MOST_NAMES]
    except LookupFailedError:
        return "temperror"
    questions = [DnsQuestion(name, "AAAA" if ":" in client else "A") for name in names]
    for question in questions:
        lookups.start(question)
    result = "fail" if names else "none"
    for question in questions:
        try:
            if client in map(address_in, (await lookups.get(question)).records):
                return "pass"
        except LookupFailedError:
            result = "temperror"
    return result
