"""Rows as the server spells them, parsed by Arrow."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.rows import flat_blocks
from popetl.model.errors import StepError
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import to_text

_SHORT = 255


def selected(quoted: str, data_type: DataType) -> str:
    if data_type.zoned:  # the session's zone stays the user's, and there an hour can come twice
        return f"CASE WHEN {quoted} IS NOT NULL THEN COALESCE(UNIX_TIMESTAMP({quoted}), 0) END"
    if data_type.kind is Kind.FLOAT and data_type.precision == 32:  # the server would print six digits
        return f"{quoted} + 0e0"
    return f"CAST({quoted} AS UNSIGNED)" if data_type.native.startswith("bit") else quoted


def batches(connector: SqlConnector, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
    names, width = [column.name for column in columns], len(columns)
    unbounded = [
        at
        for at, column in enumerate(columns)
        if column.type.kind not in NUMBERS + MOMENTS and (column.type.length or _SHORT + 1) > _SHORT
    ]
    with connector.translating():
        try:
            for values in flat_blocks(_rows(connector.session, query), width, unbounded):
                arrays = [_parsed(pa.array(values[at::width], pa.binary()), columns[at].type) for at in range(width)]
                yield Batch(pa.record_batch(arrays, names))
        except GeneratorExit:
            with suppress(StepError):  # or closing would read all the rest
                connector.interrupt()
            connector.close()
            raise


def _rows(session: Any, query: str) -> Iterator[Any]:
    if not hasattr(session, "_cmysql"):
        cursor = session.cursor(raw=True)
        cursor.execute(query)
        yield from cursor
        return
    # The cursor's Python around each row costs more than the row itself.
    session.cmd_query(query, raw=True)
    yield from iter(session._cmysql.fetch_row, None)
    session.free_result()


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
