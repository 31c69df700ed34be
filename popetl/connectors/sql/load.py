"""One load into a table: straight in where that is safe, else by way of a staging table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from popetl.connectors.base import Connector, Counts, Journal, Load, Sink, Write, Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.piecewise import PiecewisePublisher
from popetl.connectors.sql.publish import Publisher
from popetl.connectors.sql.refusals import recovering
from popetl.connectors.sql.stage import Stage
from popetl.dialects.sql import TableName
from popetl.model.errors import StepError
from popetl.model.schema import Column
from popetl.model.state import TargetState

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable


@dataclass(frozen=True)
class StageSink(Sink):
    table: TableName
    columns: tuple[Column, ...]
    recovers: bool = False

    @contextmanager
    def open(self, connector: Connector) -> Iterator[Writer]:
        assert isinstance(connector, SqlConnector)
        with connector.loading(self.columns), connector.transaction():
            writer = connector.filling(self.table, self.columns)
            yield recovering(writer, connector, self.columns, wanted=self.recovers)
            writer.finish()


class SqlLoad(Load):
    def __init__(self, table: SqlTable, write: Write) -> None:
        self._table = table
        self._connector = table.connector
        self._write = write
        self._deleted = 0
        self._stage: Stage | None = None
        deletes = write.replace or (write.merge is not None and write.merge.delete_missing)
        self._references = self._connector.catalog.references(table.table) if deletes else []
        if deletes and (children := self._connector.catalog.cascades_beneath(table.table)):
            raise StepError(
                f"deleting its rows could change {children[0]}, which refers to a table beneath it; "
                'load that table itself, or use a "merge"'
            )
        self._rejects = write.max_rejects is not None
        in_sql = write.merge or write.where or write.window or write.seq or write.checklist or self._references
        # Batch by batch, a row whose parent comes later would be set aside.
        all_at_once = self._rejects and table.undoes_rows and self._refers_to_itself()
        with ExitStack() as cleanup:
            cleanup.enter_context(self._connector.loading(write.columns))
            if in_sql or all_at_once or write.journal or table.must_stage(write):
                # Rows are numbered in the order in which one writer stages them.
                shared = write.parallel and not write.seq
                # MySQL cannot open a temporary table twice in one statement, as checking these takes.
                shared |= any(reference.child == table.table for reference in self._references)
                shared |= bool(write.checklist and write.checklist.named("sql"))
                self._stage = cleanup.enter_context(Stage(table, write, shared=shared))
                if inspection := table.inspection(write, self._stage):
                    inspection.require_runnable()
            self._cleanup = cleanup.pop_all()

    def _refers_to_itself(self) -> bool:
        own = self._table.table
        return any(reference.child == own for reference in self._connector.catalog.references(own))

    def sink(self) -> Sink | None:
        if self._stage is None or not self._stage.shared or self._write.seq:
            return None
        return StageSink(self._stage.name, self._write.columns, self._rejects)

    def journal(self) -> Journal | None:
        return self._stage.journal if self._stage else None

    def writer(self) -> AbstractContextManager[Writer]:
        if self._stage:
            return StageSink(self._stage.name, self._write.columns, self._rejects).open(self._connector)
        return self._direct_writer()

    @contextmanager
    def _direct_writer(self) -> Iterator[Writer]:
        self._make_room()
        with self._table.taking_rows(self._write):
            writer = self._connector.writing(self._table.table, self._write.columns)
            yield recovering(writer, self._connector, self._write.columns, wanted=self._rejects)
            writer.finish()

    def _make_room(self) -> None:
        if not self._connector.in_transaction:
            self._table.open_transaction(self._write)
            if self._write.replace:
                # TRUNCATE would hide the old rows from readers, skip triggers, and commit in MySQL.
                self._deleted = self._connector.execute(f"DELETE FROM {self._table.quoted}")

    def apply(self, rows: int) -> Counts:
        counts, structure = self._publish(rows), self._write.structure
        if late := self._write.late_keys:
            for statement in self._table.evolution(structure, replace(structure, foreign_keys=late)):
                self._connector.execute(statement)
        return counts

    def _publish(self, rows: int) -> Counts:
        if self._stage and self._stage.journal and not self._stage.journal.is_true(self._connector):
            self._stage.outlives_load = False
            raise StepError("the staged rows are not those that were written; load again")
        if self._stage:
            kind = PiecewisePublisher if self._rejects and self._table.undoes_rows else Publisher
            return kind(self._table, self._write, self._references).publish(self._stage, rows)
        self._make_room()
        return Counts(inserted=rows, deleted=self._deleted)

    def commit(self, state: TargetState | None) -> None:
        if state is not None:
            self._table.store.write(state)
        if self._stage and self._stage.journal:
            self._stage.journal.void(self._connector)
        self._connector.commit()
        if self._stage:
            self._stage.outlives_load = False

    def close(self) -> None:
        self._connector.rollback()
        self._cleanup.close()
