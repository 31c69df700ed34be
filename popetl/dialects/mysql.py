from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import ClassVar

from popetl.dialects.spellings import INTEGER_BITS, Reader, clock, decimal, fixed, table, varying
from popetl.dialects.sql import SqlDialect, TableName, Update, where
from popetl.model import types
from popetl.model.schema import Column, ForeignKey, Index, Schema
from popetl.model.types import DataType, Kind, Quirk, Unit

_SIZES = {"tiny": 255, "": 65_535, "medium": 16_777_215, "long": None}
_SHAPES = "geometry, point, linestring, polygon, multipoint, multilinestring, multipolygon, geometrycollection"
_LONGEST_VARCHAR = 16_383
_KEY_BYTES = 3072
# The server's limit on a row, and InnoDB's on the part kept in its page, less some room.
_ROW_BYTES, _PAGE_BYTES = 64_000, 7_600
_STRINGS = (Kind.TEXT, Kind.BINARY, Kind.JSON)


def _floating(plain: DataType) -> Reader:
    def read(precision: int | None = None, scale: int | None = None) -> DataType:
        # FLOAT(7,2) rounds to two places.
        if scale is not None:
            return replace(plain, scale=scale)
        return types.DOUBLE if (precision or 0) > 24 else plain

    return read


def _bits(count: int = 1) -> DataType:
    if not 1 <= count <= 64:
        raise ValueError("it holds from 1 to 64 bits")
    return types.integer(count, unsigned=True)


