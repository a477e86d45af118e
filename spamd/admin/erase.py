"""Erases a user: from the store, from its files and from this machine's model. It cannot be undone."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from spamd.admin import lessons
from spamd.config import Config
from spamd.config.users import as_written, canonical
from spamd.errors import SpamdError, StoreError
from spamd.mail.addresses import domain_of
from spamd.networks import spellings_of_address
from spamd.store import files, migrations
from spamd.store.journal import is_address
from spamd.store.store import Store, snapshot_of


class Erasure(NamedTuple):
    users: list[str]  # the names that were erased
    namesakes: list[str]  # names with the same local part, which were not erased
    counts: Counter[str]  # of rows, by table; "lessons" are the events that were not undone
    accounts: list[str]
    backups: list[Path]  # made by upgrades; they still hold the user's data


def erase_user(
    store: Store, config: Config, user: str, refit: Callable[[], object], *, by: str = ""
) -> Erasure:
    """Erase the user, and call `refit` to fit and save a new model.

    If this is interrupted, running it again finishes it.
    """
    from spamd.admin.logins import Logins  # the web framework is slow to load

    # The address of somebody who has left is often made an alias of a colleague, who is not to be erased.
    named, alias_target = as_written(user, config.users), canonical(user, config.users)
    users, namesakes = _names_of(store, named)
    unfinished = store.unfinished_erasures
    logins = Logins(config)
    with store.transaction():
        counts, accounts = store.erase_users(users, lessons.SOURCE, config.users.delimiter)
        for name in logins.of_users(users):
            logins.remove(name)
            counts["logins"] += 1
        if counts.total():
            store.audit.record(by, "erase", "erased a user")
            unfinished.add(1)
        elif not unfinished.read():
            if alias_target != named:
                raise SpamdError(
                    f"nothing is stored for {user}: it is an alias of {alias_target}, who was not erased"
                )
            similar = f", but there is for {' and '.join(namesakes)}" if namesakes else "; is it mistyped?"
            raise SpamdError(f"nothing is stored for {user}{similar}")
    with snapshot_of(config).exclusive(wait=True):
        for path in _model_files(config.state_stem):
            path.unlink(missing_ok=True)
    refit()
    try:
        store.rewrite()
    except StoreError as error:
        raise StoreError(f"{error}; the rows are deleted, and running this again clears the files") from error
    with store.transaction():
        unfinished.set(0)
    return Erasure(users, namesakes, counts, accounts, migrations.backups_beside(config.state_stem))


def _names_of(store: Store, user: str) -> tuple[list[str], list[str]]:
    """Return the stored names to erase, and the ambiguous ones to keep.

    On a site with one domain, an account is often named by the address's local part alone.
    """
    local_part, _, _ = user.partition("@")
    if not local_part:
        raise SpamdError("name the user to erase by their address, like ann@example.org")
    names = store.namesakes(local_part) | {user}
    own = names.intersection(spellings_of_address(user))
    if len({domain_of(name) for name in names if is_address(name)}) <= 1:
        return sorted(names), []
    if is_address(user):
        return sorted(own), sorted(names & {local_part})
    return [user], sorted(names - {user})


def _model_files(stem: Path) -> list[Path]:
    """Return the model's files, including those of earlier releases and half-written ones."""
    name = f"{stem.name}.model-"
    return files.starting_with(stem.with_name(name)) + files.starting_with(stem.with_name(f".{name}"))
