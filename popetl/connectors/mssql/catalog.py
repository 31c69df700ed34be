from __future__ import annotations

import re
from dataclasses import replace
from itertools import groupby

from popetl.connectors.mssql.queries import Query
from popetl.connectors.sql.catalog import Catalog, Reference, foreign_keys_from, references_from
from popetl.dialects.mssql import DIALECT
from popetl.dialects.sql import TableName
from popetl.model.errors import Denied
from popetl.model.schema import Column, ForeignKey, Index, Schema, match_name
from popetl.model.types import DataType

# An alias type goes by the type beneath it. The server's own have numbers below 256, and 240 is any of .NET's.
_COLUMNS = """
SELECT name, TYPE_NAME(CASE WHEN user_type_id < 256 OR system_type_id = 240 THEN user_type_id ELSE system_type_id END),
  max_length, [precision], scale, CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int), is_nullable,
  CASE WHEN default_object_id <> 0 OR is_identity = 1 THEN 1 ELSE 0 END,
  CASE WHEN is_computed = 1 OR system_type_id = 189 OR generated_always_type <> 0 OR is_column_set = 1 THEN 1 ELSE 0 END
FROM sys.columns WHERE object_id = {} AND is_hidden = 0 ORDER BY column_id"""
_INDEXES = """
SELECT i.index_id, i.is_primary_key, i.is_unique, i.filter_definition, COL_NAME(part.object_id, part.column_id)
FROM sys.indexes i JOIN sys.index_columns part ON part.object_id = i.object_id AND part.index_id = i.index_id
WHERE i.object_id = {} AND part.key_ordinal > 0 AND i.is_hypothetical = 0 ORDER BY i.index_id, part.key_ordinal"""
_REFERENCES = """
SELECT OBJECT_SCHEMA_NAME(parent_object_id), OBJECT_NAME(parent_object_id), constraint_object_id,
  COL_NAME(parent_object_id, parent_column_id), COL_NAME(referenced_object_id, referenced_column_id)
FROM sys.foreign_key_columns WHERE referenced_object_id = {} ORDER BY 1, 2, 3, constraint_column_id"""
_FOREIGN_KEYS = """
SELECT COL_NAME(k.parent_object_id, parent_column_id), COL_NAME(k.referenced_object_id, referenced_column_id), k.name,
  OBJECT_SCHEMA_NAME(k.referenced_object_id), OBJECT_NAME(k.referenced_object_id),
  'ON DELETE ' + REPLACE(delete_referential_action_desc, '_', ' '),
  'ON UPDATE ' + REPLACE(update_referential_action_desc, '_', ' ')
FROM sys.foreign_keys k JOIN sys.foreign_key_columns part ON part.constraint_object_id = k.object_id
WHERE k.parent_object_id = {} ORDER BY k.name, constraint_column_id"""
_BENEATH = """
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_id), OBJECT_NAME(referenced_id) FROM sys.sql_expression_dependencies
WHERE referencing_id = {} AND referenced_class = 1"""
_CODE_PAGE = "SELECT CAST(COLLATIONPROPERTY({}, 'CodePage') AS int)"
_ONLY_KNOWN_VALUES = re.compile(r"\((?:\[(?:[^\]]|\]\])+\] IS NOT NULL(?: AND )?)+\)")


def id_of(table: TableName) -> str:
    return f"OBJECT_ID({DIALECT.literal(DIALECT.table(table))})"


def _type(name: str, size: int, precision: int, scale: int, code_page: int | None) -> DataType:
    if re.fullmatch("n?(var)?char|(var)?binary", name):
        name += f"({'max' if size < 0 else size // 2 if name.startswith('n') else size})"
    elif name in ("decimal", "numeric"):
        name += f"({precision},{scale})"
    elif name in ("time", "datetime2", "datetimeoffset"):
        name += f"({scale})"
    meaning = DIALECT.read(DIALECT.synonyms.get(name, name))
    if meaning.unicode or not code_page:
        return meaning
    return replace(meaning, codec="utf-8" if code_page == 65001 else f"cp{code_page}")


