"""The manual's links resolve, and its install steps work as printed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.installed import BareDovecot
from tests.support.mail import ROOT
from tests.support.servers import Postfix
from tests.support.site import SMALL_TABLE
from tests.support.waiting import accepts, eventually, free_port, program

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = ("spamd", "benchmarks", "config", "corpora", "tests")
FENCED_CODE = re.compile(r"(?ms)^ *```.*?^ *```")
SPAMD = Path(sys.executable).with_name("spamd")


def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCED_CODE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCED_CODE.sub("", page.read_text()))
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links
        if not resolves(page.parent / (path or page.name), anchor)
    ]
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    suffixes = (".py", ".html", ".yaml", ".cf", ".conf", ".service")
    files = [
        file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.suffix in suffixes
    ]
    references = [
        (file.name, path, anchor)
        for file in files
        for path, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())
    ]
    assert references
    assert [
        (name, path, anchor) for name, path, anchor in references if not resolves(ROOT / path, anchor)
    ] == []


def commands(page, heading):
    """Return the lines of the first shell block under each heading that matches, without comments."""
    sections = re.findall(rf"(?ms)^## {heading}.*?(?=^## |\Z)", (ROOT / page).read_text())
    blocks = [re.search(r"(?ms)^```sh\n(.*?)^```", section)[1] for section in sections]
    return [line.partition(" # ")[0].strip() for block in blocks for line in block.splitlines() if line]


INSTALL_STEPS = commands("docs/install.md", r"\d\. ")


class ScratchHost:
    """Runs install steps in a folder that stands for /, with a private Postfix and Dovecot.

    Only the programs in its own bin can be called. apt, pipx, useradd and systemctl are stand-ins there,
    since they would need the network or change this machine.
    """

    def __init__(self, stack):
        self._stack = stack
        self.dovecot = stack.enter_context(BareDovecot("2.3"))
        self.root = self.dovecot.path / "root"
        for folder in ("bin", "usr/local/bin", "etc/systemd/system", "etc/dovecot/conf.d"):
            (self.root / folder).mkdir(parents=True)
        self.dovecot.start(f"!include_try {self.root}/etc/dovecot/conf.d/*.conf\n", sieve="")
        self._add_mailbox("example.org/ann")
        self.postfix = stack.enter_context(Postfix(os.devnull, {}, None, mynetworks="127.0.0.1/32"))
        self._environment = os.environ | {
            "PATH": f"{self.root}/bin:{self.root}/usr/local/bin",
            "SPAMD_CONFIG": f"{self.root}/etc/spamd/spamd.yaml",
            "MAIL_CONFIG": f"{self.postfix.path}/etc",
        }
        self._folders = {
            "/etc/": f"{self.root}/etc/",
            "/opt/": f"{self.root}/opt/",
            "/usr/local/": f"{self.root}/usr/local/",
            "/var/lib/": f"{self.root}/var/lib/",
            "/var/vmail/": f"{self.dovecot.mail}/",
            "/run/dovecot/": f"{self.dovecot.path}/run/",
        }
        self._ports = {port: free_port() for port in (9783, 9784, 10024, 11332)}
        self._ports[10026] = self.postfix.return_port
        self._add_programs()

    def _add_mailbox(self, home):
        for name in ("cur", "new", "tmp"):
            (self.dovecot.mail / home / "Maildir" / name).mkdir(parents=True)
        for folder in self.dovecot.mail.rglob("*"):
            shutil.chown(folder, "nobody")

    def _add_programs(self):
        dovecot_conf = self.dovecot.path / "dovecot.conf"
        scripts = {
            "apt": ":",
            "pipx": f'[ -f "$2/pyproject.toml" ] && {program("ln")} -s {SPAMD} "$PIPX_BIN_DIR"',
            "useradd": f'for user; do :; done; echo "$user" > {self.root}/user',
            "systemctl": f'[ "$1 $2" = "enable --now" ] && echo "$3" > {self.root}/enabled',
            **{name: f'exec {program(name)} -c {dovecot_conf} "$@"' for name in ("sievec", "doveadm")},
            **{name: f'exec {program(name)} "$@"' for name in ("sh", "postconf", "postfix")},
        }
        for name, script in scripts.items():
            (self.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.root / "bin" / name).chmod(0o755)

    def _relocated(self, text):
        text = re.sub(rf"(?<![\w.])({'|'.join(self._folders)})", lambda found: self._folders[found[0]], text)
        for usual, ours in self._ports.items():
            text = text.replace(f":{usual}", f":{ours}")
        return text

    def run(self, step):
        """Run one line of the manual, and return what it printed."""
        line = self._relocated(step)
        line = line.replace("spamd doctor", f"spamd doctor --via 127.0.0.1:{self.postfix.port}")
        paths = re.findall(r"(?<![\w.*])/[^\s']*", line)
        assert all(path.startswith(str(self.dovecot.path)) for path in paths), f"{step} leaves the folder"

        files_before = set(self.root.rglob("*"))
        done = subprocess.run(
            [program("bash"), "-o", "pipefail", "-c", line],
            cwd=ROOT,
            env=self._environment,
            input="a long enough password\n",
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, step + "\n" + done.stdout + done.stderr
        for file in set(self.root.rglob("*")) - files_before:
            self._follow_up(file)
        return done.stdout

    def _follow_up(self, new_file):
        if new_file.name == "spamd.yaml":
            # No test asks the machine's resolver or starts its doveadm.
            text = re.sub(r"(?m)^dns:.*\n( .*\n)*", "", self._relocated(new_file.read_text()))
            new_file.write_text(f"{text}\nrecall: {{doveadm: off}}\nmodel: {{slots: {SMALL_TABLE}}}\n")
        elif new_file.suffix == ".conf":
            new_file.write_text(self._relocated(new_file.read_text()))
        elif new_file.name == "enabled":
            self._start_unit(new_file.read_text().strip())

    def _start_unit(self, name):
        unit = (self.root / f"etc/systemd/system/{name}.service").read_text()
        assert f"\nUser={(self.root / 'user').read_text()}" in unit
        command = shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit)[1])
        daemon = self._stack.enter_context(subprocess.Popen(command, env=self._environment))
        self._stack.callback(daemon.terminate)
        eventually(lambda: accepts(self._ports[10024]))


def test_the_readme_has_the_same_steps_as_the_install_page():
    assert commands("README.md", "Put it behind Postfix") == INSTALL_STEPS


def test_the_install_steps_file_a_test_spam_into_junk():
    with ExitStack() as stack:
        host = ScratchHost(stack)
        printed = "".join(map(host.run, INSTALL_STEPS))
        assert len(host.dovecot.files("ann", ".Junk")) == 1
    assert "ok    postfix: uses spamd in the position full\n" in printed
    assert "warn  postfix" not in printed
    assert re.search(r"Password: +set", printed)


def copy_checkout(folder):
    """Copy what `make run` needs, with free ports and less sample traffic. Its .venv is the tests' own."""
    port, console_port = free_port(), free_port()
    for name in ("config", "corpora"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Makefile", folder)
    (folder / ".venv").symlink_to(sys.prefix)
    for name, old, new in [
        ("Makefile", "10025", str(port)),
        ("config/trial.yaml", ":9784", f":{console_port}\nlisten: smtp://127.0.0.1:{port}"),
        ("config/trial.yaml", "\nstore:", f"\nmodel: {{slots: {SMALL_TABLE}}}\nstore:"),
        ("corpora/traffic.py", "count=MESSAGES", "count=20"),
    ]:
        text = (folder / name).read_text()
        assert text.count(old) == 1
        (folder / name).write_text(text.replace(old, new))


def test_the_readmes_trial_takes_mail_and_learns_from_a_move(tmp_path):
    start, show_history = commands("README.md", "Try it")
    copy_checkout(tmp_path)

    def run(line):
        return subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)

    log = tmp_path / "log"
    make = [*start.split(), "--assume-old=.venv/installed"]  # or it would ask a package registry
    with log.open("w") as output:
        process = subprocess.Popen(make, cwd=tmp_path, stdout=output, stderr=output)
    try:
        eventually(lambda: "listening on" in log.read_text(), 60, log.read_text)
        run(re.search(r".*import smtplib.*", log.read_text())[0])
        maildir = tmp_path / "state/Maildir"
        [spam] = [file for file in maildir.glob(".Junk/new/*") if b"You won\n" in file.read_bytes()]
        spam.rename(maildir / "new" / spam.name)
        eventually(lambda: "You won" in run(show_history))
    finally:
        process.terminate()  # make passes the signal on to the daemon
        process.wait(60)
