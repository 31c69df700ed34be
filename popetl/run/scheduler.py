"""Runs the nodes of a graph, each as soon as it may."""

from __future__ import annotations

import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from queue import Empty, SimpleQueue

from popetl.connectors import system_of
from popetl.connectors.filelock import explaining_a_full_disk
from popetl.model.errors import Interrupted, Locked, PopetlError, Stopped
from popetl.model.results import RunResult, StepResult
from popetl.run.graph import Node
from popetl.spec.steps import MappingStep, PythonStep, ScriptStep, Step
from popetl.steps.context import RunContext

log = logging.getLogger("popetl")
Action = Callable[[StepResult], None]
# A script only waits for its server, so it needs no core here.
_SCRIPTS_AT_ONCE = 8
# Only the main thread runs a signal's handler, and a signal that another thread was given does not wake it.
_SECONDS_ASLEEP = 0.05


class Scheduler:
    """A node with no action passes by, and hands on the failure of what it needs."""

    def __init__(self, nodes: Sequence[Node], actions: Mapping[Node, Action], context: RunContext) -> None:
        self._waiting = list(nodes)
        self._actions = actions
        self._context = context
        self._results = {node: StepResult(node.step.name) for node in nodes if node in actions}
        # For each node that has ended: the name of the step whose failure it shares, or None.
        self._ended: dict[Node, str | None] = {}
        self._running: dict[Future[None], Node] = {}
        self._done: SimpleQueue[Future[None]] = SimpleQueue()
        # A dry run prints in order.
        self._mappings = 1 if context.dry_run else context.settings.processes
        self._scripts = 1 if self._mappings == 1 else max(self._mappings, _SCRIPTS_AT_ONCE)

    def run(self) -> RunResult:
        result = RunResult(list(self._results.values()))
        try:
            with ThreadPoolExecutor(len(self._actions) or 1, "popetl-step") as threads:
                self._run_all(threads)
        except KeyboardInterrupt:
            raise Stopped(result) from None
        return result

    def _run_all(self, threads: ThreadPoolExecutor) -> None:
        try:
            while self._waiting or self._running:
                if not self._start_ready(threads):
                    self._collect()
        except BaseException:
            # A cancel that comes between two statements finds nothing to end, so it is repeated.
            self._context.stop()
            while wait(self._running, timeout=0.5).not_done:
                self._context.stop()
            raise

    def _start_ready(self, threads: ThreadPoolExecutor) -> bool:
        stage = min(node.stage for node in (*self._waiting, *self._running.values()))
        before = len(self._waiting)
        for node in list(self._waiting):
            if node.stage > stage or not all(other in self._ended for other in node.before):
                continue
            failed = next(filter(None, (self._ended[other] for other in node.needs)), None)
            if failed or node not in self._actions:
                self._ended[node] = failed
                if result := self._results.get(node):
                    result.error = f"it waits for {failed}, which failed"
                    self._context.results[node.step] = result
                    self._finish(node, result)
            elif self._has_room(node.step):
                self._running[future := threads.submit(self._perform, node)] = node
                future.add_done_callback(self._done.put)
            else:
                continue
            self._waiting.remove(node)
        return len(self._waiting) < before

    def _has_room(self, step: Step) -> bool:
        running = [node.step for node in self._running.values()]
        alike = sum(type(other) is type(step) for other in running)
        if alike >= (self._scripts if isinstance(step, ScriptStep) else self._mappings):
            return False
        read, written = self._exclusive_databases(step)
        # Python scripts take turns call by call.
        rivals = (other for other in running if not (isinstance(step, PythonStep) and isinstance(other, PythonStep)))
        theirs = map(self._exclusive_databases, rivals)
        return not any(writes & (read | written) or reads & written for reads, writes in theirs)

    def _exclusive_databases(self, step: Step) -> tuple[set[tuple[object, ...]], set[tuple[object, ...]]]:
        """Those that it reads and writes, of the kind where a writer shuts all others out. Python may use any."""
        read, written = [], self._context.project.connections if isinstance(step, PythonStep) else step.connections
        if isinstance(step, MappingStep):
            read, written = step.connections, [step.target.connection]
        reads, writes = (
            {c.address for c in connections if c.type and system_of(c.type).is_exclusive}
            for connections in (read, written)
        )
        return reads, writes

    def _collect(self) -> None:
        while True:
            with suppress(Empty):
                future = self._done.get(timeout=_SECONDS_ASLEEP)
                break
        node = self._running.pop(future)
        future.result()
        self._ended[node] = None if self._results[node].status == "success" else node.step.name

    def _perform(self, node: Node) -> None:
        context, result, started = self._context, self._results[node], time.monotonic()
        context.results[node.step] = result
        for listener in context.listeners:
            listener.started(node.step, result)
        try:
            with explaining_a_full_disk():
                self._actions[node](result)
            result.status = "success"
        except Exception as error:
            cause = Interrupted() if context.stopped.is_set() else error
            message = str(cause) if isinstance(cause, PopetlError) else f"{type(cause).__name__}: {cause}"
            result.status, result.error = (
                "error",
                context.redacted(message).encode(errors="backslashreplace").decode(),
            )
            result.locked = isinstance(cause, Locked)
            if not isinstance(cause, PopetlError):
                log.debug("%s", context.redacted("".join(traceback.format_exception(error))))
        result.seconds = round(time.monotonic() - started, 3)
        self._finish(node, result)

    def _finish(self, node: Node, result: StepResult) -> None:
        for listener in self._context.listeners:
            listener.finished(node.step, result)
