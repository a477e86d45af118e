"""`spamd init`, `config`, `doctor`, `console-password` and `serve`: setting up and running the daemon.

These commands have few dependencies in common, so each imports its slow ones itself.
"""

import logging
import os
import re
import secrets
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
import yaml

from spamd.admin import init
from spamd.admin.init import PART_NAMES, POSITIONS, Installation, Position
from spamd.cli import options
from spamd.cli.output import echo, echo_err, echo_table, store_name
from spamd.config import Config, endpoints, load, schema, values
from spamd.config.endpoints import Endpoint
from spamd.config.loading import SYSTEM_FILE, locate, parse
from spamd.config.logins import canonical_login
from spamd.errors import ConfigError, SpamdError, StoreError
from spamd.networks import without_list_keys

if TYPE_CHECKING:
    from spamd.admin.doctor import Finding


@click.command("init")
@options.config_option
@click.option(
    "--position",
    type=click.Choice(list(POSITIONS)),
    help="Where spamd stands; full is recommended. Else a terminal asks, and a script gets after-queue.",
)
@click.option(
    "--maildir",
    "maildirs",
    multiple=True,
    metavar="PATTERN",
    help="Learn from these accounts, such as '/var/vmail/*/*/Maildir'. Repeatable.",
)
@click.option(
    "--account",
    metavar="URL",
    help="Learn from this account, imaps://user@host. The position imap needs it, and sorts it too.",
)
@click.option(
    "--print",
    "part",
    type=click.Choice(["all", *PART_NAMES]),
    help="Write nothing, and print this part for the configuration that is there.",
)
@click.option(
    "--dovecot",
    type=click.Choice(list(init.DOVECOT_SNIPPETS)),
    help="Print the lines for this Dovecot, and not for the one that is installed.",
)
def init_command(
    config_file: str | None,
    position: str | None,
    maildirs: Sequence[str],
    account: str | None,
    part: str | None,
    dovecot: str | None,
) -> None:
    """Write a starting configuration, and print the lines for systemd, Dovecot, Sieve and Postfix.

    It never overwrites a configuration, and changes no other program's files.
    """
    path = locate(config_file) or SYSTEM_FILE
    named = POSITIONS[position] if position else None
    if part:
        if maildirs or account:
            raise click.UsageError("--print writes nothing; add sources to learn.sources in the file")
        _echo_part(path, named, part, dovecot)
        return
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists already, and was left as it is; --print all shows the lines for it")
    chosen = named or _ask_position()
    config = _write_config(path, chosen, maildirs, account)
    echo(f"# Wrote {path} for the position {chosen.name}. Nothing else was changed; these steps remain.")
    echo("# 'spamd init --print PART' prints one part alone, such as unit, to be redirected into its file.")
    if named is None and not _is_interactive():
        echo("# For a new site we recommend --position full instead: delete that file and run init again.")
    click.echo("\n" + Installation(chosen, config, path, dovecot).as_text(), nl=False)


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _ask_position() -> Position:
    if not _is_interactive():
        return init.AFTER_QUEUE  # existing scripts name no position, and rely on this one's ports
    for position in POSITIONS.values():
        echo_err(f"{position.name:<13} {position.summary}")
    choices = click.Choice(list(POSITIONS))
    return POSITIONS[
        click.prompt("Where shall spamd stand?", init.FULL.name, type=choices, show_choices=False, err=True)
    ]


def _write_config(path: Path, position: Position, maildirs: Sequence[str], account: str | None) -> Config:
    if position is init.IMAP and not account:
        raise click.UsageError("the position imap needs --account imaps://user@host")
    patterns = [os.path.abspath(os.path.expanduser(pattern)) for pattern in maildirs]
    data = init.starter_config(position, path, patterns, account).encode(errors="surrogateescape")
    try:
        config = parse(data, path)
    except ConfigError as error:
        raise ConfigError(f"nothing was written, because it would be wrong: {error}") from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
    except PermissionError:
        raise ConfigError(f"may not write {path}; run this as root, or name a file with --config") from None
    return config


def _echo_part(path: Path, position: Position | None, part: str, dovecot: str | None) -> None:
    """Print one part of the instructions, or all, and write nothing."""
    if position and not os.path.lexists(path):
        config = parse(init.starter_config(position, path, (), None).encode(), path)
    else:
        config = load(path)
        position = position or init.recorded_position(path)
    if position is None:
        raise click.UsageError(f"{path} does not say which position it is for; add --position")
    installation = Installation(position, config, path, dovecot)
    texts = installation.texts()
    if part not in texts:
        raise click.UsageError(f"the position {position.name} needs no {part}; it has {', '.join(texts)}")
    if mismatch := installation.mismatch():
        echo_err(f"warning: {mismatch}")
    click.echo(texts[part], nl=False)


