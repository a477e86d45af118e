"""Reads the Authentication-Results that the operator's own MTA wrote (RFC 8601).

boundary.py has already dropped those that came from outside. What cannot be parsed proves nothing.
"""

import re
from email.utils import getaddresses
from typing import NamedTuple

from spamd.mail.extract import Extract

# Comments and quoted strings carry the sender's text, which may imitate a result.
# One that never ends, or nests too deep to follow, takes the rest of the header with it.
_FREE_TEXT = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|.*)|\((?:[^()\\]|\\.|\([^()]*\))*+(?:\)|.*)')
_QUOTED_NAME = re.compile(r'"[\w./@-]*"')
_RESULT = re.compile(r"\s*(spf|dkim|dmarc)\s*(?:/\s*\d+\s*)?=\s*(\w+)")  # a version may follow the method
_DOMAIN = re.compile(r"\sheader\s*\.\s*(d|from|i)\s*=\s*(?:\S*@)?([\w.-]+)")
_MOST_COMMENTS = 20  # the address parser recurses on them


class Result(NamedTuple):
    method: str
    outcome: str
    domain: str


def results(message: Extract, authserv_id: str | None) -> list[Result]:
    """Those written under the name `authserv_id`. The newest header to speak of a method settles it."""
    if not authserv_id:
        return []
    found: list[Result] = []
    for name, value in message.headers:
        if name == "authentication-results":
            settled = {result.method for result in found}
            found += [result for result in parse(value, authserv_id) if result.method not in settled]
    return found


def proven_sender(message: Extract, authserv_id: str | None) -> str | None:
    """The From address, if DKIM or DMARC passed for its domain."""
    return proven_by(results(message, authserv_id), message)


def proven_by(checked: list[Result], message: Extract) -> str | None:
    if any(result.method == "dmarc" and result.outcome == "fail" for result in checked):
        return None
    signers = [
        result.domain
        for result in checked
        if result.outcome == "pass" and result.method != "spf" and result.domain
    ]
    address = author(message) if signers else None
    if address is None:
        return None
    domain = "." + address.rpartition("@")[2]
    return address if any(domain.endswith("." + signer) for signer in signers) else None


def author(message: Extract) -> str | None:
    """The From address in lower case, if there is exactly one."""
    addresses = authors(message)
    return addresses[0] if len(addresses) == 1 else None


def authors(message: Extract) -> tuple[str, ...]:
    written = [value for name, value in message.headers if name == "from"]
    if sum(value.count("(") for value in written) > _MOST_COMMENTS:
        return ()
    return tuple(address.lower() for _, address in getaddresses(written))


def parse(header: str, authserv_id: str | None) -> list[Result]:
    """The results in one header, if `authserv_id` wrote it. With None, whoever did."""
    server, *clauses = _FREE_TEXT.sub(_unless_a_name, header.lower()).split(";")
    # OpenDKIM can add "/" and the job id to its name, and a version number may follow.
    if authserv_id is not None and server.replace("/", " ").split()[:1] != [authserv_id]:
        return []
    found = []
    for clause in clauses:
        if result := _RESULT.match(clause):
            domains = dict(_DOMAIN.findall(clause))
            domain = domains.get("d") or domains.get("from") or domains.get("i", "")
            found.append(Result(result[1], result[2], domain))
    return found


def _unless_a_name(free_text: re.Match[str]) -> str:
    return free_text[0].strip('"') if _QUOTED_NAME.fullmatch(free_text[0]) else " "
