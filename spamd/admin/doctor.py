"""The checks of `spamd doctor`: they try everything that the daemon needs, and say how to mend it.

`run_checks` has the order: permissions, sources, store, DNS, clamd, next hop, daemon, console, mail server.
A fault is a Finding, never an exception. Only DeliveryTest, for `--send-to`, sends mail.
"""

import asyncio
import os
import re
import shutil
import smtplib
import stat
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from email import policy, utils
from email.message import EmailMessage
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from spamd import health
from spamd.admin import init
from spamd.admin.init import Position
from spamd.admin.status import connect, daemon_conditions, not_running
from spamd.config import Config, endpoints, load, tls, users
from spamd.config.endpoints import Endpoint
from spamd.config.loading import locate
from spamd.config.settings import DOCTOR_HELO, MARKS_OWN_MAIL, MailLogin, Source
from spamd.delivery.next_hop import NextHop, NextHopError
from spamd.errors import SpamdError
from spamd.mailboxes.folders import Account, BusyError, Folder, FolderRole
from spamd.mailboxes.imap import login
from spamd.mailboxes.recall import has_login
from spamd.mailboxes.sources import SourceGroup, source_groups
from spamd.model.lessons import OPERATOR
from spamd.pipeline import clamd
from spamd.policy.decision import GTUBE
from spamd.senders.probe import probe
from spamd.store import files
from spamd.store.journal import Entry, Search
from spamd.store.store import existing_store
from spamd.training.teaching import missing_training, surplus_messages

OK, WARN, FAIL = "ok", "warn", "FAIL"

_TIMEOUT = 10  # seconds, for any one answer
_POLL_SECONDS = 0.2
_SUBJECT = "Test spam from spamd doctor"
_PROBLEMS_SHOWN = 3
_LEVELS = {"fault": FAIL, "warning": WARN}

# The Postfix settings that name spamd in each position.
_POSTFIX_SETTING = {
    init.MILTER: "smtpd_milters",
    init.BEFORE_QUEUE: "smtpd_proxy_filter",
    init.AFTER_QUEUE: "content_filter",
    init.LMTP: r"\w+_transport",
}
_BEFORE_ACCEPTANCE = {init.MILTER, init.BEFORE_QUEUE}
_COMPARE_WITH_FULL = "compare Postfix's lines with 'spamd init --position full --print all'"
# What the position `full` needs in Postfix's settings, and what goes wrong without it.
_FULL_NEEDS = {
    r"smtp_header_checks = .*(?i:spamd)": "does not remove X-Spamd-Stage from mail that leaves",
    r"lmtp_send_xforward_command = yes": "does not name the queue id over LMTP, so mail is judged twice",
}
_Found = TypeVar("_Found")


class Finding(NamedTuple):
    level: str  # OK, WARN or FAIL
    subject: str
    text: str
    remedy: str = ""


def run_checks(config_file: str | None) -> Iterator[Finding]:
    """Run every check, and yield each finding as soon as it is known."""
    try:
        config = load(config_file)
        security = tls.check(config)
    except SpamdError as error:
        yield Finding(FAIL, "config", str(error), "mend that, or start anew with 'spamd init'")
        return
    yield Finding(OK, "config", str(locate(config_file) or "none found; using the defaults"))
    yield from _check_permissions(config)
    is_running, of_daemon = check_daemon(config)  # reported later, but the advice on training depends on it
    readable_accounts = 0
    for finding, accounts in _check_sources(config):
        readable_accounts += accounts
        yield finding
    if config.recall.automatic:
        yield _check_second_look(config)
    yield from _check_store(config, readable_accounts, is_running=is_running)
    yield from _check_dns(config)
    if config.clamd:
        yield _check_clamd(config.clamd, config.limits.scan)
    if config.relays or config.destination:
        yield _check_next_hop(config, security)
    if config.full:
        yield _check_release_to(config.full.release_to)
    yield from of_daemon
    yield from _check_console(config)
    if config.digest:
        yield from _check_digest(config)
    if config.console and config.console.users:
        yield _check_mail_login(config.console.users)
    yield from check_mail_server(config)


