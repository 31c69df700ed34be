"""COPY FROM: binary where pgpq can encode a batch, text otherwise."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import StreamingWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.rows import tab_lines
from popetl.dialects.postgres import SENT_AS_TEXT
from popetl.dialects.sql import TableName
from popetl.model.errors import Misfit
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import from_hex, to_text

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# What stands before and after the rows in each format.
_FRAMES = {"binary": (_HEADER, _TRAILER), "text": (b"", b"")}


class Encoded(NamedTuple):
    form: str
    blocks: list[Any]
    rows: int


class PostgresWriter(StreamingWriter):
    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        dialect = connector.dialect
        self._connector = connector
        self._columns = columns
        self._copy = f"COPY {dialect.table(table)} ({dialect.names(c.name for c in columns)}) FROM STDIN"

    def encode(self, data: pa.RecordBatch) -> Encoded:
        arrays = [_binary_form(array, column.type) for array, column in zip(data, self._columns, strict=True)]
        if any(array is None for array in arrays):
            return Encoded("text", [memoryview(tab_lines([to_text(array) for array in data]))], len(data))
        return Encoded("binary", _encoded(pa.record_batch(arrays, data.schema.names)), len(data))

    def write_together(self, batches: Iterator[Encoded]) -> None:
        # The server's own count leaves out rows that a trigger drops.
        counts: list[int] = []

        def blocks(alike: Iterable[Encoded]) -> Iterator[Any]:
            for batch in alike:
                counts.append(batch.rows)
                yield from batch.blocks

        for form, alike in groupby(batches, attrgetter("form")):
            head, tail = _FRAMES[form]
            with self._connector.translating(), self._placing_refusals(sum(counts)):
                self._send(form, chain([head], blocks(alike), [tail]))

    @contextmanager
    def _placing_refusals(self, rows_before: int) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            failure = self._connector.failure(error)
            line = re.search(r"(?m)^COPY .*?, line (\d+)(?:, column (.*?)(?::|$))?", error.diag.context or "")
            if line is None or not failure.is_about_a_row:
                raise
            column = error.diag.column_name or line[2]
            raise Misfit(
                rows_before + int(line[1]) - 1,
                f"was refused: {failure}",
                column if column in (c.name for c in self._columns) else None,
            ) from None

    def write_raw(self, blocks: Iterator[bytes]) -> None:
        with self._connector.translating():
            self._send("binary", blocks)

    def _send(self, form: str, blocks: Iterable[Any]) -> None:
        with self._connector.session.cursor().copy(f"{self._copy} (FORMAT {form})") as copy:
            for block in blocks:
                copy.write(block)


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
    encoder.write_header()
    # It holds back a small batch until it is finished.
    return [encoder.write_batch(data), encoder.finish().removesuffix(_TRAILER)]
