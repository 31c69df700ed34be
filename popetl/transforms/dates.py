"""The built-in functions on dates, times and zones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.types import DataType, Kind
from popetl.transforms.calls import Argument
from popetl.transforms.registry import Change, Given, built_in
from popetl.values.arrow import or_misfit
from popetl.values.convert import convert
from popetl.values.formats import date_pattern, directives, has_clock, is_real_moment, to_iso
from popetl.values.text import matches, to_text


def _dating(given: Given, result: DataType, read: Callable[[pa.Array], pa.Array], *, classic: bool = True) -> Change:
    """`read` turns trimmed text into ISO text, or NULL."""
    into = given.into.kind if given.into else None
    drops_time = into is Kind.DATE and result.kind is Kind.TIMESTAMP
    as_text = classic and into is Kind.TEXT

    def apply(array: pa.Array) -> pa.Array:
        iso = read(pc.ascii_trim_whitespace(to_text(array)))
        if classic and result.kind is not Kind.TIME:
            iso = pc.if_else(pc.starts_with(iso, "9999"), None, iso)
        if drops_time:
            return pc.binary_replace_slice(iso, 10, 99, "")
        return pc.replace_substring_regex(iso, r"^(\d{4})-(\d\d)-(\d\d)", r"\2/\3/\1") if as_text else iso

    return Change(types.TEXT if as_text else types.DATE if drops_time else result, apply, reports_nulls=True)


def _real(iso: pa.Array) -> pa.Array:
    return pc.if_else(is_real_moment(iso), iso, None)


def _from_digits(text: pa.Array) -> pa.Array:
    """A column that is a date already passes too."""
    timed = pc.replace_substring_regex(text, r"^(\d{8})(\d\d)(\d\d)(\d\d)(?:\.0*)?$", r"\1 \2:\3:\4")
    iso = pc.replace_substring_regex(timed, r"^(\d{4})(\d\d)(\d\d)(?:\.0*$)?", r"\1-\2-\3")
    return _real(pc.replace_substring_regex(iso, r"^(.{10})$", r"\1 00:00:00"))


@built_in("fDCast")
def _date_from_digits(given: Given) -> Change:
    """`YYYYMMDD` to a date."""
    return _dating(given, types.DATE, lambda text: pc.binary_replace_slice(_from_digits(text), 10, 99, ""))


@built_in("fDTCast")
def _timestamp_from_digits(given: Given) -> Change:
    """`YYYYMMDD` or `YYYYMMDDHHMMSS` to a timestamp."""
    return _dating(given, types.timestamp(0), _from_digits)


@built_in("fTCast")
def _time_from_digits(given: Given) -> Change:
    """`HHMMSS` to a time; `000000` is NULL."""

    def read(text: pa.Array) -> pa.Array:
        # A number has lost its leading zeros.
        digits = pc.ascii_lpad(text, 6 if given.type.kind in types.NUMBERS else 0, "0")
        clock = pc.replace_substring_regex(digits, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
        real = pc.and_(matches(clock, r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?"), pc.not_equal(clock, "00:00:00"))
        return pc.if_else(real, clock, None)

    return _dating(given, given.type if given.type.kind is Kind.TIME else types.time(0), read)


@built_in("fDFile")
def _leading_date(given: Given) -> Change:
    """A leading `DD/MM/YYYY` or `YYYY-MM-DD` to a date."""

    def read(text: pa.Array) -> pa.Array:
        leading = pc.replace_substring_regex(text, r"(?s)^(\d\d?/\d\d?/\d{4}|\d{4}-\d\d-\d\d)\D.*", r"\1")
        return pc.coalesce(to_iso(leading, "%d/%m/%Y"), to_iso(leading, "%Y-%m-%d"))

    return _dating(given, types.DATE, read)


@built_in("now", "fDCurr")
def _run_start(given: Given) -> Change:
    """The run's start, in local time."""
    into = given.into or types.timestamp(0)
    form = {Kind.TEXT: "%m/%d/%Y %H:%M:%S", Kind.DATE: "%Y-%m-%d", Kind.TIME: "%H:%M:%S"}.get(into.kind)
    moment = given.started.strftime(form or "%Y-%m-%d %H:%M:%S" + "%z" * into.zoned)
    result = into if form else types.timestamp(0, zoned=into.zoned)
    return Change(result, lambda array: pa.repeat(moment, len(array)), volatile=True)


@built_in("to_date", "to_timestamp")
def _by_format(given: Given, format: Argument = "%Y-%m-%d") -> Change:
    """Reads by `%Y %y %m %d %b %B %H %I %M %S %f %p %z`, or by a form such as `DD/MM/YYYY`."""
    written = str(format)
    date_pattern(written)
    timed = has_clock(written) or (given.into is not None and given.into.kind is Kind.TIMESTAMP)
    if timed:
        result = types.timestamp(zoned="%z" in directives(written))
        return _dating(given, result, lambda text: to_iso(text, written), classic=False)
    return _dating(
        given,
        types.DATE,
        lambda text: pc.binary_replace_slice(to_iso(text, written), 10, 99, ""),
        classic=False,
    )


def _zone(name: Argument) -> str:
    try:
        pc.assume_timezone(pa.nulls(1, pa.timestamp("s")), str(name))
    except pa.ArrowInvalid:
        raise ValueError(f"unknown time zone {name!r}; name one such as 'UTC' or 'Europe/Paris'") from None
    return str(name)


def _clock(given: Given, *, zoned: bool) -> DataType:
    is_timestamp = given.type.kind is Kind.TIMESTAMP
    return types.timestamp((given.type.precision or 0) if is_timestamp else 6, zoned=zoned)


@built_in("assume_zone", reads_text=False)
def _assume_zone(given: Given, zone: Argument) -> Change:
    """Gives a naive timestamp a zone."""
    name, naive = _zone(zone), _clock(given, zoned=False)
    reason = f"comes twice or never in {name}, where the clocks change"

    def apply(array: pa.Array) -> pa.Array:
        return or_misfit(lambda part: pc.assume_timezone(part, name), convert(array, given.type, naive), reason)

    return Change(replace(naive, zoned=True), apply)


@built_in("to_zone", reads_text=False)
def _to_zone(given: Given, zone: Argument) -> Change:
    """A zoned timestamp's clock time there."""
    name, zoned = _zone(zone), _clock(given, zoned=True)

    def apply(array: pa.Array) -> pa.Array:
        moments = convert(array, given.type, zoned)
        return pc.local_timestamp(moments.view(pa.timestamp(moments.type.unit, name)))

    return Change(replace(zoned, zoned=False), apply)