def stops_mail(findings: Iterable[Finding]) -> bool:
    """Tell whether a failure would keep any message from getting through."""
    return any(finding.level == FAIL and finding.subject in ("config", "next hop") for finding in findings)


def _check_permissions(config: Config) -> Iterator[Finding]:
    folder = next(parent for parent in config.state_stem.parents if os.path.exists(parent))
    try:
        # Only a real write takes capabilities, ACLs and read-only mounts into account.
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
    except FileNotFoundError:  # a running daemon may have deleted it since the listing
        return False


def _check_sources(config: Config) -> Iterator[tuple[Finding, int]]:
    """Yield the findings on each source, with the number of its accounts that could be read."""
    for group in source_groups(config):
        accounts, problems = _sample_folders(group)
        for source in group.sources:
            if not _is_made_by_serve(source, config):
                yield _source_finding(source, accounts, problems[source.name])
            if source.sort and not problems[source.name]:
                yield _check_sorting(source), 0
    if not config.learn.sources:
        remedy = "point learn.sources at your mail store; see docs/mailboxes.md"
        yield Finding(WARN, "sources", "none is configured", remedy), 0


def _sample_folders(group: SourceGroup) -> tuple[list[Account], dict[str, list[str]]]:
    """Read one message of every folder. Return the readable accounts, and the problems by source."""
    accounts, problems = [], defaultdict(list)

    def note_problem(source: str, problem: str) -> None:
        problems[source].append(problem)

    try:
        for account in group.accounts(group.sources, note_problem):
            readable = []
            for folder in account.folders:
                if problem := _problem_with(folder):
                    note_problem(group.source_of(folder.name), problem)
                else:
                    readable.append(folder)
            if readable:
                accounts.append(account._replace(folders=readable))
    except (SpamdError, OSError) as error:
        note_problem(group.sources[0].name, str(error))
    finally:
        group.close()
    return accounts, problems


def _problem_with(folder: Folder) -> str | None:
    try:
        folder.sample()
    except (SpamdError, OSError) as error:
        return str(error)
    return folder.problem


def _is_made_by_serve(source: Source, config: Config) -> bool:
    """Tell whether the source is the default Maildir, and the daemon has yet to create it."""
    return source.maildir == str(config.maildir) and not os.path.exists(source.maildir)


def _source_finding(
    source: Source, accounts: Sequence[Account], problems: Sequence[str]
) -> tuple[Finding, int]:
    holds_accounts = not (source.ham or source.spam)
    if problems:
        text = "; ".join(problems[:_PROBLEMS_SHOWN])
        if len(problems) > _PROBLEMS_SHOWN:
            text += f"; and {len(problems) - _PROBLEMS_SHOWN} more"
        if holds_accounts and accounts:
            text += f" ({_counted(len(accounts), 'account')} can be read)"
        remedy = "check the path or login, and grant read access as docs/mailboxes.md shows"
        return Finding(FAIL, source.name, text, remedy), len(accounts) if holds_accounts else 0
    if not holds_accounts:
        return Finding(OK, source.name, "readable"), 1
    with_junk = sum(any(folder.role is FolderRole.JUNK for folder in account.folders) for account in accounts)
    text = f"readable: {_counted(len(accounts), 'account')}, {with_junk} with a Junk folder"
    return Finding(OK, source.name, text), len(accounts)


def _check_sorting(source: Source) -> Finding:
    subject = f"sort: {source.imap}"
    try:
        with closing(login.as_source(source)) as connection:
            connection.check_can_move()
    except (SpamdError, OSError) as error:
        remedy = "take sort out of this source; spamd can still learn from it"
        return Finding(FAIL, subject, str(error), remedy)
    return Finding(OK, subject, "the server can move mail safely")


def _check_second_look(config: Config) -> Finding:
    if has_login(config):
        return Finding(OK, "second look", "unread mail is judged again when the model or a rule changes")
    text = "it can release held mail, but has no way into any mailbox, so it moves nothing there"
    return Finding(WARN, "second look", text, "set recall.imap or recall.doveadm; see docs/mailboxes.md")


