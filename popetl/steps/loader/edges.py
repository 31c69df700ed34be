"""Rows that a position cannot tell apart: those at its very value, and those that have none.

Each is remembered by a digest, so that one which arrives later is loaded, and no other twice.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch
from popetl.model.modes import Span
from popetl.model.schema import Column
from popetl.model.types import Kind
from popetl.steps.filtering import lies_within
from popetl.steps.halving import kept
from popetl.values.text import to_text

_SIZE = 16


class Edge:
    def __init__(self, columns: Sequence[Column], stored: str, *, keeps_absent: bool) -> None:
        """With `keeps_absent`, a row that has left the source is still remembered."""
        self._columns = columns
        self._known = b64decode(stored)
        self._matched = bytearray(len(self._known) // _SIZE)
        self._keeps_absent = keeps_absent
        self._seen = bytearray(self._known if keeps_absent else b"")

    def sift(self, batch: Batch) -> Batch:
        return kept(batch, self.are_new(batch.data))

    def are_new(self, data: pa.RecordBatch) -> pa.Array:
        is_new = []
        for digest in digests(row_texts(data, self._columns)):
            is_new.append(not self._match(digest))
            if is_new[-1] or not self._keeps_absent:
                self._seen += digest
        return pa.array(is_new, pa.bool_())

    @property
    def has_swapped(self) -> bool:
        """With `keeps_absent`: a known row did not come, and an unknown one did."""
        return 0 in self._matched and len(self._seen) > len(self._known)

    def _match(self, digest: bytes) -> bool:
        """Each stored digest matches one row, as a source with no key may repeat a row."""
        matched = self._matched
        at = bisect_left(range(len(matched)), (digest, 0), key=lambda at: (self._at(at), -matched[at]))
        if self._at(at) != digest:
            return False
        matched[at] = 1
        return True

    def _at(self, at: int) -> bytes:
        return self._known[at * _SIZE : (at + 1) * _SIZE]

    def stored(self) -> str:
        count = len(self._seen) // _SIZE
        digests = pa.Array.from_buffers(pa.binary(_SIZE), count, [None, pa.py_buffer(self._seen)]).sort()
        return b64encode(digests.buffers()[1][: count * _SIZE]).decode() if count else ""


def sift_spans(spans: Sequence[tuple[Span, Edge | None]], floor: Span | None, batch: Batch) -> Batch:
    """Keeps the rows that a read of each span in turn would."""
    data, masks = batch.data, []
    for span, edge in spans:
        mask = lies_within(span, data)
        if floor and not span.nulls:
            mask = pc.and_(mask, lies_within(floor, data))
        masks.append(pc.replace_with_mask(mask, mask, edge.are_new(data.filter(mask))) if edge else mask)
    return kept(batch, reduce(pc.or_, masks))


def digests(texts: pa.Array) -> list[bytes]:
    return [blake2b(text, digest_size=_SIZE).digest() for text in texts.cast(pa.binary()).to_pylist()]


def row_texts(data: pa.RecordBatch, columns: Sequence[Column]) -> pa.Array:
    """Equal for rows that are equal in these columns."""
    fields = []
    for column in columns:
        text = canonical(data[column.name], column)
        fields.append(pc.binary_join_element_wise(pc.binary_length(text).cast(pa.string()), text, ":").fill_null("-"))
    return pc.binary_join_element_wise(*fields, ",")


def canonical(values: pa.Array, column: Column) -> pa.Array:
    """The same text for a value, whichever Arrow type its batch gave it and however wide its column is."""
    text = to_text(values)
    if column.type.dialect and column.type.kind not in (Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.OTHER):
        return pc.replace_substring_regex(text, r"(?:\.0*|(\.\d*[1-9])0+)(\+00:00)?$", r"\1\2")
    return text
