"""Numbers as plain digits: no exponent, no plus sign, and no zero that says nothing."""

from __future__ import annotations

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from popetl.values.arrow import rows_where
from popetl.values.text import all_match, matches, to_text

_PLAIN = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
_PARTS = r"^\s*(?P<sign>{})(?P<whole>{})(?:\.(?P<fraction>\d*))?(?:[eE]\+?(?P<exponent>-?\d{{1,4}}))?\s*$"


def without_last_zeros(text: pa.Array) -> pa.Array:
    """Those of a fraction, and then a point that is left bare."""
    has_point = pc.match_substring(text, ".")
    if not has_point.true_count:
        return text
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return pc.if_else(has_point, trimmed, text) if has_point.false_count else trimmed


def plain_numbers(values: pa.Array, *, is_number: bool) -> pa.Array:
    """Unless `is_number`, text such as 007 or +1 is a code, and stays."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    text = to_text(values)
    if pa.types.is_integer(values.type):
        return text
    if pa.types.is_decimal(values.type):
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".") if values.type.scale > 0 else text
    if not pc.ascii_is_decimal(text).false_count and not pc.starts_with(text, "0").true_count:
        return text
    text = without_last_zeros(text) if all_match(text, _PLAIN) else _respelled(text, is_number)
    is_signed_zero = pc.equal(text, "-0")
    return pc.if_else(is_signed_zero, "0", text) if is_signed_zero.true_count else text


def _respelled(text: pa.Array, is_number: bool) -> pa.Array:
    parts = pc.extract_regex(text, _PARTS.format(*(("[+-]?", r"\d*") if is_number else ("-?", r"0|[1-9]\d*|"))))
    sign, whole, fraction, exponent = parts.flatten()
    digits = pc.binary_join_element_wise(whole, fraction, "")
    places = pc.subtract(pc.binary_length(fraction), pc.ascii_lpad(exponent, 1, "0").cast(pa.int32()))
    minus = pc.ascii_ltrim(sign, "+")
    for pattern, word in ((r"nan", "NaN"), (r"\+?inf(inity)?", "Infinity"), (r"-inf(inity)?", "-Infinity")):
        text = pc.if_else(matches(text, rf"(?i)\s*{pattern}\s*"), word, text)
    # Arrow puts a point at one place in all values, so those with equally many places go together.
    for count in pc.unique(places).drop_null().to_pylist():
        chosen = pc.and_(pc.equal(places, count), pc.not_equal(digits, "")).fill_null(False)
        padded = pc.binary_join_element_wise(digits.filter(chosen), "0" * -count, "")
        padded = pc.ascii_lpad(pc.ascii_ltrim(padded, "0"), max(count, 0) + 1, "0")
        pointed = without_last_zeros(pc.binary_replace_slice(padded, -count, -count, ".")) if count > 0 else padded
        text = pc.replace_with_mask(text, chosen, pc.binary_join_element_wise(minus.filter(chosen), pointed, ""))
    return text


def shortest_floats(digits: pa.Array, bits: int) -> pa.Array:
    """0.10000000000000001 is the float 0.1 with more digits shown. A number that no float prints as stays."""
    is_long = pc.greater(pc.binary_length(digits), 6 if bits == 32 else 15)
    if not is_long.true_count:
        return digits
    is_long = pc.and_(is_long, matches(digits, _PLAIN)).fill_null(False)
    long = digits.filter(is_long)
    floats = long.cast(pa.float32() if bits == 32 else pa.float64())
    shortest = plain_numbers(floats, is_number=True)
    doubtful = pc.not_equal(long, shortest)
    prints = pa.array([_prints_as(floats[row].as_py(), text) for row, text in rows_where(doubtful, long)], pa.bool_())
    is_float = pc.replace_with_mask(doubtful, doubtful, prints)
    return pc.replace_with_mask(digits, is_long, pc.if_else(is_float, shortest, long))


def _prints_as(number: float, digits: str) -> bool:
    figures = len(digits.replace(".", "").strip("-0"))
    return Decimal(f"{number:.{figures - 1}e}") == Decimal(digits)
