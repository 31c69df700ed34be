"""Reading a table or a query, whole or in slices."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import pyarrow as pa

from popetl.connectors.base import Batch, Connector, Estimate, FilteringSource, RawBatch, Slice
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName, users_condition, where
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema, suggest
from popetl.model.types import Kind
from popetl.values.text import to_text


@dataclass(frozen=True)
class SqlSlice(Slice):
    query: str
    columns: tuple[Column, ...]
    snapshot: str

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        return self._joined(connector).read(self.query, self.columns)

    def raw_batches(self, connector: Connector) -> Generator[RawBatch, None, None]:
        return self._joined(connector).read_raw(self.query)

    def _joined(self, connector: Connector) -> SqlConnector:
        assert isinstance(connector, SqlConnector)
        connector.open_snapshot(self.snapshot)
        return connector


class SqlSource(FilteringSource):
    # Of a key by whose ranges rows can be divided.
    ranged_kinds: ClassVar[tuple[Kind, ...]] = (Kind.INTEGER,)
    bytes_per_value: ClassVar[int] = 16

    def __init__(self, connector: SqlConnector, endpoint: Endpoint) -> None:
        self.connector = connector
        self.dialect = dialect = connector.dialect
        self.table: TableName | None = None
        self.conditions: tuple[str, ...] = (users_condition(endpoint.where),)
        if endpoint.query:
            self.relation = f"{dialect.subquery(endpoint.query)} popetl_query"
            self._schema = _unconstrained(connector.catalog.describe_query(endpoint.query))
            return
        self.table = connector.catalog.resolve(endpoint.object)
        self.relation = dialect.table(self.table)
        schema = connector.catalog.describe(self.table)
        if schema is None:
            others = connector.catalog.tables(self.table.schema)
            raise StepError(f"the source {endpoint} does not exist; {suggest(self.table.name, others)}")
        self._schema = schema

    def schema(self) -> Schema:
        return self._schema

    def select(self, selection: str, *conditions: str) -> str:
        return f"SELECT {selection} FROM {self.relation}{where((*self.conditions, *conditions))}"

    def completed(self, query: str) -> str:
        """A query on the relation, with whatever must stand around it."""
        return query

    def sized(self, rows: int, columns: Sequence[Column]) -> Estimate:
        return Estimate(rows * len(columns) * self.bytes_per_value, rows)

    @property
    def ranged_key(self) -> str | None:
        first = next((self._schema[name] for name in self._schema.primary_key), None)
        return self.dialect.quote(first.name) if first and first.type.kind in self.ranged_kinds else None

    def shares(self, parts: int) -> list[str]:
        """Conditions that divide the rows: by default, ranges of an integer that starts the primary key."""
        return self.key_ranges(key, parts) if (key := self.ranged_key) else [""]

    def key_ranges(self, key: str, parts: int) -> list[str]:
        """Even ranges of an indexed integer that is never NULL. The first and the last are open."""
        low, high = (self.connector.value(f"SELECT {end}({key}) FROM {self.relation}") for end in ("MIN", "MAX"))
        if low is None:
            return [""]
        low, high = int(low), int(high)
        return ranges(key, sorted({low + (high - low + 1) * part // parts for part in range(1, parts)}))

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        self.connector.open_snapshot()
        selection = ", ".join(map(self.connector.selected, columns))
        snapshot = self.connector.share_snapshot()
        return [
            SqlSlice(self.completed(self.select(selection, share)), tuple(columns), snapshot)
            for share in (self.shares(parts) if parts > 1 and self.table else [""])
        ]

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        return self.connector.raw_format(columns)

    def fingerprint(self, columns: Sequence[Column]) -> tuple[int, int] | None:
        """The number of rows and a sum of their digests, if the server can give them.

        Two sources with one `raw_format` and one fingerprint hold the same rows.
        """
        return None

    def within(self, span: Span) -> Self:
        part = copy(self)
        part.conditions = (*self.conditions, self.dialect.within(span))
        return part

    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        self.connector.open_snapshot()
        column = Column(span.column, span.type)
        # Qualified, the name cannot mean the selected expression.
        qualified = f"{self.relation if self.table else 'popetl_query'}.{self.dialect.quote(span.column)}"
        order = self.dialect.ordered(qualified, span.type) + (" DESC" if greatest else "")
        query = self.select(self.connector.selected(column), self.dialect.within(span))
        query = self.completed(self.dialect.first(f"{query} ORDER BY {order}"))
        for batch in list(self.connector.read(query, [column])):
            values = batch.data.column(0)
            bound: str = to_text(values.cast(pa.float64()) if values.type == pa.float32() else values)[0].as_py()
            return bound
        return None

    def close(self) -> None:
        self.connector.rollback()


def ranges(key: str, bounds: Sequence[object]) -> list[str]:
    return [
        " AND ".join(f"{key} {sign} {bound}" for sign, bound in ((">=", low), ("<", high)) if bound is not None)
        for low, high in pairwise((None, *bounds, None))
    ]


def _unconstrained(schema: Schema) -> Schema:
    for name in schema.names:
        if schema.names.count(name) > 1:
            raise StepError(f"the query gives two columns the name {name!r}; give one another with AS")
    return Schema(tuple(replace(column, nullable=True) for column in schema.columns))
