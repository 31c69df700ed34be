"""Dates and numbers as people write them.

Arrow's strptime turns 31 February into 2 March and knows no fractions, so a format becomes a regular
expression instead.
"""

from __future__ import annotations

import re
from functools import cache, reduce

import pyarrow as pa
import pyarrow.compute as pc

from popetl.values.text import matches

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NAME = f"(?P<b>{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)}|sept)"
_DIRECTIVES = {
    "%Y": r"(?P<Y>\d{4})",
    "%y": r"(?P<y>\d\d)",
    **{f"%{field}": rf"(?P<{field}>\d\d?)" for field in "mdHMS"},
    "%I": r"(?P<H>\d\d?)",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%f": r"(?P<f>\d{1,9})",
    "%p": r"(?P<p>[ap]m)",
    "%z": r"(?P<z>z|[+-]\d\d(?::?\d\d)?)",
    "%%": "%",
}
_LETTERS = {
    "YYYY": "%Y",
    "YY": "%y",
    "MONTH": "%B",
    "MON": "%b",
    "MMM": "%b",
    "MM": "%m",
    "DD": "%d",
    "HH24": "%H",
    "HH": "%H",
    "MI": "%M",
    "SS": "%S",
}
_CLOCK = r"(?:[ T](?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:\.(?P<f>\d{1,9}))?)?(?: ?(?P<p>[ap]m))?)?"
ISO_MOMENT = r"\d{4}-\d\d-\d\d(?:[ T](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"


def directives(written: str) -> str:
    """DD/MM/YYYY as %d/%m/%Y."""
    if "%" in written:
        return written.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    letters = re.sub(r"(HH(?:24)?:?)MM", r"\1MI", written.upper())
    return re.sub("|".join(_LETTERS), lambda token: _LETTERS[token[0]], letters)


def has_clock(written: str) -> bool:
    return bool(re.search("%[HI]", directives(written)))


@cache
def date_pattern(written: str) -> str:
    """A format without a time of day also reads values that have one. Raises ValueError."""
    tokens = re.findall(r"%.?|[^%]", directives(written))
    if unknown := [token for token in tokens if token[0] == "%" and token not in _DIRECTIVES]:
        raise ValueError(f"the format {written!r} has {unknown[0]}; use only {' '.join(_DIRECTIVES)}")
    parts = [_DIRECTIVES.get(token) or re.sub(r"([ -/:-@\[-`{-~])", r"\\\1", token) for token in tokens]
    for at, token in enumerate(tokens):
        # With nothing between two numbers, only their widths divide them.
        if any(re.match("%[YymdHIMS]", near) for near in tokens[max(at - 1, 0) : at] + tokens[at + 1 : at + 2]):
            parts[at] = parts[at].replace(r"\d\d?", r"\d\d") if token[0] == "%" else parts[at]
    fields = re.findall(r"\?P<(.)>", "".join(parts).translate(str.maketrans("yb", "Ym")))
    if len(set(fields)) < len(fields) or not {"Y", "m"} <= set(fields):
        raise ValueError(f"the format {written!r} must give a year and a month, once each, as %d/%m/%Y does")
    return f"(?i)^{''.join(parts)}{'' if set(fields) & set('HMSfp') else _CLOCK}$"


def to_iso(text: pa.Array, written: str) -> pa.Array:
    """ISO text; NULL where a value is not in this format, or is no real date."""
    found = pc.extract_regex(pc.ascii_trim_whitespace(text), date_pattern(written))
    fields = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    blank = pc.if_else(found.is_valid(), "", None)

    def padded(name: str, default: str = "") -> pa.Array:
        return pc.ascii_lpad(fields[name], 2, "0") if name in fields else _joined(blank, default)

    if "y" in fields:  # as POSIX reads them
        fields["Y"] = _joined(pc.if_else(pc.less(fields["y"], "69"), "20", "19"), fields["y"])
    if "b" in fields:
        short = pc.ascii_lower(pc.binary_replace_slice(fields["b"], 3, 99, ""))
        fields["m"] = pc.add(pc.index_in(short, pa.array([month[:3] for month in _MONTHS])), 1).cast(pa.string())
    hour = fields.get("H", blank)
    if "p" in fields:
        half = pc.ascii_lower(fields["p"])
        number = pc.ascii_lpad(hour, 2, "0").cast(pa.int32())
        shifted = pc.add(pc.if_else(pc.equal(number, 12), 0, number), pc.if_else(pc.equal(half, "pm"), 12, 0))
        fields["H"] = pc.if_else(pc.equal(half, ""), hour, shifted.cast(pa.string()))
    fraction = pc.replace_substring_regex(fields.get("f", blank), r"^(\d)", r".\1")
    zone = pc.ascii_upper(fields.get("z", blank))
    clock = _joined(" ", padded("H", "00"), ":", padded("M", "00"), ":", padded("S", "00"), fraction, zone)
    iso = _joined(fields["Y"], "-", padded("m"), "-", padded("d", "01"), pc.if_else(pc.equal(hour, ""), "", clock))
    return pc.if_else(is_real_moment(iso), iso, None)


def is_real_moment(iso: pa.Array) -> pa.Array:
    day = pc.binary_replace_slice(pc.if_else(matches(iso, ISO_MOMENT), iso, ""), 10, 99, "")
    parsed = pc.strptime(day, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32())
    return pc.and_(pc.equal(parsed.cast(pa.string()), day).fill_null(False), pc.greater(day, "0001"))


def number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|" if thousands else ""
    return rf"-?(?:(?:{grouped}0|[1-9]\d*)(?:[{decimal}]\d+)?|[{decimal}]\d+)"


def to_plain_number(text: pa.Array, decimal: str, thousands: str) -> pa.Array:
    """With a point and no groups; NULL where a value puts these marks out of place."""
    text = pc.ascii_trim_whitespace(text)
    marked = matches(text, number_pattern(decimal, thousands) + r"(?:[eE][+-]?\d+)?")
    changes = [(thousands, "")] * bool(thousands) + [(decimal, ".")]
    plain = reduce(lambda values, change: pc.replace_substring(values, *change), changes, text)
    return pc.if_else(marked, plain, pc.if_else(pc.match_substring_regex(text, f"[.{decimal}]"), None, text))


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
