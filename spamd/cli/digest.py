"""`spamd digest`: the command that sends or prints the digests of held mail."""

import sys
import time

import click

from spamd.admin import digest_message, digests
from spamd.admin.digests import Digest
from spamd.cli import options
from spamd.cli.output import echo, echo_err, short_time
from spamd.config import Config, load
from spamd.config.users import canonical
from spamd.store.store import Store, existing_store
from spamd.text import iso_time, pluralize


@click.command("digest")
@options.config_option
@click.option("--user", metavar="ADDRESS", help="Only this user's.")
@click.option("--dry-run", is_flag=True, help="Print them, due or not, with links that do not work.")
def digest_command(config_file: str | None, user: str | None, dry_run: bool) -> None:
    """Send the digests of held mail that are due. The daemon does this by itself."""
    config = load(config_file)
    digests.settings_of(config)
    for problem, remedy in digests.setup_problems(config):
        echo_err(f"warning: {problem}; {remedy}")
    with existing_store(config) as store:
        users = [state.user for state in store.digests.waiting()]
        if user is not None:
            users = [each for each in users if each == canonical(user, config.users)]
        if not users:
            echo_err(f"No mail is newly held{f' for {user}' if user else ''}.")
        succeeded = [_send_or_print(store, config, each, dry_run=dry_run) for each in users]
    if not all(succeeded):
        sys.exit(1)


def _send_or_print(store: Store, config: Config, user: str, *, dry_run: bool) -> bool:
    """Return False if there was trouble."""
    try:
        digest = digests.prepare(store, config, user)
    except digests.NotOursError as error:
        echo_err(f"no digest for {user}: {error}")
        return True
    if digest is None:
        return True
    messages, due = pluralize(len(digest.ids), "message"), digests.period_ends(config, digest.state)
    if is_early := due > time.time():
        echo_err(f"the digest of {messages} for {user} is not due until {short_time(str(iso_time(due)))}")
    if dry_run:
        _print(config, digest)
    if dry_run or is_early:
        return True
    result = digests.send(store, config, digest)
    if result is None:
        echo_err(f"not sent to {digest.address}: it was sent meanwhile, or their held mail has changed")
    elif result.is_sent:
        echo(f"sent a digest of {messages} to {digest.address}: {result.text}")
    else:
        echo_err(f"not sent to {digest.address}: {result.text}")
    return not (result and result.is_trouble)


def _print(config: Config, digest: Digest) -> None:
    contents = digests.contents(config, digest, signer=None)
    echo(f"From: {contents.sender}")
    echo(f"To: {contents.recipient}")
    echo(f"Subject: {contents.subject}")
    for line in ["", *digest_message.as_text(contents).split("\n")]:
        echo(line)
