"""Debian's rspamd and SpamAssassin, trained, on loopback, with no network tests."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import load
from tests.support import mail
from tests.support.waiting import accepts, eventually, free_port, program

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
START_SECONDS = 180
# Those that Debian's configuration has on, and that ask DNS or a server. Redis is left for Bayes.
NETWORK_MODULES = (
    "arc asn dkim dkim_signing dmarc fuzzy_check greylist hfilter history_redis mx_check neural "
    "once_received ratelimit rbl replies reputation rspamd_update spf url_redirector"
).split()
LISTED_REMOTE_MAP = re.compile(r'"[^"\s]*https://[^"\s]+",')  # beside a local copy
REMOTE_MAP = re.compile(r'(?:sign\+)?https://[^"\s]+(?=")')


class Peer(NamedTuple):
    port: int
    pids: list[int]


@contextmanager
def _running(command, port):
    with subprocess.Popen(list(map(str, command)), **QUIET) as process:
        try:
            eventually(lambda: accepts(port), START_SECONDS)
            yield process.pid
        finally:
            process.terminate()


class _Rspamd:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.redis, self.scan, self.control = free_port(), free_port(), free_port()

    @contextmanager
    def trained(self, lessons, configuration, **variables):
        redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.redis]
        redis += ["--save", "", "--dir", self.folder]
        rspamd = [program("rspamd"), "-f", "-i", "-c", configuration, f"--var=DBDIR={self.folder}"]
        rspamd += [f"--var={name}={value}" for name, value in variables.items()]
        with _running(redis, self.redis) as redis_pid, _running(rspamd, self.control) as rspamd_pid:
            learning = [load.http(raw, b"/learnspam" if spam else b"/learnham") for spam, raw in lessons]
            load.rate(self.control, learning, clients=4)
            _, first = lessons[0]
            self.expect(mail.SPAM + first, b"BAYES_")
            yield Peer(self.scan, [redis_pid, rspamd_pid])

    def expect(self, raw, symbol):
        load.rate(self.scan, [load.http(raw)._replace(expected=symbol)], clients=1)


@contextmanager
def rspamd_bayes(folder, lessons):
    """Its Bayes classifier alone, with one worker."""
    rspamd = _Rspamd(folder)
    text = mail.shared("rspamd-bayes.conf").read_text()
    for old, new in {
        "TMP": folder,
        "16379": rspamd.redis,
        "21333": rspamd.scan,
        "21334": rspamd.control,
    }.items():
        text = text.replace(old, str(new))
    (folder / "rspamd.conf").write_text(text)
    with rspamd.trained(lessons, folder / "rspamd.conf") as peer:
        yield peer


@contextmanager
def rspamd_with_rules(folder, lessons):
    """Debian's configuration without its network modules, with one worker. Only `in_own_network`."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "it must have no way out"
    rspamd, etc, empty = _Rspamd(folder), folder / "etc", folder / "empty.map"
    shutil.copytree("/etc/rspamd", etc, ignore=shutil.ignore_patterns("local.d", "override.d"))
    empty.touch()
    for module in (etc / "modules.d").iterdir():
        text = LISTED_REMOTE_MAP.sub("", module.read_text())
        module.write_text(REMOTE_MAP.sub(f"file://{empty}", text))
    overrides = {
        **{f"{module}.conf": "enabled = false;" for module in NETWORK_MODULES},
        "options.inc": f'filters = "chartable,regexp"; tempdir = "{folder}"; disable_monitoring = true;'
        f' dns {{ nameserver = ["127.0.0.1:{free_port()}"]; }}',
        "phishing.conf": "phishtank_enabled = false;",
        "classifier-bayes.conf": f'servers = "127.0.0.1:{rspamd.redis}";',
        "worker-normal.inc": f'bind_socket = "127.0.0.1:{rspamd.scan}"; count = 1;',
        "worker-controller.inc": f'bind_socket = "127.0.0.1:{rspamd.control}";',
        "worker-proxy.inc": "enabled = false;",
    }
    (etc / "override.d").mkdir()
    for name, text in overrides.items():
        (etc / "override.d" / name).write_text(text + "\n")
    folders = {"CONFDIR": etc, "LOCAL_CONFDIR": etc, "RUNDIR": folder, "LOGDIR": folder}
    with rspamd.trained(lessons, etc / "rspamd.conf", **folders) as peer:
        # Until it has compiled its rules, it matches them in a slower way.
        log = folder / "rspamd.log"
        eventually(
            lambda: re.search(rb"\(normal\).*hyperscan database .* loaded", log.read_bytes()), START_SECONDS
        )
        rspamd.expect(b"Subject: no author\r\n\r\nhttp://example.org/\r\n", b"MISSING_FROM")
        assert not re.search(rb"dns req: [1-9]", log.read_bytes()), "a module still asks DNS"
        yield peer


def in_own_network(function, folder):
    """The text that `function(folder)` returns, in a network namespace that has only loopback."""
    call = (
        f"import pathlib, sys, {function.__module__} as module;"
        f" print(module.{function.__name__}(pathlib.Path(sys.argv[1])))"
    )
    namespace = [program("unshare"), "--map-root-user", "--net"]
    with_loopback = ["sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh"]
    command = [*namespace, *with_loopback, sys.executable, "-c", call, folder]
    return subprocess.check_output(command, text=True, cwd=Path(__file__).parents[1]).strip()


@contextmanager
def spamassassin(folder, ham, spam):
    """Its local rules and Bayes, with one child."""
    folder.mkdir()
    settings = [
        "--local",
        f"--cf=bayes_path {folder}/bayes",
        "--cf=bayes_auto_learn 0",
        "--cf=bayes_file_mode 0777",
    ]
    for label, path in (("--ham", ham), ("--spam", spam)):
        learn = [program("sa-learn"), *settings, "--prefs-file", folder / "prefs", label, "--mbox", path]
        subprocess.run(learn, check=True, **QUIET)
    port = free_port()
    command = [program("spamd", folder="/usr/sbin"), *settings, "--nouser-config", "--syslog=null"]
    command += [f"--listen=127.0.0.1:{port}", "--max-children=1", "--max-conn-per-child=100000"]
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        command.append("--username=nobody")
    with _running(command, port) as pid:
        yield Peer(port, [pid])
