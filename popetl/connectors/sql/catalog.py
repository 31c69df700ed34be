"""What a database says about its tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.model.schema import ForeignKey, Schema, match_name


@dataclass(frozen=True)
class Reference:
    """A foreign key of `child`."""

    child: TableName
    child_columns: tuple[str, ...]
    parent_columns: tuple[str, ...]


class Catalog(ABC):
    def __init__(self, connector: SqlConnector) -> None:
        self.connector = connector
        self.dialect = connector.dialect

    @abstractmethod
    def schemas(self, written: str) -> list[str]:
        """Where to look for a table written with this schema, or with none. A new one goes in the first."""

    @abstractmethod
    def tables(self, schema: str, like: str = "%") -> list[str]:
        """Tables and views, by a LIKE pattern that ignores letter case."""

    @abstractmethod
    def describe(self, table: TableName) -> Schema | None: ...

    @abstractmethod
    def describe_query(self, query: str) -> Schema: ...

    @abstractmethod
    def references(self, table: TableName) -> list[Reference]:
        """The foreign keys that refer to the table."""

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        """The table's own. Found this way they lack names and actions, and those to other schemas."""
        return [
            ForeignKey(reference.child_columns, parent, reference.parent_columns)
            for parent in self.tables(table.schema)
            for reference in self.references(table.sibling(parent))
            if reference.child == table
        ]

    def cascades_beneath(self, table: TableName) -> list[str]:
        """The tables that a DELETE here could change through a foreign key to a partition, or to a view's table."""
        return []

    def resolve(self, written: str) -> TableName:
        """The table's own spelling if it exists, else where it would be created."""
        parsed = self.dialect.parse_table(written)
        schemas = self.schemas(parsed.schema)
        pattern = "".join(letter if letter.isascii() and letter != "\\" else "_" for letter in parsed.name)
        for schema in schemas:
            if (name := match_name(parsed.name, self.tables(schema, pattern))) is not None:
                return TableName(schema, name)
        return TableName(schemas[0], parsed.name)

    def exists(self, table: TableName) -> bool:
        return table.name in self.tables(table.schema, table.name.replace("\\", "_"))


def references_from(rows: Iterable[Any]) -> list[Reference]:
    """From rows of schema, table, constraint, its column and the parent's, in order."""
    references = []
    for (schema, table, _), parts in groupby(rows, key=itemgetter(0, 1, 2)):
        *_, child_columns, parent_columns = zip(*parts, strict=True)
        references.append(Reference(TableName(schema, table), child_columns, parent_columns))
    return references


def foreign_keys_from(table: TableName, rows: Iterable[Any]) -> list[ForeignKey]:
    """From rows, in order, of its column, the parent's, the constraint, the parent's schema and name, and clauses."""
    keys = []
    for (name, schema, parent, *clauses), parts in groupby(rows, key=lambda row: tuple(row[2:])):
        columns, parent_columns, *_ = zip(*parts, strict=True)
        actions = tuple(clause for clause in clauses if clause and not clause.endswith(("NO ACTION", "RESTRICT")))
        keys.append(ForeignKey(columns, parent, parent_columns, schema * (schema != table.schema), actions, str(name)))
    return keys
