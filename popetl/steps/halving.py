"""Takes a few rows out of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch
from popetl.model.rejects import Value
from popetl.values.text import to_text


@dataclass(frozen=True, kw_only=True)
class Traced(Batch):
    """Beside each row that transforms have made, it holds the source's."""

    source: pa.RecordBatch


def traced(batch: Batch) -> Traced:
    return Traced(batch.data, batch.locate, source=batch.data)


def rows_of(data: pa.RecordBatch, rows: Sequence[int]) -> list[dict[str, Value]]:
    picked = data.take(pa.array(rows, pa.int64()))
    listed: list[dict[str, Value]] = pa.record_batch([*map(_storable, picked)], picked.schema.names).to_pylist()
    return listed


def _storable(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    is_bytes = values.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return values if is_bytes or pa.types.is_fixed_size_binary(values.type) else to_text(values)


def all_but(rows: Sequence[int], length: int) -> pa.Array:
    mask = bytearray(b"\1") * length
    for row in rows:
        mask[row] = 0
    return pa.Array.from_buffers(pa.uint8(), length, [None, pa.py_buffer(mask)]).cast(pa.bool_())


def kept(batch: Batch, mask: pa.Array) -> Batch:
    """Its rows still know where they stood."""
    rows = pc.indices_nonzero(mask.fill_null(False))
    if len(rows) == len(batch.data):
        return batch
    if isinstance(batch, Traced):
        batch = replace(batch, source=batch.source.take(rows))
    return replace(batch, data=batch.data.take(rows), locate=batch.locate and partial(_locate, batch.locate, rows))


def without(batch: Batch, rows: Sequence[int]) -> Batch:
    return kept(batch, all_but(rows, len(batch.data)))


def sliced(batch: Batch, start: int, end: int) -> Batch:
    """These rows alone, without what the reader passed over."""
    return Batch(batch.data[start:end], batch.locate and partial(_locate_after, batch.locate, start))


def _locate_after(locate: Callable[[int], str], start: int, row: int) -> str:
    return locate(start + row)


def _locate(locate: Callable[[int], str], rows: pa.Array, row: int) -> str:
    return locate(rows[row].as_py())
