"""A value with two readings is refused with both, in the file and in options. Clear ones are taken."""

import re
import time

import pytest
from click.testing import CliRunner

from spamd.cli.evaluate import evaluate_command
from spamd.cli.learn import forget_command, history_command
from spamd.cli.options import parse_time
from spamd.errors import ConfigError
from tests.config.test_loading import read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("journal: {keep: 3M}", "journal.keep: '3M' could mean 3 minutes or 3 months; write 3min or 3mo"),
        ("held: {keep: 1 m}", "1 minute or 1 month; write 1 min or 1 mo"),
        ("digest: {from: a@example.org, every: 7}", "7 seconds or 7 days"),
        ("learn: {max_age: 36m}", "36 minutes or 36 months"),
        ("learn: {max_age: 1y 6m}", "write 1y 6min or 1y 6mo"),
        ("learn: {grace: 1M}", "1 minute or 1 month"),
        ("learn: {grace: 1m 15d}", "1 minute or 1 month"),
        ("held: {keep: 14}", "14 seconds or 14 days; write 14s or 14d"),
        ("learn: {max_age: '3650'}", "3650 seconds or 3650 days"),
        ("learn:\n  grace: 1:30", "write 1h 30m or 1min 30s"),
        ("held: {keep: 86.400}", "could mean 86.4 or 86400"),
        ("learn: {max_age: 1.000 days}", "write 1 days or 1000 days"),
        ("learn:\n  max_messages: 50.000", ":2: learn.max_messages: '50.000' could mean 50 or 50000"),
        ("learn: {max_messages: 50,000}", "could mean 50 or 50000"),
        ("learn: {max_messages: '50.000'}", "could mean 50 or 50000"),
        ("learn: {max_messages: 1,000,000}", "thousands separators; write 1000000"),
        ("learn: {max_messages: 50 000}", "thousands separators; write 50000"),
        ("limits: {recipients: 0100}", "could mean 100 or 64 in octal"),
        ("journal: {max_size: 2.500MB}", "write 2.5MB or 2500MB"),
        ("journal: {max_size: 1.125GB}", "write 1.1250GB or 1125GB"),
        ("journal: {max_size: 500}", "500 bytes or 500 megabytes"),
        ("limits: {message_size: 2,5MB, idle: 5m}", "decimal comma; write 2.5MB"),
        ("thresholds: {hold: 0,99, reject: 0,99}", "thresholds.hold: '0,99' has a decimal comma; write 0.99"),
        ("thresholds:\n  hold: 99,500 %", "decimal comma; write 99.500 %"),
        ("learn:\n  trash_folders: Old, Older", 'write [Old, Older] or ["Old, Older"]'),
        ("learn:\n  junk_folders:\n    - Ads; Offers", "several folders or one"),
        ("users:\n  aliases:\n    a@x.example: b@x.example, c@x.example", "only one name"),
        ("dns: {}\nallow_senders:\n  - a.example, b.example, *.c.example", ":3: allow_senders"),
    ],
)
def test_an_unclear_setting_is_refused(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (
            "learn: {max_age: 6mo, grace: 5m, interval: 2M}",
            "learn: {max_age: 180d, grace: 300, interval: 120}",
        ),
        ("held: {keep: 1H 30M}\njournal: {keep: 90m}", "held: {keep: 5400}\njournal: {keep: 1.5h}"),
        ("held: {keep: 1d 6m}\njournal: {keep: 6min}", "held: {keep: 86760}\njournal: {keep: 360.0}"),
        ("held: {keep: 86_400}\njournal: {keep: 1:30:00}", "held: {keep: 1d}\njournal: {keep: 5400s}"),
        ("limits: {scan: 0.250, idle: 1.5m, drain: 07}", "limits: {scan: 250ms, idle: 90, drain: 7}"),
        ("thresholds: {spam: 0.950, hold: 99.900%}", "thresholds: {spam: .95, hold: 0.999}"),
        ("model: {alpha: 1.000, slots: 0x400000}\nworkers: 1.000", ""),
        ("journal: {max_size: 1.1250GB}", "journal: {max_size: 1152MB}"),
        ("learn: {max_messages: 2e5, allow_tell: 0}", ""),
        ("recall: {doveadm: null}", "recall: {doveadm: off}"),
        ("recall:\n  doveadm: ~", "recall: {doveadm: off}"),
        ("learn: {junk_folders: 2024}", "learn: {junk_folders: ['2024']}"),
        ("listen: smtp://[::1]:25, lmtp://[::1]:24", "listen: ['smtp://[::1]:25', 'lmtp://[::1]:24']"),
        ("own_networks: 10.0.0.0/8; 192.0.2.1", "own_networks: [10.0.0.0/8,192.0.2.1]"),
        ("dns:\n  lists: a.example, b.example", "dns: {lists: [a.example, b.example]}"),
        (
            "dns: {}\nallow_senders:\n  - a.example; b.example\n  - Cy Fox <cy@c.example>, di@d.example",
            "dns: {}\nallow_senders: [a.example, b.example, cy@c.example, di@d.example]",
        ),
    ],
)
def test_a_clear_setting_is_taken(written, plain):
    assert read(written) == read(plain)


def test_doveadm_with_nothing_after_it_takes_its_default():
    assert read("recall:\n  doveadm:").recall.doveadm == "doveadm"


def test_a_quoted_folder_keeps_its_comma():
    assert read('learn: {junk_folders: ["Bills, paid", Ads]}').learn.junk_folders == ("Bills, paid", "Ads")


@pytest.mark.parametrize(
    ("command", "option", "message"),
    [
        (forget_command, "--since=2M", "2 minutes or 2 months"),
        (forget_command, "--until=6m", "6 minutes or 6 months"),
        (forget_command, "--until=03/04/2026", "3 April or 4 March; write 2026-04-03 or 2026-03-04"),
        (history_command, "--since=7", "write 7d for days, or 7s for seconds"),
        (history_command, "--since=1,5d", "decimal comma"),
        (history_command, "--limit=1.000", "could mean 1 or 1000"),
        (history_command, "--limit=-1", "-1 is too small; the least is 0"),
        (forget_command, f"--message={2**63}", "is too large"),
        (evaluate_command, "--wrong-labels=0.5", "write 0.5% or 50%"),
        (evaluate_command, "--wrong-labels=2,5%", "decimal comma"),
    ],
)
def test_an_unclear_option_is_refused(command, option, message):
    result = CliRunner().invoke(command, [option])
    assert result.exit_code == 2
    assert message in result.output


def test_minutes_are_clear_where_nothing_older_is_deleted():
    until = history_command.make_context("history", ["--until=6m"]).params["until"]
    assert until == pytest.approx(parse_time("6m"), abs=30) == pytest.approx(time.time() - 360, abs=30)
