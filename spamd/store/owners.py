"""A set of users by which a query is narrowed. admin/access.py decides whose it is."""

from typing import NamedTuple

from spamd.networks import spellings_of, spellings_of_address


class Owners(NamedTuple):
    """Some users by name, and everybody at some domains. Subdomains are not included."""

    users: tuple[str, ...] = ()  # canonical
    domains: tuple[str, ...] = ()  # in ASCII

    @property
    def user_spellings(self) -> list[str]:
        return [spelling for user in self.users for spelling in spellings_of_address(user)]

    @property
    def domain_spellings(self) -> list[str]:
        """Addresses are stored as they were written, so a domain may be in Unicode too."""
        return [spelling for domain in self.domains for spelling in spellings_of(domain)]

    def includes(self, user: str) -> bool:
        _, at, domain = user.rpartition("@")
        return user in self.user_spellings or (bool(at) and domain in self.domain_spellings)
