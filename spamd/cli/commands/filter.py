"""spamd filter"""

import os
import sys
from functools import partial
from itertools import chain

import click

from spamd.cli import common
from spamd.config import Config, load
from spamd.mail import limits
from spamd.mail.splicing import splice_file
from spamd.pipeline.envelope import NOBODY, Envelope
from spamd.pipeline.pipeline import Pipeline
from spamd.pipeline.scanning import Request
from spamd.policy import verdict as verdicts
from spamd.policy.verdict import UNSCANNED
from spamd.training.follower import current_tables

_TEMPORARY_FAILURE = 75


@click.command("filter")
@common.config_option
@common.user_option
def command(config_file: str | None, user: str | None) -> None:
    """Copy a message from stdin to stdout, with verdict headers. On any failure it passes unscanned."""
    source, target = sys.stdin.buffer, sys.stdout.buffer
    head, config = source.read(limits.RAW_BYTES), Config()
    try:
        config = load(config_file)
        request = Request(Envelope("filter", [user or NOBODY]), head)
        verdict = Pipeline(config, current_tables(config)).scan(request).decisions[0].verdict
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
