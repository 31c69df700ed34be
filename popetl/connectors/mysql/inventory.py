"""What the connection's database holds. Other schemas are other databases."""

RELATIONS = """
SELECT table_schema, table_name, IF(table_type = 'SYSTEM VERSIONED', 'table', table_type)
FROM information_schema.tables WHERE table_schema = DATABASE()"""

# The catalog's columns differ in their collations, which a UNION would refuse.
_PART = """SELECT '{}', DATABASE(), CAST({} AS BINARY), CAST({} AS BINARY)
FROM information_schema.{} WHERE {}_schema = DATABASE() AND {}"""
# Each has a kind, a table, a name, the catalog's view, its word for the schema, and a condition.
_EXTRAS = (
    ("triggers", "event_object_table", "trigger_name", "triggers", "trigger", "TRUE"),
    ("checks", "table_name", "constraint_name", "table_constraints", "table", "constraint_type = 'CHECK'"),
    ("partial or expression indexes", "table_name", "index_name", "statistics", "table", "column_name IS NULL"),
    ("special indexes", "table_name", "index_name", "statistics", "table", "index_type IN ('FULLTEXT', 'SPATIAL')"),
    ("index options", "table_name", "index_name", "statistics", "table", "(sub_part > 0 OR `collation` = 'D')"),
    ("auto-increment", "table_name", "column_name", "columns", "table", "extra LIKE '%auto_increment%'"),
    ("ON UPDATE clauses", "table_name", "column_name", "columns", "table", "extra LIKE '%on update%'"),
    ("collations that ignore case", "table_name", "''", "columns", "table", "collation_name LIKE '%ci'"),
    ("comments", "table_name", "''", "columns", "table", "column_comment <> ''"),
    ("comments", "table_name", "''", "tables", "table", "table_comment <> ''"),
    ("grants", "table_name", "''", "table_privileges", "table", "TRUE"),
    ("partitioning", "table_name", "''", "tables", "table", "create_options LIKE '%partitioned%'"),
    ("old versions of rows", "table_name", "''", "tables", "table", "table_type = 'SYSTEM VERSIONED'"),
    ("routines", "''", "routine_name", "routines", "routine", "TRUE"),
    ("events", "''", "event_name", "events", "event", "TRUE"),
)
EXTRAS = "\nUNION ".join(_PART.format(*extra) for extra in _EXTRAS)
