"""Slices that commit one by one, so that a later run or another worker can take over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from popetl.connectors import connector_for
from popetl.connectors.base import Batch, Connector, Journal, Receipt, Slice, Writer
from popetl.steps.faults import naming
from popetl.steps.loader.tally import Tally
from popetl.steps.loader.transfer import Transfer


@dataclass(frozen=True)
class Journaling:
    """Picklable."""

    transfer: Transfer
    journal: Journal
    # The source's own bytes are what the target takes.
    raw: bool

    def move(
        self,
        number: int,
        part: Slice,
        reading: Connector,
        writing: Connector,
        sift: Callable[[Batch], Batch] | None = None,
    ) -> Tally:
        with naming(self.transfer.converter.table):
            return Tally.of(self.journal.take(writing, number, partial(self._fill, part, reading, sift)))

    def _fill(self, part: Slice, reading: Connector, sift: Callable[[Batch], Batch] | None, writer: Writer) -> Receipt:
        tally, transfer = Tally(), self.transfer
        if self.raw and not sift:
            transfer.pass_through(part, reading, writer, tally.add)
        else:
            writer = transfer.sifting(writer)
            with closing(transfer.encoded(transfer.converted(part, reading, sift), writer)) as stream:
                for moved in stream:
                    transfer.write(moved, writer)
                    tally.add(moved)
                    transfer.require_few(tally)
        return tally.receipt()

    def __call__(self, parts: Sequence[tuple[int, Slice]]) -> Iterator[Tally | None]:
        """A worker's share."""
        source, target = self.transfer.source, self.transfer.target
        with closing(connector_for(source)) as reading, closing(connector_for(target)) as writing:
            for number, part in parts:
                yield self.move(number, part, reading, writing)
                yield None
