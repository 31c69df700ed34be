from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from popetl.connectors.sql.catalog import Catalog, Reference, foreign_keys_from, references_from
from popetl.dialects.sql import TableName
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name


class SqliteCatalog(Catalog):
    def schemas(self, written: str) -> list[str]:
        return [""]

    def tables(self, schema: str, like: str = "%") -> list[str]:
        # Connecting would create the file.
        if not Path(self.connector.connection.database or "").exists():
            return []
        rows = self.connector.rows(
            f"SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name LIKE {self.dialect.literal(like)}"
        )
        return [name for (name,) in rows]

    def describe(self, table: TableName) -> Schema | None:
        return self._describe(table.name) if self.exists(table) else None

    def _describe(self, table: str) -> Schema:
        name = self.dialect.literal(table)
        rows = self.connector.rows(
            f'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo({name}) WHERE hidden <> 1'
        )
        key = tuple(row[0] for row in sorted((row for row in rows if row[4]), key=lambda row: row[4]))
        columns = []
        for column, spelling, required, default, _, generated in rows:
            # Such a column turns NULL into the next number.
            is_rowid = key == (column,) and spelling.upper() == "INTEGER"
            filled = default is not None or is_rowid or bool(generated)
            columns.append(
                Column(column, self.dialect.read(spelling), not (required or is_rowid), filled, bool(generated))
            )
        indexes = []
        listed = f"SELECT name, \"unique\" FROM pragma_index_list({name}) WHERE origin <> 'pk' AND NOT partial"
        for index, unique in self.connector.rows(f"{listed} ORDER BY seq DESC"):
            parts = self.connector.rows(f"SELECT name FROM pragma_index_info({self.dialect.literal(index)})")
            if all(part for (part,) in parts):
                indexes.append(Index(tuple(part for (part,) in parts), bool(unique)))
        return Schema(tuple(columns), key, tuple(indexes))

    def describe_query(self, query: str) -> Schema:
        self.connector.execute(f"CREATE TEMP VIEW _popetl_query AS SELECT * FROM {self.dialect.subquery(query)}")
        try:
            schema = self._describe("_popetl_query")
        finally:
            self.connector.tidy("DROP VIEW temp._popetl_query")
        columns = []
        for column in schema.columns:
            # SQLite numbers a repeated name, as in id:1.
            first = re.sub(r":\d+$", "", column.name)
            columns.append(replace(column, name=first) if first in schema.names else column)
        return Schema(tuple(columns))

    def references(self, table: TableName) -> list[Reference]:
        rows = self.connector.rows(
            'SELECT child.name, link.id, link.seq, link."from", link."to" FROM sqlite_master AS child, '
            "pragma_foreign_key_list(child.name) AS link WHERE child.type = 'table' AND "
            f'link."table" = {self.dialect.literal(table.name)} COLLATE NOCASE ORDER BY 1, 2, 3'
        )
        if not rows:
            return []
        parent = self._describe(table.name)
        return references_from(
            ("", child, link, column, match_name(to, parent.names) if to else parent.primary_key[at])
            for child, link, at, column, to in rows
            if to or at < len(parent.primary_key)
        )

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        """A key keeps its parent's names as they were written, if at all, and may outlive the parent."""
        if not self.exists(table):
            return []
        rows = self.connector.rows(
            """SELECT "from", "to", id, '', "table", 'ON DELETE ' || on_delete, 'ON UPDATE ' || on_update """
            f"FROM pragma_foreign_key_list({self.dialect.literal(table.name)}) ORDER BY id DESC, seq"
        )
        keys = []
        for key in foreign_keys_from(table, rows):
            name = match_name(key.parent, self.tables("")) or key.parent
            parent = self._describe(name)
            columns = tuple(match_name(to, parent.names) or to for to in key.parent_columns if to)
            keys.append(replace(key, parent=name, parent_columns=columns or parent.primary_key, name=""))
        return keys
