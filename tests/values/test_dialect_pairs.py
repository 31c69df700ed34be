"""A converted type holds every value of the original, or is reported as lossy. No system is connected to."""

import random
import re
from decimal import Decimal

import pyarrow as pa
import pytest

from popetl import mapper
from popetl.connectors import built_in, dialect_of
from popetl.dialects.capacity import fidelity
from popetl.dialects.spellings import COMMON
from popetl.model.errors import Misfit
from popetl.model.types import Kind, Quirk, Unit
from popetl.values.convert import convert
from popetl.values.text import to_text

SYSTEMS = [system.name for system in built_in()]
# No limit is tried with this many.
LONG = 70_000


def own_types(dialect, chance):
    """Each type that the system has, with random sizes, and its choices for the names that mappings use."""
    for name in dict.fromkeys([*dialect.types, *COMMON]):
        digits, length = chance.randrange(1, 39), chance.choice([1, 255, 256, 1001, 2001, 4000, 8000, 20_000])
        for sizes in ("", f"({chance.randrange(10)})", f"({length})", f"({digits},{chance.randrange(digits + 1)})"):
            try:
                yield dialect.choose(dialect.declared(name + sizes))
            except ValueError:
                continue


def texts(type_):
    """Full of the characters that take the most room in each other unit."""
    if type_.choices:
        return list(type_.choices)
    characters = ["a", "é", *["価", "😀"] * type_.unicode]
    sizes = {Unit.CHARACTERS: len, Unit.BYTES: lambda c: len(c.encode()), Unit.UTF16: lambda c: 1 + (c > "\uffff")}
    size = sizes[type_.unit] if type_.unicode else len
    full = [character * (min(type_.length or LONG, LONG) // size(character)) for character in characters]
    return [*filter(None, full), *[""] * (not type_.has(Quirk.NO_EMPTY))]


def ends(type_):
    """Ordinary values at the type's limits, as text."""
    fraction = ("." + "9" * type_.precision) if type_.precision else ""
    first, last = f"{type_.years[0]:04}-01-01", f"{type_.years[1]:04}-12-31"
    match type_.kind:
        case Kind.INTEGER:
            return [str(type_.low), str(type_.high)]
        case Kind.DECIMAL:
            whole, scale = (90, 45) if type_.precision is None else (type_.whole_digits, type_.scale or 0)
            if type_.has(Quirk.FLOAT_BACKED):
                whole, scale = min(whole, max(15 - scale, 0)), min(scale, 15)
            return [sign + ("9" * whole or "0") + ("." + "9" * scale) * bool(scale) for sign in ("", "-")]
        case Kind.FLOAT if type_.scale is None:
            return ["1.1", "-3.4028235e+38"] if type_.precision == 32 else ["-1.7976931348623157e+308", "0.1"]
        case Kind.TEXT:
            return texts(type_)
        case Kind.BINARY:
            return ["\\x" + "ff" * min(type_.length or LONG, LONG)]
        case Kind.DATE:
            return [first, last]
        case Kind.TIMESTAMP:
            return [moment + "+00:00" * type_.zoned for moment in (f"{first} 00:00:00", f"{last} 23:59:59{fraction}")]
        case Kind.TIME | Kind.DURATION:
            return ["00:00:00", "23:59:59" + fraction]
    return {
        Kind.BOOLEAN: ["true", "false"],
        Kind.UUID: ["00112233-4455-6677-8899-aabbccddeeff"],
        Kind.JSON: ['{"価": [1, null]}', f'"{"x" * LONG}"'],
        Kind.OTHER: ["価" * LONG],
    }.get(type_.kind, [])


def meanings(array, type_):
    spelled = to_text(array).to_pylist()
    if type_.kind in (Kind.INTEGER, Kind.DECIMAL):
        return list(map(Decimal, spelled))
    return [re.sub(r"(?:\.0+|(\.\d*[1-9])0+)(\+00:00)?$", r"\1\2", value) for value in spelled]


@pytest.mark.parametrize("origin", SYSTEMS)
def test_a_converted_type_holds_every_value_or_is_lossy(origin, pytestconfig):
    chance, targets = random.Random(origin), len(SYSTEMS) if pytestconfig.getoption("thorough") else 4
    sources = {(type_, type_.quirks): type_ for type_ in own_types(dialect_of(origin), chance)}
    wrong, tried = [], 0
    for source in (type_ for type_ in sources.values() if ends(type_)):
        values = convert(pa.array(ends(source)), source, source, True)
        for target in (dialect_of(name).choose(source) for name in chance.sample(SYSTEMS, targets)):
            if fidelity(source, target) == "lossy":
                continue
            tried += 1
            try:
                # Such a column holds a zoned value as its time in UTC.
                origin_type = source.with_quirks(target.quirks & Quirk.UTC_CLOCK)
                back = convert(
                    convert(values, source, target), source if source.kind is Kind.OTHER else target, origin_type
                )
            except Misfit as misfit:
                wrong.append((str(source), target.dialect, str(target), misfit.reason))
            else:
                wrong += [(str(source), target.dialect, str(target))] * (
                    meanings(back, source) != meanings(values, source)
                )
    assert wrong == []
    assert tried > len(sources) * targets * 0.6


@pytest.mark.parametrize(
    ("origin", "spelling", "target", "expected"),
    [
        ("oracle", "VARCHAR2(20 CHAR)", "sql", "nvarchar(40)"),
        ("oracle", "NUMBER(12,2)", "vertica", "numeric(12,2)"),
        ("oracle", "DATE", "sql", "datetime2(0)"),
        ("sql", "nvarchar(20)", "vertica", "varchar(60)"),
        ("sql", "tinyint", "mysql", "tinyint unsigned"),
        ("sql", "datetime2(7)", "oracle", "timestamp(7)"),
        ("sql", "datetimeoffset(3)", "postgres", "timestamptz(3)"),
        ("mysql", "bigint unsigned", "sql", "decimal(20,0)"),
        ("postgres", "varchar(10)", "redshift", "varchar(40)"),
        ("oracle", "INTEGER", "sql", "decimal(38,0)"),
        ("sql", "timestamp", "postgres", "bytea"),
        ("access", "DATE", "postgres", "timestamp(3)"),
        ("access", "VARCHAR(255)", "sql", "nvarchar(255)"),
        ("access", "LONGCHAR", "sql", "nvarchar(max)"),
        ("access", "currency", "sql", "decimal(19,4)"),
    ],
)
def test_classic_conversion_needs_no_connection(origin, spelling, target, expected):
    ((_, converted),) = mapper.sourceToTargetDataTypes(origin, target, [("c", spelling)])
    assert converted.lower() == expected
