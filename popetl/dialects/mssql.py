from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from popetl.dialects.capacity import length_in, spelled_length
from popetl.dialects.odbc import PlainSql
from popetl.dialects.spellings import COMMON, Reader, clock, decimal, floating, split_spelling, table, varying
from popetl.dialects.sql import TableName, Update
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column, Index, Schema
from popetl.model.types import DataType, Kind, Quirk, Unit

_ROW_BYTES, _KEY_BYTES, _NAME_UNITS = 8000, 900, 128
# Old types that cannot be compared, and what has replaced them.
LEGACY = {"text": "varchar(max)", "ntext": "nvarchar(max)", "image": "varbinary(max)"}
_SHAPES = ("geography", "geometry")
_PART = r'(?:\[[^\]]+\]|"[^"]+"|[^.\["]*)'


def _string(unit: Unit, *, fixed: bool = False) -> Reader:
    def read(length: int | None = 1 if fixed else None) -> DataType:
        meaning = replace(varying(length), unit=unit, unicode=unit is Unit.UTF16, fixed=fixed)
        return meaning.with_quirks(Quirk.PADS) if fixed else meaning

    return read


def _rounding(digits: int, first_year: int, last_year: int = 0) -> DataType:
    return DataType(Kind.TIMESTAMP, digits, low=first_year, high=last_year, quirks=Quirk.ROUNDS)


