"""A mapping set against its source: where each target column's values come from, and their types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from popetl.connectors.base import FilteringSource
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType
from popetl.spec.steps import Template
from popetl.steps.transforming.chain import NO_TRANSFORMS, Transforms
from popetl.transforms.registry import Chain
from popetl.transforms.templates import fill_template, parse_template

if TYPE_CHECKING:
    from popetl.steps.keys.parents import Parent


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


def unambiguous(column: Column) -> Column:
    if column.ambiguity:
        raise StepError(f"the column {column.name!r} {column.ambiguity}")
    return column
