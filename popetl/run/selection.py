"""Which steps a run includes, and whether they can run together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from popetl.model.endpoints import Endpoint
from popetl.model.schema import suggest
from popetl.spec.checking import Problems
from popetl.spec.steps import BlockedStep, MappingStep, ProjectSpec, ScriptStep, Step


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
        ("--target", targets, _target_names),
    ):
        for pattern in patterns:
            if not any(_matches(pattern, names_of(step)) for step in steps):
                known = (name for step in steps for name in names_of(step))
                problems.add(flag, f"{pattern!r} matches no step; {suggest(pattern, known)}")
        if patterns:
            chosen = [step for step in chosen if any(_matches(pattern, names_of(step)) for pattern in patterns)]
    if sources and targets and not chosen and not problems.errors:
        problems.add("--source and --target", "no step matches both")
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
    return list(filter(None, (endpoint.connection.name, endpoint.object, short)))


def _source_names(step: Step) -> list[str]:
    return _names(step.source) if isinstance(step, MappingStep | BlockedStep) else []


def _target_names(step: Step) -> list[str]:
    if isinstance(step, MappingStep):
        return [step.name, *_names(step.target), *_names(step.final)]
    if isinstance(step, ScriptStep):
        return [step.owner, step.connection.name]
    return [step.name, *_names(step.target)] if isinstance(step, BlockedStep) else []


def check_writers(project: ProjectSpec, problems: Problems, *, append: bool) -> None:
    for identity, writers in project.writers.items():
        replacing: dict[str, MappingStep] = {}
        definitions = [step for step in writers if step.source is None]
        for step in writers:
            if step.source is None:
                if _definition(step) != _definition(definitions[0]):
                    problems.add(step.place, f"{step.target} is defined otherwise at {definitions[0].place}; keep one")
                continue
            lands = step.landing is not None and step.landing.identity == identity
            if lands or not (append or step.append or step.merge or step.inc):
                first = replacing.setdefault("" if lands else step.target.where, step)
                if first is not step:
                    problems.add(
                        step.place,
                        f"this step and the one at {first.place} would each replace {step.target}; give this one "
                        + ("a landing table of its own" if lands else '"mode": "append", or give each a target where'),
                    )


def _definition(step: MappingStep) -> object:
    return step.entries, step.primary_key, step.indexes, step.seq
