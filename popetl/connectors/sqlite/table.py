from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path

from popetl.connectors.base import Write
from popetl.connectors.filelock import locked
from popetl.connectors.sql.table import SqlTable, without_keys
from popetl.dialects.sqlite import retyped, split_definition
from popetl.model.schema import Column, ForeignKey, Index, Schema


class SqliteTable(SqlTable):
    shared_stage = ""
    remakes_for_keys = True

    @property
    def keeps_journals(self) -> bool:
        return True

    def lock(self) -> AbstractContextManager[None]:
        database = Path(self.connector.connection.database or "")
        return locked(database.with_name(f".{database.name}.{self.digest[:12]}.lock"), self.label)

    def must_stage(self, write: Write) -> bool:
        # The reader's lock would keep the changed pages in memory.
        return write.reads_own_database

    def _objects(self, condition: str, selection: str = "name") -> list[str]:
        if not self.connector.catalog.tables(""):
            return []
        return [row[0] for row in self.connector.rows(f"SELECT {selection} FROM sqlite_master WHERE {condition}")]

    def is_free(self, name: str) -> bool:
        return not self._objects(f"name = {self.dialect.literal(name)} COLLATE NOCASE")

    def indexing(self, indexes: Iterable[Index], schema: Schema) -> list[str]:
        """An index needs a name, and an archived table keeps its own."""
        statements: dict[str, str] = {}
        for index in indexes:
            stem = "_".join((self.name, *index.columns, "idx"))
            names = (f"{stem}{number or ''}" for number in count())
            name = next(name for name in names if name not in statements and self.is_free(name))
            statements[name] = self.dialect.create_index(self.table, index, schema, name)
        return list(statements.values())

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        existing = self.describe()
        additions = [self.dialect.column_definition(column, schema) for column in added]
        keys = self.new_keys(existing or schema, schema)
        if existing is None or not (changed or keys):  # a dry run has not made it
            return [f"ALTER TABLE {self.quoted} ADD COLUMN {addition}" for addition in additions]
        parts = split_definition(self._definition())[0]
        definitions = ["".join(tokens).strip() for tokens in parts]
        for column in changed:
            at = schema.names.index(column.name)
            definitions[at] = retyped(parts[at], column.type.native, nullable=column.nullable)
        end = len(existing.columns)
        return self._rebuild([*definitions[:end], *additions, *definitions[end:], *keys])

    def unlinking(self, keys: Sequence[ForeignKey]) -> list[str]:
        parts = ["".join(tokens).strip() for tokens in split_definition(self._definition())[0]]
        return self._rebuild(without_keys(parts, keys)) if keys else []

    @property
    def _own(self) -> str:
        return f"tbl_name = {self.dialect.literal(self.name)} COLLATE NOCASE"

    def _definition(self) -> str:
        return self._objects(f"{self._own} AND type = 'table'", "sql")[0]

    def _rebuild(self, definitions: Sequence[str]) -> list[str]:
        """A column's type or a key changes only by the procedure in section 7 of SQLite's "ALTER TABLE"."""
        definition, existing = self._definition(), self.describe()
        assert existing is not None
        names = self.dialect.names(column.name for column in existing.columns if not column.generated)
        rebuilt = f"{self.stage_prefix}rebuilt"
        counter = (
            f"INSERT INTO sqlite_sequence SELECT '{rebuilt}', seq FROM sqlite_sequence "
            f"WHERE name = {self.dialect.literal(self.name)}"
        )
        return [
            f"CREATE TABLE {rebuilt} (\n  " + ",\n  ".join(definitions) + f"\n){split_definition(definition)[1]}",
            *([counter] if re.search(r"(?i)\bAUTOINCREMENT\b", definition) else ()),
            f"INSERT INTO {rebuilt} ({names}) SELECT {names} FROM {self.quoted}",
            f"DROP TABLE {self.quoted}",
            f"ALTER TABLE {rebuilt} RENAME TO {self.quoted}",
            *self._objects(f"{self._own} AND type IN ('index', 'trigger') AND sql IS NOT NULL", "sql"),
        ]

    @contextmanager
    def altering(self) -> Iterator[None]:
        # So views and foreign keys keep the table's name, and do not follow a rename.
        self.connector.execute("PRAGMA legacy_alter_table = ON")
        with super().altering():
            yield

    def dependents(self) -> list[str]:
        name = self.dialect.literal(self.name)
        views = self._objects(f"type = 'view' AND instr(lower(sql), lower({name}))")
        triggers = self._objects(f"type = 'trigger' AND tbl_name = {name} COLLATE NOCASE")
        return [
            *(f"the view {view} will read the new table" for view in views),
            *(f"the trigger {trigger} stays with the archive" for trigger in triggers),
        ]
