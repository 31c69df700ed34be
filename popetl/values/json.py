"""Whole columns as JSON text."""

from __future__ import annotations

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.types import NUMBERS, DataType, Kind
from popetl.values.arrow import type_of
from popetl.values.text import joined_bytes, matches, to_text

_ESCAPED = ["\\", '"', *map(chr, range(32))]


def json_values(array: pa.Array, data_type: DataType | None = None) -> pa.Array:
    """Each value as JSON. NULL stays NULL."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_nested(array.type):
        return pc.if_else(array.is_valid(), _nested(array), None)
    kind = (data_type or type_of(array.type)).kind
    spelled = to_text(array.cast(pa.binary()) if kind is Kind.BINARY else array)
    if kind is Kind.JSON:  # outside strings, where alone they can stand, line breaks mean nothing
        return pc.replace_substring_regex(spelled, r"[\r\n]+", " ")
    if kind in NUMBERS:  # JSON has no number for NaN or infinity
        return pc.if_else(matches(spelled, r"-?\d.*"), spelled, _quoted(spelled))
    return spelled if kind is Kind.BOOLEAN else _quoted(spelled)


def json_objects(names: Sequence[str], values: Sequence[pa.Array]) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, values, strict=True):
        parts += (f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:", column.fill_null("null"))
    return pc.binary_join_element_wise(*parts, "}", "")


def _nested(array: pa.Array) -> pa.Array:
    if pa.types.is_struct(array.type):
        return json_objects([field.name for field in array.type], [json_values(part) for part in array.flatten()])
    if pa.types.is_map(array.type):
        keys, items = _quoted(to_text(array.keys)), json_values(array.items).fill_null("null")
        members, brackets = pc.binary_join_element_wise(keys, items, ":"), "{}"
    else:
        array = array.cast(pa.list_(array.type.value_field))
        members, brackets = json_values(array.values).fill_null("null"), "[]"
    inside = pc.binary_join(pa.ListArray.from_arrays(array.offsets, members), ",")
    return pc.binary_join_element_wise(brackets[0], inside, brackets[1], "")


def _quoted(text: pa.Array) -> pa.Array:
    held = joined_bytes(text).to_pybytes()
    for character in _ESCAPED:
        if character.encode() in held:
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return pc.binary_join_element_wise('"', text, '"', "")
