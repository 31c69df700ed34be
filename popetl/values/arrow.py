"""Neutral types as Arrow types, and the checks that every conversion shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.errors import Misfit
from popetl.model.types import DataType, Kind

T = TypeVar("T")

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_SAMPLE_ROWS = 1024
_INTEGERS = {
    arrow: types.integer(arrow.bit_width, unsigned=pa.types.is_unsigned_integer(arrow))
    for arrow in map(pa.type_for_alias, ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"))
}
_PLAIN = {
    pa.bool_(): types.BOOLEAN,
    pa.float16(): types.REAL,
    pa.float32(): types.REAL,
    pa.float64(): types.DOUBLE,
    pa.date32(): types.DATE,
    pa.date64(): types.DATE,
    pa.null(): types.UNKNOWN,
    **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), types.TEXT),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), types.BINARY),
    **_INTEGERS,
}


def arrow_type(data_type: DataType) -> pa.DataType:
    """The Arrow type of its ordinary values: text where Arrow has none."""
    unit = "ns" if (data_type.precision or 0) > 6 else "us"
    match data_type.kind:
        case Kind.BOOLEAN:
            return pa.bool_()
        case Kind.INTEGER:
            fits = (
                arrow for arrow, held in _INTEGERS.items() if held.low <= data_type.low and data_type.high <= held.high
            )
            return next(fits, pa.decimal256(76, 0))
        case Kind.DECIMAL if data_type.precision is not None and data_type.precision <= 76:
            make = pa.decimal128 if data_type.precision <= 38 else pa.decimal256
            return make(data_type.precision, data_type.scale or 0)
        case Kind.FLOAT:
            return pa.float32() if data_type.precision == 32 else pa.float64()
        case Kind.BINARY:
            return pa.binary()
        case Kind.DATE:
            return pa.date32()
        case Kind.TIME:
            return pa.time64(unit)
        case Kind.TIMESTAMP:
            return pa.timestamp(unit, "UTC" if data_type.zoned else None)
    return pa.string()


def type_of(arrow: pa.DataType) -> DataType:
    if arrow in _PLAIN:
        return _PLAIN[arrow]
    if pa.types.is_dictionary(arrow):
        return type_of(arrow.value_type)
    if pa.types.is_decimal(arrow):
        scale = max(arrow.scale, 0)
        return types.decimal(max(arrow.precision - arrow.scale, 0) + scale, scale)
    if pa.types.is_timestamp(arrow):
        found = types.timestamp(UNIT_DIGITS[arrow.unit], zoned=arrow.tz is not None)
        return replace(found, low=1677, high=2262) if arrow.unit == "ns" else found
    if pa.types.is_time(arrow):
        return types.time(UNIT_DIGITS[arrow.unit])
    if pa.types.is_fixed_size_binary(arrow):
        return types.binary(arrow.byte_width)
    return types.JSON if pa.types.is_nested(arrow) else types.OTHER


def all_true(mask: pa.Array) -> bool:
    """NULLs count as true."""
    return bool(pc.all(mask, min_count=0).as_py())


def require(mask: pa.Array, reason: str | Callable[[int], str]) -> None:
    """Raises Misfit for the first row that is false."""
    if not all_true(mask):
        row = pc.index(mask, False).as_py()
        raise Misfit(row, reason if isinstance(reason, str) else reason(row))


def or_misfit(attempt: Callable[[pa.Array], T], array: pa.Array, reason: str) -> T:
    """Arrow refuses a whole array without saying where; halving finds the row."""
    try:
        return attempt(array)
    except pa.ArrowInvalid:
        low, high = 0, len(array)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                attempt(array.slice(low, middle - low))
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise Misfit(low, reason) from None


def each_once(change: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array:
    """Where values repeat, a dear change is made once for each."""
    sample = array[:_SAMPLE_ROWS]
    if len(array) <= _SAMPLE_ROWS or len(sample.unique()) > _SAMPLE_ROWS // 2 or sample.null_count == _SAMPLE_ROWS:
        return change(array)
    coded = array.dictionary_encode()
    try:
        return change(coded.dictionary).take(coded.indices)
    except Misfit as misfit:
        raise Misfit(pc.index(coded.indices, misfit.row).as_py(), misfit.reason) from None


def rows_where(mask: pa.Array, array: pa.Array) -> zip[tuple[int, str]]:
    """The few rows that kernels cannot settle, for Python to look at."""
    rows = pc.indices_nonzero(mask)
    return zip(rows.to_pylist(), array.take(rows).to_pylist(), strict=True)
