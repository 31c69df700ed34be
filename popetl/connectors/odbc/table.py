from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

from popetl.connectors.base import Load, Write
from popetl.connectors.filelock import require_lock
from popetl.connectors.odbc.session import pyodbc
from popetl.connectors.sql.table import SqlTable
from popetl.dialects.sql import TableName
from popetl.model import types
from popetl.model.errors import ConnectionLost, StepError
from popetl.model.schema import Column, Index, Schema
from popetl.model.types import Kind

if TYPE_CHECKING:
    from popetl.connectors.odbc.connector import OdbcConnector

# Two attempts, so that a server that is slow for a moment does not pass for another run.
_ATTEMPTS, _ATTEMPT_SECONDS = 2, 1
_LOCKS = Schema((Column("target", types.text(64), nullable=False),), primary_key=("target",))


class OdbcTable(SqlTable):
    connector: OdbcConnector
    _salt = ""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """A second session inserts the target's key and never commits, so another's insert waits until it ends."""
        if not self.connector.traits.undoes_rows:
            yield
            return
        locks = self._lock_table()
        with closing(type(self.connector)(self.connector.connection)) as keeper:
            insertion = f"INSERT INTO {locks} VALUES ('{self.digest}')"
            keeper.check()
            require_lock(lambda: any(_claim(keeper, insertion) for _ in range(_ATTEMPTS)), self.label)
            held = f"SELECT 1 FROM {locks} WHERE {self.dialect.quote('target')} = '{self.digest}'"
            with self.connector.depending_on(lambda: keeper.value(held)):
                yield

    def _lock_table(self) -> str:
        name, catalog, dialect = self.table.sibling("_popetl_locks"), self.connector.catalog, self.dialect
        if not catalog.exists(name):
            try:
                self.connector.execute(dialect.create_table(name, dialect.design(_LOCKS)))
            except StepError as error:
                # Another step may have made it meanwhile.
                if isinstance(error, ConnectionLost) or not catalog.exists(name):
                    raise type(error)(f"{self.label}: cannot create the table _popetl_locks: {error}") from None
        return dialect.table(name)

    @property
    def has_transactions(self) -> bool:
        return self.connector.traits.undoes_rows

    def warnings(self) -> list[str]:
        if self.has_transactions:
            return []
        return [f"{self.label} has no transactions, so it has no lock, and a load that fails at its end is not undone"]

    def must_stage(self, write: Write) -> bool:
        # Where readers wait for writers, the source could wait for this very load.
        return write.reads_own_database or not self.connector.traits.undoes_rows

    def begin(self, write: Write) -> Load:
        if write.merge:
            self._require_exact_text([column for column in write.columns if column.type.kind is Kind.TEXT])
        return super().begin(write)

    def _require_exact_text(self, columns: Sequence[Column]) -> None:
        """Standard SQL has no way around a collation that ignores letter case."""
        if not columns:
            return
        # With no rows, each gives 'a' in its column's collation.
        tests = (
            f"CASE WHEN COALESCE(model.{self.dialect.quote(c.name)}, 'a') = 'A' THEN 1 ELSE 0 END" for c in columns
        )
        (answers,) = self.connector.rows(f"SELECT {', '.join(tests)} FROM {self._no_row}")
        for column, ignores_case in zip(columns, answers, strict=True):
            if ignores_case:
                raise StepError(
                    f"the column {column.name!r} ignores letter case, so a merge through ODBC could miss a change; "
                    "give it a collation that does not"
                )

    @property
    def _no_row(self) -> str:
        """One row of NULLs, with the table's types and collations."""
        return f"(SELECT COUNT(*) AS n FROM {self.quoted} WHERE 1 = 0) one LEFT JOIN {self.quoted} model ON 1 = 0"

    def stage_creation(self, stage: TableName, columns: Sequence[Column], *, shared: bool) -> str:
        selection = ", ".join(f"model.{self.dialect.quote(column.name)}" for column in columns)
        return f"CREATE TABLE {self.dialect.table(stage)} AS (SELECT {selection} FROM {self._no_row}) WITH NO DATA"

    def indexing(self, indexes: Iterable[Index], schema: Schema) -> list[str]:
        def name(index: Index) -> str:
            return "popetl_" + hashlib.sha256(f"{self.name}{index}{self._salt}".encode()).hexdigest()[:16]

        return [self.dialect.create_index(self.table, index, schema, name(index)) for index in indexes]

    def archiving(self, archive: str, schema: Schema) -> list[str]:
        # An index's name must be its own within the schema, and the old ones stay with the archive.
        self._salt = archive
        return super().archiving(archive, schema)

    def altering(self) -> AbstractContextManager[None]:
        return super().altering() if self.connector.traits.undoes_structure else nullcontext()


@contextmanager
def _impatient(keeper: OdbcConnector) -> Iterator[None]:
    """Not every driver takes a timeout. A cancel that comes before its statement is lost, so it is repeated."""
    done = threading.Event()

    def cancel() -> None:
        while not done.wait(_ATTEMPT_SECONDS):
            keeper.interrupt()

    thread = threading.Thread(target=cancel, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()  # or it could cancel the next statement


def _claim(keeper: OdbcConnector, insertion: str) -> bool:
    keeper.rollback()
    keeper.begin()
    with keeper.translating(), keeper.cursor() as cursor, _impatient(keeper):
        try:
            cursor.execute(insertion)
        except pyodbc.Error as error:
            # Some systems refuse at once, where others wait.
            if error.args[0].startswith(("HY008", "S1008", "HYT00", "57014", "55P03", "40001", "23")):
                return False
            raise
    return True
