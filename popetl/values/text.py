"""The one spelling of each value as text."""

from __future__ import annotations

import binascii

import pyarrow as pa
import pyarrow.compute as pc

from popetl.values.arrow import all_true, or_misfit


def to_text(array: pa.Array) -> pa.Array:
    arrow = array.type
    if pa.types.is_string(arrow):
        return array
    if pa.types.is_dictionary(arrow):
        return to_text(array.dictionary_decode())
    if pa.types.is_binary(arrow):
        return pc.binary_replace_slice(to_hex(array), 0, 0, "\\x")
    if pa.types.is_decimal(arrow):
        return _decimal_text(array)
    if pa.types.is_timestamp(arrow) and arrow.tz is not None:
        return pc.binary_join_element_wise(to_text(array.view(pa.timestamp(arrow.unit))), "+00:00", "")
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        return _clock_text(array)
    spelled = array.cast(pa.string())
    if pa.types.is_floating(arrow) and not all_true(pc.is_finite(array)):
        return pc.replace_substring(pc.replace_substring(spelled, "inf", "Infinity"), "nan", "NaN")
    return spelled


def joined_bytes(array: pa.Array) -> pa.Buffer:
    """The values of a text or binary array, end to end, without a copy."""
    if len(array) == 0 or array.buffers()[2] is None:
        return pa.py_buffer(b"")
    offsets = _offsets(array)
    return array.buffers()[2][offsets[0].as_py() : offsets[-1].as_py()]


def to_hex(array: pa.Array) -> pa.Array:
    return _recoded(array, binascii.b2a_hex(joined_bytes(array)), pa.string(), times=2, over=1)


def from_hex(digits: pa.Array) -> pa.Array:
    """Every value must be pairs of hexadecimal digits."""
    filled = digits.fill_null("")
    decoded = _recoded(filled, binascii.a2b_hex(joined_bytes(filled)), pa.binary(), times=1, over=2)
    return pc.if_else(digits.is_valid(), decoded, None)


def decode_utf8(array: pa.Array) -> pa.Array:
    return or_misfit(lambda part: part.cast(pa.string()), array, "is not UTF-8 text")


def matches(array: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(array, f"^(?:{pattern})$")


def all_match(array: pa.Array, pattern: str) -> bool:
    """One match over all values costs a third of a match for each. The pattern must not match a line feed."""
    values = array.drop_null()
    if b"\n" in joined_bytes(values).to_pybytes():
        return False
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\n")
    return not len(values) or all_true(matches(lines, rf"(?:{pattern})(?:\n(?:{pattern}))*"))


def _offsets(array: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(pa.int32(), len(array) + 1, [None, array.buffers()[1]], offset=array.offset)


def _recoded(array: pa.Array, data: bytes, arrow: pa.DataType, *, times: int, over: int) -> pa.Array:
    if len(array) == 0:
        return pa.array([], arrow)
    offsets = _offsets(array)
    scaled = pc.divide(pc.multiply(pc.subtract(offsets, offsets[0]), times), over).cast(pa.int32())
    recoded = pa.Array.from_buffers(arrow, len(array), [None, scaled.buffers()[1], pa.py_buffer(data)])
    return pc.if_else(array.is_valid(), recoded, None) if array.null_count else recoded


def _decimal_text(array: pa.Array) -> pa.Array:
    scale = array.type.scale
    if 0 <= scale <= 6:
        return array.cast(pa.string())
    # Arrow writes these with an exponent, so place the point in the unscaled digits.
    wide = array if array.type.bit_width == 256 else array.cast(pa.decimal256(array.type.precision, scale))
    unscaled = wide.view(pa.decimal256(76, 0)).cast(pa.string())
    if scale < 0:
        return pc.replace_substring_regex(unscaled, r"^(-?[1-9]\d*)$", r"\1" + "0" * -scale)
    digits = pc.ascii_lpad(pc.ascii_ltrim(unscaled, "-"), scale + 1, "0")
    sign = pc.if_else(pc.starts_with(unscaled, "-"), "-", "")
    return pc.binary_join_element_wise(sign, pc.binary_replace_slice(digits, -scale, -scale, "."), "")


def _clock_text(array: pa.Array) -> pa.Array:
    """Whole seconds have no fraction; other values have six digits, or nine where they need them."""
    unit = array.type.unit
    spelled = array.cast(pa.string())
    if unit == "s":
        return spelled
    if unit == "ms":
        spelled = pc.binary_join_element_wise(spelled, "000", "")
    elif unit == "ns":
        spelled = pc.replace_substring_regex(spelled, "000$", "")
    return pc.if_else(pc.ends_with(spelled, ".000000"), pc.binary_replace_slice(spelled, -7, 99, ""), spelled)


def no_formulas(text: pa.Array) -> pa.Array:
    """So that a spreadsheet runs none of it."""
    return pc.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1")
