"""Options that several commands share, and the parsers of their values."""

import getpass
import os
import re
import sys
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import click

from spamd.config.values import Scale, UnclearError, ambiguous, check_separators, parse_duration
from spamd.networks import address_in

DEFAULT_LIMIT = 50
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)")


class WholeNumber(click.types.IntParamType):
    """An integer in a range. One with separators, such as 1.000, is refused with its readings.

    It is no IntRange, whose bounds click would print in the help.
    """

    def __init__(self, least: int, most: int | None = None) -> None:
        self._least = least
        self._most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            check_separators(str(value))
        except UnclearError as error:
            self.fail(str(error), param, ctx)
        number: int = super().convert(value, param, ctx)
        if number < self._least:
            self.fail(f"{number} is too small; the least is {self._least}", param, ctx)
        if self._most is not None and number > self._most:
            self.fail(f"{number} is too large", param, ctx)
        return number


config_option = click.option(
    "--config",
    "config_file",
    metavar="FILE",
    help="The configuration. The default is $SPAMD_CONFIG, or else /etc/spamd/spamd.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", metavar="ADDRESS", help="Act for this user.")
ham_option = click.option("--ham", multiple=True, metavar="PATH", help="Wanted mail. Repeatable.")
spam_option = click.option("--spam", multiple=True, metavar="PATH", help="Unwanted mail. Repeatable.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
long_option = click.option("--long", is_flag=True, help="Print every field, each on a line of its own.")
limit_option = click.option(
    "--limit",
    type=WholeNumber(0, sys.maxsize),
    metavar="N",
    help=f"The latest N messages; 0 for all. The default is {DEFAULT_LIMIT}, or all in JSON and CSV.",
)


def envelope_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --client, --helo and --sender to a command."""
    options = [
        click.option(
            "--client", metavar="IP", callback=_parse_client, help="The address that the mail came from."
        ),
        click.option("--helo", metavar="NAME", help="What that client called itself."),
        click.option(
            "--sender", metavar="ADDRESS", callback=_parse_sender, help="MAIL FROM; empty for a bounce."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _parse_client(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    if typed is not None and address_in(typed) is None:
        raise click.BadParameter(f"{typed!r} is not an IP address")
    return typed and address_in(typed)


def _parse_sender(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    return typed and typed.strip("<> ")


def parse_time(text: str, scale: Scale = Scale.ANY) -> float:
    """Return the Unix time for an ISO time, an age such as 12h, "today" or "yesterday"."""
    if text.lower() in _DAYS_AGO:
        text = str(date.today() - timedelta(days=_DAYS_AGO[text.lower()]))
    _refuse_day_and_month(text)
    try:
        if text[-1:].isalpha() and not text.endswith("Z"):
            return max(1, time.time() - parse_duration(text, scale))  # no mail is older than 1970
        return datetime.fromisoformat(text).timestamp()
    except UnclearError:
        raise
    except ValueError:
        if text.isdecimal():
            raise ValueError(
                f"{text!r} has no unit; write {text}d for days, or {text}s for seconds"
            ) from None
        raise ValueError(
            f"{text!r} is neither a time like 2026-03-01T14:00 nor an age like 90m, 12h or 7d"
        ) from None


def _refuse_day_and_month(text: str) -> None:
    """Raise UnclearError for a date such as 01/02/2026, in which either number could be the month."""
    if found := _DAY_AND_MONTH.fullmatch(text):
        first, second, year = map(int, found.groups())
        year += 2000 if year < 100 else 0
        if first != second and 1 <= first <= 12 and 1 <= second <= 12:
            one, other = date(year, second, first), date(year, first, second)
            raise ambiguous(text, f"{first} {one:%B}", f"{second} {other:%B}", (str(one), str(other)))


def _parse_until(context: click.Context, option: click.Parameter, typed: str | None) -> float | None:
    # `forget --until` drops all that is older, as a retention setting does.
    scale = Scale.RETENTION if context.command.name == "forget" else Scale.ANY
    try:
        return None if typed is None else parse_time(typed, scale)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


since_option = click.option(
    "--since", type=parse_time, metavar="TIME", help="From this time (2026-03-01T14:00) or age (12h)."
)
until_option = click.option("--until", callback=_parse_until, metavar="TIME", help="Before this time or age.")


def refuse_json_with_csv(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")


def operator_name() -> str:
    """Return the name of whoever runs this command, for the audit log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
