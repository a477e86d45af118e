"""Erasing a user: all of their data goes, and nobody else's."""

import tarfile
from functools import partial

import msgspec
import pytest

from spamd.admin import erase, journal, rules
from spamd.admin.erase import erase_user
from spamd.config import Config
from spamd.config.settings import Model, Users
from spamd.errors import SpamdError
from spamd.model.lessons import LabelSource
from spamd.store import schema
from spamd.store.correspondents import Key
from spamd.store.extracts import unpack
from spamd.store.folders import CopyState
from spamd.store.journal import Search
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from spamd.training import follower
from tests.support import mail, passing
from tests.support.changes import teach
from tests.support.models import teachings
from tests.support.passing import contents, entry, hold, record

pytest_plugins = ["tests.support.stores"]

CONFIG = Config()
ZED, BOB = "zedekiah@example.org", "bob@example.org"


def addressed(text, *recipients):
    return mail.message(text, text).replace(b"reader@example.org", ", ".join(recipients).encode())


def populate(store):
    """Only Zed's own mail has the word xylophone."""
    private, shared = addressed("xylophone one", ZED), addressed("for you both", ZED.title(), BOB)
    store.ledger.teach(teachings([(False, shared)], BOB, LabelSource.INFERENCE, "/mail/bob"))
    for raw in (private, shared, addressed("xylophone undone", ZED)):
        store.ledger.teach(teachings([(True, raw)], ZED, LabelSource.CORRECTION, "/mail/zedekiah/.Junk"))
    store.ledger.forget(Selection([teachings([(True, raw)])[0].identity]))
    store.ledger.teach(teachings([(False, addressed("xylophone local", ZED))], "zedekiah"))
    for name, owner in (("/mail/bob", BOB), ("/mail/zedekiah", ZED)):
        sightings = store.folder_state(name, owner)
        (folder,) = sightings.folders([("ordinary", name)], drop_others=True)
        sightings.save_copies(folder.id, [CopyState(f"copy of {owner}", b"identity", "", None, None)])
        store.correspondents.add([Key(owner, 7, 1.0)])
        rules.add(store, CONFIG, "block", "pest.example", user=owner)
    both = entry(shared, ["Zedekiah+x@example.org", BOB])
    both.outcomes[1] = both.outcomes[1]._replace(verdict_of=ZED)
    by_id, *_ = record(
        store,
        entry(addressed("xylophone two", ZED), [ZED]),
        entry(addressed("xylophone sent", BOB), [BOB], sender=ZED),
        both,
    )
    store.wire_signs.add([(by_id.identity, ["spf-pass"])])
    teach(store, CONFIG, by_id.id, spam=True)
    hold(store, addressed("xylophone held", ZED), [ZED])
    return both, hold(store, mail.SPAM, [ZED, BOB])


def test_erasing_takes_all_of_one_user_and_nothing_of_another(store, location, tmp_path):
    config = Config(store=location, state=str(tmp_path), model=Model(slots=1 << 16))
    both, held = populate(store)
    following = follower.refit(store, config)
    erasure = erase.erase_user(store, config, "Zedekiah@example.org", lambda: None)
    assert (erasure.users, erasure.accounts) == (["zedekiah", ZED], ["/mail/zedekiah"])
    left = contents(store)
    assert "zedekiah" not in repr(left).lower()
    assert "xylophone" not in repr(left)
    (extract,) = [unpack(packed) for _, packed in left["extracts"]]
    assert "zedekiah" not in repr([extract, unpack(store.journal.get(both.id).packed)]).lower()
    assert (store.ledger.counts(), left["wire_signs"]) == ((1, 0), [])
    assert [len(left[table]) for table in ("folders", "copies", "rules")] == [1, 1, 1]
    assert passing.owners_of_correspondents(store) == [BOB]
    assert [each.id for each in journal.search_all(store, config, Search(to=[BOB]))] == [held.id, both.id]
    kept = store.held.get(held.id)
    assert (kept.recipient_commands, store.held.size()) == ([b"RCPT TO:<bob@example.org>"], len(mail.SPAM))
    assert follower.catch_up(store, config, following) is None
    refitted = follower.refit(store, config)
    store.ledger.teach(teachings([(True, mail.SPAM)]))
    assert follower.catch_up(store, config, refitted).position == store.ledger.position()


def test_every_table_with_a_user_is_erased():
    by_hand = {"events", "journal_outcomes", "held_recipients"}
    with_users = [table for table in schema.tables_of(schema.FORMAT) if "owner" in table.columns]
    assert {table.name for table in with_users if not table.owner} == by_hand


