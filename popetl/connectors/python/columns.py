"""A column of Python's values, or of a user's Arrow table, as a batch holds it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from numbers import Integral
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.columnar import column_of, plain_array
from popetl.model import types
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.usercode.annotations import exact_array, inferred_type
from popetl.values.arrow import arrow_type
from popetl.values.text import to_text

# The whole column; and its values of each type.
Typed = tuple[pa.Array, list[tuple[pa.Array, DataType]]]
_DURATION = DataType(Kind.DURATION, 6)


def from_values(values: Sequence[Any], declared: Column | None) -> Typed:
    """Values of several types become text, each as it would alone. Raises Misfit, whose row is only a guess."""
    if declared and declared.type.kind is not Kind.UNKNOWN:
        return exact_array(values, declared.type, declared.nullable), []
    classes = set(map(type, values)) - {NoneType}
    if len(classes) == 1 and not issubclass(classes.pop(), datetime):
        return _uniform(values, _type_of([value for value in values if value is not None]))
    alike: dict[object, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        if value is not None:
            alike[type(value), isinstance(value, datetime) and value.tzinfo is None].append(row)
    typed: dict[DataType, list[int]] = defaultdict(list)
    for rows in alike.values():
        typed[_type_of([values[row] for row in rows])] += rows
    typed.pop(types.UNKNOWN, None)
    if len(typed) <= 1:
        return _uniform(values, next(iter(typed), types.UNKNOWN))
    parts = [(exact_array([values[row] for row in rows], found), found) for found, rows in typed.items()]
    spelled: list[str | None] = [None] * len(values)
    for rows, (part, _) in zip(typed.values(), parts, strict=True):
        for row, text in zip(rows, to_text(part).to_pylist(), strict=True):
            spelled[row] = text
    return pa.array(spelled, pa.string()), parts


def _type_of(alike: Sequence[Any]) -> DataType:
    return inferred_type([min(alike), max(alike)] if isinstance(alike[0], Integral) else alike[:1])


def _uniform(values: Sequence[Any], found: DataType) -> Typed:
    array = pa.nulls(len(values), pa.string()) if found.kind is Kind.UNKNOWN else exact_array(values, found)
    return array, [(array, found)]


def from_arrow(array: pa.Array, declared: Column | None) -> Typed:
    """Raises Misfit."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    found = column_of(pa.field("", array.type)).type
    if declared and declared.type.kind is not Kind.UNKNOWN:
        is_alike = (found.kind, found.zoned) == (declared.type.kind, declared.type.zoned)
        if not is_alike or (array.null_count and not declared.nullable):
            return from_values(array.to_pylist(), declared)
    if pa.types.is_null(array.type):
        return array.cast(pa.string()), []
    if pa.types.is_duration(array.type):
        return _uniform(array.to_pylist(), _DURATION)
    array = plain_array(array)
    if found.kind in (Kind.TEXT, Kind.BINARY, Kind.FLOAT, Kind.DATE):
        array = array.cast(arrow_type(found))
    return array, [(array, found)]
