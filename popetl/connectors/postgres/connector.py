from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from popetl.connectors.base import Batch, Connector, RawBatch, ScriptSession, Source, Target, Writer
from popetl.connectors.postgres import inventory, reader
from popetl.connectors.postgres.catalog import PostgresCatalog
from popetl.connectors.postgres.source import PostgresSource
from popetl.connectors.postgres.table import PostgresTable
from popetl.connectors.postgres.writer import PostgresWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.postgres import DIALECT, Postgres
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, Denied, StepError
from popetl.model.schema import Column

# Bad data, constraints, a view's CHECK OPTION, an index entry that is too large, and a trigger's RAISE.
_ROW_STATES = ("22", "23", "44", "54000", "P0001")
# Lost connections, shutdowns, too many clients, deadlocks and serialization failures.
_PASSING_STATES = ("08", "57P01", "57P02", "57P03", "57P05", "53300", "40P01", "40001")
# Small enough for a socket's buffer, so that neither server waits for the other.
_PASSED_BYTES = 128 << 10
_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    # A scan would otherwise start wherever another one happens to be.
    "synchronize_seqscans": "off",
    # Compiling one bulk statement costs more than it saves.
    "jit": "off",
    # For staging tables; it is taken only as they grow.
    "temp_buffers": "64MB",
}


class PostgresConnector(SqlConnector):
    undoes_rows = True
    driver_errors = (psycopg.Error,)
    snapshot_statements = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    relations_query = inventory.RELATIONS
    extras_query = inventory.EXTRAS
    makes_schemas = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._snapshot = ""

    @property
    def dialect(self) -> Postgres:
        return DIALECT

    @property
    def catalog(self) -> PostgresCatalog:
        return PostgresCatalog(self)

    def connect(self) -> psycopg.Connection[Any]:
        given = self.connection
        address = {"host": given.host, "port": given.port, "dbname": given.database}
        settings: dict[str, Any] = {
            "connect_timeout": 15,
            "application_name": "popetl",
            "keepalives_idle": 60,
            **address,
            "user": given.user,
            "password": given.password,
            **given.options,
            "client_encoding": "UTF8",
        }
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)

    def tune(self) -> None:
        self.execute("; ".join(f"SET {name} = '{value}'" for name, value in _SETTINGS.items()))
        # Sorting and hashing a load's rows would spill to disk.
        self.execute(
            "SELECT set_config(name, '32MB', false) FROM pg_settings "
            "WHERE name = 'work_mem' AND setting::bigint < 32768"
        )
        # A dead run's long statement then ends, and frees its lock. Not every server can.
        self.tidy("SET client_connection_check_interval = 500")

    def failure(self, error: Exception) -> StepError:
        assert isinstance(error, psycopg.Error)
        said = (error.diag.message_primary, error.diag.message_detail)
        message = "; ".join(filter(None, said)) or " ".join(str(error).split())
        if error.sqlstate is None and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            refused = re.search("authentication|password|does not exist|permission|pg_hba", message)
            return StepError(message) if refused else ConnectionLost(message)
        state = error.sqlstate or ""
        # A shared snapshot ends with the session that exported it.
        if state.startswith(_PASSING_STATES) or error.diag.source_function == "ImportSnapshot":
            return ConnectionLost(message)
        return Denied(message) if state == "42501" else StepError(message).about_a_row(state.startswith(_ROW_STATES))

    def shares_tables(self, other: Connector) -> bool:
        if not isinstance(other, PostgresConnector):
            return False
        which = "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()"
        return self.rows(which) == other.rows(which)

    def source(self, endpoint: Endpoint) -> Source:
        return PostgresSource(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        from popetl.connectors.postgres.script import PostgresScript

        return PostgresScript(self, notify)

    def target(self, endpoint: Endpoint) -> Target:
        return PostgresTable(self, endpoint)

    def open_snapshot(self, shared: str = "") -> None:
        if not self.in_transaction:
            self._snapshot = shared
            adopt = [f"SET TRANSACTION SNAPSHOT {DIALECT.literal(shared)}"] if shared else []
            self.begin([*self.snapshot_statements, *adopt])

    def share_snapshot(self) -> str:
        self._snapshot = self._snapshot or self.value("SELECT pg_export_snapshot()")
        return self._snapshot

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        return reader.batches(self, query, columns)

    def read_raw(self, query: str) -> Generator[RawBatch, None, None]:
        return reader.copied(self, f"COPY ({query}) TO STDOUT (FORMAT binary)", _PASSED_BYTES)

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        # Binary COPY checks no types, and a database's own types have numbers that only it knows.
        natives = [column.type.native for column in columns]
        portable = all(column.type.dialect == DIALECT.name for column in columns)
        return repr(("postgres", natives)) if portable else None

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return PostgresWriter(self, table, columns)

    @contextmanager
    def loading(self, columns: Sequence[Column]) -> Iterator[None]:
        if any(column.type.native == "money" for column in columns):
            # Elsewhere a point may group thousands.
            self.execute("SET lc_monetary = 'C'")
        yield

    def interrupt(self) -> None:
        if self._session is not None:
            self._session.cancel_safe(timeout=5)
