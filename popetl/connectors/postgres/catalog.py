from __future__ import annotations

from typing import Any

import psycopg

from popetl.connectors.sql.catalog import Catalog, Reference, foreign_keys_from, references_from
from popetl.dialects.postgres import DIALECT
from popetl.dialects.sql import TableName
from popetl.model.errors import StepError
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name

# Takes rows of (at, name, type, modifier, required, filled, generated), and looks through domains.
_COLUMNS = """
WITH RECURSIVE based (at, name, type, modifier, required, filled, generated) AS (
  {}
  UNION ALL
  SELECT at, name, typbasetype, typtypmod, required OR typnotnull, filled OR typdefault IS NOT NULL, generated
  FROM based JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
)
SELECT name, format_type(type, modifier), required, filled, generated,
  ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder)
FROM based JOIN pg_type ON pg_type.oid = type WHERE typtype <> 'd' ORDER BY at"""
_INDEXES = """
SELECT indisprimary, indisunique, ARRAY(
  SELECT attname::text FROM unnest(indkey) WITH ORDINALITY AS part (number, at)
  JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE at <= indnkeyatts ORDER BY at)
FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
WHERE indrelid = {} AND indexprs IS NULL AND indpred IS NULL AND indisvalid AND amname IN ('btree', 'hash')
ORDER BY indexrelid"""
# Each column of each foreign key, with one of its two tables.
_LINKS = """
FROM pg_constraint
JOIN pg_class ON pg_class.oid = {}
JOIN pg_namespace ON pg_namespace.oid = relnamespace
CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS part (own, theirs, at)
JOIN pg_attribute AS child ON child.attrelid = conrelid AND child.attnum = own
JOIN pg_attribute AS parent ON parent.attrelid = confrelid AND parent.attnum = theirs
WHERE contype = 'f'"""
_REFERENCES = f"""
SELECT nspname, relname, conname, child.attname, parent.attname {_LINKS.format("conrelid")}
  AND confrelid = {{}} ORDER BY 1, 2, 3, at"""
_RULE = "CASE {} WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' END"
_FOREIGN_KEYS = f"""
SELECT child.attname, parent.attname, conname, nspname, relname,
  'ON DELETE ' || {_RULE.format("confdeltype")}, 'ON UPDATE ' || {_RULE.format("confupdtype")},
  CASE WHEN condeferred THEN 'DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable THEN 'DEFERRABLE' END
{_LINKS.format("confrelid")} AND conparentid = 0 AND conrelid = {{}} ORDER BY conname, at"""
_CASCADES = """
WITH RECURSIVE links (above, below) AS (
  SELECT inhparent, inhrelid FROM pg_inherits
  UNION ALL
  SELECT ev_class, refobjid FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid
  WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_type = '1'
), beneath (relation) AS (
  SELECT {0}::oid UNION SELECT below FROM links JOIN beneath ON above = relation
)
SELECT DISTINCT conrelid::regclass::text FROM pg_constraint JOIN beneath ON confrelid = relation
WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND conparentid = 0 AND relation <> {0}"""


def oid_of(table: TableName) -> str:
    return f"to_regclass({DIALECT.literal(DIALECT.table(table))})"


class PostgresCatalog(Catalog):
    def schemas(self, written: str) -> list[str]:
        if written:
            known = [name for (name,) in self.connector.rows("SELECT nspname FROM pg_namespace")]
            return [match_name(written, known) or written]
        path: list[str] = self.connector.value("SELECT current_schemas(false)::text[]")
        return [name for name in path if not name.startswith("pg_temp")] or ["public"]

    def tables(self, schema: str, like: str = "%") -> list[str]:
        rows = self.connector.rows(
            f"SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace("
            f"{DIALECT.literal(DIALECT.quote(schema))}) AND relkind IN ('r', 'p', 'v', 'm', 'f') "
            f"AND relname::text ILIKE {DIALECT.literal(like)}"
        )
        return [name for (name,) in rows]

    def exists(self, table: TableName) -> bool:
        # A name that is too long would be cut, and find another table.
        return not DIALECT.name_problem(table.name) and self.connector.value(f"SELECT {oid_of(table)}") is not None

    def describe(self, table: TableName) -> Schema | None:
        if DIALECT.name_problem(table.name):
            return None
        columns = self._columns(
            "SELECT attnum, attname::text, atttypid, atttypmod, attnotnull, atthasdef OR attidentity <> '', "
            f"attgenerated <> '' FROM pg_attribute WHERE attrelid = {oid_of(table)} AND attnum > 0 "
            "AND NOT attisdropped"
        )
        if not columns:
            return None
        indexes = self.connector.rows(_INDEXES.format(oid_of(table)))
        return Schema(
            columns,
            next((tuple(names) for primary, _, names in indexes if primary), ()),
            tuple(Index(tuple(names), unique) for primary, unique, names in indexes if not primary),
        )

    def describe_query(self, query: str) -> Schema:
        with self.connector.translating():
            session: psycopg.Connection[Any] = self.connector.session
            statement = f"SELECT * FROM {DIALECT.subquery(query)} AS _popetl_query LIMIT 0"
            result = session.execute(statement.encode()).pgresult
        if result is None or not result.nfields:
            raise StepError("the query gives no columns")
        fields = ", ".join(
            f"({at}, {DIALECT.literal((result.fname(at) or b'').decode())}, {result.ftype(at)}::oid, "
            f"{result.fmod(at)}, false, false, false)"
            for at in range(result.nfields)
        )
        return Schema(self._columns(f"VALUES {fields}"))

    def _columns(self, listing: str) -> tuple[Column, ...]:
        return tuple(
            Column(
                name,
                DIALECT.read(spelling) if DIALECT.is_portable(spelling) else DIALECT.user_defined(spelling, labels),
                not required,
                filled,
                generated,
            )
            for name, spelling, required, filled, generated, labels in self.connector.rows(_COLUMNS.format(listing))
        )

    def references(self, table: TableName) -> list[Reference]:
        return references_from(self.connector.rows(_REFERENCES.format(oid_of(table))))

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        return foreign_keys_from(table, self.connector.rows(_FOREIGN_KEYS.format(oid_of(table))))

    def cascades_beneath(self, table: TableName) -> list[str]:
        oid = oid_of(table)
        if not self.connector.value(f"SELECT relkind = 'v' OR relhassubclass FROM pg_class WHERE oid = {oid}"):
            return []
        return [name for (name,) in self.connector.rows(_CASCADES.format(oid))]
