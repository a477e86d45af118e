"""Maps recipient addresses and account names to the user whose personal model applies."""

from spamd.config.settings import Users


def canonical(address: str, users: Users) -> str:
    """Lower case, without a plus part, and with an alias of the address or else of its domain followed."""
    address = address.strip("<> ").lower()
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    for delimiter in users.delimiter:
        local = local.partition(delimiter)[0] or local
    plain = local + at + domain
    aliases = users.aliases
    user = aliases.get(address) or aliases.get(plain) or aliases.get(at + domain)
    if user is None:
        return plain
    if user.startswith("@"):  # the same name, at that domain
        return aliases.get(local + user, local + user)
    return user


def as_written(address: str, users: Users) -> str:
    """Like `canonical`, but no alias is followed."""
    return canonical(address, Users(delimiter=users.delimiter))


def candidates(recipient: str, users: Users) -> tuple[str, str]:
    """An account is named by its whole address, or on a one-domain site by the local part."""
    address = canonical(recipient, users)
    return address, canonical(address.partition("@")[0], users)
