"""Exact conversion to text, bytes, UUIDs and JSON."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.errors import Misfit
from popetl.model.jsontext import is_too_deep
from popetl.model.limits import JSON_TOO_DEEP, MOST_JSON_DEPTH
from popetl.model.types import DataType, Kind, Quirk, Unit
from popetl.model.wording import advising
from popetl.values.arrow import require, rows_where
from popetl.values.numbers import fits_64_bits
from popetl.values.text import decode_utf8, from_hex, joined_bytes, matches, to_text


def to_string(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    spelled = _characters(array, target)
    _require_length(spelled, target)
    if target.codec:
        _require_code_page(spelled, target)
    if target.fixed and not source.fixed:
        kept = pc.invert(pc.ends_with(spelled, " "))
        if target.has(Quirk.PADS):
            kept = pc.or_(kept, pc.equal(pc.utf8_length(spelled), target.length))
        cures = 'use varchar, or "f": "rtrim()"', "use varchar, or .str.rstrip()"
        require(kept, advising(f"ends with a space, which {target} would lose", *cures))
    if target.choices:
        known = pc.or_(pc.is_in(spelled, pa.array(target.choices)), spelled.is_null())
        require(known, f"is not one of {', '.join(map(repr, target.choices))}")
    return spelled


def to_binary(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    if not pa.types.is_binary(array.type):
        spelled = to_text(array)
        array = spelled.cast(pa.binary())
        # A file has no other way to hold bytes; in a database's text, \x41 is four characters.
        if source.kind is Kind.BINARY or not source.dialect:
            is_hex = matches(spelled, r"\\x(?:[0-9a-fA-F]{2})*")
            digits = pc.if_else(is_hex, pc.utf8_replace_slice(spelled, 0, 2, ""), None)
            array = pc.if_else(is_hex, from_hex(digits), array)
    _require_length(array, target)
    if target.fixed:
        require(pc.equal(pc.binary_length(array), target.length), f"would be padded with zero bytes in {target}")
    return array


def to_uuid(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    spelled = pc.ascii_lower(pc.ascii_trim(_characters(array, target), " {}"))
    groups = "-?".join(f"([0-9a-f]{{{size}}})" for size in (8, 4, 4, 4, 12))
    require(matches(spelled, groups), "is not a UUID")
    if pc.min(pc.binary_length(spelled)).as_py() < 36:
        return pc.replace_substring_regex(spelled, groups, r"\1-\2-\3-\4-\5")
    return spelled


def to_json(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    spelled = _characters(array, target)
    valid = source.kind is Kind.JSON and not source.has(Quirk.UNCHECKED)
    if not valid or (target.has(Quirk.PARSED) and not source.has(Quirk.PARSED)):
        doubtful = spelled.is_valid()
    elif target.has(Quirk.FLOAT_BACKED):
        doubtful = pc.match_substring_regex(spelled, r"\d[\d.]{15}|\d[eE]")
    else:
        return spelled
    for row, document in rows_where(doubtful, spelled):
        _check_json(row, document, target)
    return spelled


def to_other(array: pa.Array, source: DataType, target: DataType, declared: bool) -> pa.Array:
    """The server parses these, and refuses what it cannot."""
    if target.has(Quirk.ROUNDS) and source.native != target.native:
        require(array.is_null(), f"could be rounded by {target}; drop the limit from the column's type")
    if source.kind is Kind.DURATION and target.native == "interval":
        finer = pc.match_substring_regex(to_text(array), r"\.\d{6}0*[1-9]")
        require(pc.invert(finer), f"has a finer fraction of a second than {target} holds")
    return _characters(array, target)


def _characters(array: pa.Array, target: DataType) -> pa.Array:
    spelled = decode_utf8(array) if pa.types.is_binary(array.type) else to_text(array)
    if target.has(Quirk.NO_NUL) and b"\0" in joined_bytes(spelled).to_pybytes():
        require(pc.invert(pc.match_substring(spelled, "\0")), f"holds the character NUL, which {target} cannot")
    return spelled


def _require_length(array: pa.Array, target: DataType) -> None:
    if target.has(Quirk.NO_EMPTY):
        cures = '"f": "fClob()" asks for that', ".replace('', None) asks for that"
        require(
            pc.greater(pc.binary_length(array), 0), advising(f"is empty, which {target} would store as NULL", *cures)
        )
    if target.length is None:
        return
    lengths = pc.binary_length(array)
    if pc.max(lengths).as_py() > target.length:
        # A code page spends one byte on most characters. `_require_code_page` counts the others.
        if target.unit is not Unit.BYTES or not target.unicode:
            lengths = pc.utf8_length(array)
        if target.unit is Unit.UTF16:
            lengths = pc.add(lengths, pc.count_substring_regex(array, r"[\x{10000}-\x{10FFFF}]"))
        require(
            pc.less_equal(lengths, target.length),
            f"is longer than the {target.length} {target.unit.value} of {target}",
        )


def _require_code_page(spelled: pa.Array, target: DataType) -> None:
    """A server would store ? or a look-alike for a character that its code page lacks."""
    whole = joined_bytes(spelled).to_pybytes().decode()
    stored = whole.encode(target.codec, "replace")
    is_short = target.length is None or pc.max(pc.binary_length(spelled)).as_py() <= target.length
    if stored.decode(target.codec) == whole and (is_short or len(stored) == len(whole)):
        return
    for row, text in rows_where(pc.invert(pc.string_is_ascii(spelled)), spelled):
        stored = text.encode(target.codec, "replace")
        if stored.decode(target.codec) != text:
            raise Misfit(
                row, f"has a character that {target} lacks in its code page, {target.codec}; use a Unicode type"
            )
        if target.length is not None and len(stored) > target.length:
            raise Misfit(row, f"is longer than the {target.length} bytes of {target}")


def _check_json(row: int, document: str, target: DataType) -> None:
    def members(pairs: list[tuple[str, Any]]) -> None:
        if target.has(Quirk.PARSED) and len(dict(pairs)) < len(pairs):
            raise Misfit(row, f"repeats a key, of which {target} would keep one")

    def number(digits: str) -> None:
        if target.has(Quirk.FLOAT_BACKED) and not (
            (digits.isdigit() and Decimal(digits) < 1 << 64)
            or (digits.lstrip("-").isdigit() and fits_64_bits(Decimal(digits)))
            or Decimal(repr(float(digits))) == Decimal(digits)
        ):
            raise Misfit(row, f"holds the number {digits}, which {target} would round; use a text column")

    def constant(name: str) -> None:
        raise ValueError(name)

    if len(document) > MOST_JSON_DEPTH and is_too_deep(document.encode()):
        raise Misfit(row, JSON_TOO_DEEP)
    try:
        json.loads(document, object_pairs_hook=members, parse_int=number, parse_float=number, parse_constant=constant)
    except (ValueError, RecursionError):
        raise Misfit(row, "is not valid JSON") from None
