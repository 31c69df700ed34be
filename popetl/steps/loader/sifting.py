"""Writes all of a batch but the rows that the target refuses."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Writer
from popetl.connectors.halves import Piece, few, misfits_in, small_pieces
from popetl.model.errors import Misfit

# A batch, and the pieces in which it is first tried.
Encoded = tuple[pa.RecordBatch, dict[Piece, Any]]


class SiftingWriter(Writer):
    """Around one that `recovers`. Batches go whole until there has been a refusal, and then in small pieces."""

    def __init__(self, writer: Writer, most: int) -> None:
        self._writer = writer
        self._most = most
        self._is_wary = False
        # In the batch that was last written.
        self.refused: list[Misfit] = []

    def encode(self, data: pa.RecordBatch) -> Encoded:
        pieces = small_pieces(len(data)) if self._is_wary else [(0, len(data))]
        return data, {(start, end): self._writer.encode(data[start:end]) for start, end in pieces}

    def write(self, data: Encoded) -> None:
        rows, ready = data

        def attempt(start: int, end: int) -> None:
            self._writer.write(ready[start, end] if (start, end) in ready else self._writer.encode(rows[start:end]))

        self.refused, pieces = [], small_pieces(len(rows))
        if len(ready) < len(pieces):
            with suppress(Misfit):
                attempt(0, len(rows))
                return
        self.refused = few(misfits_in(attempt, pieces), self._most)
        self._is_wary |= bool(self.refused)
