"""Every setting, with its type and default. docs/configuration.md explains each."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from spamd.config import endpoints
from spamd.config.endpoints import Endpoint

Probability = Annotated[float, Meta(gt=0, lt=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e10)]
Count = Annotated[int, Meta(gt=0)]
Text = Annotated[str, Meta(min_length=1)]
Kind = Literal["calibrated", "multinomial", "bernoulli"]

MAILDIR = "maildir:"
DEFAULT_PREFIX = "X-Spam"


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Model(_Section, frozen=True):
    kind: Kind = "calibrated"
    alpha: Annotated[float, Meta(gt=0, le=1e6)] = 1.0
    tfidf: bool = False
    slots: Annotated[int, Meta(ge=1 << 16, le=1 << 26)] = 1 << 22


class Thresholds(_Section, frozen=True):
    unsure: Probability = 0.5
    spam: Probability = 0.9
    reject: Probability | None = None


class Source(_Section, frozen=True, omit_defaults=True):
    ham: Text | None = None
    spam: Text | None = None
    maildir: Text | None = None
    mbox: Text | None = None
    imap: Text | None = None
    user: str | None = None
    password_file: Text | None = None
    password_env: Text | None = None
    ca_file: Text | None = None

    @property
    def locations(self) -> dict[str, str]:
        """By kind. A valid source has exactly one."""
        kinds = ("ham", "spam", "maildir", "mbox", "imap")
        return {kind: location for kind in kinds if (location := getattr(self, kind))}

    @property
    def name(self) -> str:
        return next(f"{kind}: {location}" for kind, location in self.locations.items())


class Learn(_Section, frozen=True):
    interval: Seconds = 60
    grace: Annotated[float, Meta(ge=0, le=1e10)] = 3 * 24 * 3600
    max_messages: Annotated[int, Meta(gt=0, le=10_000_000)] = 200_000
    max_age: Seconds | None = None
    junk_folders: tuple[Text, ...] = ()
    trash_folders: tuple[Text, ...] = ()
    allow_tell: bool = False
    sources: tuple[Source, ...] = ()


class Users(_Section, frozen=True):
    delimiter: str = "+"
    aliases: dict[Text, Text] = {}


class Headers(_Section, frozen=True):
    prefix: Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9-]{2,40}\Z")] = DEFAULT_PREFIX


class Limits(_Section, frozen=True):
    message_size: Count = 50 * 1024 * 1024
    recipients: Count = 1000
    connections: Count = 400
    connections_per_client: Count = 200
    idle: Seconds = 300
    transfer: Seconds = 600
    scan: Seconds = 10
    drain: Seconds = 30


class Tls(_Section, frozen=True):
    certificate: Text | None = None
    key: Text | None = None


class NextHop(_Section, frozen=True):
    timeout: Seconds = 80  # below the 100 s that Postfix waits for a before-queue filter
    starttls: bool = False
    ca_file: Text | None = None
    user: Text | None = None
    password_file: Text | None = None


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "spamd"


class Config(_Section, frozen=True):
    store: Text = field(default_factory=lambda: str(state_folder() / "spamd.db"))
    state: Text | None = None
    listen: Text | Annotated[tuple[Text, ...], Meta(min_length=1)] = "smtp://127.0.0.1:10025"
    deliver: Text | None = None
    workers: Annotated[int, Meta(gt=0, le=256)] = 1
    hostname: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,200}\Z")] | None = None
    allow_clients: tuple[Text, ...] = ("127.0.0.0/8", "::1")
    allow_senders: tuple[Text, ...] = ()
    authserv_id: Text | None = None
    metrics: Text | None = None
    unscanned: Literal["pass", "defer"] = "pass"
    log_format: Literal["text", "json"] = "text"
    model: Model = Model()
    thresholds: Thresholds = Thresholds()
    learn: Learn = Learn()
    users: Users = field(default_factory=Users)
    headers: Headers = Headers()
    limits: Limits = Limits()
    tls: Tls = Tls()
    next_hop: NextHop = NextHop()

    @property
    def is_shared_store(self) -> bool:
        return self.store.startswith(("postgresql://", "postgres://"))

    @property
    def state_stem(self) -> Path:
        """This machine's own files, such as the model, are named after this path."""
        if self.is_shared_store:
            return Path(self.state or state_folder()) / "postgresql"
        return Path(self.state) / Path(self.store).name if self.state else Path(self.store)

    @property
    def listeners(self) -> list[Endpoint]:
        addresses = (self.listen,) if isinstance(self.listen, str) else self.listen
        return [endpoints.parse(address, endpoints.LISTEN) for address in addresses]

    @property
    def relays(self) -> bool:
        return any(listener.protocol in endpoints.DELIVER for listener in self.listeners)

    @property
    def maildir(self) -> Path | None:
        """Where mail is delivered, unless there is a next hop."""
        if self.deliver is None:
            return self.state_stem.parent / "Maildir"
        return Path(self.deliver.removeprefix(MAILDIR)) if self.deliver.startswith(MAILDIR) else None

    @property
    def destination(self) -> Endpoint | None:
        return None if self.maildir else endpoints.parse(self.deliver or "", endpoints.DELIVER)
