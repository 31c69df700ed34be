from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import dropwhile
from typing import Any, ClassVar

from popetl.dialects.capacity import is_chosen_length
from popetl.dialects.spellings import Reader, clock, decimal, table, varying
from popetl.dialects.sql import SqlDialect, TableName
from popetl.model import types
from popetl.model.types import DataType, Kind, Quirk

# A session defines this collation, which orders DECIMAL_TEXT by value.
DECIMAL_ORDER = "popetl_decimal"

# And this function, which gives each spelling of a moment the same text.
MOMENT_ORDER = "popetl_moment"

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(?:\.(\d+))?)? ?(Z|[+-]\d\d(?::?\d\d)?)?")
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\s+|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|[\w$]+|.""", re.DOTALL
)
_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "NOT", "NULL", "UNIQUE", "CHECK", "DEFAULT", "COLLATE", "REFERENCES")


def _float_backed(precision: int | None = None, scale: int = 0) -> DataType:
    return decimal(precision, scale).with_quirks(Quirk.FLOAT_BACKED)


class Sqlite(SqlDialect):
    """A declared type only sets a column's affinity. One with TEXT in its name keeps text as it is."""

    name = "sqlite"
    long_text = "TEXT"
    columns_ignore_case = True
    declares_foreign_keys = True
    # A table's own ON CONFLICT clause could drop rows without a word.
    insert = "INSERT OR ABORT"
    update = "UPDATE OR ABORT"
    types: ClassVar[dict[str, Reader]] = table(
        ("boolean, bool", types.BOOLEAN),
        ("integer, int, tinyint, smallint, mediumint, bigint", types.BIGINT),
        ("decimal, numeric", _float_backed),
        ("decimal_text", lambda *sizes: decimal(*sizes).with_quirks(Quirk.EXTREMES)),
        ("real, float, double, double precision", types.DOUBLE),
        ("varchar, nvarchar, char, nchar, character", varying),
        ("text, clob", types.TEXT),
        ("blob", types.BINARY),
        ("date", types.DATE),
        ("time", clock(Kind.TIME)),
        ("datetime, timestamp", clock(Kind.TIMESTAMP)),
        ("timestamptz", clock(Kind.TIMESTAMP, zoned=True)),
        ("uuid", types.UUID),
        ("json_text", types.JSON),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = {
        Kind.FLOAT: Quirk.NO_NAN,
        Kind.JSON: Quirk.UNCHECKED,
        **dict.fromkeys((Kind.DATE, Kind.TIME, Kind.TIMESTAMP), Quirk.EXTREMES),
    }

    def unlisted(self, spelling: str) -> DataType:
        stored_as = affinity(spelling)
        if stored_as == "NUMERIC":
            try:
                meaning = super().declared(spelling)
            except ValueError:
                return types.UNKNOWN
            if meaning.kind is Kind.DECIMAL:
                return meaning.with_quirks(Quirk.FLOAT_BACKED)
            return types.BIGINT if meaning.kind is Kind.INTEGER else meaning
        if stored_as == "TEXT":
            length = re.search(r"\(\s*([1-9]\d*)", spelling)
            return types.text(int(length[1]) if length else None)
        known = {"INTEGER": types.BIGINT, "REAL": types.DOUBLE, "BLOB": types.BINARY}
        return known[stored_as] if spelling and "POINT" not in spelling.upper() else types.UNKNOWN

    def declared(self, spelling: str) -> DataType:
        meaning = super().declared(spelling)
        # DECIMAL(38,18) asks for all those digits, which a column of that name would not keep.
        return decimal(meaning.precision, meaning.scale or 0) if meaning.kind is Kind.DECIMAL else meaning

    def spellings(self, data_type: DataType) -> Iterable[str]:
        digits = f"({data_type.precision})" if (data_type.precision or 0) > 6 else ""
        match data_type.kind:
            case Kind.INTEGER:
                return "INTEGER", f"DECIMAL_TEXT({data_type.whole_digits},0)"
            case Kind.DECIMAL if data_type.precision:
                sizes = f"({data_type.precision},{data_type.scale})"
                fits_a_float = data_type.precision <= 15 or (data_type.precision <= 18 and not data_type.scale)
                return (f"DECIMAL{sizes}" if fits_a_float else f"DECIMAL_TEXT{sizes}",)
            case Kind.TEXT if data_type.length and is_chosen_length(data_type):
                return (f"VARCHAR({data_type.length})",)
        return {
            Kind.BOOLEAN: ("BOOLEAN",),
            Kind.DECIMAL: ("DECIMAL_TEXT",),
            Kind.FLOAT: ("REAL",),
            Kind.BINARY: ("BLOB",),
            Kind.DATE: ("DATE",),
            Kind.TIME: (f"TIME{digits}",),
            Kind.TIMESTAMP: (f"DATETIME{digits}", f"TIMESTAMPTZ{digits}"),
            Kind.UUID: ("UUID",),
            Kind.JSON: ("JSON_TEXT",),
        }.get(data_type.kind, ())

    def parse_table(self, written: str) -> TableName:
        """There are no schemas, so a dot is part of the name."""
        parsed = super().parse_table(written)
        return TableName("", parsed.name if parsed.schema.lower() in ("", "main") else written)

    def value(self, text: str, data_type: DataType) -> str:
        return self.literal(text) if _is_decimal_text(data_type) else super().value(text, data_type)

    def exact(self, expression: str, data_type: DataType) -> str:
        return f"{expression} COLLATE BINARY"

    def compare(self, column: str, operator: str, bound: str, data_type: DataType) -> str:
        if data_type.kind not in types.MOMENTS:
            return super().compare(column, operator, bound, data_type)
        if not _MOMENT.fullmatch(bound):
            return f"{column} {operator} {self.literal(bound)}"
        # The loose test is there for indexes.
        days, far = ("-1 day", "0") if ">" in operator else ("+2 days", ":")
        loose = f"{column} {operator} coalesce(date({self.literal(bound[:10])}, '{days}'), '{far}-')"
        return f"{loose} AND {super().compare(column, operator, str(sortable_moment(bound)), data_type)}"

    def ordered(self, expression: str, data_type: DataType) -> str:
        if data_type.kind in types.MOMENTS:
            return f"{MOMENT_ORDER}({expression})"
        return f"{expression} COLLATE {DECIMAL_ORDER}" if _is_decimal_text(data_type) else expression

    def differs(self, left: str, right: str, data_type: DataType) -> str:
        return f"{left} IS NOT {right} COLLATE BINARY"

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        match = f"{left} {'IS' if nulls else '='} {right}"
        return f"{match} AND {match} COLLATE BINARY" if data_type.kind is Kind.TEXT else match


def sortable_moment(value: Any) -> Any:
    """SQLite has no dates, and programs write them with or without a T, a time, a fraction and a zone."""
    found = _MOMENT.fullmatch(value) if isinstance(value, str) else None
    if found is None:
        return value
    day, clock, seconds, fraction, zone = found.groups("")
    moment = f"{day} {clock or '00:00'}{seconds or ':00'}"
    if zone.strip("Z+-0:"):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(moment + zone).astimezone(UTC).isoformat(" ")[:19]
    return f"{moment}.{fraction:0<9}"


def _is_decimal_text(data_type: DataType) -> bool:
    return data_type.kind is Kind.DECIMAL and affinity(data_type.native) == "TEXT"


def affinity(spelling: str) -> str:
    """By the rules of section 3.1 of SQLite's "Datatypes"."""
    rules = (("INT", "INTEGER"), ("CHAR|CLOB|TEXT", "TEXT"), ("BLOB|^$", "BLOB"), ("REAL|FLOA|DOUB", "REAL"))
    return next((name for pattern, name in rules if re.search(pattern, spelling.upper())), "NUMERIC")


def split_definition(create_table: str) -> tuple[list[list[str]], str]:
    """The tokens of each column and constraint of a CREATE TABLE, and what follows the brackets."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in _tokens(create_table):
        depth -= token[0] == ")"
        if token[0] == ")" and depth == 0:
            return parts, create_table[token.end() :]
        if token[0] == "," and depth == 1:
            parts.append([])
        elif depth:
            parts[-1].append(token[0])
        depth += token[0] == "("
    raise ValueError(create_table)


def _tokens(sql: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(sql) if not token[0].startswith(("--", "/*")))


def retyped(definition: list[str], spelling: str, *, nullable: bool) -> str:
    """A column's definition with another type, and all else as the user wrote it."""
    name, *rest = dropwhile(str.isspace, definition)
    start = next((at for at, token in enumerate(rest) if token.upper() in (*_CONSTRAINTS, "GENERATED", "AS")), None)
    constraints = "" if start is None else "".join(rest[start:]).strip()
    if nullable:
        constraints = re.sub(r"(?i)(?<!IS )\bNOT\s+NULL(\s+ON\s+CONFLICT\s+\w+)?", "", constraints, count=1)
    return f"{name} {spelling} {constraints}".strip()


DIALECT = Sqlite()
