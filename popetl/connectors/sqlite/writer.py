from __future__ import annotations

import marshal
import sqlite3
from collections.abc import Iterator, Sequence
from decimal import Decimal
from operator import length_hint
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.dialects.sqlite import affinity
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column
from popetl.model.types import Kind, Quirk
from popetl.values.arrow import require
from popetl.values.text import matches, to_text

_AS_THEY_ARE = (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.BINARY)
_READS_AS_A_NUMBER = r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*"


class SqliteWriter(Writer):
    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        dialect = connector.dialect
        self._connector = connector
        self._columns = columns
        self._insert = (
            f"{dialect.insert} INTO {dialect.table(table)} ({dialect.names(c.name for c in columns)}) "
            f"VALUES ({', '.join('?' * len(columns))})"
        )

    def write(self, data: pa.RecordBatch) -> None:
        self._insert_columns([_bound(array, column) for array, column in zip(data, self._columns, strict=True)])

    def write_raw(self, blocks: Iterator[bytes]) -> int:
        rows, width = 0, len(self._columns)
        for values in map(marshal.loads, blocks):
            try:
                self._insert_columns([values[at::width] for at in range(width)])
            except Misfit as misfit:
                row = tuple(values[misfit.row * width :][:width])
                raise StepError(f"the row {row!r:.300} {misfit.reason}") from None
            rows += len(values) // width
        return rows

    def _insert_columns(self, columns: list[list[Any]]) -> None:
        first = iter(columns[0])
        with self._connector.translating():
            try:
                self._connector.session.executemany(self._insert, zip(first, *columns[1:], strict=True))
            except sqlite3.IntegrityError as error:
                raise Misfit(len(columns[0]) - length_hint(first) - 1, f"was refused: {error}") from None


def _bound(array: pa.Array, column: Column) -> list[Any]:
    """The values as Python objects that SQLite stores unchanged."""
    target = column.type
    if target.kind is Kind.DECIMAL and target.has(Quirk.FLOAT_BACKED):
        # SQLite's own reading of digits can be off in the last place.
        if (target.precision or 99) > 15:
            return [None if digits is None else _nearest(Decimal(digits)) for digits in to_text(array).to_pylist()]
        array = to_text(array).cast(pa.float64())
    elif target.kind not in _AS_THEY_ARE:
        array = to_text(array)
        if target.kind not in types.MOMENTS and affinity(target.native) not in ("TEXT", "BLOB"):
            kept = pc.or_(pc.invert(matches(array, _READS_AS_A_NUMBER)), matches(array, r"0|-?[1-9]\d{0,17}"))
            try:
                require(kept, f"would become a number in a column of type {target}; declare the column TEXT")
            except Misfit as misfit:
                raise Misfit(misfit.row, misfit.reason, column.name) from None
    values: list[Any] = array.to_pylist()
    return values


def _nearest(number: Decimal) -> int | float:
    whole = number == number.to_integral_value() and types.BIGINT.low <= number <= types.BIGINT.high
    return int(number) if whole else float(number)
