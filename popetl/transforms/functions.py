"""The built-in functions on text, numbers and NULL."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.errors import Misfit
from popetl.model.types import DataType, Kind, Quirk, Unit
from popetl.transforms.calls import Argument
from popetl.transforms.registry import Change, Given, built_in
from popetl.values.arrow import require
from popetl.values.convert import convert
from popetl.values.text import decode_utf8, matches, to_text

_LONGEST = 1 << 20


def _text(argument: Argument) -> str:
    return "" if argument is None else str(argument).lower() if isinstance(argument, bool) else str(argument)


def _count(argument: Argument, least: int = 0, most: int = _LONGEST) -> int:
    if type(argument) is not int or not least <= argument <= most:
        raise ValueError(f"{argument!r} must be a whole number from {least} to {most}")
    return argument


def _on_text(result: DataType, change: Callable[[pa.Array], pa.Array]) -> Change:
    return Change(
        result, lambda array: change(decode_utf8(array) if pa.types.is_binary(array.type) else to_text(array))
    )


def _no_longer(given: Given) -> DataType:
    counted = given.type.kind is Kind.TEXT and given.type.unit is Unit.CHARACTERS
    return types.text(given.type.length if counted else None)


def _trimming(given: Given, kernel: str, characters: Argument) -> Change:
    if characters is None:
        return _on_text(_no_longer(given), getattr(pc, f"{kernel}_whitespace"))
    return _on_text(_no_longer(given), lambda text: getattr(pc, kernel)(text, _text(characters)))


@built_in("trim")
def _trim(given: Given, characters: Argument = None) -> Change:
    """Drops white space, or these characters, from both ends."""
    return _trimming(given, "utf8_trim", characters)


@built_in("ltrim")
def _ltrim(given: Given, characters: Argument = None) -> Change:
    """Trims the start."""
    return _trimming(given, "utf8_ltrim", characters)


@built_in("rtrim")
def _rtrim(given: Given, characters: Argument = None) -> Change:
    """Trims the end."""
    return _trimming(given, "utf8_rtrim", characters)


@built_in("upper")
def _upper(given: Given) -> Change:
    """Upper case."""
    return _on_text(_no_longer(given), lambda text: pc.utf8_upper(text))


@built_in("lower")
def _lower(given: Given) -> Change:
    """Lower case."""
    return _on_text(_no_longer(given), lambda text: pc.utf8_lower(text))


@built_in("left")
def _left(given: Given, length: Argument) -> Change:
    """The first characters."""
    return _substring(given, 1, length)


@built_in("right")
def _right(given: Given, length: Argument) -> Change:
    """The last characters."""
    count = _count(length, 1)
    return _on_text(types.text(count), lambda text: pc.utf8_slice_codeunits(text, -count))


@built_in("substring")
def _substring(given: Given, start: Argument, length: Argument = None) -> Change:
    """The characters from `start`, counted from 1."""
    first = _count(start, 1) - 1
    if length is None:
        return _on_text(_no_longer(given), lambda text: pc.utf8_replace_slice(text, 0, first, ""))
    count = _count(length, 1)
    return _on_text(types.text(count), lambda text: pc.utf8_slice_codeunits(text, first, first + count))


@built_in("lpad")
def _lpad(given: Given, length: Argument, character: Argument = "0") -> Change:
    """Pads the start. It never cuts."""
    count, padding, longest = _count(length, 1, 1000), _text(character), _no_longer(given).length
    if len(padding) != 1:
        raise ValueError("pad with one character")
    return _on_text(types.text(longest and max(longest, count)), lambda text: pc.utf8_lpad(text, count, padding))


@built_in("replace", "fR")
def _replace(given: Given, old: Argument, new: Argument) -> Change:
    """Replaces text."""
    before, after = _text(old), _text(new)
    if not before:
        raise ValueError("the text to replace is empty; fNull(default) fills empty values")
    result = _no_longer(given) if len(after) <= len(before) else types.TEXT
    return _on_text(result, lambda text: pc.replace_substring(text, before, after))


@built_in("regex_replace")
def _regex_replace(given: Given, pattern: Argument, new: Argument) -> Change:
    r"""Replaces matches, in RE2's syntax; `\1` is a group."""

    def change(text: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(text, _text(pattern), _text(new))

    change(pa.nulls(1, pa.string()))  # ArrowInvalid is a ValueError
    return _on_text(types.TEXT, change)


@built_in("digits", "fPhone")
def _digits(given: Given) -> Change:
    """Keeps only digits."""
    return _on_text(_no_longer(given), lambda text: pc.replace_substring_regex(text, r"\D+", ""))


@built_in("fClob")
def _empty_to_null(given: Given) -> Change:
    """Makes empty text NULL."""
    return _null_if(given, "")


@built_in("null_if", reads_text=False)
def _null_if(given: Given, value: Argument, *more: Argument) -> Change:
    """Makes these values NULL."""
    spellings = {_text(argument) for argument in (value, *more)}
    if given.type.kind not in (Kind.TEXT, Kind.UNKNOWN):  # so that 0 finds 0.00
        spellings |= {own for spelling in spellings if (own := _spelled_as(spelling, given.type))}
    listed = sorted(spellings)
    return Change(given.type, lambda array: pc.if_else(pc.is_in(to_text(array), pa.array(listed)), None, array))


@built_in("if_null", "fNull", reads_text=False)
def _fill(given: Given, default: Argument = "") -> Change:
    """Fills NULL and blank."""
    filler, result = _text(default), given.type
    # Text holds any filler, and asking Arrow would import pandas while the project is read.
    if default is not None and result != types.TEXT and _spelled_as(filler, result) is None:
        length = _no_longer(given).length
        result = types.text(length and max(length, len(filler)))

    def apply(array: pa.Array) -> pa.Array:
        text = to_text(array)
        blank = pc.equal(pc.utf8_trim_whitespace(text), "").fill_null(True)
        return pc.if_else(blank, None if default is None else filler, text)

    return Change(result, apply)


def _spelled_as(text: str, data_type: DataType) -> str | None:
    try:
        spelled: str = to_text(convert(pa.array([text]), types.TEXT, data_type, True))[0].as_py()
    except Misfit:
        return None
    return spelled


@built_in("round", reads_text=False)
def _round(given: Given, places: Argument = 0) -> Change:
    """Rounds, with halves away from zero."""
    digits = _count(places, -30, 30)
    scale, whole = max(digits, 0), given.type.whole_digits if given.type.kind is not Kind.FLOAT else None
    result = types.decimal(whole + 1 + scale if whole and given.type.kind in types.NUMBERS else 38, scale)
    too_large = rf"-?\d{{{74 - scale}}}.*"

    def apply(array: pa.Array) -> pa.Array:
        # In decimal digits, as the float 2.675 lies a little below its name.
        plain = convert(array, given.type, types.decimal(), True)
        require(pc.invert(matches(plain, too_large)), "is too large to round")
        cut = pc.replace_substring_regex(plain, rf"(\.\d{{{scale + 1}}})\d+", r"\1").cast(pa.decimal256(76, scale + 1))
        return pc.round(cut, digits, "half_towards_infinity").cast(pa.decimal256(76, scale))

    return Change(replace(given.type, quirks=Quirk.NONE) if given.type.kind is Kind.FLOAT else result, apply)


@built_in("abs", reads_text=False)
def _abs(given: Given) -> Change:
    """Drops the sign."""
    return Change(given.type, lambda array: pc.replace_substring_regex(to_text(array), r"^\s*-(\.?\d|Inf)", r"\1"))


def _hashing(algorithm: str) -> Change:
    def apply(array: pa.Array) -> pa.Array:
        # Arrow has no kernel for these.
        values = (array if pa.types.is_binary(array.type) else to_text(array).cast(pa.binary())).to_pylist()
        return pa.array([v if v is None else hashlib.new(algorithm, v).hexdigest() for v in values], pa.string())

    return Change(types.text(hashlib.new(algorithm).digest_size * 2), apply)


@built_in("md5")
def _md5(given: Given) -> Change:
    """The digest, as 32 hexadecimal digits."""
    return _hashing("md5")


@built_in("sha256")
def _sha256(given: Given) -> Change:
    """The digest, as 64 hexadecimal digits."""
    return _hashing("sha256")
