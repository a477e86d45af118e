"""spamd block"""

import click

from spamd.cli import common, ruling


@click.command("block")
@common.config_option
@click.argument("sender")
@ruling.user_option
@ruling.domain_option
def command(config_file: str | None, sender: str, user: str | None, domain: str | None) -> None:
    """Always file mail from SENDER, an address or a domain, as spam. It is not bounced."""
    ruling.add_rule(config_file, "block", sender, user, domain)
