"""Exact conversion to dates, times and timestamps."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.errors import Misfit
from popetl.model.types import DataType, Quirk
from popetl.model.wording import advising
from popetl.values.arrow import UNIT_DIGITS, arrow_type, or_misfit, require
from popetl.values.text import matches, to_text

_EPOCH = date(1970, 1, 1)
_MICROSECONDS_A_DAY = 86_400_000_000
_ZONED = r".*:\d\d(?:\.\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)"
_DROP_ZONE = 'use a zoned type, or "f": "to_zone(\'UTC\')"', "use a zoned type, or .dt.tz_convert(None)"
_ADD_ZONE = 'say which with "f": "assume_zone(\'UTC\')"', "say which with .dt.tz_localize('UTC')"
_DROP_TIME = '"f": "fDFile()" asks for that', ".dt.date asks for that"
_NOT_A_DATE = (
    "is not a valid date in YYYY-MM-DD form; the date functions, such as to_date(format), "
    'read other forms and make impossible dates NULL; for a file, set "date_format"'
)


def to_date(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    def ordinary(values: pa.Array) -> pa.Array:
        if pa.types.is_string(values.type):
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.date32())
        if not pa.types.is_date32(values.type):
            moments = _moments(values, target, "us")
            values = moments.cast(pa.date32())
            require(
                pc.equal(values.cast(moments.type), moments),
                advising(f"has a time of day, which {target} would drop", *_DROP_TIME),
            )
        _require_years(values.view(pa.int32()), 1, target)
        return values

    return _keeping_extremes(array, target, _far_day(""), ordinary)


def to_timestamp(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    arrow = arrow_type(target)

    def ordinary(values: pa.Array) -> pa.Array:
        moments = _moments(values, target, arrow.unit)
        _require_precision(moments, target)
        if arrow.unit == "us":
            _require_years(moments.view(pa.int64()), _MICROSECONDS_A_DAY, target)
        return moments

    def beyond_nanoseconds(values: pa.Array) -> pa.Array:
        """Nanoseconds reach only from 1677 to 2262. Other years make the array text, with the finest digits apart."""
        with suppress(Misfit):
            return ordinary(values)
        spelled = _tidied(to_text(values))
        coarse = replace(target, precision=6)
        cut = pc.replace_substring_regex(spelled, r"(:\d\d\.\d{6})\d+", r"\1")
        require(
            pc.invert(pc.match_substring_regex(spelled, rf":\d\d\.\d{{{(target.precision or 0) + 1}}}")),
            _too_fine(target),
        )
        moments = _moments(cut, coarse, "us")
        _require_years(moments.view(pa.int64()), _MICROSECONDS_A_DAY, target)
        finest = pc.ascii_rpad(pc.replace_substring_regex(spelled, r"^.*:\d\d\.\d{6}(\d+).*$|^.*$", r"\1"), 3, "0")
        exact = pc.binary_join_element_wise(moments.view(pa.timestamp("us")).cast(pa.string()), finest, "")
        short = pc.replace_substring_regex(exact, r"\.0{9}$|000$", "")
        return pc.binary_join_element_wise(short, "+00:00" * target.zoned, "")

    clock = r" \d\d:\d\d:\d\d" + _fraction(target) + (r"\+00(?::00)?" if target.zoned else "")
    return _keeping_extremes(array, target, _far_day(clock), ordinary if arrow.unit == "us" else beyond_nanoseconds)


def to_time(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    arrow = arrow_type(target)

    def ordinary(values: pa.Array) -> pa.Array:
        if values.type != arrow:
            spelled = pc.replace_substring_regex(_tidied(to_text(values)), r"^(\d:)", r"0\1")
            require(matches(spelled, r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"), "is not a time of day")
            dated = pc.binary_replace_slice(spelled, 0, 0, "1970-01-01 ")
            moments = or_misfit(lambda part: part.cast(pa.timestamp(arrow.unit)), dated, _too_fine(target))
            values = moments.view(arrow)
        _require_precision(values, target)
        return values

    return _keeping_extremes(array, target, "24:00:00", ordinary)


def to_duration(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    spelled = pc.ascii_trim_whitespace(to_text(array))
    clock = r"-?\d+:[0-5]\d(?::[0-5]\d{})?"
    require(matches(spelled, clock.replace("{}", r"(?:\.\d+)?")), "is not hours, minutes and seconds")
    require(matches(spelled, clock.replace("{}", _fraction(target))), _too_fine(target))
    return spelled


def _far_day(clock: str) -> str:
    return rf"-?infinity|\d{{5,}}-\d\d-\d\d{clock}|\d{{4}}-\d\d-\d\d{clock} BC"


def _fraction(target: DataType) -> str:
    return rf"(?:\.\d{{0,{target.precision or 0}}}0*)?"


def _too_fine(target: DataType) -> str:
    return f"has a finer fraction of a second than {target} holds"


def _keeping_extremes(
    array: pa.Array, target: DataType, pattern: str, ordinary: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Values beyond Arrow's reach make the whole array text, where the target takes them."""
    try:
        return ordinary(array)
    except Misfit as misfit:
        spelled = to_text(array)
        extreme = matches(spelled, pattern)
        if not extreme[misfit.row].as_py():
            raise
        if not target.has(Quirk.EXTREMES):
            raise Misfit(misfit.row, f"is outside the range of {target}") from None
    return pc.if_else(extreme, spelled, to_text(ordinary(pc.if_else(extreme, None, spelled))))


