"""COPY TO, parsed by Arrow."""

from __future__ import annotations

import selectors
from collections.abc import Generator, Sequence
from contextlib import closing

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from popetl.connectors.base import Batch, RawBatch, batch_bytes
from popetl.connectors.sql.connector import SqlConnector
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import from_hex

_PARSED = (Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.DATE, Kind.TIME, Kind.TIMESTAMP)
_PARSING = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)


def copied(
    connector: SqlConnector, statement: str, block_bytes: int, start: bytes = b""
) -> Generator[RawBatch, None, None]:
    """Whole rows, a block at a time. psycopg's own iterator costs three times as much a row."""
    server = connector.session.pgconn
    with connector.translating(), selectors.DefaultSelector() as selector:
        _require_success(server.exec_(statement.encode()))
        selector.register(server.socket, selectors.EVENT_READ)
        next_row, block, rows, earlier = server.get_copy_data, bytearray(start), 0, 0
        try:
            while True:
                size, row = next_row(1)
                if size > 0:
                    block += row
                    rows += 1
                    if len(block) >= block_bytes:
                        yield RawBatch(bytes(block), rows)
                        block, rows, earlier = bytearray(start), 0, earlier + rows
                elif size == 0:
                    selector.select()
                    server.consume_input()
                else:
                    break
        except GeneratorExit:
            connector.close()  # the only quick way out of a COPY
            raise
        results = list(iter(server.get_result, None))
        for result in results:
            _require_success(result)
        # The binary format's trailer came as a row, so the server's own count settles the sum.
        if (rows := (results[0].command_tuples or 0) - earlier) or len(block) > len(start):
            yield RawBatch(bytes(block), rows)


def _require_success(result: psycopg.pq.abc.PGresult) -> None:
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        if not result.error_field(psycopg.pq.DiagnosticField.SQLSTATE):
            raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
        raise psycopg.errors.error_from_result(result, encoding="utf-8")


def batches(connector: SqlConnector, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
    names = [f"c{at}" for at in range(len(columns))]
    selection = ", ".join(_spelled(name, column.type) for name, column in zip(names, columns, strict=True))
    statement = f"COPY (SELECT {selection} FROM ({query}) AS picked ({', '.join(names)})) TO STDOUT (FORMAT csv)"
    typed = {name: _parsed_as(column.type) for name, column in zip(names, columns, strict=True)}
    # With a header in front, Arrow cannot take a value's first character for a byte order mark.
    with closing(copied(connector, statement, batch_bytes(len(names)), ",".join(names).encode() + b"\n")) as blocks:
        for block, _ in blocks:
            try:
                table = _parse(block, typed)
            except pa.ArrowInvalid:  # infinity and the like travel as text
                table = _parse(block, dict.fromkeys(names, pa.string()))
            arrays = [_finished(a.chunk(0), c.type) for a, c in zip(table.columns, columns, strict=True)]
            yield Batch(pa.record_batch(arrays, [column.name for column in columns]))


def _spelled(name: str, data_type: DataType) -> str:
    if data_type.zoned:
        # The session's zone stays the user's, for their queries, defaults and triggers.
        return f"{name} AT TIME ZONE 'UTC'"
    return f"{name}::numeric" if data_type.native == "money" else name


def _parsed_as(data_type: DataType) -> pa.DataType:
    if data_type.kind is Kind.TIMESTAMP:
        return pa.timestamp("us")
    arrow = arrow_type(data_type)
    # Arrow's CSV reader has no decimals of more than 38 digits.
    return arrow if data_type.kind in _PARSED and not pa.types.is_decimal256(arrow) else pa.string()


def _parse(block: bytes, column_types: dict[str, pa.DataType]) -> pa.Table:
    converting = csv.ConvertOptions(
        column_types=column_types,
        null_values=[""],
        true_values=["t"],
        false_values=["f"],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    reading = csv.ReadOptions(use_threads=False, block_size=len(block) + 1)
    return csv.read_csv(pa.BufferReader(block), reading, _PARSING, converting)


def _finished(array: pa.Array, data_type: DataType) -> pa.Array:
    if data_type.kind is Kind.BINARY:
        return from_hex(pc.binary_replace_slice(array, 0, 2, ""))
    if not pa.types.is_string(array.type):
        return array.view(arrow_type(data_type)) if data_type.zoned else array
    if data_type.kind is Kind.BOOLEAN:
        return pc.equal(array, "t")
    if data_type.kind is Kind.FLOAT:
        return array.cast(arrow_type(data_type))
    return pc.replace_substring_regex(array, r"(\d)( BC)?$", r"\1+00:00\2") if data_type.zoned else array
