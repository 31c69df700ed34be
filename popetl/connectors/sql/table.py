"""A table as a target: its structure, its lock and its state."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from popetl.connectors.base import Load, Table, Write
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.journal import SUFFIX
from popetl.connectors.sql.load import SqlLoad
from popetl.connectors.sql.stage import Stage
from popetl.connectors.sql.state import StateStore
from popetl.dialects.sql import SqlDialect, TableName, users_condition, where
from popetl.model.endpoints import Endpoint
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name
from popetl.model.state import TargetState

if TYPE_CHECKING:
    from popetl.connectors.sql.inspection import Inspection

_MOST_INDEX_COLUMNS = 8


class SqlTable(Table):
    runs_checks = True
    # How to create a staging table that other sessions can fill; empty where only one can write.
    shared_stage: ClassVar[str] = "TABLE"
    # The column that numbers staged rows as they arrived, where ROW_NUMBER() alone would not keep their order.
    arrival: ClassVar[str] = ""
    # It takes keys only as it is made, so `column_changes` adds them, by making it again.
    remakes_for_keys: ClassVar[bool] = False
    refers_across_schemas: ClassVar[bool] = True

    def __init__(self, connector: SqlConnector, endpoint: Endpoint) -> None:
        self.connector = connector
        self._endpoint = endpoint
        self.label = str(endpoint)
        self._scope = users_condition(endpoint.where)
        self.table = connector.catalog.resolve(endpoint.object)
        self.quoted = connector.dialect.table(self.table)
        self.store = StateStore(connector, self.table)
        # Runs that spell a missing table differently must still exclude each other.
        self.digest = hashlib.sha256(f"{self.table.schema}\0{self.table.name.casefold()}".encode()).hexdigest()
        self.stage_prefix = f"_popetl_stage_{self.digest[:12]}_"

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def dialect(self) -> SqlDialect:
        return self.connector.dialect

    def describe(self, *, keeping_rows: bool = True) -> Schema | None:
        return self.connector.catalog.describe(self.table)

    def has_rows(self, *, anywhere: bool = False) -> bool:
        return bool(self.connector.first(f"SELECT 1 FROM {self.quoted}{where([] if anywhere else [self._scope])}"))

    def state(self) -> TargetState | None:
        return self.store.read()

    def prepare_state(self) -> None:
        self.store.create()

    @property
    def keeps_journals(self) -> bool:
        return self.takes_workers

    @property
    def takes_workers(self) -> bool:
        return bool(self.shared_stage)

    def _staged(self) -> list[str]:
        names = self.connector.catalog.tables(self.table.schema, f"{self.stage_prefix}%")
        return [name for name in names if name.startswith(self.stage_prefix)]

    def unfinished(self) -> list[str]:
        journals = (name for name in self._staged() if name.endswith(SUFFIX))
        return [name.removeprefix(self.stage_prefix).removesuffix(SUFFIX) for name in journals]

    def sweep(self) -> None:
        self.discard("")

    def discard(self, journal: str) -> None:
        for name in self._staged():
            if name.startswith(self.stage_prefix + journal):
                self.connector.tidy(f"DROP TABLE {self.dialect.table(self.table.sibling(name))}")

    def begin(self, write: Write) -> Load:
        return SqlLoad(self, write)

    def inspection(self, write: Write, stage: Stage) -> Inspection | None:
        if write.checklist is None:
            return None
        from popetl.connectors.sql.inspection import Inspection

        return Inspection(self, write, stage, write.checklist)

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        return self.connector.raw_format(columns)

    def open_transaction(self, write: Write) -> None:
        """The one in which the load changes this table."""
        self.connector.begin()

    def must_stage(self, write: Write) -> bool:
        """Rows cannot safely go straight into the table."""
        return False

    def stage_creation(self, stage: TableName, columns: Sequence[Column], *, shared: bool) -> str:
        """An empty table with this one's types and collations, and none of its constraints."""
        names = [self.dialect.quote(column.name) for column in columns]
        # The outer join drops NOT NULL, which MySQL would copy.
        return (
            f"CREATE {(self.shared_stage or 'TABLE') if shared else 'TEMPORARY TABLE'} {self.dialect.table(stage)} AS "
            f"SELECT {', '.join(f'model.{name} AS {name}' for name in names)} FROM (SELECT 1 AS popetl_one) one "
            f"LEFT JOIN {self.quoted} model ON 1 = 0 WHERE 1 = 0"
        )

    def insert_selected(self, names: Sequence[str], query: str) -> int:
        dialect = self.dialect
        with self.inserting(names):
            return self.connector.execute(
                f"{dialect.insert} INTO {self.quoted} ({dialect.names(names)}){dialect.insert_option} {query}"
            )

    @contextmanager
    def taking_rows(self, write: Write) -> Iterator[None]:
        """While a writer sends rows straight into the table, in the load's transaction."""
        with self.inserting([column.name for column in write.columns]):
            yield

    @contextmanager
    def inserting(self, names: Sequence[str]) -> Iterator[None]:
        """While these columns are given values in new rows, by a writer or from a staging table."""
        yield

    def stage_preparation(self, stage: TableName, keys: Sequence[Column]) -> list[str]:
        """Statements that make a filled staging table quick to join on its keys."""
        index = Index(tuple(key.name for key in keys if self.dialect.sorts(key.type))[:_MOST_INDEX_COLUMNS])
        if not index.columns:
            return []
        return [self.dialect.create_index(stage, index, Schema(tuple(keys)), f"{stage.name}_keys")]

    @property
    def arriving(self) -> str:
        """How a scan of a staging table selects `arrival`."""
        return self.arrival

    def analysis(self, stage: TableName, columns: Sequence[Column]) -> list[str]:
        """Statements that tell the planner about these columns of a filled staging table."""
        return []

    @property
    def has_transactions(self) -> bool:
        return True

    @property
    def undoes_rows(self) -> bool:
        """A load can go on after this table has refused a row."""
        return self.connector.undoes_rows and self.has_transactions

    def deduplication(self, stage: TableName, keys: Sequence[Column], compared: Sequence[Column]) -> list[str]:
        """Statements that remove identical staged rows which the dialect's `grouped` could not tell are so."""
        return []

    @contextmanager
    def probing(self, structure: Schema, keys: Sequence[Column], rows: int) -> Iterator[str]:
        """While staged rows are looked up by keys that are never NULL. Gives what follows their SELECT."""
        yield ""

    def is_free(self, name: str) -> bool:
        return not self.connector.catalog.exists(self.table.sibling(name))

    def creation(self, schema: Schema) -> list[str]:
        self.dialect.check_name("table", self.name)
        return [self.dialect.create_table(self.table, schema), *self.indexing(schema.indexes, schema)]

    def indexing(self, indexes: Iterable[Index], schema: Schema) -> list[str]:
        return [self.dialect.create_index(self.table, index, schema) for index in indexes]

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        existing = self.describe() or schema  # a dry run has not made it
        actions = []
        for column in changed:
            name, old = self.dialect.quote(column.name), existing[column.name]
            if old.type.native != column.type.native:
                actions.append(f"ALTER COLUMN {name} SET DATA TYPE {column.type.native}")
            if column.nullable and not old.nullable:
                actions.append(f"ALTER COLUMN {name} DROP NOT NULL")
        actions += (f"ADD COLUMN {self.dialect.column_definition(column, schema)}" for column in added)
        return [f"ALTER TABLE {self.quoted} {action}" for action in actions]

    def dependents(self) -> list[str]:
        children = (reference.child.name for reference in self.connector.catalog.references(self.table))
        return [
            "its grants and triggers stay with the archive, and views may follow it",
            *(f"the foreign key of {child} will refer to the archive" for child in children),
        ]

    def evolution(self, existing: Schema, evolved: Schema) -> list[str]:
        known = len(existing.columns)
        changed = [new for old, new in zip(existing.columns, evolved.columns, strict=False) if old is not new]
        added = evolved.columns[known:]
        keys = self.new_keys(existing, evolved)
        changes_columns = changed or added or (keys and self.remakes_for_keys)
        return [
            *(self.column_changes(changed, added, evolved) if changes_columns else ()),
            *self.indexing(evolved.indexes[len(existing.indexes) :], evolved),
            *(f"ALTER TABLE {self.quoted} ADD {key}" for key in keys if not self.remakes_for_keys),
        ]

    def new_keys(self, existing: Schema, evolved: Schema) -> list[str]:
        return self.dialect.keys(self.table, replace(evolved, primary_key=()) if existing.primary_key else evolved)

    def foreign_keys(self) -> list[ForeignKey]:
        return self.connector.catalog.foreign_keys(self.table)

    def declarable(self, key: ForeignKey, parent: Schema) -> ForeignKey | None:
        dialect, columns = self.dialect, tuple(match_name(name, parent.names) or name for name in key.parent_columns)
        referable = parent if dialect.refers_to_indexes else replace(parent, indexes=())
        if not (dialect.declares_foreign_keys and referable.has_index(Index(columns, unique=True))):
            return None
        table = self.connector.catalog.resolve(key.parent)
        schema = "" if table.schema == self.table.schema else table.schema
        if schema and not self.refers_across_schemas:
            return None
        actions = tuple(action for action in key.actions if re.fullmatch(dialect.key_actions, action))
        return ForeignKey(key.columns, table.name, columns, schema, actions)

    def unlinking(self, keys: Sequence[ForeignKey]) -> list[str]:
        return [self.dialect.drop_foreign_key(self.table, key) for key in keys]

    def archiving(self, archive: str, schema: Schema) -> list[str]:
        return [f"ALTER TABLE {self.quoted} RENAME TO {self.dialect.quote(archive)}", *self.creation(schema)]

    def alter(self, statements: Sequence[str], *, afresh: bool) -> None:
        with self.altering():
            for statement in statements:
                self.connector.execute(statement)
            if afresh and self.store.exists():
                self.store.forget()

    def altering(self) -> AbstractContextManager[None]:
        return self.connector.transaction()

    def drop(self) -> None:
        self.connector.tidy(f"DROP TABLE {self.quoted}")


def without_keys(parts: Sequence[str], keys: Sequence[ForeignKey]) -> list[str]:
    """The parts of a CREATE TABLE, less these keys where they stand as `SqlDialect.keys` wrote them."""

    def bare(sql: str) -> str:
        return re.sub(r'["\s]', "", sql).lower()

    starts = tuple(bare(f"FOREIGN KEY ({','.join(key.columns)}) REFERENCES") for key in keys)
    return [part for part in parts if not bare(part).startswith(starts)]
