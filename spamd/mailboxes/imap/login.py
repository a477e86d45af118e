"""Logs in to an IMAP account: as a source, as a master user, through doveadm, or to check a password.

Raises FolderError.
"""

import imaplib
import os
import re
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from imapclient import SocketTimeout
from imapclient.exceptions import LoginError

from spamd.config import endpoints
from spamd.config.endpoints import Endpoint
from spamd.config.settings import MailLogin, Recall, Source
from spamd.errors import FolderError
from spamd.mailboxes.imap.connection import ImapConnection, PatchedClient, translating

_TIMEOUT_SECONDS = 60
_USUAL_TIMEOUT = SocketTimeout(_TIMEOUT_SECONDS, _TIMEOUT_SECONDS)
# Somebody waits for a password's check. But after wrong ones, Dovecot delays its answers by up to 17 s.
_CHECK_TIMEOUT = SocketTimeout(connect=5, read=20)
# The response codes of RFC 5530 with which a server refuses a login without judging its password.
_NOT_JUDGED = re.compile(r"\[(UNAVAILABLE|SERVERBUG|PRIVACYREQUIRED|INUSE|LIMIT|OVERQUOTA)\]")
_DOVEADM_TIMEOUT_SECONDS = 300
# TCP keep-alive detects a connection that died during IDLE, and keeps NAT mappings from expiring.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 15, socket.TCP_KEEPCNT: 4}


class UndecidedLoginError(FolderError):
    """The server was sent a password, and neither accepted nor refused it."""


def as_source(source: Source) -> ImapConnection:
    """Log in with the source's own password or OAuth token."""
    server = _server_of(source)
    with translating(_name(server)):
        secret = _secret(source)  # asked for every time, because tokens expire
    with _logging_in(server, source.ca_file) as connection:
        if source.auth == "xoauth2":
            connection.client.oauth2_login(server.user, secret)
        elif source.auth == "oauthbearer":
            connection.client.oauthbearer_login(server.user, secret)
        elif secret.isascii():
            connection.client.login(server.user, secret)
        else:
            connection.client.plain_login(server.user, secret)
    return connection


def as_master(settings: Recall, user: str) -> ImapConnection:
    """Log in as `user` with the password of a master user, who may act for everyone."""
    server = endpoints.parse(settings.imap or "", endpoints.IMAP)
    with _logging_in(server, settings.ca_file) as connection:
        connection.client.plain_login(server.user, _password_in(settings.password_file or ""), user)
    return connection


def accepts_password(settings: MailLogin, name: str, password: str, client_ip: str | None = None) -> bool:
    """Return whether the server lets this name in. Raises FolderError if it does not say.

    Neither may have a control character, and the name must need no quoting. A server that trusts spamd's
    address holds a wrong password against `client_ip`, and so slows nobody else's login for it.
    """
    with _checking(settings) as connection, closing(connection):
        client = connection.client
        if client_ip and client.has_capability("ID"):
            client.id_({"name": "spamd", "x-originating-ip": client_ip})
        has_sasl = client.has_capability("AUTH=PLAIN")
        if not has_sasl and not (name + password).isascii():
            raise FolderError(f"{settings.server} lacks AUTH=PLAIN, which letters outside ASCII need")
        log_in = client.plain_login if has_sasl else client.login
        # The server's words are not passed on, since they may quote the password.
        try:
            log_in(name, password)
        except LoginError as error:
            if isinstance(error.__context__, imaplib.IMAP4.abort):
                raise UndecidedLoginError(f"{settings.server} broke off the login") from None
            if code := _NOT_JUDGED.search(str(error)):
                raise UndecidedLoginError(f"{settings.server} answered the login with {code[0]}") from None
            return False
        except OSError as error:
            raise UndecidedLoginError(f"{settings.server} did not answer the login: {error}") from None
    return True


def check_takes_passwords(settings: MailLogin) -> None:
    """Go as far as a login can go without a password."""
    with _checking(settings) as connection:
        connection.close()


@contextmanager
def _checking(settings: MailLogin) -> Iterator[ImapConnection]:
    server = settings.server
    # A certificate names the server as the world knows it, and never as localhost.
    with _logging_in(server, settings.ca_file, _CHECK_TIMEOUT, checks_name=not server.is_local) as connection:
        if b"PREAUTH" in connection.client.welcome.upper().split()[:2]:
            raise FolderError(f"{server} lets anybody in without a password")
        if connection.has("LOGINDISABLED") and not connection.has("AUTH=PLAIN"):
            raise FolderError(f"{server} takes no passwords on this connection; use imaps://")
        yield connection


