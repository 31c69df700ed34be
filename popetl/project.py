"""The Python API. Each command is a method."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from popetl.model.results import RunResult, StepStatus
from popetl.run import commands
from popetl.run.opening import Origin, Params
from popetl.run.planning import Names, listed
from popetl.spec.reader import project_folder
from popetl.steps.scripting.names import ScriptNames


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
        has_files = folder is not None or connections is None
        folder = project_folder(folder if has_files else ".")
        self._origin = Origin(folder, {"connections": connections, **settings}, mappings, has_files)

    def validate(
        self, *, connect: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Checks every file, offline. With `connect` it also tries the connections."""
        return commands.validate(self._origin, sources, targets, params, connect=connect)

    def map(
        self, *, dry_run: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Gives each target the structure that its mapping asks for."""
        return commands.perform(self._origin, "map", sources, targets, params, dry_run=dry_run)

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
        options = {"append": append, "full_refresh": full_refresh, "resume": resume, "wait": wait}
        return commands.perform(self._origin, "load", sources, targets, params, **options)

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
        options = {"append": append, "full_refresh": full_refresh, "resume": resume, "wait": wait}
        return commands.perform(self._origin, "run", sources, targets, params, due=due, **options)

    def exec(self, connection: str, scripts: Any, params: Params = None, *, dry_run: bool = False) -> RunResult:
        """Runs files, folders or SQL text, each alone or as (item, params) or (priority, item, params)."""
        return commands.run_scripts(self._origin, connection, scripts, params, dry_run=dry_run)

    def verify(
        self, *, append: bool = False, sources: Names = None, targets: Names = None, params: Params = None
    ) -> RunResult:
        """Compares each source, as its mapping transforms it, with its target. A difference fails its step."""
        return commands.perform(self._origin, "verify", sources, targets, params, append=append)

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
        chosen = [*listed(step), *listed(targets)]
        return commands.review_rejects(self._origin, sources, chosen, params, retry=retry, discard=discard, wait=wait)

    def status(self, *, sources: Names = None, targets: Names = None) -> list[StepStatus]:
        """The last result of each step and of each script that `exec` has run, from the local ledger."""
        return commands.status(self._origin, sources, targets)

    def report(
        self, output: str | os.PathLike[str] | None = None, *, sources: Names = None, targets: Names = None
    ) -> Path:
        """Writes one HTML page, by default popetl-report.html, from the project's files and the local ledger."""
        return commands.report(self._origin, output, sources, targets)

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of mapping files and settings."""
        from popetl.spec.editors import json_schema

        return json_schema()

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
        return commands.discover(self._origin, source, target, tables, incremental=incremental)

    def _copy(self, source: Any, target: Any, **options: Any) -> RunResult:
        return commands.copy(self._origin, source, target, **options)

    def _init(self) -> Path:
        from popetl.run.starting.example import write_example

        return write_example(self._origin.folder)

    def _ask(self, request: str, *arguments: Any) -> Any:
        return commands.ask(self._origin, request, *arguments)
