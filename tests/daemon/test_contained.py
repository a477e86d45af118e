"""A fault in the store or the configuration stays where it began."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from spamd.config import load
from spamd.errors import ConfigError
from spamd.evaluation import streams
from spamd.store.extracts import DAMAGED, unpack
from spamd.store.ledger import Selection
from spamd.store.store import Store, open_store
from tests.support.console import Visitor, with_console
from tests.support.mail import HAM, SPAM, TEST_SPAM, header
from tests.support.models import teachings
from tests.support.service import serving
from tests.support.site import Client

pytest_plugins = ["tests.support.stores"]

HOLD = {"hold": 0.99}


def answer_to(site, raw):
    with Client(site.port) as client:
        return client.transaction(raw)[:3]


def test_mail_to_be_held_gives_up_its_session_while_the_store_is_locked(site, hop, store, location):
    """One session at a time, like a mail server with few to spare. The lock outlasts them all."""
    site.configure(store=location, state="state", deliver=hop.url, thresholds=HOLD, journal="off")
    with serving(site, "smtp") as service:
        with store.transaction():
            assert answer_to(site, TEST_SPAM) == b"451"
            stuck_since = service.held._busy_since
            assert [answer_to(site, TEST_SPAM) for _ in range(24)] == [b"451"] * 24
            assert answer_to(site, HAM) == b"250"
            assert service.held._busy_since == stuck_since is not None  # the first write waits still
        site.wait(lambda: answer_to(site, TEST_SPAM) == b"250")
    assert store.held.count() == 1  # what was deferred will come again


def test_a_daemon_keeps_to_its_store(trained, hop, tmp_path):
    trained.configure(deliver=hop.url, thresholds=HOLD).serve()
    with open_store(trained.config) as store:  # erasing renews the ledger's id
        store.ledger.erase(store.ledger.history(Selection(), 1))
    trained.wait(lambda: answer_to(trained, TEST_SPAM) == b"250")
    trained.store.rename(tmp_path / "away.db")
    # The journal may say so before the learner has moved the write-ahead log into that file.
    trained.wait(lambda: "is missing" in trained.log and not os.path.exists(f"{trained.store}-wal"))

    learner = trained.children()[0]
    os.kill(learner, signal.SIGKILL)
    trained.wait(lambda: "replacing it" in trained.log)
    trained.wait_for_learner()
    assert answer_to(trained, TEST_SPAM) == b"451"
    assert not trained.store.exists()

    trained.train([HAM])  # a command starts a new store, and saves its model
    trained.wait(lambda: "was replaced by another" in trained.log)
    assert answer_to(trained, TEST_SPAM) == b"451"
    assert trained.http("/health")[0] == 503
    assert sum(value for name, value in trained.metrics().items() if "learned_messages" in name) > 100

    (tmp_path / "away.db").rename(trained.store)
    trained.wait(lambda: trained.http("/health") == (200, "ok\n"))
    trained.wait(lambda: answer_to(trained, TEST_SPAM) == b"250")
    with open_store(trained.config) as store:
        assert store.held.count() == 2


def test_a_daemon_goes_on_with_a_backup_that_is_imported_into_its_store(site, hop, tmp_path):
    with Store(str(tmp_path / "other.db")) as other, (tmp_path / "backup").open("wb") as backup:
        other.ledger.teach(teachings([(True, SPAM), (False, HAM)]))
        other.export(backup)
    site.configure(deliver=hop.url, thresholds=HOLD).serve().run("import", tmp_path / "backup")
    site.wait_for_model(1, 1)
    site.wait(lambda: answer_to(site, TEST_SPAM) == b"250")


def test_no_flipped_bit_in_an_extract_raises_or_changes_it():
    [lesson] = teachings([(True, SPAM)])
    number, size = int.from_bytes(lesson.packed), len(lesson.packed)
    for bit in range(8 * size):
        assert unpack((number ^ 1 << bit).to_bytes(size)) in (DAMAGED, unpack(lesson.packed))


def test_damaged_lessons_are_named_and_skipped(trained, hop):
    with closing(sqlite3.connect(trained.store)) as database, database:
        database.execute("UPDATE extracts SET data = substr(data, 1, 40) || 'text' WHERE message = 119")
        database.execute("DELETE FROM extracts WHERE message = 120")
        database.execute("UPDATE events SET authority = 65 WHERE message = 118")
        database.execute("UPDATE events SET owner = CAST(x'ff' AS TEXT), source = owner WHERE message = 117")
    [snapshot] = trained.store.parent.glob("*.model-*")
    snapshot.unlink()
    with_console(trained).configure(deliver=hop.url).serve()
    trained.wait(lambda: "warning: message 118 and 2 more are damaged" in trained.http("/health")[1])
    trained.send(SPAM)
    assert header(hop.last, "X-Spam-Verdict") == "spam"
    visitor = Visitor(trained)
    visitor.log_in()
    assert "(damaged)" in visitor.get("/learning").words
    assert len(streams.from_ledger(trained.config)) == 117

    rebuilt = trained.run("rebuild")
    assert b"from 117 messages" in rebuilt.stdout
    assert b"message 119 is damaged" in rebuilt.stderr and b"message 120 is damaged" in rebuilt.stderr
    assert "spamd forget --message 120" in trained.output("status")
    trained.run("forget", "--message", 118, "--message", 119, "--message", 120)
    trained.wait(lambda: trained.http("/health") == (200, "ok\n"))


def test_damaged_entries_are_listed_and_held_mail_is_still_released(trained, hop):
    trained.configure(deliver=hop.url, thresholds=HOLD).serve().send(TEST_SPAM)
    trained.send(HAM)
    trained.stop()
    with closing(sqlite3.connect(trained.store)) as database, database:
        [(id,)] = database.execute("SELECT id FROM held")
        database.execute("UPDATE held SET details = substr(details, 1, 40) || 'text'")
        database.execute(
            "UPDATE journal_details SET data = x'c1' WHERE entry = (SELECT min(seq) FROM journal)"
        )
    _, intact, damaged = trained.output("log").splitlines()
    assert header(HAM, "Subject") in intact
    assert id in damaged and "(damaged)" in damaged
    trained.run("release", id)
    assert header(hop.last, "Subject") == header(TEST_SPAM, "Subject")


def nested_aliases(opening, closing):
    levels = [f"a{n + 1}: &a{n + 1} {opening}{', '.join([f'*a{n}'] * 9)}{closing}" for n in range(12)]
    return "\n".join(["a0: &a0 {k: v}", *levels])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("workers: !!bool many", "its tag"),
        ("hostname: !!timestamp noon", "its tag"),
        ("workers: !!int ''", "its tag"),
        (nested_aliases("[", "]"), "aliases"),
        (nested_aliases("{<<: [", "]}"), "aliases"),
        ("deliver: smtp://.mx.example", "should look like"),
        (f"deliver: smtp://{'m' * 64}.example", "should look like"),
        ("deliver: smtp://my host:25", "should look like"),
        ("deliver: smtp://127.0.0.1:0", "port 0"),
        ("deliver: smtp://localhost:10025", "would loop"),
        (f"deliver: lmtp+unix:///{'d' * 120}", "at most 107 bytes"),
        ("allow_clients: []", "nobody could connect"),
        ("next_hop: {timeout: 1ms}", "no session could finish"),
    ],
    ids=lambda value: value[:30],
)
def test_a_configuration_that_cannot_work_is_refused(tmp_path, text, cause):
    (tmp_path / "spamd.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path / "spamd.yaml")


def test_the_supervisor_outlasts_any_reload(relay, hop):
    relay.reload(deliver=f"maildir:{relay.file}/box")
    assert "deliver: cannot make" in relay.log
    relay.reload(deliver=f"smtp://127.0.0.1:{relay.port}", listen="smtp://127.0.0.1:0")
    assert "would loop" in relay.log

    relay.file.unlink()
    os.mkfifo(relay.file)  # whoever opens it waits for ever
    relay.process.send_signal(signal.SIGHUP)
    os.kill(relay.children()[2], signal.SIGKILL)
    relay.wait(lambda: "reading it takes more than" in relay.log and "replacing it" in relay.log)
    relay.send(HAM)
    assert hop.deliveries
    relay.stop()
    assert relay.process.returncode == 0
