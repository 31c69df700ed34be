"""Exact conversion to booleans, integers, decimals and floats.

Arrow's own casts wrap 39-digit numbers, read 0x1F as 31 and turn 1e400 into infinity, so text is
matched against what the target holds before it is cast.
"""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.errors import Misfit
from popetl.model.types import DataType, Kind, Quirk
from popetl.model.wording import advising
from popetl.values.arrow import all_true, arrow_type, each_once, require, rows_where
from popetl.values.text import all_match, joined_bytes, matches, to_text

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,4})?"
_UNPADDED = r"-?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,4})?"
_NOT_FINITE = r"(?i:nan|[+-]?inf(?:inity)?)"
_LOOKS_LIKE_A_CODE = 'looks like a code, which a number would not keep; declare a text or a number type with "t"'
_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")


def to_boolean(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    if pa.types.is_boolean(array.type):
        return array
    words = pc.ascii_lower(pc.ascii_trim_whitespace(to_text(array)))
    require(matches(words, "|".join(_TRUE + _FALSE) + r"|[01]\.0+"), "is neither true nor false")
    return matches(words, "|".join(_TRUE) + r"|1\.0+")


def to_integer(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    array = _counted(array, source)
    if pa.types.is_decimal(array.type) and (whole := _rescaled(array, pa.decimal128(18, 0))) is not None:
        array = whole.cast(pa.int64())
    if pa.types.is_string(array.type) and _is_unpadded_whole(array):
        with suppress(pa.ArrowInvalid):
            array = array.cast(pa.int64())
    if not pa.types.is_integer(array.type):
        digits = _plain_digits(array, source, target, declared)
        try:
            array = digits.cast(pa.int64())
        except pa.ArrowInvalid:
            array = digits.cast(pa.decimal256(76, 0))
    least, greatest = pc.min_max(array).as_py().values()
    if least < target.low or greatest > target.high:
        wide = array.cast(pa.decimal256(76, 0))
        low, high = (pa.scalar(Decimal(bound), wide.type) for bound in (target.low, target.high))
        require(
            pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)),
            f"is outside the range of {target}, {target.low} to {target.high}",
        )
    return array.cast(arrow_type(target))


