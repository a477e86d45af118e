"""Addresses as the configuration spells them: SCHEME://host:port or SCHEME+unix:///path."""

import ipaddress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

LISTEN = {"smtp": 10025, "smtps": 10465, "lmtp": 10024, "milter": 11332, "spamc": 783}
DELIVER = {"smtp": 25, "smtps": 465, "lmtp": 24}
IMAP = {"imaps": 993, "imap": 143}
METRICS = {"http": 9783}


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
    def is_local(self) -> bool:
        try:
            return bool(self.path) or self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


def parse(text: str, default_ports: dict[str, int]) -> Endpoint:
    """Raises ValueError, saying what is expected."""
    url = urlsplit(text)
    protocol = url.scheme.removesuffix("+unix")
    if url.password is not None:
        raise ValueError("a password does not belong in the address; use password_file")
    if protocol not in default_ports:
        raise ValueError(f"{text!r} must start with {' or '.join(name + '://' for name in default_ports)}")
    if protocol != url.scheme:
        if url.netloc or not url.path.startswith("/"):
            raise ValueError(f"{text!r} needs an absolute path, as in {url.scheme}:///run/spamd/socket")
        return Endpoint(protocol, path=url.path)
    if not url.hostname or url.path.strip("/"):
        raise ValueError(f"{text!r} should look like {protocol}://127.0.0.1:{default_ports[protocol]}")
    port = default_ports[protocol] if url.port is None else url.port
    return Endpoint(protocol, url.hostname, port, user=unquote(url.username or ""))
