"""A key's values as text that is the same from every system. Stored ids rest on it, so it must never change."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.types import MOMENTS, DataType, Kind, Quirk
from popetl.values.canonical import canonical
from popetl.values.convert import convert

_NUMBER = types.decimal().with_quirks(Quirk.EXTREMES)
_ROOMIEST = {
    **dict.fromkeys((Kind.BOOLEAN, Kind.DECIMAL, Kind.FLOAT), _NUMBER),
    **dict.fromkeys(MOMENTS, types.timestamp(9).with_quirks(Quirk.EXTREMES | Quirk.UTC_CLOCK)),
    Kind.TIME: types.time(9).with_quirks(Quirk.EXTREMES),
    Kind.DURATION: DataType(Kind.DURATION, 9),
    Kind.BINARY: types.BINARY,
    Kind.UUID: types.UUID,
}


def spelled(values: pa.Array, held: DataType, meant: DataType) -> pa.Array:
    """They come as `held`, and stand for values of the type `meant`. Raises Misfit."""
    if meant.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT):
        values, held = convert(values, held, meant, True), meant
        if meant.kind is Kind.INTEGER:
            return values.cast(pa.string())
    text = canonical(values, held, _ROOMIEST.get(meant.kind, types.TEXT))
    if meant.kind in (*MOMENTS, Kind.TIME, Kind.DURATION):
        return pc.replace_substring_regex(text, r"(?: 00:00:00|\.0+|(\.\d*[1-9])0+)$", r"\1")
    return pc.ascii_rtrim(text, " ") if held.fixed or meant.fixed else text


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """As in 3:Ada,-,0: for Ada, NULL and empty text."""
    counted = (pc.binary_join_element_wise(pc.binary_length(text).cast(pa.string()), text, ":") for text in columns)
    return pc.binary_join_element_wise(*counted, ",", null_handling="replace", null_replacement="-")
