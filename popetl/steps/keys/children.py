"""Keeps rows that hold a parent's `seq` from coming to point to other rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from popetl.connectors.base import Table, Target
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column
from popetl.spec.keys import children_of
from popetl.spec.steps import Entry, MappingStep
from popetl.steps.context import RunContext
from popetl.steps.keys.reading import structure_of, values_of


def numbered_children(step: MappingStep, context: RunContext) -> list[tuple[MappingStep, Entry]]:
    """Those that hold its `seq`."""
    is_key = step.seq and not any(entry.id_from for entry in step.entries)
    return children_of(step, context.project) if is_key else []


def guard_numbers(step: MappingStep, context: RunContext, warn: Callable[[str], None], replaced: Target | None) -> None:
    """Before its `seq` starts again. The rows of `replaced` keep the numbers that a foreign key refers to."""
    for child, entry in numbered_children(step, context):
        is_kept = isinstance(replaced, Table) and _declares(child, entry, replaced, context)
        if is_kept or child.final.identity == step.final.identity or not _holds_keys(child, entry, context):
            continue
        harm = f'the "seq" of {step.final} starts again, so {entry.name!r} of {child.final} would point to other rows'
        is_refreshed = context.full_refresh and not child.merge and not child.final.where
        if (child.accumulates or context.append) and not is_refreshed:
            raise StepError(f'{harm}. Empty {child.final} first; an "id", or a "merge", keeps keys from changing')
        warn(f"{harm} until {child.name!r} is loaded again")


def _declares(child: MappingStep, entry: Entry, parent: Table, context: RunContext) -> bool:
    with context.connected(child.final.connection) as connector:
        table = connector.target(replace(child.final, where=""))
        keys = table.foreign_keys() if isinstance(table, Table) else []
    return any(key.parent == parent.name and key.columns[0].casefold() == entry.name.casefold() for key in keys)


def _holds_keys(child: MappingStep, entry: Entry, context: RunContext) -> bool:
    if structure_of(child.final, context) is None:
        return False
    with closing(values_of(child.final, [Column(entry.name, types.TEXT)], context)) as batches:
        return any(values.null_count < len(values) for ((values, _),) in batches)
