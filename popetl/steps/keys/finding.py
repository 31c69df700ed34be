"""A parent's keys, sorted once by the values that find them, and searched a whole column at a time.

Arrow's own joins would hash the parent again for each batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.values.arrow import require

# Rows are sorted in runs of this size. The first stays in memory, and the others are mapped one at a time.
_RUN_BYTES = 32 << 20


class SortedKeys:
    """Picklable. A copy serves on this machine, for as long as the original lives."""

    def __init__(self, batches: Iterable[pa.RecordBatch], stem: Path) -> None:
        """The batches have `match` and `key`, neither NULL. A folder whose name starts like `stem` takes the excess."""
        self._folder: TemporaryDirectory[str] | None = None
        self._files: list[str] = []
        runs = _runs(batches)
        self._first = next(runs, None)
        for run in runs:
            stem.parent.mkdir(parents=True, exist_ok=True)
            self._folder = self._folder or TemporaryDirectory("", stem.name, stem.parent, ignore_cleanup_errors=True)
            self._files.append(f"{self._folder.name}/{len(self._files)}.arrow")
            with pa.OSFile(self._files[-1], "wb") as file, pa.ipc.new_file(file, run.schema) as writer:
                writer.write(run)
            del run

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_folder": None}

    def is_within(self, size: int) -> bool:
        return not self._files and (self._first is None or self._first.nbytes <= size)

    def _each_run(self) -> Iterator[pa.RecordBatch]:
        if self._first is not None:
            yield self._first
        for path in self._files:
            with pa.memory_map(path) as file:
                yield pa.ipc.open_file(file).get_batch(0)

    def find(self, sought: pa.Array) -> pa.Array:
        """NULL finds NULL. Raises Misfit, whose reason says how many rows have the value."""
        keys = pa.nulls(len(sought), pa.string() if self._first is None else self._first["key"].type)
        for run in self._each_run():
            at = _last_not_after(run["match"], sought)
            at = pc.if_else(pc.equal(run["match"].take(at), sought), at, None)
            again = pc.or_(run["repeats"].take(at), keys.is_valid())
            require(pc.invert(again), "more than one row")
            keys = pc.coalesce(keys, run["key"].take(at))
        require(pc.or_(keys.is_valid(), sought.is_null()), "no row")
        return keys


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if len(batch):
            held.append(batch)
            size += batch.nbytes
        if size >= _RUN_BYTES:
            size = 0
            yield _sorted(held)
    if held:
        yield _sorted(held)


def _sorted(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empties the list, to free its memory."""
    run = pa.concat_batches(held)
    held.clear()
    run = run.take(pc.sort_indices(run["match"]))
    match = run["match"]
    return run.append_column("repeats", pa.concat_arrays([pa.array([False]), pc.equal(match[1:], match[:-1])]))


def _last_not_after(ordered: pa.Array, sought: pa.Array) -> pa.Array:
    """A binary search for all values at once; 0 for one that comes before all."""
    at, left = pa.repeat(pa.scalar(0, pa.int32()), len(sought)), len(ordered)
    while half := left // 2:
        middle = pc.add(at, pa.scalar(half, pa.int32()))
        at = pc.if_else(pc.less_equal(ordered.take(middle), sought), middle, at)
        left -= half
    return at
