"""An extract as a source."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import pyarrow as pa

from popetl.connectors.base import Batch, Connector, Estimate, PollingConnector, Slice, Source, Target
from popetl.connectors.python import Rows
from popetl.connectors.python.gathering import Gatherer
from popetl.connectors.python.spool import Chunk, Spool, SpoolFile
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.values.arrow import arrow_type
from popetl.values.text import to_text


class PythonConnector(PollingConnector):
    def check(self) -> None:
        """The extract was imported when the project was read."""

    def source(self, endpoint: Endpoint) -> Source:
        self._is_interrupted = False
        return PythonSource(endpoint, self.require_running)

    def target(self, endpoint: Endpoint) -> Target:
        raise NotImplementedError


@dataclass(frozen=True)
class SpoolSlice(Slice):
    name: str
    file: SpoolFile
    chunks: Sequence[Chunk]
    columns: Sequence[Column]
    # For each of the spool's rows.
    wanted: pa.Array | None

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        for chunk in self.chunks:
            data, numbers, unread = self.file.read(chunk)
            held = dict(zip(data.schema.names, data.columns, strict=True))
            arrays = [_as(column, held.get(column.name), len(numbers)) for column in self.columns]
            data = pa.record_batch(arrays, [column.name for column in self.columns])
            if self.wanted is not None:
                wanted = self.wanted.slice(chunk.first, len(numbers))
                data, numbers = data.filter(wanted), numbers.filter(wanted)
            if len(numbers) or unread:
                yield Batch(data, partial(_locate, self.name, numbers), unread=unread)


def _as(column: Column, values: pa.Array | None, rows: int) -> pa.Array:
    if values is None or values.null_count == rows:
        return pa.nulls(rows, arrow_type(column.type))
    return to_text(values) if column.type.kind is Kind.TEXT else values


def _locate(name: str, numbers: pa.Array, row: int) -> str:
    return f"row {numbers[row].as_py()} of {name}"


class PythonSource(Source):
    # Only there can a worker open a file that has no name.
    serves_workers = os.path.isdir("/proc/self/fd")

    def __init__(self, endpoint: Endpoint, require_running: Callable[[], None]) -> None:
        self.warnings: list[str] = []
        self._endpoint = endpoint
        self._rows: Rows = endpoint.options["rows"]
        self._require_running = require_running
        self._wanted: pa.Array | None = None

    @property
    def _spool(self) -> Spool:
        """Declared types let `map` do without it."""
        if self._rows.spool is None:
            self._rows.spool = Gatherer(self._endpoint, self._rows).run(self._require_running)
        return self._rows.spool

    def schema(self) -> Schema:
        return Schema(self._rows.outputs or tuple(Column(name, types.UNKNOWN) for name in self._spool.surveys))

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        def settled(column: Column) -> Column:
            if column.type.kind is not Kind.UNKNOWN or column.name not in hints:
                return column
            survey = self._spool.surveys[column.name]
            if survey.type is None and hints[column.name] is None:
                mixed = " and ".join(map(str, survey.found))
                self.warnings.append(f'the column {column.name!r} mixes {mixed}, so it is text unless it has a "t"')
            return replace(column, type=survey.type or types.TEXT)

        return Schema(tuple(map(settled, self.schema().columns)))

    def pick(self, wanted: pa.Array) -> None:
        self._wanted = wanted

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        spool = self._spool
        rows = spool.rows if self._wanted is None else self._wanted.true_count
        return Estimate(spool.size * rows // max(spool.rows, 1), rows)

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        spool = self._spool
        ends = sorted({len(spool.chunks) * part // parts for part in range(parts + 1)})
        return [
            SpoolSlice(self._endpoint.object, spool.file, spool.chunks[start:end], columns, self._wanted)
            for start, end in pairwise(ends)
        ]
