"""Every failure that popetl reports without a traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from popetl.model.results import RunResult


class PopetlError(Exception):
    """A failure whose message names the place and the cure."""


class ConfigError(PopetlError):
    """Bad usage or configuration; nothing ran. Holds every problem that was found."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunFailed(PopetlError):
    """At least one step failed. `result` tells what became of each."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join(f"{step.name}: {step.error}" for step in self.result.steps if step.status == "error")


class Stopped(KeyboardInterrupt):
    """Ctrl-C, once the running steps have been rolled back."""

    def __init__(self, result: RunResult) -> None:
        super().__init__()
        self.result = result


class StepError(PopetlError):
    """A step cannot finish."""

    # The server refused one of the rows that it was given, and might take the others.
    is_about_a_row = False

    def about_a_row(self, is_so: bool) -> StepError:
        self.is_about_a_row = is_so
        return self


class Locked(StepError):
    """Another run is writing the target."""


class ConnectionLost(StepError):
    """A connection broke or could not be made, so a new attempt may succeed."""


class Unreachable(ConnectionLost):
    """No connection could be made."""


class Denied(StepError):
    """The account lacks a privilege."""


class StatementFailed(StepError):
    """The server refused a script's statement, this many lines into it."""

    def __init__(self, message: str, lines_before: int = 0) -> None:
        super().__init__(message)
        self.lines_before = lines_before


class BadValue(StepError):
    """A row cannot be loaded until it or the mapping changes."""


class Miscut(StepError):
    """A slice proved to end inside a row, so the source must be read in one piece."""


class Interrupted(StepError):
    """The run was told to stop."""

    def __init__(self, message: str = "interrupted") -> None:
        super().__init__(message)


class Misfit(Exception):
    """One row of a batch cannot be converted or stored.

    Whoever holds the batch turns this into a StepError that names the table, the value and the row.
    `reason` continues the sentence "the value ...", as in "is longer than 4 characters".
    """

    def __init__(self, row: int, reason: str, column: str | None = None) -> None:
        super().__init__(row, reason, column)
        self.row = row
        self.reason = reason
        self.column = column


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """A Misfit that is raised within is this column's."""
    try:
        yield
    except Misfit as misfit:
        raise Misfit(misfit.row, misfit.reason, name) from None
