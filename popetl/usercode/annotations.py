"""Python's annotations as types, and Python's values as Arrow arrays. A value fits as it is, or not at all."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin
from uuid import UUID

import pyarrow as pa

from popetl.model import types
from popetl.model.errors import Misfit
from popetl.model.limits import JSON_TOO_DEEP, MOST_JSON_DEPTH
from popetl.model.schema import Column
from popetl.model.types import NUMBERS, DataType, Kind, Quirk
from popetl.values.arrow import arrow_type, type_of
from popetl.values.convert import convert

# A class comes before the one that it extends.
_TYPES: dict[type, DataType] = {
    bool: types.BOOLEAN,
    int: types.BIGINT,
    float: types.DOUBLE,
    Decimal: types.decimal(),
    str: types.TEXT,
    bytes: types.BINARY,
    datetime: types.timestamp(),
    date: types.DATE,
    time: types.time(),
    timedelta: DataType(Kind.DURATION, 6),
    UUID: types.UUID,
    dict: types.JSON,
    list: types.JSON,
}
_CLASSES = {data_type.kind: cls for cls, data_type in reversed(_TYPES.items())}
# Arrow takes these as they are, and refuses what would change.
_PLAIN = {types.BOOLEAN: bool, types.BIGINT: int, types.DOUBLE: float, types.TEXT: str, types.BINARY: bytes}
_PLAIN |= {types.DATE: date}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = _SHORT.maxlong = 100


class _Refused(Exception):
    """Its message continues the sentence "the value ..."."""


def shown(value: object) -> str:
    try:
        return _SHORT.repr(value)
    except ValueError:  # an int of thousands of digits
        return f"<{type(value).__name__}>"


def annotated_column(name: str, annotation: object) -> Column:
    """It is nullable only if the annotation takes None. Raises ValueError."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and len(others := [part for part in parts if part is not NoneType]) == 1:
        return replace(annotated_column(name, others[0]), nullable=True)
    if origin is Annotated:
        column = annotated_column(name, parts[0])
        return next((replace(column, type=type_of(p)) for p in parts if isinstance(p, pa.DataType)), column)
    if isinstance(annotation, pa.DataType) and type_of(annotation).kind not in (Kind.OTHER, Kind.UNKNOWN):
        return Column(name, type_of(annotation))
    if isinstance(cls := origin or annotation, type) and cls in _TYPES:
        return Column(name, _TYPES[cls], nullable=False)
    written = annotation.__name__ if isinstance(annotation, type) else annotation
    known = ", ".join(cls.__name__ for cls in _TYPES)
    raise ValueError(f"{name!r} is annotated {written}, which is no column's type; use one of {known}, or X | None")


def exact_array(values: Sequence[Any], data_type: DataType, nullable: bool = True) -> pa.Array:
    """Raises Misfit for a value of another class, or one that the type would change."""
    classes = set(map(type, values)) - ({NoneType} if nullable else set())
    if classes <= {_PLAIN.get(data_type)}:
        with suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
            return pa.array(values, arrow_type(data_type))
    fitted = _each(lambda value: _fitted(value, data_type, nullable), values)
    if data_type.kind is Kind.JSON:
        return pa.array(fitted, pa.string())
    broad = _broad(data_type)
    array = pa.array(fitted, arrow_type(broad))
    return array if broad == data_type else convert(array, broad, data_type)


def inferred_type(values: Sequence[Any], known: DataType = types.UNKNOWN) -> DataType:
    """The type that holds these values and those of `known`. Raises Misfit for a value that no one type does."""
    classes = set(map(type, values)) - {NoneType}
    is_plain = len(classes) == 1 and (cls := classes.pop()) in (bool, float, str, bytes, date)
    if is_plain and known in (types.UNKNOWN, _TYPES[cls]):
        return _TYPES[cls]

    def widen(value: Any) -> None:
        nonlocal known
        if (value := _unwrapped(value)) is None or (own := _type_of(value)) == known:
            return
        kinds = {own.kind, known.kind}
        if known.kind is Kind.UNKNOWN:
            known = own
        elif kinds <= set(NUMBERS) and kinds != {Kind.FLOAT, Kind.DECIMAL}:
            known = own if known.kind is Kind.INTEGER else known
        else:
            raise _Refused(f"is {_called(own)}, and an earlier one is {_called(known)}")

    _each(widen, values)
    return known


def python_values(array: pa.Array, data_type: DataType, wanted: DataType | None = None) -> list[Any]:
    """Of the class that stands for `wanted`, by default their own type. Raises Misfit for one that would change."""
    # `datetime` takes a column with a zone as it is, and `int` one of any size.
    if wanted is None or (wanted.kind is data_type.kind and wanted in _TYPES.values()):
        array = convert(array, data_type, into := data_type if data_type.kind is Kind.INTEGER else _broad(data_type))
    else:
        array = convert(array, data_type, into := wanted, True)
        if into.kind in (Kind.TIME, Kind.TIMESTAMP):
            array = convert(array, into, _broad(into))
    values: list[Any] = array.to_pylist()
    parse = int if into.kind is Kind.INTEGER and pa.types.is_decimal(array.type) else _PARSERS.get(into.kind)
    return _each(lambda value: value if value is None else parse(value), values) if parse else values


