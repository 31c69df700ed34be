from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from popetl.connectors.base import ScriptSession, Source, Target, Writer
from popetl.connectors.mssql.catalog import MssqlCatalog
from popetl.connectors.mssql.queries import Query
from popetl.connectors.mssql.script import MssqlScript
from popetl.connectors.mssql.source import MssqlSource
from popetl.connectors.mssql.table import MssqlTable
from popetl.connectors.mssql.writer import MssqlWriter, StageWriter
from popetl.connectors.odbc.session import PyodbcConnector, connection_string, pyodbc
from popetl.dialects.mssql import DIALECT, Mssql
from popetl.dialects.sql import TableName, where
from popetl.model.endpoints import Endpoint
from popetl.model.errors import ConnectionLost, Denied, StepError
from popetl.model.schema import Column
from popetl.model.types import Kind

_INSTALL = 'install Microsoft\'s "ODBC Driver 18 for SQL Server" (the package msodbcsql18)'
_DENIALS = {229, 230, 262, 297, 300, 1088, 2760}
# A session that was killed, a shutdown, and Azure's passing faults.
_PASSING = {596, 6005, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}
# A session that the driver quietly made again would not hold its locks. MARS ends a transaction with its batch.
_KEYWORDS = {"APP": "popetl", "ConnectRetryCount": 0, "MARS_Connection": False}
_ASKS_FOR_MARS = re.compile(r"(?i)(?:^|;)MARS_Connection=\w*")
_DATETIMEOFFSET, _ASSEMBLY_TYPE = -155, -151
# XACT_ABORT is off so that savepoints can find a refused row. Every error still ends in a rollback.
_SETTINGS = """
SET ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER, NOCOUNT ON;
SET NUMERIC_ROUNDABORT, XACT_ABORT, IMPLICIT_TRANSACTIONS OFF;
SET TEXTSIZE 2147483647"""
# Some errors end the transaction, and the rows that follow in their array must not commit by themselves. They
# open another, which is one deep where this one is two, and so cannot be taken for it.
_BEGIN = "BEGIN TRANSACTION; BEGIN TRANSACTION; SET IMPLICIT_TRANSACTIONS ON"
_COMMIT = """
IF @@TRANCOUNT <> 2 THROW 50000, 'a trigger or a procedure has ended the transaction, or left its own open', 1;
COMMIT; COMMIT; SET IMPLICIT_TRANSACTIONS OFF"""
_ROLLBACK = "IF @@TRANCOUNT > 0 ROLLBACK; SET IMPLICIT_TRANSACTIONS OFF"


