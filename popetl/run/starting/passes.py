"""The order of a copy: describe, unlink, fill, link and verify, each as one run of the scheduler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from popetl.model.errors import BadValue, Stopped
from popetl.model.results import RunResult, StepResult
from popetl.model.schema import ForeignKey
from popetl.run.actions import action_for
from popetl.run.graph import Node
from popetl.run.scheduler import Scheduler
from popetl.run.starting.ordering import parents_first
from popetl.spec.steps import MappingFile
from popetl.steps.context import RunContext
from popetl.steps.copying.pairs import Pairs
from popetl.steps.copying.table import TableCopy

Work = Callable[[TableCopy, StepResult], None]


class Passes:
    def __init__(self, copies: Sequence[TableCopy], context: RunContext) -> None:
        self._context = context
        self._copies = {copy.pair: copy for copy in copies}
        self._results = {copy: StepResult(copy.step.name) for copy in copies}

    def run(self, *, verify: bool) -> list[StepResult]:
        try:
            self._run(verify=verify)
        except Stopped:
            for copy, result in self._results.items():
                for key in copy.dropped.values():
                    self._context.warn(result, f"{key} is missing until the next copy")
            raise Stopped(RunResult(list(self._results.values()))) from None
        return list(self._results.values())

    def _run(self, *, verify: bool) -> None:
        pairs = Pairs(self._copies)
        self._pass(self._results, lambda copy, _: copy.describe(pairs))
        # Only now are the steps final. An earlier form of one would count as a second writer of its table.
        steps = MappingFile("copy", tuple((copy.step,) for copy in self._results))
        self._context.project = replace(self._context.project, files=(steps,))
        order = parents_first({copy: self._parents(copy, copy.parents) for copy in self._results})
        # Keys are changed one table at a time, as each change also locks the parents.
        linked = [copy for copy in order if copy.parents]
        self._pass_singly([copy for copy in self._sound(reversed(linked)) if copy.structure], TableCopy.unlink)
        # Only the keys that the target still has ask for an order.
        waits = parents_first({copy: self._parents(copy, copy.links) for copy in self._results})
        self._pass(self._sound(waits), self._fill, waits)
        self._pass_singly([copy for copy in linked if copy.structure and (copy.is_loaded or copy.dropped)], self._link)
        if verify:
            self._pass([copy for copy in order if copy.is_loaded], partial(self._perform, "verify"))

    def _parents(self, copy: TableCopy, keys: Iterable[ForeignKey]) -> list[TableCopy]:
        return [self._copies[parent] for key in keys if (parent := copy.parents[key])]

    def _sound(self, copies: Iterable[TableCopy]) -> list[TableCopy]:
        return [copy for copy in copies if not self._results[copy].error]

    def _fill(self, copy: TableCopy, result: StepResult) -> None:
        try:
            # A load that makes its own table can build the primary key last.
            self._perform("run" if copy.structure else "load", copy, result)
        except BadValue as error:
            cure = "To change or reject such rows, give the table a step: popetl init, then popetl discover"
            raise BadValue(f"{str(error).rstrip('.')}. {cure}") from None
        copy.is_loaded, self._results[copy].status = True, "success"
        copy.add_indexes(result)

    def _link(self, copy: TableCopy, result: StepResult) -> None:
        copy.link(lambda parent: self._copies[parent].is_loaded, result)

    def _perform(self, command: str, copy: TableCopy, result: StepResult) -> None:
        action = action_for(command, copy.step, self._context)
        assert action is not None
        action(result)

    def _pass_singly(self, copies: Sequence[TableCopy], work: Work) -> None:
        self._pass(copies, work, {second: [first] for first, second in pairwise(copies)})

    def _pass(
        self, copies: Iterable[TableCopy], work: Work, waits: Mapping[TableCopy, Sequence[TableCopy]] | None = None
    ) -> None:
        nodes = {copy: Node(copy.step) for copy in copies}
        for copy, node in nodes.items():
            node.follows += (nodes[first] for first in (waits or {}).get(copy, ()) if first in nodes)
        actions = {node: partial(work, copy) for copy, node in nodes.items()}
        parts: list[StepResult] = []
        try:
            parts = Scheduler(list(actions), actions, self._context).run().steps
        except Stopped as stop:
            parts = stop.result.steps
            raise
        finally:
            for copy, part in zip(nodes, parts, strict=False):
                _add(self._results[copy], part)


def _add(total: StepResult, part: StepResult) -> None:
    total.seconds = round(total.seconds + part.seconds, 3)
    if part.error:
        total.status, total.error = "error", "; ".join(filter(None, (total.error, part.error)))
    for name, value in vars(part).items():
        if isinstance(value, list):
            getattr(total, name).extend(item for item in value if name != "warnings" or item not in total.warnings)
        elif not getattr(total, name):
            setattr(total, name, value)
