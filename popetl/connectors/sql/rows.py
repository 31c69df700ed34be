"""Between Arrow's columns and the rows or lines that drivers deal in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES, batch_bytes
from popetl.values.text import joined_bytes

_ROWS_AT_ONCE = 32
_BYTES_PER_VALUE = 16
_ESCAPES = (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r"), ("\0", "\\0"))


def flat_blocks(rows: Iterator[Any], width: int, unbounded: Sequence[int]) -> Iterator[list[Any]]:
    """A batch's worth of values at a time, row after row. Only `unbounded` columns are measured."""
    values: list[Any] = []
    size, at_once, block_bytes = 0, 1, batch_bytes(width)
    while more := list(chain.from_iterable(islice(rows, at_once))):
        values += more
        added = len(more) * _BYTES_PER_VALUE + sum(sum(map(length_hint, more[at::width])) for at in unbounded)
        size += added
        at_once = min(at_once * 2, _ROWS_AT_ONCE, at_once * BATCH_BYTES // added // 4 + 1)
        if size >= block_bytes:
            yield values
            values, size = [], 0
    if values:
        yield values


def tab_lines(columns: Sequence[pa.Array]) -> pa.Buffer:
    """Columns of text in the form that both COPY and LOAD DATA read by default."""
    fields = [_escaped(column).fill_null("\\N") for column in columns]
    fields[-1] = pc.binary_join_element_wise(fields[-1], "\n", "")
    return joined_bytes(pc.binary_join_element_wise(*fields, "\t"))


def _escaped(column: pa.Array) -> pa.Array:
    held = joined_bytes(column).to_pybytes()
    for character, escape in _ESCAPES:
        if character.encode() in held:
            column = pc.replace_substring(column, character, escape)
    return column
