"""Every setting, with its type, default and help. The manual's reference is generated from them."""

import os
import shlex
import socket
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import asdict, replace

from spamd.config import endpoints
from spamd.config.dns_lists import DnsList
from spamd.config.endpoints import Endpoint
from spamd.config.values import (
    DAY,
    GB,
    MB,
    MINUTE,
    Bytes,
    Count,
    DomainName,
    FilePath,
    FolderName,
    LowerCase,
    Probability,
    Retention,
    Seconds,
    SecondsOrZero,
    Section,
    Sender,
    Text,
    about,
)
from spamd.networks import ascii_domain
from spamd.text import header_safe

Kind = Literal["calibrated", "multinomial", "bernoulli"]

MAILDIR = "maildir:"
DEFAULT_PREFIX = "X-Spam"
LOOPBACK = ("127.0.0.0/8", "::1")
# Mail from a client with this HELO name is judged, even if it comes from the site's own networks.
DOCTOR_HELO = "spamd-doctor.invalid"
# Postfix greets with this prefix when it is set up as the snippets show. Only then does XFORWARD
# SOURCE=LOCAL mean the site's own mail. Otherwise it may just mean "from this machine", like fetched mail.
MARKS_OWN_MAIL = "marks-own-mail."

_HOP_TIMEOUT = 80  # below the 100 s that Postfix waits for a before-queue filter
_DOT_TIMEOUT = 10 * MINUTE  # RFC 5321, 4.5.3.2.6


class Model(Section, frozen=True):
    kind: Annotated[
        Kind,
        about(
            "`calibrated`, `multinomial` or `bernoulli`. Switching needs no retraining. "
            "Only `calibrated` judges for each user apart"
        ),
    ] = "calibrated"
    alpha: Annotated[
        float, Meta(gt=0, le=1e6), about("Laplace smoothing of the two textbook kinds; above 0")
    ] = 1.0
    tfidf: Annotated[bool, about("Multinomial on TF-IDF weights instead of counts")] = False
    slots: Annotated[
        int,
        Meta(ge=1 << 16, le=1 << 26),
        about("The size of the model's table, a power of two. Its memory grows in step", restart=True),
    ] = 1 << 22


class Thresholds(Section, frozen=True):
    unsure: Annotated[Probability, about("From this probability up, mail is `unsure`")] = 0.5
    spam: Annotated[Probability, about("From here up it is `spam`")] = 0.9
    reject: Annotated[
        Probability | None,
        about("From here up it is refused with 550. Needs `calibrated`, and a position before the queue"),
    ] = None
    hold: Annotated[
        Probability | None, about("From here up it is held, and not delivered until `spamd release`")
    ] = None


class DomainThresholds(Section, frozen=True):
    """One domain's overrides. UNSET inherits the site's threshold, and None turns it off."""

    unsure: Probability | UnsetType = UNSET
    spam: Probability | UnsetType = UNSET
    reject: Probability | UnsetType | None = UNSET
    hold: Probability | UnsetType | None = UNSET


class Domain(Section, frozen=True):
    thresholds: DomainThresholds = DomainThresholds()


class Source(Section, frozen=True, omit_defaults=True):
    ham: Annotated[FilePath | None, about("An mbox, a Maildir or a folder of files, all of it wanted")] = None
    spam: Annotated[FilePath | None, about("The same, all of it unwanted")] = None
    maildir: Annotated[FilePath | None, about("Whole accounts. Wildcards are allowed")] = None
    mbox: Annotated[
        FilePath | None,
        about("An account in mbox files: a folder of them, or a Gmail export. Wildcards are allowed"),
    ] = None
    imap: Annotated[
        Text | None, about("`imaps://user@host`, or `imap://`, which needs STARTTLS except on loopback")
    ] = None
    user: Annotated[str | None, about("Whose lessons these are, if not the account's own name")] = None
    password_file: Annotated[FilePath | None, about("For `imap`: a file with the password")] = None
    password_env: Annotated[Text | None, about("Or an environment variable with it")] = None
    ca_file: Annotated[
        FilePath | None, about("For `imap`: certificates to trust instead of the system's")
    ] = None
    password_command: Annotated[
        Text | None, about("For `imap`: a shell command that prints the password or the OAuth token")
    ] = None
    auth: Annotated[
        Literal["password", "xoauth2", "oauthbearer"],
        about("For `imap`: how to log in: `password`, or with an OAuth token, `xoauth2` or `oauthbearer`"),
    ] = "password"
    sort: Annotated[
        bool,
        about("For `imap`: `true` judges new inbox mail and moves spam to Junk. Otherwise it only reads"),
    ] = False
    attached: Annotated[
        bool,
        about("For `ham` and `spam`: `true` learns the messages attached to these, as users forward them"),
    ] = False

    @property
    def locations(self) -> dict[str, str]:
        """The source's path or URL, by its key. A valid source has exactly one."""
        kinds = ("ham", "spam", "maildir", "mbox", "imap")
        return {kind: location for kind in kinds if (location := getattr(self, kind))}

    @property
    def name(self) -> str:
        return next(f"{kind}: {location}" for kind, location in self.locations.items())


