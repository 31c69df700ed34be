"""Work on several tables: at once, or parents first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from popetl.model.errors import RunFailed
from popetl.run.graph import Node
from popetl.run.scheduler import Action, Scheduler
from popetl.spec.steps import Step
from popetl.steps.context import RunContext

Item = TypeVar("Item")


def perform_all(actions: Iterable[tuple[str, Action]], context: RunContext) -> None:
    """As steps of these names, so that they fail and stop as steps do."""
    nodes = {Node(Step(name=name)): action for name, action in actions}
    if not (result := Scheduler(list(nodes), nodes, context).run()).ok:
        raise RunFailed(result)


def parents_first(parents: Mapping[Item, Iterable[Item]]) -> dict[Item, list[Item]]:
    """In that order, each with the parents that come before it. One link of each cycle is dropped."""
    graph = {child: [one for one in dict.fromkeys(own) if one != child] for child, own in parents.items()}
    while True:
        try:
            return {child: graph[child] for child in TopologicalSorter(graph).static_order()}
        except CycleError as error:
            parent, child = error.args[1][:2]
            graph[child].remove(parent)
