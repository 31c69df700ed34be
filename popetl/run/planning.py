"""A project's graph and the part of it that a command is about, checked before anything runs."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from popetl.model.errors import ConfigError
from popetl.run import validation
from popetl.run.graph import Node, build_graph
from popetl.run.schedule import is_scheduled
from popetl.run.selection import select
from popetl.spec.checking import Problems
from popetl.spec.steps import ExecStep, ProjectSpec, PythonStep, Step
from popetl.steps.context import RunContext
from popetl.usercode.hiding import show_pandas

log = logging.getLogger("popetl")
Names = Iterable[str] | None


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names or ()))


def plan(context: RunContext, problems: Problems, sources: Names, targets: Names) -> tuple[list[Node], list[Node]]:
    """The whole graph, and the nodes that are to run."""
    for warning in problems.warnings:
        log.warning("%s", warning)
    # With steps missing, the checks across steps would only mislead.
    problems.raise_if_any()
    nodes = {node.step: node for node in build_graph(context.project, problems, files_apart=context.due)}
    validation.check_writers(context, problems)
    steps = [step for step in nodes if not isinstance(step, ExecStep)]
    if not steps and not problems.errors:
        raise ConfigError(f"{context.settings.folder} has no steps; add a mapping file, such as orders.json")
    if context.due:
        steps = [step for step in steps if is_scheduled(nodes[step])]
    # A connection that cannot be used matters only once its pipeline is due.
    chosen = select(steps, listed(sources), listed(targets), problems, usable=not context.due)
    if any(isinstance(step, PythonStep) for step in chosen):  # its DataFrames are loaded by this process
        show_pandas()
    validation.check_steps(chosen, context, problems)
    return list(nodes.values()), [nodes[step] for step in chosen]


def survey(project: ProjectSpec, problems: Problems, sources: Names, targets: Names) -> tuple[list[Node], list[Step]]:
    """The whole graph and the chosen steps, whether or not their connections can be used here."""
    nodes = build_graph(project, problems)
    steps = [node.step for node in nodes if not isinstance(node.step, ExecStep)]
    chosen = select(steps, listed(sources), listed(targets), problems, usable=False)
    problems.raise_if_any()
    return nodes, chosen
