"""Options and output that commands share. Results go to stdout, progress to stderr."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import click

from spamd.config import Config
from spamd.store.database import without_password
from spamd.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

logging.basicConfig(format="spamd: %(message)s")

config_option = click.option(
    "--config",
    "config_file",
    metavar="FILE",
    help="Else $SPAMD_CONFIG, else /etc/spamd/spamd.yaml, else defaults.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", metavar="ADDRESS", help="Act for this user.")
ham_option = click.option("--ham", multiple=True, metavar="PATH", help="Wanted mail. Repeatable.")
spam_option = click.option("--spam", multiple=True, metavar="PATH", help="Unwanted mail. Repeatable.")


def say(text: str = "") -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def say_json(value: object) -> None:
    click.echo(json.dumps(value))


def table(rows: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row)
        )
        click.echo("  ".join(padded).rstrip())


def store_name(config: Config) -> str:
    return without_password(config.store)


def moment(seconds: float | None) -> str | None:
    return (
        None
        if seconds is None
        else datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
    )


class Bar:
    """Shown only on a terminal, and only once there is progress to show."""

    def __init__(self, title: str, total: Callable[[], int] | None) -> None:
        self._title, self._total = title, total
        self._display: Progress | None = None
        self._visible, self._done = sys.stderr.isatty(), 0

    def advance(self, steps: int) -> None:
        self.update(self._done + steps, 0)

    def update(self, done: int, total: int) -> None:
        self._done = done
        if not self._visible:
            return
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            # No refresh thread, because workers are forked while the bar is up.
            self._display = Progress(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            expected = total or (self._total() if self._total else 0)
            self._task = self._display.add_task(self._title, total=expected or None)
            self._display.start()
        before = self._display.tasks[0].percentage
        self._display.update(self._task, completed=done, total=total or None)
        if int(self._display.tasks[0].percentage) != int(before):
            self._display.refresh()

    def close(self) -> None:
        if self._display:
            self._display.stop()


@contextmanager
def progress(title: str, total: Callable[[], int] | None = None) -> Iterator[Bar]:
    bar = Bar(title, total)
    try:
        yield bar
    finally:
        bar.close()
