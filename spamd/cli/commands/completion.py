"""spamd completion"""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes spamd's commands and options.

    \b
    spamd completion bash > /etc/bash_completion.d/spamd
    spamd completion zsh > /usr/local/share/zsh/site-functions/_spamd
    spamd completion fish > /etc/fish/completions/spamd.fish
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(context.find_root().command, {}, "spamd", "_SPAMD_COMPLETE").source())
