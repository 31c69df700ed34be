"""Brings a column to a type, exactly or not at all."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from popetl.model.types import DataType, Kind
from popetl.values import numbers, strings, times
from popetl.values.arrow import arrow_type

_CONVERTERS: dict[Kind, Callable[[pa.Array, DataType, DataType, bool], pa.Array]] = {
    Kind.BOOLEAN: numbers.to_boolean,
    Kind.INTEGER: numbers.to_integer,
    Kind.DECIMAL: numbers.to_decimal,
    Kind.FLOAT: numbers.to_float,
    Kind.DATE: times.to_date,
    Kind.TIME: times.to_time,
    Kind.DURATION: times.to_duration,
    Kind.TIMESTAMP: times.to_timestamp,
    Kind.TEXT: strings.to_string,
    Kind.BINARY: strings.to_binary,
    Kind.UUID: strings.to_uuid,
    Kind.JSON: strings.to_json,
    Kind.OTHER: strings.to_other,
    Kind.UNKNOWN: strings.to_string,
}
_PLAIN_LAYOUT = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
}


def convert(array: pa.Array, source: DataType, target: DataType, declared: bool = False) -> pa.Array:
    """The same values in the target's Arrow type, or as text where they are beyond it.

    The values decide, not the types: `source` only tells what text means. Raises Misfit for a value
    that would change. `declared` says that the mapping asks for this type, so 007 may become 7.
    """
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type(target))
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_fixed_size_binary(array.type):
        array = array.cast(pa.binary())
    elif array.type in _PLAIN_LAYOUT:
        array = array.cast(_PLAIN_LAYOUT[array.type])
    return _CONVERTERS[target.kind](array, source, target, declared)
