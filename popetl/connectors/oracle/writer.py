"""Array inserts. The server rounds numbers and replaces characters without a word, so they are checked first."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import oracledb
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.dialects.oracle import DURATION, ISO_DURATION
from popetl.dialects.oracle_types import NATIONAL, family, is_large
from popetl.dialects.sql import TableName
from popetl.model.errors import Misfit, StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind, Quirk, Unit
from popetl.values.arrow import require
from popetl.values.text import joined_bytes, matches, to_text

if TYPE_CHECKING:
    from popetl.connectors.oracle.connector import OracleConnector

# Arrow can be bound as none of these.
_ROW_BOUND = {
    "NCHAR": oracledb.DB_TYPE_NVARCHAR,
    "NVARCHAR2": oracledb.DB_TYPE_NVARCHAR,
    "NCLOB": oracledb.DB_TYPE_LONG_NVARCHAR,
    "JSON": oracledb.DB_TYPE_CLOB,
}
# In a row, a datetime would be bound as a DATE, and a float as a NUMBER.
_BOUND_AS = {
    pa.large_string(): oracledb.DB_TYPE_LONG,
    pa.large_binary(): oracledb.DB_TYPE_LONG_RAW,
    pa.binary(): oracledb.DB_TYPE_RAW,
    pa.timestamp("us"): oracledb.DB_TYPE_TIMESTAMP,
    pa.float32(): oracledb.DB_TYPE_BINARY_FLOAT,
    pa.float64(): oracledb.DB_TYPE_BINARY_DOUBLE,
    pa.bool_(): oracledb.DB_TYPE_BOOLEAN,
}
# Constraints, sizes, dates and intervals, partitions, triggers and JSON.
_ABOUT_A_ROW = re.compile(r"ORA-(00001|014(00|02|26|38|61)|018\d\d|0229[01]|12899|14400|20\d\d\d|404\d\d)")
_NAMED_COLUMN = re.compile(r'^ORA-(?:01400|12899).*?\."[^"]*"\."([^"]*)"')
_DAYS_SKIPPED = pa.array(["1582-10-05", "1582-10-15"]).cast(pa.timestamp("us"))
_CHARACTERS_AT_ONCE = 500
_NEGATIVE_ZERO = -(1 << 63)


class OracleWriter(Writer):
    def __init__(self, connector: OracleConnector, table: TableName, columns: Sequence[Column]) -> None:
        self._connector = connector
        self._dialect = dialect = connector.dialect
        # No other value may be bound after a LOB's.
        self._columns = sorted(columns, key=lambda column: is_large(column.type))
        marks = ", ".join(_placeholder(f":v{at}", column) for at, column in enumerate(self._columns, 1))
        names = dialect.names(column.name for column in self._columns)
        self._insert = f"INSERT INTO {dialect.table(table)} ({names}) VALUES ({marks})"
        # Characters that the database's own character set is known to hold.
        self._storable = set(map(chr, range(128)))

    def encode(self, data: pa.RecordBatch) -> pa.RecordBatch:
        arrays = []
        for column in self._columns:
            with in_column(column.name):
                arrays.append(self._bound(data[column.name], column.type))
        return pa.record_batch(arrays, [column.name for column in self._columns])

    def _bound(self, array: pa.Array, target: DataType) -> pa.Array:
        if _is_spelled_number(target):
            return _scientific(to_text(array), target)
        if target.kind is Kind.TIMESTAMP:
            return _wall_clock(array, target)
        if target.kind is Kind.FLOAT:
            is_kept = pc.not_equal(array.cast(pa.float64()).view(pa.int64()), _NEGATIVE_ZERO)
            require(is_kept, 'would lose its sign, as Oracle has one zero; add 0 to it in a "c"')
        if target.kind is Kind.DURATION:
            return pc.replace_substring_regex(array, DURATION, ISO_DURATION)
        if target.kind is Kind.OTHER:  # the server would take P1Y2M3D, and drop the days
            require(matches(array, r"[+-]?\d+-\d+"), "is not years and months, as in 1-6")
        if is_large(target):
            return array.cast(pa.large_binary() if target.kind is Kind.BINARY else pa.large_string())
        if target.kind is Kind.TEXT and target.unicode and target.unit is Unit.CHARACTERS:
            most = 2000 if target.fixed else 32_767 if self._dialect.extended else 4000
            require(pc.less_equal(pc.binary_length(array), most), f"is longer than the {most} bytes that end {target}")
        return array

    def write(self, data: pa.RecordBatch) -> None:
        for array, column in zip(data, self._columns, strict=True):
            is_text = column.type.kind in (Kind.TEXT, Kind.JSON)
            if is_text and not self._dialect.unicode and family(column.type) not in NATIONAL:
                self._require_storable(array, column)
        with self._connector.translating(), closing(self._connector.session.cursor()) as cursor:
            try:
                self._send(cursor, data)
            except oracledb.DatabaseError as error:
                refusal = str(self._connector.failure(error))
                if not _ABOUT_A_ROW.match(refusal) or cursor.rowcount not in range(len(data)):
                    raise
                named = _NAMED_COLUMN.match(refusal)
                name = named[1] if named and named[1] in data.schema.names else None
                # The rows before it are in, and counted.
                raise Misfit(cursor.rowcount, f"was refused: {refusal}", name) from None

    def _send(self, cursor: Any, data: pa.RecordBatch) -> None:
        special = [_ROW_BOUND.get(family(column.type)) for column in self._columns]
        # From Arrow, the driver binds a string at its default size, whatever the values.
        if not any(special) and all((column.type.length or 0) <= 4000 for column in self._columns):
            cursor.executemany(self._insert, data)
            return
        cursor.setinputsizes(*(own or _BOUND_AS.get(array.type) for own, array in zip(special, data, strict=True)))
        cursor.executemany(self._insert, list(zip(*(array.to_pylist() for array in data), strict=True)))

    def _require_storable(self, array: pa.Array, column: Column) -> None:
        """The server is sent each new character, to see whether it comes back."""
        new = sorted(set(joined_bytes(array.cast(pa.string())).to_pybytes().decode()) - self._storable)
        for start in range(0, len(new), _CHARACTERS_AT_ONCE):
            sent = new[start : start + _CHARACTERS_AT_ONCE]
            with self._connector.translating(), closing(self._connector.session.cursor()) as cursor:
                (echo,) = cursor.execute("SELECT :v FROM dual", [" ".join(sent)]).fetchone()
            self._storable |= {one for one, back in zip(sent, echo.split(" "), strict=False) if one == back}
        if lost := "".join(character for character in new if character not in self._storable):
            row = pc.index(pc.match_substring_regex(array, f"[{lost}]"), True).as_py()
            cure = "make the column NVARCHAR2 or NCLOB"
            raise Misfit(row, f"holds a character that the database's character set lacks; {cure}", column.name)


def _is_spelled_number(target: DataType) -> bool:
    return target.has(Quirk.ROUNDS) or (target.kind is Kind.DECIMAL and (target.precision or 99) > 38)


def _placeholder(mark: str, column: Column) -> str:
    target = column.type
    if _is_spelled_number(target):
        return f"TO_NUMBER({mark})"
    if target.kind is Kind.TIMESTAMP:
        if (target.precision or 0) > 6:  # the driver would drop the nanoseconds
            mark = f"TO_TIMESTAMP({mark}, 'YYYY-MM-DD HH24:MI:SS.FF9')"
        return f"FROM_TZ({mark}, '+00:00')" if target.zoned else mark
    if target.native.startswith("INTERVAL"):
        return f"TO_{'DS' if target.kind is Kind.DURATION else 'YM'}INTERVAL({mark})"
    if target.kind is Kind.OTHER or target.native == "XMLTYPE":
        raise StepError(
            f"the column {column.name!r} is {target}, which popetl cannot write; leave it out of the mapping"
        )
    return mark


def _wall_clock(array: pa.Array, target: DataType) -> pa.Array:
    """A zoned value is in UTC."""
    skipped = "lies in the ten days of October 1582 that Oracle's calendar skips"
    if (target.precision or 0) > 6:
        spelled = pc.replace_substring(to_text(array), "+00:00", "")
        require(pc.invert(matches(spelled, r"1582-10-(?:0[5-9]|1[0-4]).*")), skipped)
        return spelled
    moments = array.view(pa.timestamp("us"))
    require(pc.or_(pc.less(moments, _DAYS_SKIPPED[0]), pc.greater_equal(moments, _DAYS_SKIPPED[1])), skipped)
    return moments


def _scientific(spelled: pa.Array, target: DataType) -> pa.Array:
    """-1.50 as -15E-1, which has no decimal point for a session to read in its own way."""
    sign, whole, fraction = pc.extract_regex(spelled, r"^(?P<s>-?)(?P<w>\d+)\.?(?P<f>\d*)$").flatten()
    digits = pc.ascii_ltrim(pc.binary_join_element_wise(whole, fraction, ""), "0")
    significant = pc.ascii_rtrim(digits, "0")
    count = pc.binary_length(significant)
    # Its digits stand for the powers of ten from `lowest` to just under `top`.
    top = pc.subtract(pc.binary_length(digits), pc.binary_length(fraction))
    lowest = pc.subtract(top, count)
    # A NUMBER has twenty pairs of digits, which are paired from the point.
    paired = pc.add(count, pc.add(pc.bit_wise_and(top, 1), pc.bit_wise_and(lowest, 1)))
    kept = pc.less_equal(paired, 40)
    if bits := re.fullmatch(r"FLOAT ?(?:\((\d+)\))?", target.native):
        kept = pc.less_equal(count, math.ceil(int(bits[1] or 126) * math.log10(2)))
    elif scale := re.search(r"-(\d+)", target.native):
        kept = pc.greater_equal(lowest, int(scale[1]))
    is_zero = pc.equal(count, 0)
    require(pc.or_(is_zero, kept), f"would be rounded in {target}; round it, or use a text column")
    is_within = pc.and_(pc.less_equal(top, 126), pc.greater_equal(top, -129))
    require(pc.or_(is_zero, is_within), f"is outside the range of {target}")
    return pc.if_else(is_zero, "0", pc.binary_join_element_wise(sign, significant, "E", lowest.cast(pa.string()), ""))
