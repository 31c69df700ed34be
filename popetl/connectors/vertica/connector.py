from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import vertica_python
from vertica_python import errors

from popetl.connectors.base import Batch, ScriptSession, Source, Target, Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.vertica import reader
from popetl.connectors.vertica.catalog import VerticaCatalog
from popetl.connectors.vertica.options import driver_settings, opening_statements
from popetl.connectors.vertica.script import VerticaScript
from popetl.connectors.vertica.source import VerticaSource
from popetl.connectors.vertica.table import VerticaTable
from popetl.connectors.vertica.writer import Copy, VerticaWriter
from popetl.dialects.sql import TableName
from popetl.dialects.vertica import DIALECT, Vertica
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, Denied, Locked, Miscut, StepError
from popetl.model.schema import Column

log = logging.getLogger("popetl")
_CONNECT_SECONDS = 15
# Lost connections and nodes, shutdowns, too many sessions, and deadlocks.
_PASSING_STATES = ("08", "V1001", "57V01", "57V02", "57V03", "53300", "40V01", "40001")
_FORGOTTEN_EPOCH = re.compile(r"(?i)epoch number out of range|epochs prior to")
# The one column in which a statement that changes rows gives their number.
_COUNTS = (["OUTPUT"], ["Rows Loaded"])


class VerticaConnector(SqlConnector):
    driver_errors = (errors.Error, OSError)
    snapshot_statements = ()
    relations_query = (
        "SELECT table_schema, table_name, 'table' FROM v_catalog.tables "
        "UNION ALL SELECT table_schema, table_name, 'view' FROM v_catalog.views"
    )
    makes_schemas = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._epoch = ""
        self.copy: Copy | None = None

    @property
    def dialect(self) -> Vertica:
        return DIALECT

    @property
    def catalog(self) -> VerticaCatalog:
        return VerticaCatalog(self)

    def connect(self) -> Any:
        given, settings = self.connection, driver_settings(self.connection.options)
        if "dsn" in given.options and not given.host:
            raise StepError(f"connection {given.name!r} names an ODBC data source; give its SERVER and DATABASE")
        warnings.filterwarnings("ignore", "TLS is not configured on the server", module="vertica_python")
        session = vertica_python.connect(
            **{"connection_timeout": _CONNECT_SECONDS, "session_label": "popetl", **settings},
            host=given.host,
            port=given.port,
            user=given.user,
            password=given.password,
            database=given.database,
            autocommit=True,
            # As text, a float has only 15 digits.
            binary_transfer=True,
        )
        # The driver would hold every statement to the time that connecting may take.
        session.socket.settimeout(settings.get("connection_timeout"))
        session.notice_handler = lambda notice: log.debug("%s: %s", given.name, notice.message)
        for statement in opening_statements(given.options):
            self.results(session, statement)
        return session

    def tune(self) -> None:
        if self.session.parameters.get("standard_conforming_strings") == "off":
            self.execute("SET STANDARD_CONFORMING_STRINGS TO ON")

    def failure(self, error: Exception) -> StepError:
        if not isinstance(error, errors.QueryError):
            said = re.search(r"(?s)Message: (.*?), (?:Sqlstate|Detail|Hint|Routine): ", str(error))
            message = said[1] if said else str(error)
            is_refusal = bool(
                re.search(r"Sqlstate: (?:28|3D|42)|has expired|Kerberos|GSSAPI|SSL requested|CERTIFICATE", str(error))
            )
            is_lost = isinstance(error, errors.ConnectionError | errors.InterfaceError | OSError) and not is_refusal
            return ConnectionLost(message) if is_lost else StepError(message)
        # Its own text would repeat the whole statement.
        message, state = "; ".join(filter(None, (error.message, error.detail, error.hint))), error.sqlstate or ""
        if state.startswith(_PASSING_STATES) or error.severity == "FATAL":
            return ConnectionLost(message)
        if self._epoch and _FORGOTTEN_EPOCH.search(message):
            return Miscut(message)
        return {"42501": Denied, "55V03": Locked}.get(state, StepError)(message)

    @staticmethod
    def results(session: Any, statement: str, *, keeping: bool = True) -> tuple[int, list[Any]]:
        """Reads the answer to its end, where an error may be waiting."""
        cursor, changed, rows = session.cursor(), 0, []
        cursor.description = None  # a statement with no result would leave the last one's
        cursor.execute(statement)
        while True:
            is_count = [column.name for column in cursor.description or ()] in _COUNTS
            cursor.disable_sqldata_converter = not (keeping or is_count)
            for row in iter(cursor.fetchone, None):
                changed += row[0] if is_count and isinstance(row[0], int) else 0
                rows += [row] * keeping
            if not cursor.nextset():
                return changed, rows

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        if self.copy:  # its load has failed
            self.copy.abandon()
        return self.results(self.session, statement)

    def begin(self, statements: Sequence[str] = ()) -> None:
        super().begin(["SET SESSION AUTOCOMMIT TO OFF"])

    def commit(self) -> None:
        super().commit()
        self.execute("SET SESSION AUTOCOMMIT TO ON")

    def rollback(self) -> None:
        self._epoch = ""
        if self.in_transaction:
            try:
                self.execute("ROLLBACK")
                self.execute("SET SESSION AUTOCOMMIT TO ON")
                self.in_transaction = False
            except StepError:
                # The next DROP TABLE would commit whatever is left.
                self.close()

    def source(self, endpoint: Endpoint) -> Source:
        return VerticaSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return VerticaTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        return VerticaScript(self, notify)

    def open_snapshot(self, shared: str = "") -> None:
        """The last closed epoch, which any session can read with no lock."""
        self._epoch = shared or self._epoch or str(int(self.value("SELECT GET_CURRENT_EPOCH()")) - 1)

    def share_snapshot(self) -> str:
        return self._epoch

    def selected(self, column: Column) -> str:
        return reader.selected(column)

    def read_at_epoch(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        """Raises Miscut once the server has let the epoch go."""
        return reader.batches(self, f"AT EPOCH {self._epoch} {query}" if self._epoch else query, columns)

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        with closing(self.read_at_epoch(query, columns)) as batches:
            try:
                first = next(batches, None)
            except Miscut:
                log.warning(
                    "%s no longer has the epoch at which this read began, so the rest is read as it is now; "
                    "a longer HistoryRetentionTime keeps it",
                    self.connection.name,
                )
                yield from reader.batches(self, query, columns)
                return
            yield from filter(None, [first])
            yield from batches

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return VerticaWriter(self, table, columns)

    @contextmanager
    def loading(self, columns: Sequence[Column]) -> Iterator[None]:
        """Under another locale, a merge could take different text for the same."""
        locales = [setting.split()[0] for _, setting in self.rows("SHOW LOCALE") if "binary" not in setting.lower()]
        if locales:
            self.execute("SET LOCALE TO 'en_US@collation=binary'")
        try:
            yield
        finally:
            if locales:
                self.tidy(f"SET LOCALE TO {DIALECT.literal(locales[0])}")

    def interrupt(self) -> None:
        if (session := self._session) is not None:
            with suppress(*self.driver_errors):
                session.cancel()

    def close(self) -> None:
        session, self._session, self.in_transaction, self.copy, self._epoch = self._session, None, False, None, ""
        # The driver would connect again to say goodbye.
        if session is not None and session.opened():
            with suppress(*self.driver_errors):
                session.close()
