"""A session with a SQL database."""

from __future__ import annotations

import logging
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

from popetl.connectors.base import Batch, Connector, RawBatch, Writer
from popetl.connectors.base.inventory import Extra, Relation
from popetl.dialects.sql import SqlDialect, TableName, where
from popetl.model.endpoints import Connection
from popetl.model.errors import ConnectionLost, Denied, Locked, StepError, Unreachable
from popetl.model.schema import Column

if TYPE_CHECKING:
    from popetl.connectors.sql.catalog import Catalog

log = logging.getLogger("popetl")
# How long a stop waits for a clean-up, which another session may block.
_TIDYING_SECONDS = 10
_SERVERS_SCHEMAS = re.compile(r"(?i)information_schema|sys|pg_.*")
# By what servers say when they refuse a session.
_CURES = {
    r"invalid connection option": "remove it from the URL, or write it as libpq does",
    r"(?i)password|authenticat|login failed|ORA-01017|role .* does not exist": "check its user and password",
    r"(?i)database .* does not exist|unknown database|cannot open database": "check the name, or create the database",
}


class SqlConnector(Connector):
    """Values reach a statement as the dialect's literals, so no driver ever looks for placeholders."""

    driver_errors: ClassVar[tuple[type[Exception], ...]]
    begin_statement: ClassVar[str] = "BEGIN"
    ping: ClassVar[str] = "SELECT 1"
    snapshot_statements: ClassVar[tuple[str, ...]]
    # It has SAVEPOINT, and its `failure` tells which errors are about a row.
    undoes_rows: ClassVar[bool] = False
    # Rows of schema, name and kind; and rows of the fields of an Extra.
    relations_query: ClassVar[str] = "SELECT table_schema, table_name, table_type FROM information_schema.tables"
    extras_query: ClassVar[str] = ""
    # A schema is a part of the database, and is made with its first table.
    makes_schemas: ClassVar[bool] = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._session: Any = None
        self.in_transaction = False
        self.is_tuned = True
        # Held while a cancel is on its way, as it would end whatever statement has begun by then.
        self._cancelling = threading.Lock()
        self._is_tidying = False
        self._stopped_at = 0.0

    @property
    @abstractmethod
    def dialect(self) -> SqlDialect: ...

    @property
    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def connect(self) -> Any:
        """The driver's connection in autocommit, with the server's own settings."""

    def tune(self) -> None:
        """Sets what exact reading and writing depend on."""

    @abstractmethod
    def failure(self, error: Exception) -> StepError:
        """A driver's error as one of ours, with the server's message."""

    def selected(self, column: Column) -> str:
        """The expression that gives a column's values in the form that `read` expects."""
        return self.dialect.quote(column.name)

    @abstractmethod
    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]: ...

    def read_raw(self, query: str) -> Generator[RawBatch, None, None]:
        raise NotImplementedError

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        return None

    @abstractmethod
    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer: ...

    def filling(self, stage: TableName, columns: Sequence[Column]) -> Writer:
        """For a staging table that is dropped if anything fails, so this writer may commit as it goes."""
        return self.writing(stage, columns)

    @contextmanager
    def loading(self, columns: Sequence[Column]) -> Iterator[None]:
        """Session settings that these columns need while they are written."""
        yield

    def share_snapshot(self) -> str:
        """Names the open snapshot for other sessions, if the system can."""
        return ""

    def open_snapshot(self, shared: str = "") -> None:
        if not self.in_transaction:
            self.begin(self.snapshot_statements)

    def open_session(self) -> Any:
        try:
            return self.connect()
        except self.driver_errors as error:
            failure = self.failure(error)
            if isinstance(failure, Locked):
                raise failure from None
            kind = Unreachable if isinstance(failure, ConnectionLost) else StepError
            cures = [cure for said, cure in _CURES.items() if re.search(said, str(failure))]
            cures += ["check its host and port, and that the server runs"] * (kind is Unreachable)
            raise kind("; ".join([f"cannot connect to {self.connection.name!r}: {failure}", *cures[:1]])) from None

    @property
    def session(self) -> Any:
        if self._session is None:
            self._session = self.open_session()
            if self.is_tuned:
                self.tune()
        return self._session

    def check(self) -> None:
        self.rows(self.ping)

    def listing(self) -> list[Any]:
        return self.rows(self.relations_query)

    def relations(self) -> list[Relation] | None:
        path = self.catalog.schemas("")
        kinds = {(schema or "", name): kind for schema, name, kind in self.listing()}
        relations = []
        for (schema, name), kind in kinds.items():
            is_elsewhere = any(path) and schema != next((first for first in path if (first, name) in kinds), None)
            if not (is_elsewhere and _SERVERS_SCHEMAS.fullmatch(schema)):
                written = _written(schema, name) if is_elsewhere else _written(name)
                relations.append(Relation(written, name, kind.lower().removeprefix("base "), schema, is_elsewhere))
        return relations

    def extras(self) -> list[Extra] | None:
        return [Extra(*row) for row in self.rows(self.extras_query)] if self.extras_query else None

    def object_for(self, relation: Relation) -> str:
        if relation.is_elsewhere and self.makes_schemas:
            return _written(relation.schema, relation.name)
        return _written(super().object_for(relation))

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            if isinstance(failure := self.failure(error), Denied):
                failure.args = (f"{failure}; grant that to the account of {self.connection.name!r}, or use another",)
            raise failure from None

    def _send(self, statement: str) -> tuple[int, list[Any]]:
        cursor = self.session.cursor()
        cursor.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        return cursor.rowcount, rows

    def _run(self, statement: str) -> tuple[int, list[Any]]:
        log.debug("%s: %.2000s", self.connection.name, statement)
        with self.translating():
            return self._send(statement)

    def execute(self, statement: str) -> int:
        """Returns the number of rows affected."""
        return self._run(statement)[0]

    def rows(self, query: str) -> list[Any]:
        return self._run(query)[1]

    def first(self, query: str) -> Any:
        """The first row, or None. The server is asked for no more."""
        return next(iter(self.rows(self.dialect.first(query))), None)

    def over(self, query: str, selection: str, *conditions: str, first: bool = False) -> str:
        """A SELECT from a user's query, which goes by the name popetl_query."""
        select = f"SELECT {selection} FROM {self.dialect.subquery(query)} popetl_query{where(conditions)}"
        return self.dialect.first(select) if first else select

    def value(self, query: str) -> Any:
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def begin(self, statements: Sequence[str] = ()) -> None:
        for statement in statements or (self.begin_statement,):
            self.execute(statement)
        self.in_transaction = True

    def commit(self) -> None:
        self.execute("COMMIT")
        self.in_transaction = False

    def rollback(self) -> None:
        if self.in_transaction:
            self.in_transaction = False
            self.tidy("ROLLBACK")

    def tidy(self, statement: str) -> None:
        """Cleans up without hiding the failure that led here. The next run sweeps what is left."""
        if self._session is not None:
            with self._cancelling:
                self._is_tidying = True
            try:
                with suppress(StepError):
                    self.execute(statement)
            finally:
                self._is_tidying = False

    def interrupt_work(self) -> None:
        with self._cancelling:
            self._stopped_at = self._stopped_at or time.monotonic()
            if not self._is_tidying or time.monotonic() > self._stopped_at + _TIDYING_SECONDS:
                self.interrupt()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
            self.commit()
        finally:
            self.rollback()

    def close(self) -> None:
        session, self._session, self.in_transaction = self._session, None, False
        if session is not None:
            with suppress(*self.driver_errors):
                session.close()


def _written(*names: str) -> str:
    """What `parse_table` reads as these names."""
    return ".".join('"' + name.replace('"', '""') + '"' if re.search(r'[."`\[]', name) else name for name in names)
