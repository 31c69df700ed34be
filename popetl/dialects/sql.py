"""SQL text as the standard has it. A dialect overrides what it spells otherwise."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from popetl.dialects.base import Dialect
from popetl.model.modes import Span
from popetl.model.schema import Column, ForeignKey, Index, Schema
from popetl.model.types import NUMBERS, DataType, Kind

_QUOTED = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[[^\]]+\]'
_NAME_PART = rf"{_QUOTED}|[^.]+"
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str

    def sibling(self, name: str) -> TableName:
        return TableName(self.schema, name)

    def parent_of(self, key: ForeignKey) -> TableName:
        return TableName(key.parent_schema or self.schema, key.parent)


@dataclass(frozen=True)
class Update:
    """Sets columns of `table` from the one row of `other` that matches. All but the names in `values` is SQL."""

    table: str
    values: Mapping[str, str]
    # A derived table, with its alias.
    other: str
    # The keys' equalities, which name no column that is set.
    matching: Sequence[str]
    conditions: Sequence[str] = ()


def _unquoted(part: str) -> str:
    if len(part) > 2 and part[0] + part[-1] in ('""', "``", "[]"):
        return part[1:-1].replace(part[-1] * 2, part[-1])
    return part


class SqlDialect(Dialect):
    quote_mark: ClassVar[str] = '"'
    insert: ClassVar[str] = "INSERT"
    update: ClassVar[str] = "UPDATE"
    # Goes between the column list of an INSERT and its SELECT.
    insert_option: ClassVar[str] = ""
    # What a window function is ordered by when the order does not matter, if it must have one.
    no_order: ClassVar[str] = ""
    # In ASCII characters.
    longest_literal: ClassVar[int] = 250_000
    # Matches each clause that a foreign key can have.
    key_actions: ClassVar[str] = ".*"
    # Otherwise a foreign key can refer to the primary key alone.
    refers_to_indexes: ClassVar[bool] = True

    def parse_table(self, written: str) -> TableName:
        """`table` or `schema.table`; quotes keep a dot in a name."""
        match = re.fullmatch(rf"({_NAME_PART})\.({_NAME_PART})", written)
        if match and not re.fullmatch(_QUOTED, written):
            return TableName(_unquoted(match[1]), _unquoted(match[2]))
        return TableName("", _unquoted(written))

    def name_problem(self, name: str) -> str | None:
        return "is empty or holds NUL" if not name or "\0" in name else None

    def quote(self, name: str) -> str:
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def table(self, table: TableName) -> str:
        return ".".join(map(self.quote, filter(None, (table.schema, table.name))))

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def value(self, text: str, data_type: DataType) -> str:
        return text if data_type.kind in NUMBERS and _NUMBER.fullmatch(text) else self.literal(text)

    def moment(self, utc: str, data_type: DataType) -> str:
        return self.literal(f"{utc}+00:00" if data_type.zoned else utc)

    def temporary(self, table: TableName) -> TableName:
        return TableName("", table.name)

    def first(self, query: str) -> str:
        """A query that starts with SELECT and has no limit, cut to its first row."""
        return f"{query} LIMIT 1"

    def row_number(self, order: str, partition: str = "") -> str:
        clauses = {"PARTITION BY": partition, "ORDER BY": order or self.no_order}
        return f"ROW_NUMBER() OVER ({' '.join(f'{clause} {terms}' for clause, terms in clauses.items() if terms)})"

    def is_among(self, own: Sequence[str], theirs: Sequence[str], relation: str, conditions: Sequence[str]) -> str:
        """Some row of the relation meets the conditions, and has these values."""
        return f"({', '.join(own)}) IN (SELECT {', '.join(theirs)} FROM {relation}{where(conditions)})"

    def is_empty(self, text: str) -> str:
        return f"{text} = ''"

    def column_definition(self, column: Column, schema: Schema) -> str:
        return f"{self.quote(column.name)} {column.type.native}{'' if column.nullable else ' NOT NULL'}"

    def create_table(self, table: TableName, schema: Schema, options: str = "") -> str:
        parts = [*(self.column_definition(column, schema) for column in schema.columns), *self.keys(table, schema)]
        return f"CREATE TABLE {self.table(table)} (\n  " + ",\n  ".join(parts) + f"\n){options}"

    def keys(self, table: TableName, schema: Schema) -> list[str]:
        """The primary and foreign keys, as CREATE TABLE and ALTER TABLE ... ADD take them."""
        keys = [f"PRIMARY KEY ({self.names(schema.primary_key)})"] * bool(schema.primary_key)
        # Each locks its parent, and steps that run side by side must take those locks in one order.
        for key in sorted(schema.foreign_keys, key=lambda key: (key.parent_schema, key.parent)):
            parent = f"{self.table(table.parent_of(key))} ({self.names(key.parent_columns)})"
            named = f"CONSTRAINT {self.quote(key.name)} " if key.name else ""
            keys.append(" ".join((f"{named}FOREIGN KEY ({self.names(key.columns)}) REFERENCES {parent}", *key.actions)))
        return keys

    def drop_foreign_key(self, table: TableName, key: ForeignKey) -> str:
        return f"ALTER TABLE {self.table(table)} DROP CONSTRAINT {self.quote(key.name)}"

    def create_index(self, table: TableName, index: Index, schema: Schema, name: str = "") -> str:
        named = f"{self.quote(name)} " if name else ""
        unique = "UNIQUE " if index.unique else ""
        return f"CREATE {unique}INDEX {named}ON {self.table(table)} ({self.names(index.columns)})"

    def subquery(self, query: str) -> str:
        # The line breaks keep a closing comment from swallowing the bracket.
        statement = re.sub(r"(?i)\n[ \t]*go$", "", query.strip())
        return "(\n" + re.sub(r";(?:\s|;|--[^\n']*(?=\n|$))*$", "", statement) + "\n)"

    def exact(self, expression: str, data_type: DataType) -> str:
        """A form in which two values are equal only if they are the same, whatever the collation."""
        return expression

    def grouped(self, expression: str, data_type: DataType) -> str:
        """As `exact`, for GROUP BY, DISTINCT and PARTITION BY."""
        return self.exact(expression, data_type)

    def groups(self, data_type: DataType) -> bool:
        """`grouped` brings its equal values together."""
        return True

    def sorts(self, data_type: DataType) -> bool:
        """Its columns may stand in an ORDER BY, and in an index."""
        return data_type.kind is not Kind.JSON

    def ordered(self, expression: str, data_type: DataType) -> str:
        return expression

    def differs(self, left: str, right: str, data_type: DataType) -> str:
        return f"{self.exact(left, data_type)} IS DISTINCT FROM {self.exact(right, data_type)}"

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        """An exact match that an index or a hash join can serve. With `nulls`, NULL matches NULL."""
        match = f"{self.exact(left, data_type)} = {self.exact(right, data_type)}"
        return f"{match} OR ({left} IS NULL AND {right} IS NULL)" if nulls else match

    def compare(self, column: str, operator: str, bound: str, data_type: DataType) -> str:
        return f"{self.ordered(column, data_type)} {operator} {self.value(bound, data_type)}"

    def within(self, span: Span) -> str:
        column = self.quote(span.column)
        if span.nulls:
            return f"{column} IS NULL"
        limits = (
            (">=" if span.includes_low else ">", span.low),
            ("<=" if span.includes_high else "<", span.high),
        )
        conditions = [self.compare(column, sign, bound, span.type) for sign, bound in limits if bound is not None]
        return " AND ".join(conditions) or f"{column} IS NOT NULL"

    def assignments(self, changes: Mapping[str, str]) -> str:
        return ", ".join(f"{self.quote(name)} = {value}" for name, value in changes.items())

    def update_from(self, change: Update) -> str:
        """A dialect with no UPDATE ... FROM returns `merge_update`."""
        conditions = where([*change.matching, *change.conditions])
        return f"{self.update} {change.table} SET {self.assignments(change.values)} FROM {change.other}{conditions}"

    def merge_update(self, change: Update) -> str:
        conditions = " AND " * any(change.conditions) + all_of(change.conditions)
        return (
            f"MERGE INTO {change.table} USING {change.other} ON ({all_of(change.matching)}) "
            f"WHEN MATCHED{conditions} THEN UPDATE SET {self.assignments(change.values)}"
        )


def all_of(conditions: Iterable[str]) -> str:
    return " AND ".join(f"({condition})" for condition in conditions if condition)


def where(conditions: Iterable[str]) -> str:
    joined = all_of(conditions)
    return f" WHERE {joined}" if joined else ""


def users_condition(condition: str) -> str:
    """A user's `where` may end in a comment."""
    return f"{condition}\n" if condition else ""