def to_decimal(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    arrow = arrow_type(target)
    past_a_float = target.has(Quirk.FLOAT_BACKED) and (target.precision or 99) > 15
    if array.type == arrow and pa.types.is_decimal(arrow) and not past_a_float:
        return array
    if not past_a_float and (rescaled := _rescaled(array, arrow)) is not None:
        return rescaled
    return each_once(lambda values: _parsed_decimal(values, source, target, declared, past_a_float), array)


def _parsed_decimal(
    array: pa.Array, source: DataType, target: DataType, declared: bool, past_a_float: bool
) -> pa.Array:
    spelled = to_text(_counted(array, source))
    if target.has(Quirk.EXTREMES) and _has_letters(spelled):
        extreme = matches(spelled, "NaN|-?Infinity")
        if pc.any(extreme).as_py():
            ordinary = _plain_digits(pc.if_else(extreme, None, spelled), source, target, declared)
            return pc.if_else(extreme, spelled, ordinary)
    digits = _plain_digits(spelled, source, target, declared or not pa.types.is_string(array.type))
    if past_a_float:
        for row, number in rows_where(pc.greater(pc.binary_length(digits), 15), digits):
            if not fits_64_bits(Decimal(number)):
                raise Misfit(row, f"has more digits than {target} keeps, as it stores floats")
    return digits.cast(arrow_type(target))


def to_float(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    arrow = arrow_type(target)
    if array.type != arrow:
        # By way of text, a single-precision 1.1 stays 1.1.
        spelled = pc.ascii_trim_whitespace(to_text(_counted(array, source)))
        require(
            matches(spelled, f"{_NUMBER if declared else _UNPADDED}|{_NOT_FINITE}"),
            lambda row: _LOOKS_LIKE_A_CODE if re.fullmatch(_NUMBER, spelled[row].as_py()) else "is not a number",
        )
        array = spelled.cast(arrow)
        _require_unrounded(spelled, array, target)
    if target.scale is not None:
        _plain_digits(array, source, types.decimal(target.scale + 255, target.scale), declared)
    if target.has(Quirk.NO_NAN):
        require(pc.invert(pc.is_nan(array)), f"cannot be stored in {target}")
    if target.has(Quirk.NO_INFINITY):
        require(pc.invert(pc.is_inf(array)), f"cannot be stored in {target}")
    return array


def fits_64_bits(number: Decimal) -> bool:
    """A 64-bit integer or float reads back as this number."""
    whole = number == number.to_integral_value() and types.BIGINT.low <= number <= types.BIGINT.high
    return whole or Decimal(repr(float(number))) == number


def _rescaled(array: pa.Array, arrow: pa.DataType) -> pa.Array | None:
    """Exact numbers that all fit a decimal type. Arrow notices a lost fraction, but not every overflow."""
    if pa.types.is_integer(array.type):
        array = array.cast(pa.decimal128(20, 0))
    if not (pa.types.is_decimal128(array.type) and pa.types.is_decimal128(arrow) and array.type.scale >= 0):
        return None
    limit, (least, greatest) = 10 ** (arrow.precision - arrow.scale), pc.min_max(array).as_py().values()
    with suppress(pa.ArrowInvalid):
        return array.cast(arrow) if -limit < least and greatest < limit else None
    return None


def _counted(array: pa.Array, source: DataType) -> pa.Array:
    if source.kind is Kind.BOOLEAN and pa.types.is_string(array.type):
        array = to_boolean(array, source, source, False)
    return array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array


def _is_unpadded_whole(spelled: pa.Array) -> bool:
    """Rules out, quicker than a pattern, what Arrow's cast would take and must not: 0x1F, 007 and -07."""
    held = joined_bytes(spelled).to_pybytes()
    if held.translate(None, b"-0123456789") or (b"-" in held and b"-0" in held):
        return False
    from_zero = pc.starts_with(spelled, "0")
    return not from_zero.true_count or all_true(pc.equal(pc.binary_length(spelled.filter(from_zero)), 1))


def _has_letters(spelled: pa.Array) -> bool:
    held = joined_bytes(spelled).to_pybytes()
    return b"N" in held or b"I" in held


def _plain_digits(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    """Each value as a sign, digits and a fraction that fit the target."""
    whole, scale = target.whole_digits, target.scale or 0
    pattern = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
    if whole is not None:
        pattern = "-?(?:0" + (rf"|[1-9]\d{{0,{whole - 1}}})" if whole else ")")
        pattern += rf"(?:\.\d{{1,{scale}}})?" if scale else ""
    spelled = to_text(array)
    # Past these many digits the expression's automaton outgrows its memory.
    if all_match(spelled, pattern) if (whole or 0) + scale <= 76 else all_true(matches(spelled, pattern)):
        return spelled
    is_number = declared or source.kind in types.NUMBERS or not pa.types.is_string(array.type)
    spelled = _respelled(pc.ascii_trim_whitespace(spelled), is_number)
    require(matches(spelled, pattern), lambda row: _why_not(spelled[row].as_py(), target))
    return spelled


def _respelled(spelled: pa.Array, is_number: bool) -> pa.Array:
    # 1E5 may well be a code, unlike 1.5E5 and 1E+5.
    marks = "[eE]" if is_number else r"\..*[eE]|[eE][+-]"
    exponent = pc.and_(matches(spelled, _NUMBER), pc.match_substring_regex(spelled, marks))
    expanded = [format(Decimal(number), "f") for _, number in rows_where(exponent, spelled)]
    spelled = pc.replace_with_mask(spelled, exponent, pa.array(expanded, pa.string()))
    if is_number:
        spelled = pc.replace_substring_regex(spelled, r"^(?:\+|(-))?0*(\d|\.\d)", r"\1\2")
    spelled = pc.replace_substring_regex(spelled, r"^(-?)\.(\d)", r"\10.\2")
    return pc.replace_substring_regex(spelled, r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", r"\1\2")


def _why_not(spelled: str, target: DataType) -> str:
    if not spelled:
        return advising(
            "is empty text, not a number", '"f": "null_if(\'\')" makes it NULL', ".replace('', None) makes it NULL"
        )
    if re.fullmatch(_NOT_FINITE, spelled):
        return f"cannot be stored in {target}"
    if not re.fullmatch(_NUMBER, spelled, re.ASCII):
        has_marks = re.fullmatch(r"-?\d[\d.,' \xa0\u202f]*\d", spelled)
        cure = '; for delimited text set "decimal" and "thousands", and otherwise replace its marks with fR()'
        return "is not a number" + cure * bool(has_marks)
    if not re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", spelled):
        return _LOOKS_LIKE_A_CODE
    if len(spelled.partition(".")[2]) > (scale := target.scale or 0):
        cures = f'widen it, or ask for "f": "round({scale})"', f"widen it, or call .round({scale}) first"
        return advising(f"has more decimal places than {target} holds", *cures)
    return f"is too large for {target}"


def _require_unrounded(spelled: pa.Array, floats: pa.Array, target: DataType) -> None:
    """Each float, written with as many digits as its text has, gives that text's number again."""
    sure_digits = 6 if target.precision == 32 else 15
    short = pc.and_(pc.less_equal(pc.binary_length(spelled), sure_digits), matches(spelled, r"[^eE]*"))
    if all_true(short):
        return
    shortest = to_text(floats)
    doubtful = pc.invert(pc.or_(pc.or_(short, pc.equal(spelled, shortest)), matches(spelled, _NOT_FINITE)))
    for row, text in rows_where(doubtful, spelled):
        number = Decimal(text)
        places = len("".join(map(str, number.as_tuple().digits)).rstrip("0") or "0") - 1
        with suppress(ArithmeticError):
            if number in (Decimal(f"{floats[row].as_py():.{places}e}"), Decimal(shortest[row].as_py())):
                continue
        raise Misfit(row, f"would be rounded in {target}; use a decimal type, or round it")
