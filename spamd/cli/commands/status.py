"""spamd status"""

import click

from spamd.cli import common
from spamd.config import load
from spamd.mailboxes import status as store_status
from spamd.training.teaching import missing_training


@click.command("status")
@common.config_option
@common.json_option
def command(config_file: str | None, as_json: bool) -> None:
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
