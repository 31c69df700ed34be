from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from popetl.dialects.spellings import Reader, decimal, require_shallow, table
from popetl.dialects.sql import SqlDialect
from popetl.model import types
from popetl.model.types import MOMENTS, DataType, Kind, Quirk

# DuckDB would read 0044-03-15 BC as a day of our era, without a word. These rewrite it as 0044-03-15 (BC).
BEFORE_CHRIST = r"^(\S+)(.*) BC$", r"\1 (BC)\2"

_INTEGERS = {
    f"{'u' * unsigned}{name}": types.integer(bits, unsigned=unsigned)
    for name, bits in (("tinyint", 8), ("smallint", 16), ("integer", 32), ("bigint", 64), ("hugeint", 128))
    for unsigned in (False, True)
}
_ZONED = "TIMESTAMP WITH TIME ZONE"
_MOST_DIGITS = 38


class Duckdb(SqlDialect):
    name = "duckdb"
    long_text = "VARCHAR"
    long_binary = "BLOB"
    columns_ignore_case = True
    declares_foreign_keys = True
    key_actions = ""
    refers_to_indexes = False
    types: ClassVar[dict[str, Reader]] = table(
        ("boolean", types.BOOLEAN),
        *_INTEGERS.items(),
        ("decimal", decimal),
        ("float", types.REAL),
        ("double", types.DOUBLE),
        ("varchar", types.TEXT),
        ("blob", types.BINARY),
        ("date", types.DATE),
        ("time", types.time()),
        ("time_ns", types.time(9)),
        ("timestamp_s", types.timestamp(0)),
        ("timestamp_ms", types.timestamp(3)),
        ("timestamp", types.timestamp()),
        ("timestamp_ns", replace(types.timestamp(9), low=1677, high=2262)),
        (_ZONED.lower(), types.timestamp(zoned=True)),
        ("uuid", types.UUID),
        # DuckDB's JSON takes NaN, and commas at the end.
        ("json", types.JSON.with_quirks(Quirk.UNCHECKED)),
        ("interval, time with time zone, bignum", types.OTHER),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = dict.fromkeys((*MOMENTS, Kind.TIME), Quirk.EXTREMES)

    def read(self, spelling: str) -> DataType:
        found = super().read(spelling)
        # Text does not say which member of a union it was, so a copy of such a column is VARCHAR.
        return replace(found, dialect="duckdb-union") if re.search(r"\bUNION\(|\bVARIANT\b", spelling) else found

    def unlisted(self, spelling: str) -> DataType:
        if not re.fullmatch(r"(?s)ENUM\(.*\)", spelling):
            return types.OTHER
        labels = re.findall(r"'((?:[^']|'')*)'", spelling)
        return replace(types.TEXT, choices=tuple(label.replace("''", "'") for label in labels))

    def declared(self, spelling: str) -> DataType:
        spelling = spelling.strip()
        if spelling.endswith("[]"):
            require_shallow(spelling)
            return self.read(self.choose(self.declared(spelling[:-2])).native + "[]")
        name = spelling.partition("(")[0].strip().lower()
        if "(" in spelling and name in ("varchar", "float", "time", "timestamp"):
            return SqlDialect().declared(spelling)  # the number in brackets is another system's
        found = super().declared(spelling)
        return self.read(found.native.upper().replace(", ", ",")) if found.dialect else found

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        # A bare DECIMAL would be DECIMAL(18,3).
        return (meaning.precision or 99) <= _MOST_DIGITS if meaning.kind is Kind.DECIMAL else "(" not in spelling

    def spellings(self, data_type: DataType) -> Iterable[str]:
        if data_type.kind is Kind.DECIMAL and (data_type.precision or 99) <= _MOST_DIGITS:
            return (f"DECIMAL({data_type.precision},{data_type.scale})",)
        return {
            Kind.BOOLEAN: ("BOOLEAN",),
            Kind.INTEGER: tuple(map(str.upper, _INTEGERS)),
            Kind.FLOAT: ("FLOAT", "DOUBLE"),
            Kind.DATE: ("DATE",),
            Kind.TIME: ("TIME", "TIME_NS"),
            Kind.TIMESTAMP: ("TIMESTAMP", _ZONED, "TIMESTAMP_NS"),
            Kind.UUID: ("UUID",),
            Kind.JSON: ("JSON",),
        }.get(data_type.kind, ())

    def literal(self, text: str) -> str:
        quoted = super().literal(text)
        return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted

    def value(self, text: str, data_type: DataType) -> str:
        # Quoted, it takes the column's own type. A bare number of many digits would be a double.
        if data_type.kind is Kind.FLOAT or data_type.native == "UHUGEINT":
            return self.literal(text)
        return super().value(re.sub(*BEFORE_CHRIST, text) if data_type.kind in MOMENTS else text, data_type)

    def ordered(self, expression: str, data_type: DataType) -> str:
        # An enum sorts by its labels' places, but compares with a literal as text.
        return f"CAST({expression} AS VARCHAR)" if data_type.choices else expression

    def exact(self, expression: str, data_type: DataType) -> str:
        # Bytes have no collation. And as intervals, a month equals 30 days.
        is_loose = data_type.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER)
        return f"encode(CAST({expression} AS VARCHAR))" if is_loose else expression

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        return f" {'IS NOT DISTINCT FROM' if nulls else '='} ".join(
            self.exact(side, data_type) for side in (left, right)
        )


DIALECT = Duckdb()
