"""The console's logins: hashes of passwords and API tokens, in a private file beside the model.

They are not in the store, so that a postmaster can log in and see why the store is down.
"""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from werkzeug.security import check_password_hash, generate_password_hash

from spamd.admin.access import Viewer
from spamd.config import Config
from spamd.errors import SpamdError
from spamd.networks import ascii_domain
from spamd.store import files

SHORTEST_PASSWORD, LONGEST_PASSWORD = 8, 1024

_NAME = re.compile(r"[\w.@+-]{1,64}")
_DOMAIN = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})+")
_PASSWORD_METHOD = "scrypt:32768:8:3"
_DUMMY_HASH = f"{_PASSWORD_METHOD}$salt$"  # makes an unknown name as slow to refuse as a wrong password


class Login(msgspec.Struct):
    password: str | None = None
    token: str | None = None  # a token is long and random, so a fast hash is enough
    domains: tuple[str, ...] = ()  # of a domain's admin; an operator has none
    user: str = ""  # the canonical address, if it is a user's login

    @property
    def viewer(self) -> Viewer:
        if self.user:
            return Viewer.user(self.user)
        return Viewer.domain_admin(self.domains) if self.domains else Viewer.operator()

    @property
    def role_in_words(self) -> str:
        if self.user:
            return f"user {self.user}"
        return f"admin of {', '.join(self.domains)}" if self.domains else "operator"


class _Record(msgspec.Struct, omit_defaults=True):
    """A login in the file. Earlier releases make an operator of whoever has one of the first two fields."""

    password: str | None = None
    token: str | None = None
    domain_admin: Login | None = None
    user: Login | None = None

    @classmethod
    def of(cls, login: Login) -> "_Record":
        if login.user:
            return cls(user=login)
        return cls(domain_admin=login) if login.domains else cls(login.password, login.token)

    def login(self) -> Login:
        if self.domain_admin and not self.domain_admin.domains:
            raise ValueError("a domain's admin has no domain")
        if self.user and not self.user.user:
            raise ValueError("a user has no address")
        return self.user or self.domain_admin or Login(self.password, self.token)


class Logins:
    def __init__(self, config: Config) -> None:
        stem = config.state_stem
        self.path = stem.with_name(f"{stem.name}.logins")

    def all(self) -> dict[str, Login]:
        try:
            records = msgspec.json.decode(self.path.read_bytes(), type=dict[str, _Record])
            return {name: record.login() for name, record in records.items()}
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise SpamdError(f"the console's logins cannot be read: {self.path}: {error.strerror}") from error
        except ValueError as error:
            raise SpamdError(f"{self.path} is damaged; delete it, and set the passwords again") from error

    def password_hash(self, name: str) -> str | None:
        return self.all().get(name, Login()).password

    def accepts(self, name: str, password: str) -> bool:
        return check_password_hash(self.password_hash(name) or _DUMMY_HASH, _normalized(password))

    def holder_of(self, token: str) -> Login | None:
        """Return the login that this API token belongs to, or None."""
        wanted = _token_hash(token)
        holders = (
            login for login in self.all().values() if secrets.compare_digest(login.token or "", wanted)
        )
        return next(holders, None)

    def set_password(self, name: str, password: str, domains: Sequence[str] = (), *, user: str = "") -> None:
        """`domains` or `user` set the login's role. Otherwise it keeps its own, or is a new operator."""
        if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
            raise SpamdError(f"a password needs {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters")
        with self._editing() as logins:
            login = _edited(logins, name, domains)
            if user:
                login.user, login.domains = user, ()
            login.password = generate_password_hash(_normalized(password), _PASSWORD_METHOD)

    def new_token(self, name: str, domains: Sequence[str] = ()) -> str:
        """Return a new API token for this name. It replaces the earlier one. `domains` as for a password."""
        token = secrets.token_hex(32)
        with self._editing() as logins:
            _edited(logins, name, domains).token = _token_hash(token)
        return token

    def remove(self, name: str) -> None:
        with self._editing() as logins:
            if logins.pop(name, None) is None:
                raise SpamdError(f"there is no login {name}; there are: {', '.join(logins) or 'none'}")

    def of_users(self, users: Sequence[str]) -> list[str]:
        """Return the names of the logins that open these users' pages."""
        return [name for name, login in self.all().items() if login.user and login.user in users]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Login]]:
        with files.locked(self.path.with_name(f"{self.path.name}.lock")):
            logins = self.all()
            yield logins
            with files.replacing(self.path) as file:
                file.write(msgspec.json.encode({name: _Record.of(each) for name, each in logins.items()}))


def _edited(logins: dict[str, Login], name: str, domains: Sequence[str]) -> Login:
    login = logins.setdefault(_valid_name(name), Login())
    login.domains = Viewer.domain_admin(map(_valid_domain, domains)).domains or login.domains
    if domains:
        login.user = ""
    return login


def _valid_domain(typed: str) -> str:
    domain = ascii_domain(typed.strip().removeprefix("@"))
    if not _DOMAIN.fullmatch(domain):
        raise SpamdError(f"{typed!r} is not a domain, like example.org; name each one, and each subdomain")
    return domain


def _valid_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise SpamdError(f"{name!r} cannot be a login's name; use up to 64 letters, digits and . @ + - _")
    return name


def _normalized(password: str) -> str:
    """Normalize a password, since a terminal and a browser may encode an accent differently."""
    return unicodedata.normalize("NFKC", password)


def _token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
