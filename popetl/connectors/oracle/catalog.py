from __future__ import annotations

import re
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

import oracledb

from popetl.connectors.sql.catalog import Catalog, Reference, foreign_keys_from, references_from
from popetl.dialects.oracle import DIALECT, folded
from popetl.dialects.sql import TableName
from popetl.model.errors import StepError
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name

_TABLES = "SELECT object_name FROM all_objects WHERE owner = {0} AND object_type IN ('TABLE', 'VIEW')"
_COLUMNS = """
SELECT column_name, data_type, data_precision, data_scale, char_length, char_used, data_length, nullable,
  virtual_column, data_default
FROM all_tab_cols WHERE owner = {0} AND table_name = {1} AND hidden_column = 'NO' ORDER BY column_id"""
_PRIMARY_KEY = """
SELECT c.column_name FROM all_constraints k
JOIN all_cons_columns c ON c.owner = k.owner AND c.constraint_name = k.constraint_name
WHERE k.owner = {0} AND k.table_name = {1} AND k.constraint_type = 'P' AND k.validated = 'VALIDATED'
ORDER BY c.position"""
_INDEXES = """
SELECT i.owner, i.index_name, i.uniqueness, c.column_name, e.column_expression FROM all_indexes i
JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
LEFT JOIN all_ind_expressions e
  ON e.index_owner = i.owner AND e.index_name = i.index_name AND e.column_position = c.column_position
WHERE i.table_owner = {0} AND i.table_name = {1} AND i.index_type <> 'DOMAIN'
ORDER BY i.owner, i.index_name, c.column_position"""
# An index on a zoned or a descending column is listed as one on an expression.
_INDEXED_COLUMN = re.compile(r'(?:SYS_EXTRACT_UTC\()?"([^"]+)"\)?')
_LINKS = """
FROM all_constraints k
JOIN all_constraints f ON f.r_owner = k.owner AND f.r_constraint_name = k.constraint_name
JOIN all_cons_columns c ON c.owner = f.owner AND c.constraint_name = f.constraint_name
JOIN all_cons_columns p ON p.owner = k.owner AND p.constraint_name = k.constraint_name AND p.position = c.position
WHERE f.constraint_type = 'R' AND f.status = 'ENABLED'"""
_REFERENCES = f"""
SELECT f.owner, f.table_name, f.constraint_name, c.column_name, p.column_name {_LINKS}
  AND k.owner = {{0}} AND k.table_name = {{1}} ORDER BY f.owner, f.table_name, f.constraint_name, c.position"""
_FOREIGN_KEYS = f"""
SELECT c.column_name, p.column_name, f.constraint_name, k.owner, k.table_name, 'ON DELETE ' || f.delete_rule {_LINKS}
  AND f.owner = {{0}} AND f.table_name = {{1}} ORDER BY f.constraint_name, c.position"""
_BENEATH = """
SELECT referenced_owner, referenced_name FROM all_dependencies
WHERE owner = {0} AND name = {1} AND type IN ('VIEW', 'SYNONYM') AND referenced_type IN ('TABLE', 'VIEW', 'SYNONYM')"""
_CASCADES = """
SELECT f.table_name FROM all_constraints k
JOIN all_constraints f ON f.r_owner = k.owner AND f.r_constraint_name = k.constraint_name
WHERE k.owner = {0} AND k.table_name = {1} AND f.delete_rule <> 'NO ACTION' AND f.status = 'ENABLED'"""
_SYNONYMS = """
SELECT synonym_name, table_owner, table_name, db_link FROM all_synonyms
WHERE owner = {0} AND synonym_name IN ({1}, UPPER({1}))"""
_MOST_SYNONYMS = 20
_DESCRIBED = {
    "TIMESTAMP": "TIMESTAMP({scale})",
    "TIMESTAMP_TZ": "TIMESTAMP({scale}) WITH TIME ZONE",
    "TIMESTAMP_LTZ": "TIMESTAMP({scale}) WITH LOCAL TIME ZONE",
    "INTERVAL_DS": "INTERVAL DAY({precision}) TO SECOND({scale})",
    "INTERVAL_YM": "INTERVAL YEAR({precision}) TO MONTH",
    # Whether a length counts bytes is not told, so a CHAR made like it might pad further.
    **dict.fromkeys(("VARCHAR", "CHAR"), "VARCHAR2({size} CHAR)"),
    **dict.fromkeys(("NVARCHAR", "NCHAR"), "NVARCHAR2({size})"),
    "RAW": "RAW({size})",
    "LONG_RAW": "LONG RAW",
}


