"""One result for each sender check, whether spamd made it, the MTA did, or both."""

from collections.abc import Collection

from spamd.evidence.signs import SIGNS
from spamd.mail import authentication
from spamd.mail.extract import Extract

# The names of the signs that only the wire knew, or None where they are unknown.
WireSigns = Collection[str] | None

_METHODS = "spf", "dkim", "dmarc"
_PROOFS = frozenset({"dmarc-pass", "author-signed"})
_OLDER_WORDS = {"hardfail": "fail"}  # RFC 5451


def merged(message: Extract, authserv_id: str | None, wire: WireSigns) -> set[str]:
    """Our own result of a check stands. The MTA's fills in where we have none, or DNS failed us."""
    signs = set(wire or ())
    results = authentication.results(message, authserv_id)
    if not results:
        return signs
    for method in _METHODS:
        own = {name for name in signs if name.startswith(f"{method}-")}
        if own <= {f"{method}-temperror"} and (reported := _reported(method, results, message)):
            signs = signs - own | reported
    return signs


def proves_author(checked: set[str], message: Extract) -> bool:
    is_vouched_for = not _PROOFS.isdisjoint(checked) and "dmarc-fail" not in checked
    # A trusted forwarder's word stands even though forwarding has broken the author's own proof.
    return (is_vouched_for or "arc-pass" in checked) and authentication.author(message) is not None


def _reported(method: str, results: list[authentication.Result], message: Extract) -> set[str]:
    of_method = [result for result in results if result.method == method]
    if not of_method:
        return set()
    outcomes = [_OLDER_WORDS.get(result.outcome, result.outcome) for result in of_method]
    if method == "spf":
        name = f"spf-{outcomes[-1]}"  # a check of the HELO name may come first
    elif authentication.proven_by(of_method, message):
        return {"dkim-pass", "author-signed"} if method == "dkim" else {"dmarc-pass"}
    elif method == "dkim":
        name = "dkim-pass" if "pass" in outcomes else f"dkim-{outcomes[0]}"
    elif outcomes[0] == "pass":
        return set()  # DMARC passed, but for another domain than the one that we read as the author's
    else:
        name = f"dmarc-{outcomes[0]}"
    return {name} if name in SIGNS else set()
