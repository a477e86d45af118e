"""Checks the state folder and the store."""

import os
import stat
import tempfile
from collections.abc import Iterator

from spamd.config import Config
from spamd.daemon.checkup.findings import FAIL, OK, WARN, Finding, counted
from spamd.errors import SpamdError
from spamd.store import files
from spamd.store.opening import existing_store
from spamd.training.teaching import missing_training, what_would_go


def permissions(config: Config) -> Iterator[Finding]:
    folder = next(parent for parent in config.state_stem.parents if os.path.exists(parent))
    try:
        # Really trying is the only test that counts capabilities, ACLs and read-only mounts.
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        remedy = "run as the daemon's user, or chown that folder to it"
        yield Finding(FAIL, "permissions", f"cannot write to {folder}: {error.strerror}", remedy)
        return
    exposed = [path for path in files.starting_with(config.state_stem) if _is_open_to_others(path)]
    for path in exposed:
        yield Finding(WARN, "permissions", f"others can read {path}, which holds mail", f"chmod o= {path}")
    if not exposed:
        caveat = " (as root; the daemon's user may differ)" if os.geteuid() == 0 else ""
        yield Finding(OK, "permissions", f"{folder} is writable{caveat}")


def _is_open_to_others(path: os.PathLike[str]) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_IRWXO)
    except FileNotFoundError:  # a running daemon's files come and go
        return False


def store(config: Config, readable_accounts: int, *, is_running: bool) -> Iterator[Finding]:
    try:
        with existing_store(config) as opened:
            opened.ledger.check_writable()
            opened.database.verify()
            ham, spam = opened.ledger.counts()
            surplus, in_words = what_would_go(opened, config)
    except (SpamdError, OSError) as error:
        remedy = (
            "check its owner and the free space; if it is damaged, move it away and 'spamd import' a backup"
        )
        yield Finding(FAIL, "store", str(error), remedy)
        return
    yield _training(ham, spam, readable_accounts, is_running=is_running)
    if surplus:
        yield Finding(WARN, "store", f"will drop {in_words}", "raise those settings to keep them")


def _training(ham: int, spam: int, readable_accounts: int, *, is_running: bool) -> Finding:
    missing = missing_training(ham, spam)
    if not missing:
        return Finding(OK, "training", f"{ham} ham and {spam} spam")
    if not readable_accounts:
        return Finding(WARN, "training", missing, "spamd train --ham PATH --spam PATH")
    accounts = counted(readable_accounts, "account")
    if is_running:
        remedy = f"the daemon learns from the {accounts} above; to be quicker, 'spamd train' it on an archive"
    else:
        remedy = f"start 'spamd serve', which learns from the {accounts} above by itself"
    return Finding(WARN, "training", missing, remedy)
