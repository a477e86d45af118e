"""Reads one message of every folder, to learn whether the daemon could."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

from spamd.config import Config
from spamd.config.settings import Source
from spamd.daemon.checkup.findings import FAIL, OK, WARN, Finding, counted
from spamd.errors import SpamdError
from spamd.mailboxes.base import Account, Folder, Place
from spamd.mailboxes.imap import login
from spamd.mailboxes.sources import Feed, feeds

_PROBLEMS_SHOWN = 3


def examine(config: Config) -> Iterator[tuple[Finding, int]]:
    """Each finding, with the number of accounts that could be read."""
    for feed in feeds(config):
        accounts, problems = _sample(feed)
        for source in feed.sources:
            if not _is_made_by_serve(source, config):
                yield _finding(source, accounts, problems[source.name])
            if source.sort and not problems[source.name]:
                yield _sorting(source), 0
    if not config.learn.sources:
        remedy = "point learn.sources at your mail store; see docs/mailboxes.md"
        yield Finding(WARN, "sources", "none is configured", remedy), 0


def _sorting(source: Source) -> Finding:
    subject = f"sort: {source.imap}"
    try:
        with closing(login.as_source(source)) as connection:
            connection.check_can_move()
    except (SpamdError, OSError) as error:
        return Finding(
            FAIL, subject, str(error), "take sort out of this source; spamd can still learn from it"
        )
    return Finding(OK, subject, "the server can move mail safely")


def _is_made_by_serve(source: Source, config: Config) -> bool:
    return source.maildir == str(config.maildir) and not os.path.exists(source.maildir)


def _sample(feed: Feed) -> tuple[list[Account], dict[str, list[str]]]:
    """The accounts with a folder that could be read, and the problems by source."""
    accounts, problems = [], defaultdict(list)

    def complain(source: str, problem: str) -> None:
        problems[source].append(problem)

    try:
        for account in feed.accounts(feed.sources, complain):
            readable = []
            for folder in account.folders:
                if problem := _problem_with(folder):
                    complain(feed.source_of(folder.name), problem)
                else:
                    readable.append(folder)
            if readable:
                accounts.append(account._replace(folders=readable))
    except (SpamdError, OSError) as error:
        complain(feed.sources[0].name, str(error))
    finally:
        feed.close()
    return accounts, problems


def _problem_with(folder: Folder) -> str | None:
    try:
        folder.sample()
    except (SpamdError, OSError) as error:
        return str(error)
    return folder.problem


def _finding(source: Source, accounts: Sequence[Account], problems: Sequence[str]) -> tuple[Finding, int]:
    holds_accounts = not (source.ham or source.spam)
    if problems:
        text = "; ".join(problems[:_PROBLEMS_SHOWN])
        if len(problems) > _PROBLEMS_SHOWN:
            text += f"; and {len(problems) - _PROBLEMS_SHOWN} more"
        if holds_accounts and accounts:
            text += f" ({counted(len(accounts), 'account')} can be read)"
        remedy = "check the path or login, and grant read access as docs/mailboxes.md shows"
        return Finding(FAIL, source.name, text, remedy), len(accounts) if holds_accounts else 0
    if not holds_accounts:
        return Finding(OK, source.name, "readable"), 1
    with_junk = sum(any(folder.place is Place.JUNK for folder in account.folders) for account in accounts)
    text = f"readable: {counted(len(accounts), 'account')}, {with_junk} with a Junk folder"
    return Finding(OK, source.name, text), len(accounts)
