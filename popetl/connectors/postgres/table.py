from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from popetl.connectors.base import Write
from popetl.connectors.filelock import require_lock
from popetl.connectors.postgres.catalog import oid_of
from popetl.connectors.postgres.views import around_views
from popetl.connectors.sql.table import SqlTable
from popetl.dialects.sql import TableName
from popetl.model.schema import Column, Index, Schema
from popetl.model.types import Kind

# The server takes a moment to notice that a run has died.
_GRACE_SECONDS = 1.5
# A scan reads about this many rows in the time of one probe.
_ROWS_PER_PROBE = 5
# Rows. The statistics of a table that is being filled still call it empty.
_SMALL_TABLE = 100
_VIEWS = """
SELECT DISTINCT ev_class::regclass::text FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
WHERE classid = 'pg_rewrite'::regclass AND refobjid = {0} AND ev_class <> {0} ORDER BY 1"""
_GRANTEES = """
SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee) END
FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = {} AND grantee <> relowner ORDER BY 1"""


class PostgresTable(SqlTable):
    shared_stage = "UNLOGGED TABLE"
    links_late = True

    @contextmanager
    def lock(self) -> Iterator[None]:
        key = int(self.digest[:15], 16)
        attempt = f"SELECT pg_try_advisory_lock({key})"
        require_lock(lambda: bool(self.connector.value(attempt)), self.label, _GRACE_SECONDS)
        try:
            yield
        finally:
            self.connector.tidy(f"SELECT pg_advisory_unlock({key})")

    def open_transaction(self, write: Write) -> None:
        super().open_transaction(write)
        if write.max_rejects is not None:  # at the commit it would be too late to set a row aside
            self.connector.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def must_stage(self, write: Write) -> bool:
        # COPY takes neither.
        oid = oid_of(self.table)
        return bool(
            self.connector.value(f"SELECT relkind = 'v' OR row_security_active(oid) FROM pg_class WHERE oid = {oid}")
        )

    @contextmanager
    def taking_rows(self, write: Write) -> Iterator[None]:
        """An index is quicker to build at the end. That makes readers wait, but a new table has none yet."""
        if not write.has_new_key:
            yield
            return
        own = f"conrelid = {oid_of(self.table)} AND contype = 'p'"
        name = self.dialect.quote(self.connector.value(f"SELECT conname FROM pg_constraint WHERE {own}"))
        self.connector.execute(f"ALTER TABLE {self.quoted} DROP CONSTRAINT {name}")
        yield
        key = self.dialect.names(write.structure.primary_key)
        self.connector.execute(f"ALTER TABLE {self.quoted} ADD CONSTRAINT {name} PRIMARY KEY ({key})")

    def stage_preparation(self, stage: TableName, keys: Sequence[Column]) -> list[str]:
        return self.analysis(stage, keys)

    def analysis(self, stage: TableName, columns: Sequence[Column]) -> list[str]:
        # A small sample tells the planner enough.
        analysis = f"ANALYZE {self.dialect.table(stage)} ({self.dialect.names(column.name for column in columns)})"
        return ["SET default_statistics_target = 10", analysis, "RESET default_statistics_target"]

    @contextmanager
    def probing(self, structure: Schema, keys: Sequence[Column], rows: int) -> Iterator[str]:
        """The planner would hash the whole table, not knowing that sorted probes of an index are cheap."""
        names = tuple(key.name for key in keys)
        held = self.connector.value(f"SELECT reltuples FROM pg_class WHERE oid = {oid_of(self.table)}")
        plain = all(key.type.kind not in (Kind.JSON, Kind.OTHER) for key in keys)
        if not plain or not structure.has_index(Index(names)) or max(held, _SMALL_TABLE) < rows * _ROWS_PER_PROBE:
            yield ""
            return
        self.connector.execute("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
        yield f" ORDER BY {self.dialect.names(names)} OFFSET 0"
        self.connector.execute("SET LOCAL enable_hashjoin TO DEFAULT; SET LOCAL enable_mergejoin TO DEFAULT")

    def creation(self, schema: Schema) -> list[str]:
        self.dialect.check_name("schema", self.table.schema)
        namespace = self.dialect.quote(self.table.schema)
        if self.connector.value(f"SELECT to_regnamespace({self.dialect.literal(namespace)})"):
            return super().creation(schema)
        # Steps that run side by side may each find the schema missing.
        turn = "SELECT pg_advisory_xact_lock(hashtext('popetl schema'))"
        return [turn, f"CREATE SCHEMA IF NOT EXISTS {namespace}", *super().creation(schema)]

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        existing = self.describe() or schema  # a dry run has not made it
        actions = []
        for column in changed:
            name, old, spelling = self.dialect.quote(column.name), existing[column.name], column.type.native
            if old.type.native != spelling:
                value = f"{name}::int" if old.type.native == "boolean" and spelling != "text" else name
                actions.append(f"ALTER COLUMN {name} TYPE {spelling} USING {value}::{spelling}")
            if column.nullable and not old.nullable:
                actions.append(f"ALTER COLUMN {name} DROP NOT NULL")
        actions += (f"ADD COLUMN {self.dialect.column_definition(column, schema)}" for column in added)
        alteration = f"ALTER TABLE {self.quoted}\n  " + ",\n  ".join(actions)
        retyped = [column.name for column in changed if existing[column.name].type.native != column.type.native]
        drops, creations = around_views(self.connector, self.table, retyped)
        return [*drops, alteration, *creations]

    def dependents(self) -> list[str]:
        oid = oid_of(self.table)
        triggers = f"SELECT tgname FROM pg_trigger WHERE tgrelid = {oid} AND NOT tgisinternal ORDER BY 1"
        listings = {
            "the view {} will read the archive": _VIEWS.format(oid),
            "the grants to {} stay with the archive": _GRANTEES.format(oid),
            "the trigger {} stays with the archive": triggers,
        }
        return [
            *(text.format(name) for text, query in listings.items() for (name,) in self.connector.rows(query)),
            *(
                f"the foreign key of {reference.child.name} will refer to the archive"
                for reference in self.connector.catalog.references(self.table)
            ),
        ]