def through_doveadm(command: Sequence[str], user: str) -> ImapConnection:
    """Run `doveadm exec imap`, which speaks IMAP on its standard streams, already logged in as `user`."""
    with tempfile.TemporaryFile() as log:
        try:
            return ImapConnection(_SubprocessClient([*command, "exec", "imap", "-u", user], log), "doveadm")
        except OSError as error:
            raise FolderError(f"{command[0]} cannot be run: {error.strerror}") from error
        except imaplib.IMAP4.error as error:
            log.seek(0)
            cause = log.readline().decode(errors="replace").strip()  # the later lines only refer to it
            raise FolderError(f"doveadm: {cause or error}") from error


def account_name(source: Source) -> str:
    return _name(_server_of(source))


def user_of(source: Source) -> str:
    """Return the source's user name, without the "*master" of a Dovecot master login."""
    return _server_of(source).user.partition("*")[0]


def _server_of(source: Source) -> Endpoint:
    return endpoints.parse(source.imap or "", endpoints.IMAP)


def _name(server: Endpoint) -> str:
    return f"{server.protocol}://{server.user}@{server.host}" if server.user else str(server)


@contextmanager
def _logging_in(
    server: Endpoint,
    ca_file: str | None,
    timeout: SocketTimeout = _USUAL_TIMEOUT,
    *,
    checks_name: bool = True,
) -> Iterator[ImapConnection]:
    with translating(_name(server)):
        is_encrypted, tls = server.protocol == "imaps", None
        if is_encrypted or not server.is_local:  # loading the system's certificates costs more than a login
            tls = ssl.create_default_context(cafile=ca_file)
            tls.check_hostname = checks_name
        client = PatchedClient(server.host, server.port, ssl=is_encrypted, ssl_context=tls, timeout=timeout)
        connection = ImapConnection(client, _name(server))
        try:
            _keep_alive(client.socket())
            if tls and not is_encrypted:
                client.starttls(tls)
            yield connection
        except BaseException:
            connection.close()
            raise


def _keep_alive(connected: socket.socket) -> None:
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connected.setsockopt(socket.IPPROTO_TCP, option, value)


def _secret(source: Source) -> str:
    if source.password_file:
        return _password_in(source.password_file)
    if source.password_command:
        return _first_line_from(source.password_command)
    if (found := os.environ.get(source.password_env or "")) is None:
        raise FolderError(f"the environment variable {source.password_env} is not set")
    return found


def _password_in(file: str) -> str:
    return Path(file).read_text("utf-8-sig").rstrip("\r\n")


def _first_line_from(command: str) -> str:
    """Run password_command. Its output and arguments may be secret, so neither goes into an error."""
    try:
        done = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise FolderError(f"password_command did not finish in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
        raise FolderError(f"password_command failed with status {done.returncode}: {cause}")
    if not done.stdout.strip():
        raise FolderError("password_command printed nothing")
    return done.stdout.splitlines()[0].decode()


class _SubprocessImap(imaplib.IMAP4):
    """IMAP over a program's pipes. Unlike IMAP4_stream, it uses no shell, keeps stderr, and times out."""

    def __init__(self, arguments: Sequence[str], log: IO[bytes]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=log)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._deadline = threading.Timer(_DOVEADM_TIMEOUT_SECONDS, self._process.terminate)
        self._deadline.daemon = True
        self._deadline.start()
        super().__init__()

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        pass

    def read(self, size: int) -> bytes:
        return self._output.read(size)

    def readline(self) -> bytes:
        return self._output.readline()

    def send(self, data: bytes) -> None:  # type: ignore[override]
        self._input.write(data)
        self._input.flush()

    def shutdown(self) -> None:
        with suppress(OSError, ValueError):
            self._process.communicate()
        self._deadline.cancel()


class _SubprocessClient(PatchedClient):
    def __init__(self, arguments: Sequence[str], log: IO[bytes]) -> None:
        self._program = _SubprocessImap(arguments, log)
        super().__init__("", ssl=False)

    def _create_IMAP4(self) -> imaplib.IMAP4:  # noqa: N802 - IMAPClient's name
        return self._program

    def _set_read_timeout(self) -> None:
        pass  # there is no socket
