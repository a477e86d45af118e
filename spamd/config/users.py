"""Maps recipient addresses and account names to the user whose personal model applies."""

from spamd.config.settings import Users


def canonical(address: str, users: Users) -> str:
    """Lower case, without a plus part, and with aliases followed one step."""
    address = address.strip("<> ").lower()
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    for delimiter in users.delimiter:
        local = local.partition(delimiter)[0] or local
    plain = local + at + domain
    return users.aliases.get(address) or users.aliases.get(plain, plain)


def candidates(recipient: str, users: Users) -> tuple[str, str]:
    """An account is named by its whole address, or on a one-domain site by the local part."""
    address = canonical(recipient, users)
    return address, canonical(address.partition("@")[0], users)
