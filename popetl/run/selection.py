"""Which steps a run includes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from popetl.model.endpoints import Endpoint
from popetl.model.schema import suggest
from popetl.spec.checking import Problems
from popetl.spec.staged import FilesExtract, StagingStep, with_feeders
from popetl.spec.steps import BlockedStep, MappingStep, PythonStep, ScriptStep, Step


def select(
    steps: Sequence[Step],
    sources: Sequence[str],
    targets: Sequence[str],
    problems: Problems,
    *,
    usable: bool = True,
) -> list[Step]:
    """With `usable`, a step whose connection cannot be used is a problem."""
    chosen = list(steps)
    for flag, patterns, names_of in (
        ("--source", sources, _source_names),
        ("--target", targets, _target_or_pipeline_names),
    ):
        for pattern in patterns:
            if not any(_matches(pattern, names_of(step)) for step in steps):
                known = (name for step in steps for name in names_of(step))
                problems.add(flag, f"{pattern!r} matches no step; {suggest(pattern, known)}")
        if patterns:
            chosen = [step for step in chosen if any(_matches(pattern, names_of(step)) for pattern in patterns)]
    if sources and targets and not chosen and not problems.errors:
        problems.add("--source and --target", "no step matches both")
    needed = with_feeders(chosen)
    chosen = [step for step in steps if step in needed]
    for step in chosen:
        if usable and isinstance(step, BlockedStep):
            problems.add(step.place, step.problem)
    return chosen


def _matches(pattern: str, names: Iterable[str]) -> bool:
    folded = pattern.casefold()
    return any(name.casefold() == folded or fnmatchcase(name.casefold(), folded) for name in names)


def _names(endpoint: Endpoint | None) -> list[str]:
    if endpoint is None:
        return []
    is_file = endpoint.connection.type == "file"
    short = PurePath(endpoint.object).name.partition(".")[0] if is_file else endpoint.object.rpartition(".")[2]
    short = endpoint.object.rpartition(":")[2] if endpoint.connection.type == "python" else short
    return list(filter(None, (endpoint.connection.name, endpoint.object, short)))


def _source_names(step: Step) -> list[str]:
    if isinstance(step, ScriptStep | PythonStep) and step.model:
        return _source_names(step.model)
    if isinstance(step, StagingStep) and step.feeders:
        return [name for feeder in step.feeders for name in _source_names(feeder)]
    return _names(step.source) if isinstance(step, MappingStep | BlockedStep | FilesExtract) else []


def _target_or_pipeline_names(step: Step) -> list[str]:
    return [*_target_names(step), *filter(None, [step.pipeline])]


def _target_names(step: Step) -> list[str]:
    if isinstance(step, MappingStep):
        return [step.name, *_names(step.target), *_names(step.final)]
    if isinstance(step, ScriptStep | PythonStep):
        return _target_names(step.model) if step.model else [step.owner, *(c.name for c in step.connections)]
    return [step.name, *_names(step.target)] if isinstance(step, BlockedStep | StagingStep) else []
