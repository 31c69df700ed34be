from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from popetl.connectors.sql.catalog import Catalog, Reference
from popetl.dialects.sql import TableName
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[^"'()\[\]{},]+|.""", re.DOTALL)
NAME = r'(?:"(?:[^"]|"")*"|[^\s"]+)'


def bracketed(text: str) -> list[str]:
    """The items of the list in its brackets."""
    parts: list[str] = []
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if depth == 1 and (token == "," or not parts):
            parts.append("")
        elif depth:
            parts[-1] += token
    return [part.strip() for part in parts]


@dataclass(frozen=True)
class NamedIndex:
    name: str
    unique: bool
    expressions: list[str]


class DuckdbCatalog(Catalog):
    @property
    def _has_file(self) -> bool:
        """Connecting would create it."""
        return Path(self.connector.connection.database or "").exists()

    def listed(
        self, selection: str, function: str, schema: str, condition: str = "true", order: str = "1"
    ) -> list[Any]:
        """What one of DuckDB's duckdb_...() functions has on a schema of this database."""
        if not self._has_file:
            return []
        return self.connector.rows(
            f"SELECT {selection} FROM duckdb_{function}() WHERE database_name = current_database() "
            f"AND schema_name = {self.dialect.literal(schema)} AND {condition} ORDER BY {order}"
        )

    def about(self, table: TableName, selection: str, function: str, order: str = "1") -> list[Any]:
        return self.listed(selection, function, table.schema, f"table_name = {self.dialect.literal(table.name)}", order)

    def schemas(self, written: str) -> list[str]:
        if not written or not self._has_file:
            return [written or "main"]
        known = self.connector.rows(
            "SELECT schema_name, database_name FROM duckdb_schemas() WHERE database_name = current_database()"
        )
        # DuckDB takes the database's own name for its main schema.
        otherwise = "main" if written.lower() == known[0][1].lower() else written
        return [match_name(written, (name for name, _ in known)) or otherwise]

    def tables(self, schema: str, like: str = "%") -> list[str]:
        pattern = self.dialect.literal(like)
        return [
            name
            for kind in ("table", "view")
            for (name,) in self.listed(f"{kind}_name", f"{kind}s", schema, f"{kind}_name ILIKE {pattern}")
        ]

    def definition(self, table: TableName) -> list[str]:
        """Each column, and then each constraint, as CREATE TABLE has it. A view has none."""
        return [part for (statement,) in self.about(table, "sql", "tables") for part in bracketed(statement)]

    def indexes(self, table: TableName) -> list[NamedIndex]:
        """Those that CREATE INDEX made."""
        selection = "index_name, is_unique, CAST(expressions AS VARCHAR[])"
        return [NamedIndex(*row) for row in self.about(table, selection, "indexes")]

    def constraints(self, table: TableName) -> list[Any]:
        """Each one's kind, its columns, those that a foreign key refers to, and the expression of a CHECK."""
        return self.about(
            table,
            "constraint_type, constraint_column_names, referenced_column_names, expression",
            "constraints",
            "constraint_index",
        )

    def describe(self, table: TableName) -> Schema | None:
        if not self.exists(table):
            return None
        parts = self.definition(table)
        if not parts:  # a view has no constraints
            return self.describe_query(f"FROM {self.dialect.table(table)}")
        rows = self.connector.rows(f"DESCRIBE {self.dialect.table(table)}")
        columns = []
        for (name, spelling, null, _, default, _), part in zip(rows, parts, strict=False):
            is_generated = bool(re.match(rf"{NAME}[^']* GENERATED ALWAYS AS\(", part))
            is_filled = is_generated or default is not None
            columns.append(Column(name, self.dialect.read(spelling), null == "YES", is_filled, is_generated))
        constraints = self.constraints(table)
        key = next((tuple(names) for kind, names, *_ in constraints if kind == "PRIMARY KEY"), ())
        indexes = [Index(tuple(names), unique=True) for kind, names, *_ in constraints if kind == "UNIQUE"]
        own = {written: row[0] for row in rows for written in (row[0].lower(), self.dialect.quote(row[0].lower()))}
        for index in self.indexes(table):
            if all(expression.lower() in own for expression in index.expressions):
                indexes.append(Index(tuple(own[expression.lower()] for expression in index.expressions), index.unique))
        return Schema(tuple(columns), key, tuple(indexes))

    def describe_query(self, query: str) -> Schema:
        rows = self.connector.rows(f"DESCRIBE {self.dialect.subquery(query)}")
        return Schema(tuple(Column(name, self.dialect.read(spelling)) for name, spelling, *_ in rows))

    def references(self, table: TableName) -> list[Reference]:
        # A foreign key cannot leave its schema, and keeps its parent's names as they were written.
        refers = f"lower(referenced_table) = lower({self.dialect.literal(table.name)})"
        selection = "table_name, constraint_column_names, referenced_column_names"
        rows = self.listed(selection, "constraints", table.schema, refers)
        names = [name for (name,) in self.about(table, "column_name", "columns")] if rows else []
        return [
            Reference(table.sibling(child), tuple(own), tuple(match_name(name, names) or name for name in parents))
            for child, own, parents in rows
        ]

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        keys = []
        selection = "constraint_column_names, referenced_table, referenced_column_names"
        for own, written, theirs in self.about(table, selection, "constraints", "constraint_index"):
            if written:
                parent = table.sibling(match_name(written, self.tables(table.schema)) or written)
                names = [name for (name,) in self.about(parent, "column_name", "columns")]
                keys.append(ForeignKey(tuple(own), parent.name, tuple(match_name(n, names) or n for n in theirs)))
        return keys
