"""Writes all of a batch but the rows that the target refuses."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Writer
from popetl.connectors.halves import misfits, shifted
from popetl.model.errors import Misfit

# A refusal undoes the good rows that went with it. So batches are cut into pieces, once there has been one.
_PIECE_ROWS = 2000
# Its first row's place in the batch, its rows, and those encoded.
Piece = tuple[int, pa.RecordBatch, Any]


class SiftingWriter(Writer):
    """Around one that `recovers`."""

    def __init__(self, writer: Writer, most: int) -> None:
        self._writer = writer
        self._most = most
        self._is_wary = False
        # In the batch that was last written. It gives up after one too many.
        self.refused: list[Misfit] = []

    def encode(self, data: pa.RecordBatch) -> list[Piece]:
        return list(self._pieces(data, _PIECE_ROWS if self._is_wary else len(data)))

    def _pieces(self, data: pa.RecordBatch, rows: int) -> Iterator[Piece]:
        for start in range(0, len(data), rows):
            piece = data[start : start + rows]
            try:
                yield start, piece, self._writer.encode(piece)
            except Misfit as misfit:
                raise shifted(misfit, start) from None

    def write(self, data: list[Piece]) -> None:
        self.refused = list(islice((misfit for piece in data for misfit in self._store(*piece)), self._most + 1))

    def _store(self, start: int, data: pa.RecordBatch, encoded: Any) -> Iterator[Misfit]:
        def attempt(low: int, high: int) -> None:
            self._writer.write(self._writer.encode(data[low:high]))

        try:
            self._writer.write(encoded)
        except Misfit as first:
            self._is_wary = True
            if len(data) > _PIECE_ROWS:
                found = (misfit for piece in self._pieces(data, _PIECE_ROWS) for misfit in self._store(*piece))
                yield from (shifted(misfit, start) for misfit in found)
            else:
                yield from (shifted(misfit, start) for misfit in misfits(attempt, len(data), first))
