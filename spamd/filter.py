"""The filter as a library: the daemon's own scoring and learning, on a configured store."""

import os
from typing import Literal

from spamd.config import load
from spamd.explanation.explain import Explanation
from spamd.model.tables import Tables
from spamd.model_state import FixedModelState
from spamd.pipeline.blocking import BlockingPipeline
from spamd.pipeline.envelope import NOBODY, Envelope
from spamd.pipeline.scan import ScanRequest
from spamd.policy.verdict import UNSCANNED, Verdict
from spamd.store.ledger import Outcome
from spamd.store.store import open_store
from spamd.training import teaching
from spamd.training.follower import after_teaching, bring_up_to_date, current_tables


class Filter:
    """Classifies and learns mail. Raises SpamdError where the configuration or the store cannot be used."""

    def __init__(self, config: str | os.PathLike[str] | None = None) -> None:
        """`config` is a YAML file; without one, it is found as the command finds it."""
        self._config = load(config)
        self._pipeline: BlockingPipeline | None = None
        self._has_taught = False

    def classify(self, message: bytes, *, user: str | None = None) -> Verdict:
        return self._current().process(ScanRequest(_envelope(user), _raw(message))).verdict

    def explain(self, message: bytes, *, user: str | None = None) -> Explanation:
        result = self._current().process(ScanRequest(_envelope(user), _raw(message), wants_reasons=True))
        return result.explanation() or Explanation(UNSCANNED, {}, [])

    def learn(self, message: bytes, label: Literal["ham", "spam"], *, user: str | None = None) -> bool:
        """Store the lesson before returning. Return False if it was known already."""
        if label not in ("ham", "spam"):
            raise ValueError(f"the label must be 'ham' or 'spam', not {label!r}")
        with open_store(self._config) as store:
            outcome = teaching.teach(
                store, self._config, _raw(message), spam=label == "spam", user=user, source="library"
            )
        self.refresh()
        self._has_taught = True
        return outcome != Outcome.KNOWN

    def forget(self, message: bytes, *, user: str | None = None) -> bool:
        """Take the lesson back. Return False if there was none."""
        with open_store(self._config) as store:
            forgotten = teaching.forget(store, self._config, _raw(message), user or None)
            self._pipeline = self._pipeline_for(bring_up_to_date(store, self._config).trainer.tables)
        return forgotten > 0

    def refresh(self) -> None:
        """Take up what other processes have learned."""
        self._pipeline = None

    def _current(self) -> BlockingPipeline:
        if self._has_taught:  # not after each lesson, so that a run of them is fitted once
            with open_store(self._config) as store:
                self._pipeline = self._pipeline_for(after_teaching(store, self._config).trainer.tables)
            self._has_taught = False
        self._pipeline = self._pipeline or self._pipeline_for(current_tables(self._config))
        return self._pipeline

    def _pipeline_for(self, tables: Tables) -> BlockingPipeline:
        # A program may run for months, and somebody may overwrite the snapshot meanwhile.
        return BlockingPipeline(self._config, FixedModelState(self._config, tables.in_own_memory()))


def _raw(message: bytes) -> bytes:
    """Return the bytes, or raise TypeError for text, which the sandbox would only call `unscanned`."""
    return message if isinstance(message, bytes) else memoryview(message).tobytes()


def _envelope(user: str | None) -> Envelope:
    return Envelope("library", [user or NOBODY])
