"""Checks for a target that cannot run them: the same load is first made on a scratch database, which can."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Counts, Load, Write, Writer
from popetl.connectors.duckdb.scratch import UnreadTable, scratch_database
from popetl.connectors.duckdb.table import DuckdbTable
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Endpoint
from popetl.model.state import TargetState
from popetl.steps.context import RunContext
from popetl.steps.loader.placing import Destination
from popetl.steps.loader.standins import IN_SCOPE, StandIns, stored_rows

_TABLE, _SCOPED = TableName("", "popetl_target"), TableName("", "popetl_scoped")


class _Both(Writer):
    def __init__(self, real: Writer, rehearse: Callable[[pa.RecordBatch], None]) -> None:
        self.real = real
        self.rehearse = rehearse
        self.recovers = real.recovers

    def encode(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, Any]:
        return data, self.real.encode(data)

    def write(self, data: tuple[pa.RecordBatch, Any]) -> None:
        self.real.write(data[1])
        self.rehearse(data[0])


class RehearsedLoad(Load):
    """It has no sink, as every row must pass through this process."""

    def __init__(self, destination: Destination, write: Write, context: RunContext) -> None:
        self._destination = destination
        self._write = write
        self._context = context
        self._stand_ins = StandIns(write, self._abridged)
        self._held = {column.name: column.type for column in write.columns}
        # The target's lock makes it this load's own.
        digest = hashlib.sha256(repr(destination.endpoint.identity).encode()).hexdigest()[:16]
        with ExitStack() as cleanup:
            folder = context.settings.state_dir / f"checks-{digest}"
            width = len(self._stand_ins.structure.columns)
            self._scratch = scratch = cleanup.enter_context(scratch_database(folder, width))
            cleanup.enter_context(context.interruptible(scratch.interrupt))
            self._rehearsal = cleanup.enter_context(closing(self._begin_rehearsal(scratch)))
            self._real = cleanup.enter_context(closing(destination.final.begin(replace(write, checklist=None))))
            self._cleanup = cleanup.pop_all()

    def _abridged(self, text: pa.Array) -> pa.Array:
        return self._scratch.abridged(text)

    def _begin_rehearsal(self, scratch: SqlConnector) -> Load:
        write, stand_ins = self._write, self._stand_ins
        scratch.execute(scratch.dialect.create_table(_TABLE, replace(stand_ins.structure, primary_key=())))
        if stand_ins.needs_old_rows and self._destination.final.has_rows(anywhere=True):
            self._copy_old_rows(scratch)
        kind = DuckdbTable if stand_ins.needs_old_rows else UnreadTable
        table = kind(scratch, Endpoint(scratch.connection, _TABLE.name))
        table.label = str(self._destination.endpoint)
        rehearsed = Write(
            write.id,
            write.started,
            stand_ins.structure.columns,
            stand_ins.structure,
            replace=write.replace,
            where=IN_SCOPE.name * stand_ins.is_scoped,
            # Only current versions are copied.
            merge=write.merge and replace(write.merge, history=False),
            keep_newer=write.keep_newer,
            volatile=write.volatile,
            checklist=write.checklist,
        )
        return table.begin(rehearsed)

    def _copy_old_rows(self, scratch: SqlConnector) -> None:
        self._copy(scratch, _TABLE, scoped=False)
        if self._stand_ins.is_scoped:
            # Only the target can tell which rows its `where` picks, and it cannot be asked for the others.
            scratch.execute(f"CREATE TABLE {_SCOPED.name} AS FROM {_TABLE.name} LIMIT 0")
            self._copy(scratch, _SCOPED, scoped=True)
            scratch.execute(
                f"CREATE OR REPLACE TABLE {_TABLE.name} AS SELECT * REPLACE (false AS {IN_SCOPE.name}) "
                f"FROM (FROM {_TABLE.name} EXCEPT ALL FROM {_SCOPED.name}) UNION ALL FROM {_SCOPED.name}"
            )

    def _copy(self, scratch: SqlConnector, table: TableName, *, scoped: bool) -> None:
        destination, stand_ins = self._destination, self._stand_ins
        endpoint = destination.endpoint if scoped else replace(destination.endpoint, where="")
        writer = scratch.writing(table, stand_ins.structure.columns)
        rows = stored_rows(destination.connector, endpoint, self._write, stand_ins.read, scoped=scoped)
        with closing(rows), scratch.transaction():
            for data, held in rows:
                self._context.require_running()
                stand_ins.write(writer, data, held)

    @contextmanager
    def writer(self) -> Iterator[Writer]:
        with self._real.writer() as real, self._rehearsal.writer() as scratch:
            yield _Both(real, lambda data: self._stand_ins.write(scratch, data, self._held))

    def apply(self, rows: int) -> Counts:
        # DuckDB cannot use what Arrow has kept of the batches' memory.
        pa.default_memory_pool().release_unused()
        self._rehearsal.apply(rows)
        return self._real.apply(rows)

    def commit(self, state: TargetState | None) -> None:
        self._real.commit(state)

    def close(self) -> None:
        self._cleanup.close()
