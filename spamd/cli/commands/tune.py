"""spamd tune"""

import shutil
from pathlib import Path

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.cli.replay import index_option, labelled_mail, replay_with_progress
from spamd.config import editing, load
from spamd.config.loading import locate
from spamd.errors import ConfigError
from spamd.evaluation import tuning
from spamd.evaluation.replay import Feedback
from spamd.store import files


def _rate(text: str) -> float:
    rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < rate < 1 or (rate >= 0.1 and not text.endswith("%")):
        raise ValueError(f"write a percentage above 0 and below 100, such as 0.1%, not {text!r}")
    return rate


@click.command("tune")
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
@index_option
@common.ham_option
@common.spam_option
@click.option("--write", is_flag=True, help="Put the result into the configuration file.")
def command(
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
        replay_with_progress(
            labelled_mail(config, index, ham, spam), config, [config.model.kind], Feedback()
        )[0]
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
