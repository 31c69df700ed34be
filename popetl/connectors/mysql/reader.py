"""Rows as the server spells them, parsed by Arrow."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch
from popetl.connectors.mysql.resultset import columns_of
from popetl.connectors.sql.connector import SqlConnector
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import to_text


def selected(quoted: str, data_type: DataType) -> str:
    if data_type.zoned:  # the session's zone stays the user's, and there an hour can come twice
        return f"CASE WHEN {quoted} IS NOT NULL THEN COALESCE(UNIX_TIMESTAMP({quoted}), 0) END"
    if data_type.kind is Kind.FLOAT and data_type.precision == 32:  # the server would print six digits
        return f"{quoted} + 0e0"
    return f"CAST({quoted} AS UNSIGNED)" if data_type.native.startswith("bit") else quoted


def batches(connector: SqlConnector, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
    names = [column.name for column in columns]
    with connector.translating():
        try:
            for arrays in columns_of(connector.session, query, len(columns)):
                parsed = [_parsed(values, column.type) for values, column in zip(arrays, columns, strict=True)]
                yield Batch(pa.record_batch(parsed, names))
        except GeneratorExit:
            connector.close()  # the only quick way out of a result
            raise


def _parsed(values: pa.Array, data_type: DataType) -> pa.Array:
    if data_type.kind is Kind.BINARY:
        return values
    try:
        spelled = values.cast(pa.string())
    except pa.ArrowInvalid:  # the conversion names the row
        return values
    if data_type.zoned:
        ticks = spelled.cast(pa.decimal128(18, 6)).view(pa.decimal128(18, 0)).cast(pa.int64())
        moments, zero = ticks.view(arrow_type(data_type)), pc.equal(ticks, 0)
        return pc.if_else(zero, "0000-00-00 00:00:00", to_text(moments)) if pc.any(zero).as_py() else moments
    if data_type.kind is Kind.FLOAT:
        return spelled.cast(pa.float64()).cast(arrow_type(data_type))
    with suppress(pa.ArrowInvalid):  # zero dates travel as text
        return spelled.cast(arrow_type(data_type))
    return spelled