def _tidied(spelled: pa.Array) -> pa.Array:
    spelled = pc.replace_substring_regex(pc.ascii_trim_whitespace(spelled), r" ?(?:UTC|GMT)$", "Z")
    spelled = pc.replace_substring_regex(spelled, r"(:\d\d(?:\.\d+)?) ([+-]\d\d)", r"\1\2")
    return pc.replace_substring_regex(spelled, r"(?:\.0+|(\.\d*[1-9])0+)(Z|[+-][\d:]+)?$", r"\1\2")


def _moments(array: pa.Array, target: DataType, unit: str) -> pa.Array:
    arrow = pa.timestamp(unit, "UTC" if target.zoned else None)
    either = target.has(Quirk.UTC_CLOCK)
    if target.zoned:
        wrong_zone = advising(f"has no time zone, which {target} needs", *_ADD_ZONE)
    else:
        wrong_zone = advising(f"has a time zone, which {target} would drop", *_DROP_ZONE)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        if not either and (getattr(array.type, "tz", None) is not None) != target.zoned:
            require(array.is_null(), wrong_zone)
        reason = f"is outside the range of {target}" if unit == "ns" else _too_fine(target)
        return or_misfit(lambda part: part.cast(arrow), array, reason)
    spelled = to_text(array)
    with suppress(pa.ArrowInvalid):
        return spelled.cast(arrow)
    spelled = _tidied(spelled)
    zoned = matches(spelled, _ZONED)
    in_utc = pc.if_else(
        zoned,
        spelled,
        pc.binary_join_element_wise(spelled, pc.if_else(matches(spelled, ".{10}"), " 00:00Z", "Z"), ""),
    )
    require(
        pc.invert(pc.match_substring_regex(spelled, rf":\d\d\.\d{{{UNIT_DIGITS[unit] + 1}}}")),
        _too_fine(target),
    )
    moments = or_misfit(lambda part: part.cast(pa.timestamp(unit, "UTC")), in_utc, _NOT_A_DATE)
    if not either:
        require(pc.equal(zoned, target.zoned), wrong_zone)
    return moments.view(arrow)


def _require_precision(array: pa.Array, target: DataType) -> None:
    tick = 10 ** (UNIT_DIGITS[array.type.unit] - (target.precision or 0))
    if tick > 1:
        ticks = array.view(pa.int64())
        require(pc.equal(pc.multiply(pc.divide(ticks, tick), tick), ticks), _too_fine(target))


def _require_years(ticks: pa.Array, per_day: int, target: DataType) -> None:
    low, high = target.years
    first, past = (date(low, 1, 1) - _EPOCH).days * per_day, ((date(high, 12, 31) - _EPOCH).days + 1) * per_day
    earliest, latest = pc.min_max(ticks).as_py().values()
    if earliest is not None and (earliest < first or latest >= past):
        within = pc.and_(pc.greater_equal(ticks, first), pc.less(ticks, past))
        require(within, f"is outside the years {low} to {high}, which {target} takes")
