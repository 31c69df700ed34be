from __future__ import annotations

import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import mysql.connector

from popetl.connectors.base import Batch, Connector, ScriptSession, Source, Target, Writer
from popetl.connectors.filelock import scratch_path
from popetl.connectors.mysql import inventory, reader
from popetl.connectors.mysql.catalog import MysqlCatalog
from popetl.connectors.mysql.source import MysqlSource
from popetl.connectors.mysql.table import MysqlTable
from popetl.connectors.mysql.writer import MysqlWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.mysql import Mysql
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, Denied, StepError
from popetl.model.schema import Column

if TYPE_CHECKING:
    from popetl.sqltext.lexer import Lexicon

# Lost and killed connections, shutdowns, too many clients, and deadlocks.
_PASSING = {1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1213, 1226, 1927, 2002, 2003, 2006, 2013, 2055, 4031}
# Bad data, constraints, a view's CHECK OPTION and a trigger's SIGNAL; and those of them that have no such state.
_ROW_STATES, _ROW_ERRORS = ("22", "23", "44", "45"), (1265, 1366, 1369, 1526, 1644, 3819)
_DENIED = {1044, 1142, 1143, 1227}
_CHANGE_VALUES = {"EMPTY_STRING_IS_NULL", "PAD_CHAR_TO_FULL_LENGTH", "REAL_AS_FLOAT"}
_A_DAY = 86_400


class MysqlConnector(SqlConnector):
    undoes_rows = True
    driver_errors = (mysql.connector.Error,)
    snapshot_statements = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    )
    relations_query = inventory.RELATIONS
    extras_query = inventory.EXTRAS

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.loads_files = False
        self.zone_is_utc = False
        self.packet_bytes = 0
        self._session_id = 0

    @cached_property
    def dialect(self) -> Mysql:
        return Mysql(mariadb="mariadb" in self.value("SELECT VERSION()").lower())

    @property
    def catalog(self) -> MysqlCatalog:
        return MysqlCatalog(self)

    def connect(self) -> Any:
        given = self.connection
        named = {"host": given.host, "port": given.port, "user": given.user, "database": given.database}
        settings = {
            **{key: value for key, value in named.items() if value},
            "password": given.password or "",
            **{key: _typed(value) for key, value in given.options.items()},
            "charset": "utf8mb4",
            "collation": "utf8mb4_general_ci",
            "autocommit": True,
            # Rows are read from its socket.
            "use_pure": True,
            "compress": False,
            # The server may ask for any file, so the folder on offer is one that is never made.
            "allow_local_infile_in_path": str(scratch_path()),
        }
        try:
            session = mysql.connector.connect(**settings)
        except (AttributeError, TypeError) as error:
            raise StepError(f"connection {given.name!r}: {error}") from None
        self._session_id = session.connection_id or 0
        return session

    def tune(self) -> None:
        ((mode, local_files, self.packet_bytes, by_statement, offsets),) = self.rows(
            "SELECT @@sql_mode, @@local_infile, @@max_allowed_packet, @@log_bin AND @@binlog_format = 'STATEMENT', "
            "UNIX_TIMESTAMP('2020-01-01') = 1577836800 AND UNIX_TIMESTAMP('2020-07-01') = 1593561600"
        )
        self.loads_files, self.zone_is_utc = bool(local_files), bool(offsets)
        modes = {*mode.split(","), "STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"} - _CHANGE_VALUES - {""}
        # A reader may have to wait long for a slow target, and a lock's session for its load.
        self.execute(
            f"SET sql_mode = '{','.join(sorted(modes))}', net_write_timeout = {_A_DAY}, "
            f"wait_timeout = {7 * _A_DAY}, sql_select_limit = 18446744073709551615, sql_safe_updates = 0, "
            "@popetl_rows = 0"
        )
        if not by_statement:
            # Gap locks would make steps that store their state deadlock.
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def failure(self, error: Exception) -> StepError:
        number, message = getattr(error, "errno", None), getattr(error, "msg", None) or str(error)
        if number in _PASSING or "connection not available" in message.lower():
            return ConnectionLost(message)
        is_about_a_row = number in _ROW_ERRORS or (getattr(error, "sqlstate", None) or "").startswith(_ROW_STATES)
        return Denied(message) if number in _DENIED else StepError(message).about_a_row(is_about_a_row)

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        count, rows = super()._send(statement)
        # MySQL gives some of its catalog as bytes.
        return count, [tuple(map(_decoded, row)) for row in rows]

    def shares_tables(self, other: Connector) -> bool:
        if not isinstance(other, MysqlConnector) or self.catalog.schemas("") != other.catalog.schemas(""):
            return False
        # Two servers may agree in all that they say of themselves, but never share a lock.
        name = f"'popetl {uuid.uuid4().hex}'"
        self.rows(f"SELECT GET_LOCK({name}, 0)")
        return other.value(f"SELECT IS_USED_LOCK({name})") is not None

    def source(self, endpoint: Endpoint) -> Source:
        return MysqlSource(self, endpoint)

    def lexicon(self) -> Lexicon:
        from popetl.sqltext.lexer import mysql_lexicon

        return mysql_lexicon(self.value("SELECT @@sql_mode"))

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        from popetl.connectors.mysql.script import MysqlScript

        return MysqlScript(self, notify)

    def target(self, endpoint: Endpoint) -> Target:
        return MysqlTable(self, endpoint)

    def selected(self, column: Column) -> str:
        return reader.selected(self.dialect.quote(column.name), column.type)

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        return reader.batches(self, query, columns)

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return MysqlWriter(self, table, columns)

    @contextmanager
    def loading(self, columns: Sequence[Column]) -> Iterator[None]:
        if not any(column.type.zoned for column in columns):
            yield
            return
        # Only UTC can spell every moment, as it has no hour that comes twice.
        zone = self.value("SELECT @@time_zone")
        self.execute("SET time_zone = '+00:00'")
        try:
            yield
        finally:
            self.tidy(f"SET time_zone = {self.dialect.literal(zone)}")

    def interrupt(self) -> None:
        if self._session is not None:
            with closing(MysqlConnector(self.connection)) as other:
                other.execute(f"KILL QUERY {self._session_id}")

    def close(self) -> None:
        if self._session is not None and self._session.unread_result:
            self._session.shutdown()  # or closing would read all the rest
        super().close()


def _typed(option: Any) -> Any:
    """A URL's query holds only text."""
    if not isinstance(option, str):
        return option
    return int(option) if option.isdecimal() else {"true": True, "false": False}.get(option.lower(), option)


def _decoded(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes | bytearray) else value
