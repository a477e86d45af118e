"""Held mail, rules and the journal, from the front end to the commands."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from spamd.policy.decision import GTUBE
from spamd.store.journal import Search
from spamd.store.store import open_store
from tests.support import mail
from tests.support.changes import release
from tests.support.mail import HAM, SPAM, TEST_SPAM, header
from tests.support.next_hop import NextHop
from tests.support.servers import Postfix
from tests.support.service import serving
from tests.support.site import Client, Site, send
from tests.support.waiting import free_port

HOLD = {"hold": 0.99}


def listed(site, *command):
    return [json.loads(line) for line in site.output(*command, "--json").splitlines()]


def test_held_mail_survives_a_kill_and_leaves_as_it_came(trained, hop):
    trained.configure(deliver=hop.url, thresholds=HOLD).serve()
    raw = TEST_SPAM + b".dot\r\n" + bytes(range(128, 256)) + b"\r\n" + b"more\r\n" * 60_000
    envelope = [b"MAIL FROM:<a@x.example> BODY=8BITMIME", b"RCPT TO:<b@example.org> NOTIFY=NEVER"]
    with Client(trained.port) as client:
        assert [client.ask(line)[:3] for line in envelope] == [b"250", b"250"]
        accepted = client.data(raw)
        trained.stop(signal.SIGKILL)
    [held] = listed(trained, "held")
    assert accepted.decode() == f"250 2.0.0 Accepted as {held['id']}"
    assert not hop.deliveries
    trained.run("release", held["id"])
    [delivery] = hop.deliveries
    assert [delivery.mail, *delivery.recipients] == envelope
    assert delivery.data.endswith(f"\r\nX-Spam-Id: {held['id']}\r\n".encode() + raw)
    assert header(delivery.data, "X-Spam-Flag") is None
    assert (listed(trained, "held"), trained.counts()) == ([], (61, 60))


@pytest.mark.parametrize(
    "holding",
    [{"thresholds": HOLD}, {"domains": {"example.org": {"thresholds": HOLD}}}],
    ids=["site", "domain"],
)
def test_held_mail_can_be_explained_and_released_without_a_journal(trained, hop, holding):
    trained.configure(deliver=hop.url, journal="off", **holding)
    with serving(trained, "smtp"), Client(trained.port) as client:
        id = client.transaction(SPAM).decode().removeprefix("250 2.0.0 Accepted as ")
    explained = json.loads(trained.output("explain", "--json", "--id", id))
    assert explained["verdict"] == "spam" and explained["shares"]["words"] > 0
    with open_store(trained.config) as store:
        assert store.journal.get(id) is None
        assert release(store, trained.config, id).taught
        assert (store.held.count(), store.ledger.counts()) == (0, (61, 60))
    assert hop.last.endswith(SPAM)


def test_mail_is_flagged_instead_if_somebody_wants_it_or_there_is_no_room(trained, hop):
    trained.configure(deliver=hop.url, thresholds=HOLD, held={"max_size": 2_000_000}).serve()
    trained.send(TEST_SPAM, ["reader@example.org", "abuse@example.org"])
    large = TEST_SPAM + b"more\r\n" * 200_000
    trained.send(large)
    trained.send(large)
    assert [header(delivery.data, "X-Spam-Flag") for delivery in hop.deliveries] == ["YES", "YES"]
    assert len(listed(trained, "held")) == 1
    trained.stop()
    assert [row["withheld"] for row in listed(trained, "log", "--to", "reader@example.org")] == [
        "not held: held mail has reached held.max_size",
        None,
        "not held: another of its recipients may want it",
    ]


def test_mail_that_cannot_be_stored_is_deferred(trained, hop):
    trained.configure(deliver=hop.url, thresholds=HOLD).serve()
    for file in trained.store.parent.glob("spamd.db*"):
        file.unlink()
    assert Client(trained.port).transaction(TEST_SPAM).startswith(b"451")
    trained.send(HAM)
    assert header(hop.last, "X-Spam-Verdict") == "ham"
    trained.wait(lambda: trained.http("/health") == (503, "the store cannot be used\n"))
    assert not trained.store.exists()


def test_a_milter_holds_only_with_a_next_hop(trained, hop):
    whole = SPAM + GTUBE.encode() + b"\r\n"  # with Date and Message-ID, or Postfix adds them
    trained.configure(listen=f"milter://127.0.0.1:{trained.port}", thresholds=HOLD).serve()
    with Postfix("postfix-milter.cf", {11332: trained.port}, f"smtp:[127.0.0.1]:{hop.port}") as postfix:
        send(postfix.port, TEST_SPAM)
        assert header(postfix.wait(lambda: hop.deliveries)[0].data, "X-Spam-Flag") == "YES"
        trained.stop()
        trained.configure(deliver=hop.url).serve()
        send(postfix.port, whole, ["a@example.org", "b@example.org"], mail_options=["BODY=8BITMIME"])
        postfix.wait(lambda: "milter-discard" in postfix.log)
    trained.run("release", listed(trained, "held")[0]["id"])
    _, released = hop.deliveries
    assert released.recipients == [b"RCPT TO:<a@example.org>", b"RCPT TO:<b@example.org>"]
    assert b"BODY=8BITMIME" in released.mail
    assert released.data.endswith(whole)


@pytest.mark.parametrize("protocol", ["lmtp", "smtp"])
def test_rules_and_domains_give_each_recipient_an_outcome_where_the_position_allows(trained, protocol):
    hop = NextHop(protocol)
    anything_is_spam = {"thresholds": {"unsure": 1e-41, "spam": 1e-40}}
    trained.configure(
        listen=f"{protocol}://127.0.0.1:{trained.port}",
        deliver=hop.url,
        domains={"strict.example": anything_is_spam},
    ).serve()
    recipients = [b"foe@example.org", b"other@example.org", b"a@strict.example"]

    def pass_one():
        with Client(trained.port, b"LHLO mx" if protocol == "lmtp" else b"EHLO mx") as client:
            client.envelope(*recipients)
            client.data(HAM)
        id = header(hop.last, "X-Spam-Id")
        return trained.wait(lambda: [row for row in listed(trained, "log") if row["id"] == id])

    trained.run("block", "example.net", "--user", "foe@example.org")
    rows = trained.wait(
        lambda: (found := pass_one()) and (found[0]["reason"] or found[0]["verdict_of"]) and found
    )
    hop.stop()
    found = [(row["verdict"], row["reason"], row["verdict_of"]) for row in rows]
    if protocol == "lmtp":
        assert found == [("spam", "block rule 1", None), ("ham", None, None), ("spam", None, None)]
    else:
        assert found == [("ham", None, by) for by in ("other@example.org", None, "other@example.org")]


def test_the_journal_has_every_front_end_and_never_delays_mail(trained, hop):
    trained.configure(deliver=hop.url, limits={"message_size": 50_000}).serve()
    with closing(sqlite3.connect(trained.store, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        trained.send(SPAM)
        assert Client(trained.port).transaction(mail.message("line\n" * 20_000)).startswith(b"552")
    trained.stop()
    filtered = trained.run("filter", stdin=HAM).stdout
    rows = listed(trained, "log")
    assert [(row["verdict"], row["action"]) for row in rows] == [
        ("ham", "deliver"),
        ("unscanned", "reject"),
        ("spam", "deliver"),
    ]
    assert [rows[0]["id"], rows[2]["id"]] == [header(raw, "X-Spam-Id") for raw in (filtered, hop.last)]
    assert rows[2]["reply"].startswith("250 Queued")


def test_a_release_passes_the_milter_and_lmtp_unjudged_and_a_replay_of_it_does_not(trained):
    lmtp_port = free_port()
    with (
        NextHop("lmtp") as mailboxes,
        Postfix("postfix-milter.cf", {11332: trained.port}, f"lmtp:inet:127.0.0.1:{lmtp_port}") as postfix,
    ):
        trained.configure(thresholds=HOLD, trusted_relays=["127.0.0.1"])
        trained.configure(
            listen=f"milter://127.0.0.1:{trained.port}", deliver=f"smtp://127.0.0.1:{postfix.port}"
        )
        config = trained.serve().config
        # A second daemon on the same store stands between Postfix and the mailboxes.
        second = Site(trained.path / "second", **trained.settings | {"store": str(trained.store)})
        second.configure(deliver=mailboxes.url).port = lmtp_port
        with serving(second, "lmtp"), open_store(config) as store:
            send(postfix.port, TEST_SPAM)
            [held] = store.held.latest(9)
            release(store, config, held.entry.id)
            [delivery] = postfix.wait(lambda: mailboxes.deliveries)
            assert (header(delivery.data, "X-Spam-Verdict"), store.held.count()) == (None, 0)
            assert header(trained.run("filter", stdin=delivery.data).stdout, "X-Spam-Verdict") is None

            from_token = delivery.data[delivery.data.index(b"X-Spamd-Release") :]
            for count, replay in enumerate((delivery.data, from_token), 1):
                send(postfix.port, replay)
                assert store.held.count() == count
            again = b"Received: from x ([192.0.2.9]) by mx.example.org with ESMTP id 77;\r\n" + delivery.data
            assert header(trained.run("filter", stdin=again).stdout, "X-Spam-Verdict") == "spam"
            trained.stop()
            assert len(store.journal.search(Search(), 9).entries) == 4  # the release added none


@pytest.mark.parametrize("order", [1, -1])
def test_copies_with_two_verdicts_in_the_built_in_maildir_teach_only_a_real_move(trained, order):
    trained.run("block", "example.net", "--user", "foe@example.org")
    trained.configure(listen=f"lmtp://127.0.0.1:{trained.port}", learn={"grace": 0}).serve()
    with Client(trained.port, b"LHLO mx") as client, open_store(trained.config) as store:
        client.envelope(*[b"foe@example.org", b"other@example.org"][::order])
        assert client.data(HAM)[:3] == client.reply()[:3] == b"250"
        trained.wait(lambda: store._database.value("SELECT count(*) FROM copies") == 2)

        def corrections():
            return store.ledger.corrections_since(0)

        assert corrections() == (0, 0)
        [kept] = (trained.config.maildir / "new").iterdir()
        kept.rename(trained.config.maildir / ".Junk/new" / kept.name)
        trained.wait(lambda: corrections() == (0, 1))
