from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Iterator, Sequence
from decimal import Decimal
from operator import length_hint
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.dialects.sqlite import affinity
from popetl.model import types
from popetl.model.errors import Misfit, StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import Kind, Quirk
from popetl.values.arrow import require
from popetl.values.text import matches, to_text

_AS_THEY_ARE = (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.BINARY)
# Old builds take no more parameters.
_VALUES_AT_ONCE = 999
# Python's objects are made a few at a time, so that they are bound and freed while in the processor's cache.
_OBJECTS_AT_ONCE = 32_000
_READS_AS_A_NUMBER = r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*"

Bound: TypeAlias = "pa.Array | list[Any]"


class SqliteWriter(Writer):
    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        dialect = connector.dialect
        self._connector = connector
        self._columns = columns
        self._head = f"{dialect.insert} INTO {dialect.table(table)} ({dialect.names(c.name for c in columns)}) VALUES "
        # A trigger's RAISE may keep part of a statement, or end the transaction, so its row must be known at once.
        own = f"tbl_name = {dialect.literal(table.name)} COLLATE NOCASE"
        has_triggers = connector.first(f"SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND {own}")
        self._rows_at_once = 1 if has_triggers else max(_VALUES_AT_ONCE // len(columns), 1)

    def encode(self, data: pa.RecordBatch) -> list[Bound]:
        return [_bound(array, column) for array, column in zip(data, self._columns, strict=True)]

    def write(self, data: list[Bound]) -> None:
        step = self._rows_at_once * max(_OBJECTS_AT_ONCE // (self._rows_at_once * len(data)), 1)
        for start in range(0, len(data[0]), step):
            parts = (column[start : start + step] for column in data)
            try:
                self._insert([p if isinstance(p, list) else p.to_pylist() for p in parts], self._rows_at_once)
            except Misfit as misfit:
                raise Misfit(start + misfit.row, misfit.reason) from None

    def write_raw(self, blocks: Iterator[bytes]) -> None:
        width = len(self._columns)
        for values in map(marshal.loads, blocks):
            try:
                self._insert([values[at::width] for at in range(width)], self._rows_at_once)
            except Misfit as misfit:
                row = tuple(values[misfit.row * width :][:width])
                raise StepError(f"the row {row!r:.300} {misfit.reason}") from None

    def _insert(self, columns: list[list[Any]], rows_at_once: int, first: int = 0) -> None:
        """From row `first`. A statement for many rows is twice as quick; if it is refused, they go singly."""
        statement = self._head + ", ".join([f"({', '.join('?' * len(columns))})"] * rows_at_once)
        rows, left = len(columns[0]), [iter(column[first:] if first else column) for column in columns]
        with self._connector.translating():
            try:
                self._connector.session.executemany(statement, zip(*left * rows_at_once, strict=False))
                done = rows - (rows - first) % rows_at_once
            except sqlite3.IntegrityError as error:
                done = rows - length_hint(left[0]) - rows_at_once
                if rows_at_once == 1:
                    raise Misfit(done, f"was refused: {error}") from None
        if done < rows:
            self._insert(columns, 1, done)


def _bound(array: pa.Array, column: Column) -> Bound:
    """The values in a form that SQLite stores unchanged."""
    target = column.type
    if target.kind is Kind.DECIMAL and target.has(Quirk.FLOAT_BACKED):
        # SQLite's own reading of digits can be off in the last place.
        if (target.precision or 99) > 15:
            return [None if digits is None else _nearest(Decimal(digits)) for digits in to_text(array).to_pylist()]
        # Both numbers are exact in a float, so their quotient is the nearest one.
        unscaled = array.view(pa.decimal128(array.type.precision, 0)).cast(pa.int64()).cast(pa.float64())
        array = pc.divide(unscaled, 10.0**array.type.scale)
    elif target.kind not in _AS_THEY_ARE:
        array = to_text(array)
        if target.kind not in types.MOMENTS and affinity(target.native) not in ("TEXT", "BLOB"):
            kept = pc.or_(pc.invert(matches(array, _READS_AS_A_NUMBER)), matches(array, r"0|-?[1-9]\d{0,17}"))
            with in_column(column.name):
                require(kept, f"would become a number in a column of type {target}; declare the column TEXT")
    return array


def _nearest(number: Decimal) -> int | float:
    whole = number == number.to_integral_value() and types.BIGINT.low <= number <= types.BIGINT.high
    return int(number) if whole else float(number)
