"""What the commands that replay labelled mail share."""

from collections.abc import Sequence
from pathlib import Path

import click

from spamd.cli import common
from spamd.config import Config
from spamd.config.settings import Kind
from spamd.errors import SpamdError
from spamd.evaluation import streams
from spamd.evaluation.replay import Feedback, Scores, replay
from spamd.mailboxes.bulk import Input, Prepared

index_option = click.option(
    "--index",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Lines of 'ham PATH' or 'spam PATH', in arrival order.",
)


def labelled_mail(
    config: Config, index: Path | None, ham: Sequence[str], spam: Sequence[str]
) -> list[Prepared]:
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


def replay_with_progress(
    stream: list[Prepared], config: Config, kinds: Sequence[Kind], feedback: Feedback
) -> list[Scores]:
    with common.progress("Replaying", stream.__len__) as bar:
        return replay(stream, config, kinds, feedback, bar.advance)
