"""A user's view of a Dovecot account, and a proxy that makes Dovecot misbehave or imitate other servers."""

import imaplib
import re
import socket
import threading
from contextlib import suppress

from spamd.model.lessons import LabelSource
from spamd.store.journal import Search
from spamd.store.ledger import Selection
from spamd.store.store import open_store
from tests.support.servers import PASSWORD, Dovecot
from tests.support.waiting import free_port

MASTER = f"passdb {{\n driver = static\n args = password={PASSWORD}\n master = yes\n}}"


class User:
    def __init__(self, dovecot, address):
        self.client = dovecot.login(address)

    def put(self, folder, raw, flags=None, arrived=None):
        self.client.create(folder)
        date = arrived and imaplib.Time2Internaldate(arrived)
        assert self.client.append(folder, flags, date, raw)[0] == "OK"

    def flags(self, folder):
        """Return the subject and the flags of each message in the folder."""
        status, [count] = self.client.select(folder, readonly=True)
        if status != "OK" or count == b"0":
            return []
        replies = self.client.fetch("1:*", "(FLAGS BODY.PEEK[HEADER.FIELDS (SUBJECT)])")[1]
        return [
            (
                reply[1].decode().removeprefix("Subject:").strip(),
                {*imaplib.ParseFlags(reply[0])} - {rb"\Recent"},
            )
            for reply in replies
            if isinstance(reply, tuple)
        ]

    def subjects(self, folder):
        return sorted(subject for subject, _ in self.flags(folder))

    def move(self, subject, source, target):
        self.client.select(source)
        [uids] = self.client.uid("SEARCH", "SUBJECT", f'"{subject}"')[1]
        assert self.client.uid("MOVE", uids.replace(b" ", b","), target)[0] == "OK"


class Proxy:
    """Plain IMAP on loopback. `on_command` and `on_reply` give the line to pass on, or None to hang up."""

    def __init__(self, dovecot):
        self.commands = []
        self.on_command = self.on_reply = lambda line: line
        self._dovecot = dovecot
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def source(self, site, address, **more):
        site.environment["IMAP_SECRET"] = PASSWORD
        url = f"imap://{address.replace('@', '%40')}@127.0.0.1:{self.port}"
        secret = {} if "password_command" in more else {"password_env": "IMAP_SECRET"}
        return {"imap": url, **secret, **more}

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in self.commands)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._dovecot.plain_port))
                for arguments in [(client, server, self._command), (server, client, self._reply)]:
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _command(self, line):
        self.commands.append(line)
        return self.on_command(line)

    def _reply(self, line):
        return self.on_reply(line)

    def _pump(self, source, target, change):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), source.makefile("rb") as lines:
            for line in lines:
                if (changed := change(line)) is None:
                    break
                target.sendall(changed)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class ImapServer(Dovecot):
    """Dovecot with plain IMAP too, and with OAuth's mechanisms, for which the token is the password."""

    def __init__(self, extra="", version="2.3"):
        self.plain_port = free_port()
        listener = f"service imap-login {{\n inet_listener imap {{\n port = {self.plain_port}\n}}\n}}"
        super().__init__(f"{listener}\nauth_mechanisms = plain xoauth2 oauthbearer\n{extra}", version)


def lessons_of(site, identities=None):
    """Return each lesson's user, label and kind, without the cost of running `spamd history`."""
    with open_store(site.config) as store:
        events = store.ledger.history(Selection(identities))
    return [
        (event.owner, "spam" if event.spam else "ham", LabelSource(event.authority).name.lower())
        for event in events
        if event.owner
    ]


def journal_of(site):
    with open_store(site.config) as store:
        return store.journal.search(Search(), 100).entries
