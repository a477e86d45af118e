"""Adapts the systemd unit to a configuration, so that its sandbox allows what the settings ask for."""

import pwd
import re
import shlex
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from spamd.config import endpoints
from spamd.config.loading import SYSTEM_FILE
from spamd.config.settings import Config

_SERVICE_USER = "spamd-filter"
# systemd makes these two for the unit.
_STATE_DIRECTORY, _RUNTIME_DIRECTORY = Path("/var/lib/spamd"), Path("/run/spamd")
_FIRST_UNPRIVILEGED_PORT = 1024
_GAINS_PRIVILEGES = re.compile(r"(?:^|[\s/|;&(])(?:sudo|doas|su|pkexec)\s")
_SANDBOX = re.compile(r"(?ms)^# The whole file system is read-only.*?(?=^\[Install\])")
# Nearly every other directive implies NoNewPrivileges, or would keep doveadm from the mail.
_SANDBOX_FOR_SUDO = """\
# This configuration runs sudo, which the usual sandbox would stop.
ProtectSystem=full
PrivateTmp=yes
#AmbientCapabilities=

"""


class Unit:
    """The unit for the configuration at `path`, and the steps around saving it."""

    def __init__(self, config: Config, path: Path) -> None:
        self._config, self._owner = config, _personal_owner(path)
        self._user = self._owner.pw_name if self._owner else _SERVICE_USER
        self._helpers = [each.password_command for each in config.learn.sources if each.password_command]

    def text(self, template: str, command: Sequence[str]) -> str:
        text = template.replace("/opt/spamd/bin/spamd serve", " ".join(map(_quoted, command)))
        if self._runs_sudo():
            text = _SANDBOX.sub(_SANDBOX_FOR_SUDO, text)
        if capabilities := " ".join(self._capabilities()):
            text = re.sub(
                r"(?m)^#(CapabilityBoundingSet|AmbientCapabilities)=.*", rf"\1={capabilities}", text
            )
            text = re.sub(r"(?m)^# .*, uncomment these", "# What this configuration needs", text)
        lines = [f"ReadWritePaths={_quoted(str(folder))}" for folder in self._writable_folders()]
        text = text.replace("\nUMask=", "\n".join(["", *lines, *self._lines_for_helpers(), "UMask="]))
        return text.replace(f"User={_SERVICE_USER}", f"User={self._user}")

    def steps_before(self) -> list[str]:
        steps = []
        closed = _closed_folder(Path(sys.prefix), Path(sys.executable).resolve())
        if closed and not self._owner:
            steps.append(f"WARNING: spamd runs from {closed}, which the user {self._user} cannot enter.")
            steps.append("Install it under /opt instead, as docs/install.md shows.")
        if self._runs_sudo():
            steps.append("WARNING: to let the daemon run sudo, this unit has hardly any sandbox.")
            steps.append("recall.imap in place of recall.doveadm needs no sudo.")
        for source in self._config.learn.sources:
            if source.password_file:
                steps.append(f"Put the password in {source.password_file}, for {self._user} alone to read.")
        return [*steps, "Save as /etc/systemd/system/spamd-filter.service"]

    def steps_after(self) -> list[str]:
        steps = ["Then start it:"]
        if not self._owner:
            steps.append(f"  useradd --system --no-create-home --home-dir {_STATE_DIRECTORY} {self._user}")
        for folder in self._writable_folders():
            if folder.exists():  # do not change its owner: it may hold other people's files
                steps.append(f"See that {self._user} may write to {folder}.")
            else:
                mode = 755 if folder in self._socket_folders() else 700
                steps.append(f"  install -d -m {mode} -o {self._user} {shlex.quote(str(folder))}")
        steps.append("  systemctl enable --now spamd-filter")
        if self._helpers:
            home = self._owner.pw_dir if self._owner else _STATE_DIRECTORY
            steps.append(f"Authorize password_command as {self._user}, and keep its tokens under {home}.")
        return steps

    def _runs_sudo(self) -> bool:
        """Return whether the daemon runs a command that gains privileges, as doveadm may."""
        config, commands = self._config, list(self._helpers)
        if (config.console or config.recall.automatic) and config.recall.doveadm and not config.recall.imap:
            commands.append(config.recall.doveadm)
        return any(map(_GAINS_PRIVILEGES.search, commands))

    def _lines_for_helpers(self) -> list[str]:
        if not self._helpers:
            return []
        why = "# password_command saves renewed tokens in its home, and gpg makes locks and sockets."
        if not self._owner:
            return [why, f"Environment=HOME={_STATE_DIRECTORY}"]
        return [why, f"ReadWritePaths={_quoted('-' + self._owner.pw_dir)} -/run/user/{self._owner.pw_uid}"]

    def _writable_folders(self) -> list[Path]:
        """Return the folders that the daemon writes to and that systemd does not provide."""
        config = self._config
        folders = {config.state_stem.parent, *self._socket_folders()}
        if not config.is_shared_store:
            folders.add(Path(config.store).parent)
        if config.deliver and config.maildir:
            folders.add(config.maildir)
        return sorted(folders - {_STATE_DIRECTORY, _RUNTIME_DIRECTORY})

    def _socket_folders(self) -> set[Path]:
        return {Path(endpoint.path).parent for endpoint in self._bound() if endpoint.path}

    def _bound(self) -> list[endpoints.Endpoint]:
        """Return every address at which the daemon listens."""
        config, bound = self._config, self._config.listeners
        if config.console:
            bound.append(config.console.endpoint)
        if config.metrics:
            bound.append(endpoints.parse(config.metrics, endpoints.METRICS))
        return bound

    def _capabilities(self) -> list[str]:
        needed = []
        if any(source.maildir or source.mbox for source in self._config.learn.sources):
            needed.append("CAP_DAC_READ_SEARCH")
        if any(0 < endpoint.port < _FIRST_UNPRIVILEGED_PORT for endpoint in self._bound()):
            needed.append("CAP_NET_BIND_SERVICE")
        return needed


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word) else shlex.quote(word)


def _closed_folder(*paths: Path) -> Path | None:
    """Return the outermost parent of these paths that other users may not enter."""
    folders = (folder for path in paths for folder in reversed(path.parents))
    return next((folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH), None)


def _personal_owner(path: Path) -> pwd.struct_passwd | None:
    """Return the owner of a personal configuration file, as whom the daemon should run."""
    try:
        owner = path.stat().st_uid
        return pwd.getpwuid(owner) if owner and path != SYSTEM_FILE else None
    except (OSError, KeyError):
        return None
