"""Rewrites the manual's references from the help text of settings and commands: python -m docs.generate"""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from spamd import cli
from spamd.config import schema

_GENERATED = re.compile(r"(<!-- Generated from [^\n]* -->\n).*?(<!-- End of generated text -->)", re.DOTALL)
# Each option is described once: above the commands if this many share it, or else under the first.
_COMMANDS_TO_SHARE = 3

Option = tuple[str, str]  # its flags and its meaning


def commands() -> str:
    top = click.Context(cli.program, info_name="spamd")
    contexts = [_context(name, top) for name in cli.program.list_commands(top)]
    uses = Counter(option for context in contexts for option in _options(context))
    shared = sorted(option for option, count in uses.items() if count >= _COMMANDS_TO_SHARE)
    blocks = ["These options mean the same in each command that takes them:", _table(shared)]
    anchors = dict.fromkeys(shared, "every-command")
    for context in contexts:
        blocks += _command(context, anchors)
        for option in _options(context):
            anchors.setdefault(option, f"spamd-{context.info_name}")
    return "\n\n".join(blocks) + "\n"


def _context(name: str, top: click.Context) -> click.Context:
    command = cli.program.get_command(top, name)
    assert command is not None
    return click.Context(command, parent=top, info_name=name)


def _options(context: click.Context) -> list[Option]:
    options = [parameter for parameter in context.command.params if isinstance(parameter, click.Option)]
    records = [option.get_help_record(context) for option in options if option.name != "config_file"]
    return [record for record in records if record]


def _command(context: click.Context, anchors: dict[Option, str]) -> list[str]:
    """Return a command's paragraphs. `anchors` says where the options that have been described are."""
    blocks = [f"### {context.command_path}"]
    arguments = [piece for piece in context.command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    if arguments:
        blocks.append(f"`{context.command_path} {' '.join(arguments)}`")
    blocks += map(_paragraph, inspect.cleandoc(context.command.help or "").split("\n\n"))
    options = _options(context)
    undescribed = [option for option in options if option not in anchors]
    if undescribed:
        blocks.append(_table(undescribed))
    links = [f"[`{option[0].split()[0]}`](#{anchors[option]})" for option in options if option in anchors]
    if links:
        blocks.append(f"It {'also takes' if undescribed else 'takes'} {', '.join(links)}.")
    return blocks


def _table(options: Iterable[Option]) -> str:
    rows = [f"| `{_cell(flags)}` | {_cell(meaning)} |" for flags, meaning in options]
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def _paragraph(text: str) -> str:
    """Return a paragraph of help as Markdown. Click marks a preformatted one with a leading backspace."""
    return f"```{text[1:]}\n```" if text.startswith("\b") else text


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


PAGES: dict[Path, Callable[[], str]] = {
    Path(__file__).with_name("configuration.md"): schema.markdown,
    Path(__file__).with_name("commands.md"): commands,
}


def regenerated(page: Path) -> str:
    text, places = _GENERATED.subn(
        lambda marks: f"{marks[1]}\n{PAGES[page]()}\n{marks[2]}", page.read_text("utf-8")
    )
    if places != 1:
        raise SystemExit(f"{page} has lost the comments that mark its generated text")
    return text


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page), "utf-8")
