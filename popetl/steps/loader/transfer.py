"""Reads and converts slices, in a worker or in the run's own process."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

from popetl.connectors import connector_for
from popetl.connectors.ahead import ahead
from popetl.connectors.base import Batch, Connector, RawBatch, Sink, Slice, StreamingWriter, Writer
from popetl.connectors.halves import few, misfits
from popetl.model.endpoints import Connection
from popetl.model.errors import BadValue, Misfit, StepError
from popetl.steps.converting import Converter
from popetl.steps.faults import fault, naming
from popetl.steps.halving import without
from popetl.steps.loader.sifting import SiftingWriter
from popetl.steps.loader.tally import Tally
from popetl.steps.loader.watching import Watch
from popetl.steps.rejecting import rejects_in, require_few
from popetl.steps.transforming.chain import NO_TRANSFORMS, Transforms
from popetl.steps.transforming.running import mapped

# Progress, Ctrl-C and the limit on rejects are looked at only between statements.
_TOGETHER_BYTES, _TOGETHER_SECONDS = 10 << 20, 0.5


@dataclass
class Moved(Tally):
    # None: there is nothing left to write.
    batch: Batch | None = None
    encoded: Any = None


@dataclass(frozen=True)
class Transfer:
    """Picklable."""

    source: Connection
    converter: Converter
    # The target's columns by which an error names a row.
    key: tuple[str, ...]
    target: Connection
    sink: Sink | None = None
    # None: a bad row fails the load.
    max_rejects: int | None = None
    watch: Watch | None = None
    transforms: Transforms = NO_TRANSFORMS

    def converted(
        self, part: Slice, connector: Connector, sift: Callable[[Batch], Batch] | None = None
    ) -> Generator[Moved, None, None]:
        with closing(ahead(part.batches(connector), 1, connector.interrupt)) as batches:
            new = map(sift, batches) if sift else batches
            for done in mapped(new, self.transforms, self.converter, self.max_rejects):
                batch, rows = done.batch, len(done.batch.data)
                moved = Moved(rows, batch.skipped, done.nulled, done.rejects, dropped=done.dropped)
                moved.batch = batch if rows else None
                if self.watch and moved.batch:
                    moved.watched = self.watch.among(batch.data)
                yield moved

    def sifting(self, writer: Writer) -> Writer:
        """The one to give `encoded` and `write`."""
        return SiftingWriter(writer, self.max_rejects) if self.max_rejects is not None and writer.recovers else writer

    def encoded(self, stream: Generator[Moved, None, None], writer: Writer) -> Generator[Moved, None, None]:
        with closing(stream):
            for moved in stream:
                self._encode(moved, writer)
                yield moved

    def _encode(self, moved: Moved, writer: Writer) -> None:
        if not (batch := moved.batch):
            return
        data, most = batch.data, self.max_rejects
        with self._refusing(batch):
            try:
                moved.encoded = writer.encode(data)
                return
            except Misfit as first:
                failing = misfits(lambda start, end: writer.encode(data[start:end]), len(data), first)
                if most is None or not (found := few(failing, most)):
                    raise
        self._set_aside(moved, batch, found)
        rest = without(batch, [misfit.row for misfit in found])
        moved.batch = rest if moved.rows else None
        self._encode(moved, writer)

    def write(self, moved: Moved, writer: Writer) -> None:
        if moved.batch:
            with self._refusing(moved.batch):
                writer.write(moved.encoded)
            if isinstance(writer, SiftingWriter) and writer.refused:
                self._set_aside(moved, moved.batch, writer.refused)
        moved.batch = moved.encoded = None

    def write_together(self, first: Moved, stream: Iterator[Moved], writer: Writer) -> list[Moved]:
        """Writes `first` and those that follow it closely. All are held until the end, to name a refused row."""
        if not (isinstance(writer, StreamingWriter) and first.batch):
            self.write(first, writer)
            return [first]
        taken, failures = [first], list[BaseException]()

        def encoded() -> Iterator[Any]:
            held, end = 0, monotonic() + _TOGETHER_SECONDS
            while batch := (moved := taken[-1]).batch:
                yield moved.encoded
                moved.encoded = None
                if (held := held + batch.data.get_total_buffer_size()) > _TOGETHER_BYTES or monotonic() > end:
                    return
                try:
                    taken.append(next(stream, Moved()))
                except BaseException as failure:  # the statement must end in good order first
                    return failures.append(failure)

        try:
            with naming(self.converter.table):
                writer.write_together(encoded())
        except Misfit as misfit:
            for moved in taken:
                if moved.batch and misfit.row < moved.rows:
                    raise self._refusal(moved.batch, misfit) from None
                misfit.row -= moved.rows
            raise
        if failures:
            raise failures[0]
        for moved in taken:
            moved.batch = None
        return taken

    def pass_through(self, part: Slice, reading: Connector, writer: Writer, count: Callable[[Tally], None]) -> None:
        """The source's own bytes, with no thread: the sockets' buffers keep both servers busy."""

        def blocks(batches: Iterator[RawBatch]) -> Iterator[bytes]:
            for data, rows in batches:
                count(Tally(rows))
                yield data

        with closing(part.raw_batches(reading)) as batches:
            writer.write_raw(blocks(batches))

    def _set_aside(self, moved: Moved, batch: Batch, found: Sequence[Misfit]) -> None:
        moved.rows -= len(found)
        moved.rejects += rejects_in(batch, found, "store")
        self.require_few(moved)

    def require_few(self, tally: Tally) -> None:
        require_few(self.converter.table, tally.rejects, self.max_rejects or 0)

    @contextmanager
    def _refusing(self, batch: Batch) -> Iterator[None]:
        try:
            with naming(self.converter.table):
                yield
        except Misfit as misfit:
            raise self._refusal(batch, misfit) from None

    def _refusal(self, batch: Batch, misfit: Misfit) -> StepError:
        values = batch.data[misfit.column] if misfit.column else None
        error = fault(self.converter.table, batch, misfit, misfit.column, values, self.key)
        if self.max_rejects is None:
            return error
        return BadValue(f"{str(error).rstrip('.')}. This target cannot go on after it has refused a row")

    def __call__(self, parts: Sequence[Slice]) -> Iterator[Moved | None]:
        """A worker's share."""
        with ExitStack() as stack:
            reading = stack.enter_context(closing(connector_for(self.source)))
            writer = None
            if self.sink:
                writing = stack.enter_context(closing(connector_for(self.target)))
                writer = self.sifting(stack.enter_context(self.sink.open(writing)))
            for part in parts:
                stream = self.converted(part, reading)
                for moved in self.encoded(stream, writer) if writer else stream:
                    if writer:
                        self.write(moved, writer)
                    yield moved
                yield None
