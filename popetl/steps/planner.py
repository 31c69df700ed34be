"""Makes a step's plan: settles the types of the columns that it reads, and binds each entry to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from popetl.connectors.base import FilteringSource, Source
from popetl.dialects.base import Dialect
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.spec.steps import Entry, MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params
from popetl.steps.feeds import Feeds, placed, sql_of
from popetl.steps.filtering import FilteredSource
from popetl.steps.keys.children import numbered_children
from popetl.steps.keys.ids import StableId
from popetl.steps.keys.parents import Lookup, Parent
from popetl.steps.plan import Field, Plan, unambiguous
from popetl.transforms.registry import Chain, Given, bind, reads_text

if TYPE_CHECKING:
    from popetl.transforms.expressions import Expression

# By entries' names: the type that each declares, else the one that its column already has.
_Bound = Mapping[str, DataType | None]


@contextmanager
def explaining(source: Source) -> Iterator[None]:
    """How the source was read is often the cause, and a plan that fails shows no warnings."""
    try:
        yield
    except StepError as error:
        error.args = ("; ".join([str(error), *source.warnings]),)
        raise


def _declared(entry: Entry, dialect: Dialect) -> DataType | None:
    return dialect.declared(entry.type) if entry.type else None


def bound_for(entry: Entry, existing: Schema | None, dialect: Dialect) -> DataType | None:
    column = existing.find(entry.name) if existing else None
    return _declared(entry, dialect) or (column.type if column and column.type.kind is not Kind.UNKNOWN else None)


class Planner:
    def __init__(
        self,
        step: MappingStep,
        source: Source,
        dialect: Dialect,
        context: RunContext,
        parents: Mapping[str, Parent] | None = None,
        made: frozenset[str] = frozenset(),
    ) -> None:
        """`parents` are those of an earlier plan, which need not be read again. Transforms have `made` some columns."""
        self._made = made
        self._step = step
        self._source = source
        self._dialect = dialect
        self._context = context
        self._schema = source.schema()
        with explaining(self._source):
            self._feeds = Feeds(step, self._schema, sort_by_source=context.settings.sort_by_source)
        self._entries = self._feeds.entries
        self._parents = parents or {entry.name: Parent(step, entry, context) for entry in step.refs}
        self._condition = ""
        if step.source and not isinstance(source, FilteringSource):
            self._condition = with_params(step.source, context.params).where

    def plan(self, existing: Schema | None = None) -> Plan:
        """Values that have no declared type are read for the columns in `existing`, not judged anew."""
        with explaining(self._source):
            return self._plan(existing)

    def _plan(self, existing: Schema | None) -> Plan:
        bound = {entry.name: bound_for(entry, existing, self._dialect) for entry in self._entries}
        keeps_rows = self._step.accumulates or self._context.append
        self._source.expect(self._untouched(bound), self._dialect, keeps_rows=keeps_rows)
        typed, schema = self._settle(bound)
        made = {entry.name: self._field(entry, bound[entry.name], schema, typed) for entry in self._entries}
        fields = tuple(self._with_id(entry, made, bound, schema) for entry in self._entries)
        source = self._source
        if not isinstance(source, FilteringSource):
            condition = self._expression(self._condition, typed, self._step.place, is_condition=True)
            source = FilteredSource(source, schema, condition, max_rejects=self._step.max_rejects)
        cursors = {name: typed[self._feeds.cursor(name)] for name in self._step.cursors}
        untyped = tuple(column.name for column in self._schema.columns if column.type.kind is Kind.UNKNOWN)
        warnings = *self._source.warnings, *self._unfed()
        refs = [entry.ref for _, entry in numbered_children(self._step, self._context) if entry.ref]
        found_by = tuple(name for ref in refs[:1] for name, _ in ref.pairs)
        return Plan(fields, source, schema, cursors, warnings, untyped, self._parents, found_by)

    def _untouched(self, bound: _Bound) -> dict[str, DataType]:
        """The source's columns that are only copied, with the types that the target already has for them."""
        used = {entry.source for entry in self._entries if entry.type or entry.calls or entry.calculation}
        copies = {entry.source: bound[entry.name] for entry in self._entries if entry.source not in used}
        return {name: stored for name, stored in copies.items() if name and stored}

    def _unfed(self) -> Iterable[str]:
        for entry in self._entries if self._step.source else ():
            if entry.source is None and not (entry.is_derived or entry.calls):
                yield f"nothing feeds the column {entry.name!r}, so it is NULL ({entry.place})"

    def _settle(self, bound: _Bound) -> tuple[dict[str, Column], Schema]:
        """The columns that are compared, with the types in which they compare; and all, as batches bring them."""
        hints: dict[str, DataType | None] = {}
        known: dict[str, DataType] = {}
        for entry in self._entries:
            if entry.source is None or entry.calculation:
                continue
            hint = types.TEXT if reads_text(entry.calls) else bound[entry.name]
            if hint and not entry.calls and (entry.type or hint.kind is not Kind.TEXT):
                known.setdefault(entry.source, hint)
            # Text keeps the spelling, which no other reader of the column may then change.
            if entry.source not in hints or (hint and hint.kind is Kind.TEXT):
                hints[entry.source] = hint
        hints = dict(self._key_hints()) | hints
        compared = self._feeds.compared(self._condition)
        judged = self._source.settle({name: None for name in compared if name not in known})
        typed = {
            name: replace(judged[name], type=known[name])
            if name in known and judged[name].type.kind is Kind.UNKNOWN
            else unambiguous(judged[name])
            for name in compared
        }
        for name in compared:
            if name not in known and (hints.get(name) or types.UNKNOWN).kind is not Kind.TEXT:
                hints[name] = None
        return typed, self._source.settle(hints)

    def _key_hints(self) -> Iterator[tuple[str, DataType]]:
        """For the source's columns that a `ref` or an `id` reads itself."""
        for entry in self._entries if self._step.source else ():
            for name in entry.id_from:
                if not self._feeds.id_part(name, entry):
                    yield self._feeds.column(name, entry.place), types.TEXT
            if entry.ref:
                matched = self._parents[entry.name].matched
                yield from zip(self._feeds.looked_up(entry), (column.type for column in matched), strict=True)

    def _with_id(self, entry: Entry, made: Mapping[str, Field], bound: _Bound, schema: Schema) -> Field:
        """An id comes after the fields that it is made of."""
        if not entry.id_from or self._step.source is None:
            return made[entry.name]
        parts = []
        for name in entry.id_from:
            if own := self._feeds.id_part(name, entry):
                part = made[own]
                # What is inferred may be otherwise in the next load; the column that was made for it stays.
                meant = (bound[own] or self._dialect.choose(part.type)) if part.inferred else part.type
            else:
                column = schema[self._feeds.column(name, entry.place)]
                part = Field(column.name, Chain(column.type), column)
                # A batch's 2.5 is 2.50 or 2.500 as text, by the other rows of the day.
                is_text = self._schema[column.name].type.kind is Kind.UNKNOWN and column.name not in self._made
                meant = types.TEXT if is_text else column.type
            if part.template or part.chain.volatile:
                what = "is a template; name its columns" if part.template else "differs in every run"
                raise StepError(f'{entry.place}: "id" cannot be made from {name!r}, which {what}')
            parts.append((part, meant))
        return replace(made[entry.name], chain=Chain(types.UUID), expression=StableId(parts))

    def _expression(
        self, sql: str, typed: Mapping[str, Column], place: str, *, is_condition: bool = False
    ) -> Expression | None:
        if not sql:
            return None
        from popetl.transforms.expressions import Expression

        with placed(place):
            return Expression(sql, [typed[name] for name in self._feeds.read_by(sql, place)], is_condition=is_condition)

    def _field(self, entry: Entry, into: DataType | None, schema: Schema, typed: Mapping[str, Column]) -> Field:
        if entry.ref:
            parent = self._parents[entry.name]
            lookup = Lookup(parent, [unambiguous(schema[name]) for name in self._feeds.looked_up(entry)])
            return Field(
                entry.name, Chain(parent.key.type), expression=lookup, declared=_declared(entry, self._dialect)
            )
        source = unambiguous(schema[entry.source]) if entry.source is not None and not entry.calculation else None
        expression = self._expression(sql_of(entry), typed, entry.place)
        if expression and into and into.kind in (Kind.DECIMAL, Kind.INTEGER):
            expression.drop_float_noise()
        start = expression.type if expression else source.type if source else types.TEXT
        start = types.TEXT if start.kind is Kind.UNKNOWN else start
        with placed(entry.place):
            chain = bind(entry.calls, Given(start, into, self._context.started))
        field = Field(
            entry.name, chain, source, expression, self._feeds.template(entry), _declared(entry, self._dialect)
        )
        is_unfed = not (field.inputs or entry.calls or entry.calculation)
        is_open = is_unfed or any(self._schema[name].type.kind is Kind.UNKNOWN for name in field.reads)
        return replace(field, inferred=is_open and not entry.type)
