"""Work that must not grow with the site. It is counted in SQLite's instructions and rows, and not timed."""

from unittest.mock import Mock, patch

from msgspec.structs import replace

from spamd.admin import rules, self_service, strictness
from spamd.admin.access import Viewer
from spamd.admin.rule_warnings import RuleWarnings
from spamd.config import Config
from spamd.store.journal import MICROSECONDS
from tests.support import passing

ANN = Viewer.user("ann@example.org")
FEW, MANY = 10, 100


def instructions(store, work):
    count = Mock(return_value=0)
    store._database._connection.set_progress_handler(count, 1)
    work()
    store._database._connection.set_progress_handler(None, 1)
    return count.call_count


def assert_level(store, add, work):
    """`add` is called with a number for each thing that has nothing to do with `work`."""
    for number in range(FEW):
        add(number)
    with_few = instructions(store, work)
    for number in range(FEW, MANY):
        add(number)
    assert instructions(store, work) == with_few


def test_a_users_held_mail_is_found_without_reading_that_of_others(memory):
    own = passing.hold(memory)

    def find():
        assert [each.entry.id for each in self_service.held_for(memory, ANN)] == [own.id]

    assert_level(memory, lambda number: passing.hold(memory, to=[f"user{number}@example.org"]), find)


def test_a_users_setting_is_previewed_without_reading_those_of_others(memory):
    entries = passing.record(memory, passing.entry(verdict="unsure"))

    def preview():
        strictness.of_user(memory, ANN.address)
        strictness.preview(memory, Config(), ANN, entries)

    assert_level(memory, lambda number: memory.rules.set_strictness(f"user{number}", "strict"), preview)


def test_an_entry_is_journalled_without_reading_the_later_ones(memory):
    sample, ages = passing.entry(), iter([60, 120])

    def add_later(number):
        memory.journal.add([replace(sample, time=sample.time + number)])

    assert_level(memory, add_later, lambda: memory.journal.add([passing.entry(age=next(ages))]))


def test_entries_of_one_moment_get_numbers_of_their_own(memory):
    for batch in (1, 3, 2):
        memory.journal.add([passing.entry(time=5.0) for _ in range(batch)])
    numbers = [seq for (seq,) in memory._database.rows("SELECT seq FROM journal ORDER BY seq")]
    assert numbers == [5 * MICROSECONDS + later for later in range(6)]


def test_a_rules_warnings_read_only_the_rules_on_related_senders(memory):
    for sender in ["ann@shop.example.com", *(f"shop{number}.example.com" for number in range(FEW))]:
        rules.add(memory, Config(), "block", sender)
    allow = rules.draft(Config(), "allow", "shop.example.com")
    with patch.object(memory, "rules", wraps=memory.rules) as stored:
        warnings = RuleWarnings(memory, Config()).of(allow)
    assert "gives way to rule 1 " in warnings[-1]
    stored.on_sender.assert_called_once_with("block", "ann@shop.example.com")
    stored.all.assert_not_called()
