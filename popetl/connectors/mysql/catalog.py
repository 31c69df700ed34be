from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import mysql.connector

from popetl.connectors.sql.catalog import Catalog, Reference, foreign_keys_from, references_from
from popetl.dialects.sql import TableName
from popetl.model.errors import ConnectionLost, StepError
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name
from popetl.model.types import Kind

_FOREIGN_KEYS = """
SELECT column_name, referenced_column_name, part.constraint_name, referenced_table_schema, part.referenced_table_name,
  CONCAT('ON DELETE ', delete_rule), CONCAT('ON UPDATE ', update_rule)
FROM information_schema.key_column_usage part
JOIN information_schema.referential_constraints link ON link.constraint_name = part.constraint_name
WHERE part.table_schema = {0} AND part.table_name = {1} AND link.constraint_schema = {0} AND link.table_name = {1}
  AND referenced_column_name IS NOT NULL ORDER BY 3, ordinal_position"""
_BINARY_CHARSET = 63
# The protocol's types, which come without their sizes, and a type that holds any value of each.
_ROOMIEST = {
    **dict.fromkeys(("TINY", "SHORT", "INT24", "LONG", "YEAR"), "bigint"),
    "LONGLONG": "bigint{sign}",
    "BIT": "bit(64)",
    "NEWDECIMAL": "decimal",
    "FLOAT": "float",
    "DOUBLE": "double",
    "DATE": "date",
    "TIME": "time(6)",
    "DATETIME": "datetime(6)",
    "TIMESTAMP": "timestamp(6)",
    "JSON": "json",
    "NULL": "longtext",
}


class MysqlCatalog(Catalog):
    def schemas(self, written: str) -> list[str]:
        if written:
            return [match_name(written, [name for (name,) in self.connector.rows("SHOW DATABASES")]) or written]
        if not (current := self.connector.value("SELECT DATABASE()")):
            raise StepError(
                f"connection {self.connector.connection.name!r} names no database; "
                "add one to its URL, or write the table as database.table"
            )
        return [current]

    def tables(self, schema: str, like: str = "%") -> list[str]:
        rows = self.connector.rows(
            f"SELECT table_name FROM information_schema.tables WHERE table_schema = {self.dialect.literal(schema)} "
            f"AND LOWER(table_name) LIKE LOWER({self.dialect.literal(like)})"
        )
        return [name for (name,) in rows]

    def describe(self, table: TableName) -> Schema | None:
        if not self.exists(table):
            return None
        quoted = self.dialect.table(table)
        key: tuple[str, ...] = ()
        indexes = []
        rows = self.connector.rows(f"SHOW INDEX FROM {quoted}")
        listed = (row for row in rows if row[10] not in ("FULLTEXT", "SPATIAL", "VECTOR"))
        for (repeats, name), parts in groupby(listed, itemgetter(1, 2)):
            columns = tuple(part[4] for part in parts)
            if name == "PRIMARY":
                key = columns
            elif all(columns):
                indexes.append(Index(columns, not int(repeats)))
        return Schema(self._columns(quoted), key, tuple(indexes))

    def definition(self, quoted: str) -> str:
        return str(self.connector.rows(f"SHOW CREATE TABLE {quoted}")[0][1])

    def _columns(self, quoted: str) -> tuple[Column, ...]:
        rows = self.connector.rows(f"SHOW FULL COLUMNS FROM {quoted}")
        definition = ""
        if any(row[1] == "longtext" for row in rows):
            with suppress(StepError):  # a view's needs another privilege
                definition = self.definition(quoted)
        columns = []
        for name, spelling, collation, nullable, _, default, extra, *_ in rows:
            # MariaDB's JSON is text with a check.
            is_json = spelling == "longtext" and f"json_valid({self.dialect.quote(name)})" in definition
            data_type = self.dialect.read("json" if is_json else spelling)
            if data_type.kind is Kind.TEXT and not (collation or "utf8mb4").startswith(("utf8mb4", "utf16", "utf32")):
                data_type = replace(data_type, unicode=False)
            generated = any(word in extra for word in ("VIRTUAL", "STORED", "PERSISTENT"))
            filled = default is not None or generated or "auto_increment" in extra
            columns.append(Column(name, data_type, nullable == "YES", filled, generated))
        return tuple(columns)

    def describe_query(self, query: str) -> Schema:
        empty = f"SELECT * FROM {self.dialect.subquery(query)} AS _popetl_query LIMIT 0"
        try:
            self.connector.execute(f"CREATE TEMPORARY TABLE _popetl_shape AS {empty}")
        except ConnectionLost:
            raise
        except StepError as error:  # the account may only read
            if str(error).startswith("Duplicate column name"):
                raise StepError(f"{error} in the query; give one another with AS") from None
            return self._describe_result(empty)
        try:
            return Schema(self._columns("_popetl_shape"))
        finally:
            self.connector.tidy("DROP TEMPORARY TABLE _popetl_shape")

    def _describe_result(self, query: str) -> Schema:
        with self.connector.translating():
            cursor = self.connector.session.cursor()
            cursor.execute(query)
            cursor.fetchall()
        columns = []
        for name, code, *_, flags, charset in cursor.description:
            other = "longblob" if charset == _BINARY_CHARSET else "longtext"
            spelling = _ROOMIEST.get(str(mysql.connector.FieldType.get_info(code)), other)
            sign = " unsigned" if flags & mysql.connector.FieldFlag.UNSIGNED else ""
            # The server's own DECIMAL, with no sizes, would mean ten digits.
            data_type = self.dialect.read(spelling.format(sign=sign))
            columns.append(Column(name, replace(data_type, dialect="") if spelling == "decimal" else data_type))
        return Schema(tuple(columns))

    def references(self, table: TableName) -> list[Reference]:
        schema, name = self.dialect.literal(table.schema), self.dialect.literal(table.name)
        return references_from(
            self.connector.rows(
                "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name "
                f"FROM information_schema.key_column_usage WHERE referenced_table_schema = {schema} "
                f"AND CAST(referenced_table_name AS BINARY) = {name} ORDER BY 1, 2, 3, ordinal_position"
            )
        )

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        query = _FOREIGN_KEYS.format(*map(self.dialect.literal, (table.schema, table.name)))
        return foreign_keys_from(table, self.connector.rows(query))

    def collations(self, table: TableName) -> dict[str, str]:
        """By column, if the table exists."""
        rows = self.connector.rows(f"SHOW FULL COLUMNS FROM {self.dialect.table(table)}") if self.exists(table) else ()
        return {name: collation or "" for name, _, collation, *_ in rows}

    def cascades_beneath(self, table: TableName) -> list[str]:
        definition = self.connector.value(
            "SELECT view_definition FROM information_schema.views WHERE table_schema = "
            f"{self.dialect.literal(table.schema)} AND table_name = {self.dialect.literal(table.name)}"
        )
        if not definition:
            return []
        links = self.connector.rows(
            "SELECT unique_constraint_schema, referenced_table_name, table_name "
            "FROM information_schema.referential_constraints WHERE delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
        )
        return [child for *parent, child in links if self.dialect.table(TableName(*parent)) in definition]
