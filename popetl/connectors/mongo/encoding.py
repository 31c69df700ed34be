"""From a batch to BSON documents, a column at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128
from numpy.typing import NDArray

from popetl.connectors.mongo.elements import UUID_SUBTYPE, Code
from popetl.connectors.mongo.extended import REFUSALS, from_extended_json, from_plain_json
from popetl.dialects.mongo import is_extended, is_object_id
from popetl.model.errors import Misfit, in_column
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import require
from popetl.values.text import from_hex, matches, to_text

_DOCUMENT_BYTES = 16 << 20
_EXPONENT_BIAS = 6176
_NUMBERS = {pa.int32(): Code.int, pa.int64(): Code.long, pa.float64(): Code.double}


@dataclass(frozen=True)
class Encoder:
    """Picklable."""

    columns: Sequence[Column]
    # The fields that a document lacks for NULL. The others hold null.
    omitted: Collection[str]

    def documents(self, data: pa.RecordBatch) -> list[bytes]:
        body = _joined(*(self._elements(values, column) for values, column in zip(data, self.columns, strict=True)))
        require(
            pc.less_equal(pc.binary_length(body), _DOCUMENT_BYTES - 5),
            "is larger than the 16 MiB that a document holds",
        )
        documents: list[bytes] = _joined(_length(body, 5), body, b"\0").to_pylist()
        return documents

    def _elements(self, values: pa.Array, column: Column) -> pa.Array:
        name = column.name.encode() + b"\0"
        null = b"" if column.name in self.omitted else bytes([Code.null]) + name
        if values.null_count == len(values):
            return pa.repeat(null, len(values))
        with in_column(column.name):
            code, payload = _encoded(values, column.type)
        return pc.if_else(values.is_valid(), _joined(code, name, payload), null)


def with_fields(first: bytes, second: bytes) -> bytes:
    """One document with the fields of both."""
    return b"".join(((len(first) + len(second) - 5).to_bytes(4, "little"), first[4:-1], second[4:]))


def _encoded(values: pa.Array, data_type: DataType) -> tuple[bytes | pa.Array, pa.Array]:
    """Each value's type, and its bytes."""
    if data_type.kind is Kind.JSON:
        parse = from_extended_json if is_extended(data_type) else from_plain_json
        return _one_by_one(values, parse, "holds a number or a name that BSON cannot keep; use a string column")
    if data_type.kind is Kind.DECIMAL and not pa.types.is_decimal128(values.type):
        return _one_by_one(to_text(values), Decimal128, "has more digits than the 34 of a decimal; use a string column")
    code, payload = _scalars(values, data_type)
    return bytes([code]), payload


def _scalars(values: pa.Array, data_type: DataType) -> tuple[Code, pa.Array]:
    match data_type.kind:
        case Kind.BOOLEAN:
            return Code.bool, _bytes_of(values.cast(pa.int8()))
        case Kind.INTEGER | Kind.FLOAT:
            return _NUMBERS[values.type], _bytes_of(values)
        case Kind.DECIMAL:
            return Code.decimal, _decimals(values)
        case Kind.DATE | Kind.TIMESTAMP:
            return Code.date, _bytes_of(values.cast(pa.timestamp("ms", "UTC" if data_type.zoned else None)))
        case Kind.BINARY:
            return Code.binData, _joined(_length(values), b"\0", values)
        case Kind.UUID:
            digits = from_hex(pc.replace_substring(values, "-", ""))
            return Code.binData, _joined(_length(digits), bytes([UUID_SUBTYPE]), digits)
    if is_object_id(data_type):
        require(matches(values, "[0-9a-f]{24}"), "is not an ObjectId, which is 24 hexadecimal digits in lower case")
        return Code.objectId, from_hex(values)
    return Code.string, _joined(_length(values, 1), values.cast(pa.binary()), b"\0")


def _one_by_one(texts: pa.Array, parse: Callable[[str], Any], reason: str) -> tuple[pa.Array, pa.Array]:
    documents = []
    for row, text in enumerate(texts.to_pylist()):
        try:
            documents.append(None if text is None else bson.encode({"": parse(text)}))
        except REFUSALS:
            raise Misfit(row, reason) from None
    encoded = pa.array(documents, pa.binary())
    return pc.binary_slice(encoded, 4, 5), pc.binary_slice(encoded, 6, -1)


def _decimals(values: pa.Array) -> pa.Array:
    """A Decimal128 is a sign, 14 bits of exponent, and 113 of digits."""
    digits = pc.abs(values)
    words: NDArray[np.uint64] = np.frombuffer(
        digits.buffers()[1], np.uint64, 2 * len(digits), 16 * digits.offset
    ).copy()
    is_negative = pc.not_equal(digits, values).fill_null(False).to_numpy(zero_copy_only=False)
    words[1::2] |= np.uint64((_EXPONENT_BIAS - values.type.scale) << 49) | is_negative.astype(np.uint64) << np.uint64(
        63
    )
    return pa.Array.from_buffers(pa.binary(16), len(values), [None, pa.py_buffer(words)]).cast(pa.binary())


def _bytes_of(values: pa.Array) -> pa.Array:
    return values.view(pa.binary(values.type.byte_width)).cast(pa.binary())


def _length(values: pa.Array, more: int = 0) -> pa.Array:
    return _bytes_of(pc.add(pc.binary_length(values), more).cast(pa.int32()))


def _joined(*parts: bytes | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")