class Mssql(PlainSql):
    name = "sql"
    long_text = "nvarchar(max)"
    long_binary = "varbinary(max)"
    columns_ignore_case = True
    declares_foreign_keys = True
    key_actions = "ON .*"
    no_order = "(SELECT NULL)"
    synonyms: ClassVar[dict[str, str]] = {"timestamp": "rowversion"}
    types: ClassVar[dict[str, Reader]] = table(
        ("bit", types.BOOLEAN),
        ("tinyint", types.integer(8, unsigned=True)),
        ("smallint", types.integer(16)),
        ("int", types.integer(32)),
        ("bigint", types.BIGINT),
        ("decimal, numeric", lambda precision=18, scale=0: decimal(precision, scale)),
        ("money", types.decimal(19, 4)),
        ("smallmoney", types.decimal(10, 4)),
        ("real", types.REAL),
        ("float", floating),
        ("varchar, text", _string(Unit.BYTES)),
        ("char", _string(Unit.BYTES, fixed=True)),
        ("nvarchar, ntext", _string(Unit.UTF16)),
        ("nchar", _string(Unit.UTF16, fixed=True)),
        ("binary", lambda length=1: types.binary(length, fixed=True)),
        ("varbinary", lambda length=None: types.binary(length)),
        (", ".join(("image", *_SHAPES)), types.BINARY),
        ("rowversion", types.binary(8, fixed=True)),
        ("date", types.DATE),
        ("time", clock(Kind.TIME, 7)),
        ("datetime2", clock(Kind.TIMESTAMP, 7)),
        ("datetimeoffset", clock(Kind.TIMESTAMP, 7, zoned=True)),
        ("datetime", _rounding(3, 1753)),
        ("smalldatetime", _rounding(0, 1900, 2079)),
        ("uniqueidentifier", types.UUID),
        ("json", types.JSON.with_quirks(Quirk.PARSED)),
        ("xml, hierarchyid, sql_variant", lambda: types.OTHER),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = {Kind.FLOAT: Quirk.NO_NAN | Quirk.NO_INFINITY}

    def read(self, spelling: str) -> DataType:
        return super().read(spelling.lower())

    def declared(self, spelling: str) -> DataType:
        written = re.sub(r"[\[\]]", "", spelling).lower()
        name, sizes = split_spelling(written) or ("", ())
        if re.fullmatch(r"(?:n?varchar|varbinary)\(max\)", "".join(written.split())):
            return self.read("".join(written.split()))
        # These are more likely another system's: here JSON is new, and the rest is old or has no such size.
        if (name in ("json", *LEGACY) and not sizes) or (name == "datetime" and sizes):
            return COMMON[name](*(min(size, 9) for size in sizes[:1]))
        meaning = super().declared(written if name else spelling)
        return meaning if meaning.dialect or meaning.unicode else replace(meaning, unicode=True, unit=Unit.CHARACTERS)

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        is_sized = "(" in spelling
        match meaning.kind:
            case Kind.TEXT | Kind.BINARY if re.match("n?(var)?char|(var)?binary", spelling):
                return 0 < _bytes(meaning) <= _ROW_BYTES
            case Kind.DECIMAL if "money" not in spelling:
                return (meaning.precision or 0) <= 38
            case Kind.TIME | Kind.TIMESTAMP if not meaning.has(Quirk.ROUNDS):
                return (meaning.precision or 0) <= 7
        return not is_sized or bool(re.fullmatch(r"float ?\( ?([1-9]|[1-4]\d|5[0-3]) ?\)", spelling.strip()))

    def choose(self, data_type: DataType) -> DataType:
        if data_type.native == "rowversion":  # whose values only the server may give
            return self.read("binary(8)")
        if data_type.codec == "utf-8":  # a new column takes its database's code page
            data_type = replace(data_type, dialect="")
        return replace(super().choose(data_type), codec="")

    def spellings(self, data_type: DataType) -> Iterable[str]:
        length, digits = data_type.length, min(data_type.precision or 0, 7)
        as_text = [f"varchar({needed})" for needed in [spelled_length(data_type)] if needed and needed <= _ROW_BYTES]
        match data_type.kind:
            case Kind.INTEGER | Kind.DECIMAL:
                whole, scale = data_type.whole_digits, data_type.scale or 0
                sized = ["tinyint", "smallint", "int", "bigint"] * (data_type.kind is Kind.INTEGER)
                exact = [f"decimal({whole + scale},{scale})"] if whole is not None and whole + scale <= 38 else []
                return *sized, *exact, *as_text
            case Kind.TEXT:
                units = length_in(Unit.UTF16, data_type)
                return (f"nvarchar({units})",) if units and units * 2 <= _ROW_BYTES else ()
            case Kind.BINARY:
                return (f"varbinary({length})",) if length and length <= _ROW_BYTES else ()
        own = {
            Kind.BOOLEAN: ("bit",),
            Kind.FLOAT: ("real", "float"),
            Kind.DATE: ("date",),
            Kind.TIME: (f"time({digits})",),
            Kind.TIMESTAMP: (f"datetime2({digits})", f"datetimeoffset({digits})"),
            Kind.UUID: ("uniqueidentifier",),
        }
        return *own.get(data_type.kind, ()), *as_text

    def design(self, wanted: Schema) -> Schema:
        """No index takes a (max) column. One in a key gets a length, and a plain index on one is left out."""
        schema = super().design(wanted)
        chosen = {column.name: column.type for column in schema.columns}
        for key in (schema.primary_key, *(i.columns for i in schema.indexes if i.unique), *schema.referring):
            endless = [name for name in key if is_endless(chosen[name])]
            others = sum(_bytes(chosen[name]) or 17 for name in key if name not in endless)
            for name in endless:
                share = max((_KEY_BYTES - others) // len(endless), 200)
                is_binary = chosen[name].kind is Kind.BINARY
                chosen[name] = self.read(f"varbinary({share})" if is_binary else f"nvarchar({share // 2})")
        indexes = (i for i in schema.indexes if not any(is_endless(chosen[name]) for name in i.columns))
        columns = (replace(column, type=chosen[column.name]) for column in schema.columns)
        return replace(schema, columns=tuple(columns), indexes=tuple(indexes))

    def parse_table(self, written: str) -> TableName:
        if re.fullmatch(rf"{_PART}(?:\.{_PART}){{2,3}}", written):
            raise StepError(
                f"{written!r} names a database; give the connection that database and write schema.table, "
                'or read it in a "query"'
            )
        return super().parse_table(written)

    def name_problem(self, name: str) -> str | None:
        if len(name.encode("utf-16-le")) > 2 * _NAME_UNITS:
            return f"is too long for SQL Server, which takes {_NAME_UNITS} characters"
        if name.endswith(" "):
            return "ends with a space, which SQL Server ignores"
        return super().name_problem(name)

    def check_name(self, what: str, name: str) -> None:
        if what == "table" and name.startswith("#"):
            raise StepError(f"the table {name!r} would be temporary, and vanish with the run; choose another name")
        super().check_name(what, name)

    def quote(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"

    def literal(self, text: str) -> str:
        # A backslash and a line break continue the line, and both vanish.
        return "N" + super().literal(re.sub(r"\\(\r?\n)", r"\\\\\1\1", text))

    def value(self, text: str, data_type: DataType) -> str:
        """The old types read a date by the session's language; the new ones do not."""
        finest = {
            Kind.FLOAT: "float",
            Kind.DATE: "datetime2(7)",
            Kind.TIME: "time(7)",
            Kind.TIMESTAMP: "datetimeoffset(7)" if data_type.zoned else "datetime2(7)",
        }.get(data_type.kind)
        if finest is None:
            # Unicode would make the server convert the column, and pass over its index.
            is_narrow = data_type.kind is Kind.TEXT and not data_type.unicode and text.isascii()
            return super().value(text, data_type).removeprefix("N" * is_narrow)
        if data_type.kind is not Kind.FLOAT:
            text = re.sub(r"^(\S+[ T]\d\d:\d\d)(?![:\d])", r"\1:00", re.sub(r"(\.\d{7})\d+", r"\1", text))
        return f"CAST({self.literal(text)} AS {finest})"

    def moment(self, utc: str, data_type: DataType) -> str:
        return self.value(f"{utc}+00:00" if data_type.zoned else utc, data_type)

    def compare(self, column: str, operator: str, bound: str, data_type: DataType) -> str:
        # It is read as .997, and would be compared as .9966667.
        column = f"CAST({column} AS datetime2(3))" if data_type.native == "datetime" else column
        return super().compare(column, operator, bound, data_type)

    def temporary(self, table: TableName) -> TableName:
        return TableName("", f"#{table.name}")

    def first(self, query: str) -> str:
        return query.replace("SELECT ", "SELECT TOP (1) ", 1)

    def is_empty(self, text: str) -> str:
        return f"DATALENGTH({text}) = 0"

    def column_definition(self, column: Column, schema: Schema) -> str:
        return f"{self.quote(column.name)} {column.type.native} {'NULL' if column.nullable else 'NOT NULL'}"

    def create_index(self, table: TableName, index: Index, schema: Schema, name: str = "") -> str:
        name = name or f"{'ux' if index.unique else 'ix'}_{'_'.join(index.columns)}"
        if self.name_problem(name):
            name = f"{name[:40]}_{'_'.join(str(schema.names.index(column)) for column in index.columns)}"[:80]
        # Elsewhere a unique index takes any number of NULLs, and here one.
        known = [f"{self.quote(c)} IS NOT NULL" for c in index.columns if index.unique and schema[c].nullable]
        return super().create_index(table, index, schema, name) + " WHERE " * bool(known) + " AND ".join(known)

    def exact(self, expression: str, data_type: DataType) -> str:
        """Every collation ignores blanks at the end, and bytes are compared without their last zeros."""
        if data_type.kind not in (Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.OTHER):
            return expression
        if data_type.kind is not Kind.BINARY and (data_type.kind is not Kind.TEXT or data_type.native in LEGACY):
            expression = f"CAST({expression} AS nvarchar(max))"
        size = _bytes(data_type)
        return f"CAST({expression} AS varbinary({size if 0 < size < _ROW_BYTES else 'max'})) + 0x01"

    def sorts(self, data_type: DataType) -> bool:
        return data_type.kind not in (Kind.JSON, Kind.OTHER) and data_type.native not in (*LEGACY, *_SHAPES)

    def ordered(self, expression: str, data_type: DataType) -> str:
        return f"CAST({expression} AS {LEGACY[data_type.native]})" if data_type.native in LEGACY else expression

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        # The plain test is there for indexes.
        forms = [(left, right)] * self.sorts(data_type) + [(self.exact(left, data_type), self.exact(right, data_type))]
        match = "({0} = {1} OR ({0} IS NULL AND {1} IS NULL))" if nulls else "{0} = {1}"
        return " AND ".join(match.format(*form) for form in dict.fromkeys(forms))

    def update_from(self, change: Update) -> str:
        return self.merge_update(change) + ";"


def _bytes(data_type: DataType) -> int:
    return (data_type.length or 0) * (2 if data_type.unit is Unit.UTF16 else 1)


def is_endless(data_type: DataType) -> bool:
    is_string = data_type.kind in (Kind.TEXT, Kind.BINARY, Kind.JSON) or data_type.native == "xml"
    return is_string and data_type.length is None


DIALECT = Mssql()
