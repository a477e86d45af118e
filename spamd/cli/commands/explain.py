"""spamd explain"""

import click

from spamd.cli import common
from spamd.cli.verdicts import load_pipeline, summary
from spamd.config import load
from spamd.errors import FolderError
from spamd.mailboxes import paths
from spamd.pipeline.envelope import NOBODY, Envelope
from spamd.pipeline.scanning import Request
from spamd.training.teaching import missing_training


@click.command("explain")
@common.config_option
@click.argument("location", metavar="PATH")
@common.user_option
@common.json_option
def command(config_file: str | None, location: str, user: str | None, as_json: bool) -> None:
    """Show each field's share in a verdict, and the strongest clues."""
    config = load(config_file)
    paths.check(location)
    pipeline, count = load_pipeline(config), 0
    for count, item in enumerate((item for item in paths.read(location) if not item.problem), 1):
        scan = pipeline.scan(Request(Envelope("explain", [user or NOBODY]), item.raw, wants_explanation=True))
        if scan.explanation is None:
            raise FolderError(f"{item.origin} cannot be read: {scan.trouble}")
        verdict, shares, clues = scan.explanation
        if as_json:
            common.say_json(
                summary(verdict) | {"shares": shares, "clues": [clue._asdict() for clue in clues]}
            )
            continue
        click.echo("\n" * (count > 1), nl=False)
        if verdict.probability is None:
            common.say(f"{item.origin}: {missing_training(*pipeline.tables.messages.tolist())}")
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