class Learn(Section, frozen=True):
    interval: Annotated[
        Seconds, about("The time between looks at each source, unless a notification comes first")
    ] = MINUTE
    grace: Annotated[SecondsOrZero, about("How long mail must be left in place before that counts")] = DAY
    max_messages: Annotated[
        int, Meta(gt=0, le=10_000_000), about("The most messages kept as lessons. Old inferences go first")
    ] = 200_000
    max_age: Annotated[Retention | None, about("Drop messages that were last taught longer ago")] = None
    junk_folders: Annotated[
        tuple[FolderName, ...], about("Names of Junk folders, besides the usual ones")
    ] = ()
    trash_folders: Annotated[
        tuple[FolderName, ...], about("Names of folders that teach nothing, besides the usual ones")
    ] = ()
    allow_tell: Annotated[bool, about("Let spamc clients teach, as any user they name")] = False
    sources: Annotated[tuple[Source, ...], about("The mailboxes to learn from")] = ()


class Users(Section, frozen=True):
    delimiter: Annotated[str, about("Characters that start an address's extension")] = "+"
    aliases: Annotated[
        dict[LowerCase, LowerCase],
        about('A map from address to user, or from domain to domain: `"@old.example": "@example.org"`'),
    ] = field(default_factory=dict)


class Headers(Section, frozen=True):
    prefix: Annotated[
        str,
        Meta(pattern=r"\A[A-Za-z][A-Za-z0-9-]{2,40}\Z"),
        about("The start of our headers' names. With another, inbound `X-Spam-*` is left alone"),
    ] = DEFAULT_PREFIX


class Limits(Section, frozen=True):
    message_size: Annotated[
        Bytes,
        about(
            "A larger message gets 552; for spamc, also after decompression. A milter leaves it to the MTA"
        ),
    ] = 50 * MB
    recipients: Annotated[Count, about("Further recipients of one message get 452")] = 1000
    connections: Annotated[Count, about("Further connections to one worker get 421")] = 400
    connections_per_client: Annotated[Count, about("The same, for connections from one address")] = 200
    idle: Annotated[
        Seconds, about("A silent client gets 421. A milter waits twice as long, for the MTA's own client")
    ] = 5 * MINUTE
    transfer: Annotated[Seconds, about("A message that takes longer to arrive gets 421")] = 10 * MINUTE
    scan: Annotated[Seconds, about("A message that takes longer to check and score is `unscanned`")] = 10
    drain: Annotated[Seconds, about("This long after SIGTERM, unfinished sessions get 421")] = 30


class Tls(Section, frozen=True):
    certificate: Annotated[
        FilePath | None, about("A PEM chain. Turns on STARTTLS; needed for `smtps://`", default="`none`")
    ] = None
    key: Annotated[FilePath | None, about("Its PEM key, without a passphrase", default="in that file")] = None


class NextHopSettings(Section, frozen=True):
    timeout: Annotated[
        Seconds, about("The wait for each answer. Postfix waits 100s for a before-queue filter")
    ] = _HOP_TIMEOUT
    starttls: Annotated[bool, about("Require STARTTLS. Certificate and name are always verified")] = False
    ca_file: Annotated[FilePath | None, about("Certificates to trust", default="the system's")] = None
    user: Annotated[
        Text | None, about("A login for AUTH PLAIN or LOGIN, only over TLS", default="`none`")
    ] = None
    password_file: Annotated[FilePath | None, about("A file with its password", default="`none`")] = None
    final_timeout: Annotated[
        Seconds | None,
        about(
            "The wait for the answer to a whole message, where giving up early makes duplicates. "
            "Unless it is set, a `timeout` under 80s or over 10m applies here too",
            default="`10m`",
        ),
    ] = None

    @property
    def dot_timeout(self) -> float:
        """The seconds to wait for the reply to the end of DATA."""
        if self.final_timeout is not None:
            return self.final_timeout
        was_shortened = self.timeout < _HOP_TIMEOUT
        return self.timeout if was_shortened else max(self.timeout, _DOT_TIMEOUT)


