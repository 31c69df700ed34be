"""Oracle's types, and which of them holds another system's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from popetl.dialects.capacity import is_chosen_length, length_in, spelled_length
from popetl.dialects.spellings import Reader, clock, fixed, split_spelling, table, varying
from popetl.dialects.sql import SqlDialect
from popetl.model import types
from popetl.model.schema import Schema
from popetl.model.types import DataType, Kind, Quirk, Unit

LOBS = ("CLOB", "NCLOB", "BLOB", "JSON", "XMLTYPE")
LONGS = ("LONG", "LONG RAW")
NATIONAL = ("NCHAR", "NVARCHAR2", "NCLOB")
_IN_OWN_CHARACTER_SET = ("CHAR", "VARCHAR2", "CLOB", "LONG")
_LONGEST = {"VARCHAR2": 4000, "NVARCHAR2": 2000, "CHAR": 2000, "NCHAR": 1000, "RAW": 2000}
_LOB_INSTEAD = {"LONG": "CLOB", "LONG RAW": "BLOB", "JSON": "CLOB", "XMLTYPE": "CLOB"}
# An index entry takes about 6,400 bytes in blocks of the usual size.
_KEY_BYTES = 6000
_NUMBER = re.compile(r"NUMBER(?:\((\d{1,10}|\*)(?:,(-?\d{1,10}))?\))?")
_INTERVAL = re.compile(r"INTERVAL (?:DAY(?:\(\d\))? TO SECOND(?:\((\d)\))?|YEAR(?:\(\d\))? TO MONTH)")


def family(data_type: DataType) -> str:
    """Its spelling with no sizes."""
    return re.sub(r" ?\(.*?\)", "", data_type.native)


def is_large(data_type: DataType) -> bool:
    return data_type.native in (*LOBS, *LONGS)


def _number(written_precision: str | None, written_scale: str | None) -> DataType:
    if written_precision in (None, "*") and written_scale is None:
        return types.decimal()
    precision, scale = int((written_precision or "").strip("*") or 38), int(written_scale or 0)
    digits = precision - min(scale, 0)
    meaning = types.decimal(max(digits, scale), max(scale, 0))
    if scale <= 0 and digits <= 18:
        meaning = DataType(Kind.INTEGER, low=1 - 10**digits, high=10**digits - 1)
    return meaning.with_quirks(Quirk.ROUNDS) if scale < 0 else meaning


def _float(bits: int = 126) -> DataType:
    """A NUMBER with fewer significant digits, and no binary float."""
    return types.decimal().with_quirks(Quirk.ROUNDS if bits < 126 else Quirk.NONE)


@dataclass(frozen=True)
class OracleTypes(SqlDialect):
    # The database's own character set holds every character.
    unicode: bool = True
    has_boolean: bool = False
    # MAX_STRING_SIZE is EXTENDED.
    extended: bool = False

    name = "oracle"
    synonyms: ClassVar[dict[str, str]] = dict.fromkeys(("integer", "int", "smallint"), "NUMBER(38)")
    long_text = "CLOB"
    long_binary = "BLOB"
    types: ClassVar[dict[str, Reader]] = table(
        ("boolean", types.BOOLEAN),
        ("float", _float),
        ("binary_float", types.REAL),
        ("binary_double", types.DOUBLE),
        ("varchar2, nvarchar2", varying),
        ("char, nchar", lambda length=1: fixed(length).with_quirks(Quirk.PADS)),
        ("clob, nclob, long, xmltype", types.TEXT),
        ("rowid", replace(types.text(18), unicode=False)),
        ("urowid", replace(types.text(4000), unicode=False)),
        ("raw", types.binary),
        ("blob, long raw", types.BINARY),
        ("json", types.JSON.with_quirks(Quirk.PARSED | Quirk.FLOAT_BACKED)),
        ("date", types.timestamp(0)),
        ("timestamp", clock(Kind.TIMESTAMP)),
        ("timestamp with time zone, timestamp with local time zone", clock(Kind.TIMESTAMP, zoned=True)),
    )
    quirks: ClassVar[dict[Kind, Quirk]] = dict.fromkeys((Kind.TEXT, Kind.BINARY), Quirk.NO_EMPTY)

    def read(self, spelling: str) -> DataType:
        meaning = super().read(spelling.upper())
        if family(meaning) in _IN_OWN_CHARACTER_SET:
            meaning = replace(meaning, unicode=self.unicode)
        if meaning.kind is Kind.TEXT and meaning.length and "CHAR)" not in meaning.native:
            return replace(meaning, unit=Unit.UTF16 if family(meaning) in NATIONAL else Unit.BYTES)
        return meaning

    def unlisted(self, spelling: str) -> DataType:
        if number := _NUMBER.fullmatch(spelling):
            return _number(*number.groups())
        if (interval := _INTERVAL.fullmatch(spelling)) and "DAY" in spelling:
            return DataType(Kind.DURATION, int(interval[1] or 6))
        return types.OTHER

    def declared(self, spelling: str) -> DataType:
        written = re.sub(r" (?=[(),])|(?<=[(,]) ", "", " ".join(spelling.upper().split()))
        number = _NUMBER.fullmatch(written)
        if number and int((number[1] or "").strip("*") or 38) in range(1, 39) and -84 <= int(number[2] or 0) <= 127:
            return self.read(written)
        if _INTERVAL.fullmatch(written):
            written = re.sub(r"(DAY|YEAR) TO", r"\1(2) TO", written)
            return self.read(written + "(6)" * written.endswith("SECOND"))
        if re.fullmatch(r"(VARCHAR2|CHAR)\(\d{1,10} (CHAR|BYTE)\)", written) and self.accepts(written, types.TEXT):
            return self.read(written)
        if written in ("DECIMAL", "NUMERIC"):
            return self.read("NUMBER")
        return super().declared(spelling)

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        name, sizes = split_spelling(spelling) or ("", ())
        if longest := _LONGEST.get(name.upper()):
            return 0 < sizes[0] <= longest if sizes else meaning.fixed
        if name == "float":
            return all(size in range(1, 127) for size in sizes)
        return name.startswith("timestamp") or (not sizes and name not in ("json", "boolean", "long"))

    def spellings(self, data_type: DataType) -> Iterable[str]:
        digits = data_type.whole_digits
        match data_type.kind:
            case Kind.BOOLEAN:
                return ("BOOLEAN" if self.has_boolean else "NUMBER(1)",)
            case Kind.INTEGER | Kind.DECIMAL if digits is not None and digits + (data_type.scale or 0) <= 38:
                scale = data_type.scale or 0
                return (f"NUMBER({digits + scale},{scale})" if scale else f"NUMBER({digits})",)
            case Kind.FLOAT:
                return "BINARY_FLOAT", "BINARY_DOUBLE"
            case Kind.DATE:
                return ("DATE",)
            case Kind.TIMESTAMP:
                return (f"TIMESTAMP({data_type.precision}){' WITH TIME ZONE' * data_type.zoned}",)
            case Kind.DURATION:
                return (f"INTERVAL DAY(9) TO SECOND({data_type.precision or 0})",)
            case Kind.BINARY:
                return (f"RAW({data_type.length})",) if 0 < (data_type.length or 0) <= _LONGEST["RAW"] else ()
            case Kind.TEXT if data_type.length and is_chosen_length(data_type):
                # 4,000 bytes bound a VARCHAR2, however many characters it is declared to hold.
                own = self.unicode and (length_in(Unit.BYTES, data_type) or 0) <= _LONGEST["VARCHAR2"]
                units = length_in(Unit.UTF16, data_type) or 0
                national = [f"NVARCHAR2({units})"] * (units <= _LONGEST["NVARCHAR2"])
                return [f"VARCHAR2({data_type.length} CHAR)"] * own + national
        length = spelled_length(data_type)
        return (f"VARCHAR2({length} BYTE)",) if length else ()

    def choose(self, data_type: DataType) -> DataType:
        if data_type.dialect == self.name:
            # Another Oracle database may have another character set, longer strings or newer types.
            own = self.read(_LOB_INSTEAD.get(data_type.native, data_type.native))
            is_bounded = (own.length or 0) <= _LONGEST.get(family(own), 4000) or self.extended
            if own == data_type and is_bounded and (self.has_boolean or own.kind is not Kind.BOOLEAN):
                return own
        chosen = super().choose(replace(data_type, dialect=""))
        return self.read("NCLOB") if chosen.native == "CLOB" and not self.unicode else chosen

    def design(self, wanted: Schema) -> Schema:
        schema = super().design(wanted)
        chosen = {column.name: column.type for column in schema.columns}
        unique = [schema.primary_key, *(index.columns for index in schema.indexes if index.unique)]
        for key in (schema.primary_key, *(index.columns for index in schema.indexes), *schema.referring):
            large = [name for name in key if is_large(chosen[name])]
            taken = sum(length_in(Unit.BYTES, chosen[name]) or 22 for name in key)
            for name in large:
                chosen[name] = self._bounded(chosen[name], max((_KEY_BYTES - taken) // len(large), 4))
            # A unique key cannot keep offsets.
            for name in key if key in unique else ():
                chosen[name] = self.read(chosen[name].native.replace("WITH TIME", "WITH LOCAL TIME"))
        return replace(schema, columns=tuple(replace(column, type=chosen[column.name]) for column in schema.columns))

    def _bounded(self, lob: DataType, size: int) -> DataType:
        """No index takes a LOB."""
        if lob.kind is Kind.BINARY:
            return self.read(f"RAW({min(size, 2000)})")
        return self.read(f"VARCHAR2({min(size, 4000)} BYTE)" if self.unicode else f"NVARCHAR2({min(size, 4000) // 2})")