def _check_store(config: Config, readable_accounts: int, *, is_running: bool) -> Iterator[Finding]:
    try:
        with existing_store(config) as opened:
            opened.ledger.check_writable()
            opened.verify()
            ham, spam = opened.ledger.counts()
            surplus, in_words = surplus_messages(opened, config)
    except (SpamdError, OSError) as error:
        remedy = (
            "check its owner and the free space; if it is damaged, move it away and 'spamd import' a backup"
        )
        yield Finding(FAIL, "store", str(error), remedy)
        return
    yield _check_training(ham, spam, readable_accounts, is_running=is_running)
    if surplus:
        yield Finding(WARN, "store", f"will drop {in_words}", "raise those settings to keep them")


def _check_training(ham: int, spam: int, readable_accounts: int, *, is_running: bool) -> Finding:
    missing = missing_training(ham, spam)
    if not missing:
        return Finding(OK, "training", f"{ham} ham and {spam} spam")
    if not readable_accounts:
        return Finding(WARN, "training", missing, "spamd train --ham PATH --spam PATH")
    accounts = _counted(readable_accounts, "account")
    if is_running:
        remedy = f"the daemon learns from the {accounts} above; to be quicker, 'spamd train' it on an archive"
    else:
        remedy = f"start 'spamd serve', which learns from the {accounts} above by itself"
    return Finding(WARN, "training", missing, remedy)


def _check_dns(config: Config) -> Iterator[Finding]:
    """Probe the resolver and the lists. A fault is only a warning, since mail flows without them."""
    if config.dns is None:
        yield Finding(OK, "dns", "off, so spamd checks no SPF, DKIM or DMARC itself")
    for found in probe(config):
        remedy = "mail flows without these answers; to mend it, see docs/senders.md"
        yield Finding(OK, "dns", found.text) if found.ok else Finding(WARN, "dns", found.text, remedy)


def _check_clamd(endpoint: Endpoint, seconds: float) -> Finding:
    try:
        version = asyncio.run(clamd.probe(endpoint, seconds))
    except clamd.ClamdError as error:
        return Finding(WARN, "clamav", str(error), clamd.REMEDY)
    return Finding(OK, "clamav", f"{clamd.location(endpoint)} scans mail: {version}")


def _check_next_hop(config: Config, security: tls.NextHopTls) -> Finding:
    endpoint = config.destination
    if endpoint is None and config.deliver:
        return Finding(OK, "next hop", f"the Maildir {config.maildir}")
    if endpoint is None:
        remedy = "behind a mail server, set deliver:; see docs/install.md"
        return Finding(WARN, "next hop", f"none; mail goes to {config.maildir}", remedy)
    try:
        asyncio.run(_greet(endpoint, config, security))
    except (NextHopError, TimeoutError) as error:
        remedy = "start it, or mend deliver:; 'spamd init --print all' shows its side"
        return Finding(FAIL, "next hop", str(error) or f"{endpoint} does not answer", remedy)
    return Finding(OK, "next hop", f"{endpoint} answers")


def _check_release_to(address: str) -> Finding:
    endpoint = endpoints.parse(address, endpoints.DELIVER)
    if _takes_connections(endpoint):
        return Finding(OK, "full.release_to", f"{endpoint} answers, so held mail can be released")
    text = f"{endpoint} does not answer, so what the milter holds cannot be released"
    return Finding(FAIL, "full.release_to", text, _COMPARE_WITH_FULL)


async def _greet(endpoint: Endpoint, config: Config, security: tls.NextHopTls) -> None:
    async with asyncio.timeout(_TIMEOUT):
        hop = await NextHop.connect(endpoint, config, security, config.helo_name)
    hop.close()


