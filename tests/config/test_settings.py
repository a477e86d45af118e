"""What is derived from the settings, and the references that are generated from their help."""

import re
from pathlib import Path

import pytest
import yaml

from docs import generate
from spamd.config import Config, schema
from spamd.config.loading import parse
from spamd.config.settings import Thresholds
from spamd.config.users import canonical
from tests.support.mail import ROOT

PATH = Path("/etc/site/spamd.yaml")
SORTING = "learn: {sources: [{imap: 'imaps://u@h', password_command: pass mail, sort: yes}]}"


def read(text):
    return parse(text.encode(), PATH)


def test_a_domain_inherits_what_it_does_not_set():
    config = read(
        "thresholds: {unsure: 0.4, hold: 0.99}\n"
        "domains: {Bücher.example: {thresholds: {spam: 0.8, hold: off}}}"
    )
    for spelling in ("bücher.example", "XN--BCHER-KVA.example."):
        assert config.thresholds_for(spelling) == Thresholds(unsure=0.4, spam=0.8)
    assert config.thresholds_for("shop.bücher.example") == config.thresholds_for(None) == config.thresholds


@pytest.mark.parametrize(
    ("next_hop", "seconds"),
    [
        ("{}", 600),
        ("{timeout: 5}", 5),
        ("{timeout: 2m}", 600),
        ("{timeout: 1h}", 3600),
        ("{final_timeout: 9}", 9),
    ],
)
def test_the_wait_after_the_final_dot(next_hop, seconds):
    assert read(f"next_hop: {next_hop}").next_hop.dot_timeout == seconds


def test_sorting_a_mailbox_needs_no_listener():
    assert read(SORTING).listeners == read("listen: off").listeners == []
    assert read(f"{SORTING}\nlisten: lmtp://127.0.0.1").relays


def test_the_console_behind_a_proxy():
    console = read("console: {address: 'http://0.0.0.0:81', proxy: 'https://a.example/spam/'}").console
    assert (console.endpoint.port, console.prefix) == (81, "/spam")
    assert read("console: http://127.0.0.1:81/filter").console.prefix == "/filter"


@pytest.mark.parametrize(
    ("address", "user"),
    [
        ("Bob+news@OLD.example", "bob@new.example"),
        ("info@old.example", "ann@new.example"),
        ("boss@old.example", "cy@new.example"),
        ("anything@ann.example", "ann@new.example"),
        ("dee@a.example", "dee@new.example"),
        ("bob@sub.old.example", "bob@sub.old.example"),
    ],
)
def test_aliases_of_domains(address, user):
    aliases = {
        "@Old.example": "@new.example",
        "@ann.example": "ann@new.example",
        "info@new.example": "ann@new.example",
        "dee@a.example": "@new.example",
        "boss@old.example": "cy@new.example",
    }
    assert canonical(address, read(yaml.safe_dump({"users": {"aliases": aliases}})).users) == user


def test_what_config_prints_reads_back_the_same(site):
    site.configure(
        journal="off",
        recall={"doveadm": "off"},
        thresholds={"hold": 0.99},
        domains={"a.example": {"thresholds": {"hold": "off"}}},
        dns={"resolver": "127.0.0.1:1", "lists": ["bl.example"]},
        console="http://127.0.0.1:1",
    )
    assert read(site.output("config")) == site.config
    assert "learn.grace (default: " in site.output("config", "--explain", "grace")


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_the_references_are_current(page):
    assert page.read_text() == generate.regenerated(page), "run: python -m docs.generate"


def test_every_default_that_the_manual_prints_can_be_written_in_the_file():
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| `([^`]+)` \|", (ROOT / "docs/configuration.md").read_text())
    assert len(rows) > len(list(schema.settings_in(schema.config_type()))) / 2
    for name, default in rows:
        if not name.startswith(("console.", "digest.")):  # they need an address
            section, _, key = name.rpartition(".")
            config = read(f"{section}:\n  {key}: {default}" if section else f"{key}: {default}")
            if name == "next_hop.final_timeout":
                assert config.next_hop.dot_timeout == Config().next_hop.dot_timeout
            else:
                assert config == read(f"{section}: {{}}" if section else ""), name
