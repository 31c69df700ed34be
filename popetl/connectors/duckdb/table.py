from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from popetl.connectors.base import Write
from popetl.connectors.duckdb.cache import small_cache
from popetl.connectors.duckdb.catalog import NAME, DuckdbCatalog
from popetl.connectors.filelock import locked
from popetl.connectors.sql.table import SqlTable, without_keys
from popetl.dialects.sql import TableName
from popetl.model.errors import StepError
from popetl.model.schema import Column, ForeignKey, Index, Schema

if TYPE_CHECKING:
    from popetl.connectors.duckdb.connector import DuckdbConnector


class DuckdbTable(SqlTable):
    connector: DuckdbConnector
    shared_stage = ""
    remakes_for_keys = True
    refers_across_schemas = False

    @property
    def _catalog(self) -> DuckdbCatalog:
        return DuckdbCatalog(self.connector)

    def lock(self) -> AbstractContextManager[None]:
        # DuckDB itself keeps other processes out of the file, but not another run in this one.
        database = Path(self.connector.connection.database or "")
        return locked(database.with_name(f".{database.name}.{self.digest[:12]}.lock"), self.label)

    def open_transaction(self, write: Write) -> None:
        super().open_transaction(write)
        # DuckDB 1.5 loads a unique index at the first INSERT, and would miss a DELETE that came before.
        name = self.dialect.quote(write.columns[0].name)
        self.connector.execute(f"INSERT INTO {self.quoted} ({name}) SELECT {name} FROM {self.quoted} LIMIT 0")

    @contextmanager
    def taking_rows(self, write: Write) -> Iterator[None]:
        with super().taking_rows(write), small_cache(self.connector.session, self.connector.memory_limit):
            yield

    def stage_preparation(self, stage: TableName, keys: Sequence[Column]) -> list[str]:
        return []  # its joins use no index

    def is_free(self, name: str) -> bool:
        return name.lower() not in map(str.lower, self._catalog.tables(self.table.schema))

    def indexing(self, indexes: Iterable[Index], schema: Schema) -> list[str]:
        """An index needs a name, and an archived table keeps its own."""
        taken = {name.lower() for (name,) in self._catalog.listed("index_name", "indexes", self.table.schema)}
        statements = []
        for index in indexes:
            stem = "_".join((self.name, *index.columns, "idx"))
            name = next(name for number in count() if (name := f"{stem}{number or ''}").lower() not in taken)
            taken.add(name.lower())
            statements.append(self.dialect.create_index(self.table, index, schema, name))
        return statements

    def archiving(self, archive: str, schema: Schema) -> list[str]:
        if children := self._descendants():
            raise StepError(
                f"DuckDB cannot archive {self.label} while a foreign key of {children[-1].name} refers to it; "
                'set "on_change" to "evolve", or drop that table first'
            )
        # A parent would go on looking for its child under the old name.
        if not self._catalog.indexes(self.table) and not self.foreign_keys():
            return super().archiving(archive, schema)
        moving = self._remaking(self.table.sibling(archive), self._catalog.definition(self.table))
        return [*moving, *self.creation(schema)]

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        existing, parts = self.describe(), self._catalog.definition(self.table)
        keys = self.new_keys(existing or schema, schema)
        if existing is None or not (changed or keys):
            return super().column_changes(changed, added, schema)
        for column in changed:
            at, old = existing.names.index(column.name), existing[column.name].type.native
            rest = re.sub(rf"^{NAME} (?:{re.escape(old)}|{NAME})", "", parts[at])
            rest = re.sub(r" NOT NULL(?=( PRIMARY KEY| UNIQUE)*$)", "", rest) if column.nullable else rest
            parts[at] = f"{self.dialect.quote(column.name)} {column.type.native}{rest}"
        end = len(existing.columns)
        parts[end:end] = (self.dialect.column_definition(column, schema) for column in added)
        return self._remaking(self.table, [*parts, *keys])

    def unlinking(self, keys: Sequence[ForeignKey]) -> list[str]:
        return self._remaking(self.table, without_keys(self._catalog.definition(self.table), keys)) if keys else []

    def _remaking(self, table: TableName, parts: Sequence[str]) -> list[str]:
        """Moves the rows, indexes and the table's comments into a new table, with no ALTER.

        ALTER refuses keys and indexed tables. Dropping an index and making it again around one aborts the process.
        """
        moves = [child._moving(child.table, self._catalog.definition(child.table)) for child in self._descendants()]
        goings, comings = zip(*moves, self._moving(table, parts), strict=True)
        return list(chain(*goings, *reversed(comings)))

    def _descendants(self) -> list[DuckdbTable]:
        """A table cannot be dropped while these are there. Each comes before those that it refers to."""
        found: dict[TableName, DuckdbTable] = {}
        for name in {reference.child: None for reference in self._catalog.references(self.table)}:
            if name != self.table:
                child = DuckdbTable(self.connector, replace(self._endpoint, object=self.dialect.table(name), where=""))
                found |= {table.table: table for table in (*child._descendants(), child)}
        return list(found.values())

    def _moving(self, table: TableName, parts: Sequence[str]) -> tuple[list[str], list[str]]:
        """The statements that put its rows aside and drop it, and those that make `table` of them."""
        dialect, catalog, existing = self.dialect, self._catalog, self.describe()
        assert existing is not None
        names = dialect.names(column.name for column in existing.columns if not column.generated)
        held, made, indexes = f"{self.stage_prefix}held", dialect.table(table), catalog.indexes(self.table)
        comments = {f"TABLE {made}": text for (text,) in catalog.about(self.table, "comment", "tables")}
        for name, text in catalog.about(self.table, "column_name, comment", "columns"):
            comments[f"COLUMN {made}.{dialect.quote(name)}"] = text
        return [f"CREATE TEMPORARY TABLE {held} AS SELECT {names} FROM {self.quoted}", f"DROP TABLE {self.quoted}"], [
            f"CREATE TABLE {made} (\n  " + ",\n  ".join(parts) + "\n)",
            *(f"COMMENT ON {what} IS {dialect.literal(text)}" for what, text in comments.items() if text),
            f"INSERT INTO {made} ({names}) SELECT {names} FROM {held}",
            f"DROP TABLE {held}",
            *(
                f"CREATE {'UNIQUE ' * index.unique}INDEX {dialect.quote(index.name)} "
                f"ON {made} ({', '.join(index.expressions)})"
                for index in indexes
            ),
        ]

    def dependents(self) -> list[str]:
        mentions = f"NOT internal AND contains(lower(sql), lower({self.dialect.literal(self.name)}))"
        views = self._catalog.listed("view_name, sql", "views", self.table.schema, mentions)
        named = re.compile(rf"(?i)(?<!\w){re.escape(self.name)}(?!\w)")
        return [f"the view {view} will read the new table" for view, sql in views if named.search(sql)]