def check_daemon(config: Config) -> tuple[bool, list[Finding]]:
    """Return whether the daemon runs, and a finding for each of its conditions."""
    conditions = daemon_conditions(config)
    if conditions is None and config.listeners and all(map(_takes_connections, config.listeners)):
        remedy = "run this as the daemon's user, with its configuration, or set metrics:"
        return True, [Finding(WARN, "daemon", "takes connections, but its health cannot be read", remedy)]
    if conditions is None:
        absent = not_running(config)
        return False, [Finding(_LEVELS[absent.level], "daemon", "does not answer", absent.remedy)]
    findings = [Finding(_LEVELS[each.level], "daemon", each.problem, each.remedy) for each in conditions]
    if not health.problems(conditions, "fault"):
        findings.insert(0, Finding(OK, "daemon", "runs" if conditions else "runs, and is healthy"))
    return True, findings


def _takes_connections(listener: Endpoint) -> bool:
    try:
        connect(listener).close()
    except OSError:
        return False
    return True


def _check_console(config: Config) -> Iterator[Finding]:
    if config.console is None:
        return
    from spamd.admin.logins import Logins  # the web framework is slow to load

    try:
        tls.console_tls(config)
        has_password = any(each.password and not each.user for each in Logins(config).all().values())
    except SpamdError as error:
        yield Finding(FAIL, "console", str(error), "mend that, or set console: off")
        return
    if has_password:
        yield Finding(OK, "console", f"{config.console.url}/ has a login")
    else:
        yield Finding(WARN, "console", "has no password, so no admin can log in", "spamd console-password")


def _check_mail_login(settings: MailLogin) -> Finding:
    try:
        login.check_takes_passwords(settings)
    except SpamdError as error:
        remedy = "start it, or mend that address; for a certificate of your own, set console.users.ca_file"
        return Finding(FAIL, "console.users", str(error), remedy)
    names = f"an address, or a name at {settings.domain}" if settings.domain else "their whole address"
    return Finding(OK, "console.users", f"{settings.server} takes passwords; users log in with {names}")


def _check_digest(config: Config) -> Iterator[Finding]:
    from spamd.admin import digests  # its templates are slow to load

    problems = list(digests.setup_problems(config))
    with suppress(SpamdError), existing_store(config) as store:  # the store has a finding of its own
        problems += digests.unreached_users(store, config)
    for problem, remedy in problems:
        yield Finding(WARN, "digest", problem, remedy)
    if not problems:
        yield Finding(OK, "digest", "users are told of their held mail, with links to deliver it")


def check_mail_server(config: Config) -> Iterator[Finding]:
    """Check that the settings suit spamd's position, which is read from a local Postfix."""
    local = [listener for listener in config.listeners if listener.is_local and listener.protocol != "spamc"]
    settings = _postfix_settings() if local else None
    found = _positions_in(settings, local) if settings else []
    if settings and config.full:
        yield from _check_full(settings, found, local)
    elif settings:
        yield from _check_postfix(settings, found)
        yield from _check_logins(config, settings, found)
    everywhere = [config.thresholds, *map(config.thresholds_for, config.domains)]
    if any(thresholds.reject for thresholds in everywhere):
        yield from _check_reject(config, found)
    if any(thresholds.hold for thresholds in everywhere):
        yield from _check_hold(config)


