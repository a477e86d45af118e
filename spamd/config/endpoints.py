"""Parses the configuration's network addresses: SCHEME://host:port or SCHEME+unix:///path.

A malformed address raises ValueError, with a message that says what is expected.
"""

import contextlib
import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

# For each setting, the schemes that it accepts and their default ports.
LISTEN = {"smtp": 10025, "smtps": 10465, "lmtp": 10024, "milter": 11332, "spamc": 783}
DELIVER = {"smtp": 25, "smtps": 465, "lmtp": 24}
IMAP = {"imaps": 993, "imap": 143}
METRICS = {"http": 9783}
CONSOLE = {"http": 9784, "https": 9784}
CLAMD = {"tcp": 3310}

DEFAULT_CONSOLE = "http://127.0.0.1:9784"

_DNS_PORT = 53
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SOCKET_PATH_BYTES = 107
_HOST = re.compile(rb"[\w.:%-]{1,254}")  # a name, or an IP address with its zone


class Endpoint(NamedTuple):
    protocol: str
    host: str = ""
    port: int = 0
    path: str = ""
    user: str = ""

    def __str__(self) -> str:
        if self.path:
            return f"{self.protocol}+unix://{self.path}"
        return f"{self.protocol}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def socket(self) -> tuple[str, int, str]:
        """Return the host, port and path, which identify the socket whatever its protocol."""
        return self.host, self.port, self.path

    @property
    def host_to_connect_to(self) -> str:
        """Return the host, or the loopback address if it stands for all of this machine's."""
        return _LOOPBACK_OF.get(self.host, self.host)

    def reaches(self, listener: "Endpoint") -> bool:
        """Return whether a connection to this address is sure to arrive at that listener."""
        host, own = (
            "127.0.0.1" if each.host == "localhost" else each.host_to_connect_to for each in (self, listener)
        )
        return (host, self.port, self.path) == (own, listener.port, listener.path)

    @property
    def is_local(self) -> bool:
        try:
            return bool(self.path) or self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


def parse(text: str, default_ports: dict[str, int]) -> Endpoint:
    """Parse an address whose scheme is a key of `default_ports`."""
    url = urlsplit(text)
    protocol = url.scheme.removesuffix("+unix")
    if url.password is not None:
        raise ValueError("a password does not belong in the address; use password_file")
    if protocol not in default_ports:
        raise ValueError(f"{text!r} must start with {' or '.join(name + '://' for name in default_ports)}")
    if protocol != url.scheme:
        if url.netloc or not url.path.startswith("/"):
            raise ValueError(f"{text!r} needs an absolute path, as in {url.scheme}:///run/spamd/socket")
        if "\0" in url.path or len(os.fsencode(url.path)) > _SOCKET_PATH_BYTES:
            raise ValueError(f"{text!r}: a socket's path has at most {_SOCKET_PATH_BYTES} bytes, and no NUL")
        return Endpoint(protocol, path=url.path)
    if not url.hostname or not _can_be_looked_up(url.hostname) or url.path.strip("/"):
        raise ValueError(f"{text!r} should look like {protocol}://127.0.0.1:{default_ports[protocol]}")
    port = default_ports[protocol] if url.port is None else url.port
    return Endpoint(protocol, url.hostname, port, user=unquote(url.username or ""))


def _can_be_looked_up(host: str) -> bool:
    try:
        return _HOST.fullmatch(host.encode("idna")) is not None
    except UnicodeError:  # a label is empty or too long
        return False


def without_prefix(address: str) -> str:
    """Return a web address without its URL path. The path of a Unix socket is kept."""
    url = urlsplit(address)
    return url._replace(path="").geturl() if url.netloc else address


def parse_clamd(text: str) -> Endpoint:
    """Parse "unix:/path", "tcp://host:port" or "host:port"."""
    if text.startswith("unix:"):
        url = f"tcp+unix://{text.removeprefix('unix:').removeprefix('//')}"
    else:
        url = text if "://" in text else f"tcp://{text}"
    with contextlib.suppress(ValueError):
        if (endpoint := parse(url, CLAMD)).path or endpoint.port:
            return endpoint
    raise ValueError(
        f"{text!r} should look like unix:/run/clamav/clamd.ctl, with a path of at most "
        f"{_SOCKET_PATH_BYTES} bytes, or like tcp://127.0.0.1:3310"
    )


def parse_nameserver(text: str) -> tuple[str, int]:
    """Return the host and port of "192.0.2.1", "192.0.2.1:53", "::1" or "[::1]:53"."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(text)), _DNS_PORT
    try:
        url = urlsplit(f"//{text}")
        host = "127.0.0.1" if url.hostname == "localhost" else url.hostname or ""
        return str(ipaddress.ip_address(host)), url.port or _DNS_PORT
    except ValueError:
        raise ValueError(f"{text!r} should be system, or an IP address such as 127.0.0.1:53") from None