class MssqlConnector(PyodbcConnector):
    begin_statement = _BEGIN
    relations_query = (
        "SELECT SCHEMA_NAME(schema_id), name, CASE type WHEN 'U' THEN 'table' ELSE 'view' END FROM sys.objects "
        "WHERE type IN ('U', 'V') AND is_ms_shipped = 0"
    )
    makes_schemas = True

    @property
    def dialect(self) -> Mssql:
        return DIALECT

    @property
    def catalog(self) -> MssqlCatalog:
        return MssqlCatalog(self)

    def connect(self) -> Any:
        given = self.connection
        server = given.host and given.host + (f",{given.port}" if given.port else "")
        address = {"SERVER": server, "DATABASE": given.database, "UID": given.user, "PWD": given.password}
        text = _ASKS_FOR_MARS.sub("", connection_string(given.odbc, given.options, address)).lstrip(";")
        text = connection_string(text, _KEYWORDS)
        if not re.search(r"(?i)(?:^|;)(?:driver|dsn|filedsn)=", text):
            text = connection_string(text, {"DRIVER": self._newest_driver()})
        session = self.log_in(text)
        # Only for the keys that messages show: columns are read as text.
        session.add_output_converter(_DATETIMEOFFSET, _zoned)
        session.add_output_converter(_ASSEMBLY_TYPE, bytes)
        return session

    def _newest_driver(self) -> str:
        installed = [name for name in pyodbc.drivers() if re.fullmatch(r"ODBC Driver \d\d for SQL Server", name)]
        if not installed:
            raise StepError(f"cannot connect to {self.connection.name!r}: it needs an ODBC driver; {_INSTALL}")
        return str(max(installed))

    def driver_cure(self) -> str:
        return super().driver_cure().replace("install it", _INSTALL, 1)

    def tune(self) -> None:
        self.execute(_SETTINGS)

    def failure(self, error: Exception) -> StepError:
        failure = super().failure(error)
        number = re.search(r"\((\d+)\) \(SQL\w+\)", str(error.args[-1]))
        if number and int(number[1]) in _DENIALS | _PASSING:
            return (Denied if int(number[1]) in _DENIALS else ConnectionLost)(str(failure))
        if "certificate" in str(failure) and self._session is None:
            return StepError(f"{failure}; install the server's certificate, or set TrustServerCertificate=yes")
        if error.args[0] == "HYT00" and self._session is None:
            return ConnectionLost(f"no server answered at {self.connection.host or 'its address'} ({failure})")
        return failure

    def is_loss(self, code: str) -> bool:
        # Any error, whatever its state; and an index with IGNORE_DUP_KEY that has dropped a row.
        return not code.startswith("[01") or code.endswith("(3604)") or super().is_loss(code)

    def execute(self, statement: str) -> int:
        if not statement.startswith(("INSERT", "UPDATE", "DELETE")):
            return super().execute(statement)
        # The driver's count would be that of whatever a trigger did first.
        return int(self.value(f"{statement};\nSELECT ROWCOUNT_BIG()"))

    def commit(self) -> None:
        self.execute(_COMMIT)
        self.in_transaction = False

    def rollback(self) -> None:
        if self.in_transaction:
            self.in_transaction = False
            self.tidy(_ROLLBACK)

    def close(self) -> None:
        # The driver would refuse to leave a transaction, such as a script's own.
        self.tidy(_ROLLBACK)
        super().close()

    def open_snapshot(self, shared: str = "") -> None:
        """Sessions cannot share one, so each slice is one statement, under the database's own READ COMMITTED."""

    def over(self, query: str, selection: str, *conditions: str, first: bool = False) -> str:
        parts = Query.split(query)
        return parts.around(f"SELECT {'TOP (1) ' * first}{selection} FROM {parts.relation}{where(conditions)}")

    def source(self, endpoint: Endpoint) -> Source:
        return MssqlSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return MssqlTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        return MssqlScript(self, notify)

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return MssqlWriter(self, table, columns)

    def filling(self, stage: TableName, columns: Sequence[Column]) -> Writer:
        return StageWriter(self, stage, columns)

    def selected(self, column: Column) -> str:
        """pyodbc would drop a seventh digit and cannot fetch a zone, and Arrow parses text faster than objects."""
        name, data_type = DIALECT.quote(column.name), column.type
        if data_type.native == "sql_variant":
            raise StepError(f"{column.name!r} is sql_variant, which no one type holds exactly; cast it in a query")
        match data_type.kind:
            case Kind.TIMESTAMP if data_type.zoned:
                return f"CONVERT(varchar(27), CAST(SWITCHOFFSET({name}, '+00:00') AS datetime2(7)), 121)"
            case Kind.TIMESTAMP | Kind.DATE | Kind.TIME:
                return f"CONVERT(varchar(27), {name}, 121)"
            case Kind.DECIMAL:  # without its style, money is rounded to two places
                return f"CONVERT(varchar(41), {name}{', 2' * data_type.native.endswith('money')})"
            case Kind.BINARY if data_type.length is None:
                return f"CAST({name} AS varbinary(max))"
            case Kind.TEXT | Kind.JSON | Kind.OTHER if not data_type.native.startswith(("nchar", "nvarchar")):
                # The server knows the code page, whatever the client's locale. With a length, CAST could cut.
                return f"CAST({name} AS nvarchar(max))"
        return name


def _zoned(packed: bytes) -> str:
    *clock, nanoseconds, hours, minutes = struct.unpack("<6hI2h", packed)
    offset = f"{'-' if min(hours, minutes) < 0 else '+'}{abs(hours):02}:{abs(minutes):02}"
    return "{:04}-{:02}-{:02} {:02}:{:02}:{:02}".format(*clock) + f".{nanoseconds // 100:07}{offset}"
