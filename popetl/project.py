"""The Python API. Each command is a method."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError, RunFailed
from popetl.model.results import RunResult, StepResult, StepStatus
from popetl.run import validation
from popetl.run.actions import action_for
from popetl.run.graph import Node, build_graph
from popetl.run.ledger import Ledger, last_results, step_keys
from popetl.run.pool import ProcessPool
from popetl.run.schedule import DueRun, is_scheduled, with_schedules
from popetl.run.scheduler import Scheduler
from popetl.run.selection import check_writers, select
from popetl.spec.checking import Problems
from popetl.spec.reader import project_folder, read_project, read_scripts
from popetl.spec.settings import read_params
from popetl.spec.steps import ExecStep, MappingStep, ProjectSpec, Step
from popetl.steps.context import Listener, RunContext
from popetl.steps.scripting.names import ScriptNames

log = logging.getLogger("popetl")
Names = Iterable[str] | None
Params = Mapping[str, Any] | None


class Project(ScriptNames):
    """A folder of settings and mapping files, or the same given in Python.

    `folder` defaults to POPETL_CONFIG, else ./configs; with `connections` it defaults to the working
    directory, whose files are then not read. `mappings` is a list of steps, which stands in for the
    mapping files. Other keywords are settings, and beat those in popetl.json.

    Methods raise ConfigError when nothing ran, and RunFailed when a step failed.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        connections: Mapping[str, Any] | None = None,
        mappings: Sequence[Any] | None = None,
        **settings: Any,
    ) -> None:
        self._has_files = folder is not None or connections is None
        self._folder = project_folder(folder if self._has_files else ".")
        self._settings = {"connections": connections, **settings}
        self._mappings = mappings
        self._listeners: list[Listener] = []

    def validate(
        self, *, connect: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Checks every file, offline. With `connect` it also tries the connections."""
        problems = Problems()
        context = self._context(self._read(problems), params, problems)
        steps = [node.step for node in self._plan(context, problems, sources, targets)[1]]
        validation.check_scripts(steps, context, problems)
        problems.raise_if_any()
        return _succeeded(RunResult(validation.validated(steps, context, connect=connect)))

    def map(
        self, *, dry_run: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Gives each target the structure that its mapping asks for."""
        return self._perform("map", sources, targets, params, dry_run=dry_run)

    def load(
        self,
        *,
        append: bool = False,
        full_refresh: bool = False,
        resume: bool = False,
        wait: float = 0,
        sources: Names = None,
        targets: Names = None,
        params: Params = None,
    ) -> RunResult:
        """Moves the rows, and runs the mapping files' exec steps."""
        return self._perform(
            "load", sources, targets, params, append=append, full_refresh=full_refresh, resume=resume, wait=wait
        )

    def run(
        self,
        *,
        due: bool = False,
        append: bool = False,
        full_refresh: bool = False,
        resume: bool = False,
        wait: float = 0,
        sources: Names = None,
        targets: Names = None,
        params: Params = None,
    ) -> RunResult:
        """Maps and loads each step, and runs the scripts, in order. With `due`, only pipelines whose time has come."""
        return self._perform(
            "run", sources, targets, params, due=due, append=append, full_refresh=full_refresh, resume=resume, wait=wait
        )

    def exec(self, connection: str, scripts: Any, params: Params = None, *, dry_run: bool = False) -> RunResult:
        """Runs files, folders or SQL text, each alone or as (item, params) or (priority, item, params)."""
        problems = Problems()
        project = read_project(self._folder, self._settings, [], problems, has_files=self._has_files)
        context = self._context(
            read_scripts(project.settings, connection, scripts, problems), params, problems, dry_run=dry_run
        )
        context.read_mappings = self._read_whole
        return self._execute("exec", context, problems, None, None)

    def verify(
        self, *, append: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Compares each source, as its mapping transforms it, with its target. A difference fails its step."""
        return self._perform("verify", sources, targets, params, append=append)

    def rejects(
        self,
        step: str | None = None,
        *,
        retry: bool = False,
        discard: bool = False,
        wait: float = 0,
        sources: Names = None,
        targets: Names = None,
        params: Params = None,
    ) -> RunResult:
        """Lists the rows that loads have set aside. `retry` first loads those that now pass; `discard` forgets them."""
        if retry and discard:
            raise ConfigError("--retry and --discard: pass one, and see what is left before the other")
        chosen = [*_listed(step), *_listed(targets)]
        return self._perform("retry" if retry else "discard" if discard else "show", sources, chosen, params, wait=wait)

    def status(self, *, sources: Names = None, targets: Names = None) -> list[StepStatus]:
        """The last result of each step and of each script that `exec` has run, from the local ledger."""
        project, nodes, chosen = self._survey(sources, targets)
        last, keys = last_results(project.settings.state_dir), step_keys(node.step for node in nodes)
        loading = [step for step in chosen if not isinstance(step, MappingStep) or step.source]
        found = with_schedules(
            {step: last.get(keys[step]) or StepStatus(step.name) for step in loading}, nodes, project
        )
        by_exec = [status for status in last.values() if status.command == "exec" and status not in found]
        return found if sources or targets else found + by_exec

    def report(
        self, output: str | os.PathLike[str] | None = None, *, sources: Names = None, targets: Names = None
    ) -> Path:
        """Writes one HTML page, by default popetl-report.html, from the project's files and the local ledger."""
        from popetl.run.report.facts import gather
        from popetl.run.report.writing import write_report

        project, nodes, chosen = self._survey(sources, targets)
        facts = gather(project.settings.state_dir, nodes, set(chosen), is_whole=not (sources or targets))
        return write_report(output or "popetl-report.html", self._folder, facts)

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of mapping files and settings."""
        from popetl.spec.editors import json_schema

        return json_schema()

    def _survey(self, sources: Names, targets: Names) -> tuple[ProjectSpec, list[Node], list[Step]]:
        """The whole graph and the chosen steps, whether or not their connections can be used here."""
        problems = Problems()
        project = self._read(problems)
        nodes = build_graph(project, problems)
        steps = [node.step for node in nodes if not isinstance(node.step, ExecStep)]
        chosen = select(steps, _listed(sources), _listed(targets), problems, usable=False)
        problems.raise_if_any()
        return project, nodes, chosen

    @classmethod
    def copy(
        cls,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        *,
        tables: Names = None,
        append: bool = False,
        verify: bool = False,
        wait: float = 0,
        processes: int | None = None,
    ) -> RunResult:
        """Copies tables between two URLs or paths, with their keys and indexes. It needs no project."""
        return cls(processes=processes)._copy(source, target, tables=tables, append=append, verify=verify, wait=wait)

    @classmethod
    def init(cls, folder: str | os.PathLike[str] | None = None) -> Project:
        """Writes a small project that runs as it is, and gives it."""
        project = cls(folder)
        project._init()
        return project

    def discover(self, source: str, target: str, *, tables: Names = None, incremental: bool = False) -> Path:
        """Writes a new mapping file for the tables of the connection `source`."""
        from popetl.run.starting.discovering import discover

        problems = Problems()
        with closing(self._context(self._read(problems), None, problems)) as context:
            problems.raise_if_any()
            return discover(source, target, _listed(tables), context, incremental=incremental)

    def _copy(self, source: Any, target: Any, *, tables: Names, verify: bool, **options: Any) -> RunResult:
        from popetl.run.starting.copying import copy

        problems = Problems()
        project = read_project(Path.cwd(), self._settings, [], problems, has_files=False)
        with closing(self._context(project, None, problems, listeners=self._listeners, **options)) as context:
            problems.raise_if_any()
            return _succeeded(copy(os.fspath(source), os.fspath(target), _listed(tables), context, verify=verify))

    def _init(self) -> Path:
        from popetl.run.starting.example import write_example

        return write_example(self._folder)

    def _ask(self, request: str, *arguments: Any) -> Any:
        from popetl.run.scripting import open_desk

        with closing(self._context(self._read_whole(), None, Problems())) as context:
            return open_desk(context, None, StepResult(request)).answer(request, *arguments)

    def _read_whole(self) -> ProjectSpec:
        project = self._read(problems := Problems())
        problems.raise_if_any()
        return project

    def _read(self, problems: Problems) -> ProjectSpec:
        return read_project(self._folder, self._settings, self._mappings, problems, has_files=self._has_files)

    def _context(self, project: ProjectSpec, params: Params, problems: Problems, **options: Any) -> RunContext:
        context = RunContext(project, ProcessPool(project.settings.processes), **options)
        if project.settings.scheduler and find_spec("distributed"):
            from popetl.run.cluster import DaskCluster

            context.cluster = DaskCluster(project.settings.scheduler)
        elif project.settings.scheduler:
            problems.add("--scheduler", 'it needs Dask; in popetl\'s source folder, run: pip install ".[dask]"')
        with problems.at("parameters"):
            context.given_params = read_params(params or {})
        if not isinstance(context.wait, int | float):
            problems.add("wait", "must be a number of seconds")
        if context.append and context.full_refresh:
            problems.add("--append and --full-refresh", "one keeps the old rows and the other does not; pass one")
        return context

    def _plan(
        self, context: RunContext, problems: Problems, sources: Names, targets: Names
    ) -> tuple[list[Node], list[Node]]:
        """The whole graph, and the nodes that are chosen."""
        for warning in problems.warnings:
            log.warning("%s", warning)
        # With steps missing, the checks across steps would only mislead.
        problems.raise_if_any()
        nodes = {node.step: node for node in build_graph(context.project, problems, files_apart=context.due)}
        check_writers(context.project, problems, append=context.append, full_refresh=context.full_refresh)
        steps = [step for step in nodes if not isinstance(step, ExecStep)]
        if not steps and not problems.errors:
            raise ConfigError(f"{self._folder} has no steps; add a mapping file, such as orders.json")
        if context.due:
            steps = [step for step in steps if is_scheduled(nodes[step])]
        # A connection that cannot be used matters only once its pipeline is due.
        chosen = select(steps, _listed(sources), _listed(targets), problems, usable=not context.due)
        validation.check_sql(chosen, context, problems)
        validation.check_syntax(chosen, problems)
        return list(nodes.values()), [nodes[step] for step in chosen]

    def _perform(self, command: str, sources: Names, targets: Names, params: Params, **options: Any) -> RunResult:
        problems = Problems()
        context = self._context(self._read(problems), params, problems, **options)
        return self._execute(command, context, problems, sources, targets)

    def _execute(
        self, command: str, context: RunContext, problems: Problems, sources: Names, targets: Names
    ) -> RunResult:
        nodes, chosen = self._plan(context, problems, sources, targets)
        problems.raise_if_any()
        keys = step_keys(node.step for node in nodes)
        if command in ("verify", "show", "discard"):  # a failure in one table says nothing of the next
            nodes = chosen = [Node(node.step) for node in chosen]
        actions = {node: action for node in chosen if (action := action_for(command, node.step, context))}
        with ExitStack() as stack:
            stack.enter_context(closing(context))
            context.listeners += self._listeners
            if not context.dry_run and command != "show":
                context.listeners.append(
                    stack.enter_context(closing(Ledger(context.settings.state_dir, context.id, command, keys)))
                )
            runner = DueRun(nodes, chosen, actions, context) if context.due else Scheduler(nodes, actions, context)
            return _succeeded(runner.run())


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names or ()))


def _succeeded(result: RunResult) -> RunResult:
    if not result.ok:
        raise RunFailed(result)
    return result
