"""Reads the Authentication-Results that the operator's own MTA wrote (RFC 8601)."""

import re
from email.utils import getaddresses
from typing import NamedTuple

from spamd.mail.extract import Extract

# Comments and quoted strings carry the sender's text, which may imitate a result.
_FREE_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"|\((?:[^()\\]|\\.|\([^()]*\))*\)')
_RESULT = re.compile(r"\s*(spf|dkim|dmarc)\s*=\s*(\w+)")
_DOMAIN = re.compile(r"\sheader\.(?:d|from|i)\s*=\s*(?:\S*@)?([\w.-]+)")


class Result(NamedTuple):
    method: str
    outcome: str
    domain: str


def results(message: Extract, authserv_id: str | None) -> list[Result]:
    """Any sender can write this header, so only those of `authserv_id` count."""
    found = []
    for name, value in message.headers if authserv_id else ():
        if name == "authentication-results":
            server, *clauses = _FREE_TEXT.sub(" ", value.lower()).split(";")
            if server.split()[:1] != [authserv_id]:
                continue
            for clause in clauses:
                if result := _RESULT.match(clause):
                    domain = _DOMAIN.search(clause)
                    found.append(Result(result[1], result[2], domain[1] if domain else ""))
    return found


def proven_sender(message: Extract, authserv_id: str | None) -> str | None:
    """The From address, if DKIM or DMARC passed for its domain."""
    passed = [
        result.domain
        for result in results(message, authserv_id)
        if result.outcome == "pass" and result.method != "spf" and result.domain
    ]
    if not passed or message.sender.count("(") > 20:  # the address parser recurses on comments
        return None
    addresses = getaddresses([value for name, value in message.headers if name == "from"])
    if len(addresses) != 1:
        return None
    address = addresses[0][1].lower()
    domain = "." + address.rpartition("@")[2]
    return address if any(domain.endswith("." + signer) for signer in passed) else None
