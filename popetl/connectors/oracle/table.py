from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from popetl.connectors.base import Load, Write
from popetl.connectors.oracle.lock import RowLock
from popetl.connectors.sql.load import SqlLoad
from popetl.connectors.sql.table import SqlTable
from popetl.dialects.capacity import length_in
from popetl.dialects.oracle import folded
from popetl.dialects.oracle_types import LONGS, family, is_large
from popetl.dialects.sql import TableName, where
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.schema import Column, Index, Schema
from popetl.model.state import TargetState
from popetl.model.types import DataType, Kind, Unit

if TYPE_CHECKING:
    from popetl.connectors.oracle.connector import OracleConnector

# Besides larger sizes, a column with rows in it can take only these changes.
_CONVERSIONS = {"DATE": ("TIMESTAMP",), "CHAR": ("VARCHAR2",), "NCHAR": ("NVARCHAR2",), "VARCHAR2": ("NVARCHAR2",)}
_OBJECTS = "SELECT object_name FROM all_objects WHERE owner = {0} AND object_name LIKE {1}"
_DEPENDENTS = {
    "the view {} will read the new table": "SELECT name FROM all_dependencies "
    "WHERE referenced_owner = {0} AND referenced_name = {1} AND type = 'VIEW' ORDER BY name",
    "the grants to {} stay with the archive": "SELECT DISTINCT grantee FROM all_tab_privs "
    "WHERE table_schema = {0} AND table_name = {1} ORDER BY grantee",
    "the trigger {} stays with the archive": "SELECT trigger_name FROM all_triggers "
    "WHERE table_owner = {0} AND table_name = {1} ORDER BY trigger_name",
}


