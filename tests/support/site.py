"""A folder with a configuration and a store, and the real command and daemon run on it."""

import itertools
import json
import os
import signal
import smtplib
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from corpora import synthetic
from spamd import config
from tests.support import mail
from tests.support.forked import ForkedCommand
from tests.support.waiting import eventually, free_port

COMMAND = [sys.executable, "-m", "spamd"]
SMALL_TABLE = 1 << 18


class Site:
    def __init__(self, path, **settings):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.file, self.store = self.path / "spamd.yaml", self.path / "state/spamd.db"
        self.port, self.metrics_port = free_port(), free_port()
        self.process = None
        self.environment = os.environ | {
            "SPAMD_CONFIG": str(self.file),
            "XDG_STATE_HOME": str(self.path / "xdg"),
        }
        self._numbers = itertools.count()
        self.settings = {
            "store": "state/spamd.db",
            "listen": f"smtp://127.0.0.1:{self.port}",
            "metrics": f"http://127.0.0.1:{self.metrics_port}",
            "model": {"slots": SMALL_TABLE},
            "learn": {"interval": 0.2},
        }
        self.configure(**settings)

    def configure(self, **settings):
        for key, value in settings.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value
        self.file.write_text(yaml.safe_dump(self.settings))
        return self

    @property
    def config(self):
        return config.load(self.file)

    def run(self, *arguments, stdin=b"", check=True):
        with tempfile.TemporaryDirectory() as folder:
            given, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
            given.write_bytes(stdin)
            command = ForkedCommand(arguments, self.environment, given, stdout, stderr)
            done = subprocess.CompletedProcess(
                arguments, command.wait(600), stdout.read_bytes(), stderr.read_bytes()
            )
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return done

    def output(self, *arguments, **options):
        return self.run(*arguments, **options).stdout.decode()

    def error(self, *arguments, **options):
        return self.run(*arguments, check=False, **options).stderr.decode()

    def mbox(self, messages):
        path = self.path / f"{next(self._numbers)}.mbox"
        path.write_bytes(synthetic.mbox(messages))
        return path

    def train(self, ham=(), spam=(), *options):
        given = [
            part
            for label, group in (("--ham", ham), ("--spam", spam))
            if group
            for part in (label, self.mbox(group))
        ]
        return self.output("train", *given, *options)

    def classify(self, messages, *options):
        return [
            json.loads(line)
            for line in self.output("classify", "--json", self.mbox(messages), *options).splitlines()
        ]

    def verdicts(self, messages, *options):
        return [result["verdict"] for result in self.classify(messages, *options)]

    def status(self):
        return json.loads(self.output("status", "--json"))

    def counts(self):
        status = self.status()
        return status["ham"], status["spam"]

    def history(self, *options):
        return [
            json.loads(line) for line in self.output("history", "--json", "--limit", 0, *options).splitlines()
        ]

    def serve(self, *wrapper, options=(), forked=True, **popen_options):
        """A `forked` daemon starts sooner, but has all modules loaded, so its memory is not a real one's."""
        starts, log_path = self.log.count("listening on"), self.path / "daemon.log"
        if wrapper or popen_options or not forked:
            with log_path.open("ab") as log:
                command = [*wrapper, *COMMAND, "serve", *options]
                self.process = subprocess.Popen(command, stderr=log, env=self.environment, **popen_options)
        else:
            self.process = ForkedCommand(["serve", *options], self.environment, stderr=log_path)
        self.wait(lambda: self.log.count("listening on") > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    @property
    def log(self):
        path = self.path / "daemon.log"
        return path.read_text() if path.exists() else ""

    def wait(self, condition, seconds=30):
        return eventually(condition, seconds, lambda: self.log[-3000:])

    def wait_for_model(self, ham, spam):
        names = [f'spamd_learned_messages{{label="{label}"}}' for label in ("ham", "spam")]
        self.wait(lambda: list(map(self.metrics().get, names)) == [ham, spam])

    def wait_for_learner(self):
        """Until it has taken up what the ledger holds now. The step under way may have begun too early."""
        heartbeat = "spamd_learner_heartbeat_timestamp_seconds"
        for _ in range(2):
            last = self.metrics()[heartbeat]
            self.wait(lambda last=last: self.metrics()[heartbeat] > last)
        self.wait(lambda: not self.metrics()["spamd_learning_lag_events"])

    def reload(self, **settings):
        reloads = self.log.count("configuration")
        self.configure(**settings).process.send_signal(signal.SIGHUP)
        self.wait(lambda: self.log.count("configuration") > reloads)

    def children(self):
        return [
            int(pid)
            for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        ]

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            children = self.children()
            self.process.send_signal(how)
            self.process.wait(60)
            eventually(lambda: not any(map(_runs, children)))

    def http(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.metrics_port}{path}", timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        lines = [
            line.rpartition(" ") for line in self.http("/metrics")[1].splitlines() if not line.startswith("#")
        ]
        return {name: float(value) for name, _, value in lines}

    def send(self, raw, to=("reader@example.org",)):
        return send(self.port, raw, to)


def send(port, raw, to=("reader@example.org",), **options):
    with smtplib.SMTP("127.0.0.1", port, "client.example", timeout=60) as client:
        return client.sendmail("writer@example.org", list(to), raw, **options)


def _runs(pid):
    try:
        return (
            "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
            or len(os.listdir(f"/proc/{pid}/task")) > 1
        )
    except (FileNotFoundError, ProcessLookupError):
        return False


class Client:
    """SMTP and LMTP with nothing added or mended."""

    def __init__(self, address, greeting=b"EHLO client.example"):
        self.socket = socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(("127.0.0.1", address) if isinstance(address, int) else str(address))
        self.file = self.socket.makefile("rb")
        self.banner = self.reply()
        self.offers = self.ask(greeting) if greeting and self.banner.startswith(b"220") else b""

    def reply(self):
        """Empty if the connection was closed."""
        try:
            lines = [self.file.readline()]
            while lines[-1][3:4] == b"-":
                lines.append(self.file.readline())
        except ConnectionError:
            return b""
        return b"".join(lines).rstrip()

    def ask(self, line):
        try:
            self.socket.sendall(line + b"\r\n")
        except ConnectionError:
            return b""
        return self.reply()

    def envelope(self, *recipients):
        lines = [
            b"MAIL FROM:<writer@example.org>",
            *(b"RCPT TO:<%s>" % to for to in recipients or [b"reader@example.org"]),
        ]
        return [self.ask(line) for line in lines]

    def data(self, raw):
        assert self.ask(b"DATA").startswith(b"354")
        return self.ask((b"\r\n" + raw).replace(b"\r\n.", b"\r\n..")[2:] + b".")

    def transaction(self, raw=mail.HAM):
        """The first reply that is not a success, or else the last."""
        refusals = [reply for reply in self.envelope() if not reply.startswith(b"2")]
        return refusals[0] if refusals else self.data(raw)

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
