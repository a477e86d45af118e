"""Rules that types cannot express. Each finding is the path of a key and what is wrong with it."""

import ipaddress
from collections.abc import Iterator

from spamd.config import endpoints
from spamd.config.settings import Config, Source

KeyPath = tuple[str | int, ...]
Findings = Iterator[tuple[KeyPath, str]]

_WIDEST_PREFIX = {4: 8, 6: 32}


def problems(config: Config) -> Findings:
    yield from _addresses(config)
    yield from _model(config)
    yield from _trust(config)
    for index, source in enumerate(config.learn.sources):
        yield from _source(source, ("learn", "sources", index))


def _address(key: KeyPath, text: str, ports: dict[str, int]) -> Findings:
    try:
        endpoints.parse(text, ports)
    except ValueError as error:
        yield key, str(error)


def _addresses(config: Config) -> Findings:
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
    if hop and any(hop[1:4] == listener[1:4] for listener in config.listeners):
        yield ("deliver",), "is spamd's own listen address, so mail would loop; name the next hop"
    if config.tls.key and not config.tls.certificate:
        yield ("tls", "key"), "needs tls.certificate"
    if not config.tls.certificate and any(listener.protocol == "smtps" for listener in config.listeners):
        yield ("listen",), "smtps:// needs tls.certificate"
    if bool(config.next_hop.user) != bool(config.next_hop.password_file):
        yield ("next_hop",), "user and password_file go together"
    if config.next_hop.user and hop and not (config.next_hop.starttls or hop.protocol == "smtps"):
        yield ("next_hop", "user"), "the password would travel in clear; use smtps:// or starttls: true"


def _model(config: Config) -> Findings:
    unsure, spam, reject = config.thresholds.unsure, config.thresholds.spam, config.thresholds.reject
    if unsure > spam:
        yield (
            ("thresholds", "unsure"),
            f"{unsure} is above thresholds.spam ({spam}); keep unsure <= spam <= reject",
        )
    if reject and reject < spam:
        yield (
            ("thresholds", "reject"),
            f"{reject} is below thresholds.spam ({spam}); keep unsure <= spam <= reject",
        )
    if reject and config.model.kind != "calibrated":
        yield (
            ("thresholds", "reject"),
            "needs model.kind: calibrated; textbook probabilities are too sure to refuse mail on",
        )
    if config.model.slots.bit_count() != 1:
        yield ("model", "slots"), f"must be a power of two, such as {1 << config.model.slots.bit_length()}"


def _trust(config: Config) -> Findings:
    for index, client in enumerate(config.allow_clients):
        try:
            network = ipaddress.ip_network(client, strict=False)
        except ValueError:
            yield ("allow_clients", index), f"{client!r} is not an address or a network such as 192.0.2.0/24"
            continue
        if (
            network.prefixlen < _WIDEST_PREFIX[network.version] and not network.is_private
        ) or not network.prefixlen:
            yield (
                ("allow_clients", index),
                f"{client} would make an open relay, because the next hop trusts spamd; "
                "list only your mail servers",
            )
    if config.allow_senders and not config.authserv_id:
        yield (
            ("allow_senders",),
            "needs authserv_id: without a DKIM or DMARC pass anyone could claim to be them",
        )


def _source(source: Source, key: KeyPath) -> Findings:
    if len(source.locations) != 1:
        yield key, "needs exactly one of ham, spam, maildir, mbox or imap; start each source with its own '-'"
    elif source.imap:
        yield from _address((*key, "imap"), source.imap, endpoints.IMAP)
        if not endpoints.parse(source.imap, endpoints.IMAP).user:
            yield (*key, "imap"), "needs a login name, as in imaps://user@host"
        if bool(source.password_file) == bool(source.password_env):
            yield key, "needs either password_file or password_env"
    elif source.password_file or source.password_env or source.ca_file:
        yield key, "password_file, password_env and ca_file belong to imap sources"
