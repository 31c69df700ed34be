"""Dates and times as plain ISO text: in UTC, and with no fraction or midnight that says nothing."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from popetl.steps.verify.digits import without_last_zeros
from popetl.values.text import all_match, to_text

_MIDNIGHT, _UTC = " 00:00:00", "+00:00"
_PLAIN = r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?)?"
_MOMENT = (
    r"^\s*(?P<day>\d{4,}-\d\d-\d\d)"
    r"(?:[ T](?P<hour>\d\d)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d*)?)?)?"
    r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?)?(?P<era> BC)?\s*$"
)
_CLOCK = r"^\s*(?P<sign>-?)0*(?P<hours>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d*)?)?\s*$"


def plain_moments(values: pa.Array, *, drops_zone: bool) -> pa.Array:
    if pa.types.is_date(values.type):
        return to_text(values)
    suffix = "" if drops_zone else _UTC
    if pa.types.is_timestamp(values.type):
        text = without_last_zeros(values.view(pa.timestamp(values.type.unit)).cast(pa.string()))
        return _joined(text, suffix) if values.type.tz and suffix else _without_midnight(text)
    text = to_text(values)
    if pc.max(pc.binary_length(text)).as_py() <= len("2026-01-01"):
        return text
    if all_match(text, _PLAIN):
        return _without_midnight(without_last_zeros(text))
    parts = pc.extract_regex(text, _MOMENT)
    day, hour, minute, second, fraction, zone, sign, hours, minutes, era = parts.flatten()
    clock = pc.binary_join_element_wise(*map(_two_digits, (hour, minute, second)), ":")
    east = pc.add(pc.multiply(_two_digits(hours).cast(pa.int64()), 60), _two_digits(minutes).cast(pa.int64()))
    seconds = _in_utc(_joined(day, " ", clock), pc.multiply(east, pc.if_else(pc.equal(sign, "-"), -60, 60)))
    marks = pc.if_else(pc.equal(zone, ""), "", suffix)
    return _joined(_without_midnight(_joined(seconds, without_last_zeros(fraction), marks)), era).fill_null(text)


def plain_clocks(text: pa.Array) -> pa.Array:
    sign, hours, minute, second, fraction = pc.extract_regex(text, _CLOCK).flatten()
    clock = pc.binary_join_element_wise(_two_digits(hours), minute, _two_digits(second), ":")
    return _joined(sign, clock, without_last_zeros(fraction)).fill_null(text)


def _in_utc(local: pa.Array, seconds_east: pa.Array) -> pa.Array:
    """NULL for a day that does not exist."""
    is_away = pc.not_equal(seconds_east, 0)
    if not is_away.true_count:
        return local
    moments = pc.strptime(local, "%Y-%m-%d %H:%M:%S", "s", error_is_null=True)
    moments = pc.if_else(pc.equal(moments.cast(pa.string()), local), moments, None)
    return pc.if_else(is_away, pc.subtract(moments, seconds_east.view(pa.duration("s"))).cast(pa.string()), local)


def _without_midnight(text: pa.Array) -> pa.Array:
    is_midnight = pc.ends_with(text, _MIDNIGHT)
    if not is_midnight.true_count:
        return text
    return pc.if_else(is_midnight, pc.utf8_slice_codeunits(text, 0, -len(_MIDNIGHT)), text)


def _two_digits(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
