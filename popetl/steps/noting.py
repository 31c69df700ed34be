"""What a step tells the ledger beyond its result, so that a report needs no database."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from popetl.model.modes import VALID_FROM, VALID_TO
from popetl.model.rejects import Group
from popetl.model.results import StepResult
from popetl.spec.steps import Entry, MappingStep, Template
from popetl.steps.context import RunContext
from popetl.steps.faults import described
from popetl.steps.plan import Field, Plan

if TYPE_CHECKING:
    from popetl.steps.loader.fitting import Fit

_MOST_COLUMNS = 2000
_MOST_REJECTS = 20
_MOST_CHARACTERS = 500


def note_columns(step: MappingStep, plan: Plan, fit: Fit, context: RunContext, result: StepResult) -> None:
    entries = {entry.name: entry for entry in step.entries}
    fields = {fit.stored[field.name].name: field for field in plan.fields if field.name in fit.stored}
    generated = {fit.seq.column: "seq"} if fit.seq else {}
    generated |= dict.fromkeys((VALID_FROM, VALID_TO) if step.merge and step.merge.history else (), "history")
    columns = {column.name: column for column in (*fit.structure.columns, *fit.columns)}
    listed = []
    for name, column in islice(columns.items(), _MOST_COLUMNS):
        made, reads = generated.get(name, "not loaded"), []
        if field := fields.get(name):
            made = ", ".join(_making(step, plan, field, entries.get(field.name) or Entry(name)))
            reads = list(_reads(field, plan))
        listed.append({"name": name, "type": _cut(str(column.type)), "reads": reads, "made": _safe(made, context)})
    _note("columns", len(columns), listed, context, result)


def _reads(field: Field, plan: Plan) -> Iterator[tuple[str, str]]:
    """Each column with the type that its source, or its transform, declares."""
    for column in field.inputs:
        is_declared = column.name in plan.transforms.made or column.name not in plan.untyped
        yield column.name, _cut(str(column.type)) * is_declared


def _making(step: MappingStep, plan: Plan, field: Field, entry: Entry) -> Iterator[str]:
    if plan.transforms.made.intersection(field.reads):
        yield from (str(transform.code) for transform in step.transforms)
    if isinstance(entry.calculation, Template):
        yield f"{entry.calculation.text!r} of {', '.join(entry.calculation.columns)}"
    elif entry.is_derived:
        yield entry.calculation or (f"ref to {entry.ref.step}" if entry.ref else "id")
    # An argument may be a secret, such as a salt.
    yield from (f"{name}()" for name, _ in field.chain.changes)


def note_rejects(kept: Sequence[Group], context: RunContext, result: StepResult) -> None:
    """Those of the newest load come first."""
    newest = sorted(kept, key=lambda group: group.at, reverse=True)
    first = islice(((group, reject) for group in newest for reject in group.rejects), _MOST_REJECTS)
    listed = [{"at": group.at, "text": _safe(described(reject), context)} for group, reject in first]
    _note("rejects", sum(len(group.rejects) for group in kept), listed, context, result)


def _safe(text: str, context: RunContext) -> str:
    return text and _cut(context.redacted(text))


def _cut(text: str) -> str:
    return text[:_MOST_CHARACTERS] + "..." * (len(text) > _MOST_CHARACTERS)


def _note(kind: str, count: int, first: list[Any], context: RunContext, result: StepResult) -> None:
    for listener in context.listeners:
        listener.noted(result, kind, {"count": count, "first": first})