class OracleCatalog(Catalog):
    def about(self, query: str, table: TableName) -> list[Any]:
        return self.connector.rows(query.format(DIALECT.literal(table.schema), DIALECT.literal(table.name)).strip())

    def schemas(self, written: str) -> list[str]:
        if not written:
            return [self.connector.value("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual")]
        users = f"SELECT username FROM all_users WHERE UPPER(username) = UPPER({DIALECT.literal(written)})"
        return [match_name(written, [name for (name,) in self.connector.rows(users)]) or folded(written)]

    def tables(self, schema: str, like: str = "%") -> list[str]:
        listed = self.about(_TABLES + " AND UPPER(object_name) LIKE UPPER({1})", TableName(schema, like))
        return [name for (name,) in listed]

    def exists(self, table: TableName) -> bool:
        """By an index, as a schema may hold a hundred thousand objects."""
        return bool(self.about(_TABLES + " AND object_name = {1}", table))

    def resolve(self, written: str) -> TableName:
        """As SQL finds it: in the schema, else through a synonym there, else through a public one."""
        table = super().resolve(written)
        if self.exists(table):
            return table
        is_qualified = bool(self.dialect.parse_table(written).schema)
        found = self._behind(table) or (None if is_qualified else self._behind(TableName("PUBLIC", table.name)))
        for _ in range(_MOST_SYNONYMS):
            if found is None or self.exists(found):
                break
            found = self._behind(found) or self._behind(TableName("PUBLIC", found.name))
        return found or table.sibling(table.name if written.endswith('"') else folded(table.name))

    def _behind(self, synonym: TableName) -> TableName | None:
        for name, owner, table, link in self.about(_SYNONYMS, synonym):
            if link:
                raise StepError(f'{name} stands for a table behind the link {link}, which only a "query" can read')
            return TableName(owner, table)
        return None

    def describe(self, table: TableName) -> Schema | None:
        columns = tuple(
            Column(name, self.dialect.read(_listed(*sizes)), nullable == "Y", default is not None, virtual == "YES")
            for name, *sizes, nullable, virtual, default in self.about(_COLUMNS, table)
        )
        if not columns:
            return None
        key = tuple(name for (name,) in self.about(_PRIMARY_KEY, table))
        indexes = [
            Index(tuple(_indexed(*part[3:]) for part in parts), uniqueness == "UNIQUE")
            for (*_, uniqueness), parts in groupby(self.about(_INDEXES, table), key=itemgetter(0, 1, 2))
        ]
        names = {column.name for column in columns}
        plain = (index for index in indexes if index.columns != key and names.issuperset(index.columns))
        return Schema(columns, key if names.issuperset(key) else (), tuple(plain))

    def describe_query(self, query: str) -> Schema:
        with self.connector.translating(), closing(self.connector.session.cursor()) as cursor:
            cursor.execute(f"SELECT * FROM {self.dialect.subquery(query)} popetl_query WHERE 1 = 0")
            schema = Schema(tuple(Column(c.name, self.dialect.read(_described(c))) for c in cursor.description))
        for name in schema.names:
            if '"' in name or name == "ROWID":  # no outer query can name it
                raise StepError(f"the query's column {name} needs a name; give it one with AS")
        return schema

    def references(self, table: TableName) -> list[Reference]:
        return references_from(self.about(_REFERENCES, table))

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        return foreign_keys_from(table, self.about(_FOREIGN_KEYS, table))

    def cascades_beneath(self, table: TableName) -> list[str]:
        children = []
        for beneath in (TableName(*row) for row in self.about(_BENEATH, table)):
            children += [name for (name,) in self.about(_CASCADES, beneath)] + self.cascades_beneath(beneath)
        return children


def _number(precision: object, scale: object) -> str:
    if precision is None:
        return "NUMBER" if scale is None else f"NUMBER(*,{scale})"
    return f"NUMBER({precision},{scale})" if scale else f"NUMBER({precision})"


def _listed(name: str, precision: int | None, scale: int | None, characters: int, unit: str, size: int) -> str:
    match name:
        case "NUMBER":
            return _number(precision, scale)
        case "FLOAT":
            return f"FLOAT({precision or 126})"
        case "VARCHAR2" | "CHAR":  # a view's bare NULL has no length
            return f"{name}({characters or 1} {'CHAR' if unit == 'C' else 'BYTE'})"
        case "NVARCHAR2" | "NCHAR":
            return f"{name}({characters or 1})"
        case "RAW":
            return f"RAW({size})"
    return name


def _described(column: oracledb.FetchInfo) -> str:
    name = column.type_code.name.removeprefix("DB_TYPE_")
    precision, scale = column.precision or 0, column.scale or 0
    if name == "NUMBER":  # an expression has no precision, whatever scale it reports
        return "NUMBER" if not precision else f"FLOAT({precision})" if scale == -127 else _number(precision, scale)
    if name == "OBJECT":
        return str(column.type.name)
    return _DESCRIBED.get(name, name).format(precision=precision, scale=scale, size=column.display_size or 1)


def _indexed(name: str, expression: str | None) -> str:
    column = _INDEXED_COLUMN.fullmatch(expression or "")
    return column[1] if column else name
