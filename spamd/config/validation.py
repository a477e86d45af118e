"""Checks the rules that types cannot express, such as those between two settings."""

import ipaddress
import re
import shlex
from collections.abc import Iterator
from urllib.parse import urlsplit

from spamd.config import endpoints
from spamd.config.dns_lists import parse_code
from spamd.config.schema import KeyPath
from spamd.config.settings import Config, Source, Thresholds

Problems = Iterator[tuple[KeyPath, str]]

_PLAIN_ADDRESS = re.compile(r"[\w+-]+(?:\.[\w+-]+)*@[\w-]+(?:\.[\w-]+)*", re.ASCII)
_SHORTEST_WAIT = 0.01  # seconds
_SHORTEST_PUBLIC_PREFIX = {4: 8, 6: 32}  # by IP version
_SHORTEST_RELAY_PREFIX = {4: 8, 6: 24}  # a large provider's relays are spread over an IPv6 /24
_DANGERS_OF_WIDE_NETWORKS = {
    "allow_clients": (
        "would make an open relay, because the next hop trusts spamd; list only your mail servers"
    ),
    "trusted_relays": (
        "would let strangers say where their mail came from; list only your MX hosts and forwarders"
    ),
    "own_networks": (
        "would let strangers' mail pass unjudged; list only the networks that your users send from"
    ),
}


def problems(config: Config) -> Problems:
    """Yield the path of each faulty key, with what is wrong with it."""
    yield from _addresses(config)
    yield from _full(config)
    yield from _waits(config)
    yield from _tls(config)
    if config.model.slots.bit_count() != 1:
        yield ("model", "slots"), f"must be a power of two, such as {1 << config.model.slots.bit_length()}"
    yield from _trust(config)
    yield from _dns(config)
    yield from _clamav(config)
    yield from _console(config)
    yield from _mail_login(config)
    yield from _recall(config)
    yield from _digest(config)
    yield from _thresholds(config.thresholds, config, ("thresholds",))
    for domain in config.domains:
        yield from _thresholds(config.thresholds_for(domain), config, ("domains", domain, "thresholds"))
    for index, source in enumerate(config.learn.sources):
        yield from _source(source, ("learn", "sources", index))


def _addresses(config: Config) -> Problems:
    if "://" in config.store and not config.is_shared_store:
        yield ("store",), "must be a file's path, or start with postgresql://"
    if isinstance(config.listen, str):
        yield from _address(("listen",), config.listen, endpoints.LISTEN)
    else:
        for index, address in enumerate(config.listen):
            yield from _address(("listen", index), address, endpoints.LISTEN)
    if config.deliver and not config.maildir:
        for key, problem in _address(("deliver",), config.deliver, endpoints.DELIVER):
            yield key, f"{problem}, or be maildir:PATH"
    if config.metrics:
        yield from _address(("metrics",), config.metrics, endpoints.METRICS)
    hop = config.destination
    if hop and any(hop.reaches(listener) for listener in config.listeners):
        yield ("deliver",), "is spamd's own listen address, so mail would loop; name the next hop"
    if hop and not (hop.port or hop.path):
        yield ("deliver",), "nothing can be reached at port 0"
    if not config.allow_clients and config.listeners and not any(each.path for each in config.listeners):
        yield ("allow_clients",), "is empty, so nobody could connect; write loopback, or your mail servers"


def _clamav(config: Config) -> Problems:
    if config.clamav:
        try:
            endpoints.parse_clamd(config.clamav)
        except ValueError as error:
            yield ("clamav",), str(error)


def _full(config: Config) -> Problems:
    if config.full is None:
        return
    key = ("full", "release_to")
    try:
        postfix = endpoints.parse(config.full.release_to, endpoints.DELIVER)
    except ValueError as error:
        yield key, str(error)
        return
    if postfix.protocol == "lmtp" or any(map(postfix.reaches, config.listeners)):
        yield key, "must be an SMTP service of the mail server, since only that follows aliases"


def _waits(config: Config) -> Problems:
    waits = {
        ("limits", "idle"): config.limits.idle,
        ("limits", "transfer"): config.limits.transfer,
        ("next_hop", "timeout"): config.next_hop.timeout,
        ("next_hop", "final_timeout"): config.next_hop.dot_timeout,
    }
    for key, seconds in waits.items():
        if seconds < _SHORTEST_WAIT:
            yield key, "is so short that no session could finish"


def _address(key: KeyPath, text: str, ports: dict[str, int]) -> Problems:
    try:
        endpoints.parse(text, ports)
    except ValueError as error:
        yield key, str(error)


def _tls(config: Config) -> Problems:
    hop = config.destination
    if config.tls.key and not config.tls.certificate:
        yield ("tls", "key"), "needs tls.certificate"
    if not config.tls.certificate and any(listener.protocol == "smtps" for listener in config.listeners):
        yield ("listen",), "smtps:// needs tls.certificate"
    if bool(config.next_hop.user) != bool(config.next_hop.password_file):
        yield ("next_hop",), "user and password_file go together"
    if config.next_hop.user and hop and not (config.next_hop.starttls or hop.protocol == "smtps"):
        yield ("next_hop", "user"), "the password would travel in clear; use smtps:// or starttls: true"


