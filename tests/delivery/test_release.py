"""Held mail leaves as it came, and only once the next hop has it."""

import json
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from spamd.admin import held, lessons, stats
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.store.ledger import Selection
from spamd.store.store import Store, open_store
from tests.support import mail
from tests.support.changes import release
from tests.support.next_hop import HANG_UP, STALL, NextHop
from tests.support.passing import DAY, entry, hold
from tests.support.site import COMMAND

pytest_plugins = ["tests.support.stores"]

ANN, BOB = "ann@example.org", "bob@example.com"
TO_ANN, TO_BOB = b"RCPT TO:<ann@example.org>", b"RCPT TO:<bob@example.com>"
AWKWARD = mail.message(".\n..dots\nFrom here\n8 bit é\n" * 9000)


def sent(hop):
    """The deliveries, without the header that a release adds."""
    return [each._replace(data=re.sub(rb"^X-Spamd-Release: .*\n", b"", each.data)) for each in hop.deliveries]


def test_a_release_goes_byte_for_byte_to_whoever_the_next_hop_takes(store, hop):
    config, id = Config(deliver=hop.url), hold(store, AWKWARD, [ANN, BOB]).id
    hop.script[TO_BOB] = b"452 4.2.2 Over quota"
    first = release(store, config, id.lower())
    assert [(outcome.recipient, outcome.reply) for outcome in first.refused] == [
        (BOB, "452 4.2.2 Over quota")
    ]
    assert [outcome.action for outcome in store.journal.get(id).outcomes] == ["deliver", "hold"]
    hop.script.clear()
    release(store, config, id)
    sender = b"MAIL FROM:<bounces@mailer.example.net>"
    assert sent(hop) == [(sender, [TO_ANN], AWKWARD), (sender, [TO_BOB], AWKWARD)]
    assert (store.held.count(), store.held.size(), store.ledger.counts()) == (0, 0, (1, 0))
    assert {event.owner for event in store.ledger.history(Selection())} == {ANN, BOB}
    assert store.audit.outline(store.audit.head(), 9).messages == 1
    assert stats.total(stats.by_day_and_domain(store, 0)) == {"messages": 2, "spam": 2, "corrected_to_ham": 2}
    with pytest.raises(SpamdError, match="released already"):
        release(store, config, id)


@pytest.mark.parametrize("stage", [b"greeting", b"MAIL", b"RCPT", b"DATA", b"dot"])
@pytest.mark.parametrize("trouble", [HANG_UP, b"554 5.7.1 No"])
def test_it_stays_held_unless_the_next_hop_took_it(hop, stage, trouble):
    with Store(":memory:") as store:
        id = hold(store).id
        hop.script[stage] = trouble
        failed = release(store, Config(deliver=hop.url), id)
        assert (failed.delivered, len(failed.refused)) == ([], 1)
        assert (store.held.count(), store.ledger.counts()) == (1, (0, 0))


@pytest.mark.parametrize(
    "origin", [{"via": "LMTP", "queue_id": "4F1A"}, {"via": "ESMTP", "client": "192.0.2.7"}]
)
def test_a_machine_without_a_next_hop_does_not_swallow_a_sites_mail(tmp_path, origin):
    with Store(":memory:") as store:
        with pytest.raises(SpamdError, match="stays held: without `deliver:`"):
            release(store, Config(store=str(tmp_path / "spamd.db")), hold(store, **origin).id)
        assert store.held.count() == 1


def test_teaching_held_mail_as_ham_says_that_it_is_not_delivered(site):
    with open_store(site.config) as store:
        id = hold(store).id
    assert f"`spamd release {id}`" in site.run("train", "--ham-id", id).stderr.decode()


def test_a_next_hop_gets_only_the_parameters_that_it_offers():
    hop = NextHop("lmtp", offers=[b"DSN"])
    sender, to = b'MAIL FROM:<"a> SIZE=1"@example.net>', TO_ANN + b" NOTIFY=NEVER"
    with Store(":memory:") as store:
        message = entry(verdict="spam", action="hold")
        store.held.add(message, sender + b" SIZE=9 RET=HDRS", [to], [AWKWARD], keep=DAY, max_size=1 << 30)
        release(store, Config(deliver=hop.url), message.id)
    hop.stop()
    assert sent(hop) == [(sender + b" RET=HDRS", [to], AWKWARD)]


