"""Debian's rspamd and SpamAssassin, trained, on loopback, with no network tests."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from benchmarks import load
from tests.support import mail
from tests.support.waiting import accepts, eventually, free_port, program

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def _running(command, port):
    with subprocess.Popen(list(map(str, command)), **QUIET) as process:
        try:
            eventually(lambda: accepts(port), 120)
            yield
        finally:
            process.terminate()


@contextmanager
def rspamd(folder, lessons):
    """Its Bayes classifier alone, with one worker."""
    folder.mkdir()
    redis, scan, control = free_port(), free_port(), free_port()
    text = mail.shared("rspamd-bayes.conf").read_text()
    for old, new in {"TMP": folder, "16379": redis, "21333": scan, "21334": control}.items():
        text = text.replace(old, str(new))
    (folder / "rspamd.conf").write_text(text)
    with ExitStack() as stack:
        stack.enter_context(
            _running(
                [
                    program("redis-server"),
                    "--bind",
                    "127.0.0.1",
                    "--port",
                    redis,
                    "--save",
                    "",
                    "--dir",
                    folder,
                ],
                redis,
            )
        )
        stack.enter_context(
            _running(
                [program("rspamd"), "-f", "-i", "-c", folder / "rspamd.conf", f"--var=DBDIR={folder}"],
                control,
            )
        )
        load.rate(
            control, [load.http(raw, b"/learnspam" if spam else b"/learnham") for spam, raw in lessons], 4
        )
        requests, *_ = load.http(mail.SPAM + lessons[0][1])
        load.rate(scan, [(requests, False, b"BAYES_")], 1)  # it has really learned
        yield scan


@contextmanager
def spamassassin(folder, ham, spam):
    """Its local rules and Bayes, with one child."""
    folder.mkdir()
    settings = [
        f"--cf=bayes_path {folder}/bayes",
        "--cf=bayes_auto_learn 0",
        "--cf=bayes_file_mode 0777",
        "-L",
    ]
    for label, path in (("--ham", ham), ("--spam", spam)):
        subprocess.run(
            [program("sa-learn"), *settings, "--prefs-file", folder / "prefs", label, "--mbox", path],
            check=True,
            **QUIET,
        )
    user = []
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        user = ["-u", "nobody"]
    port = free_port()
    command = [
        program("spamd", folder="/usr/sbin"),
        *settings,
        *user,
        "-x",
        f"--listen=127.0.0.1:{port}",
        "-m1",
        "--max-conn-per-child=100000",
        "-s",
        "null",
    ]
    with _running(command, port):
        yield port
