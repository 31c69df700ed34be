"""Any number of digests, handed back in lots that fit in memory. A key's rows stay together."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

_PIECE_BYTES = 1 << 20
# A table of a few wide rows' digests takes far more memory than its bytes.
_PIECE_TABLES = 32
_LOT_BYTES = 4 << 20
# Of a key's digest, for each round of splitting.
_BITS = 4


def lots(tables: Iterable[pa.Table], used_bits: int = 0) -> Generator[pa.RecordBatchReader, None, None]:
    pieces = _pieces(tables)
    first, second = next(pieces, None), next(pieces, None)
    if first is None or second is None:
        yield from [first.to_reader()] if first else []
        return
    with ExitStack() as stack:
        files = _split(chain([first, second], pieces), first.schema, used_bits, stack)
        waiting: list[IO[bytes]] = []
        for file in files:
            # What cannot be split is one key, whose copies are counted as they stream by.
            if file.tell() > _LOT_BYTES and len(files) > 1 and used_bits + _BITS < 64:
                yield from lots(map(pa.table, _read([file])), used_bits + _BITS)
                continue
            if waiting and sum(other.tell() for other in (*waiting, file)) > _LOT_BYTES:
                yield pa.RecordBatchReader.from_batches(first.schema, _read(waiting))
                waiting = []
            waiting.append(file)
        if waiting:
            yield pa.RecordBatchReader.from_batches(first.schema, _read(waiting))


def _pieces(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _PIECE_BYTES or len(held) >= _PIECE_TABLES:
            yield pa.concat_tables(held).combine_chunks()
            held, size = [], 0
    if size:
        yield pa.concat_tables(held)


def _split(pieces: Iterable[pa.Table], schema: pa.Schema, used_bits: int, stack: ExitStack) -> list[IO[bytes]]:
    """Files with no name go with the process, however it ends."""
    files: dict[int, IO[bytes]] = {}
    writers = {}
    shift, mask = pa.array([used_bits, (1 << _BITS) - 1], pa.uint64())
    for piece in pieces:
        places = pc.bit_wise_and(pc.shift_right(piece["key_high"], shift), mask)
        for place in pc.unique(places):
            if (number := place.as_py()) not in files:
                files[number] = stack.enter_context(TemporaryFile())  # noqa: SIM115
                writers[number] = pa.ipc.new_stream(files[number], schema)
            writers[number].write(piece.filter(pc.equal(places, place)))
            files[number].flush()
    return list(files.values())


def _read(files: Sequence[IO[bytes]]) -> Iterator[pa.RecordBatch]:
    for file in files:
        with file:
            file.seek(0)
            yield from pa.ipc.open_stream(file)
