from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from popetl.connectors.base import ScriptSession, Source, Target, Writer
from popetl.connectors.odbc.catalog import OdbcCatalog
from popetl.connectors.odbc.session import PyodbcConnector, connection_string, plain, pyodbc
from popetl.connectors.odbc.source import OdbcSource
from popetl.connectors.odbc.table import OdbcTable
from popetl.connectors.odbc.traits import Traits, settings_for, traits_of
from popetl.connectors.odbc.writer import OdbcWriter
from popetl.connectors.sql.script import SqlScript
from popetl.dialects.odbc import Odbc
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, StepError
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, Kind
from popetl.sqltext.lexer import Lexicon

# The whole string and the traits, by the string as it was given. They are asked once in a process.
_KNOWN: dict[str, tuple[str, Traits]] = {}
_IN_UTC = " AT TIME ZONE 'UTC'"


class OdbcConnector(PyodbcConnector):
    """Transactions are ODBC's own, as systems share no statement to start one."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        given = connection
        address = {"SERVER": given.host, "PORT": given.port, "DATABASE": given.database}
        self._string = connection_string(given.odbc, given.options, address, {"UID": given.user, "PWD": given.password})
        self._locks: list[Callable[[], object]] = []

    def connect(self) -> Any:
        if self._string not in _KNOWN:
            with closing(self.log_in(self._string)) as plain_session:
                whole = connection_string(self._string, settings_for(plain_session))
            with closing(self.log_in(whole)) as session:
                _KNOWN[self._string] = whole, traits_of(session)
        return self.log_in(_KNOWN[self._string][0])

    def check(self) -> None:
        self.session.getinfo(pyodbc.SQL_DBMS_NAME)

    @property
    def traits(self) -> Traits:
        if self._string not in _KNOWN:
            self.check()
        return _KNOWN[self._string][1]

    @property
    def dialect(self) -> Odbc:
        return self.traits.dialect

    @property
    def catalog(self) -> OdbcCatalog:
        return OdbcCatalog(self)

    def listing(self) -> list[Any]:
        with self.translating(), self.cursor() as cursor:
            return [row[1:4] for row in cursor.tables(schema="%", tableType="TABLE,VIEW")]

    def source(self, endpoint: Endpoint) -> Source:
        return OdbcSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return OdbcTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        return OdbcScript(self, notify)

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return OdbcWriter(self, table, columns)

    def selected(self, column: Column) -> str:
        name, data_type = self.dialect.quote(column.name), column.type
        if data_type.kind in (*MOMENTS, Kind.TIME):
            # ODBC's structures have no zone, era or infinity, and pyodbc keeps six digits of a second.
            if self.dialect.casts_clocks:
                return f"CAST({name}{_IN_UTC * data_type.zoned} AS VARCHAR(64))"
            if data_type.zoned or (data_type.precision or 0) > 6:
                raise StepError(
                    f"this ODBC driver cannot give all of {column.name!r} ({data_type}); cast it to text in a query"
                )
        if data_type.native == "money":
            return f"CAST({name} AS DECIMAL(28,6))"
        # pyodbc would wrap these round to negative numbers.
        return f"CAST({name} AS BIGINT)" if data_type.high == (1 << 32) - 1 else name

    def begin(self, statements: Sequence[str] = ()) -> None:
        with self.translating():
            self.session.autocommit = not self.traits.undoes_rows
        self.in_transaction = True

    @contextmanager
    def depending_on(self, is_held: Callable[[], object]) -> Iterator[None]:
        """Meanwhile, nothing commits once another session has lost its lock."""
        self._locks.append(is_held)
        try:
            yield
        finally:
            self._locks.remove(is_held)

    def commit(self) -> None:
        if not all(is_held() for is_held in self._locks):
            raise ConnectionLost("the session that held the lock has lost it")
        with self.translating():
            self.session.commit()
            self.session.autocommit = True
        self.in_transaction = False

    def rollback(self) -> None:
        if self.in_transaction:
            self.in_transaction = False
            try:
                self.session.rollback()
                self.session.autocommit = True
            except pyodbc.Error:  # turning autocommit on would commit
                self.close()


class OdbcScript(SqlScript):
    connector: OdbcConnector

    @property
    def lexicon(self) -> Lexicon:
        return self.connector.lexicon()

    def send(self, statement: str, data: Iterator[str] | None) -> int:
        changed = 0
        with self.connector.cursor() as cursor:
            cursor.execute(statement)
            while True:
                for _, message in cursor.messages:
                    self.notify(plain(str(message)))
                changed += 0 if cursor.description else max(cursor.rowcount, 0)
                # A driver may run a query only as far as it is read.
                while cursor.description and cursor.fetchmany(100):
                    pass
                if not cursor.nextset():
                    return changed
