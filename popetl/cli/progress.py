"""A bar for each running step."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from popetl.model.results import StepResult
from popetl.spec.steps import Step
from popetl.steps.context import Listener


class _Bars(Listener):
    def __init__(self, display: progress.Progress) -> None:
        self._display = display
        self._tasks: dict[int, progress.TaskID] = {}

    def started(self, step: Step, result: StepResult) -> None:
        self._tasks[id(result)] = self._display.add_task(result.name, total=None)

    def progressed(self, result: StepResult, expected_rows: int | None) -> None:
        total = max(expected_rows, result.rows_read) if expected_rows else None
        self._display.update(self._tasks[id(result)], completed=result.rows_read, total=total)

    def finished(self, step: Step, result: StepResult) -> None:
        if id(result) in self._tasks:
            self._display.remove_task(self._tasks.pop(id(result)))


@contextmanager
def progress_bars() -> Iterator[Listener]:
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as display:
        yield _Bars(display)
