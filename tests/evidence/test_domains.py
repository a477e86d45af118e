"""Registrable domains, and the one ASCII spelling of international names."""

from pathlib import Path

import pytest
from publicsuffixlist import PSLFILE, PublicSuffixList

from spamd.evidence import domains
from spamd.mail.addresses import domain_of
from spamd.networks import ascii_domain


@pytest.mark.parametrize(
    ("host", "owner"),
    [
        ("WWW.Ferry.co.uk.", "ferry.co.uk"),
        ("a.ann.github.io", "ann.github.io"),
        ("www.bücher.example", "xn--bcher-kva.example"),
        ("a.b.xn--55qx5d.cn", "b.xn--55qx5d.cn"),  # 公司.cn is a suffix
        ("a_b.bücher.example", "xn--bcher-kva.example"),
        ("192.0.2.1", "192.0.2.1"),
    ],
)
def test_owners_follow_the_public_suffix_list(host, owner):
    assert domains.registrable(host) == owner


def test_every_rule_means_what_it_does_in_the_whole_list():
    whole, icann = PublicSuffixList(), PublicSuffixList(only_icann=True)
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = [line.split()[0] for line in lines if line.strip() and not line.startswith("//")]
    assert len(rules) > 5000
    for rule in rules:
        host = ascii_domain("www.ferry." + rule.replace("*", "any").removeprefix("!"))
        owner, registered = whole.privatesuffix(host), icann.privatesuffix(host, accept_unknown=False)
        assert domains.registrable(host) == owner
        assert domains.is_public(host) == (registered is not None)
        assert domains.is_on_shared_host(host) == (registered not in (None, owner))


@pytest.mark.parametrize("spell", [ascii_domain, domain_of, domains.registrable])
@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("Straße.example", "xn--strae-oqa.example"),
        ("BÜCHER.example.", "xn--bcher-kva.example"),
        ("ｆｅｒｒｙ。example", "ferry.example"),
        ("☃.example", "☃.example"),
    ],
)
def test_domains_are_spelled_everywhere_as_rules_store_them(spell, written, stored):
    assert spell(written) == stored
