"""Moves a load's rows by the quickest way that keeps them exact."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from popetl.connectors.base import Batch, Connector, Estimate, Slice, Writer
from popetl.model.results import StepResult
from popetl.steps.ahead import ahead
from popetl.steps.context import Crew, RunContext
from popetl.steps.faults import naming
from popetl.steps.loader.transfer import Moved, Transfer
from popetl.steps.pipeline import Nulled

_SLICE_BYTES = 16 << 20
_LEAST_SLICES, _MOST_SLICES = 3, 2000
_BATCHES_AHEAD = 2


def slice_count(estimate: Estimate, processes: int) -> int:
    """One, unless workers would beat this process's own threads, which can keep two cores busy."""
    given = int(os.environ.get("POPETL_SLICE_BYTES") or 0)
    count = estimate.size // (given if given > 0 else _SLICE_BYTES)
    least = _LEAST_SLICES if given else max(512 // processes**3, _LEAST_SLICES)
    return min(count, _MOST_SLICES) if count >= least else 1


@dataclass(frozen=True)
class Portion:
    """Slices that are moved alike."""

    slices: Sequence[Slice]
    # Drops rows that were loaded before. It keeps count, so it runs in this process.
    sift: Callable[[Batch], Batch] | None = None


@dataclass
class Mover:
    transfer: Transfer
    reading: Connector
    crew: Crew | None
    # The source's own bytes are what the target takes.
    raw: bool
    context: RunContext
    result: StepResult
    expected_rows: int | None

    def move(self, portions: Sequence[Portion], writer: Writer) -> None:
        nulled: Nulled = Counter()
        skipped = 0
        for portion in portions:
            if self.raw and not portion.sift:
                self._pass_through(portion.slices, writer)
                continue
            with closing(self._encoded(portion, writer)) as stream:
                for moved in stream:
                    self.transfer.write(moved, writer)
                    nulled.update(moved.nulled)
                    skipped += moved.skipped
                    self._count(moved.rows)
        for (column, function), count in nulled.items():
            self.context.warn(
                self.result,
                f"{function}() made {count:,} value(s) of {column!r} NULL: blank, or no real date",
            )
        if skipped:
            self.context.warn(
                self.result, f'passed over {skipped:,} row(s) with no values; "empty_rows": "keep" loads them'
            )

    def _count(self, rows: int) -> None:
        self.context.require_running()
        self.result.rows_read += rows
        for listener in self.context.listeners:
            listener.progressed(self.result, self.expected_rows)

    def _pass_through(self, slices: Sequence[Slice], writer: Writer) -> None:
        """With no thread: the sockets' buffers keep both servers busy."""
        for part in slices:
            with closing(part.raw_blocks(self.reading)) as blocks, naming(self.transfer.pipeline.table):
                self._count(writer.write_raw(blocks))

    def _encoded(self, portion: Portion, writer: Writer) -> Generator[Moved, None, None]:
        def here() -> Generator[Moved, None, None]:
            for part in portion.slices:
                yield from self.transfer.converted(part, self.reading, portion.sift)

        stream, interrupt = here(), self.reading.interrupt
        if self.crew and not portion.sift and len(portion.slices) > 1:
            stream, interrupt = self.crew.stream(self.transfer, portion.slices), self.crew.kill
        return ahead(self.transfer.encoded(stream, writer), _BATCHES_AHEAD, interrupt)