def _each(change: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    changed: list[Any] = []
    try:
        for value in values:
            changed.append(change(value))
    except _Refused as refusal:
        raise Misfit(len(changed), str(refusal)) from None
    return changed


def _broad(data_type: DataType) -> DataType:
    """Of its kind, with none of its limits. Whole numbers may be too large for Arrow."""
    if data_type.kind in (Kind.INTEGER, Kind.DECIMAL):
        return types.decimal().with_quirks(Quirk.EXTREMES)
    return replace(_TYPES[_CLASSES.get(data_type.kind, str)], zoned=data_type.zoned)


def _called(data_type: DataType) -> str:
    name = _CLASSES.get(data_type.kind, str).__name__
    zone = (" with" if data_type.zoned else " without") + " a time zone"
    return f"{'an' if name == 'int' else 'a'} {name}{zone * (data_type.kind is Kind.TIMESTAMP)}"


def _unwrapped(value: Any) -> Any:
    """NumPy's numbers as Python's, and pandas' two NULLs as None."""
    cls = type(value)
    if cls in _TYPES:
        return value
    if cls.__module__ == "numpy" and getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biuf":
        return value.item()
    return None if cls.__name__ in ("NAType", "NaTType") else value


def _type_of(value: Any) -> DataType:
    found = _TYPES.get(type(value)) or next((_TYPES[cls] for cls in _TYPES if isinstance(value, cls)), None)
    if found is None:
        raise _Refused(f"is of the class {type(value).__name__}, which no column holds")
    if found.kind is Kind.INTEGER and not found.low <= value <= found.high:
        return types.decimal()
    return _ZONED if found.kind is Kind.TIMESTAMP and value.utcoffset() is not None else found


def _fitted(value: Any, data_type: DataType, nullable: bool) -> Any:
    """As Arrow takes it for the broad type."""
    kind = data_type.kind if data_type.kind in _CLASSES else Kind.TEXT
    if (value := _unwrapped(value)) is None:
        if nullable:
            return None
        raise _Refused(f"is not {_called(data_type)}; to allow it, annotate {_CLASSES[kind].__name__} | None")
    own = _type_of(value)
    is_whole = isinstance(value, int) and own.kind is not Kind.BOOLEAN
    if not (kind in NUMBERS if is_whole else (own.kind, own.zoned) == (kind, data_type.zoned)):
        cure = '; annotate Annotated[datetime, pyarrow.timestamp("us", "UTC")]' * (own.zoned and own.kind is kind)
        raise _Refused(f"is {_called(types.BIGINT if is_whole else own)}, not {_called(data_type)}{cure}")
    return _SPELLERS[kind](value) if kind in _SPELLERS else value


def _float(value: float) -> float:
    with suppress(OverflowError):
        if isinstance(value, float) or float(value) == value:
            return float(value)
    raise _Refused("would be rounded as a float")


def _digits(value: int | Decimal) -> str:
    number = Decimal(value)
    if number.is_finite() and abs(number.adjusted()) > _MOST_DIGITS:
        raise _Refused("has more digits than a column holds")
    return format(number, "f")


def _text(value: str) -> str:
    try:
        value.encode()
    except UnicodeError:
        raise _Refused("holds half of a character") from None
    return value


def _moment(value: datetime) -> datetime:
    if getattr(value, "nanosecond", 0):  # pandas' Timestamp
        raise _Refused("has a finer fraction of a second than a datetime holds")
    return value


def _clock(value: time) -> time:
    if value.tzinfo is not None:
        raise _Refused("has a time zone, which a column of times would drop")
    return value


def _duration(value: timedelta) -> str:
    if getattr(value, "nanoseconds", 0):  # pandas' Timedelta
        raise _Refused("has a finer fraction of a second than a timedelta holds")
    hours, rest = divmod(abs(value), timedelta(hours=1))
    clock = f"{hours:02}:{rest.seconds // 60:02}:{rest.seconds % 60:02}"
    return "-" * (value < timedelta()) + clock + f".{rest.microseconds:06}" * bool(rest.microseconds)


def _json(value: Any, depth: int = 0) -> str:
    """`json.dumps` has no exact form for a Decimal, and makes text of any key."""
    if depth > MOST_JSON_DEPTH:
        raise _Refused(JSON_TOO_DEEP)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise _Refused("has a key that is not text, which JSON cannot hold")
        return "{" + ",".join([f"{_json(key)}:{_json(item, depth + 1)}" for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_json(item, depth + 1) for item in value]) + "]"
    value = _unwrapped(value)
    if isinstance(value, float | int | Decimal) and not isinstance(value, bool) and Decimal(value).is_finite():
        return json.dumps(value) if isinstance(value, float) else _digits(value)
    if isinstance(value, date | time | UUID):
        return json.dumps(str(value))
    if value is None or isinstance(value, bool | str):
        return _text(json.dumps(value, ensure_ascii=False))
    raise _Refused(f"holds {shown(value)}, which JSON cannot")


def _parsed_json(document: str) -> Any:
    def number(digits: str) -> float | Decimal:
        return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else Decimal(digits)

    try:
        return json.loads(document, parse_float=number)
    except (ValueError, RecursionError):
        raise _Refused("is JSON that Python cannot read") from None


def _parsed_duration(spelled: str) -> timedelta:
    hours, minutes, seconds = (*spelled.removeprefix("-").split(":"), "0")[:3]
    length = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 1_000_000))
    return -length if spelled.startswith("-") else length


_ZONED = types.timestamp(zoned=True)
# PostgreSQL's limit, the widest there is.
_MOST_DIGITS = 131_072
_SPELLERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INTEGER: _digits,
    Kind.DECIMAL: _digits,
    Kind.FLOAT: _float,
    Kind.TEXT: _text,
    Kind.TIMESTAMP: _moment,
    Kind.TIME: _clock,
    Kind.DURATION: _duration,
    Kind.UUID: str,
    Kind.JSON: _json,
}
_PARSERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.DECIMAL: Decimal,
    Kind.DURATION: _parsed_duration,
    Kind.UUID: UUID,
    Kind.JSON: _parsed_json,
}