class OracleTable(SqlTable):
    connector: OracleConnector

    def __init__(self, connector: OracleConnector, endpoint: Endpoint) -> None:
        written = endpoint.object
        if not connector.dialect.parse_table(written).schema:
            # A public synonym must not turn a new table into a load of someone else's.
            written = f"{connector.dialect.quote(connector.catalog.schemas('')[0])}.{written}"
        super().__init__(connector, replace(endpoint, object=written))
        self.label = str(endpoint)
        if connector.dialect.name_bytes < 128:  # COMPATIBLE is below 12.2
            self.stage_prefix = f"_p{self.digest[:6]}_"
        self._successor = self.table.sibling(f"{self.stage_prefix}new")
        self.row_lock = RowLock(connector, self.table, self.digest, self.label)

    def lock(self) -> AbstractContextManager[None]:
        return self.row_lock.held()

    def warnings(self) -> list[str]:
        if self.row_lock.table.schema == self.table.schema:
            return []
        return [
            f"{self.label} is locked only against runs of this account, which may not use "
            f'{self.table.schema}."_popetl_lock"; grant it SELECT, INSERT and UPDATE there'
        ]

    def sweep(self) -> None:
        catalog = self.connector.catalog
        # A run died between the two renames that archive a table.
        if catalog.exists(self._successor) and not catalog.exists(self.table):
            self.alter([self._renaming(self._successor, self.name)], afresh=True)
        # A staging table that no worker shares is made in the account's own schema.
        for schema in {self.table.schema, *catalog.schemas("")}:
            for name in catalog.tables(schema, f"{self.stage_prefix}%"):
                if name.startswith(self.stage_prefix):
                    self.connector.tidy(f"DROP TABLE {self.dialect.table(TableName(schema, name))}")

    def begin(self, write: Write) -> Load:
        for column in write.columns:
            if write.merge and column.name in write.merge.keys and is_large(column.type):
                raise StepError(
                    f"{column.name!r} is {column.type}, which Oracle cannot match rows on; "
                    'give the merge other "keys", or the column a length with "t"'
                )
        return _ConfirmedLoad(self, write)

    def stage_creation(self, stage: TableName, columns: Sequence[Column], *, shared: bool) -> str:
        for column in columns:
            if column.type.native in LONGS:
                raise StepError(
                    f"{column.name!r} is {column.type}, which Oracle cannot copy between tables, so only a plain "
                    "replace or append can fill it; make it a CLOB or a BLOB"
                )
        definitions = ", ".join(f"{self.dialect.quote(column.name)} {column.type}" for column in columns)
        return f"CREATE TABLE {self.dialect.table(stage)} ({definitions})"

    def stage_preparation(self, stage: TableName, keys: Sequence[Column]) -> list[str]:
        """The optimizer samples a new table by itself, and hashes it."""
        return []

    def deduplication(self, stage: TableName, keys: Sequence[Column], compared: Sequence[Column]) -> list[str]:
        if not any(is_large(column.type) for column in compared):
            return []
        dialect, table = self.dialect, self.dialect.table(stage)

        def both(column: Column) -> tuple[str, str, DataType]:
            return f"later.{dialect.quote(column.name)}", f"earlier.{dialect.quote(column.name)}", column.type

        same = [
            *(dialect.same_key(*both(key), nulls=key.nullable) for key in keys),
            "earlier.ROWID < later.ROWID",
            *(f"NOT ({dialect.differs(*both(column))})" for column in compared),
        ]
        return [f"DELETE FROM {table} later WHERE EXISTS (SELECT 1 FROM {table} earlier{where(same)})"]

    def is_free(self, name: str) -> bool:
        return (folded(name),) not in self.connector.catalog.about(_OBJECTS, self.table.sibling(folded(name)))

    def creation(self, schema: Schema) -> list[str]:
        return super().creation(_folded(schema))

    def indexing(self, indexes: Iterable[Index], schema: Schema, table: TableName | None = None) -> list[str]:
        """An index's name is unique in its schema, and an archive keeps those of its own."""
        stem = (
            f"IX_{self.digest[:12].upper()}_" if self.dialect.name_problem(f"{self.name}_IX999") else f"{self.name}_IX"
        )
        taken = {name for (name,) in self.connector.catalog.about(_OBJECTS, self.table.sibling(f"{stem}%"))}
        names = (name for number in count(1) if (name := f"{stem}{number}") not in taken)
        return [self.dialect.create_index(table or self.table, index, schema, next(names)) for index in indexes]

    def evolution(self, existing: Schema, evolved: Schema) -> list[str]:
        return super().evolution(existing, _folded(evolved, existing.names))

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        existing = self.describe()
        assert existing is not None
        modified = []
        for column in changed:
            old = existing[column.name]
            retyped = "" if old.type.native == column.type.native else _wider(old, column)
            freed = " NULL" * (column.nullable and not old.nullable)
            modified.append(f"{self.dialect.quote(column.name)} {retyped}".strip() + freed)
        actions = {"MODIFY": modified, "ADD": [self.dialect.column_definition(column, schema) for column in added]}
        return [
            f"ALTER TABLE {self.quoted} {action} ({', '.join(parts)})" for action, parts in actions.items() if parts
        ]

    def archiving(self, archive: str, schema: Schema) -> list[str]:
        """Each statement commits, so the new table is whole before the old one leaves."""
        schema = _folded(schema)
        return [
            self.dialect.create_table(self._successor, schema),
            *self.indexing(schema.indexes, schema, self._successor),
            self._renaming(self.table, folded(archive)),
            self._renaming(self._successor, self.name),
        ]

    def _renaming(self, table: TableName, name: str) -> str:
        return f"ALTER TABLE {self.dialect.table(table)} RENAME TO {self.dialect.quote(name)}"

    def dependents(self) -> list[str]:
        catalog = self.connector.catalog
        return [
            *(text.format(name) for text, query in _DEPENDENTS.items() for (name,) in catalog.about(query, self.table)),
            *(
                f"the foreign key of {ref.child.name} will refer to the archive"
                for ref in catalog.references(self.table)
            ),
        ]


class _ConfirmedLoad(SqlLoad):
    _table: OracleTable

    def commit(self, state: TargetState | None) -> None:
        self._table.row_lock.confirm()
        super().commit(state)


def _folded(schema: Schema, kept: Sequence[str] = ()) -> Schema:
    """With its new names as SQL without quotes finds them."""

    def stored(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name if name in kept else folded(name) for name in names)

    return Schema(
        tuple(
            column if column.name in kept else replace(column, name=folded(column.name)) for column in schema.columns
        ),
        stored(schema.primary_key),
        tuple(replace(index, columns=stored(index.columns)) for index in schema.indexes),
        foreign_keys=tuple(
            replace(key, columns=stored(key.columns), parent_columns=tuple(map(folded, key.parent_columns)))
            for key in schema.foreign_keys
        ),
    )


def _wider(old: Column, new: Column) -> str:
    """The new type, in a spelling that the column can take in place."""
    was, wanted = family(old.type), new.type.native
    if "LOCAL" in was:
        return wanted.replace("WITH TIME", "WITH LOCAL TIME")
    units = length_in(Unit.UTF16, new.type) if new.type.kind is Kind.TEXT else None
    if was in ("NCHAR", "NVARCHAR2") and units and units <= 2000:
        return f"NVARCHAR2({units})"
    if family(new.type) not in (was, *_CONVERSIONS.get(was, ())):
        raise StepError(
            f"the column {old.name!r} must go from {old.type} to {wanted}, which Oracle cannot do in place. "
            'Alter it yourself, or set "on_change": "archive" to start a new table'
        )
    return wanted
