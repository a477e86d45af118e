"""Commands that replay labelled mail on a scratch model."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.config import Config, editing, load
from spamd.config.loading import locate
from spamd.config.settings import Kind
from spamd.errors import ConfigError, SpamdError
from spamd.evaluation import report, streams, tuning
from spamd.evaluation.measures import measure
from spamd.evaluation.replay import Feedback, Scores, replay
from spamd.learning.training import Input, Prepared
from spamd.store import files

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_index_option = click.option(
    "--index",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Lines of 'ham PATH' or 'spam PATH', in arrival order.",
)


@click.command()
@common.config_option
@_index_option
@common.ham_option
@common.spam_option
@click.option("--compare", is_flag=True, help="Measure every model kind, not only the configured one.")
@click.option(
    "--delay", type=click.IntRange(0), default=0, metavar="N", help="Feedback comes N messages late."
)
@click.option(
    "--mistakes-only", is_flag=True, help="Once verdicts have started, learn only what was misfiled."
)
@click.option("--scores", type=_OUTPUT, help="Write each message's log-odds, a line each.")
@click.option("--report", "page", type=_OUTPUT, help="Write an HTML page with charts and the worst mistakes.")
@common.json_option
def evaluate(
    config_file: str | None,
    index: Path | None,
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    compare: bool,
    delay: int,
    mistakes_only: bool,
    scores: Path | None,
    page: Path | None,
    as_json: bool,
) -> None:
    """Replay labelled mail, or else the ledger: score each message, then learn it."""
    config = load(config_file)
    for output in filter(None, (scores, page)):
        if not output.parent.is_dir():
            raise SpamdError(f"{output}: there is no such folder")
    kinds = list(dict.fromkeys([config.model.kind, *(get_args(Kind) if compare else ())]))
    stream = _stream(config, index, ham, spam)
    runs = _replay(stream, config, kinds, Feedback(delay, mistakes_only))
    results = [measure(run) for run in runs]
    if scores:
        scores.write_text("".join(f"{value!r}\n" for value in runs[0].log_odds.tolist()))
    if page:
        page.write_text(report.page(runs, stream, config.thresholds), "utf-8")
    if as_json:
        common.say_json(results[0]._asdict() | {"compared": [result._asdict() for result in results[1:]]})
    else:
        common.table(report.rows(results))


def _rate(text: str) -> float:
    rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < rate < 1 or (rate >= 0.1 and not text.endswith("%")):
        raise ValueError(f"write a percentage above 0 and below 100, such as 0.1%, not {text!r}")
    return rate


@click.command()
@common.config_option
@click.option(
    "--max-false-positives",
    "rate",
    type=_rate,
    default="0.1%",
    show_default=True,
    metavar="PERCENT",
    help="The share of ham that may be called spam.",
)
@_index_option
@common.ham_option
@common.spam_option
@click.option("--write", is_flag=True, help="Put the result into the configuration file.")
def tune(
    config_file: str | None,
    rate: float,
    index: Path | None,
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    write: bool,
) -> None:
    """Pick thresholds from out-of-sample scores on the ledger, or on the mail given."""
    config, path = load(config_file), locate(config_file)
    if write and path is None:
        raise ConfigError("--write needs a configuration file; 'spamd init' makes one")
    labels, log_odds = tuning.usable(
        _replay(_stream(config, index, ham, spam), config, [config.model.kind], Feedback())[0]
    )
    thresholds = {
        f"at most {100 * limit:g}% lost": tuning.threshold_for(labels, log_odds, limit)
        for limit in sorted({0.0001, 0.001, 0.005, 0.01, rate})
    }
    chosen = tuning.cost(labels, log_odds, tuning.threshold_for(labels, log_odds, rate))
    costs = {
        name: tuning.cost(labels, log_odds, threshold)
        for name, threshold in (thresholds | {"as configured": config.thresholds.spam}).items()
    }
    common.table(
        [
            ["choice", "threshold", "ham lost", "spam missed"],
            *([name, *_cells(cost)] for name, cost in costs.items()),
        ]
    )
    say()
    say(f"For at most {100 * rate:g}% of ham lost, set thresholds.spam: {chosen.threshold}")
    _say_how_sure(chosen, rate)
    if later := tuning.held_out(labels, log_odds, rate):
        say(
            "Tuned on the earlier half alone ({}), the later half had {} ham lost and {} spam missed.".format(
                *_cells(later)
            )
        )
    if write and path:
        changes, path = tuning.in_order(config.thresholds, chosen.threshold), path.resolve()
        edited = editing.with_thresholds(path.read_bytes(), path, changes)
        with files.replacing(path, like=path) as file:
            file.write(edited)
            shutil.copymode(path, file.name)
        say(
            f"Wrote {', '.join(f'thresholds.{name}' for name in changes)} to {path}. "
            "A running daemon takes it up on SIGHUP."
        )


def _say_how_sure(chosen: tuning.Choice, rate: float) -> None:
    bound = tuning.upper_bound(chosen.ham_lost, chosen.ham)
    if chosen.ham < tuning.ham_needed(rate):
        say(
            "Warning: too little ham to support that claim: "
            f"{chosen.ham} were scored, and it takes {tuning.ham_needed(rate)}."
        )
    if chosen.ham_lost > rate * chosen.ham + 1e-9:
        say("Warning: no threshold reaches that rate with this model kind; try model.kind: calibrated.")
    say(f"With 95% confidence, mail like this loses less than {bound:.2%} of its ham.")


def _cells(choice: tuning.Choice) -> list[str]:
    threshold, lost, ham, missed, spam = choice
    return [
        str(threshold),
        f"{lost} of {ham} ({lost / ham:.2%})",
        f"{missed} of {spam} ({missed / max(spam, 1):.1%})",
    ]


def _stream(config: Config, index: Path | None, ham: Sequence[str], spam: Sequence[str]) -> list[Prepared]:
    inputs = [Input(path, False) for path in ham] + [Input(path, True) for path in spam]
    if index and inputs:
        raise click.UsageError("give --index or folders, not both")
    stream = (
        streams.from_index(index)
        if index
        else streams.from_folders(inputs, config)
        if inputs
        else streams.from_ledger(config)
    )
    spam_count = sum(item.spam for item in stream)
    if not 0 < spam_count < len(stream):
        raise SpamdError(
            "both ham and spam are needed, "
            f"but there are {len(stream) - spam_count} ham and {spam_count} spam"
        )
    return stream


def _replay(
    stream: list[Prepared], config: Config, kinds: Sequence[Kind], feedback: Feedback
) -> list[Scores]:
    with common.progress("Replaying", stream.__len__) as bar:
        return replay(stream, config, kinds, feedback, bar.advance)
