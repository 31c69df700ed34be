"""Reading and writing through nothing but a DB-API cursor."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, ClassVar

import pyarrow as pa

from popetl.connectors.base import Batch, Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.rows import flat_blocks
from popetl.dialects.sql import TableName
from popetl.model.errors import ConnectionLost, Misfit, StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, NUMBERS, Kind
from popetl.values.text import to_text

_SHORT = (*NUMBERS, *MOMENTS, Kind.BOOLEAN, Kind.TIME, Kind.UUID)
_BOUND_AS_THEY_ARE = (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.BINARY)


def to_arrow(values: list[Any], column: Column) -> pa.Array:
    """Arrow chooses the type, as it would cut values to fit a given one. Where it has none, they become text."""
    if column.type.kind is not Kind.UUID:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def batches_of(
    rows: Iterator[Any], columns: Sequence[Column], arrow: Callable[[list[Any], Column], pa.Array] = to_arrow
) -> Iterator[Batch]:
    width, names = len(columns), [column.name for column in columns]
    unbounded = [at for at, column in enumerate(columns) if column.type.kind not in _SHORT]
    for values in flat_blocks(rows, width, unbounded):
        yield Batch(pa.record_batch([arrow(values[at::width], c) for at, c in enumerate(columns)], names))


def fetched(
    connector: SqlConnector,
    query: str,
    columns: Sequence[Column],
    arrow: Callable[[list[Any], Column], pa.Array] = to_arrow,
) -> Generator[Batch, None, None]:
    with connector.translating(), closing(connector.session.cursor()) as cursor:
        cursor.execute(query)
        yield from batches_of(iter(cursor.fetchone, None), columns, arrow)


class RowWriter(Writer):
    """`executemany`, inside a transaction. Savepoints find the row that the server refuses."""

    # Empty where the system has none, or no statement to release one.
    savepoint: ClassVar[str] = "SAVEPOINT popetl_batch"
    release: ClassVar[str] = "RELEASE SAVEPOINT popetl_batch"
    undo: ClassVar[str] = "ROLLBACK TO SAVEPOINT popetl_batch"

    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column], mark: str = "?") -> None:
        dialect = connector.dialect
        self.connector = connector
        self.columns = columns
        head = f"{dialect.insert} INTO {dialect.table(table)} ({dialect.names(column.name for column in columns)})"
        marks = ", ".join(self.placeholder(column, mark) for column in columns)
        self.statement = f"{head.replace('%', '%%') if mark == '%s' else head}{dialect.insert_option} VALUES ({marks})"

    def placeholder(self, column: Column, mark: str) -> str:
        return mark

    def bound(self, array: pa.Array, column: Column) -> pa.Array:
        """The values to bind. As text, drivers cannot round a decimal or drop a zone."""
        is_plain = column.type.kind in _BOUND_AS_THEY_ARE and not pa.types.is_decimal(array.type)
        return array if is_plain else to_text(array)

    def encode(self, data: pa.RecordBatch) -> list[tuple[Any, ...]]:
        values = []
        for array, column in zip(data, self.columns, strict=True):
            with in_column(column.name):
                values.append(self.bound(array, column).to_pylist())
        return list(zip(*values, strict=True))

    def send(self, rows: Sequence[tuple[Any, ...]]) -> None:
        with closing(self.connector.session.cursor()) as cursor:
            cursor.executemany(self.statement, rows)

    def write(self, data: list[tuple[Any, ...]]) -> None:
        low, high = 0, len(data)
        refusal = self._attempt(data)
        if refusal is None:
            return
        while high - low > 1:
            middle = (low + high) // 2
            if earlier := self._attempt(data[low:middle]):
                high, refusal = middle, earlier
            else:
                low = middle
        raise Misfit(low, f"was refused: {refusal}")

    def _attempt(self, rows: Sequence[tuple[Any, ...]]) -> StepError | None:
        if self.savepoint:
            self.connector.execute(self.savepoint)
        try:
            with self.connector.translating():
                self.send(rows)
        except StepError as refusal:
            if type(refusal) is not StepError or not self.savepoint:
                raise
            try:
                self.connector.execute(self.undo)
            except ConnectionLost:
                raise
            except StepError:  # the failure has ended the transaction
                raise refusal from None
            return refusal
        if self.savepoint and self.release:
            self.connector.execute(self.release)
        return None
