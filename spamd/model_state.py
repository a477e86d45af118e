"""What the pipeline reads: the model's tables, the rules with each user's strictness, and the correspondents.

All of it is in memory, so a verdict never waits for the store.
"""

import mmap
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from spamd.config import Config
from spamd.model.tables import Tables
from spamd.policy.rules import Rule, RuleBook
from spamd.policy.strictness import Strictness
from spamd.sandbox.shared_memory import SharedValue, numbers
from spamd.senders.correspondents import KeyTable
from spamd.store.rules import StoredRule
from spamd.store.store import Store, existing_store

T = TypeVar("T")

_RULE_BYTES = 256 * 1024 * 1024  # for about two million


class FixedModelState:
    """For a command or the library: the state as the store had it at the start."""

    ready = True

    def __init__(self, config: Config, tables: Tables) -> None:
        """Read the rules and the correspondents from the store. Raises StoreError."""
        self.tables, self.correspondents = tables, KeyTable()
        with existing_store(config) as store:
            self.rules = stored_rule_book(store)
            self.correspondents.follow(store.correspondents)

    def read(self, use: Callable[[Tables], T]) -> T:
        return use(self.tables)


class SharedModelState:
    """For the daemon: its learner writes, and every other process reads.

    Lessons change the tables in place. A refit is copied into a second set of tables, which then
    takes over, so that nobody waits for the copy. Only the set in use takes memory.
    """

    def __init__(self, slots: int) -> None:
        self._memory = [mmap.mmap(-1, Tables.size(slots)) for _ in range(2)]
        self._sets = [Tables(slots, np.frombuffer(memory, np.uint8)) for memory in self._memory]
        self._swaps = numbers(1)
        self._rules = SharedValue(RuleBook(), _RULE_BYTES)
        self.rules_version: int | None = None  # known only in the learner's process
        self.correspondents = KeyTable()

    @property
    def rules(self) -> RuleBook:
        return self._rules.get()

    def follow(self, store: Store) -> None:
        """Take up new rules and correspondents. Raises StoreError."""
        if (version := store.rules.version()) != self.rules_version:
            self._rules.set(stored_rule_book(store))
            self.rules_version = version
        self.correspondents.follow(store.correspondents)

    @property
    def ready(self) -> bool:
        """Return whether there is a model yet."""
        return self._swaps[0] > 0

    @property
    def tables(self) -> Tables:
        return self._sets[int(self._swaps[0]) % 2]

    def publish(self, tables: Tables) -> None:
        in_use = int(self._swaps[0]) % 2
        tables.revision[0] = self.tables.revision[0] + 1
        self._sets[1 - in_use].buffer[:] = tables.buffer
        self._swaps[0] += 1
        self._memory[in_use].madvise(mmap.MADV_REMOVE)

    def read(self, use: Callable[[Tables], T]) -> T:
        """Call `use` on the tables, and again if they were swapped, and so emptied, meanwhile."""
        while True:
            swaps = self._swaps[0]
            try:
                result = use(self.tables)
            except Exception:
                if swaps == self._swaps[0]:
                    raise
            else:
                if swaps == self._swaps[0]:
                    return result


ModelState = FixedModelState | SharedModelState


def stored_rule_book(store: Store) -> RuleBook:
    """Return all that people have decided in the store: the rules, and each user's strictness."""
    return RuleBook(map(policy_rule, store.rules.all()), stored_strictness(store))


def stored_strictness(store: Store, users: Iterable[str] | None = None) -> dict[str, Strictness]:
    return {user: Strictness(name) for user, name in store.rules.strictness(users).items()}


def rule_book(rules: Iterable[StoredRule]) -> RuleBook:
    return RuleBook(map(policy_rule, rules))


def policy_rule(rule: StoredRule) -> Rule:
    return Rule(
        f"{rule.kind} rule {rule.id}",
        rule.kind == "allow",
        rule.sender,
        rule.user,
        rule.domain,
        rule.needs_proof,
        rule.client,
        rule.subject,
        rule.attachment,
        rule.sign,
        rule.action,
        rule.role,
    )
