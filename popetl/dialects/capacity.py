"""Which types hold every ordinary value of which others."""

from __future__ import annotations

from typing import Literal

from popetl.model import types
from popetl.model.types import DataType, Kind, Quirk, Unit

Fidelity = Literal["exact", "widened", "lossy"]
_NUMBERS = (Kind.INTEGER, Kind.DECIMAL)
_SPELLED_LENGTHS = {
    Kind.BOOLEAN: 5,
    Kind.FLOAT: 26,
    Kind.UUID: 36,
    Kind.DATE: 16,
    Kind.TIME: 18,
    Kind.DURATION: 32,
    Kind.TIMESTAMP: 40,
}
# How many of the first unit one of the second can take.
_MOST_UNITS = {(Unit.BYTES, Unit.CHARACTERS): 4, (Unit.BYTES, Unit.UTF16): 3, (Unit.UTF16, Unit.CHARACTERS): 2}


def holds(wide: DataType, narrow: DataType) -> bool:
    if wide.has(Quirk.ROUNDS) and wide.kind is not Kind.OTHER:
        return (wide.dialect, wide.native) == (narrow.dialect, narrow.native)
    if wide.kind in types.MOMENTS and narrow.kind in types.MOMENTS and not _spans(wide.years, narrow.years):
        return False
    if wide.kind is Kind.TEXT:
        return _text_holds(wide, narrow)
    if wide.kind in _NUMBERS:
        return narrow.kind is Kind.BOOLEAN or (narrow.kind in _NUMBERS and _number_holds(wide, narrow))
    fine_enough = (wide.precision or 0) >= (narrow.precision or 0)
    match wide.kind, narrow.kind:
        case Kind.TIMESTAMP, Kind.TIMESTAMP | Kind.DATE:
            return fine_enough and (wide.zoned == narrow.zoned or (narrow.zoned and wide.has(Quirk.UTC_CLOCK)))
        case Kind.FLOAT, Kind.INTEGER:
            exact_up_to: int = 2 ** (53 if wide.precision == 64 else 24)
            return wide.scale is None and max(-narrow.low, narrow.high) <= exact_up_to
        case Kind.DURATION, Kind.TIME:
            return fine_enough
        case Kind.OTHER, Kind.DURATION:
            return wide.native == "interval" and (narrow.precision or 0) <= 6
        case Kind.OTHER, Kind.OTHER:
            return (wide.dialect, wide.native) == (narrow.dialect, narrow.native)
        case Kind.BINARY, Kind.BINARY:
            return wide == narrow or (not wide.fixed and _long_enough(wide.length, narrow.length))
    return wide.kind is narrow.kind and fine_enough


def same(one: DataType, other: DataType) -> bool:
    by_name = one.kind is Kind.OTHER or one.has(Quirk.ROUNDS) or other.has(Quirk.ROUNDS)
    return one == other and (not by_name or one.native == other.native)


def loses_empty(source: DataType, target: DataType) -> bool:
    return target.has(Quirk.NO_EMPTY) and source.kind in (Kind.TEXT, Kind.BINARY) and not source.has(Quirk.NO_EMPTY)


def fidelity(source: DataType, target: DataType) -> Fidelity:
    if loses_empty(source, target):
        return "lossy"
    return "exact" if same(source, target) else "widened" if holds(target, source) else "lossy"


def widest(one: DataType, other: DataType) -> DataType | None:
    """A type of their own family that holds both, if there is one."""
    if holds(one, other) or holds(other, one):
        return one if holds(one, other) else other
    if one.kind in _NUMBERS and other.kind in _NUMBERS:
        if one.whole_digits is None or other.whole_digits is None:
            return types.decimal()
        scale = max(one.scale or 0, other.scale or 0)
        return types.decimal(max(one.whole_digits, other.whole_digits) + scale, scale)
    if Kind.FLOAT in (one.kind, other.kind) and holds(types.DOUBLE, one) and holds(types.DOUBLE, other):
        return types.DOUBLE
    if one.kind is other.kind is Kind.TEXT:
        return types.text(max(one.length, other.length) if one.length and other.length else None)
    if one.kind is other.kind is Kind.TIMESTAMP and one.zoned == other.zoned:
        return types.timestamp(max(one.precision or 0, other.precision or 0), zoned=one.zoned)
    return None


def spelled_length(data_type: DataType) -> int | None:
    """The most ASCII characters that an ordinary value takes as text; None for no limit, or for text itself."""
    digits = data_type.whole_digits
    if data_type.kind in _NUMBERS:
        return None if digits is None else max(digits + (data_type.scale or 0) + 3, len("-Infinity"))
    return _SPELLED_LENGTHS.get(data_type.kind)


def length_in(unit: Unit, text: DataType) -> int | None:
    """The most units that one of its values takes."""
    if text.length is None:
        return None
    if not text.unicode:  # a code page's characters take one UTF-16 unit, and up to three bytes of UTF-8
        return text.length * (3 if unit is Unit.BYTES else 1)
    return text.length * _MOST_UNITS.get((unit, text.unit), 1)


def is_chosen_length(text: DataType) -> bool:
    """Someone wrote it in the column's type, as in VARCHAR2(20 BYTE). MySQL's TEXT merely has one."""
    return text.unit is Unit.CHARACTERS or "(" in text.native


def _spans(wide: tuple[int, int], narrow: tuple[int, int]) -> bool:
    return wide[0] <= narrow[0] and narrow[1] <= wide[1]


def _long_enough(wide: int | None, narrow: int | None) -> bool:
    return wide is None or (narrow is not None and narrow <= wide)


def _number_holds(wide: DataType, narrow: DataType) -> bool:
    digits = narrow.whole_digits
    if wide.kind is Kind.INTEGER:
        if narrow.kind is Kind.INTEGER:
            return wide.low <= narrow.low and narrow.high <= wide.high
        return digits is not None and not narrow.scale and min(-wide.low, wide.high) >= 10**digits - 1
    if wide.has(Quirk.FLOAT_BACKED) and not narrow.has(Quirk.FLOAT_BACKED):
        as_float = digits is not None and digits + (narrow.scale or 0) <= 15
        if not as_float and not _number_holds(types.BIGINT, narrow):
            return False
    return wide.precision is None or (
        _long_enough(wide.whole_digits, digits) and (wide.scale or 0) >= (narrow.scale or 0)
    )


def _text_holds(wide: DataType, narrow: DataType) -> bool:
    if wide.choices:
        return bool(narrow.choices) and set(narrow.choices) <= set(wide.choices)
    if narrow.kind is Kind.UUID and wide.fixed:
        return wide.length == 36
    if narrow.kind is not Kind.TEXT:
        needed = spelled_length(narrow)
        is_writable = wide.unicode or needed is not None or narrow.kind in _NUMBERS
        return narrow.kind is not Kind.BINARY and not wide.fixed and is_writable and _long_enough(wide.length, needed)
    if (wide.fixed and not narrow.fixed) or (narrow.unicode and not wide.unicode):
        return False
    return _long_enough(wide.length, length_in(wide.unit, narrow) if wide.unicode else narrow.length)
