from __future__ import annotations

import marshal
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Batch, RawBatch, ScriptSession, Source, Target, Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.rows import flat_blocks
from popetl.connectors.sqlite import inventory
from popetl.connectors.sqlite.catalog import SqliteCatalog
from popetl.connectors.sqlite.source import SqliteSource, to_arrow
from popetl.connectors.sqlite.table import SqliteTable
from popetl.connectors.sqlite.writer import SqliteWriter
from popetl.dialects.sql import TableName
from popetl.dialects.sqlite import DECIMAL_ORDER, DIALECT, MOMENT_ORDER, Sqlite, sortable_moment
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Locked, StepError
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, NUMBERS

_BUSY_SECONDS = 60


class SqliteConnector(SqlConnector):
    undoes_rows = True
    driver_errors = (sqlite3.Error,)
    begin_statement = "BEGIN IMMEDIATE"
    snapshot_statements = ("BEGIN",)
    relations_query = inventory.RELATIONS
    extras_query = inventory.EXTRAS

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.path = Path(connection.database or "")
        self._interrupted = False

    @property
    def dialect(self) -> Sqlite:
        return DIALECT

    @property
    def catalog(self) -> SqliteCatalog:
        return SqliteCatalog(self)

    def connect(self) -> sqlite3.Connection:
        # The wait is short because it cannot be interrupted; `patiently` repeats it.
        session = sqlite3.connect(self.path, timeout=0.2, isolation_level=None, check_same_thread=False)
        session.create_collation(DECIMAL_ORDER, _compare_decimals)
        session.create_function(MOMENT_ORDER, 1, sortable_moment, deterministic=True)
        return session

    def tune(self) -> None:
        self.execute("PRAGMA cache_size = -32000")

    def check(self) -> None:
        if self.path.exists():
            self.catalog.tables("")
        elif not self.path.parent.is_dir():
            raise StepError(f"cannot connect to {self.connection.name!r}: there is no folder {self.path.parent}")

    def failure(self, error: Exception) -> StepError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return Locked(f"{self.path.name} is locked by another program; run again when it is done")
        about_file = code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
        about_row = code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
        return StepError(f"{self.path}: {error}" if about_file else str(error)).about_a_row(about_row)

    def patiently(self, statement: str) -> sqlite3.Cursor:
        deadline = time.monotonic() + float(self.connection.options.get("timeout", _BUSY_SECONDS))
        while True:
            try:
                cursor: sqlite3.Cursor = self.session.execute(statement)
                return cursor
            except sqlite3.OperationalError as error:
                busy = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
                if not busy or self._interrupted or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        cursor = self.patiently(statement)
        rows = cursor.fetchall()
        return cursor.rowcount, rows

    def source(self, endpoint: Endpoint) -> Source:
        if not self.path.is_file():
            raise StepError(f"the source {endpoint} does not exist: there is no file {self.path}")
        return SqliteSource(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        from popetl.connectors.sqlite.script import SqliteScript

        return SqliteScript(self, notify)

    def target(self, endpoint: Endpoint) -> Target:
        return SqliteTable(self, endpoint)

    def _blocks(self, query: str, columns: Sequence[Column] = ()) -> Iterator[tuple[list[Any], int]]:
        """Values, row after row, and how many make a row."""
        with self.translating(), closing(self.patiently(query)) as cursor:
            width = len(cursor.description)
            short = {at for at, column in enumerate(columns) if column.type.kind in NUMBERS + MOMENTS}
            for values in flat_blocks(cursor, width, sorted(set(range(width)) - short)):
                yield values, width

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        names = [column.name for column in columns]
        for values, width in self._blocks(query, columns):
            yield Batch(pa.record_batch([to_arrow(values[at::width]) for at in range(width)], names))

    def read_raw(self, query: str) -> Generator[RawBatch, None, None]:
        # Any column may hold any value, which Arrow cannot.
        for values, width in self._blocks(query):
            yield RawBatch(marshal.dumps(values), len(values) // width)

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        return repr(("sqlite", [column.type.native.upper() for column in columns]))

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return SqliteWriter(self, table, columns)

    def interrupt(self) -> None:
        self._interrupted = True
        if self._session is not None:
            self._session.interrupt()


def _compare_decimals(left: str, right: str) -> int:
    try:
        return int(Decimal(left).compare(Decimal(right)))
    except (InvalidOperation, ValueError):
        return (left > right) - (left < right)
