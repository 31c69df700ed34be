"""What a run reports."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["success", "error", "skipped"]


@dataclass
class StepResult:
    name: str
    status: Status = "skipped"
    rows_read: int = 0
    rows_written: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_rejected: int = 0
    # From `verify`.
    rows_missing: int = 0
    rows_extra: int = 0
    rows_changed: int = 0
    seconds: float = 0.0
    error: str | None = None
    # The step failed because another run holds its target.
    locked: bool = False
    position: str | None = None
    warnings: list[str] = field(default_factory=list)
    # What `map` or `exec` sent, or under dry_run would send.
    sql: list[str] = field(default_factory=list)
    # From `map`: one entry a table, with its action and each column's types.
    tables: list[dict[str, Any]] = field(default_factory=list)
    # Each check's name, column, status and message.
    checks: list[dict[str, Any]] = field(default_factory=list)
    # From `verify`: the first rows that differ.
    differences: list[dict[str, Any]] = field(default_factory=list)
    # From `rejects`: the rows that are set aside.
    rejects: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class StepStatus(StepResult):
    """A step's last result. One that has never run is "skipped", and has no `finished`."""

    command: str | None = None
    finished: str | None = None
    # Of a step in a pipeline.
    pipeline: str | None = None
    schedule: str | None = None
    next_due: str | None = None


@dataclass
class RunResult:
    steps: list[StepResult]

    @property
    def ok(self) -> bool:
        return all(step.status == "success" for step in self.steps)

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "steps": [asdict(step) for step in self.steps]}
