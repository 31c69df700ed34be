"""COPY FROM: binary where pgpq can encode a batch, text otherwise."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.rows import tab_lines
from popetl.dialects.postgres import SENT_AS_TEXT
from popetl.dialects.sql import TableName
from popetl.model.errors import Misfit
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import from_hex, to_text


class PostgresWriter(Writer):
    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        dialect = connector.dialect
        self._connector = connector
        self._columns = columns
        self._copy = f"COPY {dialect.table(table)} ({dialect.names(c.name for c in columns)}) FROM STDIN"

    def encode(self, data: pa.RecordBatch) -> tuple[str, list[Any]]:
        arrays = [_binary_form(array, column.type) for array, column in zip(data, self._columns, strict=True)]
        if any(array is None for array in arrays):
            return "text", [memoryview(tab_lines([to_text(array) for array in data]))]
        return "binary", _encoded(pa.record_batch(arrays, data.schema.names))

    def write(self, data: tuple[str, list[Any]]) -> None:
        with self._connector.translating():
            try:
                self._send(*data)
            except (psycopg.DataError, psycopg.IntegrityError) as error:
                # One COPY a batch makes the server's line number a row of this batch.
                line = re.search(r"(?m)^COPY .*?, line (\d+)(?:, column (.*?)(?::|$))?", error.diag.context or "")
                if line is None:
                    raise
                column = error.diag.column_name or line[2]
                reason = f"was refused: {self._connector.failure(error)}"
                raise Misfit(
                    int(line[1]) - 1, reason, column if column in (c.name for c in self._columns) else None
                ) from None

    def write_raw(self, blocks: Iterator[bytes]) -> int:
        with self._connector.translating():
            return self._send("binary", blocks)

    def _send(self, form: str, blocks: Iterable[Any]) -> int:
        cursor = self._connector.session.cursor()
        with cursor.copy(f"{self._copy} (FORMAT {form})") as copy:
            for block in blocks:
                copy.write(block)
        return int(cursor.rowcount)


def _binary_form(array: pa.Array, target: DataType) -> pa.Array | None:
    """The array that pgpq encodes as exactly this type. Binary COPY itself checks nothing."""
    if target.dialect != "postgres" or target.kind is Kind.OTHER or target.native in SENT_AS_TEXT:
        return None
    if target.kind is Kind.UUID:
        return from_hex(pc.replace_substring(array, "-", ""))
    if target.native == "jsonb":
        return pc.binary_replace_slice(array, 0, 0, "\x01")  # the format's version
    if target.kind is Kind.DECIMAL and not pa.types.is_decimal128(array.type):
        return None
    return array if array.type == arrow_type(target) else None


def _encoded(data: pa.RecordBatch) -> list[bytes]:
    from pgpq import ArrowToPostgresBinaryEncoder

    encoder = ArrowToPostgresBinaryEncoder(data.schema)
    return [encoder.write_header(), encoder.write_batch(data), encoder.finish()]
