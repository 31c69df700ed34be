"""Files, nested lists, `depends_on`, tables that feed others, priorities and hooks, as one graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import groupby, pairwise
from typing import Any

from popetl.model.endpoints import Endpoint
from popetl.spec.checking import Problems
from popetl.spec.keys import parent_of
from popetl.spec.naming import find_step
from popetl.spec.steps import ExecStep, MappingFile, MappingStep, ProjectSpec, PythonStep, ScriptItem, ScriptStep, Step
from popetl.steps.endpoints import endpoints_read
from popetl.steps.execsp.priorities import arrange


@dataclass(eq=False)
class Node:
    step: Step
    # It is skipped if one of these does not succeed.
    needs: list[Node] = field(default_factory=list)
    # These only come first.
    follows: list[Node] = field(default_factory=list)
    # It starts once every node of a lower stage has ended. That is the order of the files.
    stage: int = 0
    file: MappingFile | None = field(default=None, repr=False)

    @property
    def before(self) -> list[Node]:
        return self.needs + self.follows

    def comes_after(self, other: Node) -> bool:
        seen, ahead = set(), [self]
        while ahead:
            if (node := ahead.pop()) not in seen:
                seen.add(node)
                ahead += node.before
        return other in seen


def build_graph(project: ProjectSpec, problems: Problems, *, files_apart: bool = False) -> list[Node]:
    """In the order written. With `files_apart`, a barrier holds only within its file."""
    nodes: dict[Step, Node] = {}
    for stage, file in enumerate(project.files):
        for chain in file.chains:
            nodes |= {step: Node(step, stage=stage, file=file) for step in chain}
            for first, second in pairwise(chain):
                nodes[second].needs.append(nodes[first])
    _add_dependencies(nodes, problems)
    _add_parents(project, nodes, problems)
    for _, together in groupby(nodes.values(), key=lambda node: node.stage * files_apart):
        _add_barriers(list(together))
    _add_data_flow(project, nodes)
    for node in TopologicalSorter({node: node.before for node in nodes.values()}).static_order():
        node.stage = max(other.stage for other in (node, *node.before))
    return [part for node in nodes.values() for part in (*_scripts(node, problems), *_with_hooks(node))]


def _link(node: Node, first: Node, links: list[Node]) -> None:
    """An order that popetl infers gives way to one that it has already."""
    if first not in links and not first.comes_after(node):
        links.append(first)


def _add_dependencies(nodes: dict[Step, Node], problems: Problems) -> None:
    for step, node in nodes.items():
        # A pipeline's names are its own.
        beside = [other for other in nodes if other.pipeline == step.pipeline] if step.named or step.depends_on else []
        namesakes = [other for other in beside if step.named and other.named and other.name == step.name]
        if namesakes and namesakes[0] is not step:
            problems.add(step.place, f"the name {step.name!r} is taken by the step at {namesakes[0].place}")
        for name in step.depends_on:
            with problems.at(step.place):
                is_near = any(other.name.casefold() == name.casefold() for other in beside if other is not step)
                others = [other for other in (beside if is_near else nodes) if other is not step]
                _wait(node, nodes[find_step(name, others, otherwise='"depends_on" names no step:')])


def _add_parents(project: ProjectSpec, nodes: dict[Step, Node], problems: Problems) -> None:
    for step, node in nodes.items():
        for entry in step.entries if isinstance(step, MappingStep) else ():
            if entry.ref:
                with problems.at(entry.place):
                    _wait(node, nodes[parent_of(entry.ref, project)])


def _wait(node: Node, first: Node) -> None:
    if first.comes_after(node):
        raise ValueError(
            f"{node.step.name!r} and {first.step.name!r} would wait for each other; remove one of the waits"
        )
    node.needs.append(first)


def _divides(node: Node) -> bool:
    return node.step.is_barrier and not node.step.depends_on


def _add_barriers(nodes: Sequence[Node]) -> None:
    for at, node in enumerate(nodes):
        if _divides(node):
            for earlier in reversed(nodes[:at]):
                _link(node, earlier, node.needs)
                if _divides(earlier):
                    break
            for later in nodes[at + 1 :]:
                _link(later, node, later.needs)
                if _divides(later):
                    break


def _add_data_flow(project: ProjectSpec, nodes: dict[Step, Node]) -> None:
    order = {step: at for at, step in enumerate(nodes)}
    flows = [
        (reader, writer)
        for reader in nodes
        if isinstance(reader, MappingStep) and reader.source
        for writer in _writers_of(reader.source, project)
        if writer is not reader
    ]
    for reader, writer in flows:
        if order[writer] < order[reader]:
            _link(nodes[reader], nodes[writer], nodes[reader].needs)
    for writers in project.writers.values():
        for first, second in pairwise(sorted(writers, key=lambda step: step.source is not None)):
            node = nodes[second]
            # Adding to a table whose replacement failed would double its rows.
            _link(node, nodes[first], node.follows if first.source and first.accumulates else node.needs)
    for reader, writer in flows:
        _link(nodes[reader], nodes[writer], nodes[reader].needs)


def _writers_of(source: Endpoint, project: ProjectSpec) -> Iterator[MappingStep]:
    if source.connection.type == "file":
        yield from (step for writers in project.writers.values() for step in writers if source.covers(step.target))
        return
    for endpoint in endpoints_read(source):
        yield from project.writers.get(endpoint.identity, ())


def _owned_by(step: Step) -> dict[str, Any]:
    return {"place": step.place, "pipeline": step.pipeline, "owner": step.name}


def _script_step(item: ScriptItem, **fields: Any) -> Step:
    return PythonStep(script=item, **fields) if item.is_python else ScriptStep(script=item, **fields)


def _scripts(node: Node, problems: Problems) -> list[Node]:
    """An exec step's node stays, as the one that waits for all of its scripts."""
    step = node.step
    scripts: list[Node] = []
    if isinstance(step, ExecStep):
        with problems.at(step.place):
            arranged = arrange(step.items)
            for item, after in arranged:
                name = item.name if not step.named else step.name if len(arranged) == 1 else f"{step.name}: {item.name}"
                script = _script_step(item, name=name, **_owned_by(step), connection=step.connection)
                scripts.append(replace(node, step=script, needs=[scripts[at] for at in after] or [*node.needs]))
        node.needs += scripts
    return scripts


def _with_hooks(node: Node) -> list[Node]:
    """A mapping's node is handed to its last hook, so that what waits for the one waits for all."""
    step = node.step
    if not isinstance(step, MappingStep):
        return [node]
    shared = {**_owned_by(step), "connection": step.target.connection, "model": step}
    before, after = (
        [_script_step(item, name=f"{step.name}: {when} {item.name}", **shared) for item in items]
        for when, items in (("before", step.before), ("after", step.after))
    )
    chain = [*before, step, *after]
    nodes = []
    for first in chain[:-1]:
        nodes.append(replace(node, step=first))
        node.needs, node.follows = [nodes[-1]], []
    node.step = chain[-1]
    return [*nodes, node]
