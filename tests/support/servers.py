"""Throwaway database servers on loopback."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.systems import database_class, given_url


def find_program(*names):
    folders = [
        os.environ.get("PATH", ""),
        os.path.dirname(sys.executable),
        "/usr/sbin",
        *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
    ]
    return next(filter(None, (shutil.which(name, path=os.pathsep.join(folders)) for name in names)), None)


def require(found, what):
    """What is missing skips a test at a desk, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)
    return found


def require_program(package, *names):
    return require(find_program(*names), f"{names[0]} is not installed: it comes in the package {package}")


def free_port():
    """Below those that the system hands out, as any connection could take one of these before its server starts."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


class OwnServer:
    """One that this process starts, and so may crash and start again."""

    def __init__(self, kind, folder, settings):
        self._kind, self._folder = kind, folder
        # A MariaDB that starts deletes the temporary tables of any other that shares the folder for them.
        with patch.dict(os.environ, TMPDIR=str(folder)):
            start, self.account, self._stop, self.url = database_class(kind).start(folder, free_port())
            self._launch = partial(subprocess.Popen, [*start, *settings], cwd=folder, env=dict(os.environ))
        self.process = None

    def start(self):
        with open(self._folder / "log", "ab") as log:
            self.process = self._launch(stdout=log, stderr=log, **self.account)
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the {self._kind} server did not start:\n{(self._folder / 'log').read_text()}")
            time.sleep(0.05)

    def answers(self):
        with suppress(Exception):
            database_class(self._kind)(self.url).close()
            return True
        return False

    def stop(self):
        """With no chance to finish anything."""
        if self.process:
            self.process.send_signal(self._stop)
            self.process.wait()


@contextmanager
def own_server(kind, *more_settings):
    with tempfile.TemporaryDirectory(prefix="popetl-test-") as name:
        # An emulator starts a PostgreSQL of its own in there, which may run as another user.
        Path(name).chmod(0o711)
        own = OwnServer(kind, Path(name), more_settings)
        try:
            own.start()
            yield own
        finally:
            own.stop()


@contextmanager
def server(kind, *more_settings):
    """Gives the URL of an account that may do anything."""
    if url := given_url(kind):
        yield url
        return
    with own_server(kind, *more_settings) as own:
        yield own.url
