"""A file as a target. It is written as a local draft, which is published when it is whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace

import pyarrow as pa

from popetl.connectors.base import Counts, Load, Target, Write, Writer
from popetl.connectors.file.location import folder_of
from popetl.connectors.file.manifest import Manifest
from popetl.connectors.file.options import file_options
from popetl.connectors.file.reading import File, Reader
from popetl.dialects.base import Dialect
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.schema import Schema
from popetl.model.state import TargetState
from popetl.model.types import BIGINT, Kind
from popetl.values.arrow import arrow_type


class FileTarget(Target):
    def __init__(self, endpoint: Endpoint, require_running: Callable[[], None]) -> None:
        location = folder_of(endpoint.connection, endpoint.options).child(endpoint.object).resolved()
        self.require_running = require_running
        self.file = File(location, endpoint.object, file_options(endpoint.object, endpoint.options))
        self.manifest = Manifest(location)
        self._label = str(endpoint)

    @property
    def dialect(self) -> Dialect:
        return self.file.options.kind.dialect

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowNotImplementedError) as error:
            reason = getattr(error, "strerror", None) or error
            raise StepError(f"cannot write {self.file.location}: {reason}") from None

    def lock(self) -> AbstractContextManager[None]:
        with self.writing():
            return self.file.location.lock(self._label)

    def sweep(self) -> None:
        left = self.file.location.stale_drafts()
        if left or self.manifest.has_announcement():
            self.manifest.settle()
        for path in left:
            path.unlink()

    @property
    def exists(self) -> bool:
        return self.file.location.size() is not None

    def _reader(self) -> Reader | None:
        with suppress(EOFError):
            return self.file.options.kind.reader(self.file) if self.exists else None
        return None

    def describe(self, *, keeping_rows: bool = True) -> Schema | None:
        # Each row of JSON names its own fields.
        reader = self._reader() if keeping_rows and not self.file.options.format.startswith("json") else None
        if reader is None:
            return None
        return Schema(reader.columns, positional=self.file.options.is_positional)

    def has_rows(self, *, anywhere: bool = False) -> bool:
        if self.file.options.format.startswith("json") and self.exists:
            with self.file.text() as stream:
                return b"{" in stream.read(1 << 20)
        reader = self._reader()
        return reader is not None and any(
            len(batch.data) for part in reader.parts(1) for batch in reader.batches(reader.columns[:1], part)
        )

    def state(self) -> TargetState | None:
        return self.manifest.read()

    def read_back(self, schema: Schema) -> Schema:
        return Schema(tuple(map(self.file.options.kind.read_back, schema.columns)))

    def begin(self, write: Write) -> Load:
        return FileLoad(self, write)


class FileLoad(Load, Writer):
    recovers = True

    def __init__(self, target: FileTarget, write: Write) -> None:
        self._target = target
        self._write = write
        file = target.file
        self._draft = file.location.draft(write.id)
        self._committed: TargetState | None = None
        kept = file if not write.replace and file.location.size() else None
        fed = {column.name: column for column in write.columns}
        if write.seq and (numbered := write.structure[write.seq.column]).type.kind is Kind.UNKNOWN:
            fed[numbered.name] = replace(numbered, type=BIGINT)  # a sheet would take the numbers for text
        self._columns = [fed.get(column.name, column) for column in write.structure.columns]
        self._last_seq = write.last_seq
        try:
            with target.writing():
                self._writer = file.options.kind.writer(file)(self._draft, file.options, self._columns, kept)
        except BaseException:
            self._draft.unlink(missing_ok=True)
            raise

    def writer(self) -> AbstractContextManager[Writer]:
        return nullcontext(self)

    def write(self, data: pa.RecordBatch) -> None:
        arrays = dict(zip(data.schema.names, data, strict=True))
        last = self._last_seq
        if seq := self._write.seq:
            first = seq.start if last is None else last + seq.step
            numbers = range(first, first + seq.step * len(data), seq.step)
            arrays[seq.column], last = pa.array(numbers, pa.int64()), numbers[-1]
        columns = [arrays.get(c.name) or pa.nulls(len(data), arrow_type(c.type)) for c in self._columns]
        with self._target.writing():
            self._writer.write(pa.record_batch(columns, [column.name for column in self._columns]))
        self._last_seq = last

    def apply(self, rows: int) -> Counts:
        with self._target.writing():
            self._writer.finish()
            self._writer.close()
        return Counts(inserted=rows, last_seq=self._last_seq)

    def commit(self, state: TargetState | None) -> None:
        with self._target.writing():
            if state is not None:
                self._target.manifest.announce(self._draft, state)
            self._target.file.location.publish(self._draft, self._target.require_running)
        self._committed = state

    def close(self) -> None:
        with suppress(OSError):
            self._writer.close()
        # If this fails, the draft must stay as the sign that the announced state never came.
        with suppress(StepError):
            self._target.manifest.settle(self._committed)
            self._draft.unlink(missing_ok=True)
