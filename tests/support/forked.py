"""Runs `spamd` in a process of its own, forked from one that has done the imports.

Importing is most of the time that a command takes, and the tests run hundreds. Tests of how the
program itself starts use `site.COMMAND`.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from functools import cache

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tests.support.imported"])


class ForkedCommand:
    """It has the part of `subprocess.Popen` that the tests use. Its three streams are files."""

    def __init__(self, arguments, env, stdin=os.devnull, stdout=os.devnull, stderr=os.devnull):
        self.args = list(map(str, arguments))
        streams = tuple(map(str, (stdin, stdout, stderr)))
        given = (self.args, dict(env), os.getcwd(), streams, _compiled_templates().name)
        self._process = _FORK_SERVER.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid
        atexit.register(self._process.kill)  # or the tests would wait for one that a failure left running

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            self._process.kill()
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


@cache
def _compiled_templates():
    """A folder that this run's consoles share, since compiling is most of the time that a new one takes."""
    folder = tempfile.TemporaryDirectory(prefix="templates")
    atexit.register(folder.cleanup)
    return folder


def _run(arguments, environment, folder, streams, compiled_templates):
    from jinja2 import FileSystemBytecodeCache

    from spamd import pages
    from spamd.cli import main

    pages.OPTIONS["bytecode_cache"] = FileSystemBytecodeCache(compiled_templates)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for descriptor, path in enumerate(streams):
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT if descriptor else os.O_RDONLY
        os.dup2(os.open(path, flags, 0o644), descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["spamd", *arguments]
    main()