@click.command("config")
@options.config_option
@click.option("--explain", "word", metavar="WORD", help="Say what the settings with this in their name mean.")
def config_command(config_file: str | None, word: str | None) -> None:
    """Check the configuration, and print every setting in force."""
    if word is not None:
        _explain_settings(word)
        return
    config = load(config_file)
    echo(f"# from {locate(config_file) or 'the defaults'}")
    click.echo(_as_yaml(config), nl=False)
    _warn_of_losses(config)


def _explain_settings(word: str) -> None:
    lines = schema.explained(word)
    if not lines:
        raise ConfigError(f"no setting has {word!r} in its name; --explain '' lists them all")
    for line in lines:
        echo(line)


def _as_yaml(config: Config) -> str:
    """Return the settings as a valid configuration file, except that passwords and keys are hidden."""
    settings = msgspec.json.decode(msgspec.json.encode(config))
    settings["store"] = store_name(config)
    for dns_list in settings["dns"]["lists"] if config.dns else ():
        dns_list["zone"] = without_list_keys(dns_list["zone"], "KEY.")
    # These two are on by default, and a blank would be read back as the default.
    settings["journal"] = settings["journal"] or "off"
    settings["recall"]["doveadm"] = config.recall.doveadm or "off"
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _warn_of_losses(config: Config) -> None:
    """Warn if these settings would make the store drop lessons."""
    from spamd.store.store import existing_store
    from spamd.training.teaching import surplus_messages

    try:
        with existing_store(config) as store:
            messages, words = surplus_messages(store, config)
    except StoreError as error:
        echo_err(f"warning: {error}")
        return
    if messages:
        echo_err(f"warning: with these settings the store will drop {words}")


def _parse_address(text: str) -> str:
    if not re.fullmatch(r"[^\s<>@]+@[^\s<>@]+", text):
        raise ValueError(f"{text!r} is not an address such as ann@example.org")
    return text


def _parse_mail_server(text: str) -> Endpoint:
    endpoint = endpoints.parse(text if "://" in text else f"smtp://{text}", {"smtp": 25, "lmtp": 24})
    if endpoint.path and endpoint.protocol != "lmtp":
        raise ValueError("only lmtp can be spoken to a Unix socket here")
    return endpoint


def _parse_timeout(text: str) -> float:
    if not (seconds := values.parse_duration(text, values.Scale.WAIT)):
        raise ValueError("must be above 0")
    return seconds


@click.command("doctor")
@options.config_option
@click.option(
    "--send-to",
    "recipient",
    type=_parse_address,
    metavar="ADDRESS",
    help="Also send a test spam to this address, and follow it into Junk.",
)
@click.option(
    "--via",
    "mail_server",
    type=_parse_mail_server,
    default="smtp://127.0.0.1:25",
    show_default=True,
    metavar="URL",
    help="Where the mail server takes the test spam.",
)
@click.option(
    "--wait",
    type=_parse_timeout,
    default="20s",
    show_default=True,
    metavar="TIME",
    help="How long each step of its way may take.",
)
@click.option(
    "--daemon", "only_daemon", is_flag=True, help="Only ask whether the daemon runs and is healthy."
)
def doctor_command(
    config_file: str | None, recipient: str | None, mail_server: Endpoint, wait: float, only_daemon: bool
) -> None:
    """Try everything that spamd needs, and say how to mend what fails.

    It checks the configuration, sources, store, DNS, next hop, daemon and Postfix's settings, and exits 1
    on a failure. It sends mail only with --send-to.
    """
    from spamd.admin.doctor import FAIL, DeliveryTest, check_daemon, run_checks, stops_mail

    if only_daemon and recipient:
        raise click.UsageError("--daemon and --send-to do not go together")
    logging.getLogger("spamd.senders").setLevel(logging.ERROR)  # its warnings would repeat the findings
    if only_daemon:
        is_running, findings = check_daemon(load(config_file))
        sys.exit(0 if all(each.level != FAIL for each in _echo_findings(findings)) and is_running else 1)
    findings = _echo_findings(run_checks(config_file))
    if recipient and stops_mail(findings):
        echo_err("No test spam was sent, because it could not get through.")
    elif recipient:
        findings += _echo_findings(DeliveryTest(load(config_file), recipient, mail_server, wait).run())
    elif not stops_mail(findings) and load(config_file).listeners:
        echo_err("To send a test spam through the whole chain: spamd doctor --send-to ADDRESS")
    sys.exit(1 if any(finding.level == FAIL for finding in findings) else 0)


