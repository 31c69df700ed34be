from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from popetl.connectors.base import Batch, ScriptSession, Source, Target, Writer
from popetl.connectors.duckdb import inventory
from popetl.connectors.duckdb.cache import small_cache
from popetl.connectors.duckdb.catalog import DuckdbCatalog
from popetl.connectors.duckdb.script import DuckdbScript
from popetl.connectors.duckdb.source import DuckdbSource, as_text, read_type, sized, within_reach
from popetl.connectors.duckdb.table import DuckdbTable
from popetl.connectors.duckdb.writer import DuckdbWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.duckdb import DIALECT, Duckdb
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Locked, StepError
from popetl.model.schema import Column
from popetl.values.text import to_text

_MEMORY_LIMIT = "1GB"
# Few, as rows may be wide. They are joined into batches.
_ROWS_AT_ONCE = 512
_HELD = re.compile("Could not set lock on file|used by another process|File is already open")

# DuckDB 2 advises `sql` over `execute`, which alone gives a statement's count of rows. Users can do nothing about that.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


class DuckdbConnector(SqlConnector):
    driver_errors = (duckdb.Error,)
    snapshot_statements = ("BEGIN",)
    relations_query = inventory.RELATIONS
    extras_query = inventory.EXTRAS
    # Each takes its share of the memory.
    most_threads = 4
    memory_cure = 'raise the connection\'s "memory_limit"'

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.path = Path(connection.database or "")
        self.memory_limit = str(connection.options.get("memory_limit", _MEMORY_LIMIT))

    @property
    def dialect(self) -> Duckdb:
        return DIALECT

    @property
    def catalog(self) -> DuckdbCatalog:
        return DuckdbCatalog(self)

    def connect(self) -> duckdb.DuckDBPyConnection:
        options = self.connection.options
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "memory_limit": self.memory_limit,
            "threads": min(os.cpu_count() or 1, self.most_threads),
            # By default five row groups are held before any is written.
            "write_buffer_row_group_count": 1,
        }
        read_only = str(options.get("read_only")).lower() == "true"
        try:
            session = duckdb.connect(self.path, read_only, settings)
        except duckdb.ConnectionException:
            # This process has the file open already, as a notebook may. Its settings stay.
            session = duckdb.connect(self.path, read_only)
        # A missing table must not be looked for among Python's variables.
        session.execute("SET python_enable_replacements = false; SET enable_progress_bar = false")
        # DuckDB opens a CSV or Parquet file as a database in memory, where a load would vanish.
        stored = "FROM duckdb_databases() WHERE database_name = current_database() AND type = 'duckdb' AND path <> ''"
        if not session.execute(stored).fetchall():
            session.close()
            raise StepError(f"cannot connect to {self.connection.name!r}: {self.path} is not a DuckDB database")
        return session

    def tune(self) -> None:
        # The buffer of a result counts only 16 bytes of any text, so a larger one fills with wide rows.
        self.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET streaming_buffer_size = '32KB'")

    def check(self) -> None:
        if self.path.exists():
            super().check()
        elif not self.path.parent.is_dir():
            raise StepError(f"cannot connect to {self.connection.name!r}: there is no folder {self.path.parent}")

    def failure(self, error: Exception) -> StepError:
        message = " ".join(re.split(r"\n+(?:LINE \d+:|Possible solutions:)", str(error))[0].split())
        if isinstance(error, duckdb.IOException) and _HELD.search(message):
            return Locked(f"{self.path.name} is open in another program; let it finish, or pass --wait SECONDS")
        if "with a different configuration" in message:
            return StepError(
                f"this process has {self.path.name} open with other options; "
                'close it, or open it with no config and the same "read_only"'
            )
        is_full = re.search("Out of Memory|failed to (pin|allocate)|could not allocate", message)
        return StepError(message + f"; {self.memory_cure}" * bool(is_full))

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        # The driver's cursor is another session. Its own rows would need pytz for a zoned timestamp.
        result = self.session.execute(statement).to_arrow_table()
        rows = list(zip(*(self._plain(column.combine_chunks()) for column in result.columns), strict=True))
        return rows[0][0] if rows and result.column_names == ["Count"] else 0, rows

    def _plain(self, values: pa.Array) -> list[Any]:
        is_clock = pa.types.is_temporal(values.type) and not pa.types.is_interval(values.type)
        return list((to_text(within_reach(values)) if is_clock else values).to_pylist())

    def source(self, endpoint: Endpoint) -> Source:
        if not self.path.is_file():
            raise StepError(f"the source {endpoint} does not exist: there is no file {self.path}")
        return DuckdbSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return DuckdbTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        return DuckdbScript(self, notify)

    def selected(self, column: Column) -> str:
        name, spelling = self.dialect.quote(column.name), read_type(column.type)
        if spelling == "VARCHAR":
            return as_text(name, column.type.native)
        return f"CAST({name} AS {spelling})" if spelling else name

    def stream(self, query: str = "") -> Generator[pa.RecordBatch, None, None]:
        """The rows of a query; or else of the last statement, which DuckDB 2 holds whole."""
        try:
            with self.translating():
                reader = (self.session.sql(query) if query else self.session).to_arrow_reader(_ROWS_AT_ONCE)
            with self.translating(), reader:
                yield from reader
        except (OSError, pa.ArrowException) as error:  # DuckDB's own, passed on by Arrow
            raise self.failure(error) from None

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        with self.translating(), small_cache(self.session, self.memory_limit):
            for data in sized(self.stream(query)):
                yield Batch(pa.record_batch(list(map(within_reach, data)), [column.name for column in columns]))

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return DuckdbWriter(self, table, columns)

    def interrupt(self) -> None:
        if self._session is not None:
            self._session.interrupt()
