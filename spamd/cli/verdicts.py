"""What the commands that give verdicts share."""

from spamd.cli import common
from spamd.config import Config
from spamd.isolation.parallel import cores
from spamd.pipeline.pipeline import Pipeline
from spamd.policy.verdict import Verdict
from spamd.training.follower import current_tables


def load_pipeline(config: Config) -> Pipeline:
    with common.progress("Fitting") as bar:
        return Pipeline(config, current_tables(config, bar.update, cores()))


def summary(verdict: Verdict) -> dict[str, object]:
    return {
        "verdict": verdict.label,
        "probability": verdict.probability,
        "score": verdict.score,
        "log_odds": verdict.log_odds,
    }
