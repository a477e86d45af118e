"""A private Postfix and Dovecot that know of spamd only what `spamd init` printed."""

import os
import pwd
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import yaml
from click.testing import CliRunner

from spamd import cli
from tests.support import servers
from tests.support.site import SMALL_TABLE
from tests.support.waiting import free_port


def output(site, *arguments, status=0):
    """Run a command like `site.output`, but in this process, which saves a second."""
    result = CliRunner().invoke(
        cli.program, list(map(str, arguments)), env=site.environment, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.stdout


def parts(printed):
    _, *names_and_texts = re.split(r"(?m)^# --- (.*)\n", printed)
    return dict(zip(names_and_texts[::2], names_and_texts[1::2], strict=True))


class BareDovecot(servers._DovecotInstance):
    """A Dovecot as its packages leave it: with users and LMTP, but without Sieve or a Junk folder."""

    def __init__(self, version):
        self._command = servers.dovecot_command("dovecot", version)
        super().__init__()
        self.mail, self._version = self.path / "mail", version
        launcher = self.path / "dovecot"  # for `spamd init` to find in $PATH
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(self._command)} "$@"\n')
        launcher.chmod(0o755)

    def start(self, ours, sieve):
        nobody = pwd.getpwnam("nobody")
        self.mail.mkdir()
        os.chown(self.mail, nobody.pw_uid, nobody.pw_gid)
        (self.path / "spam.sieve").write_text(sieve)
        basics = servers.dovecot_basics(self.path, self._version)
        (self.path / "dovecot.conf").write_text(f"{basics}\nprotocols = lmtp\nssl = no\n{ours}")
        options = ["-c", self.path / "dovecot.conf"]
        sievec = servers.dovecot_command("sievec", self._version)
        subprocess.run([*sievec, *options, self.path / "spam.sieve"], check=True)
        self._launch()
        self.wait(lambda: "starting up" in self.log)

    def files(self, user, folder=""):
        return list((self.mail / "example.org" / user / "Maildir" / folder).glob("new/*"))


@contextmanager
def installed(site, position, *, without=(), version="2.3", main_cf=None, **settings):
    """Follow the printed steps, except the parts in `without`. Only ports and folders are changed."""
    with ExitStack() as stack:
        dovecot = stack.enter_context(BareDovecot(version))
        site.environment["PATH"] = f"{dovecot.path}{os.pathsep}{os.environ['PATH']}"
        site.file.unlink()
        printed = output(site, "init", "--position", position, "--maildir", dovecot.mail / "*/*/Maildir")
        steps = {name: text for name, text in parts(printed).items() if name not in without}

        lines = site.path / "postfix.cf"
        main = steps.get("transport", "") + steps.get("main.cf", "")
        lines.write_text(f"# --- main.cf\n{main}# --- master.cf\n{steps.get('master.cf', '')}")
        ports = dict.fromkeys((10024, 10025, 11332), site.port)
        if position == "full":
            ports[11332] = free_port()
        # As on a real site, where doctor's message comes from mynetworks.
        postfix = stack.enter_context(
            servers.Postfix(
                lines,
                ports,
                f"lmtp:unix:{dovecot.path}/run/lmtp" if without else None,
                **{"mynetworks": "127.0.0.1/32", **(main_cf or {})},
            )
        )

        ours = steps.get("dovecot", "").replace("/etc/dovecot", str(dovecot.path))
        dovecot.start(ours.replace("/var/spool/postfix", f"{postfix.path}/queue"), steps["sieve"])

        text = site.file.read_text().replace("/run/dovecot", f"{dovecot.path}/run")
        for old, new in (
            ports | {10026: postfix.return_port, 9783: site.metrics_port, 9784: free_port()}
        ).items():
            text = text.replace(f":{old}", f":{new}")
        site.settings = yaml.safe_load(text)
        # The DNS is off, so that no test asks the machine's resolver.
        site.settings |= {"dns": settings.pop("dns", "off"), "model": {"slots": SMALL_TABLE}}
        site.configure(**settings)
        site.environment["MAIL_CONFIG"] = str(postfix.path / "etc")
        site.serve()
        stack.callback(site.stop)
        yield SimpleNamespace(postfix=postfix, dovecot=dovecot, entrance=f"smtp://127.0.0.1:{postfix.port}")
