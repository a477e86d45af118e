"""Commands that set up, start and look after the daemon."""

import sys
from importlib import resources

import click
import msgspec
import yaml

from spamd.cli import common
from spamd.cli.common import say
from spamd.config import load
from spamd.config.loading import SYSTEM_FILE, locate
from spamd.errors import ConfigError, StoreError
from spamd.learning import status as store_status
from spamd.learning.teaching import existing_ledger, missing_training, what_would_go
from spamd.server import checkup
from spamd.server.supervisor import Supervisor

_TEMPLATES = resources.files("spamd.config")


@click.command()
@common.config_option
def serve(config_file: str | None) -> None:
    """Run the daemon. SIGHUP reloads the configuration; SIGTERM drains and stops."""
    Supervisor(load(config_file), locate(config_file)).run()


@click.command()
@common.config_option
def init(config_file: str | None) -> None:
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
    click.echo((_TEMPLATES / "postfix-after-queue.cf").read_text("utf-8"), nl=False)


@click.command("config")
@common.config_option
def show_config(config_file: str | None) -> None:
    """Check the configuration, and print every setting in force."""
    config = load(config_file)
    settings = msgspec.json.decode(msgspec.json.encode(config)) | {"store": common.store_name(config)}
    say(f"# from {locate(config_file) or 'the defaults'}")
    click.echo(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), nl=False)
    try:
        with existing_ledger(config) as ledger:
            messages, words = what_would_go(ledger, config)
    except StoreError as error:
        return common.note(f"warning: {error}")
    return common.note(f"warning: with these settings the store will drop {words}") if messages else None


@click.command()
@common.config_option
def doctor(config_file: str | None) -> None:
    """Check the configuration, permissions, next hop, sources and training."""
    failed = False
    for finding in checkup.examine(config_file):
        say(f"{finding.level:<5} {finding.subject}: {finding.text}")
        if finding.remedy:
            say(f"      -> {finding.remedy}")
        failed |= finding.level == checkup.FAIL
    sys.exit(int(failed))


@click.command()
@common.config_option
@common.json_option
def status(config_file: str | None, as_json: bool) -> None:
    """Show what has been learned, and how each source is doing."""
    config = load(config_file)
    ham, spam, (to_ham, to_spam), sources = store_status.read(config)
    missing = missing_training(ham, spam)
    health = [
        {
            "source": name,
            "last_success": common.moment(succeeded),
            "last_learned": common.moment(learned),
            "last_failure": common.moment(failed),
            "error": error,
        }
        for name, succeeded, learned, failed, error in sources
    ]
    if as_json:
        return common.say_json(
            {
                "ham": ham,
                "spam": spam,
                "trained": missing is None,
                "missing": missing,
                "model": config.model.kind,
                "store": common.store_name(config),
                "corrections_last_7_days": {"to_ham": to_ham, "to_spam": to_spam},
                "sources": health,
            }
        )
    rows = [
        ["store", common.store_name(config)],
        ["learned", f"{ham} ham, {spam} spam"],
        ["model", f"{config.model.kind}, {missing or 'trained'}"],
        ["corrected", f"{to_ham} to ham and {to_spam} to spam in the last 7 days"],
    ]
    for source in health:
        rows.append(["source", f"{source['source']}"])
        rows.append(
            [
                "",
                f"last success {source['last_success'] or 'never'}, "
                f"last learned {source['last_learned'] or 'never'}",
            ]
        )
        rows += [["", f"ERROR at {source['last_failure']}: {source['error']}"]] * bool(source["error"])
    return common.table(rows)
