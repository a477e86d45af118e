"""spamd config"""

import click
import msgspec
import yaml

from spamd.cli import common
from spamd.cli.common import say
from spamd.config import load
from spamd.config.loading import locate
from spamd.errors import StoreError
from spamd.store.opening import existing_store
from spamd.training.teaching import what_would_go


@click.command("config")
@common.config_option
def command(config_file: str | None) -> None:
    """Check the configuration, and print every setting in force."""
    config = load(config_file)
    settings = msgspec.json.decode(msgspec.json.encode(config)) | {"store": common.store_name(config)}
    if config.journal is None:
        settings["journal"] = "off"  # a blank would be read back as the default
    say(f"# from {locate(config_file) or 'the defaults'}")
    click.echo(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), nl=False)
    try:
        with existing_store(config) as store:
            messages, words = what_would_go(store, config)
    except StoreError as error:
        return common.note(f"warning: {error}")
    return common.note(f"warning: with these settings the store will drop {words}") if messages else None
