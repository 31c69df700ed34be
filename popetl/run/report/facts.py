"""What the project's graph and its ledger say of each step and each run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from popetl.model.results import StepStatus
from popetl.run.graph import Node
from popetl.run.ledger import INSPECTIONS, UNFINISHED, Record, read_notes, read_records, step_keys
from popetl.spec.staged import RowsExtract, StreamingStep
from popetl.spec.steps import BlockedStep, MappingStep, Step

State = Literal["failed", "unfinished", "skipped", "done", "idle"]
# The worst first.
STATES: tuple[State, ...] = ("failed", "unfinished", "skipped", "done", "idle")
TROUBLE = STATES[:3]


def state_of(*results: StepStatus) -> State:
    states: dict[str, State] = {"error": "failed", "skipped": "skipped", "success": "done"}
    found: list[State] = ["unfinished" if r.error == UNFINISHED else states[r.status] for r in results]
    return min(found, key=STATES.index, default=STATES[-1])


def ended(result: StepStatus) -> datetime:
    return datetime.fromisoformat(result.finished or "")


def began(record: Record) -> datetime:
    return record.started or ended(record.result) - timedelta(seconds=record.result.seconds)


@dataclass(eq=False)
class Story:
    """One step. With no `step`, only the ledger knows it, as it does the scripts of `popetl exec`."""

    name: str
    step: Step | None = None
    stage: int = 0
    # Without those that it waits for only through another.
    waits_for: list[Story] = field(default_factory=list)
    results: list[StepStatus] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    anchor: str = ""

    @cached_property
    def loads(self) -> list[StepStatus]:
        """For a step that only defines a table, `map` is all there is."""
        only_defines = isinstance(self.step, MappingStep) and self.step.source is None
        return [result for result in self.results if only_defines or result.command not in INSPECTIONS]

    @cached_property
    def standing(self) -> list[StepStatus]:
        """Its last load, and the last `map` and `verify` since."""
        last = self.loads[-1] if self.loads else None
        since = max((at for at, result in enumerate(self.results) if result is last), default=0)
        return list({result.command: result for result in self.results[since:]}.values())

    @cached_property
    def state(self) -> State:
        state = state_of(*self.standing)
        return state if self.loads or state in TROUBLE else "idle"

    @property
    def last_success(self) -> StepStatus | None:
        return next((result for result in reversed(self.loads) if result.status == "success"), None)

    @property
    def rejected(self) -> int:
        """The rows that are set aside. The first release counted only each load's own."""
        last = self.last_success
        return int(self.notes["rejects"]["count"] if "rejects" in self.notes else last.rows_rejected if last else 0)


@dataclass
class Run:
    entries: list[tuple[Story, Record]] = field(default_factory=list)

    @property
    def results(self) -> list[StepStatus]:
        return [record.result for _, record in self.entries]

    @property
    def command(self) -> str:
        return self.entries[0][1].result.command or ""

    @property
    def state(self) -> State:
        return state_of(*self.results)

    @property
    def rows_written(self) -> int:
        """Staged rows count where they are loaded."""
        return sum(
            r.result.rows_written for s, r in self.entries if not isinstance(s.step, RowsExtract | StreamingStep)
        )

    @cached_property
    def performed(self) -> list[Record]:
        return [record for _, record in self.entries if record.result.status != "skipped"]

    @cached_property
    def started(self) -> datetime:
        return min(map(began, self.performed or [self.entries[0][1]]))

    def offset(self, record: Record) -> float:
        return (began(record) - self.started).total_seconds()

    @cached_property
    def seconds(self) -> float:
        return max((self.offset(record) + record.result.seconds for record in self.performed), default=0)


@dataclass
class Facts:
    stories: list[Story]
    # In the order in which they ended.
    runs: list[Run]


def gather(folder: Path, nodes: Sequence[Node], chosen: Collection[Step], *, is_whole: bool) -> Facts:
    """Unless `is_whole`, it passes by all steps but the chosen."""
    keys = step_keys(node.step for node in nodes)
    shown = {node: Story(node.step.name, node.step, node.stage) for node in nodes if node.step in chosen}
    # An exec step whose connection cannot be used here has no name, and its scripts are known from the ledger.
    shown = {node: story for node, story in shown.items() if story.name or not isinstance(node.step, BlockedStep)}
    _link(nodes, shown)
    stories = {keys[node.step]: story for node, story in shown.items()}
    runs: dict[str, Run] = {}
    for record in read_records(folder):
        if is_whole and record.step not in stories:
            stories[record.step] = Story(record.result.name)
        if story := stories.get(record.step):
            story.results.append(record.result)
            runs[record.run] = runs.pop(record.run, Run())
            runs[record.run].entries.append((story, record))
    for (key, kind), note in read_notes(folder).items():
        if key in stories:
            stories[key].notes[kind] = note
    # A step that has left the project counts only while the last run holds it.
    last = {story for run in list(runs.values())[-1:] for story, _ in run.entries}
    current = [s for s in stories.values() if s.step or s in last or s.results[-1].command == "exec"]
    for number, story in enumerate(current, 1):
        story.anchor = f"step-{number}"
    return Facts(current, list(runs.values()))


def _link(nodes: Sequence[Node], shown: Mapping[Node, Story]) -> None:
    """A node that is not shown hands on what it waits for."""
    nearest: dict[Node, list[Node]] = {}
    behind: dict[Node, set[Node]] = {}
    for node in TopologicalSorter({node: node.before for node in nodes}).static_order():
        direct = dict.fromkeys(n for other in node.before for n in ([other] if other in shown else nearest[other]))
        further = set[Node]().union(*(behind[other] for other in direct))
        nearest[node], behind[node] = [other for other in direct if other not in further], further | direct.keys()
        if node in shown:
            shown[node].waits_for = [shown[other] for other in nearest[node]]