class Dns(Section, frozen=True):
    resolver: Annotated[
        Text,
        about(
            "An address such as `127.0.0.1:53`, or `system` for those in /etc/resolv.conf. "
            "Without a `dns` section, nothing is looked up"
        ),
    ] = "system"
    lists: Annotated[tuple[DnsList, ...], about("The DNS lists to ask. Mind their terms of use")] = ()
    deadline: Annotated[
        Seconds, about("The time for all of one message's lookups; at most half of `limits.scan`")
    ] = 2
    arc_sealers: Annotated[
        tuple[DomainName, ...], about("Domains of forwarders and mailing lists whose ARC seals you believe")
    ] = ()

    @property
    def nameserver(self) -> tuple[str, int] | None:
        """The resolver's address and port, or None for the system's resolvers."""
        return None if self.resolver == "system" else endpoints.parse_nameserver(self.resolver)


class JournalSettings(Section, frozen=True):
    keep: Annotated[Retention, about("How long an entry is kept. `journal: off` keeps none")] = 30 * DAY
    max_size: Annotated[Bytes, about("Past about this size, the oldest entries go early")] = 4 * GB


class HeldSettings(Section, frozen=True):
    keep: Annotated[Retention, about("How long held mail waits to be released, before it is dropped")] = (
        30 * DAY
    )
    max_size: Annotated[Bytes, about("Once this much is held, further mail is delivered flagged")] = GB


class DigestSettings(Section, frozen=True):
    sender: Annotated[
        Text,
        about(
            "The address that digests of held mail come from, and that users ask for help. "
            "Without a `digest` section, none is sent",
            default="required",
        ),
    ] = field(name="from")
    every: Annotated[Retention, about("The least time between two digests to one user")] = DAY


class Full(Section, frozen=True):
    release_to: Annotated[
        Text,
        about(
            "Where Postfix takes back the mail that the milter held. With a `full` section, the milter and "
            "LMTP are two stages of one path; without one they know nothing of each other"
        ),
    ] = "smtp://127.0.0.1:10026"


class MailLogin(Section, frozen=True):
    imap: Annotated[
        Text,
        about(
            "The server that checks users' mail passwords: `imaps://host`, or `imap://`, which needs "
            "STARTTLS except on loopback. `users: ADDRESS` is short for this",
            default="`off`",
        ),
    ]
    ca_file: Annotated[FilePath | None, about("Certificates to trust", default="the system's")] = None
    domain: Annotated[
        DomainName | None,
        about("The domain of those who log in without one, as `ann`", default="`none`: they cannot"),
    ] = None
    check_domain: Annotated[
        bool,
        about(
            "Try each right password with a made-up domain too, which the server must refuse. "
            "Turn it off only if the server never drops a login's domain"
        ),
    ] = True

    @property
    def server(self) -> Endpoint:
        return endpoints.parse(self.imap, endpoints.IMAP)


class Console(Section, frozen=True):
    address: Annotated[
        Text,
        about(
            "Where it listens, such as `http://127.0.0.1:9784`. A path becomes the prefix of every page. "
            "`console: ADDRESS` is short for this",
            default=f"`off`; with other keys, `{endpoints.DEFAULT_CONSOLE}`",
            restart=True,
        ),
    ] = endpoints.DEFAULT_CONSOLE
    certificate: Annotated[
        FilePath | None,
        about("A PEM chain, for an `https://` address", default="`tls.certificate`", restart=True),
    ] = None
    key: Annotated[FilePath | None, about("Its PEM key", default="in that file", restart=True)] = None
    proxy: Annotated[
        Text | None,
        about(
            "The URL at which your reverse proxy shows the console, such as `https://example.org/spamd`",
            default="`none`",
            restart=True,
        ),
    ] = None
    users: MailLogin | None = None

    @property
    def endpoint(self) -> Endpoint:
        return endpoints.parse(endpoints.without_prefix(self.address), endpoints.CONSOLE)

    @property
    def url(self) -> str:
        """The URL that people open, without a final slash."""
        return (self.proxy or self.address).rstrip("/")

    @property
    def prefix(self) -> str:
        """The start of every page's path in a browser: empty, or such as "/spamd"."""
        return "" if "+unix:" in self.url else urlsplit(self.url).path


