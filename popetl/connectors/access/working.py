"""A scratch SQLite database, in which the shared SQL settles what a load does to each row."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from pyopenvba.access import Relationship

from popetl.connectors.access.catalog import describe
from popetl.connectors.access.columns import batches
from popetl.connectors.access.database import StoredTable
from popetl.connectors.base import Batch
from popetl.connectors.sqlite.connector import SqliteConnector
from popetl.connectors.sqlite.table import SqliteTable
from popetl.dialects.sql import TableName
from popetl.dialects.sqlite import DIALECT, Sqlite
from popetl.model import types
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.values.convert import convert

# No Access column has a dot in its name. An old row has its place in the table, negated once it is updated.
_PLACE = Column("popetl.place", DIALECT.read("INTEGER"))
_SPELLINGS = {Kind.BOOLEAN: "BOOLEAN", Kind.INTEGER: "INTEGER", Kind.BINARY: "BLOB", Kind.TIMESTAMP: "DATETIME"}


def in_sqlite(column: Column) -> Column:
    held = DIALECT.read(_SPELLINGS.get(column.type.kind, "TEXT"))
    if column.type.kind is Kind.DECIMAL:
        held = DIALECT.read(f"DECIMAL_TEXT({column.type.precision},{column.type.scale})")
    if column.type.kind is Kind.FLOAT:  # a REAL column would drop the sign of -0.0
        held = replace(types.DOUBLE, native="BLOB")
    return replace(column, type=held)


class _Dialect(Sqlite):
    def moment(self, utc: str, data_type: DataType) -> str:
        return self.literal(f"{utc}+00:00" if data_type.kind is Kind.TEXT else f"{utc[:-3]}000")


class Scratch(SqliteConnector):
    # Its constraints only stand in for those of the file.
    undoes_rows = False

    def __init__(self, name: str) -> None:
        super().__init__(Connection(name, "sqlite"))
        self._reads = ExitStack()

    @property
    def dialect(self) -> Sqlite:
        return _Dialect()

    def connect(self) -> sqlite3.Connection:
        # With no name, SQLite spills to a file that goes with its process.
        self.path = ""  # type: ignore[assignment]
        return super().connect()

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        return self._reads.enter_context(closing(super().read(query, columns)))

    def close(self) -> None:
        self._reads.close()
        super().close()


class WorkingCopy:
    """Some of a table's columns, with none of its constraints."""

    def __init__(self, scratch: Scratch, table: StoredTable, names: Collection[str], label: str) -> None:
        self._scratch = scratch
        self._quoted = DIALECT.quote(table.name)
        self._label = label
        self.table = table
        self.schema = describe(table)
        wanted = {name.lower() for name in names}
        self._columns = [column for column in self.schema.columns if column.name.lower() in wanted]
        self.has_old_rows = False

    def create(self, links: Sequence[Relationship]) -> None:
        quote = DIALECT.quote
        parts = [f"{quote(c.name)} {in_sqlite(c).type.native}" for c in (*self._columns, _PLACE)]
        parts += (
            f"FOREIGN KEY ({DIALECT.names(link.columns)}) "
            f"REFERENCES {quote(link.referenced_table)} ({DIALECT.names(link.referenced_columns)})"
            for link in links
            if link.table.lower() == self.table.name.lower()
        )
        place = quote(_PLACE.name)
        self._scratch.execute(f"CREATE TABLE {self._quoted} ({', '.join(parts)})")
        self._scratch.execute(
            f"CREATE TRIGGER {quote(f'{self.table.name}.updated')} AFTER UPDATE ON {self._quoted} "
            f"BEGIN UPDATE {self._quoted} SET {place} = -abs({place}) WHERE _rowid_ = new._rowid_; END"
        )

    def fill(self, key: Sequence[str] = ()) -> None:
        """In the spelling that incoming rows will have, so that equal values are equal there."""
        columns = [*self._columns, _PLACE]
        values = self.table.values([column.name for column in self._columns])
        rows = ([*row, place] for place, row in enumerate(values, 1))
        writer = self._scratch.writing(TableName("", self.table.name), [in_sqlite(column) for column in columns])
        with self._scratch.transaction():
            for batch in batches(self._label, rows, columns, self.table.shown):
                for at, column in enumerate(columns):
                    if column.type.kind in (Kind.INTEGER, Kind.DECIMAL):
                        batch = batch.set_column(at, column.name, convert(batch[at], column.type, column.type))
                writer.write(writer.encode(batch))
        if key:
            index = DIALECT.quote(f"{self.table.name}.key")
            self._scratch.execute(f"CREATE INDEX {index} ON {self._quoted} ({DIALECT.names(key)})")
        self.has_old_rows = True

    def target(self) -> SqliteTable:
        table = SqliteTable(self._scratch, Endpoint(self._scratch.connection, self._quoted))
        table.label = self._label
        return table

    @property
    def structure(self) -> Schema:
        return replace(self.schema, columns=tuple(map(in_sqlite, self.schema.columns)))

    def kept(self) -> Generator[int, None, None]:
        """The places of the old rows that remain, in order. That of an updated row is negative."""
        place = DIALECT.quote(_PLACE.name)
        query = f"SELECT {place} FROM {self._quoted} WHERE {place} IS NOT NULL ORDER BY _rowid_"
        for batch in self._scratch.read(query, [_PLACE]):
            yield from batch.data[0].to_pylist()

    def written(self, columns: Sequence[Column], *, updated: bool) -> Generator[Batch, None, None]:
        """The updated rows or the new ones, in order."""
        condition = f"{DIALECT.quote(_PLACE.name)} {'< 0' if updated else 'IS NULL'}"
        query = f"SELECT {DIALECT.names(c.name for c in columns)} FROM {self._quoted} WHERE {condition}"
        return self._scratch.read(f"{query} ORDER BY _rowid_", columns)