def _postfix_settings() -> str | None:
    """Return Postfix's non-default settings and service options. postconf honours $MAIL_CONFIG."""
    postconf = shutil.which("postconf", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if postconf is None:
        return None
    try:
        return "".join(
            subprocess.check_output(
                [postconf, option], stderr=subprocess.DEVNULL, errors="replace", timeout=_TIMEOUT
            )
            for option in ("-nx", "-Px")
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _address_pattern(listeners: list[Endpoint]) -> str:
    """Return a pattern for the listeners as Postfix's settings name them."""
    # Postfix may be in a chroot, where only the end of a socket's path is the same.
    names = [f"/{PurePath(each.path).name}" if each.path else f":{each.port}" for each in listeners]
    return rf"(?:{'|'.join(map(re.escape, names))})\b"


def _positions_in(settings: str, listeners: list[Endpoint]) -> list[Position]:
    address = _address_pattern(listeners)
    return [
        position
        for position, setting in _POSTFIX_SETTING.items()
        if re.search(rf"(?m)(^|/){setting} = .*{address}", settings)
    ]


def _check_postfix(settings: str, found: list[Position]) -> Iterator[Finding]:
    if not found:
        remedy = "unless a transport map or another server does that, add what 'spamd init --print all' shows"
        yield Finding(WARN, "postfix", "none of its settings sends mail to spamd", remedy)
    for position in found:
        yield Finding(OK, "postfix", f"uses spamd in the position {position.name}")
        mark = "own_networks" if position is init.MILTER else MARKS_OWN_MAIL
        if mark not in settings:
            text = "does not tell spamd which mail is the site's own, so outgoing mail may be flagged"
            remedy = f"compare its lines with 'spamd init --position {position.name} --print all'"
            yield Finding(WARN, "postfix", text, remedy)


def _check_logins(config: Config, settings: str, found: list[Position]) -> Iterator[Finding]:
    reads_trace = init.BEFORE_QUEUE in found or init.AFTER_QUEUE in found
    if config.outgoing and reads_trace and "smtpd_sasl_authenticated_header = yes" not in settings:
        text = "does not tell spamd who logged in, so the limits of outgoing: have no effect"
        yield Finding(WARN, "postfix", text, "set smtpd_sasl_authenticated_header = yes")


def _check_full(settings: str, found: list[Position], listeners: list[Endpoint]) -> Iterator[Finding]:
    problems = [text for setting, text in _FULL_NEEDS.items() if not re.search(setting, settings)]
    if init.MILTER not in found:
        problems.append("does not use spamd as a milter, so forwarded and outgoing mail is not seen")
    if init.LMTP not in found:
        problems.append("does not deliver through spamd, so mailboxes get no verdicts of their own")
    if "own_networks" not in settings:
        problems.append("does not tell spamd which mail is the site's own, so outgoing mail may be flagged")
    for text in problems:
        yield Finding(WARN, "postfix", text, _COMPARE_WITH_FULL)
    of_lists = list(_check_milter_lists(settings, listeners)) if init.MILTER in found else []
    yield from of_lists
    if not problems and not of_lists:
        yield Finding(OK, "postfix", "uses spamd in the position full")


def _check_milter_lists(settings: str, listeners: list[Endpoint]) -> Iterator[Finding]:
    """Check that each way into Postfix leads through the milter, and only once."""
    lists = {"smtpd_milters": "", "non_smtpd_milters": ""}
    # A service whose list is empty is meant to have no milters, as where a content filter returns mail.
    lists |= dict(re.findall(r"(?m)^((?:\S+/|non_)?smtpd_milters) = (.+)", settings))
    remedy = "list spamd's milter there once"
    for name, milters in lists.items():
        times = len(re.findall(_address_pattern(listeners), milters))
        if times == 0:
            yield Finding(WARN, "postfix", f"{name} lacks spamd, so that mail is not seen", remedy)
        elif times > 1:
            yield Finding(WARN, "postfix", f"{name} repeats spamd, so that mail is judged twice", remedy)


def _check_reject(config: Config, found: list[Position]) -> Iterator[Finding]:
    protocols = {listener.protocol for listener in config.listeners}
    remedy = (
        "to refuse mail, use the position full, milter or before-queue; here, thresholds.hold keeps it back"
    )
    if _BEFORE_ACCEPTANCE.intersection(found) or (not found and "milter" in protocols):
        return
    if found or not protocols & {"smtp", "smtps"}:
        text = "has no effect here: the mail is accepted already and would bounce, so it is flagged instead"
    else:
        text = "is safe only before the queue; after it, a refusal would bounce to a forged sender"
    yield Finding(WARN, "thresholds.reject", text, remedy)


def _check_hold(config: Config) -> Iterator[Finding]:
    protocols = {listener.protocol for listener in config.listeners}
    if "milter" in protocols and config.deliver is None and not config.full:
        text = "a milter has no next hop to which held mail could be released, so it is flagged instead"
        yield Finding(WARN, "thresholds.hold", text, "set deliver:; see docs/mail-servers.md")
    elif not config.relays and "milter" not in protocols:
        text = "has no effect here: only the SMTP, LMTP and milter positions can keep mail back"
        yield Finding(WARN, "thresholds.hold", text, "turn it off, or choose one of those")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class DeliveryTest:
    """Sends a test spam into the mail server, and follows it through spamd into Junk."""

    def __init__(self, config: Config, recipient: str, server: Endpoint, wait: float) -> None:
        self._config, self._recipient, self._server, self._wait = config, recipient, server, wait
        self._message_id = utils.make_msgid(domain=DOCTOR_HELO)

    def run(self) -> Iterator[Finding]:
        """Yield a finding for each step of the delivery, up to the first that fails."""
        with ExitStack() as open_groups:
            mailbox = _RecipientMailbox(self._config, self._recipient, open_groups)
            try:
                self._send()
            except (OSError, UnicodeError) as error:  # smtplib's errors are OSErrors
                yield self._check_refusal(error)
                return
            yield _finding(OK, f"{self._server} accepted it for {self._recipient}")
            if self._config.journal:
                entry = self._poll(self._journal_entry)
                finding = self._check_verdict(entry)
                yield finding
                if finding.level == FAIL or (entry and entry.outcomes[0].action == "hold"):
                    return
                if self._config.full:
                    yield self._check_stages()
            yield self._check_folder(mailbox)

    def _message(self) -> bytes:
        message = EmailMessage(policy.SMTPUTF8)
        message["From"] = f"spamd doctor <doctor@{DOCTOR_HELO}>"
        message["To"] = self._recipient
        message["Subject"] = _SUBJECT
        message["Date"] = utils.formatdate(localtime=True)
        message["Message-ID"] = self._message_id
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(
            f"This tests the spam filter, and belongs in Junk. You can delete it.\n\n{GTUBE}\n"
        )
        return message.as_bytes()

    def _send(self) -> None:
        """Send the message with a null envelope sender, so that nothing can bounce."""
        client = smtplib.LMTP if self._server.protocol == "lmtp" else smtplib.SMTP
        host = self._server.path or self._server.host
        options = [] if self._recipient.isascii() else ["SMTPUTF8"]
        with client(host, self._server.port, local_hostname=DOCTOR_HELO, timeout=self._wait) as session:
            session.sendmail("", [self._recipient], self._message(), options)

    def _check_refusal(self, error: Exception) -> Finding:
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            reply = _reply(*error.recipients[self._recipient])
            remedy = "name an address that has a mailbox here; if this one has, read the mail server's log"
            return _finding(FAIL, f"{self._server} does not take mail for it: {reply}", remedy)
        if not isinstance(error, smtplib.SMTPResponseException):
            remedy = "start the mail server, or say where it listens with --via"
            return _finding(FAIL, f"{self._server}: {error}", remedy)
        reply = _reply(error.smtp_code, error.smtp_error)
        if self._was_rejected_as_spam(error):
            return _finding(OK, f"spamd refused it, as thresholds.reject asks: {reply}")
        return _finding(FAIL, f"{self._server} answered {reply}", "the mail server's log says why")

    def _was_rejected_as_spam(self, error: smtplib.SMTPResponseException) -> bool:
        if not isinstance(error, smtplib.SMTPDataError) or error.smtp_code != 550:
            return False
        if self._config.journal is None:
            return self._config.thresholds_for(self._recipient.rpartition("@")[2]).reject is not None
        entry = self._poll(self._journal_entry)
        return entry is not None and entry.outcomes[0].action == "reject"

    def _journal_entry(self) -> Entry | None:
        with existing_store(self._config) as store:
            page = store.journal.search(Search(mail_id=self._message_id.strip("<>")), limit=1)
        return page.entries[0] if page.entries else None

    def _check_verdict(self, entry: Entry | None) -> Finding:
        if entry is None:
            remedy = (
                "see 'mailq' and the mail server's log, and compare its lines with 'spamd init --print all'"
            )
            return _finding(FAIL, f"spamd did not judge it within {self._wait:g} s", remedy)
        outcome = entry.outcomes[0]
        if outcome.verdict != "spam":
            remedy = f"spamd explain --id {entry.id}"
            return _finding(FAIL, f"spamd called it {outcome.verdict}, not spam", remedy)
        if outcome.action == "hold":
            return _finding(OK, f"spamd held it as {entry.id}, as thresholds.hold asks")
        if outcome.reply and outcome.reply.startswith(("4", "5")):
            remedy = "the next hop's log says why"
            return _finding(FAIL, f"spamd flagged it, but the next hop said {outcome.reply}", remedy)
        return _finding(OK, f"spamd flagged it as spam, with the id {entry.id}")

    def _check_stages(self) -> Finding:
        def with_both_stages() -> Entry | None:
            entry = self._journal_entry()
            return entry if entry and len({stage.is_milter for stage in entry.stages}) > 1 else None

        if entry := self._poll(with_both_stages):
            return _finding(OK, f"the milter and the LMTP stage both judged it, as {entry.id}")
        entry = self._journal_entry()
        if entry and entry.via == "milter":
            text = f"the milter judged it, but it did not reach the LMTP stage within {self._wait:g} s"
            return _finding(FAIL, text, f"name an address that is not forwarded, or {_COMPARE_WITH_FULL}")
        return _finding(FAIL, "it reached the LMTP stage without the milter's word", _COMPARE_WITH_FULL)

    def _check_folder(self, mailbox: "_RecipientMailbox") -> Finding:
        if not mailbox.is_covered:
            text = f"no source shows the mailbox of {self._recipient}"
            return _finding(WARN, text, f"look in its Junk folder for {_SUBJECT!r}")
        folder = self._poll(lambda: mailbox.folder_with(self._message_id.encode()))
        if folder is None:
            text = f"it did not show in the mailbox of {self._recipient} within {self._wait:g} s"
            remedy = (
                f"if that is an alias, look in Junk for {_SUBJECT!r}; if not, see 'mailq' and Dovecot's log"
            )
            return _finding(WARN, text, remedy)
        if folder.role is FolderRole.JUNK:
            return _finding(OK, f"it was filed into Junk, {folder.name}")
        remedy = "let Dovecot deliver, with the lines of 'spamd init --print dovecot' and '--print sieve'"
        return _finding(FAIL, f"it arrived in {folder.name}, not in Junk", remedy)

    def _poll(self, look: Callable[[], _Found | None]) -> _Found | None:
        """Call `look` until it finds something. Return None if the time runs out."""
        deadline = time.monotonic() + self._wait
        while (found := look()) is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return found


class _RecipientMailbox:
    """The recipient's folders in the configured sources. Only mail that arrives later is read."""

    def __init__(self, config: Config, recipient: str, open_groups: ExitStack) -> None:
        self._owners = {*users.candidates(recipient, config.users), OPERATOR}
        self._groups: list[SourceGroup] = [
            open_groups.enter_context(closing(group))
            for group in source_groups(config)
            if not (group.sources[0].ham or group.sources[0].spam)
        ]
        self._seen = {(folder.name, name) for folder, names in self._listings() for name in names}

    @property
    def is_covered(self) -> bool:
        """Whether a source has this mailbox. A wildcard counts: the delivery may create the Maildir."""
        has_wildcards = any("*" in (group.sources[0].maildir or "") for group in self._groups)
        return has_wildcards or next(self._accounts(), None) is not None

    def folder_with(self, message_id: bytes) -> Folder | None:
        for folder, names in self._listings():
            with suppress(SpamdError, OSError):
                for copy in folder.read([name for name in names if (folder.name, name) not in self._seen]):
                    self._seen.add((folder.name, copy.name))
                    if message_id in copy.raw:
                        return folder
        return None

    def _accounts(self) -> Iterator[Account]:
        for group in self._groups:
            with suppress(SpamdError, OSError):  # run_checks has reported these already
                for account in group.accounts(group.sources, lambda source, problem: None):
                    if account.owner in self._owners:
                        yield account

    def _listings(self) -> Iterator[tuple[Folder, list[str]]]:
        for account in self._accounts():
            for folder in account.folders:
                with suppress(SpamdError, OSError, BusyError):
                    yield folder, list(folder.listing())


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def _finding(level: str, text: str, remedy: str = "") -> Finding:
    """Return a finding about the test message."""
    return Finding(level, "test message", text, remedy)
