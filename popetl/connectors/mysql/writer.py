"""LOAD DATA LOCAL, or INSERT where the server forbids it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import StreamingWriter
from popetl.connectors.mysql.infile import offering
from popetl.connectors.sql.rows import tab_lines
from popetl.dialects.sql import TableName
from popetl.model.errors import ConnectionLost, Misfit, StepError
from popetl.model.schema import Column
from popetl.model.types import NUMBERS, DataType, Kind
from popetl.values.text import joined_bytes, to_hex, to_text

if TYPE_CHECKING:
    from popetl.connectors.mysql.connector import MysqlConnector

# About replication and deprecated syntax, not about values.
_HARMLESS = (1287, 1592, 1681)
_NAMES_NO_ROW = re.compile(r"(?i)constraint|duplicate entry")
_FORBIDDEN = re.compile(r"(?i)local data is disabled|local infile|used command is not allowed")
# A batch, and its lines if the server takes files.
Encoded: TypeAlias = "tuple[pa.RecordBatch, pa.Buffer | None]"


class MysqlWriter(StreamingWriter):
    def __init__(self, connector: MysqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        self._connector = connector
        self._dialect = connector.dialect
        self._table = connector.dialect.table(table)
        self._columns = columns

    def encode(self, data: pa.RecordBatch) -> Encoded:
        return data, tab_lines([_spelled(array) for array in data]) if self._connector.loads_files else None

    def write_together(self, batches: Iterator[Encoded]) -> None:
        sent: list[pa.RecordBatch] = []
        self._connector.execute("SAVEPOINT popetl_batch")
        try:
            self._send(batches, sent)
        except StepError as error:
            if type(error) is StepError and sent and _NAMES_NO_ROW.search(str(error)):
                self._find_refused(pa.concat_arrays([self._tuples(data) for data in sent]))
            raise

    def _find_refused(self, rows: pa.Array) -> None:
        """Raises Misfit for the first row that the server refuses, found by halving."""
        first = 0
        while len(rows):
            half = (len(rows) + 1) // 2
            self._connector.execute("ROLLBACK TO SAVEPOINT popetl_batch")
            try:
                self._insert(rows[:half], first)
                self._connector.execute("SAVEPOINT popetl_batch")
                rows, first = rows[half:], first + half
            except StepError as error:
                if half == 1:
                    raise Misfit(first, f"was refused: {error}") from None
                rows = rows[:half]

    def _send(self, batches: Iterator[Encoded], sent: list[pa.RecordBatch]) -> None:
        def lines() -> Iterator[pa.Buffer]:
            for data, text in batches:
                sent.append(data)
                yield text

        if self._connector.loads_files:
            try:
                with offering(self._connector.session, lines()):
                    return self._store(self._loading(), 0, lambda: sum(map(len, sent)))
            except StepError as error:
                if sent or not _FORBIDDEN.search(str(error)):
                    raise
                self._connector.loads_files = False
        for data, _ in batches:
            first = sum(map(len, sent))
            sent.append(data)
            self._insert(self._tuples(data), first)
        return None

    def _tuples(self, data: pa.RecordBatch) -> pa.Array:
        literals = [_literal(_spelled(array), column.type) for array, column in zip(data, self._columns, strict=True)]
        return pc.binary_join_element_wise(",(", pc.binary_join_element_wise(*literals, ","), ")", "")

    def _loading(self) -> str:
        fields, decoded = [], []
        for at, column in enumerate(self._columns):
            name, is_bit = self._dialect.quote(column.name), column.type.native.startswith("bit")
            if is_bit or column.type.kind is Kind.BINARY:
                decoded.append(f"{name} = CAST(@v{at} AS UNSIGNED)" if is_bit else f"{name} = UNHEX(@v{at})")
                name = f"@v{at}"
            fields.append(name)
        return (
            f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {self._table} "
            "CHARACTER SET utf8mb4 FIELDS TERMINATED BY X'09' ESCAPED BY X'5c' LINES TERMINATED BY X'0a' "
            f"({', '.join(fields)})" + (f" SET {', '.join(decoded)}" if decoded else "")
        )

    def _insert(self, rows: pa.Array, first: int) -> None:
        values = joined_bytes(rows)
        if len(values) > self._connector.packet_bytes // 2 and (half := len(rows) // 2):
            self._insert(rows[:half], first)
            self._insert(rows[half:], first + half)
            return
        if len(values) > self._connector.packet_bytes:
            raise Misfit(first, "is too long for the server's max_allowed_packet")
        names = self._dialect.names(column.name for column in self._columns)
        statement = f"INSERT INTO {self._table} ({names}) VALUES {values[1:].to_pybytes().decode()}"
        self._store(statement, first, lambda: len(rows))

    def _store(self, statement: str, first: int, count_sent: Callable[[], int]) -> None:
        """LOAD DATA LOCAL cuts, clamps and drops with only a warning, so any warning fails."""
        try:
            with self._connector.translating():
                cursor = self._connector.session.cursor()
                cursor.execute(statement)
        except ConnectionLost:
            raise
        except StepError as error:
            raise self._refusal(error, range(first, first + count_sent())) from None
        stored, rows = cursor.rowcount, range(first, first + count_sent())
        for _, code, message in self._connector.rows("SHOW WARNINGS") if cursor.warning_count else ():
            if code not in _HARMLESS:
                raise self._refusal(StepError(message).about_a_row(True), rows)
        if stored < len(rows):
            raise StepError(f"the server stored {stored} of {len(rows)} rows")

    def _refusal(self, error: StepError, rows: range) -> Exception:
        message = str(error)
        place = re.search(r"for column (.*) at row (\d+)$", message)
        if place is None or int(place[2]) > len(rows):
            return StepError(message).about_a_row(error.is_about_a_row)
        names = (column.name for column in self._columns)
        column = next((name for name in names if place[1].endswith((f"'{name}'", self._dialect.quote(name)))), None)
        return Misfit(rows[int(place[2]) - 1], f"was refused: {message[: place.start()].strip()}", column)


def _spelled(array: pa.Array) -> pa.Array:
    if pa.types.is_binary(array.type):
        return to_hex(array)
    if pa.types.is_timestamp(array.type):  # the session's zone is UTC where that matters
        return to_text(array.view(pa.timestamp(array.type.unit)))
    # The shortest spelling of the largest float is larger than the server takes.
    return to_text(array.cast(pa.float64()) if array.type == pa.float32() else array)


def _literal(text: pa.Array, data_type: DataType) -> pa.Array:
    if data_type.kind is Kind.BINARY:
        text = pc.binary_join_element_wise("X'", text, "'", "")
    elif data_type.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER):
        # In hexadecimal it means the same with and without NO_BACKSLASH_ESCAPES.
        text = pc.binary_join_element_wise("_utf8mb4 X'", to_hex(text), "'", "")
    elif data_type.kind is Kind.FLOAT or data_type.kind not in NUMBERS:
        text = pc.binary_join_element_wise("'", text, "'", "")
    return text.fill_null("NULL")
