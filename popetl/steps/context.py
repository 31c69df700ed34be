"""What every step of one run shares."""

from __future__ import annotations

import logging
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from popetl.connectors import connector_for
from popetl.connectors.base import Connector
from popetl.model.endpoints import Connection
from popetl.model.errors import Interrupted
from popetl.model.results import StepResult
from popetl.spec.steps import Settings

log = logging.getLogger("popetl")


class Listener:
    """Hears how a run is going. Called from the steps' threads."""

    def started(self, step: StepResult) -> None: ...

    def progressed(self, step: StepResult, rows: int, expected: int | None) -> None: ...

    def finished(self, step: StepResult) -> None: ...


@dataclass
class RunContext:
    settings: Settings
    # Worker processes. They start when the first slice is submitted.
    workers: Executor
    # From --param; they beat the project's.
    params: Mapping[str, Any] = field(default_factory=dict)
    dry_run: bool = False
    append: bool = False
    full_refresh: bool = False
    # Seconds to wait for another run's lock.
    wait: float = 0
    listener: Listener = field(default_factory=Listener)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: datetime = field(default_factory=lambda: datetime.now().astimezone().replace(microsecond=0))
    stopped: threading.Event = field(default_factory=threading.Event)
    _interrupts: list[Callable[[], None]] = field(default_factory=list)
    _idle: list[Connector] = field(default_factory=list)
    _guard: threading.Lock = field(default_factory=threading.Lock)

    def say(self, text: str) -> None:
        log.info("%s", text)

    def warn(self, result: StepResult, warning: str) -> None:
        if warning not in result.warnings:
            result.warnings.append(warning)
            log.warning("%s: %s", result.name, warning)

    def stop(self) -> None:
        self.stopped.set()
        for interrupt in list(self._interrupts):
            with suppress(Exception):  # it may have finished meanwhile
                interrupt()

    def require_running(self) -> None:
        if self.stopped.is_set():
            raise Interrupted

    @contextmanager
    def interruptible(self, interrupt: Callable[[], None]) -> Iterator[None]:
        self._interrupts.append(interrupt)
        try:
            self.require_running()
            yield
        finally:
            self._interrupts.remove(interrupt)

    @contextmanager
    def connected(self, connection: Connection) -> Iterator[Connector]:
        """A session for the caller alone. One that saw no failure serves later steps too."""
        with self._guard:
            connector = next((idle for idle in self._idle if idle.connection == connection), None)
            if connector is not None:
                self._idle.remove(connector)
        connector = connector or connector_for(connection)
        try:
            with self.interruptible(connector.interrupt):
                yield connector
        except BaseException:
            connector.close()
            raise
        with self._guard:
            self._idle.append(connector)

    def close(self) -> None:
        self.workers.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().close()
