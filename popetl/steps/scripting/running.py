"""Runs a Python script in a process of its own, and does its reading and writing in this one.

A thread could have no working directory, module path or output of its own, and could not be stopped. And only the
process that has a DuckDB file open can use it.
"""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from popetl.model.errors import Locked, PopetlError, RunFailed, StepError
from popetl.spec.steps import PythonStep
from popetl.steps.context import RunContext
from popetl.steps.scripting.child import FAILED

if TYPE_CHECKING:
    from popetl.steps.scripting.desk import Desk

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from popetl.steps.scripting.child import main; main()"
)
_LINES_SHOWN, _LINE_BYTES = 10, 1 << 20
# A stop is repeated twice a second. So many leave the script time for its `finally`.
_STOPS_WAITED = 4
# A program that the script has detached may hold its output open for good.
_SECONDS_FOR_OUTPUT = 5


def check_python(step: PythonStep) -> None:
    name, path = step.script.name, step.script.path
    assert path is not None
    try:
        with warnings.catch_warnings(action="ignore"):  # the script's own process shows them
            compile(text := path.read_bytes(), name, "exec", dont_inherit=True)
    except OSError as error:
        raise StepError(f"cannot read {name}: {error.strerror}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = "is not UTF-8 text; save it as UTF-8" if b"\0" in text else getattr(error, "msg", "is too complex")
        raise StepError(f"{name}:{getattr(error, 'lineno', None) or 1}: {problem}") from None


def run_python(step: PythonStep, context: RunContext, open_desk: Callable[[], Desk]) -> None:
    # The script may open a database file itself.
    context.close_idle_sessions()
    # One that reads an unset variable matters only where it is used.
    params = {name: value for name, value in context.params_for(step.script).items() if not _is_unset(value)}
    child, desk, failure = _Child(context), cache(open_desk), None
    try:
        with context.interruptible(child.stop):
            child.send((str(step.script.path), params))
            for request, arguments in child.requests():
                if request == FAILED:
                    failure = _failure(*arguments)
                child.send(None if request == FAILED else _answer(desk, request, arguments))
            status = child.wait()
    finally:
        child.end()
    context.require_running()
    if failure or status:
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise failure or StepError("\n".join([f"{step.script.name} {ending}", *child.last_lines]))


def _is_unset(value: Any) -> bool:
    return any(isinstance(item, LookupError) for item in (value if isinstance(value, list | tuple) else [value]))


def _answer(desk: Callable[[], Desk], request: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return desk().answer(request, *arguments)
    except PopetlError as error:
        return error


def _failure(traceback: str, error: PopetlError | None) -> StepError:
    is_locked = isinstance(error, Locked) or (isinstance(error, RunFailed) and error.result.steps[0].locked)
    return (Locked if is_locked else StepError)(traceback)


class _Child:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START, json.dumps([os.path.abspath(path) for path in sys.path])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=context.settings.folder,
            env={**os.environ, "PYTHONIOENCODING": "utf-8:backslashreplace"},
            start_new_session=True,
        )
        self._stops = 0
        self.last_lines: deque[str] = deque(maxlen=_LINES_SHOWN)
        self._relaying, self._waiting = (threading.Thread(target=job, daemon=True) for job in (self._relay, self._reap))
        self._relaying.start()
        self._waiting.start()

    def _relay(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as output:
            while line := output.readline(_LINE_BYTES):
                self.last_lines.append(line.decode(errors="backslashreplace").rstrip("\r\n"))
                self._context.say(self.last_lines[-1])

    def _reap(self) -> None:
        """What the script leaves running would keep its pipes open."""
        self._process.wait()
        self._signal(kill=True)

    def _signal(self, *, kill: bool) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL if kill else signal.SIGINT)

    def send(self, answer: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # its status tells why it has gone
            pickle.dump(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def requests(self) -> Iterator[tuple[str, tuple[Any, ...]]]:
        assert self._process.stdout is not None
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(self._process.stdout)

    def wait(self) -> int:
        self._waiting.join()
        return self._process.returncode

    def stop(self) -> None:
        self._stops += 1
        if self._stops == 1 or self._stops > _STOPS_WAITED:
            self._signal(kill=self._stops > 1)

    def end(self) -> None:
        self._process.kill()
        self.wait()
        self._relaying.join(_SECONDS_FOR_OUTPUT)
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
