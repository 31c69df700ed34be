"""What the file holds."""

RELATIONS = """
SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_catalog = current_database()"""

EXTRAS = """
SELECT DISTINCT kind, schema_name, owner, name FROM (
  SELECT database_name, 'checks' AS kind, schema_name, table_name AS owner, '' AS name FROM duckdb_constraints()
    WHERE constraint_type = 'CHECK'
  UNION ALL SELECT database_name, 'partial or expression indexes', schema_name, table_name, index_name
    FROM duckdb_indexes() WHERE contains(expressions, '(')
  UNION ALL SELECT database_name, 'auto-increment', schema_name, table_name, column_name FROM duckdb_columns()
    WHERE column_default LIKE 'nextval(%'
  UNION ALL SELECT database_name, 'collations', schema_name, table_name, '' FROM duckdb_tables()
    WHERE contains(sql, ' COLLATE ')
  UNION ALL SELECT database_name, 'comments', schema_name, table_name, '' FROM duckdb_tables() WHERE comment <> ''
  UNION ALL SELECT database_name, 'comments', schema_name, table_name, '' FROM duckdb_columns() WHERE comment <> ''
  UNION ALL SELECT database_name, 'sequences', schema_name, '', sequence_name FROM duckdb_sequences()
  UNION ALL SELECT database_name, 'routines', schema_name, '', function_name FROM duckdb_functions() WHERE NOT internal
) WHERE database_name = current_database()"""
