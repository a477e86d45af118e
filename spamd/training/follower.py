"""Keeps a model in step with the ledger: loads its snapshot, applies newer events, or refits it.

Raises StoreError. A snapshot that cannot be saved is only logged, since the ledger can rebuild it.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from spamd import health
from spamd.config import Config
from spamd.evidence.detectors.sender import WireSigns
from spamd.evidence.features import Features, featurize
from spamd.model.lessons import LoadedMessage, TaughtMessage
from spamd.model.tables import Tables
from spamd.model.training import Trainer
from spamd.sandbox.parallel import spread
from spamd.store.extracts import DAMAGED, unpack
from spamd.store.ledger import LedgerPosition
from spamd.store.store import Store, open_store, snapshot_of, store_exists

Progress = Callable[[int, int], object]  # called with the messages done and their total

_FEATURIZE_BATCH = 32  # messages
_EVENT_BATCH = 200  # ledger events
_CHEAP_TO_REFIT = 5000  # messages
_log = logging.getLogger(__name__)


class FittedModel(NamedTuple):
    """A model, and the position in the ledger up to which it has learned."""

    trainer: Trainer
    position: LedgerPosition


class _StoredMessage(NamedTuple):
    taught: TaughtMessage
    packed: bytes  # its extract
    wire_signs: WireSigns


def _no_progress(done: int, total: int) -> None:
    """Ignore progress reports."""


def current_tables(config: Config, progress: Progress = _no_progress, workers: int = 1) -> Tables:
    """Return up-to-date tables for scoring: empty ones if there is no store, which is not created."""
    if not store_exists(config):
        return Trainer(Tables(config.model.slots)).tables
    with open_store(config) as store:
        return bring_up_to_date(store, config, progress, workers).trainer.tables


def after_teaching(
    store: Store, config: Config, progress: Progress = _no_progress, workers: int = 1
) -> FittedModel:
    """Update and save the model after lessons were recorded, in the same way for every caller."""
    return bring_up_to_date(store, config, progress, workers, thorough=True)


def bring_up_to_date(
    store: Store,
    config: Config,
    progress: Progress = _no_progress,
    workers: int = 1,
    *,
    thorough: bool = False,
) -> FittedModel:
    """Return a current model for a command. If `thorough`, also refit when that is due or cheap."""
    model = _load_snapshot(config)
    saved_at = model.position if model else None
    is_behind = store.ledger.position() != saved_at
    if model and thorough and is_behind and len(model.trainer.counted) < _CHEAP_TO_REFIT:
        model = None
    model = model and catch_up(store, config, model)
    if model is None or model.trainer.progress.has_forgotten or (thorough and model.trainer.refit_due):
        model = None  # free the old tables first
        model = refit(store, config, progress, workers)
    elif not thorough or model.position == saved_at:
        return model
    if save(config, model):
        snapshot_of(config).save_doubts(model.trainer)
    return model


def refit(store: Store, config: Config, progress: Progress = _no_progress, workers: int = 1) -> FittedModel:
    """Fit a new model to every message in the ledger."""
    position, taught_messages = store.ledger.taught_messages()
    trainer = Trainer(Tables(config.model.slots))

    def load(wanted: Sequence[TaughtMessage]) -> Iterator[LoadedMessage]:
        for done, featurized in enumerate(_load_features(store, config, trainer, wanted, workers)):
            if done % _FEATURIZE_BATCH == 0:
                progress(done, len(wanted))
            yield featurized

    trainer.refit(taught_messages, load)
    return FittedModel(trainer, position)


def catch_up(store: Store, config: Config, model: FittedModel) -> FittedModel | None:
    """Apply the events after the model's position. Return None if a refit is needed instead."""
    trainer, position = model
    head = store.ledger.position()
    # Lessons in bulk come sorted by label, which would skew the model until the next refit.
    if head.seq - position.seq > max(_EVENT_BATCH, len(trainer.counted) // 4):
        return None
    while position != head and position.seq <= head.seq:
        changes = store.ledger.changes(position, _EVENT_BATCH)
        if changes is None:
            return None
        lessons = _up_to(changes.position, changes.lessons)
        trainer.learn(_load_features(store, config, trainer, lessons, workers=1))
        trainer.progress.has_forgotten |= changes.forgotten > 0
        trainer.progress.changes += changes.expired
        position = changes.position
        if position.seq >= head.seq:
            return FittedModel(trainer, position)
    return model if position == head else None


def save(config: Config, model: FittedModel) -> str | None:
    """Write the snapshot, and return its new edition, or None if it could not be written."""
    snapshot = snapshot_of(config)
    try:
        edition = snapshot.save(*model)
    except OSError as error:
        _log.warning(
            "model %s cannot be saved (%s); it will be derived from the ledger again", snapshot.path, error
        )
        remedy = "make room beside the store; until then, each start has to rebuild the model"
        health.warn("store: model file", f"the model cannot be saved: {error}", remedy)
        return None
    health.clear("store: model file")
    return edition


def describe_damage(messages: Collection[int]) -> tuple[str, str]:
    """Return the problem with these damaged messages, and its remedy."""
    first, others = min(messages), len(messages) - 1
    named = f"message {first} and {others} more are" if others else f"message {first} is"
    return (
        f"{named} damaged in the store, and left out of the model",
        f"run `spamd forget --message {first}`, and teach it again if you have it",
    )


def _load_snapshot(config: Config) -> FittedModel | None:
    stored = snapshot_of(config).load()
    return FittedModel(*stored) if stored else None


def _up_to(position: LedgerPosition, taught_messages: list[TaughtMessage]) -> list[TaughtMessage]:
    """Drop the lessons after `position`: the trainer must see lessons in the order of their numbers."""
    cut = [
        taught._replace(lessons=tuple(lesson for lesson in taught.lessons if lesson.seq <= position.seq))
        for taught in taught_messages
    ]
    return [taught for taught in cut if taught.lessons]


def _load_features(
    store: Store, config: Config, trainer: Trainer, taught_messages: Sequence[TaughtMessage], workers: int
) -> Iterator[LoadedMessage]:
    """Yield the messages with their features. Skip those that are damaged, and note them in `trainer`."""

    def batches() -> Iterator[list[_StoredMessage]]:
        for start in range(0, len(taught_messages), _FEATURIZE_BATCH):
            batch = taught_messages[start : start + _FEATURIZE_BATCH]
            extracts = store.ledger.packed(taught.message for taught in batch)
            wire_signs = store.wire_signs.of(taught.identity for taught in batch)
            yield [
                _StoredMessage(taught, extracts[taught.message], wire_signs.get(taught.identity))
                for taught in batch
                if taught.message in extracts
            ]

    def work(batch: list[_StoredMessage]) -> list[tuple[TaughtMessage, Features | None]]:
        extracts = [unpack(stored.packed) for stored in batch]
        features = featurize(extracts, config.authserv_id, [stored.wire_signs for stored in batch])
        return [
            (stored.taught, None if extract is DAMAGED else found)
            for stored, extract, found in zip(batch, extracts, features, strict=True)
        ]

    for taught, features in chain.from_iterable(spread(work, batches(), workers)):
        if features is not None:
            yield taught, features
        elif taught.message not in trainer.progress.damaged:
            trainer.progress.damaged.add(taught.message)
            _log.warning("%s; %s", *describe_damage([taught.message]))
