"""Maps recipient addresses and account names to the user whose lessons and rules apply."""

from spamd.config.settings import Users


def canonical(address: str, users: Users) -> str:
    """Return the user for an address: in lower case, without a plus part, and with aliases followed.

    An alias of the address takes precedence over an alias of its domain.
    """
    address = _bare(address)
    local, at, domain = _without_plus_part(address, users)
    plain = local + at + domain
    aliases = users.aliases
    user = aliases.get(address) or aliases.get(plain) or aliases.get(at + domain)
    if user is None:
        return plain
    if user.startswith("@"):  # the same name, at that domain
        return aliases.get(local + user, local + user)
    return user


def as_written(address: str, users: Users) -> str:
    """Return the address in lower case and without a plus part, but follow no alias."""
    return "".join(_without_plus_part(_bare(address), users))


def candidates(recipient: str, users: Users) -> tuple[str, str]:
    """Return the names that a recipient's account may have: the address, and its local part alone."""
    address = canonical(recipient, users)
    return address, canonical(address.partition("@")[0], users)


def _bare(address: str) -> str:
    return address.strip("<> ").lower()


def _without_plus_part(address: str, users: Users) -> tuple[str, str, str]:
    """Return the local part, the @ if there is one, and the domain."""
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    for delimiter in users.delimiter:
        local = local.partition(delimiter)[0] or local
    return local, at, domain
