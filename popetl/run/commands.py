"""Each command, from a project as it was given to the result. What only one needs is imported by that one."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError, RunFailed, Stopped
from popetl.model.results import RunResult, StepResult, StepStatus
from popetl.run import validation
from popetl.run.actions import action_for
from popetl.run.graph import Node
from popetl.run.ledger import Ledger, last_results, step_keys
from popetl.run.opening import Origin, Params
from popetl.run.planning import Names, listed, plan, survey
from popetl.run.schedule import DueRun, with_schedules
from popetl.run.scheduler import Scheduler
from popetl.spec.checking import Problems
from popetl.spec.reader import read_scripts
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext


def validate(origin: Origin, sources: Names, targets: Names, params: Params, *, connect: bool) -> RunResult:
    context = origin.open(problems := Problems(), params)
    steps = [node.step for node in plan(context, problems, sources, targets)[1]]
    validation.check_scripts(steps, context, problems)
    problems.raise_if_any()
    return _concluded(context, lambda: RunResult(validation.validated(steps, context, connect=connect)))


def perform(origin: Origin, command: str, sources: Names, targets: Names, params: Params, **options: Any) -> RunResult:
    context = origin.open(problems := Problems(), params, **options)
    return _execute(command, context, problems, sources, targets)


def run_scripts(origin: Origin, connection: str, scripts: Any, params: Params, *, dry_run: bool) -> RunResult:
    problems = Problems()
    context = replace(origin, mappings=[]).open(problems, params, dry_run=dry_run, read_mappings=origin.read_sound)
    context.project = read_scripts(context.settings, connection, scripts, problems)
    return _execute("exec", context, problems, None, None)


def review_rejects(
    origin: Origin, sources: Names, targets: Names, params: Params, *, retry: bool, discard: bool, wait: float
) -> RunResult:
    if retry and discard:
        raise ConfigError("--retry and --discard: pass one, and see what is left before the other")
    return perform(origin, "retry" if retry else "discard" if discard else "show", sources, targets, params, wait=wait)


def status(origin: Origin, sources: Names, targets: Names) -> list[StepStatus]:
    project = origin.read(problems := Problems())
    nodes, chosen = survey(project, problems, sources, targets)
    last, keys = last_results(project.settings.state_dir), step_keys(node.step for node in nodes)
    loading = [step for step in chosen if not isinstance(step, MappingStep) or step.source]
    found = with_schedules({step: last.get(keys[step]) or StepStatus(step.name) for step in loading}, nodes, project)
    by_exec = [result for result in last.values() if result.command == "exec" and result not in found]
    return found if sources or targets else found + by_exec


def report(origin: Origin, output: str | os.PathLike[str] | None, sources: Names, targets: Names) -> Path:
    from popetl.run.report.facts import gather
    from popetl.run.report.writing import write_report

    project = origin.read(problems := Problems())
    nodes, chosen = survey(project, problems, sources, targets)
    facts = gather(project.settings.state_dir, nodes, set(chosen), is_whole=not (sources or targets))
    return write_report(output or "popetl-report.html", origin.folder, facts)


def copy(origin: Origin, source: Any, target: Any, *, tables: Names, verify: bool, **options: Any) -> RunResult:
    from popetl.run.starting.copying import copy

    context = replace(origin, folder=Path.cwd(), has_files=False).open(problems := Problems(), **options)
    problems.raise_if_any()
    ends = os.fspath(source), os.fspath(target)
    return _concluded(context, lambda: copy(*ends, listed(tables), context, verify=verify))


def discover(origin: Origin, source: str, target: str, tables: Names, *, incremental: bool) -> Path:
    from popetl.run.starting.discovering import discover

    with closing(origin.open(problems := Problems())) as context:
        problems.raise_if_any()
        return discover(source, target, listed(tables), context, incremental=incremental)


def ask(origin: Origin, request: str, *arguments: Any) -> Any:
    """What a script may ask, outside any run."""
    from popetl.run.scripting import open_desk

    with closing(origin.open(problems := Problems())) as context:
        problems.raise_if_any()
        return open_desk(context, None, StepResult(request)).answer(request, *arguments)


def _execute(command: str, context: RunContext, problems: Problems, sources: Names, targets: Names) -> RunResult:
    nodes, chosen = plan(context, problems, sources, targets)
    problems.raise_if_any()
    keys = step_keys(node.step for node in nodes)
    if command in ("verify", "show", "discard"):  # a failure in one table says nothing of the next
        nodes = chosen = [Node(node.step) for node in chosen]
    actions = {node: action for node in chosen if (action := action_for(command, node.step, context))}
    runner = DueRun(nodes, chosen, actions, context) if context.due else Scheduler(nodes, actions, context)
    if not context.dry_run and command != "show":
        ledger = Ledger(context.settings.state_dir, context.id, command, keys)
        context.listeners.append(context.cleanups.enter_context(closing(ledger)))
    return _concluded(context, runner.run)


def _concluded(context: RunContext, work: Callable[[], RunResult]) -> RunResult:
    """A stop that comes while the context closes still tells what the steps have committed."""
    result = RunResult([])
    try:
        with closing(context):
            result = work()
    except KeyboardInterrupt as stop:
        raise (stop if isinstance(stop, Stopped) else Stopped(result)) from None
    if not result.ok:
        raise RunFailed(result)
    return result
