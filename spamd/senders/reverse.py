"""Forward-confirmed reverse DNS: whether the client has a name that leads back to it."""

from functools import lru_cache
from ipaddress import ip_address

from spamd.networks import address_in
from spamd.senders.exchange import LookupFailedError, Question
from spamd.senders.lookups import Lookups

_MOST_NAMES = 5


@lru_cache(maxsize=4096)
def reverse_name(address: str) -> str:
    """1.2.0.192.in-addr.arpa for 192.0.2.1."""
    return ip_address(address.partition("%")[0]).reverse_pointer


async def check_reverse(client: str, lookups: Lookups) -> str:
    """pass, fail, none or temperror."""
    try:
        names = (await lookups.get(Question(reverse_name(client), "PTR"))).records[:_MOST_NAMES]
    except LookupFailedError:
        return "temperror"
    questions = [Question(name, "AAAA" if ":" in client else "A") for name in names]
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
