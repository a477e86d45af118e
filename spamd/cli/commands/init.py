"""spamd init"""

from importlib import resources

import click

from spamd.cli import common
from spamd.cli.common import say
from spamd.config.loading import SYSTEM_FILE, locate
from spamd.errors import ConfigError

_TEMPLATES = resources.files("spamd.config")


@click.command("init")
@common.config_option
def command(config_file: str | None) -> None:
    """Write a starting configuration and print the matching Postfix lines. Never overwrites."""
    path = locate(config_file) or SYSTEM_FILE
    text = (_TEMPLATES / "starter.yaml").read_text("utf-8")
    if path != SYSTEM_FILE:
        text = text.replace("/var/lib/spamd/", "state/")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(f"{path} exists already, and was left as it is") from None
    say(f"# Wrote {path}. Next: spamd train, spamd serve, spamd doctor.")
    click.echo((_TEMPLATES / "snippets/postfix-after-queue.cf").read_text("utf-8"), nl=False)
