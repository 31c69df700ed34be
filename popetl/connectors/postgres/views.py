"""PostgreSQL changes no column's type under a view, so the views are made again around the change."""

from __future__ import annotations

from collections.abc import Sequence

from popetl.connectors.postgres.catalog import oid_of
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.model.errors import StepError

_VIEWS = """
WITH RECURSIVE above (view, depth) AS (
  SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
  JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
  WHERE classid = 'pg_rewrite'::regclass AND refobjid = {table} AND ev_class <> {table} AND attname IN ({columns})
  UNION
  SELECT ev_class, depth + 1 FROM above JOIN pg_depend ON refobjid = view JOIN pg_rewrite ON pg_rewrite.oid = objid
  WHERE classid = 'pg_rewrite'::regclass AND ev_class <> view
), named AS (
  SELECT oid AS view, oid::regclass::text AS name, relkind, relhastriggers, reloptions, relowner, relacl,
    (SELECT max(depth) FROM above WHERE view = oid) AS depth
  FROM pg_class WHERE oid IN (SELECT view FROM above)
)
SELECT name,
  relkind = 'v' AND NOT relhastriggers AND (SELECT count(*) FROM pg_rewrite WHERE ev_class = view) = 1
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = view AND (atthasdef OR attacl IS NOT NULL))
    AND NOT EXISTS (SELECT FROM pg_default_acl),
  ARRAY[
    format('CREATE VIEW %s%s AS %s', name, ' WITH (' || array_to_string(reloptions, ', ') || ')',
      rtrim(pg_get_viewdef(view), ';')),
    format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole)
  ] || ARRAY(
    SELECT format('GRANT %s ON %s TO %s%s', privilege_type, name,
      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
      CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM aclexplode(relacl) WHERE grantee <> relowner
  ) || ARRAY(
    SELECT CASE objsubid WHEN 0 THEN format('COMMENT ON VIEW %s IS %L', name, description)
      ELSE format('COMMENT ON COLUMN %s.%I IS %L', name, attname, description) END
    FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
    WHERE classoid = 'pg_class'::regclass AND objoid = view
  )
FROM named ORDER BY depth, name"""


def around_views(connector: SqlConnector, table: TableName, columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """What to run before and after these columns change their types."""
    if not columns:
        return [], []
    names = ", ".join(map(connector.dialect.literal, columns))
    views = connector.rows(_VIEWS.format(table=oid_of(table), columns=names))
    for name, is_plain, _ in views:
        if not is_plain:
            raise StepError(
                f"cannot widen {', '.join(columns)} of {table.name} under the view {name}, which could not be "
                "made again exactly as it is; drop the view, run map, and create it again"
            )
    drops = [f"DROP VIEW {name}" for name, _, _ in reversed(views)]
    return drops, [statement for _, _, statements in views for statement in statements]
