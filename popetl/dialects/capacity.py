"""Which types hold every ordinary value of which others."""

from __future__ import annotations

from typing import Literal

from popetl.model import types
from popetl.model.types import DataType, Kind, Quirk, Unit

Fidelity = Literal["exact", "widened", "lossy"]
_NUMBERS = (Kind.INTEGER, Kind.DECIMAL)


def holds(wide: DataType, narrow: DataType) -> bool:
    if wide.kind is Kind.TEXT:
        return _text_holds(wide, narrow)
    if wide.kind in _NUMBERS:
        return narrow.kind is Kind.BOOLEAN or (narrow.kind in _NUMBERS and _number_holds(wide, narrow))
    fine_enough = (wide.precision or 0) >= (narrow.precision or 0)
    match wide.kind, narrow.kind:
        case Kind.TIMESTAMP, Kind.TIMESTAMP | Kind.DATE:
            return fine_enough and (wide.zoned == narrow.zoned or (narrow.zoned and wide.has(Quirk.UTC_CLOCK)))
        case Kind.DURATION, Kind.TIME:
            return fine_enough
        case Kind.OTHER, Kind.DURATION:
            return wide.native == "interval"
        case Kind.OTHER, Kind.OTHER:
            return (wide.dialect, wide.native) == (narrow.dialect, narrow.native)
        case Kind.BINARY, Kind.BINARY:
            return wide == narrow or (not wide.fixed and _long_enough(wide.length, narrow.length))
    return wide.kind is narrow.kind and fine_enough


def same(one: DataType, other: DataType) -> bool:
    return one == other and (one.kind is not Kind.OTHER or one.native == other.native)


def fidelity(source: DataType, target: DataType) -> Fidelity:
    return "exact" if same(source, target) else "widened" if holds(target, source) else "lossy"


def widest(one: DataType, other: DataType) -> DataType | None:
    """A type of their own family that holds both, if there is one."""
    if one.kind in _NUMBERS and other.kind in _NUMBERS and not (holds(one, other) or holds(other, one)):
        if one.whole_digits is None or other.whole_digits is None:
            return types.decimal()
        scale = max(one.scale or 0, other.scale or 0)
        return types.decimal(max(one.whole_digits, other.whole_digits) + scale, scale)
    if one.kind is other.kind is Kind.TEXT and not (holds(one, other) or holds(other, one)):
        return types.text(max(one.length, other.length) if one.length and other.length else None)
    return one if holds(one, other) else other if holds(other, one) else None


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
    if narrow.kind is Kind.UUID:
        return wide.length == 36 if wide.fixed else _long_enough(wide.length, 36)
    if narrow.kind is not Kind.TEXT:
        return narrow.kind is not Kind.BINARY and wide.length is None
    if (wide.fixed and not narrow.fixed) or (narrow.unicode and not wide.unicode):
        return False
    in_bytes = wide.unit is Unit.BYTES and narrow.unit is Unit.CHARACTERS
    return _long_enough(wide.length, narrow.length and narrow.length * (4 if in_bytes else 1))
