"""Plans a step that has transforms: its mapping on their columns, and its reading on the source's own."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from popetl.connectors.base import Source
from popetl.dialects.base import Dialect
from popetl.dialects.capacity import holds
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema
from popetl.model.types import Kind
from popetl.spec.steps import Entry, MappingStep
from popetl.steps.context import RunContext
from popetl.steps.keys.parents import Parent
from popetl.steps.plan import Plan
from popetl.steps.planner import Planner, bound_for, explaining
from popetl.steps.structure import Nameless

if TYPE_CHECKING:
    from popetl.steps.transforming.view import Bounds, Hints, View


def planner_for(
    step: MappingStep,
    source: Source,
    dialect: Dialect,
    context: RunContext,
    parents: Mapping[str, Parent] | None = None,
) -> Planner | TransformPlanner:
    has_work = step.transforms and not isinstance(source, Nameless)
    return (TransformPlanner if has_work else Planner)(step, source, dialect, context, parents)


@dataclass(frozen=True)
class TransformPlanner:
    _step: MappingStep
    _source: Source
    _dialect: Dialect
    _context: RunContext
    _parents: Mapping[str, Parent] | None

    def plan(self, existing: Schema | None = None) -> Plan:
        step = self._step
        assert step.source is not None
        with explaining(self._source):
            view = self._view(self._bounds(existing))
        unpicked = replace(
            step, source=replace(step.source, where=""), inc=None, partition=None, append=step.accumulates
        )
        made = view.transforms.made
        mapping = Planner(unpicked, view, self._dialect, self._context, self._parents, made).plan(existing)
        reading = self._reading(view.hints)
        warnings = tuple(dict.fromkeys((*reading.warnings, *mapping.warnings)))
        return replace(
            mapping,
            source=reading.source,
            schema=reading.schema,
            cursors=reading.cursors,
            untyped=reading.untyped,
            warnings=warnings,
            transforms=view.transforms,
        )

    def _view(self, bounds: Bounds) -> View:
        """A column that is bound for text passes several batch transforms as text, if they all take it so."""
        from popetl.steps.transforming.view import View

        view = View(self._step, self._source, bounds)
        spelled: list[str] = []
        for name, (bound, _) in bounds.items() if len(self._step.transforms) > 1 else ():
            if bound.kind is Kind.TEXT and not view.gives_text(name):
                with suppress(StepError):
                    if (tried := View(self._step, self._source, bounds, [*spelled, name])).gives_text(name):
                        view = tried
                        spelled.append(name)
        return view

    def _reading(self, hints: Hints) -> Plan:
        """`where`, `inc` and `partition` come before the transforms."""
        step, own = self._step, self._source.schema()
        entries = [Entry(name, name, copy.type if (copy := self._copy_of(name)) else None) for name in hints]
        renamed = {name.casefold() for name in step.cursors if not own.find(name)}
        entries += (Entry(e.name, e.source, e.type) for e in step.entries if e.source and e.name.casefold() in renamed)
        bound = Schema(tuple(Column(name, hint) for name, hint in hints.items() if hint))
        copying = replace(step, entries=tuple(entries), all_columns=False)
        return Planner(copying, self._source, self._dialect, self._context).plan(bound)

    def _copy_of(self, name: str) -> Entry | None:
        """The entry that takes the column to the target as it is."""
        related = [e for e in self._step.entries if name.casefold() in (e.name.casefold(), (e.source or "").casefold())]
        if not related:
            return Entry(name, name) if self._step.all_columns else None
        entry = related[0]
        is_plain = entry == Entry(entry.name, entry.source, entry.type, optional=entry.optional, mapped=entry.mapped)
        reads_it = (entry.source or name).casefold() == name.casefold()
        return entry if is_plain and reads_it and len(related) == 1 else None

    def _bounds(self, existing: Schema | None) -> Bounds:
        bounds = {}
        for name in self._source.schema().names:
            if (entry := self._copy_of(name)) and (bound := bound_for(entry, existing, self._dialect)):
                if bound.kind is Kind.TEXT:
                    bounds[name] = types.TEXT, False
                elif bound.kind is Kind.INTEGER and holds(types.BIGINT, bound):  # Arrow's sums wrap around in silence
                    bounds[name] = types.BIGINT, bool(entry.type)
                elif bound.kind is not Kind.DECIMAL or bound.precision:  # which Arrow could hold only as text
                    bounds[name] = bound, bool(entry.type)
        return bounds
