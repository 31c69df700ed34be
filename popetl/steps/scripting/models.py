"""A project's mappings, as models."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

from popetl.model.results import Status, StepResult
from popetl.model.schema import Schema, match_name, suggest
from popetl.model.types import Kind
from popetl.spec.naming import find_step
from popetl.spec.staged import RowsExtract, StagedLoad
from popetl.spec.steps import BlockedStep, MappingStep, ProjectSpec, Step
from popetl.steps.scripting.facts import AdapterResponse, ColumnInfo, CurrentModel, Model, Source, Test

_WORST_FIRST: tuple[Status, ...] = ("error", "skipped", "success")


class Models:
    def __init__(self, project: ProjectSpec, last_result: Callable[[Step], StepResult | None]) -> None:
        self._project = project
        self._last_result = last_result

    def _mappings(self, stem: str | None = None) -> list[MappingStep | BlockedStep]:
        files = self._project.files
        if stem is not None:
            stems = [PurePath(file.name).stem for file in files]
            if (found := match_name(stem, stems)) is None:
                raise ValueError(f"there is no mapping file {stem!r}; {suggest(stem, stems)}")
            files = tuple(file for file, its_stem in zip(files, stems, strict=True) if its_stem == found)
        steps = (step for file in files for chain in file.chains for step in chain if not isinstance(step, RowsExtract))
        return [step for step in steps if isinstance(step, MappingStep | BlockedStep) and step.target.object]

    def find(self, name: str, stem: str | None = None) -> MappingStep:
        """Raises ValueError."""
        if not isinstance(name, str) or not isinstance(stem, str | None):
            raise ValueError("a model is named by text, such as context.current_model.name")
        step = find_step(name, self._mappings(stem), otherwise="there is no model")
        if isinstance(step, BlockedStep):
            raise ValueError(step.problem)
        assert isinstance(step, MappingStep)
        return step

    def listed(self) -> list[Model]:
        return list(map(self._model, self._mappings()))

    def sources(self) -> list[Source]:
        readers: dict[tuple[str, str], list[Model]] = {}
        for step in self._mappings():
            if step.source and step.source.object and not isinstance(step, StagedLoad):
                readers.setdefault((step.source.connection.name, step.source.object), []).append(self._model(step))
        return [
            Source(
                *names,
                status=min((model.status for model in models), key=_WORST_FIRST.index),
                tests=[test for model in models for test in model.tests],
            )
            for names, models in readers.items()
        ]

    def current(self, step: MappingStep, structure: Schema | None) -> CurrentModel:
        """With no `structure`, its columns are those that the mapping names."""
        stored = structure.columns if structure else ()
        columns = [ColumnInfo(c.name, None if c.type.kind is Kind.UNKNOWN else str(c.type)) for c in stored]
        columns = columns or [ColumnInfo(entry.name, entry.type) for entry in step.entries]
        result, code, response = self._last_result(step), "MERGE" if step.merge else "INSERT", None
        if result and result.status == "success":
            response = AdapterResponse(f"{code} {result.rows_written}", code, result.rows_written)
        return CurrentModel(**vars(self._model(step)), columns={c.name: c for c in columns}, adapter_response=response)

    def _model(self, step: MappingStep | BlockedStep) -> Model:
        result = self._last_result(step) or StepResult(step.name)
        tests = [Test(check["name"], check["column"], check["status"]) for check in result.checks]
        unrun = [Test(check.name, ", ".join(check.columns) or None, "skipped") for check in getattr(step, "checks", ())]
        meta = {key: value for key, value in step.meta.items() if key != "fal"}
        return Model(step.name, result.status, tests or unrun, meta)
