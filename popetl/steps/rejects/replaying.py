"""Kept rows as a source, and the step that loads them."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby

import pyarrow as pa

from popetl.connectors.base import Batch, Connector, Slice, Source
from popetl.model.modes import Merge
from popetl.model.rejects import Group, Reject
from popetl.model.schema import Column, Schema
from popetl.model.types import TEXT, UNKNOWN, DataType, Kind
from popetl.spec.steps import MappingStep


def batches_of(schema: Schema, rejects: Sequence[Reject]) -> Iterator[Batch]:
    """In order. A column that a row lacks is NULL."""

    def layout(reject: Reject) -> pa.Schema:
        row = reject.row or {}
        return pa.schema((n, pa.binary() if isinstance(row.get(n), bytes) else pa.string()) for n in schema.names)

    for arrow, alike in groupby(rejects, layout):
        run = list(alike)
        places = [reject.place for reject in run]
        yield Batch(pa.RecordBatch.from_pylist([reject.row for reject in run], arrow), places.__getitem__)


@dataclass(frozen=True)
class KeptRows(Source, Slice):
    columns: Schema
    rejects: Sequence[Reject]
    untyped: Sequence[str] = ()

    serves_workers = False

    def schema(self) -> Schema:
        return self.settle({})

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        """As the source answered when the rows were read."""
        answers = {name: UNKNOWN for name in self.untyped if name not in hints}
        answers |= {name: TEXT for name in self.untyped if (hint := hints.get(name)) and hint.kind is Kind.TEXT}
        columns = (replace(c, type=answers.get(c.name, c.type)) for c in self.columns.columns)
        return replace(self.columns, columns=tuple(columns))

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        return [replace(self, columns=Schema(tuple(columns)))]

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        yield from batches_of(self.columns, self.rejects)


@dataclass(frozen=True, eq=False, kw_only=True)
class Retry(MappingStep):
    """It adds or merges one group's rows, and leaves the position and all other rows alone."""

    origin: MappingStep
    group: str
    # The source's column of `inc`, by which a merge with no `order_by` knows a newer row; empty if it cannot.
    position: str = ""

    @classmethod
    def of(cls, step: MappingStep, group: Group) -> Retry:
        assert step.source is not None
        merge = step.merge or (Merge() if step.inc and step.inc.lookback is not None else None)
        where = step.target.where if group.is_rescoped(step.name, step.target.where) else group.scope
        retry = replace(
            cls(
                **{field.name: getattr(step, field.name) for field in fields(MappingStep)}, origin=step, group=group.id
            ),
            source=replace(step.source, where=""),
            target=replace(step.target, where=where),
            append=merge is None,
            merge=merge and replace(merge, delete_missing=False),
            inc=None,
            partition=None,
            max_rejects=len(group.rejects),
            checks=tuple(check for check in step.checks if check.name != "min_rows"),
        )
        if group.stage == "store":  # the mapping has already been applied to a row that the target refused
            return replace(retry, entries=(), all_columns=True, transforms=())
        # A row with no position is loaded over any other.
        column = step.inc and group.schema.find(step.inc.column)
        if column and all((reject.row or {}).get(column.name) is not None for reject in group.rejects):
            return replace(retry, position=column.name)
        return retry
