"""Takes a result off the driver's socket in binary form, and splits its rows with Arrow.

The driver would make a Python object of each value, and refuses dates that Python cannot hold.
"""

from __future__ import annotations

from array import array
from collections.abc import Generator, Iterator, Sequence
from datetime import date, datetime, timedelta
from struct import Struct
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from vertica_python import errors
from vertica_python.datatypes import VerticaType
from vertica_python.vertica import messages
from vertica_python.vertica.messages.message import BackendMessage

from popetl.connectors.base import Batch, batch_bytes
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.vertica import DIALECT
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column
from popetl.model.types import Kind
from popetl.values.arrow import arrow_type, rows_where
from popetl.values.text import decode_utf8, to_hex, to_text

_HEADER = Struct("!cI")
# Dates are Julian days, and timestamps are microseconds since 2000.
_JULIAN_1970, _DAYS_TO_2000, _DAY = 2_440_588, 10_957, 86_400_000_000
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_DAYS_IN_400_YEARS = 146_097
_INFINITY = (1 << 63) - 1
_BYTES = (VerticaType.BINARY, VerticaType.VARBINARY, VerticaType.LONGVARBINARY)
_MOMENTS = (VerticaType.DATE, VerticaType.TIMESTAMP, VerticaType.TIMESTAMPTZ)
_PLAIN = (VerticaType.BOOL, VerticaType.INT8, VerticaType.FLOAT8, VerticaType.TIME, VerticaType.UUID)


def selected(column: Column) -> str:
    """The server spells those whose binary form is its own."""
    name, data_type = DIALECT.quote(column.name), column.type
    if data_type.kind is Kind.DECIMAL:
        return f"{name}::varchar({(data_type.precision or 0) + 3})"
    return f"{name}::varchar(80)" if data_type.kind is Kind.OTHER and not DIALECT.is_complex(data_type) else name


def batches(connector: SqlConnector, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
    with connector.translating():
        try:
            for fields, block, starts in _blocks(connector.session, query):
                parts = zip(_split(block, starts, len(fields)), fields, columns, strict=True)
                yield Batch(pa.record_batch([_decoded(*part) for part in parts], [c.name for c in columns]))
        except errors.QueryError:
            raise
        except BaseException:
            connector.close()  # the only quick way out of a result
            raise


def _blocks(session: Any, query: str) -> Iterator[tuple[list[Any], bytearray, array[int]]]:
    """The result's fields, a block of its rows, and where in it each row's first value starts."""
    session.cursor().flush_to_query_ready()
    session.write(messages.Query(query))
    read, block, starts, failure = session.socket_as_file.read, bytearray(), array("q"), None
    fields: list[Any] = []
    block_bytes = 0
    while True:
        header = read(5)
        kind, size = _HEADER.unpack(header) if len(header) == 5 else (b"", 4)
        body = read(size - 4)
        if not kind or len(body) < size - 4:
            raise failure or errors.ConnectionError("Connection closed by Vertica")
        if kind == b"D":
            starts.append(len(block) + 2)
            block += body
            if len(block) >= block_bytes:
                yield fields, block, starts
                block, starts = bytearray(), array("q")
        elif kind == b"T":
            fields = messages.RowDescription(body, session.complex_types_enabled).fields
            block_bytes = batch_bytes(len(fields))
        elif kind == b"E":
            failure = errors.QueryError.from_error_response(messages.ErrorResponse(body), query)
        elif kind == b"Z":
            break
        else:
            session.handle_asynchronous_message(BackendMessage.from_type(kind, body))
    if failure:
        raise failure
    if starts:
        yield fields, block, starts


def _split(block: bytearray, starts: array[int], width: int) -> Iterator[pa.Array]:
    """Each value follows its length, which is -1 for NULL."""
    data, count = pa.py_buffer(block), len(starts)
    every_other = pa.arange(0, 2 * count, 2)

    def between(start: pa.Array, end: pa.Array, picked: pa.Array) -> pa.Array:
        # Each start and end, side by side, are the offsets of the values and of the gaps between them.
        offsets = pc.add(start, pc.shift_left(end, 32)).buffers()[1]
        return pa.Array.from_buffers(pa.binary(), 2 * count - 1, [None, offsets, data]).take(picked)

    at = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(starts)])
    for _ in range(width):
        start = pc.add(at, 4)
        length = _numbers(between(at, start, every_other), pa.int32())
        at = pc.add(start, pc.max_element_wise(length, 0))
        yield between(start, at, pc.if_else(pc.less(length, 0), None, every_other))


