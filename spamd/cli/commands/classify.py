"""spamd classify"""

import json
from collections.abc import Iterator

import click

from spamd.cli import common
from spamd.cli.verdicts import load_judge, summary
from spamd.config import load
from spamd.mail.extract import extract
from spamd.mailboxes import bulk, paths
from spamd.parallel import cores, spread
from spamd.policy.verdict import Verdict

_AT_ONCE = 32  # messages whose arrays still fit the processor's cache


@click.command("classify")
@common.config_option
@click.argument("locations", nargs=-1, required=True, metavar="PATH...")
@common.user_option
@common.json_option
def command(config_file: str | None, locations: tuple[str, ...], user: str | None, as_json: bool) -> None:
    """Print a line per message, in order: verdict, probability, score."""
    config = load(config_file)
    for path in locations:
        paths.check(path)
    screener = load_judge(config)

    def lines(batch: list[paths.Item]) -> Iterator[str]:
        for start in range(0, len(batch), _AT_ONCE):
            origins, jobs = [], []
            for item in batch[start : start + _AT_ONCE]:
                if isinstance(message := bulk.opened(item), bulk.Skipped):
                    common.note(f"skipped {message.origin}: {message.reason}")
                else:
                    origins.append(item.origin)
                    jobs.append((extract(message), [user or ""]))
            for origin, (verdict,) in zip(origins, screener.screen(jobs), strict=True):
                yield json.dumps(summary(verdict) | {"message": origin}) if as_json else _line(verdict)

    batches = bulk.batches(*locations)
    for text in spread(lambda batch: "".join(line + "\n" for line in lines(batch)), batches, cores()):
        click.echo(text, nl=False)


def _line(verdict: Verdict) -> str:
    probability = "-" if verdict.probability is None else f"{verdict.probability:.4f}"
    return f"{verdict.label} {probability} {verdict.score:.1f}"