def test_a_namesake_at_another_domain_is_not_erased(memory, tmp_path):
    for owner in ("ann", "ann@example.org", "ann@example.com"):
        memory.ledger.teach(teachings([(True, mail.SPAM)], owner))
    erasure = erase.erase_user(memory, Config(store=str(tmp_path / "x")), "ann@example.org", lambda: None)
    assert erasure.namesakes == ["ann"]
    assert {event.owner for event in memory.ledger.history(Selection())} == {"ann", "ann@example.com"}


def test_an_erasure_that_was_interrupted_is_finished_by_the_next(memory, tmp_path):
    def interrupted():
        raise KeyboardInterrupt

    erase, refits = partial(erase_user, memory, Config(store=str(tmp_path / "x")), ZED), []
    populate(memory)
    with pytest.raises(KeyboardInterrupt):
        erase(interrupted)
    erase(lambda: refits.append("second"))
    with pytest.raises(SpamdError, match="nothing is stored"):
        erase(lambda: refits.append("third"))
    assert refits == ["second"]


def test_erase_leaves_nothing_in_any_file_while_the_store_is_in_use(site):
    with open_store(site.config) as store:
        populate(store)
        old_model = site.store.with_name("spamd.db.model-0.0")
        old_model.write_text(ZED)
        site.run("rebuild")
        assert "Backups made before now still hold" in site.output("erase", "--user", ZED)
        for path in site.store.parent.iterdir():
            stored = path.read_bytes().lower()
            assert (b"zedekiah" in stored, b"xylophone" in stored) == (False, False), path
        assert store.ledger.counts() == (1, 0)


def test_erase_finds_folder_records_in_a_format_1_store_and_names_the_upgrades_backup(site):
    site.store.parent.mkdir()
    with tarfile.open(mail.ROOT / "tests/stores/format-1-site.tar.gz") as archive:
        site.store.write_bytes(archive.extractfile("state/spamd.db").read())
    assert "spamd.db.backup-format-1.gz" in site.output("erase", "--user", "ann@example.org")
    stored = site.store.read_bytes()
    assert (b"example.org/ann" in stored, b"example.org/bob" in stored) == (False, True)


def test_erasing_a_leaver_spares_the_colleague_who_now_gets_their_mail(memory, tmp_path):
    leaver, heir = "ulf@example.org", "vera@example.org"
    config = Config(store=str(tmp_path / "x"), users=Users(aliases={leaver: heir}))
    for user in (leaver, heir):
        memory.ledger.teach(teachings([(True, mail.SPAM)], user))
        hold(memory, to=[user])

    assert erase.erase_user(memory, config, leaver, lambda: None).users == [leaver]
    with pytest.raises(SpamdError, match=f"an alias of {heir}, who was not erased"):
        erase.erase_user(memory, config, leaver, lambda: None)
    assert {event.owner for event in memory.ledger.history(Selection())} == {heir}
    assert [held.entry.outcomes[0].user for held in memory.held.latest(10)] == [heir]


def test_every_form_of_the_address_leaves_what_others_keep(store, location, tmp_path):
    config = Config(store=location, state=str(tmp_path), users=Users(delimiter="+_"))
    forms = (
        "Zedekiah+shop@Example.org, zedekiah_x@example.org, https://l.example/?u=zedekiah%2Ba%40example.org"
    )
    others = "not.zedekiah@example.org zedekiah@example.org.uk"
    raw = mail.message(f"Write to {forms} or {others}", f"For {ZED}")
    store.ledger.teach(teachings([(False, raw)], BOB))
    shared, _, _ = record(
        store,
        entry(raw, [ZED, BOB], author=f"{ZED} via list", sender="list-zedekiah=example.org@l.example"),
        entry(raw, [BOB]),
        entry(addressed("xylophone", BOB), [BOB], sender="zedekiah+out@example.org"),
    )
    hold(store, raw, [BOB])
    erase.erase_user(store, config, ZED, lambda: None)
    left = contents(store)
    del left["held_chunks"]
    entries = [*store.journal.search(Search(), 9).entries, store.held.latest(1)[0].entry]
    extracts = [unpack(packed) for packed in (left["extracts"][0][1], *(each.packed for each in entries))]
    assert len(entries) == 4 and all(others in extract.text for extract in extracts)
    assert "zedekiah" not in repr([{**left, "extracts": 0, "held": 0, "journal_details": 0}]).lower()
    readable = [msgspec.structs.replace(each, packed=None) for each in entries]
    assert "zedekiah" not in repr([readable, extracts]).replace(others, "").lower()
    assert store.journal.get(shared.id).subject == "For erased@invalid"
