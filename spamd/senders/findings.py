"""From the results of the sender checks to signs and our header."""

import re
from typing import NamedTuple

from spamd.evidence.signs import LISTED
from spamd.senders.addresses import domain_of
from spamd.senders.dmarc import NoPolicy, Policy, Proof, aligned_results, dmarc_result
from spamd.senders.spf import SpfResult
from spamd.senders.survey import Survey

_DKIM_BEST_FIRST = ("pass", "temperror", "fail", "policy", "permerror")
_IPREV = {"none": "permerror"}  # RFC 8601's word for a client without a name
_TOKEN = re.compile(r"[\w.-]{1,253}", re.ASCII)


class Results(NamedTuple):
    """None where too little is known to check."""

    spf: SpfResult | None
    reverse: str | None
    policy: Policy | NoPolicy | None
    zones: list[str]
    signatures: list[str]  # for each of the survey's
    seals: list[str]  # for each signature of its chain


class Findings(NamedTuple):
    signs: tuple[str, ...]
    header: str  # the value of Authentication-Results, folded with LF


def conclude(survey: Survey, results: Results, authserv_id: str) -> Findings:
    signed = [
        Proof("dkim", result, signature.domain)
        for signature, result in zip(survey.signatures, results.signatures, strict=True)
    ]
    policy = results.policy or "none"
    aligned = aligned_results(survey.author_domain, policy, [_spf_proof(survey, results.spf), *signed])
    dmarc = dmarc_result(policy, aligned) if results.policy else None
    if dmarc == "pass" and not survey.has_one_author:
        dmarc = "permerror"  # of several authors, a reader may be shown any
    arc = _arc_result(results.seals)
    is_vouched_for = arc == "pass" and survey.chain is not None and survey.chain.vouches

    spf = results.spf.result if results.spf else None
    dkim = min(results.signatures, key=_DKIM_BEST_FIRST.index, default="none")
    by_method = {"spf": spf, "dkim": dkim, "dmarc": dmarc, "rdns": results.reverse}
    signs = [f"{method}-{result}" for method, result in by_method.items() if result]
    signs += [LISTED + zone for zone in results.zones]
    is_signed = survey.has_one_author and "pass" in aligned_results(survey.author_domain, policy, signed)
    if is_signed:
        signs.append("author-signed")
    if is_vouched_for and survey.has_one_author and not is_signed and dmarc != "pass":
        signs.append("arc-pass")
    elif dmarc == "fail" and isinstance(policy, Policy) and policy.request != "none":
        signs.append("dmarc-enforced")

    header = ";\n\t".join([f"{authserv_id} (spamd)", *_clauses(survey, results, dmarc, arc)])
    return Findings(tuple(signs), header)


def _spf_proof(survey: Survey, spf: SpfResult | None) -> Proof:
    if spf:
        return Proof("spf", spf.result, spf.domain)
    sender = survey.origin.sender
    return Proof("spf", None, domain_of(sender) if sender else None)


def _arc_result(seals: list[str]) -> str | None:
    if not seals or "temperror" in seals:
        return None
    return "pass" if set(seals) == {"pass"} else "fail"


def _clauses(survey: Survey, results: Results, dmarc: str | None, arc: str | None) -> list[str]:
    clauses = []
    if results.spf:
        identity = "smtp.mailfrom" if survey.origin.sender else "smtp.helo"
        clauses.append(f"spf={results.spf.result}{_detail(identity, results.spf.domain)}")
    for signature, result in zip(survey.signatures, results.signatures, strict=True):
        signer = _detail("header.d", signature.domain) + _detail("header.s", signature.selector)
        clauses.append(f"dkim={result}{signer}")
    if not survey.signatures:
        clauses.append("dkim=none")
    if dmarc:
        request = f" (p={results.policy.request})" if isinstance(results.policy, Policy) else ""
        clauses.append(f"dmarc={dmarc}{request}{_detail('header.from', survey.author_domain)}")
    if arc and survey.chain:
        clauses.append(f"arc={arc}{_detail('header.d', survey.chain.sealer)}")
    if results.reverse and (client := survey.origin.client):
        address = f'"{client.partition("%")[0]}"' if ":" in client else client
        clauses.append(f"iprev={_IPREV.get(results.reverse, results.reverse)} policy.iprev={address}")
    return clauses


def _detail(name: str, value: str) -> str:
    """Left out unless it is a plain name: the sender chose it."""
    return f" {name}={value}" if _TOKEN.fullmatch(value) else ""
