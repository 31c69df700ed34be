"""Arrow's columns as other programs make them, with types that a batch never has."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.schema import Column
from popetl.model.types import DataType, Quirk
from popetl.values.arrow import type_of
from popetl.values.convert import convert
from popetl.values.json import json_values
from popetl.values.text import to_hex

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def column_of(field: pa.Field) -> Column:
    return Column(field.name, _type(field.type), field.nullable)


def _type(arrow: pa.DataType) -> DataType:
    if isinstance(arrow, pa.UuidType):
        return types.UUID
    if isinstance(arrow, pa.JsonType):
        return types.JSON.with_quirks(Quirk.UNCHECKED)
    found = type_of(getattr(arrow, "storage_type", arrow))
    return types.TEXT if found in (types.UNKNOWN, types.OTHER) else found


def plain_array(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.UuidType):
        return convert(to_hex(array.storage.cast(pa.binary())), types.TEXT, types.UUID)
    array = getattr(array, "storage", array)
    if pa.types.is_duration(array.type):
        return pc.binary_join_element_wise(array.cast(pa.string()), _UNITS[array.type.unit], " ")
    return json_values(array) if pa.types.is_nested(array.type) else array
