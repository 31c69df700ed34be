"""The inside of a run under test. Before each thing that it does to the world, it asks the suite and waits.

popetl has no hook for this: the moments are its debug log, Python's audit events and a registered function.
"""

import logging
import os
import socket
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name

_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "sqlite3.connect"}


def ask(action):
    with socket.socket(socket.AF_UNIX) as suite, suppress(OSError):
        suite.connect(os.environ["CRASH_SOCKET"])
        suite.sendall(f"{os.getpid()} {action:.300}".encode())
        suite.recv(1)


def _audit(event, arguments):
    if event in _EVENTS:
        paths = [str(argument) for argument in arguments[: 2 if event == "os.rename" else 1]]
        if any(f"{os.environ['CRASH_FOLDER']}/{folder}/" in paths[0] for folder in ("out", "tmp")):
            ask(" ".join([event, *map(os.path.basename, paths)]))
    elif event in ("fcntl.flock", "subprocess.Popen"):
        ask(event)


def _logged(record):
    if record.levelno == logging.DEBUG:
        ask(record.getMessage())
    elif record.getMessage().endswith(("step done", "steps done")):
        ask("report")
    return True


@cache
def _listen():
    sys.addaudithook(_audit)
    logging.getLogger("popetl").setLevel(logging.DEBUG)
    logging.getLogger("popetl").addFilter(_logged)


def batch(values):
    """A mapping's function. It is also how a worker comes to ask."""
    _listen()
    ask("batch")
    return values


def run(arguments, environment, output, sabotage):
    """The command line, in a process forked from one that has imported it."""
    from popetl import cli, register_function

    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    output.close()
    os.environ.update(environment)
    # Left to choose, Python tries the folder with a file of four bytes, which no run could know for its own.
    tempfile.tempdir = os.environ.get("TMPDIR")
    sys.argv = ["popetl", *arguments]
    register_function("batch", batch, returns="text", batch=True)
    if sabotage:
        resolve_name(f"tests.crash.sabotage:{sabotage}")()
    _listen()
    try:
        cli.main()
    finally:
        ask("exit")
