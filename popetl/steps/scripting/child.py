"""A script's own process. It holds no connection: it asks its parent for rows, and ends with it."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING, Any

from popetl.model.errors import ConfigError, PopetlError
from popetl.steps.scripting.names import ScriptNames
from popetl.usercode.tracebacks import user_traceback

if TYPE_CHECKING:
    from popetl.steps.scripting.facts import CurrentModel

FAILED = "failed"


class _Parent(ScriptNames):
    def __init__(self) -> None:
        # Whatever the script and its programs print goes to the third pipe, and they read nothing.
        self._answers, self._requests = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._process = os.getpid()
        self._asked: SimpleQueue[tuple[bytes, SimpleQueue[bytes]]] = SimpleQueue()
        self.heard: SimpleQueue[bytes] = SimpleQueue()
        for job in (self._listen, self._speak):
            threading.Thread(target=job, daemon=True).start()

    def _speak(self) -> None:
        """No signal reaches this thread, so a call that is given up leaves its answer to no other."""
        while True:
            request, reply = self._asked.get()
            self._requests.write(request)
            self._requests.flush()
            reply.put(self.heard.get())
            del request, reply  # they may hold a table

    def _listen(self) -> None:
        try:
            while True:
                self.heard.put(pickle.load(self._answers))
        finally:
            if sys.platform != "win32":
                os.killpg(self._process, signal.SIGKILL)
            os._exit(1)

    def _ask(self, request: str, *arguments: Any) -> Any:
        if os.getpid() != self._process:
            raise ConfigError("only the script's own process can read and write; hand the rows to its workers")
        # The parent does not know the script's own classes, such as an enum of names.
        arguments = tuple(str.__str__(given) if isinstance(given, str) else given for given in arguments)
        reply: SimpleQueue[bytes] = SimpleQueue()
        self._asked.put((pickle.dumps((request, arguments), pickle.HIGHEST_PROTOCOL), reply))
        answer = pickle.loads(reply.get())
        if isinstance(answer, PopetlError):
            raise answer
        return answer


@dataclass
class Context:
    params: dict[str, Any]
    _parent: _Parent = field(repr=False)

    @cached_property
    def current_model(self) -> CurrentModel | None:
        model: CurrentModel | None = self._parent._ask("current_model")
        return model


def main() -> None:
    parent = _Parent()
    path, params = pickle.loads(parent.heard.get())
    sys.argv[:] = [path]
    # A script named email.py must not hide Python's own.
    sys.path[:] = dict.fromkeys((os.path.dirname(os.__file__), os.path.dirname(path), os.getcwd(), *sys.path))
    script = sys.modules["__main__"] = ModuleType("__main__")
    names = {name: getattr(parent, name) for name in vars(ScriptNames) if not name.startswith("_")}
    vars(script).update(names, context=Context(params, parent), __file__=path)
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(script))
    except SystemExit:
        raise
    except BaseException as error:
        parent._ask(FAILED, user_traceback(error), error if type(error).__module__ == PopetlError.__module__ else None)
        sys.exit(1)