class Recall(Section, frozen=True):
    doveadm: Annotated[
        Text | None,
        about("The command with which delivered mail is moved, such as `sudo -n doveadm`. Or `off`"),
    ] = "doveadm"
    imap: Annotated[
        Text | None, about("`imaps://admin@host`: a master user, who may act for any recipient")
    ] = None
    password_file: Annotated[FilePath | None, about("A file with that user's password", default="`none`")] = (
        None
    )
    ca_file: Annotated[FilePath | None, about("Certificates to trust", default="the system's")] = None
    automatic: Annotated[
        bool, about("Take a second look at two days' unread mail, and move what is now clearly wrong")
    ] = False

    @property
    def doveadm_command(self) -> list[str]:
        return shlex.split(self.doveadm or "")


class LoginLimits(Section, frozen=True):
    """One login's overrides. UNSET inherits the site's limit, and None turns it off."""

    max_recipients: Count | UnsetType | None = UNSET
    max_spam: Count | UnsetType | None = UNSET


class OutgoingSettings(Section, frozen=True):
    max_recipients: Annotated[
        Count | None,
        about(
            "A login that sends to more outside recipients in an hour is suspended. "
            "Without an `outgoing` section, nothing is counted"
        ),
    ] = 300
    max_spam: Annotated[
        Count | None, about("The same, for its messages that would be spam if they came in")
    ] = 5
    logins: Annotated[
        dict[LowerCase, LoginLimits],
        about("Other limits for some logins: `news@example.org: {max_recipients: 5000, max_spam: off}`"),
    ] = field(default_factory=dict)
    contact: Annotated[
        Annotated[str, Meta(pattern=r"\A[ -$&-~]{1,200}\Z")] | None,
        about(
            "Whom a suspended login is told to ask, in ASCII without `%`",
            default="postmaster@ the login's domain",
        ),
    ] = None


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")


def state_folder() -> Path:
    return state_home() / "spamd"