def test_the_commands_list_and_release_and_one_bad_id_stops_no_other(site):
    with open_store(site.config) as store:
        id, other = hold(store).id, hold(store, mail.HAM, [BOB]).id
    done = site.run("release", "FFFF", id, check=False)
    assert b"FFFF is not held" in done.stderr
    assert f"released {id} to {ANN}: 250" in done.stdout.decode()
    (delivered,) = (site.config.maildir / "new").iterdir()
    assert f"Delivered-To: {ANN}" in delivered.read_text()
    (left,) = map(json.loads, site.output("held", "--json").splitlines())
    assert (left["id"], left["to"], left["action"]) == (other, BOB, "hold")
    assert site.output("discard", other) == f"discarded {other} for {BOB}\n"
    assert "it was discarded" in site.error("release", other)
    assert "held, and discarded later" in site.output("explain", "--id", other)
    assert site.output("held", "--json") == ""


def test_a_claimed_copy_is_nobody_elses_but_the_other_copies_are(store, location, hop):
    config, id = Config(deliver=hop.url), hold(store, mail.SPAM, [ANN, BOB, "cy@example.net"]).id
    hop.script[b"dot", TO_ANN] = STALL
    with Store(location) as elsewhere, ThreadPoolExecutor() as threads:
        first = threads.submit(release, elsewhere, config, id, to=["Ann+x@example.org"])
        assert hop.stalled.wait(30)
        for operation in (held.release_all, held.discard_all):
            [refused] = operation(store, config, [id])
            assert "being released by somebody else" in refused.error
        assert release(store, config, id, to=["example.com"]).taught
        hop.release.set()
        first.result()
    with pytest.raises(SpamdError, match=f"not held for {ANN}"):
        release(store, config, id, to=[ANN])
    assert [each.error for each in held.discard_all(store, config, [id])] == [None]
    assert [each.recipients for each in hop.deliveries] == [[TO_BOB], [TO_ANN]]
    assert [each.reason for each in store.journal.get(id).outcomes] == ["released", "released", "discarded"]
    assert (store.held.count(), store.held.size()) == (0, 0)


def test_a_release_is_recorded_though_somebody_marks_the_message_while_it_is_sent(store, location, hop):
    config, message = Config(deliver=hop.url), hold(store)
    hop.script[b"DATA"] = STALL
    with Store(location) as console, ThreadPoolExecutor() as threads:
        console.audit.seen = console.audit.head()
        sending = threads.submit(release, console, config, message.id)
        assert hop.stalled.wait(30)
        lessons.teach_all(store, config, [message], spam=True, by="max")
        hop.release.set()
        assert sending.result().taught
    assert (len(hop.deliveries), store.held.count()) == (1, 0)
    assert [change.action for change in store.audit.latest(9)] == ["release", "teach"]


@pytest.mark.parametrize("trouble", ["killed", "no room at all", "no room for the lesson"])
def test_a_release_that_fails_halfway_loses_nothing_and_a_full_disk_sends_once(site, hop, trouble):
    with open_store(site.configure(deliver=hop.url).config) as store:
        id = hold(store, AWKWARD).id
        hop.script[b"DATA"] = STALL
        command = [*COMMAND, "release", id]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=site.environment, **pipes) as process:
            assert hop.stalled.wait(60)
            if trouble == "killed":
                process.kill()
                process.wait()
            else:
                room = 8192 if "lesson" in trouble else 0
                limit = site.store.with_name("spamd.db-wal").stat().st_size + room
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
            hop.release.set()
            assert (b"was delivered, but is still listed" in process.stderr.read()) == (trouble != "killed")
        assert store.held.count() == 1
        assert release(store, site.config, id).taught
        assert (len(hop.deliveries), store.held.count()) == (1, 0)
        assert not [path for path in site.store.parent.iterdir() if "lease" in path.name]
