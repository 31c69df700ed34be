"""How types are written, and what each name means where a dialect does not say otherwise."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from popetl.model import types
from popetl.model.limits import MOST_DEPTH, TOO_DEEP
from popetl.model.types import DataType, Kind

# Takes the numbers in a type's brackets.
Reader = Callable[..., DataType]

_WORDS = r"[a-z_][a-z0-9_]*+(?: [a-z_][a-z0-9_]*+)*+"
_SPELLING = re.compile(
    rf"({_WORDS}) ?(?:\( ?(max|\*|\d{{1,10}})(?: (?:char|byte))? ?(?:, ?(\d{{1,10}}) ?)?\) ?({_WORDS})?)?"
)


def split_spelling(spelling: str) -> tuple[str, tuple[int, ...]] | None:
    """'Timestamp(3) with time zone' gives ('timestamp with time zone', (3,))."""
    match = _SPELLING.fullmatch(" ".join(re.sub(r"^\[(\w+)\]", r"\1", spelling).lower().split()))
    if match is None or (match[2] == "max" and match[3]):
        return None
    head, first, second, tail = match.groups()
    sizes = (None if first == "max" else "38" if first == "*" else first, second)
    return " ".join(filter(None, (head, tail))), tuple(int(size) for size in sizes if size)


def require_shallow(array_spelling: str) -> None:
    if array_spelling.count("[]") > MOST_DEPTH:
        raise ValueError(f"the type {array_spelling!r:.80} {TOO_DEEP}")


def table(*rows: tuple[str, DataType | Reader]) -> dict[str, Reader]:
    """From rows of comma-separated names and their meaning."""
    return {
        name: meaning if callable(meaning) else _constant(meaning)
        for names, meaning in rows
        for name in names.split(", ")
    }


def _constant(data_type: DataType) -> Reader:
    # MySQL's int(11) has a display width, which limits nothing.
    return lambda width=None: data_type


def decimal(precision: int | None = None, scale: int = 0) -> DataType:
    if precision is not None and not max(scale, 1) <= precision <= 1000:
        raise ValueError("its precision must be from 1 to 1000, and no less than its scale")
    return types.decimal(precision, scale)


def floating(bits: int = 53, scale: int | None = None) -> DataType:
    return types.REAL if bits <= 24 and scale is None else types.DOUBLE


def varying(length: int | None = None) -> DataType:
    if length == 0:
        raise ValueError("its length must be at least 1")
    return types.text(length)


def fixed(length: int = 1) -> DataType:
    return replace(varying(length), fixed=True)


def clock(kind: Kind, default: int = 6, *, zoned: bool = False) -> Reader:
    def read(precision: int = default) -> DataType:
        if precision > 9:
            raise ValueError("a second has at most 9 digits")
        return DataType(kind, precision, zoned=zoned)

    return read


INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}

# Where dialects disagree on a name, it takes the roomiest meaning.
COMMON = table(
    ("boolean, bool, bit, yesno", types.BOOLEAN),
    *((name, types.integer(bits)) for name, bits in INTEGER_BITS.items()),
    *((f"{name} unsigned", types.integer(bits, unsigned=True)) for name, bits in INTEGER_BITS.items()),
    ("tinyint, int2, smallserial, year, byte", types.integer(16)),
    ("int4, serial, counter, i", types.integer(32)),
    ("int8, bigserial, bint", types.BIGINT),
    ("ubigint", types.integer(64, unsigned=True)),
    ("hugeint", types.decimal(39)),
    ("decimal, dec, numeric, number", decimal),
    ("money, currency", types.decimal(19, 4)),
    ("smallmoney", types.decimal(10, 4)),
    ("float", floating),
    ("real, float4, binary_float, single", types.REAL),
    ("double, double precision, float8, binary_double", types.DOUBLE),
    ("varchar, nvarchar, varchar2, nvarchar2, character varying, string, long varchar, v, nv", varying),
    ("sysname", types.text(128)),
    ("rowversion", types.binary(8)),
    ("char, nchar, character, bpchar", fixed),
    ("text, ntext, tinytext, mediumtext, longtext, clob, nclob, cblob, long, memo, xml, citext", types.TEXT),
    ("binary, varbinary, raw, long varbinary, varbyte", lambda length=None: types.binary(varying(length).length)),
    ("bytea, blob, tinyblob, mediumblob, longblob, image, long raw", types.BINARY),
    ("date", types.DATE),
    ("time, time without time zone", clock(Kind.TIME)),
    ("timestamp, timestamp without time zone, datetime, datetime2, dt", clock(Kind.TIMESTAMP)),
    ("smalldatetime", types.timestamp(0)),
    (
        "timestamptz, timestamp with time zone, timestamp with local time zone, datetimeoffset",
        clock(Kind.TIMESTAMP, zoned=True),
    ),
    ("uuid, uniqueidentifier, guid", types.UUID),
    ("json, jsonb", types.JSON),
)
