"""Commands that give verdicts."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain

import click

from spamd import verdict as verdicts
from spamd.cli import common
from spamd.config import Config, load
from spamd.errors import FolderError
from spamd.folders import paths
from spamd.learning import training
from spamd.learning.follower import current_tables
from spamd.learning.teaching import missing_training
from spamd.mail import limits
from spamd.mail.extract import extract
from spamd.mail.splicing import splice_file
from spamd.parallel import cores, spread
from spamd.screening import Screener
from spamd.verdict import UNSCANNED, Verdict

_AT_ONCE = 32  # messages whose arrays still fit the processor's cache
_TEMPORARY_FAILURE = 75


@click.command()
@common.config_option
@click.argument("locations", nargs=-1, required=True, metavar="PATH...")
@common.user_option
@common.json_option
def classify(config_file: str | None, locations: tuple[str, ...], user: str | None, as_json: bool) -> None:
    """Print a line per message, in order: verdict, probability, score."""
    config = load(config_file)
    for path in locations:
        paths.check(path)
    screener = _screener(config)

    def lines(batch: list[paths.Item]) -> Iterator[str]:
        for start in range(0, len(batch), _AT_ONCE):
            origins, jobs = [], []
            for item in batch[start : start + _AT_ONCE]:
                if isinstance(message := training.opened(item), training.Skipped):
                    common.note(f"skipped {message.origin}: {message.reason}")
                else:
                    origins.append(item.origin)
                    jobs.append((extract(message), [user or ""]))
            for origin, (verdict,) in zip(origins, screener.screen(jobs), strict=True):
                yield json.dumps(_summary(verdict) | {"message": origin}) if as_json else _line(verdict)

    batches = training.batches(*locations)
    for text in spread(lambda batch: "".join(line + "\n" for line in lines(batch)), batches, cores()):
        click.echo(text, nl=False)


@click.command()
@common.config_option
@click.argument("location", metavar="PATH")
@common.user_option
@common.json_option
def explain(config_file: str | None, location: str, user: str | None, as_json: bool) -> None:
    """Show each field's share in a verdict, and the strongest clues."""
    config = load(config_file)
    paths.check(location)
    screener, count = _screener(config), 0
    for count, item in enumerate((item for item in paths.read(location) if not item.problem), 1):
        verdict, shares, clues = screener.explain(item.raw, user or "")
        if as_json:
            common.say_json(
                _summary(verdict) | {"shares": shares, "clues": [clue._asdict() for clue in clues]}
            )
            continue
        click.echo("\n" * (count > 1), nl=False)
        if verdict.probability is None:
            common.say(f"{item.origin}: {missing_training(*screener.tables.messages.tolist())}")
            continue
        common.say(
            f"{item.origin}: {verdict.label}, probability {verdict.probability:.4f}, score {verdict.score}"
        )
        common.say()
        ordered = [
            *sorted(shares.items(), key=lambda share: -abs(share[1])),
            ("total (log-odds; + is spam)", sum(shares.values())),
        ]
        common.table([["field", "share"], *([name, f"{share:+.2f}"] for name, share in ordered)], right=[1])
        common.say()
        rows = [
            [clue.text[:40], clue.field, f"{clue.log_odds:+.2f}", str(clue.ham), str(clue.spam)]
            for clue in clues
        ]
        common.table([["clue", "field", "share", "in ham", "in spam"], *rows], right=[2, 3, 4])
    if not count:
        raise FolderError(f"{location} holds no message")


@click.command("filter")
@common.config_option
@common.user_option
def filter_message(config_file: str | None, user: str | None) -> None:
    """Copy a message from stdin to stdout, with verdict headers. On any failure it passes unscanned."""
    source, target = sys.stdin.buffer, sys.stdout.buffer
    head, config = source.read(limits.RAW_BYTES), Config()
    try:
        config = load(config_file)
        verdict = Screener(config, current_tables(config)).classify(head, user)
    except Exception as error:
        common.note(f"spamd: not scanned: {error}")
        verdict = UNSCANNED
    chunks, prefix = (
        chain([head], iter(partial(source.read, limits.HEADER_BYTES), b"")),
        config.headers.prefix,
    )
    try:
        target.writelines(splice_file(chunks, verdicts.headers(verdict, prefix), prefix))
        target.flush()
    except OSError as error:
        common.note(f"spamd: the message could not be passed on: {error}")
        os._exit(_TEMPORARY_FAILURE)  # the caller keeps its own copy; a normal exit would flush again


def _screener(config: Config) -> Screener:
    with common.progress("Fitting") as bar:
        return Screener(config, current_tables(config, bar.update, cores()))


def _line(verdict: Verdict) -> str:
    probability = "-" if verdict.probability is None else f"{verdict.probability:.4f}"
    return f"{verdict.label} {probability} {verdict.score:.1f}"


def _summary(verdict: Verdict) -> dict[str, object]:
    return {
        "verdict": verdict.label,
        "probability": verdict.probability,
        "score": verdict.score,
        "log_odds": verdict.log_odds,
    }