def _echo_findings(findings: Iterable["Finding"]) -> list["Finding"]:
    """Print each finding as soon as it is made, and return them all."""
    reported = []
    for finding in findings:
        echo(f"{finding.level:<5} {finding.subject}: {finding.text}")
        if finding.remedy:
            echo(f"      -> {finding.remedy}")
        reported.append(finding)
    return reported


@click.command("console-password")
@options.config_option
@click.argument("name", default="admin")
@click.option("--user", "is_user", is_flag=True, help="NAME is a mail address, and sees only its own page.")
@click.option("--generate", is_flag=True, help="Make up a password, and print it.")
@click.option("--token", is_flag=True, help="Print a new token for the JSON API instead. The last one ends.")
@click.option(
    "--domain",
    "domains",
    multiple=True,
    metavar="DOMAIN",
    help="Make NAME the admin of only this domain. Repeatable. Without it, a login keeps its role.",
)
@click.option("--remove", is_flag=True, help="Take away this name's password and token.")
def console_password_command(
    config_file: str | None,
    name: str,
    is_user: bool,
    generate: bool,
    token: bool,
    domains: Sequence[str],
    remove: bool,
) -> None:
    """Set the console's password for NAME, or for admin. It is asked for, or read from standard input.

    It holds at once, and logs out whoever used the last one. A new login is an operator,
    unless it is made with --domain or --user.
    """
    from spamd.admin.logins import Logins  # the web framework is slow to load

    if generate + token + remove > 1:
        raise click.UsageError("choose one of --generate, --token and --remove")
    if is_user and (token or "@" not in name.strip("@")):
        raise click.UsageError("--user sets a password for a mail address, like ann@example.org")
    if is_user and domains:
        raise click.UsageError("a login is a user's or a domain's admin's, not both")
    if remove and domains:
        raise click.UsageError("--remove takes away the whole login; to change its domains, set its password")
    config = load(config_file)
    logins = Logins(config)
    if remove:
        logins.remove(name)
        echo(f"{name} can no longer use the console")
        _audit_login_change(config, f"removed the login {name}")
    elif token:
        echo(logins.new_token(name, domains))
        _audit_login_change(config, f"made an API token for {name}, {logins.all()[name].role_in_words}")
    else:
        password = secrets.token_hex(10) if generate else _read_password(name)
        logins.set_password(
            name, password, domains, user=canonical_login(name, config.users) if is_user else ""
        )
        where = config.console.url if config.console else "off; `console: on` in the configuration starts it"
        role = logins.all()[name].role_in_words
        echo_table(
            [
                ["Console:", where],
                ["Name:", name],
                ["Role:", role],
                ["Password:", password if generate else "set"],
            ]
        )
        _audit_login_change(config, f"set the password of {name}, {role}")


def _read_password(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"Password for {name}", hide_input=True, confirmation_prompt=True, err=True))
    try:
        line = sys.stdin.buffer.readline().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SpamdError("the password on standard input is not UTF-8 text") from error
    if not line:
        raise SpamdError("standard input held no password; pipe one in, or add --generate")
    return line.rstrip("\r\n")


def _audit_login_change(config: Config, detail: str) -> None:
    from spamd.admin import changes
    from spamd.store.store import existing_store

    try:
        with existing_store(config) as store:
            changes.record(store, options.operator_name(), "login", detail)  # no hash goes into the store
    except StoreError as error:
        echo_err(f"This is done, but is not in the record of changes: {error}")


@click.command("serve")
@options.config_option
@click.option(
    "--dry-run", is_flag=True, help="Log what `sort` and `recall.automatic` would move, and move nothing."
)
def serve_command(config_file: str | None, dry_run: bool) -> None:
    """Run the daemon. SIGHUP reloads the configuration; SIGTERM drains and stops."""
    from spamd.daemon.supervisor import Supervisor

    config = load(config_file)
    if dry_run and not config.recall.automatic and not any(source.sort for source in config.learn.sources):
        raise click.UsageError(
            "--dry-run is for `recall.automatic` and imap sources with `sort: true`, and there is none"
        )
    Supervisor(config, locate(config_file), dry_run=dry_run).run()
