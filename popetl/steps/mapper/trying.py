"""Which of a table's columns can take today's values of the fields that have no type of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace

from popetl.connectors.base import Connector
from popetl.dialects.base import Dialect
from popetl.model.errors import StepError
from popetl.model.schema import Schema
from popetl.model.types import Kind
from popetl.steps.converting import Converter, Outlet
from popetl.steps.mapper.differences import widened
from popetl.steps.plan import Field, Plan
from popetl.steps.rejecting import sifted
from popetl.steps.transforming.running import survivors


def fitted(
    plan_for: Callable[[Schema], Plan], existing: Schema, reading: Connector | None, dialect: Dialect, max_rejects: int
) -> tuple[Plan, Schema]:
    """The columns that can stay as they are, and the plan for them.

    One that cannot be widened also stays if the load will reject the few rows that do not fit it.
    """
    plan = plan_for(existing)
    made = {field.name for field in plan.fields if field.inferred and plan.transforms.made.intersection(field.reads)}
    failed, spoiled = _misfitting(plan, existing, set(plan.names) - made, reading, max_rejects)
    if failed:
        plan = plan_for(_without(existing, failed))
    # Transforms are called only for what they calculate, or if they may drop the rows that do not fit.
    if plan.transforms and (made := made | {field.name for field in plan.fields if _is_among(field, existing, failed)}):
        failed, spoiled = _misfitting(plan, existing, made, reading, max_rejects, is_transformed=True)
        plan = plan_for(_without(existing, failed))
    wanted = {column.name: field.type for field in plan.fields if (column := existing.find(field.name))}
    if staying := {name for name in spoiled if not widened(existing[name].type, wanted[name], dialect)}:
        failed -= staying
        plan = plan_for(_without(existing, failed))
    return plan, _without(existing, failed)


def _is_among(field: Field, existing: Schema, names: Collection[str]) -> bool:
    return (column := existing.find(field.name)) is not None and column.name in names


def _without(schema: Schema, names: Collection[str]) -> Schema:
    return replace(schema, columns=tuple(column for column in schema.columns if column.name not in names))


def _misfitting(
    plan: Plan,
    existing: Schema,
    fields: set[str],
    reading: Connector | None,
    most: int,
    *,
    is_transformed: bool = False,
) -> tuple[set[str], set[str]]:
    """The columns that some value does not fit; and of them, those with `most` such rows, and half of all, at most."""
    if reading is None:
        return set(), set()
    tried = {
        column.name: Converter("", [Outlet(field, (replace(column, nullable=True),))])
        for field in plan.fields
        if field.inferred
        and field.name in fields
        and (column := existing.find(field.name))
        and column.type.kind is not Kind.UNKNOWN
    }
    rows, misfits = 0, Counter[str]()
    for part in plan.source.cut(plan.source_columns(), 1) if tried else ():
        with closing(part.batches(reading)) as batches:
            for batch in survivors(batches, plan.transforms) if is_transformed else batches:
                rows += len(batch.data)
                for name in (name for name in tried if misfits[name] <= most):
                    try:
                        misfits[name] += len(sifted(tried[name], replace(batch, unread=()), Counter(), most)[1])
                    except StepError:
                        misfits[name] = most + 1
    return set(+misfits), {name for name, count in misfits.items() if 0 < count <= min(most, rows / 2)}
