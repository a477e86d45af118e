"""spamd allow"""

import click

from spamd.cli import common, ruling


@click.command("allow")
@common.config_option
@click.argument("sender")
@ruling.user_option
@ruling.domain_option
@click.option(
    "--unauthenticated", is_flag=True, help="Also when nothing proves the sender. Anybody can then forge it."
)
def command(
    config_file: str | None, sender: str, user: str | None, domain: str | None, unauthenticated: bool
) -> None:
    """Always deliver mail from SENDER, an address or a domain, if it is authenticated."""
    ruling.add_rule(config_file, "allow", sender, user, domain, without_proof=unauthenticated)
