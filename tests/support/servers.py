"""Throwaway database servers on loopback."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.databases import KINDS

_PACKAGES = {"postgres": "postgresql", "mysql": "mariadb-server", "xlsx": "libreoffice-calc"}


def find_program(*names):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return next(filter(None, (shutil.which(name, path=os.pathsep.join(folders)) for name in names)), None)


def require(found, what):
    """What is missing skips a test at a desk, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)
    return found


def require_program(kind, *names):
    return require(find_program(*names), f"{names[0]} is not installed: sudo apt-get install {_PACKAGES[kind]}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _postgres(folder, port):
    initdb = Path(require_program("postgres", "initdb")).resolve()
    # PostgreSQL refuses to run as root.
    account = {"user": "nobody"} if os.geteuid() == 0 else {}
    if account:
        shutil.chown(folder, "nobody")
    create = [initdb, "-D", folder / "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    subprocess.run(create, check=True, capture_output=True, cwd=folder, **account)
    (folder / "data/pg_hba.conf").write_text("host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n")
    settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=200"]
    start = [initdb.with_name("postgres"), "-D", folder / "data", "-p", str(port), *(f"--{s}" for s in settings)]
    return start, account, signal.SIGQUIT, f"postgresql://postgres@127.0.0.1:{port}/postgres"


def _mariadb(folder, port):
    server, install = require_program("mysql", "mariadbd"), require_program("mysql", "mariadb-install-db")
    common = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
    create = [install, *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(create, check=True, capture_output=True)
    settings = [f"port={port}", "bind-address=127.0.0.1", f"socket={folder}/socket", "skip-name-resolve"]
    settings += ["character-set-server=utf8mb4", "innodb-flush-log-at-trx-commit=0", "debug-no-sync"]
    return [server, *common, *(f"--{s}" for s in settings)], {}, signal.SIGKILL, f"mysql://root@127.0.0.1:{port}/"


@contextmanager
def server(kind, *more_settings):
    """Gives the URL of an account that may do anything."""
    if url := os.environ.get(f"POPETL_TEST_{kind.upper()}_URL"):
        yield url
        return
    with tempfile.TemporaryDirectory(prefix="popetl-test-") as name, open(Path(name, "log"), "wb") as log:
        start, account, stop, url = {"postgres": _postgres, "mysql": _mariadb}[kind](Path(name), free_port())
        with subprocess.Popen([*start, *more_settings], stdout=log, stderr=log, cwd=name, **account) as process:
            try:
                _await(kind, url, process, Path(name, "log"))
                yield url
            finally:
                process.send_signal(stop)


def _await(kind, url, process, log):
    deadline = time.monotonic() + 60
    while True:
        try:
            return KINDS[kind](url).close()
        except Exception:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the {kind} server did not start:\n{log.read_text()}") from None
            time.sleep(0.1)
