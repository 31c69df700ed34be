"""A mapping set against its source: where each target column's values come from, and their types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from popetl.connectors.base import FilteringSource, Source
from popetl.dialects.base import Dialect
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema, match_name, suggest
from popetl.model.types import DataType, Kind
from popetl.spec.steps import Entry, MappingStep, Template
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params
from popetl.steps.feeds import behind_alias, fed_entries
from popetl.steps.filtering import FilteredSource
from popetl.steps.keys.children import numbered_children
from popetl.steps.keys.ids import StableId
from popetl.steps.keys.parents import Lookup, Parent
from popetl.steps.transforming.chain import NO_TRANSFORMS, Transforms
from popetl.transforms.registry import Chain, Given, bind, reads_text
from popetl.transforms.templates import fill_template, parse_template

if TYPE_CHECKING:
    from popetl.transforms.expressions import Expression


# They are written like columns.
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")


class Calculation(Protocol):
    """A SQL expression, the lookup of a `ref`, or an `id`."""

    @property
    def columns(self) -> Sequence[Column]:
        """Those of the source that it reads."""

    def evaluate(self, data: pa.RecordBatch) -> pa.Array: ...


@dataclass(frozen=True)
class Field:
    """One target column. With no `source`, `expression` or `template` it starts as NULL."""

    name: str
    chain: Chain
    source: Column | None = None
    expression: Calculation | None = None
    template: Template | None = None
    declared: DataType | None = None
    # Its type follows from today's values, and may be another tomorrow.
    inferred: bool = False

    @property
    def type(self) -> DataType:
        return self.declared or self.chain.type

    @property
    def copied(self) -> Column | None:
        """The source column, if no function comes between."""
        return None if self.chain.changes else self.source

    @property
    def reads(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def column(self) -> Column:
        return Column(self.name, self.type, self.copied is None or self.copied.nullable)

    @property
    def inputs(self) -> Sequence[Column]:
        return self.expression.columns if self.expression else [self.source] if self.source else []

    def start(self, data: pa.RecordBatch, done: Mapping[str, pa.Array]) -> pa.Array:
        """Its values before any function. `done` are the finished columns, for a template."""
        if self.expression:
            return self.expression.evaluate(data)
        if template := self.template:
            parts = parse_template(template.text, len(template.columns))
            return fill_template(parts, [done[name] for name in template.columns], len(data))
        return data[self.source.name] if self.source else pa.nulls(len(data), pa.string())


@dataclass(frozen=True)
class Plan:
    fields: tuple[Field, ...]
    # With its `where` applied.
    source: FilteringSource
    # The source's columns as its batches bring them.
    schema: Schema
    # Those of `inc` and `partition`, by their names as written, with the types in which they compare.
    cursors: Mapping[str, Column]
    warnings: tuple[str, ...]
    # The columns for which the source declares no type.
    untyped: tuple[str, ...]
    # By the names of the fields that refer to them.
    parents: Mapping[str, Parent]
    # Where other steps refer to its `seq`: the columns by which the first of them finds a row.
    found_by: tuple[str, ...]
    # Fields read the batches as these leave them.
    transforms: Transforms = NO_TRANSFORMS

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def source_columns(self, *more: str) -> list[Column]:
        names = [field.source.name for field in self.fields if field.source]
        names += (name for field in self.fields for name in field.reads)
        names = [*(name for name in names if name not in self.transforms.made), *self.transforms.read]
        # Even a mapping that reads nothing has a row for each of the source's.
        return [self.schema[name] for name in dict.fromkeys([*names, *more] or self.schema.names[:1])]

    def carried(self, source_names: Iterable[str]) -> tuple[str, ...]:
        """The fields that copy these columns; none unless there is one for each."""
        copies = {field.copied.name: field.name for field in reversed(self.fields) if field.copied}
        found = tuple(None if name in self.transforms.made else copies.get(name) for name in source_names)
        return () if None in found else tuple(filter(None, found))


class Planner:
    def __init__(
        self,
        step: MappingStep,
        source: Source,
        dialect: Dialect,
        context: RunContext,
        parents: Mapping[str, Parent] | None = None,
    ) -> None:
        """`parents` are those of an earlier plan for this step, which need not be read again."""
        self._step = step
        self._source = source
        self._dialect = dialect
        self._context = context
        self._schema = source.schema()
        with self._explaining():
            self._entries = fed_entries(step, self._schema, sort_by_source=context.settings.sort_by_source)
        self._parents = parents or {entry.name: Parent(step, entry, context) for entry in step.refs}
        self._condition = ""
        if step.source and not isinstance(source, FilteringSource):
            self._condition = with_params(step.source, context.params).where

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """How the source was read is often the cause, and a plan that fails shows no warnings."""
        try:
            yield
        except StepError as error:
            error.args = ("; ".join([str(error), *self._source.warnings]),)
            raise

    def plan(self, existing: Schema | None = None) -> Plan:
        """Values that have no declared type are read for the columns in `existing`, not judged anew."""
        with self._explaining():
            return self._plan(existing)

    def _plan(self, existing: Schema | None) -> Plan:
        bound = {entry.name: self._bound_for(entry, existing) for entry in self._entries}
        keeps_rows = self._step.accumulates or self._context.append
        self._source.expect(self._untouched(bound), self._dialect, keeps_rows=keeps_rows)
        typed, schema = self._settle(bound)
        made = {entry.name: self._field(entry, bound[entry.name], schema, typed) for entry in self._entries}
        fields = tuple(self._with_id(made[entry.name], entry, made, bound, schema) for entry in self._entries)
        source = self._source
        if not isinstance(source, FilteringSource):
            condition = self._expression(self._condition, typed, self._step.place, is_condition=True)
            source = FilteredSource(source, schema, condition, max_rejects=self._step.max_rejects)
        cursors = {name: typed[self._cursor(name)] for name in self._step.cursors}
        untyped = tuple(column.name for column in self._schema.columns if column.type.kind is Kind.UNKNOWN)
        warnings = *self._source.warnings, *self._unfed()
        refs = [entry.ref for _, entry in numbered_children(self._step, self._context) if entry.ref]
        found_by = tuple(name for ref in refs[:1] for name, _ in ref.pairs)
        return Plan(fields, source, schema, cursors, warnings, untyped, self._parents, found_by)

    def _untouched(self, bound: Mapping[str, DataType | None]) -> dict[str, DataType]:
        """The source's columns that are only copied, with the types that the target already has for them."""
        used = {entry.source for entry in self._entries if entry.type or entry.calls or entry.calculation}
        copies = {entry.source: bound[entry.name] for entry in self._entries if entry.source not in used}
        return {name: stored for name, stored in copies.items() if name and stored}

    def _declared(self, entry: Entry) -> DataType | None:
        return self._dialect.declared(entry.type) if entry.type else None

    def _bound_for(self, entry: Entry, existing: Schema | None) -> DataType | None:
        column = existing.find(entry.name) if existing else None
        return self._declared(entry) or (column.type if column and column.type.kind is not Kind.UNKNOWN else None)

    def _unfed(self) -> Iterable[str]:
        for entry in self._entries if self._step.source else ():
            if entry.source is None and not (entry.is_derived or entry.calls):
                yield f"nothing feeds the column {entry.name!r}, so it is NULL ({entry.place})"

    def _source_name(self, name: str, place: str) -> str:
        found = match_name(name, self._schema.names)
        if found is None:
            raise StepError(
                f"{place}: the source {self._step.source} has no column {name!r}; {suggest(name, self._schema.names)}"
            )
        return found

    def _reads(self, sql: object, place: str) -> list[str]:
        if not sql or not isinstance(sql, str):
            return []
        from popetl.transforms.expressions import names_in

        try:
            names = [name for name in names_in(sql) if self._schema.find(name) or name.lower() not in _CLOCKS]
            return list(dict.fromkeys(self._source_name(name, place) for name in names))
        except ValueError as error:
            raise StepError(f"{place}: {error}") from None

    def _compared(self) -> list[str]:
        step = self._step
        names = [name for entry in self._entries for name in self._reads(entry.calculation, entry.place)]
        return [*names, *map(self._cursor, step.cursors), *self._reads(self._condition, step.place)]

    def _cursor(self, name: str) -> str:
        """It may go by its name in the source, in the target, or behind a query's alias."""
        feeds = {entry.name.casefold(): entry.source for entry in self._entries}
        known = match_name(name, self._schema.names) or feeds.get(name.casefold())
        return (
            known
            or behind_alias(Entry(name, name), self._step, self._schema)
            or self._source_name(name, self._step.place)
        )

    def _settle(self, bound: Mapping[str, DataType | None]) -> tuple[dict[str, Column], Schema]:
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
        compared = self._compared()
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
                if not self._id_part(name, entry):
                    yield self._source_name(name, entry.place), types.TEXT
            if entry.ref:
                matched = self._parents[entry.name].matched
                yield from zip(self._looked_up(entry), (column.type for column in matched), strict=True)

    def _looked_up(self, entry: Entry) -> list[str]:
        return [self._source_name(name, entry.place) for _, name in entry.ref.pairs] if entry.ref else []

    def _id_part(self, name: str, own: Entry) -> str | None:
        """The target's column of that name, else the one that copies the source's."""
        others = [entry for entry in self._entries if entry is not own]
        copies = {e.source: e.name for e in reversed(others) if e.source and not (e.calls or e.calculation)}
        return match_name(name, [entry.name for entry in others]) or copies.get(match_name(name, copies) or "")

    def _with_id(
        self,
        field: Field,
        entry: Entry,
        made: Mapping[str, Field],
        bound: Mapping[str, DataType | None],
        schema: Schema,
    ) -> Field:
        """An id comes after the fields that it is made of."""
        if not entry.id_from or self._step.source is None:
            return field
        parts = []
        for name in entry.id_from:
            if own := self._id_part(name, entry):
                part = made[own]
                # What is inferred may be otherwise in the next load; the column that was made for it stays.
                meant = (bound[own] or self._dialect.choose(part.type)) if part.inferred else part.type
            else:
                column = schema[self._source_name(name, entry.place)]
                part = Field(column.name, Chain(column.type), column)
                meant = types.TEXT if self._schema[column.name].type.kind is Kind.UNKNOWN else column.type
            if part.template or part.chain.volatile:
                what = "is a template; name its columns" if part.template else "differs in every run"
                raise StepError(f'{entry.place}: "id" cannot be made from {name!r}, which {what}')
            parts.append((part, meant))
        return replace(field, chain=Chain(types.UUID), expression=StableId(parts))

    def _expression(
        self, sql: object, typed: Mapping[str, Column], place: str, *, is_condition: bool = False
    ) -> Expression | None:
        if not sql or not isinstance(sql, str):
            return None
        from popetl.transforms.expressions import Expression

        try:
            return Expression(sql, [typed[name] for name in self._reads(sql, place)], is_condition=is_condition)
        except ValueError as error:
            raise StepError(f"{place}: {error}") from None

    def _field(self, entry: Entry, into: DataType | None, schema: Schema, typed: Mapping[str, Column]) -> Field:
        if entry.ref:
            parent, names = self._parents[entry.name], self._looked_up(entry) if self._step.source else []
            lookup = Lookup(parent, [unambiguous(schema[name]) for name in names])
            return Field(entry.name, Chain(parent.key.type), expression=lookup, declared=self._declared(entry))
        source = unambiguous(schema[entry.source]) if entry.source is not None and not entry.calculation else None
        expression = self._expression(entry.calculation, typed, entry.place)
        if expression and into and into.kind in (Kind.DECIMAL, Kind.INTEGER):
            expression.drop_float_noise()
        inputs: Sequence[Column] = expression.columns if expression else [source] if source else []
        start = expression.type if expression else source.type if source else types.TEXT
        start = types.TEXT if start.kind is Kind.UNKNOWN else start
        try:
            chain = bind(entry.calls, Given(start, into, self._context.started))
        except ValueError as error:
            raise StepError(f"{entry.place}: {error}") from None
        is_open = not (inputs or entry.calls or entry.calculation) or any(
            self._schema[column.name].type.kind is Kind.UNKNOWN for column in inputs
        )
        template = self._template(entry) if isinstance(entry.calculation, Template) else None
        return Field(entry.name, chain, source, expression, template, self._declared(entry), is_open and not entry.type)

    def _template(self, entry: Entry) -> Template:
        assert isinstance(entry.calculation, Template)
        ready = [
            other.name
            for at, other in enumerate(self._entries)
            if at < self._entries.index(entry) or not isinstance(other.calculation, Template)
        ]
        for name in entry.calculation.columns:
            if match_name(name, ready) is None:
                raise StepError(f"{entry.place}: the target has no column {name!r} to use; {suggest(name, ready)}")
        names = tuple(match_name(name, ready) or "" for name in entry.calculation.columns)
        return replace(entry.calculation, columns=names)


def unambiguous(column: Column) -> Column:
    if column.ambiguity:
        raise StepError(f"the column {column.name!r} {column.ambiguity}")
    return column
