"""The two stages of the position `full` make one entry, in whatever order they reach the store."""

import asyncio
import time
from itertools import permutations

from msgspec.structs import replace

from spamd.config import Config
from spamd.pipeline.envelope import Envelope
from spamd.pipeline.handover import Handover, Handovers
from spamd.pipeline.scan import ScanRequest
from spamd.store.journal import NO_GROUNDS, StageRecord
from spamd.store.store import Store
from spamd.store.writer import JournalWriter
from tests.support import mail
from tests.support.changes import release
from tests.support.passing import DAY, entry
from tests.support.waiting import eventually

pytest_plugins = ["tests.support.stores"]

ANN, BOB, TEAM, AWAY = (f"{name}@example.org" for name in ("ann", "bob", "team", "away"))


def at_milter(*to):
    stages = [StageRecord(0, True, b"milter")]
    return entry(to=to, via="milter", grounds=[NO_GROUNDS] * len(to), stages=stages)


def at_mailbox(to, verdict="ham", action="deliver"):
    record = entry(to=[to], verdict=verdict, action=action, via="LMTP")
    outcomes = [record.outcomes[0]._replace(original_recipient=TEAM)]
    return replace(
        record, outcomes=outcomes, grounds=[NO_GROUNDS], stages=[StageRecord(0, False, to.encode())]
    )


def written(location, records, **options):
    writer = JournalWriter(lambda: Store(location), **options)
    for record in records:
        writer.add(record)
    writer.close()


def counts(store):
    return {(each.verdict, each.action): each.total for each in store.stats.verdicts()}


def test_any_order_and_a_retry_give_one_entry_that_is_counted_once(store, location):
    deferred, retried = at_mailbox(BOB, "spam", "defer"), at_mailbox(BOB, "spam")
    orders = [
        order
        for order in permutations([at_milter(TEAM, AWAY), at_mailbox(ANN), deferred, retried])
        if order.index(deferred) < order.index(retried)
    ]
    records = [[replace(each, id=str(number)) for each in order] for number, order in enumerate(orders)]
    for part in (slice(1), slice(1, None)):
        written(location, [record for order in records for record in order[part]])
    entries = store.journal.with_ids(map(str, range(len(orders))))
    assert len(entries) == len(orders)
    for found in entries:
        assert found.via == "milter"
        assert sorted(
            (each.recipient, each.action, found.reasons_for(each)[0]) for each in found.outcomes
        ) == [
            (ANN, "deliver", ANN.encode()),
            (AWAY, "deliver", b"milter"),
            (BOB, "deliver", BOB.encode()),
        ]
    assert counts(store) == {("ham", "deliver"): 2 * len(orders), ("spam", "deliver"): len(orders)}


def test_with_the_journal_off_only_the_milter_counts(store, location):
    written(location, [at_milter(TEAM), at_mailbox(ANN), at_mailbox(BOB)], keeps_entries=False)
    assert counts(store) == {("ham", "deliver"): 1}


def test_a_copy_that_is_held_after_anothers_release_is_really_sent_and_a_retry_is_held_once(store, hop):
    def hold(to):
        record, command = replace(at_mailbox(to, "spam", "hold"), id="AB"), b"RCPT TO:<%s>" % to.encode()
        assert store.held.add(record, b"MAIL FROM:<>", [command], [mail.SPAM], keep=DAY, max_size=1 << 30)

    for recipients in ([ANN], [BOB, BOB, AWAY]):
        for to in recipients:
            hold(to)
        release(store, Config(deliver=hop.url), "AB")
    assert [len(each.recipients) for each in hop.deliveries] == [1, 2]
    assert store.held.size() == 0


def test_another_machine_reads_the_word_even_if_it_starts_without_the_store(tmp_path):
    path, found = tmp_path / "spamd.db", Handover("AB", time.time(), False, ("spf-pass",))
    Store(str(path)).close()
    envelope = Envelope("LMTP", client="192.0.2.7", queue_id="4F1A")

    def machine(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return Handovers(Config(store=str(path), state=str(tmp_path / name)))

    async def passed(word, sender, receiver):
        name, value = await sender.header(word, envelope)
        return await receiver.read(ScanRequest(envelope, f"{name}: {value}\r\n".encode() + mail.HAM))

    async def check():
        first = machine("first")
        assert await passed(found, first, machine("second")) == found
        assert await passed(replace(found, time=time.time() - 15 * DAY), first, first) is None
        eventually((tmp_path / "second/spamd.db.stage-key").exists)
        path.unlink()
        assert await passed(found, first, machine("second")) == found
        assert await passed(found, first, machine("new")) is None

    asyncio.run(check())
