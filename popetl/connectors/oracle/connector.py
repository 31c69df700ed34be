from __future__ import annotations

import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import oracledb

from popetl.connectors.base import Batch, ScriptSession, Source, Target, Writer
from popetl.connectors.oracle import reader
from popetl.connectors.oracle.catalog import OracleCatalog
from popetl.connectors.oracle.source import OracleSource
from popetl.connectors.oracle.table import OracleTable
from popetl.connectors.oracle.writer import OracleWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.oracle import Oracle
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, Denied, StepError
from popetl.model.schema import Column

# Lost connections, startups and shutdowns, too many clients, deadlocks, and a table younger than the snapshot.
_PASSING = re.compile(r"DPY-(1001|4011|6005)|ORA-(00018|00020|00060|0103[34]|01466|125(16|19|20|28))")
_DENIED = ("ORA-01031", "ORA-01950", "ORA-41900")
# ORDER BY must agree with > and =, years be the ones that other systems count, and VARCHAR2(9) mean one thing.
_SETTINGS = "NLS_SORT = BINARY NLS_COMP = BINARY NLS_CALENDAR = GREGORIAN NLS_LENGTH_SEMANTICS = BYTE"
# Only a database with extended strings pads this far.
_FACTS = "SELECT value, LENGTH(RPAD('x', 4001)) FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'"
_SCN = "SELECT DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER FROM dual"


class OracleConnector(SqlConnector):
    """A transaction opens with its first change, and any DDL commits it."""

    driver_errors = (oracledb.Error, OSError, UnicodeError)
    ping = "SELECT 1 FROM dual"
    # Even a query opens a transaction if it crosses a database link.
    snapshot_statements = ("ROLLBACK", "SET TRANSACTION READ ONLY")
    relations_query = (
        "SELECT owner, object_name, object_type FROM all_objects WHERE object_type IN ('TABLE', 'VIEW') "
        "AND oracle_maintained = 'N' AND secondary = 'N' AND generated = 'N' AND object_name NOT LIKE 'BIN$%'"
    )

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # Snapshots are taken by system change number, which other sessions can share.
        self.flashes_back = False
        self._scn = ""

    @cached_property
    def dialect(self) -> Oracle:
        ((character_set, longest),) = self.rows(_FACTS)
        return Oracle(
            unicode=character_set in ("AL32UTF8", "UTF8"),
            name_bytes=self.session.max_identifier_length,
            has_boolean=int(self.session.version.split(".")[0]) >= 23,
            extended=longest > 4000,
        )

    @property
    def catalog(self) -> OracleCatalog:
        return OracleCatalog(self)

    def connect(self) -> oracledb.Connection:
        given = self.connection
        named = {"host": given.host, "port": given.port, "service_name": given.database}
        settings: dict[str, Any] = {
            "tcp_connect_timeout": 15,
            "expire_time": 1,
            "program": "popetl",
            **{key: value for key, value in named.items() if value},
            "user": given.user,
            "password": given.password,
            **given.options,
            # A cached statement keeps the types that it was first fetched with.
            "stmtcachesize": 0,
        }
        try:
            return oracledb.connect(**settings)
        except (TypeError, ValueError) as error:
            raise StepError(f"connection {given.name!r}: {error}") from None

    def tune(self) -> None:
        self.execute(f"ALTER SESSION SET {_SETTINGS}")
        # Dropped staging tables would fill the recycle bin, and DDL would not wait for a busy table.
        self.tidy("ALTER SESSION SET RECYCLEBIN = OFF DDL_LOCK_TIMEOUT = 30")

    def failure(self, error: Exception) -> StepError:
        message = " ".join(re.sub(r"(?m)^Help: http.*", "", str(error)).split())
        # A connect string may start with user/password@.
        if login := str(self.connection.options.get("dsn", "")).rpartition("@")[0]:
            message = message.replace(login, "***")
        if isinstance(error, OSError) or _PASSING.match(message):
            return ConnectionLost(message)
        return Denied(message) if message.startswith(_DENIED) else StepError(message)

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        with closing(self.session.cursor()) as cursor:
            cursor.execute(statement, fetch_lobs=False, fetch_decimals=True)
            rows = cursor.fetchall() if cursor.description else []
            return cursor.rowcount, rows

    def begin(self, statements: Sequence[str] = ()) -> None:
        for statement in statements:
            self.execute(statement)
        self.in_transaction = True

    @cached_property
    def may_flash_back(self) -> bool:
        """It takes a grant, and SYS never may."""
        try:
            self.open_snapshot(str(self.value(_SCN)))
        except ConnectionLost:
            raise
        except StepError:
            return False
        self.rollback()
        return True

    def open_snapshot(self, shared: str = "") -> None:
        if self.in_transaction or not (shared or self.flashes_back):
            super().open_snapshot()
            return
        scn = shared or str(self.value(_SCN))
        self.begin(["ROLLBACK", f"BEGIN DBMS_FLASHBACK.ENABLE_AT_SYSTEM_CHANGE_NUMBER({scn}); END;"])
        self._scn = scn

    def share_snapshot(self) -> str:
        return self._scn

    def rollback(self) -> None:
        super().rollback()
        if self._scn:
            self._scn = ""
            self.tidy("BEGIN DBMS_FLASHBACK.DISABLE; END;")

    def source(self, endpoint: Endpoint) -> Source:
        return OracleSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return OracleTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        from popetl.connectors.oracle.script import OracleScript

        return OracleScript(self, notify)

    def selected(self, column: Column) -> str:
        return reader.selected(self.dialect, column)

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        return reader.batches(self, query, columns)

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return OracleWriter(self, table, columns)

    def interrupt(self) -> None:
        if self._session is not None:
            self._session.cancel()

    def close(self) -> None:
        self._scn = ""
        super().close()
