"""What the database holds, apart from what came with the server or with an extension."""

_USERS = """nspname !~ '^(pg_|information_schema$)' AND NOT EXISTS (
  SELECT FROM pg_depend WHERE classid = {0}.tableoid AND objid = {0}.oid AND deptype = 'e')"""

# A partition's rows are read with its table's.
RELATIONS = f"""
SELECT nspname, relname,
  CASE WHEN relkind = 'v' THEN 'view' WHEN relkind = 'm' THEN 'materialized view'
    WHEN relkind = 'f' THEN 'foreign table'
    WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped)
    THEN 'table' ELSE 'columnless table' END
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND {_USERS.format("pg_class")}"""

EXTRAS = f"""
WITH columns AS (
  SELECT pg_attribute.*, typtype, typcollation FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
  WHERE attnum > 0 AND NOT attisdropped
), indexes AS (
  SELECT pg_index.*, relname, amname, pg_get_indexdef(indexrelid) AS definition
  FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
), extras (kind, relation, name) AS (
  SELECT 'triggers', tgrelid, tgname::text FROM pg_trigger WHERE NOT tgisinternal
  UNION SELECT 'rules', ev_class, rulename FROM pg_rewrite WHERE ev_type <> '1'
  UNION SELECT 'checks', conrelid, conname FROM pg_constraint WHERE contype IN ('c', 'x')
  UNION SELECT 'key options', conrelid, conname FROM pg_constraint
    WHERE contype IN ('p', 'u', 'f') AND (condeferrable OR confmatchtype = 'f')
  UNION SELECT 'partial or expression indexes', indrelid, relname FROM indexes
    WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
  UNION SELECT 'special indexes', indrelid, relname FROM indexes WHERE amname NOT IN ('btree', 'hash')
  UNION SELECT 'index options', indrelid, relname FROM indexes
    WHERE amname = 'btree' AND definition ~ ' (DESC|NULLS|INCLUDE|COLLATE|WITH)\\M|_ops[,)]'
  UNION SELECT 'auto-increment', attrelid, attname FROM columns WHERE attidentity <> '' OR EXISTS (
    SELECT FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND pg_get_expr(adbin, adrelid) ~ '^nextval')
  UNION SELECT 'domains and enums', attrelid, attname FROM columns WHERE typtype IN ('d', 'e')
  UNION SELECT 'collations', attrelid, attname FROM columns WHERE attcollation <> typcollation
  UNION SELECT 'comments', objoid, '' FROM pg_description WHERE classoid = 'pg_class'::regclass
  UNION SELECT 'grants', oid, '' FROM pg_class, aclexplode(relacl) WHERE grantee <> relowner
  UNION SELECT 'row security', oid, '' FROM pg_class WHERE relrowsecurity
  UNION SELECT 'partitioning', oid, '' FROM pg_class WHERE relkind = 'p'
  UNION SELECT 'inheritance (the copy also holds the rows of the heirs)', inhparent, ''
    FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid WHERE NOT relispartition
)
SELECT kind, nspname, relname, name
FROM extras JOIN pg_class ON pg_class.oid = relation JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE {_USERS.format("pg_class")}
UNION SELECT 'routines', nspname, '', proname FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
WHERE {_USERS.format("pg_proc")}
UNION SELECT 'sequences', nspname, '', relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind = 'S' AND {_USERS.format("pg_class")} AND NOT EXISTS (
  SELECT FROM pg_depend WHERE classid = pg_class.tableoid AND objid = pg_class.oid AND deptype IN ('a', 'i'))
UNION SELECT 'extensions', '', '', extname FROM pg_extension WHERE extname <> 'plpgsql'"""
