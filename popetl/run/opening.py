"""From where a project is written to the context in which a command runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from popetl.run.pool import ProcessPool
from popetl.spec.checking import Problems
from popetl.spec.reader import read_project
from popetl.spec.settings import read_params
from popetl.spec.steps import ProjectSpec
from popetl.steps.context import Listener, RunContext

Params = Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class Origin:
    """A project as it was given. Each command reads it afresh."""

    folder: Path
    settings: Mapping[str, Any]
    mappings: Sequence[Any] | None
    has_files: bool
    listeners: list[Listener] = field(default_factory=list)

    def read(self, problems: Problems) -> ProjectSpec:
        return read_project(self.folder, self.settings, self.mappings, problems, has_files=self.has_files)

    def read_sound(self) -> ProjectSpec:
        project = self.read(problems := Problems())
        problems.raise_if_any()
        return project

    def open(self, problems: Problems, params: Params = None, **options: Any) -> RunContext:
        """`options` are fields of the context. Nothing is started or connected yet."""
        project = self.read(problems)
        context = RunContext(project, ProcessPool(project.settings.processes), listeners=[*self.listeners], **options)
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
