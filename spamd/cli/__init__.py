"""The `spamd` command. It parses arguments and prints; `admin` and `pipeline` do the work.

Start at `_COMMANDS_BY_MODULE`, which says where each command is. They all share options.py and output.py.
A SpamdError or an OSError ends a command with one line on stderr and exit status 1.
"""

import gc
import logging
import os
import re
import sys
from importlib import import_module
from types import ModuleType

import click

from spamd import __version__
from spamd.errors import SpamdError
from spamd.sandbox.allocator import keep_freed_memory
from spamd.text import printable

# The command NAME is the function `NAME_command` in its module.
_COMMANDS_BY_MODULE = {
    "classify": ["classify", "explain", "filter"],
    "digest": ["digest"],
    "evaluate": ["evaluate", "tune"],
    "journal": ["log", "held", "release", "discard"],
    "learn": ["train", "forget", "history"],
    "recall": ["recall"],
    "rules": ["allow", "block", "rules"],
    "second_look": ["second-look"],
    "setup": ["init", "config", "doctor", "console-password", "serve"],
    "status": ["status", "stats"],
    "store": ["export", "import", "rebuild", "erase"],
    "suspended": ["suspended"],
}
_MODULES = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}


def _import(module: str) -> ModuleType:
    """Import a module with the garbage collector off: imports make no garbage, and collections cost time."""
    gc.disable()
    try:
        return import_module(f"{__name__}.{module}")
    finally:
        gc.freeze()
        gc.enable()


class _LazyGroup(click.Group):
    """A group that imports a command's module only when it is needed, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*_MODULES, *self.commands])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return super().get_command(ctx, cmd_name)
        module = _import(_MODULES[cmd_name])
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        if ctx.resilient_parsing:  # during shell completion, offer file names for paths
            for parameter in command.params:
                if re.search("PATH|FILE", parameter.make_metavar(ctx)):
                    parameter.type = click.Path()
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="spamd")
def program() -> None:
    """A spam filter that learns from your users' mailboxes.

    A PATH is an mbox, a Maildir, a folder of message files, one message, or - for standard input.
    """


@program.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes spamd's commands and options.

    \b
    spamd completion bash > /etc/bash_completion.d/spamd
    spamd completion zsh > /usr/local/share/zsh/site-functions/_spamd
    spamd completion fish > /etc/fish/completions/spamd.fish
    """
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(context.find_root().command, {}, "spamd", "_SPAMD_COMPLETE").source())


def main() -> None:
    # Our matrices are tiny; BLAS threads would only cost start-up time, and are unsafe across fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)  # a batch of mail is many small objects, none of them in cycles
    keep_freed_memory()
    logging.basicConfig(format="spamd: %(message)s")
    try:
        program(prog_name="spamd")
    except (SpamdError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            sys.exit(printable(f"spamd: {error.filename}: {error.strerror}"))
        sys.exit(printable(f"spamd: {error}"))
    finally:
        gc.freeze()  # or Python would search all objects for garbage, several times, as it exits
