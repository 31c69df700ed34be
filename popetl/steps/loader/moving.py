"""Moves a load's rows by the quickest way that keeps them exact."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count

from popetl.connectors.ahead import ahead
from popetl.connectors.base import Batch, Connector, Journal, Slice, Writer
from popetl.model.results import StepResult
from popetl.model.wording import counted
from popetl.steps.context import Crew, RunContext
from popetl.steps.faults import naming
from popetl.steps.loader.journaling import Journaling
from popetl.steps.loader.tally import Tally
from popetl.steps.loader.transfer import Moved, Transfer

_SLICE_BYTES = 16 << 20
_LEAST_SLICES, _MOST_SLICES = 3, 2000
_BATCHES_AHEAD = 2


def slice_count(size: int, processes: int | None = None) -> int:
    """For `processes`: one, unless workers would beat this process's own threads, which can keep two cores busy."""
    given = int(os.environ.get("POPETL_SLICE_BYTES") or 0)
    slices = size // (given if given > 0 else _SLICE_BYTES)
    least = _LEAST_SLICES if given or processes is None else max(512 // processes**3, _LEAST_SLICES)
    return min(slices, _MOST_SLICES) if slices >= least else 1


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
    # All of the load's, with those that an earlier run staged.
    tally: Tally = field(default_factory=Tally)

    def move(self, portions: Sequence[Portion], writer: Writer) -> None:
        writer = self.transfer.sifting(writer)
        for portion in portions:
            if self.raw and not portion.sift:
                with naming(self.transfer.converter.table):
                    for part in portion.slices:
                        self.transfer.pass_through(part, self.reading, writer, self._count)
                continue
            with closing(self._encoded(portion, writer)) as stream:
                for first in stream:
                    for moved in self.transfer.write_together(first, stream, writer):
                        self._count(moved)
        self._report()

    def journal(self, portions: Sequence[Portion], journal: Journal, writing: Connector) -> None:
        work, done, numbers = Journaling(self.transfer, journal, self.raw), journal.receipts(writing), count()
        for receipt in done.values():
            self._add(Tally.of(receipt))
        if done:
            total, rows = sum(len(portion.slices) for portion in portions), self.tally.rows
            self.context.say(f"{self.result.name}: resuming after {len(done)} of {total} slices, {rows:,} rows")
        for portion in portions:
            parts = [(next(numbers), part) for part in portion.slices]
            left = [(number, part) for number, part in parts if number not in done]
            if portion.sift and not left:  # the position must still learn which rows these are
                deque((m for _, part in parts for m in self.transfer.converted(part, self.reading, portion.sift)), 0)
            stream = (work.move(number, part, self.reading, writing, portion.sift) for number, part in left)
            with closing(self.crew.stream(work, left) if self.crew and left and not portion.sift else stream) as slices:
                for moved in slices:
                    self._count(moved)
        self._report()

    def _report(self) -> None:
        for (column, function), nulls in self.tally.nulled.items():
            self.context.warn(
                self.result, f"{function}() made {counted(nulls, 'value')} of {column!r} NULL: blank, or no real date"
            )
        if skipped := self.tally.skipped:
            self.context.warn(
                self.result, f'passed over {counted(skipped, "row")} with no values; "empty_rows": "keep" loads them'
            )

    def _add(self, moved: Tally) -> None:
        self.tally.add(moved)
        self.transfer.require_few(self.tally)

    def _count(self, moved: Tally) -> None:
        self.context.require_running()
        before = self.tally.read
        self._add(moved)
        self.result.rows_read += self.tally.read - before
        for listener in self.context.listeners:
            listener.progressed(self.result, self.expected_rows)

    def _encoded(self, portion: Portion, writer: Writer) -> Generator[Moved, None, None]:
        def here() -> Generator[Moved, None, None]:
            for part in portion.slices:
                yield from self.transfer.converted(part, self.reading, portion.sift)

        stream, interrupt = here(), self.reading.interrupt
        if self.crew and not portion.sift and len(portion.slices) > 1:
            stream, interrupt = self.crew.stream(self.transfer, portion.slices), self.crew.kill
        # No statement stays open while a slow source makes it wait.
        return ahead(self.transfer.encoded(stream, writer), _BATCHES_AHEAD, interrupt, Moved())
