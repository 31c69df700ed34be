"""A table beside a staging table, which lists the slices that it holds. Each commits with its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from popetl.connectors.base import Connector, Journal, Receipt, Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.refusals import recovering
from popetl.dialects.sql import TableName
from popetl.model import types
from popetl.model.errors import ConnectionLost, StepError
from popetl.model.schema import Column, Schema

SUFFIX = "_done"
_LAYOUT = Schema(
    (
        Column("slice_number", types.integer(32), nullable=False),
        Column("row_count", types.BIGINT, nullable=False),
        Column("remarks", types.TEXT, nullable=False),
    ),
    primary_key=("slice_number",),
)


@dataclass(frozen=True)
class StageJournal(Journal):
    stage: TableName
    table: TableName
    columns: tuple[Column, ...]
    recovers: bool = False

    def create(self, connector: SqlConnector) -> None:
        connector.execute(connector.dialect.create_table(self.table, connector.dialect.design(_LAYOUT)))

    def receipts(self, connector: Connector) -> dict[int, Receipt]:
        assert isinstance(connector, SqlConnector)
        dialect = connector.dialect
        listed = connector.rows(f"SELECT {dialect.names(_LAYOUT.names)} FROM {dialect.table(self.table)}")
        return {int(number): Receipt(int(rows), remarks) for number, rows, remarks in listed}

    def is_true(self, connector: SqlConnector) -> bool:
        """A crash of the server may have emptied the staging table alone."""
        held = connector.value(f"SELECT COUNT(*) FROM {connector.dialect.table(self.stage)}")
        return int(held) == sum(receipt.rows for receipt in self.receipts(connector).values())

    def take(self, connector: Connector, number: int, fill: Callable[[Writer], Receipt]) -> Receipt:
        assert isinstance(connector, SqlConnector)
        dialect = connector.dialect
        try:
            with connector.loading(self.columns), connector.transaction():
                writer = connector.writing(self.stage, self.columns)
                receipt = fill(recovering(writer, connector, self.columns, wanted=self.recovers))
                writer.finish()
                connector.execute(
                    f"INSERT INTO {dialect.table(self.table)} ({dialect.names(_LAYOUT.names)}) "
                    f"VALUES ({number}, {receipt.rows}, {dialect.literal(receipt.remarks)})"
                )
        except ConnectionLost:
            raise
        except StepError:
            # The key refuses a slice that a worker, since given up for dead, has committed.
            if (earlier := self.receipts(connector).get(number)) is None:
                raise
            return earlier
        return receipt

    def void(self, connector: SqlConnector) -> None:
        """In the transaction that publishes the rows, so that no later load publishes them again."""
        connector.execute(f"DELETE FROM {connector.dialect.table(self.table)}")