def _thresholds(thresholds: Thresholds, config: Config, key: KeyPath) -> Problems:
    unsure, spam = thresholds.unsure, thresholds.spam
    inherited = "; a domain inherits what it does not set" if key[0] == "domains" else ""
    if unsure > spam:
        yield (*key, "unsure"), f"{unsure} is above thresholds.spam ({spam}); keep unsure <= spam{inherited}"
    for name, value in (("hold", thresholds.hold), ("reject", thresholds.reject)):
        if value and value < spam:
            yield (*key, name), f"{value} is below thresholds.spam ({spam}); keep spam <= {name}{inherited}"
    if thresholds.reject and config.model.kind != "calibrated":
        problem = "needs model.kind: calibrated; textbook probabilities are too sure to refuse mail on"
        yield (*key, "reject"), problem


def _trust(config: Config) -> Problems:
    for name, danger in _DANGERS_OF_WIDE_NETWORKS.items():
        yield from _networks(name, getattr(config, name), danger)
    if config.allow_senders and not (config.authserv_id or config.dns):
        problem = "needs authserv_id or dns: without a DKIM or DMARC pass anyone could claim to be them"
        yield ("allow_senders",), problem


def _networks(name: str, networks: tuple[str, ...], danger: str) -> Problems:
    shortest = _SHORTEST_RELAY_PREFIX if name == "trusted_relays" else _SHORTEST_PUBLIC_PREFIX
    for index, text in enumerate(networks):
        try:
            network = ipaddress.ip_network(text, strict=False)
        except ValueError:
            yield (name, index), f"{text!r} is not an address or a network such as 192.0.2.0/24"
            continue
        is_everything = network.prefixlen == 0
        is_wide = network.prefixlen < shortest[network.version]
        if is_everything or (is_wide and not network.is_private):
            yield (name, index), f"{text} {danger}"


def _dns(config: Config) -> Problems:
    if config.dns and config.dns.resolver != "system":
        try:
            endpoints.parse_nameserver(config.dns.resolver)
        except ValueError as error:
            yield ("dns", "resolver"), str(error)
    for index, dns_list in enumerate(config.dns.lists if config.dns else ()):
        for meaning, patterns in dns_list.codes.by_meaning.items():
            for pattern in patterns:
                try:
                    parse_code(pattern)
                except ValueError as error:
                    yield ("dns", "lists", index, "codes", meaning), str(error)


def _console(config: Config) -> Problems:
    console = config.console
    if console is None:
        return
    try:
        endpoint = console.endpoint
    except ValueError as error:
        yield ("console",), str(error)
        return
    has_tls = endpoint.protocol == "https"
    if has_tls and not (console.certificate or config.tls.certificate):
        yield ("console",), "https:// needs console.certificate or tls.certificate"
    if console.certificate and not has_tls:
        yield ("console", "certificate"), "is only used with an https:// address"
    if console.key and not console.certificate:
        yield ("console", "key"), "needs console.certificate"
    if console.proxy and not _is_web_address(console.proxy):
        yield ("console", "proxy"), "should be the URL that people open, such as https://example.org/spamd"
    if not (endpoint.is_local or has_tls or console.proxy):
        danger = "off loopback, its password and mail would travel in clear"
        yield ("console",), f"{danger}; use https://, or set console.proxy"
    metrics = endpoints.parse(config.metrics, endpoints.METRICS) if config.metrics else None
    if metrics and endpoint.port and metrics.socket == endpoint.socket:
        yield ("console",), "has the same port as metrics; give each its own"


def _mail_login(config: Config) -> Problems:
    if not (config.console and config.console.users):
        return
    try:
        server = config.console.users.server
    except ValueError as error:
        yield ("console", "users"), str(error)
        return
    if server.user or server.path:
        yield ("console", "users"), "should name only the server, as in imaps://mail.example.org"


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return url.scheme in endpoints.CONSOLE and bool(url.hostname)


def _recall(config: Config) -> Problems:
    try:
        shlex.split(config.recall.doveadm or "")
    except ValueError as error:
        yield ("recall", "doveadm"), f"is not a command line: {str(error).lower()}"
    if config.recall.automatic and config.journal is None:
        yield (
            ("recall", "automatic"),
            "judges mail from the journal, which is off; set `journal: {keep: 30d}`",
        )
    if config.recall.imap:
        yield from _login(("recall", "imap"), config.recall.imap)
        if not config.recall.password_file:
            yield ("recall", "imap"), "needs recall.password_file"


def _digest(config: Config) -> Problems:
    if config.digest and not _PLAIN_ADDRESS.fullmatch(config.digest.sender):
        yield (
            ("digest", "from"),
            "should be one address in ASCII, with no name, such as postmaster@example.org",
        )


def _login(key: KeyPath, address: str) -> Problems:
    try:
        if not endpoints.parse(address, endpoints.IMAP).user:
            yield key, "needs a login name, as in imaps://user@host"
    except ValueError as error:
        yield key, str(error)


def _source(source: Source, key: KeyPath) -> Problems:
    passwords = [way for way in (source.password_file, source.password_env, source.password_command) if way]
    if len(source.locations) != 1:
        yield key, "needs exactly one of ham, spam, maildir, mbox or imap; start each source with its own '-'"
    elif source.imap:
        yield from _login((*key, "imap"), source.imap)
        if len(passwords) != 1:
            yield key, "needs one of password_file, password_env or password_command"
    elif passwords or source.ca_file or source.sort or source.auth != "password":
        yield key, "passwords, auth, ca_file and sort belong to imap sources"
    if source.attached and not (source.ham or source.spam):
        yield (*key, "attached"), "belongs to ham and spam sources"