def _numbers(values: pa.Array, arrow: pa.DataType) -> pa.Array:
    """From their big-endian bytes."""
    return pc.binary_reverse(values).cast(pa.binary(arrow.byte_width)).view(arrow)


def _decoded(values: pa.Array, field: Any, column: Column) -> pa.Array:
    code = field.type_code
    if field.format_code == 0 and code in (*_BYTES, *_MOMENTS, *_PLAIN):
        raise StepError(f"the server sent {column.name!r} as text, not in binary form; it is too old for popetl")
    if code in _BYTES:
        return values if column.type.kind is Kind.BINARY else to_text(values)
    if code in _MOMENTS:
        return _moments(_numbers(values, pa.int64()), code)
    match code:
        case VerticaType.BOOL:
            return pc.equal(values, b"\x01")
        case VerticaType.INT8 | VerticaType.FLOAT8:
            return _numbers(values, pa.int64() if code == VerticaType.INT8 else pa.float64())
        case VerticaType.TIME:
            clock = _numbers(values, pa.int64())
            is_end = pc.equal(clock, _DAY)
            times = pc.if_else(is_end, 0, clock).view(pa.time64("us"))
            return pc.if_else(is_end, "24:00:00", to_text(times)) if is_end.true_count else times
        case VerticaType.UUID:
            return pc.replace_substring_regex(to_hex(values), "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    try:
        text = decode_utf8(values)
    except Misfit as misfit:  # Vertica stores whatever bytes it is given
        raise StepError(
            f"column {column.name!r}: the value {values[misfit.row].as_py()[:100]!r} {misfit.reason}; "
            "read it by a query, with MAKEUTF8 or as VARBINARY"
        ) from None
    return text.cast(arrow_type(column.type)) if column.type.kind is Kind.DECIMAL else text


def _moments(ticks: pa.Array, code: int) -> pa.Array:
    """A value outside the years 1 to 9999 makes them all text."""
    is_date, zone = code == VerticaType.DATE, "UTC" if code == VerticaType.TIMESTAMPTZ else None
    a_day, shift = (1, -_JULIAN_1970) if is_date else (_DAY, _DAYS_TO_2000 * _DAY)
    is_far = pc.or_(
        pc.less(ticks, _FIRST_DAY * a_day - shift), pc.greater_equal(ticks, (_LAST_DAY + 1) * a_day - shift)
    )
    near = pc.add(pc.if_else(is_far, None, ticks), shift)
    near = near.cast(pa.int32()).view(pa.date32()) if is_date else near.view(pa.timestamp("us", zone))
    if not is_far.true_count:
        return near
    far = [_far(int(tick), shift, a_day, "+00:00" * bool(zone)) for _, tick in rows_where(is_far, ticks)]
    return pc.replace_with_mask(to_text(near), is_far, pa.array(far))


def _far(tick: int, shift: int, a_day: int, zone: str) -> str:
    if abs(tick) >= _INFINITY:
        return "infinity" if tick > 0 else "-infinity"
    days, clock = divmod(tick + shift, a_day)
    # The calendar repeats every 400 years.
    cycles, days = divmod(days, _DAYS_IN_400_YEARS)
    moment = datetime(1970, 1, 1) + timedelta(days, microseconds=clock)
    year, rest = moment.year + 400 * cycles, f"{moment:-%m-%d}" if a_day == 1 else str(moment)[4:] + zone
    return f"{year}{rest}" if year > 0 else f"{1 - year:04}{rest} BC"