@dataclass(frozen=True)
class Mysql(SqlDialect):
    mariadb: bool = False

    name = "mysql"
    long_text = "longtext"
    long_binary = "longblob"
    quote_mark = "`"
    columns_ignore_case = True
    declares_foreign_keys = True
    collates_keys = True
    key_actions = "ON (DELETE|UPDATE) (CASCADE|SET NULL)"
    types: ClassVar[dict[str, Reader]] = table(
        *((name, types.integer(bits)) for name, bits in INTEGER_BITS.items()),
        *((f"{name} unsigned", types.integer(bits, unsigned=True)) for name, bits in INTEGER_BITS.items()),
        ("bit", _bits),
        ("year", DataType(Kind.INTEGER, low=1901, high=2155)),
        ("decimal, decimal unsigned", decimal),
        ("float, float unsigned", _floating(types.REAL)),
        ("double, double unsigned, real", _floating(types.DOUBLE)),
        ("varchar", varying),
        ("char", fixed),
        *((f"{size}text", types.text(length, Unit.BYTES) if length else types.TEXT) for size, length in _SIZES.items()),
        ("binary", lambda length=1: types.binary(length or 1, fixed=True)),
        ("varbinary", lambda length=None: types.binary(length or None)),
        *((f"{size}blob", types.binary(length)) for size, length in _SIZES.items()),
        (f"{_SHAPES}, geomcollection, vector", types.BINARY),
        ("date", types.DATE),
        ("time", clock(Kind.DURATION, 0)),
        ("datetime", lambda digits=0: clock(Kind.TIMESTAMP)(digits).with_quirks(Quirk.UTC_CLOCK)),
        ("timestamp", clock(Kind.TIMESTAMP, 0, zoned=True)),
        ("uuid", types.UUID),
        ("json", types.JSON),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = {Kind.FLOAT: Quirk.NO_NAN | Quirk.NO_INFINITY}

    def read(self, spelling: str) -> DataType:
        # A display width limits nothing, but drivers take tinyint(1) for a boolean.
        meaning = super().read(re.sub(r"(?<=int)\((?!1\))\d+\)| zerofill| ?/\*.*\*/", "", spelling))
        if meaning.kind is Kind.JSON and not self.mariadb:
            return meaning.with_quirks(Quirk.PARSED | Quirk.FLOAT_BACKED)
        return meaning

    def unlisted(self, spelling: str) -> DataType:
        if not spelling.lower().startswith(("enum(", "set(")):
            return types.OTHER
        labels = [label.replace("''", "'").replace("\\\\", "\\") for label in re.findall(r"'((?:[^']|'')*)'", spelling)]
        if spelling.lower().startswith("set"):
            return types.text(len(",".join(labels)) or 1)
        return replace(types.text(max(map(len, labels)) or 1), choices=tuple(labels))

    def declared(self, spelling: str) -> DataType:
        spelling = spelling.strip()
        if re.fullmatch(r"(?i)(enum|set)\(\s*'[^'\\]*'(\s*,\s*'[^'\\]*')*\s*\)", spelling):
            return self.read(spelling)
        return types.BOOLEAN if spelling.lower() == "bit" else super().declared(spelling)

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        name = spelling.lower().strip()
        if meaning.kind is Kind.UUID or re.search(r"(text|blob|date|json|float|double) ?\(", name):
            return False
        if name.startswith(("var", "char", "binary")):
            return 0 < (meaning.length or 0) <= (255 if meaning.fixed else _LONGEST_VARCHAR)
        if meaning.kind in (Kind.TIMESTAMP, Kind.DURATION):
            return (meaning.precision or 0) <= 6
        return meaning.kind is not Kind.DECIMAL or bool(self.spellings(meaning))

    def choose(self, data_type: DataType) -> DataType:
        # MySQL and MariaDB disagree on these, so their own spellings do not carry over.
        if data_type.kind in (Kind.UUID, Kind.JSON) or not data_type.unicode:
            native = data_type.kind is Kind.TEXT and data_type.dialect == self.name
            return self.read(data_type.native) if native else super().choose(replace(data_type, dialect=""))
        return super().choose(data_type)

    def spellings(self, data_type: DataType) -> Iterable[str]:
        length, precision = data_type.length, data_type.precision
        digits = f"({min(precision, 6)})" if precision else ""
        short = length is not None and length <= _LONGEST_VARCHAR
        match data_type.kind:
            case Kind.INTEGER:
                sign = "" if data_type.low else " unsigned"
                sized = [name + sign for name in ("tinyint", "smallint", "int", "bigint")]
                return *sized, f"decimal({data_type.whole_digits},0)"
            case Kind.DECIMAL if precision and precision <= 65 and (data_type.scale or 0) <= 30:
                return (f"decimal({precision},{data_type.scale})",)
            case Kind.TEXT:
                return (f"varchar({length})",) if short else ("text", "mediumtext")
            case Kind.BINARY:
                return (f"varbinary({length})",) if short else ("blob", "mediumblob", "longblob")
            case Kind.TIME | Kind.DURATION:
                return (f"time{digits}",)
            case Kind.TIMESTAMP:  # TIMESTAMP would end in 2038
                return (f"datetime{digits}",)
        return {
            Kind.BOOLEAN: ("tinyint(1)",),
            Kind.FLOAT: ("float", "double"),
            Kind.DATE: ("date",),
            Kind.UUID: ("char(36)",),
            Kind.JSON: ("json",),
        }.get(data_type.kind, ())

    def design(self, wanted: Schema) -> Schema:
        schema = super().design(wanted)
        chosen = {column.name: column.type for column in schema.columns}
        keys = schema.primary_key, *schema.referring
        for key in keys:
            self._bound_key(chosen, key)
        self._fit_row(chosen, [name for key in keys for name in key])
        return replace(schema, columns=tuple(replace(column, type=chosen[column.name]) for column in schema.columns))

    def _bound_key(self, chosen: dict[str, DataType], key: Sequence[str]) -> None:
        """A key has a limit in bytes, and cannot be TEXT."""
        for name, length in _key_prefixes({name: chosen[name] for name in key}).items():
            chosen[name] = self.read(f"{'varbinary' if chosen[name].kind is Kind.BINARY else 'varchar'}({length})")

    def _fit_row(self, chosen: dict[str, DataType], key: Sequence[str]) -> None:
        """Moves the longest strings out of the row until it fits."""
        for limit, longest in ((_ROW_BYTES, _ROW_BYTES), (_PAGE_BYTES, 255)):
            sizes = {name: _row_bytes(type_, longest) for name, type_ in chosen.items()}
            excess = sum(sizes.values()) - limit
            for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
                if excess > 0 and sizes[name] > 24 and name not in key and chosen[name].kind in _STRINGS:
                    chosen[name] = self.read("blob" if chosen[name].kind is Kind.BINARY else "text")
                    excess -= sizes[name] - _row_bytes(chosen[name], longest)

    def name_problem(self, name: str) -> str | None:
        if len(name) > 64:
            return "is too long for MySQL, which takes 64 characters"
        if name.endswith(" ") or max(name, default="") > "\uffff":
            return "ends with a space or holds an emoji, which MySQL does not allow"
        return super().name_problem(name)

    def literal(self, text: str) -> str:
        # In hexadecimal it means the same with and without NO_BACKSLASH_ESCAPES.
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text or "\0" in text else super().literal(text)

    def moment(self, utc: str, data_type: DataType) -> str:
        return self.literal(utc)

    def temporary(self, table: TableName) -> TableName:
        return table

    def row_number(self, order: str, partition: str = "") -> str:
        # It is unsigned, and so would be any sum with it.
        return f"CAST({super().row_number(order, partition)} AS SIGNED)"

    def is_empty(self, text: str) -> str:
        return f"LENGTH({text}) = 0"

    def collated(self, column: Column, collation: str = "") -> Column:
        """For a statement alone. By default so that 'a', 'A' and 'a ' are three keys."""
        if column.type.kind is not Kind.TEXT or is_collated(column):
            return column
        collation = collation or ("utf8mb4_nopad_bin" if self.mariadb else "utf8mb4_0900_bin")
        return replace(column, type=replace(column.type, native=f"{column.type.native} COLLATE {collation}"))

    def column_definition(self, column: Column, schema: Schema) -> str:
        keys = schema.primary_key + tuple(name for index in schema.indexes if index.unique for name in index.columns)
        spelled = (self.collated(column) if column.name in keys else column).type.native
        return f"{self.quote(column.name)} {spelled} {'NULL' if column.nullable else 'NOT NULL'}"

    def drop_foreign_key(self, table: TableName, key: ForeignKey) -> str:
        return f"ALTER TABLE {self.table(table)} DROP FOREIGN KEY {self.quote(key.name)}"

    def create_table(self, table: TableName, schema: Schema, options: str = "") -> str:
        return super().create_table(table, schema, " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4")

    def create_index(self, table: TableName, index: Index, schema: Schema, name: str = "") -> str:
        prefixes = _key_prefixes({name: schema[name].type for name in index.columns})
        parts = (self.quote(name) + (f"({prefixes[name]})" if name in prefixes else "") for name in index.columns)
        kind = "UNIQUE INDEX" if index.unique else "INDEX"
        return f"ALTER TABLE {self.table(table)} ADD {kind} ({', '.join(parts)})"

    def subquery(self, query: str) -> str:
        inner = super().subquery(query)[:-1]
        # MariaDB drops a subquery's ORDER BY unless it has a LIMIT.
        if re.search(r"(?i)\border\s+by\b", inner) and not re.search(r"(?i)\b(limit|fetch|for\s+update)\b", inner):
            inner += "LIMIT 18446744073709551615"
        return inner + ")"

    def exact(self, expression: str, data_type: DataType) -> str:
        return f"CAST({expression} AS BINARY)" if data_type.kind in (Kind.TEXT, Kind.JSON) else expression

    def grouped(self, expression: str, data_type: DataType) -> str:
        # Sorting looks at the first kilobyte only.
        long = data_type.kind in _STRINGS and (data_type.length or 256) > 255
        exact = self.exact(expression, data_type)
        return f"SHA2({exact}, 256)" if long else exact

    def differs(self, left: str, right: str, data_type: DataType) -> str:
        return f"NOT ({self.exact(left, data_type)} <=> {self.exact(right, data_type)})"

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        sign = "<=>" if nulls else "="
        forms = dict.fromkeys(((left, right), (self.exact(left, data_type), self.exact(right, data_type))))
        return " AND ".join(f"{one} {sign} {other}" for one, other in forms)

    def compare(self, column: str, operator: str, bound: str, data_type: DataType) -> str:
        if not data_type.zoned:
            return super().compare(column, operator, bound.removesuffix("+00:00"), data_type)
        moment = datetime.fromisoformat("1970-01-01" if bound.startswith("0000") else bound)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        # A TIMESTAMP compares in the session's zone, where an hour can come twice.
        # The loose test is there for indexes.
        seconds = Decimal((moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)).scaleb(-6)
        loose = f"FROM_UNIXTIME({seconds:f}) {'-' if '>' in operator else '+'} INTERVAL 2 HOUR"
        far = "1000-01-01" if ">" in operator else "9999-01-01"
        return (
            f"COALESCE(UNIX_TIMESTAMP({column}), 0) {operator} {seconds:f} "
            f"AND {column} {operator} COALESCE({loose}, CAST('{far}' AS DATETIME))"
        )

    def update_from(self, change: Update) -> str:
        table, conditions = change.table, where([*change.matching, *change.conditions])
        assignments = ", ".join(f"{table}.{self.quote(name)} = {value}" for name, value in change.values.items())
        return f"UPDATE {table}, {change.other} SET {assignments}{conditions}"


def is_collated(column: Column) -> bool:
    return bool(re.search(r" COLLATE \w+$", column.type.native))


def _in_row(data_type: DataType) -> bool:
    return data_type.native.lower().startswith(("var", "char", "binary"))


def _string_bytes(data_type: DataType) -> int:
    return (data_type.length or 0) * (1 if data_type.kind is Kind.BINARY else 4)


def _row_bytes(data_type: DataType, longest: int) -> int:
    if data_type.kind not in _STRINGS:
        return 32 if data_type.kind is Kind.DECIMAL and (data_type.precision or 0) > 16 else 9
    return _string_bytes(data_type) + 2 if _in_row(data_type) and _string_bytes(data_type) <= longest else 22


def _key_prefixes(key: Mapping[str, DataType]) -> dict[str, int]:
    """The length that an index can take of each string that is too long for it."""
    strings = {name: type_ for name, type_ in key.items() if type_.kind in _STRINGS and not type_.choices}
    room = _KEY_BYTES - 32 * (len(key) - len(strings))
    prefixes = {}
    by_size = sorted(strings, key=lambda name: _string_bytes(strings[name]) if _in_row(strings[name]) else room)
    for done, name in enumerate(by_size):
        share, type_ = room // (len(strings) - done), strings[name]
        if _in_row(type_) and _string_bytes(type_) <= share:
            share = _string_bytes(type_)
        else:
            prefixes[name] = min(share // 4, type_.length or share)
        room -= share
    return prefixes


DIALECT = Mysql()