class MssqlCatalog(Catalog):
    def schemas(self, written: str) -> list[str]:
        if written:
            known = [name for (name,) in self.connector.rows("SELECT name FROM sys.schemas")]
            return [match_name(written, known) or written]
        return list(dict.fromkeys((self.connector.value("SELECT SCHEMA_NAME()") or "dbo", "dbo")))

    def tables(self, schema: str, like: str = "%") -> list[str]:
        # A bracket opens a set, and an emoji may count as two characters.
        pattern = DIALECT.literal(re.sub(r"[\[_]+", "%", like))
        rows = self.connector.rows(
            f"SELECT name FROM sys.objects WHERE schema_id = SCHEMA_ID({DIALECT.literal(schema)}) "
            f"AND type IN ('U', 'V') AND name COLLATE Latin1_General_100_CI_AS LIKE {pattern}"
        )
        return [name for (name,) in rows]

    def exists(self, table: TableName) -> bool:
        return self.connector.value(f"SELECT {id_of(table)}") is not None

    def describe(self, table: TableName) -> Schema | None:
        columns = tuple(
            Column(row[0], _type(*row[1:6]), bool(row[6]), bool(row[7] or row[8]), bool(row[8]))
            for row in self.connector.rows(_COLUMNS.format(id_of(table)))
        )
        if columns and self._is(table, "IsView"):
            # The catalog keeps the types that a view had when it was made, whatever its tables have become.
            now = self.describe_query(f"SELECT * FROM {DIALECT.table(table)}")
            columns = tuple(replace(column, type=(now.find(column.name) or column).type) for column in columns)
        key: tuple[str, ...] = ()
        indexes = []
        parts = self.connector.rows(_INDEXES.format(id_of(table)))
        for (_, is_primary, is_unique, condition), rows in groupby(parts, key=lambda row: tuple(row[:4])):
            names = tuple(row[4] for row in rows)
            if is_primary:
                key = names
            elif condition is None or _ONLY_KNOWN_VALUES.fullmatch(condition):
                indexes.append(Index(names, bool(is_unique)))
        return Schema(columns, key, tuple(indexes)) if columns else None

    def describe_query(self, query: str) -> Schema:
        parts = Query.split(query)
        whole = DIALECT.literal(parts.around(f"SELECT * FROM {parts.relation}"))
        rows = self.connector.rows(f"EXEC sys.sp_describe_first_result_set {whole}")
        collations = {row[9] for row in rows if row[9]}
        pages = {name: self.connector.value(_CODE_PAGE.format(DIALECT.literal(name))) for name in collations}
        # .NET's types have only a user's name for them.
        return Schema(
            tuple(
                Column(row[2], _type((row[5] or row[13]).partition("(")[0], row[6], row[7], row[8], pages.get(row[9])))
                for row in rows
            )
        )

    def references(self, table: TableName) -> list[Reference]:
        return references_from(self.connector.rows(_REFERENCES.format(id_of(table))))

    def foreign_keys(self, table: TableName) -> list[ForeignKey]:
        return foreign_keys_from(table, self.connector.rows(_FOREIGN_KEYS.format(id_of(table))))

    def cascades_beneath(self, table: TableName) -> list[str]:
        """The catalog leaves out what the account has no right to, so what cannot be seen is refused."""
        if not self._is(table, "IsView"):
            if self._is(table, "TableHasForeignRef") and not self.references(table):
                raise Denied(
                    f"a table that this account cannot see refers to {table.name}, so deleting could cascade; "
                    'grant it VIEW DEFINITION, or use a "merge"'
                )
            return []
        beneath = [TableName(*row) for row in self.connector.rows(_BENEATH.format(id_of(table)))]
        if not beneath or not all(base.name for base in beneath):
            raise Denied(f'the tables beneath the view {table.name} cannot be seen; load its table, or use a "merge"')
        own = [reference.child.name for base in beneath for reference in self.references(base)]
        return own + [child for base in beneath for child in self.cascades_beneath(base)]

    def _is(self, table: TableName, what: str) -> bool:
        return bool(self.connector.value(f"SELECT OBJECTPROPERTY({id_of(table)}, '{what}')"))