class Config(Section, frozen=True):
    store: Annotated[
        Text,
        about(
            "Where lessons, the journal, rules and held mail are kept: a file, or `postgresql://...`",
            default="`$XDG_STATE_HOME/spamd/spamd.db`",
            restart=True,
        ),
    ] = field(default_factory=lambda: str(state_folder() / "spamd.db"))
    state: Annotated[
        FilePath | None,
        about(
            "Where the model and the default Maildir live. With PostgreSQL, `$XDG_STATE_HOME/spamd`",
            default="the store's folder",
            restart=True,
        ),
    ] = None
    listen: Annotated[
        Text | tuple[Text, ...],
        about(
            "One address or a list: `smtp://`, `smtps://`, `lmtp://`, `milter://`, `spamc://` or "
            "`SCHEME+unix:///path`. Or `off`, which is the default if a source has `sort` and there is "
            "no `deliver`",
            restart=True,
        ),
    ] = "smtp://127.0.0.1:10025"
    deliver: Annotated[
        Text | None,
        about(
            "The next hop: `smtp://`, `smtps://`, `lmtp://`, `SCHEME+unix:///path` or `maildir:PATH`",
            default="a Maildir in `state`",
        ),
    ] = None
    workers: Annotated[
        int, Meta(gt=0, le=256), about("Processes that serve mail; at most one per core", restart=True)
    ] = 1
    hostname: Annotated[
        Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,200}\Z")] | None,
        about("Our name in greetings and Received headers", default="the machine's"),
    ] = None
    allow_clients: Annotated[
        tuple[Text, ...],
        about(
            "Addresses and networks that may connect to a listener. "
            "A public network wider than /8 (IPv6: /32) is refused",
            default="`loopback`",
        ),
    ] = LOOPBACK
    allow_senders: Annotated[
        tuple[Sender, ...],
        about(
            "Addresses or domains that are always ham, given an SPF, DKIM or DMARC pass for the From domain"
        ),
    ] = ()
    authserv_id: Annotated[
        LowerCase | None,
        about(
            "The name in your MTA's Authentication-Results headers. Their results then become evidence",
            default="`none`",
            restart=True,
        ),
    ] = None
    metrics: Annotated[
        Text | None, about("`http://127.0.0.1:9783` serves `/metrics` and `/health`", restart=True)
    ] = None
    unscanned: Annotated[
        Literal["pass", "defer"], about("When scoring fails or is late, `pass` the message or `defer` it")
    ] = "pass"
    log_format: Annotated[Literal["text", "json"], about("The log is `text` or `json`", restart=True)] = (
        "text"
    )
    model: Model = Model()
    thresholds: Thresholds = Thresholds()
    learn: Learn = Learn()
    users: Users = field(default_factory=Users)
    headers: Headers = Headers()
    limits: Limits = Limits()
    tls: Tls = Tls()
    next_hop: NextHopSettings = NextHopSettings()
    trusted_relays: Annotated[
        tuple[Text, ...],
        about("Networks of your own MX hosts and forwarders. The client is the first hop outside them"),
    ] = ()
    own_networks: Annotated[
        tuple[Text, ...],
        about(
            "Networks whose mail is your own users', and so is not judged. "
            "For positions where the mail server cannot say so itself"
        ),
    ] = ()
    domains: Annotated[
        dict[DomainName, Domain],
        about(
            "Other thresholds for some recipients: `example.org: {thresholds: {spam: 0.8}}`. "
            "A domain inherits those that it does not set"
        ),
    ] = field(default_factory=dict)
    clamav: Annotated[
        Text | None,
        about(
            "Where clamd listens: `unix:/run/clamav/clamd.ctl` or `tcp://127.0.0.1:3310`. "
            "Mail in which it finds a virus is spam, and has the sign `virus`"
        ),
    ] = None
    dns: Dns | None = None
    journal: JournalSettings | None = JournalSettings()
    held: HeldSettings = HeldSettings()
    digest: DigestSettings | None = None
    full: Full | None = None
    console: Console | None = None
    recall: Recall = Recall()
    outgoing: OutgoingSettings | None = None

    def thresholds_for(self, domain: str | None) -> Thresholds:
        """Return the site's thresholds, with the overrides for this recipient domain."""
        settings = self.domains.get(ascii_domain(domain)) if domain and self.domains else None
        if settings is None:
            return self.thresholds
        changes = {name: value for name, value in asdict(settings.thresholds).items() if value is not UNSET}
        return replace(self.thresholds, **changes)

    @property
    def helo_name(self) -> str:
        """Our name in SMTP greetings and Received headers: `hostname`, or else the machine's."""
        return self.hostname or header_safe(socket.gethostname())

    @property
    def results_name(self) -> str:
        """The authserv-id of the Authentication-Results headers that spamd writes."""
        return self.authserv_id or self.hostname or socket.gethostname()

    @property
    def is_shared_store(self) -> bool:
        return self.store.startswith(("postgresql://", "postgres://"))

    @property
    def state_stem(self) -> Path:
        """The path that this machine's own files, such as the model, add a suffix to."""
        if self.is_shared_store:
            return Path(self.state or state_folder()) / "postgresql"
        return Path(self.state) / Path(self.store).name if self.state else Path(self.store)

    @property
    def listeners(self) -> list[Endpoint]:
        addresses = (self.listen,) if isinstance(self.listen, str) else self.listen
        return [endpoints.parse(address, endpoints.LISTEN) for address in addresses]

    @property
    def clamd(self) -> Endpoint | None:
        return endpoints.parse_clamd(self.clamav) if self.clamav else None

    @property
    def relays(self) -> bool:
        """Whether any listener speaks SMTP or LMTP, so that spamd passes mail on."""
        return any(listener.protocol in endpoints.DELIVER for listener in self.listeners)

    @property
    def maildir(self) -> Path | None:
        """The Maildir to which mail is delivered, or None if there is a next hop."""
        if self.deliver is None:
            return self.state_stem.parent / "Maildir"
        return Path(self.deliver.removeprefix(MAILDIR)) if self.deliver.startswith(MAILDIR) else None

    @property
    def destination(self) -> Endpoint | None:
        """The next hop, or None if mail is delivered to a Maildir."""
        return None if self.maildir else endpoints.parse(self.deliver or "", endpoints.DELIVER)

    @property
    def delivers_to_mailboxes(self) -> bool:
        """Whether what spamd passes on goes straight to mailboxes, by LMTP or into a Maildir."""
        return bool(self.deliver) and (self.destination is None or self.destination.protocol == "lmtp")
