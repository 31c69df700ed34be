"""Files, nested lists, `depends_on`, tables that feed others and priorities, as one graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from popetl.model.endpoints import Endpoint
from popetl.model.schema import suggest
from popetl.spec.checking import Problems
from popetl.spec.steps import ExecStep, MappingStep, ProjectSpec, ScriptStep, Step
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


def build_graph(project: ProjectSpec, problems: Problems) -> list[Node]:
    """In the order written."""
    nodes: dict[Step, Node] = {}
    for stage, file in enumerate(project.files):
        for chain in file.chains:
            nodes |= {step: Node(step, stage=stage) for step in chain}
            for first, second in pairwise(chain):
                nodes[second].needs.append(nodes[first])
    _add_dependencies(nodes, problems)
    _add_barriers(list(nodes.values()))
    _add_data_flow(project, nodes)
    for node in TopologicalSorter({node: node.before for node in nodes.values()}).static_order():
        node.stage = max(other.stage for other in (node, *node.before))
    return [part for node in nodes.values() for part in _with_scripts(node, problems)]


def _link(node: Node, first: Node, links: list[Node]) -> None:
    """An order that popetl infers gives way to one that it has already."""
    if first not in links and not first.comes_after(node):
        links.append(first)


def _add_dependencies(nodes: dict[Step, Node], problems: Problems) -> None:
    for step, node in nodes.items():
        namesakes = [other for other in nodes if other.named and other.name == step.name] if step.named else []
        if namesakes and namesakes[0] is not step:
            problems.add(step.place, f"the name {step.name!r} is taken by the step at {namesakes[0].place}")
        for name in step.depends_on:
            found = [other for other in nodes if other.name.casefold() == name.casefold() and other is not step]
            found = [other for other in found if other.named] or [o for o in found if not _only_defines(o)] or found
            if not found:
                problems.add(
                    step.place,
                    f'"depends_on" names no step: {name!r}; {suggest(name, (s.name for s in nodes))}',
                )
            elif len(found) > 1:
                places = " and ".join(other.place for other in found)
                problems.add(step.place, f'{name!r} could mean the steps at {places}; give the one a "name"')
            elif nodes[found[0]].comes_after(node):
                problems.add(
                    step.place,
                    f"{step.name!r} and {name!r} would wait for each other; remove one of the waits",
                )
            else:
                node.needs.append(nodes[found[0]])


def _only_defines(step: Step) -> bool:
    return isinstance(step, MappingStep) and step.source is None


def _add_barriers(nodes: Sequence[Node]) -> None:
    for at, node in enumerate(nodes):
        if isinstance(node.step, ExecStep) and not node.step.depends_on:
            for earlier in reversed(nodes[:at]):
                _link(node, earlier, node.needs)
                if isinstance(earlier.step, ExecStep) and not earlier.step.depends_on:
                    break
            for later in nodes[at + 1 :]:
                _link(later, node, later.needs)
                if isinstance(later.step, ExecStep) and not later.step.depends_on:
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


def _with_scripts(node: Node, problems: Problems) -> list[Node]:
    """An exec step's node stays, as the one that waits for all of its scripts."""
    step = node.step
    scripts: list[Node] = []
    if isinstance(step, ExecStep):
        with problems.at(step.place):
            arranged = arrange(step.items)
            for item, after in arranged:
                name = item.name if not step.named else step.name if len(arranged) == 1 else f"{step.name}: {item.name}"
                script = ScriptStep(
                    name=name, place=step.place, connection=step.connection, script=item, owner=step.name
                )
                scripts.append(Node(script, [scripts[at] for at in after] or [*node.needs], stage=node.stage))
        node.needs += scripts
    return [*scripts, node]
