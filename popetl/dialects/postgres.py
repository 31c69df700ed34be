from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from popetl.dialects.capacity import is_chosen_length
from popetl.dialects.spellings import Reader, clock, decimal, fixed, require_shallow, split_spelling, table, varying
from popetl.dialects.sql import SqlDialect
from popetl.model import types
from popetl.model.types import DataType, Kind, Quirk

_ONLY_HERE = (
    "interval, timetz, time with time zone, xml, inet, cidr, macaddr, macaddr8, bit, bit varying, varbit, "
    "point, line, lseg, box, path, polygon, circle, tsvector, tsquery, pg_lsn, jsonpath, hstore, ltree, "
    "vector, geometry, geography, int4range, int8range, numrange, daterange, tsrange, tstzrange"
)
_CATALOG_SPELLINGS = {
    "varchar": "character varying{}",
    "char": "character{}",
    "varbit": "bit varying{}",
    **{name: f"{name}{{}} without time zone" for name in ("time", "timestamp")},
    **{f"{name}tz": f"{name}{{}} with time zone" for name in ("time", "timestamp")},
}
# Their binary form is not the one that their kind suggests.
SENT_AS_TEXT = ("money", "oid", "name")
_LONGEST_VARCHAR = 10_485_760


class Postgres(SqlDialect):
    name = "postgres"
    long_binary = "bytea"
    insert_option = " OVERRIDING SYSTEM VALUE"
    declares_foreign_keys = True
    types: ClassVar[dict[str, Reader]] = table(
        ("boolean", types.BOOLEAN),
        ("smallint", types.integer(16)),
        ("integer", types.integer(32)),
        ("bigint", types.BIGINT),
        ("oid", types.integer(32, unsigned=True)),
        ("numeric", decimal),
        ("money", types.decimal(19, 2)),
        ("real", types.REAL),
        ("double precision", types.DOUBLE),
        ("character varying, varchar", varying),
        ("character, char", lambda length=1: fixed(length).with_quirks(Quirk.PADS)),
        ("text, bpchar, citext", types.TEXT),
        ("name", types.text(63, types.Unit.BYTES)),
        ("bytea", types.BINARY),
        ("date", types.DATE),
        ("time, time without time zone", clock(Kind.TIME)),
        ("timestamp, timestamp without time zone", clock(Kind.TIMESTAMP)),
        ("timestamptz, timestamp with time zone", clock(Kind.TIMESTAMP, zoned=True)),
        ("uuid", types.UUID),
        ("json", types.JSON),
        ("jsonb", types.JSON.with_quirks(Quirk.PARSED)),
        (_ONLY_HERE, lambda: types.OTHER),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = {
        **dict.fromkeys((Kind.DECIMAL, Kind.DATE, Kind.TIME, Kind.TIMESTAMP), Quirk.EXTREMES),
        **dict.fromkeys((Kind.TEXT, Kind.JSON, Kind.OTHER), Quirk.NO_NUL),
    }

    def unlisted(self, spelling: str) -> DataType:
        rounds = re.match(r"(numeric|time|timestamp|interval)\(|interval \w", spelling)
        return types.OTHER.with_quirks(Quirk.ROUNDS) if rounds else types.OTHER

    def declared(self, spelling: str) -> DataType:
        spelling = spelling.strip()
        if spelling.endswith("[]"):
            require_shallow(spelling)
            return self.read(_as_catalog(self.choose(self.declared(spelling.rstrip("[]"))).native) + "[]")
        if spelling.lower() == "bit":  # SQL Server's boolean; PostgreSQL's own is bit(1)
            return types.BOOLEAN
        name, _ = split_spelling(spelling) or ("", ())
        if name in _ONLY_HERE.split(", ") or re.fullmatch(r"[a-z_]\w*\.[a-z_]\w*", spelling):
            return self.read(_as_catalog(spelling))
        return super().declared(spelling)

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        if meaning.kind in (Kind.TIME, Kind.TIMESTAMP):
            return (meaning.precision or 0) <= 6
        sized = meaning.kind is Kind.DECIMAL or meaning.length is not None
        return (meaning.length or 0) <= _LONGEST_VARCHAR and (sized or "(" not in spelling)

    def spellings(self, data_type: DataType) -> Iterable[str]:
        digits = f"({data_type.precision})" if (data_type.precision or 0) < 6 else ""
        match data_type.kind:
            case Kind.INTEGER:
                return "smallint", "integer", "bigint", f"numeric({data_type.whole_digits},0)"
            case Kind.DECIMAL if data_type.precision:
                return f"numeric({data_type.precision},{data_type.scale})", "numeric"
            case Kind.TEXT if data_type.length and is_chosen_length(data_type):
                return (f"varchar({data_type.length})",) if data_type.length <= _LONGEST_VARCHAR else ()
            case Kind.TIME:
                return (f"time{digits}",)
            case Kind.TIMESTAMP:
                return f"timestamp{digits}", f"timestamptz{digits}"
            case Kind.JSON:
                return ("jsonb" if data_type.has(Quirk.PARSED) else "json",)
        return {
            Kind.BOOLEAN: ("boolean",),
            Kind.DECIMAL: ("numeric",),
            Kind.FLOAT: ("real", "double precision"),
            Kind.BINARY: ("bytea",),
            Kind.DATE: ("date",),
            Kind.DURATION: ("interval",),
            Kind.UUID: ("uuid",),
        }.get(data_type.kind, ())

    def is_portable(self, spelling: str) -> bool:
        """It means the same in every database that has it."""
        name, _ = split_spelling(spelling.rstrip("[]")) or ("", ())
        return name in self.types or name.startswith("interval") or name.endswith("multirange")

    def user_defined(self, spelling: str, labels: Iterable[str]) -> DataType:
        """An enum or a composite. Another database may not have it, so it belongs to no dialect."""
        return replace(self.read(spelling), kind=Kind.TEXT, choices=tuple(labels), dialect="postgres-defined")

    def name_problem(self, name: str) -> str | None:
        if len(name.encode()) > 63:
            return "is too long for PostgreSQL, which takes 63 bytes"
        return super().name_problem(name)

    def value(self, text: str, data_type: DataType) -> str:
        # Quoted, it takes the column's own type: a real is never equal to the number 0.1.
        return self.literal(text) if data_type.kind is Kind.FLOAT else super().value(text, data_type)

    def is_empty(self, text: str) -> str:
        return f"{text}::text = ''"

    def exact(self, expression: str, data_type: DataType) -> str:
        loosely_equal = data_type.kind in (Kind.JSON, Kind.OTHER) or data_type.native == "citext"
        if loosely_equal or data_type.dialect != self.name:
            return f'{expression}::text COLLATE "C"'
        return f'{expression} COLLATE "C"' if data_type.kind is Kind.TEXT else expression

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        exact = self.exact(left, data_type), self.exact(right, data_type)
        if nulls:  # IS NOT DISTINCT FROM would force a nested loop; arrays hash, and match NULLs
            return f"ARRAY[{exact[0]}] = ARRAY[{exact[1]}]"
        if data_type.kind in (Kind.JSON, Kind.OTHER):
            return " = ".join(exact)
        # IS TRUE keeps the planner from counting the second test as a second, independent key.
        return f"{left} = {right}" + (f" AND ({' = '.join(exact)}) IS TRUE" if exact[0] != left else "")


def _as_catalog(spelling: str) -> str:
    """Types that only PostgreSQL has are compared by their spelling."""
    name, size, rest = re.split(r"((?:\(.*\))|$)", spelling.lower(), maxsplit=1)
    pattern = _CATALOG_SPELLINGS.get(name.strip()) if not rest else None
    return (pattern or f"{name.strip()}{{}}{rest}").format(size.replace(" ", ""))


DIALECT = Postgres()
