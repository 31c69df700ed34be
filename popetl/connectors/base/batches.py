"""Rows in flight, and how large they may be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa


# A batch holds about this much, or one row if that is larger.
BATCH_BYTES = 1 << 20
# A longer row is refused.
ROW_BYTES = 256 << 20
TOO_LONG = f"is longer than the {ROW_BYTES >> 20} MiB that a row may have"


def batch_bytes(width: int) -> int:
    """Each column of each batch costs a fixed time, so a wide table's batches are larger."""
    return min(max(width << 15, BATCH_BYTES), 4 * BATCH_BYTES)


@dataclass(frozen=True)
class Unread:
    """A row that a reader could not make sense of."""

    # "line 7 of orders.csv"
    place: str
    # It continues the sentence "the row ...", as in "has 3 fields, not 2".
    reason: str
    # The whole row, as the source has it.
    text: str
    column: str | None = None


@dataclass(frozen=True)
class Batch:
    """Rows in flight.

    A column has whichever Arrow type holds its values exactly, batch by batch. Where none does
    (infinity, a zero date) or parsing is left for later, it is text as `values.text` spells it.
    """

    data: pa.RecordBatch
    # Says where a row stands, as "line 7 of orders.csv". Picklable, and called only for errors.
    locate: Callable[[int], str] | None = None
    # Rows that the reader passed over as empty.
    skipped: int = 0
    # See `Endpoint.sets_aside`. They are not among `data`.
    unread: tuple[Unread, ...] = ()


class RawBatch(NamedTuple):
    """Rows in a system's own format, which pass through undecoded."""

    data: bytes
    rows: int
