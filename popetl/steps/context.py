"""What every step of one run shares."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from popetl.connectors import connector_for
from popetl.model.endpoints import Connection, Endpoint, redact
from popetl.model.errors import Interrupted
from popetl.model.results import StepResult
from popetl.model.schema import Schema
from popetl.spec.steps import MappingStep, ProjectSpec, ScriptItem, Settings, Step

if TYPE_CHECKING:
    from popetl.connectors.base import Connector

log = logging.getLogger("popetl")
_LOCK_PAUSE = 0.25
Part = TypeVar("Part")
Item = TypeVar("Item")


class Listener:
    """Hears how a run is going. Called from the steps' threads."""

    def started(self, step: Step, result: StepResult) -> None: ...

    def progressed(self, result: StepResult, expected_rows: int | None) -> None: ...

    def noted(self, result: StepResult, kind: str, note: Mapping[str, Any]) -> None:
        """A fact that outlasts the run; see `steps.noting`."""

    def finished(self, step: Step, result: StepResult) -> None: ...


class Crew(ABC):
    """Worker processes that one step has to itself."""

    @abstractmethod
    def stream(
        self, work: Callable[[Sequence[Part]], Iterator[Item | None]], parts: Sequence[Part]
    ) -> Generator[Item, None, None]:
        """What `work` yields, in the order of the parts. It must yield None at the end of each."""

    @abstractmethod
    def kill(self) -> None: ...


class Workers(ABC):
    @abstractmethod
    def lease(self, wanted: int) -> AbstractContextManager[Crew | None]:
        """Those that are free, up to `wanted`. It never waits for more."""

    @abstractmethod
    def close(self) -> None: ...


class Cluster(Workers):
    """Workers on other machines. They may run a part twice, and send back no rows."""

    @abstractmethod
    def reaches(self, connection: Connection) -> bool: ...


@dataclass
class RunContext:
    project: ProjectSpec
    workers: Workers
    cluster: Cluster | None = None
    # From --param; they beat the project's.
    given_params: Mapping[str, Any] = field(default_factory=dict)
    dry_run: bool = False
    append: bool = False
    full_refresh: bool = False
    resume: bool = False
    # Seconds to wait for another run's lock.
    wait: float = 0
    # Only the pipelines whose time has come run.
    due: bool = False
    # What a step's load stores with its rows, so that a later run can tell that it has committed.
    receipts: dict[Step, str] = field(default_factory=dict)
    # Under `exec`, whose `project` has only its scripts: the project with its mapping files.
    read_mappings: Callable[[], ProjectSpec] | None = None
    # Of the steps that have started or been skipped.
    results: dict[Step, StepResult] = field(default_factory=dict)
    listeners: list[Listener] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: datetime = field(default_factory=lambda: datetime.now().astimezone())
    stopped: threading.Event = field(default_factory=threading.Event)
    # Targets that `map` has designed but not made, by identity, for the steps that read them.
    unmade: dict[object, Schema] = field(default_factory=dict)
    # Tables that this run has made without their foreign keys, by identity. See `Table.links_late`.
    unlinked: set[object] = field(default_factory=set)
    # What is undone when the run ends.
    cleanups: ExitStack = field(default_factory=ExitStack)
    _interrupts: list[Callable[[], None]] = field(default_factory=list)
    _idle: list[Connector] = field(default_factory=list)
    _turns: dict[object, threading.Lock] = field(default_factory=dict)
    _guard: threading.Lock = field(default_factory=threading.Lock)

    @property
    def settings(self) -> Settings:
        return self.project.settings

    @property
    def params(self) -> dict[str, Any]:
        return {**self.settings.params, **self.given_params}

    def params_for(self, script: ScriptItem) -> dict[str, Any]:
        return {**self.settings.params, **script.params, **self.given_params}

    def turn_at(self, place: object) -> threading.Lock:
        return self._turns.setdefault(place, threading.Lock())

    def others_writing(self, endpoint: Endpoint, step: MappingStep) -> list[MappingStep]:
        return [other for other in self.project.writers.get(endpoint.identity, ()) if other is not step]

    def redacted(self, text: str) -> str:
        return redact(text, self.project.connections)

    def say(self, text: str) -> None:
        log.info("%s", self.redacted(text))

    def warn(self, result: StepResult, warning: str) -> None:
        if (warning := self.redacted(warning)) not in result.warnings:
            result.warnings.append(warning)
            log.warning("%s: %s", result.name, warning)

    def stop(self) -> None:
        self.stopped.set()
        for interrupt in list(self._interrupts):
            with suppress(Exception):  # it may have finished meanwhile
                interrupt()

    def waits_for_lock(self, patience: float) -> bool:
        """Pauses before another try, unless the monotonic clock has reached `patience`."""
        if time.monotonic() >= patience:
            return False
        self.stopped.wait(_LOCK_PAUSE)
        return True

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
            with self.interruptible(connector.interrupt_work):
                yield connector
        except BaseException:
            connector.close()
            raise
        with self._guard:
            self._idle.append(connector)

    def close_idle_sessions(self) -> None:
        with self._guard:
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        """Each part is closed, though a stop or a failure cuts short the one before it."""
        with ExitStack() as parts:
            parts.callback(self.close_idle_sessions)
            parts.callback(self.cleanups.close)
            for workers in filter(None, (self.cluster, self.workers)):
                parts.callback(workers.close)
