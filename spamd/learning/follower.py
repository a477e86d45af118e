"""Keeps a model in step with the ledger: from a snapshot, by its tail, or by a refit."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spamd.config import Config
from spamd.learning.teaching import open_ledger, snapshot_of, store_exists
from spamd.model.lessons import Lesson
from spamd.model.tables import Tables
from spamd.model.trainer import Studied, Trainer
from spamd.parallel import spread
from spamd.store.ledger import Ledger, Position
from spamd.store.packing import unpack
from spamd.tokens.features import Features, featurize

Progress = Callable[[int, int], object]  # done, and of how many

_BATCH = 32
_TAIL = 200
_CHEAP_TO_REFIT = 5000
_log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    trainer: Trainer
    position: Position


def refit(ledger: Ledger, config: Config, progress: Progress = max, workers: int = 1) -> Fitted:
    position, lessons = ledger.lessons()
    trainer = Trainer(Tables(config.model.slots))

    def load(wanted: Sequence[Lesson]) -> Iterator[Studied]:
        for done, studied in enumerate(_study(ledger, config, wanted, workers)):
            if done % _BATCH == 0:
                progress(done, len(wanted))
            yield studied

    trainer.refit(lessons, load)
    return Fitted(trainer, position)


def catch_up(ledger: Ledger, config: Config, model: Fitted) -> Fitted | None:
    """Apply the ledger's tail. None if only a refit will do."""
    trainer, position = model
    head = ledger.position()
    # Lessons in bulk come sorted by label, which would skew the model until the next refit.
    if head.seq - position.seq > max(_TAIL, len(trainer.counted) // 4):
        return None
    while position != head and position.seq <= head.seq:
        changes = ledger.changes(position, _TAIL)
        if changes is None:
            return None
        trainer.learn(_study(ledger, config, changes.lessons, workers=1))
        trainer.tainted |= changes.forgotten > 0
        trainer.changes += changes.expired
        position = changes.position
        if position.seq >= head.seq:
            return Fitted(trainer, position)
    return model if position == head else None


def bring_up_to_date(
    ledger: Ledger, config: Config, progress: Progress = max, workers: int = 1, *, thorough: bool = False
) -> Fitted:
    """For a command. One that has just taught is `thorough`: it refits if that is due or cheap."""
    snapshot = snapshot_of(config)
    stored = snapshot.load()
    saved_at = stored and stored[1]
    if stored and thorough and ledger.position() != saved_at and len(stored[0].counted) < _CHEAP_TO_REFIT:
        stored = None
    model = stored and catch_up(ledger, config, Fitted(*stored))
    if model is None or model.trainer.tainted or (thorough and model.trainer.refit_due):
        model = stored = None  # free the old tables first
        model = refit(ledger, config, progress, workers)
    elif not thorough or model.position == saved_at:
        return model
    save(config, model)
    return model


def save(config: Config, model: Fitted) -> bool:
    snapshot = snapshot_of(config)
    try:
        snapshot.save(*model)
    except OSError as error:
        _log.warning(
            "model %s cannot be saved (%s); it will be derived from the ledger again", snapshot.path, error
        )
        return False
    return True


def current_tables(config: Config, progress: Progress = max, workers: int = 1) -> Tables:
    """For scoring. Where there is no store yet, none is made."""
    if not store_exists(config):
        return Trainer(Tables(config.model.slots)).tables
    with open_ledger(config) as ledger:
        return bring_up_to_date(ledger, config, progress, workers).trainer.tables


def _study(ledger: Ledger, config: Config, lessons: Sequence[Lesson], workers: int) -> Iterator[Studied]:
    def batches() -> Iterator[list[tuple[Lesson, bytes]]]:
        for start in range(0, len(lessons), _BATCH):
            batch = lessons[start : start + _BATCH]
            extracts = ledger.packed(lesson.message for lesson in batch)
            yield [(lesson, extracts[lesson.message]) for lesson in batch if lesson.message in extracts]

    def work(batch: list[tuple[Lesson, bytes]]) -> list[tuple[Lesson, Features]]:
        features = featurize([unpack(packed) for _, packed in batch], config.authserv_id)
        return [(lesson, found) for (lesson, _), found in zip(batch, features, strict=True)]

    for studied in spread(work, batches(), workers):
        yield from studied
