"""Reads the Authentication-Results that the operator's own MTA wrote (RFC 8601).

trace.py has already dropped those that came from outside. What cannot be parsed proves nothing.
"""

import re
from typing import NamedTuple

from spamd.mail.addresses import sole_author
from spamd.mail.extract import Extract

# Comments and quoted strings carry the sender's text, which may imitate a result.
# If one is unclosed or nested more than two deep, the rest of the header is ignored.
_FREE_TEXT = re.compile(r'"(?>[^"\\]|\\.)*+(?:"|.*)|\((?>[^()\\]|\\.|\([^()]*\))*+(?:\)|.*)')
_QUOTED_NAME = re.compile(r'"[\w./@-]*"')
_RESULT = re.compile(r"\s*(spf|dkim|dmarc)\s*(?:/\s*\d+\s*)?=\s*(\w+)")  # a version may follow the method
_DOMAIN = re.compile(r"\sheader\s*\.\s*(d|from|i)\s*=\s*(?:\S*@)?([\w.-]+)")
_MAIL_FROM = re.compile(r"\ssmtp\s*\.\s*(mailfrom)\s*=\s*(?:\S*@)?([\w.-]++)(?![^=]*@)")


class MethodResult(NamedTuple):
    method: str
    outcome: str
    domain: str


def results(message: Extract, authserv_id: str | None) -> list[MethodResult]:
    """Return the results written under `authserv_id`. For each method, only the newest header counts."""
    if not authserv_id:
        return []
    found: list[MethodResult] = []
    for name, value in message.headers:
        if name == "authentication-results":
            settled = {result.method for result in found}
            found += [result for result in parse(value, authserv_id) if result.method not in settled]
    return found


def proven_by(checked: list[MethodResult], message: Extract) -> str | None:
    """Return the From address if DKIM or DMARC passed for its domain, and DMARC did not fail."""
    if any(result.method == "dmarc" and result.outcome == "fail" for result in checked):
        return None
    signers = [
        result.domain
        for result in checked
        if result.outcome == "pass" and result.method != "spf" and result.domain
    ]
    address = sole_author(message) if signers else None
    if address is None:
        return None
    domain = "." + address.rpartition("@")[2]
    return address if any(domain.endswith("." + signer) for signer in signers) else None


def parse(header: str, authserv_id: str | None) -> list[MethodResult]:
    """Return the results in one header if `authserv_id` wrote it. With None, any writer is accepted."""
    server, *clauses = _FREE_TEXT.sub(_without_free_text, header.lower()).split(";")
    # OpenDKIM can add "/" and the job id to its name, and a version number may follow.
    if authserv_id is not None and server.replace("/", " ").split()[:1] != [authserv_id]:
        return []
    found = []
    for clause in clauses:
        if result := _RESULT.match(clause):
            domains = dict((_MAIL_FROM if result[1] == "spf" else _DOMAIN).findall(clause))
            domain = (
                domains.get("mailfrom") or domains.get("d") or domains.get("from") or domains.get("i", "")
            )
            found.append(MethodResult(result[1], result[2], domain))
    return found


def _without_free_text(free_text: re.Match[str]) -> str:
    """Replace a comment or quoted string with a space, but keep a quoted host name or address."""
    return free_text[0].strip('"') if _QUOTED_NAME.fullmatch(free_text[0]) else " "
