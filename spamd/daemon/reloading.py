"""What a running daemon can take from a changed configuration."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamd.config import Config, load
from spamd.delivery import tls
from spamd.errors import ConfigError

_NEED_RESTART = ("store", "state", "listen", "workers", "metrics", "console", "authserv_id", "log_format")


class Reloaded(NamedTuple):
    config: Config
    waiting: list[str]  # changed settings that need a restart


def reloaded(running: Config, path: Path | None) -> Reloaded:
    """Raises ConfigError if the file cannot be used."""
    written = load(path)
    if running.deliver and not written.deliver:  # as when the file is read half-written
        raise ConfigError(f"{path}: deliver is gone; switching to the local Maildir needs a restart")
    fixed = {name: getattr(running, name) for name in _NEED_RESTART}
    usable = replace(written, **fixed, model=replace(written.model, slots=running.model.slots))
    tls.check(usable)
    waiting = [name for name in (*_NEED_RESTART, "model") if getattr(written, name) != getattr(usable, name)]
    return Reloaded(usable, waiting)
