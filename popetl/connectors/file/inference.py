"""The type of a column of text, from all of its values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.file.options import FileOptions
from popetl.model import types
from popetl.model.types import DataType
from popetl.values.arrow import all_true
from popetl.values.formats import ISO_MOMENT, is_real_moment, number_pattern, to_iso, to_plain_number
from popetl.values.text import all_match, matches

_PLAIN = (".", "")
_MARKS = (_PLAIN, (",", ""), (".", ","), (",", "."), (",", " "), (".", "'"))
_DATE_FORMATS = (
    *(mark.join(order) for mark in "/.-" for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"),
)
# As all of those start. It spares other columns the time that compiling each takes.
_THREE_PARTS = re.compile(r"\w{1,9}[ ./-]\w{1,9},?[ ./-]\d")
# Which century, and which part is the year, only the user knows.
_SHORT_YEAR = r"(?:\d\d?/\d\d?/\d\d|\d\d?-[A-Z][a-zA-Z]{2}-\d\d)(?: \d\d?:\d\d.*)?"
# 1E5 may well be a code.
_ONLY_A_FLOAT = r"-?\d+(?:\.\d+[eE][+-]?|[eE][+-])\d{1,3}|NaN|-?Infinity"


@dataclass(frozen=True)
class Spelling:
    """How a column writes its numbers or dates, if not as popetl does."""

    marks: tuple[str, str] = _PLAIN
    date_format: str = ""

    def standard(self, text: pa.Array) -> pa.Array:
        """NULL where a number has its marks out of place."""
        if self.date_format:
            return pc.coalesce(to_iso(text, self.date_format), text)
        return text if self.marks == _PLAIN else to_plain_number(text, *self.marks)

    def complaint(self, value: str) -> str:
        return (
            f"has {value!r:.80}, which is not a number with {self.marks[0]!r} as its decimal mark; "
            'check "decimal" and "thousands"'
        )


@dataclass(frozen=True)
class Finding:
    type: DataType = types.TEXT
    spelling: Spelling = Spelling()
    ambiguity: str = ""
    # It is taken only for a column that is known to hold numbers.
    is_guess: bool = False


def given_marks(options: FileOptions) -> tuple[str, str] | None:
    if not options.decimal and not options.thousands:
        return None
    return options.decimal or ("," if options.thousands == "." else "."), options.thousands


class Evidence:
    """What a column's values could still all be."""

    def see(self, values: pa.Array) -> bool:
        """Takes trimmed text without NULLs. False: they cannot be of this kind."""
        raise NotImplementedError

    def plausible(self, values: pa.Array) -> pa.Array:
        """Those that are of this kind in some spelling."""
        return values

    def finding(self) -> Finding:
        raise NotImplementedError


class Booleans(Evidence):
    def see(self, values: pa.Array) -> bool:
        return all_true(matches(values, "(?i:true|false)"))

    def finding(self) -> Finding:
        return Finding(types.BOOLEAN)


class Times(Evidence):
    def see(self, values: pa.Array) -> bool:
        return all_true(matches(values, r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"))

    def finding(self) -> Finding:
        return Finding(types.time())


class Numbers(Evidence):
    def __init__(self, marks: tuple[str, str] | None, *, semicolons: bool = False, json: bool = False) -> None:
        self._given = _PLAIN if json else marks
        self._semicolons = semicolons
        self._floats = r"-?[\d.]+[eE][+-]?\d+" if json else _ONLY_A_FLOAT
        # For each pair of marks that fits: the most digits before and after the point.
        self._digits = dict.fromkeys([self._given] if self._given else _MARKS, (0, 0))
        self._is_float = self._has_digits = False
        self._fits_64_bits = True
        self._example = ""

    def see(self, values: pa.Array) -> bool:
        if all_match(values, r"0|-?[1-9]\d{0,17}"):
            whole = pc.max(pc.binary_length(values)).as_py()
            self._digits = {marks: (max(most, whole), scale) for marks, (most, scale) in self._digits.items()}
            self._has_digits = True
            return True
        self._example = self._example or pc.max(values.filter(matches(values, ".*[^0-9-].*"))).as_py()
        for marks in list(self._digits):
            if not self._see_with(marks, values):
                del self._digits[marks]
        return bool(self._digits)

    def plausible(self, values: pa.Array) -> pa.Array:
        spellings = (*(number_pattern(*marks) for marks in _MARKS), self._floats.replace(r"\.", "[.,]"))
        return values.filter(matches(values, "|".join(spellings)))

    def _see_with(self, marks: tuple[str, str], values: pa.Array) -> bool:
        ordinary = matches(values, number_pattern(*marks))
        if not all_true(ordinary):
            floats = self._floats.replace(r"\.", f"[{marks[0]}]")
            if not all_true(matches(values.filter(pc.invert(ordinary)), floats)):
                return False
            self._is_float = True
        self._has_digits |= bool(pc.any(matches(values, r"-?\d.*")).as_py())
        plain = pc.ascii_ltrim(Spelling(marks).standard(values.filter(ordinary)), "-")
        length, point = pc.binary_length(plain), pc.find_substring(plain, ".")
        whole = pc.if_else(pc.less(point, 0), length, point)
        found = pc.max(whole).as_py() or 0, (pc.max(pc.subtract(length, whole)).as_py() or 1) - 1
        self._digits[marks] = (max(self._digits[marks][0], found[0]), max(self._digits[marks][1], found[1]))
        self._fits_64_bits &= all_true(pc.less(pc.ascii_lpad(plain, 19, "0"), str(types.BIGINT.high + 1)))
        return True

    @property
    def could_be_grouped(self) -> bool:
        """As 1.234 could, beside columns with a decimal comma."""
        return bool(self._example) and _PLAIN in self._digits and (",", ".") in self._digits

    def ambiguous(self) -> Finding:
        cure = 'set "decimal" and "thousands" on the source, or declare a text type'
        return Finding(ambiguity=f"has numbers such as {self._example!r}, whose marks can be read two ways; {cure}")

    def finding(self) -> Finding:
        marks = next(iter(self._digits))
        whole, scale = self._digits[marks]
        if marks != _PLAIN and not self._given:
            # Only where commas cannot separate values is one surely a decimal mark, and not a list's.
            doubtful = marks == (",", "") and not self._semicolons
            if doubtful or len({decimal for decimal, _ in self._digits}) > 1:
                return self.ambiguous()
        elif self._semicolons and self.could_be_grouped and not self._given:
            return self.ambiguous()
        if marks[1] in (".", " ") and not scale and not self._given:  # as addresses and phone numbers are written
            return Finding(spelling=Spelling(marks), is_guess=True)
        if not self._has_digits or whole + scale > 1000:
            return Finding()
        if self._is_float:
            return Finding(types.DOUBLE if whole <= 17 else types.decimal(), Spelling(marks))
        if not scale and whole <= 19 and self._fits_64_bits:
            return Finding(types.BIGINT, Spelling(marks))
        # With room for tomorrow's values; 15 digits are what SQLite keeps as a number.
        precision = next(size for size in (15, 38, whole + scale) if size >= whole + scale)
        return Finding(types.decimal(precision, scale), Spelling(marks))


class Moments(Evidence):
    def __init__(self, date_format: str) -> None:
        self._formats = [date_format] if date_format else list(_DATE_FORMATS)
        self._is_given = bool(date_format)
        self._example = ""
        self._shapes: set[str] = set()

    def see(self, values: pa.Array) -> bool:
        values = pc.unique(values)
        is_iso = matches(values, ISO_MOMENT)
        iso, others = values.filter(is_iso), values.filter(pc.invert(is_iso))
        if len(others):
            self._example = self._example or others[0].as_py()
            if not self._is_given and not _THREE_PARTS.match(self._example):
                return False
            self._formats = [form for form in self._formats if not to_iso(others, form).null_count]
            if not self._formats:
                return all_true(matches(others, _SHORT_YEAR))
            iso = pa.concat_arrays([iso, to_iso(others, self._formats[0])])
        shapes = {
            "day": ".{10}",
            "naive": r".{13}[\d:.]+",
            "zoned": r".{13}[\d:.]+[Z+-].*",
            "fine": r".*\.\d{7}.*",
        }
        self._shapes |= {name for name, pattern in shapes.items() if matches(iso, pattern).true_count}
        return all_true(is_real_moment(iso))

    def plausible(self, values: pa.Array) -> pa.Array:
        values = pc.unique(values)
        found = (to_iso(values, form).is_valid() for form in self._formats)
        return values.filter(reduce(pc.or_, found, pc.or_(is_real_moment(values), matches(values, _SHORT_YEAR))))

    def finding(self) -> Finding:
        if self._example and len(self._formats) != 1:
            cure = 'set "date_format" on the source, as in "%d/%m/%Y", or declare a text type'
            return Finding(ambiguity=f"has dates such as {self._example!r}, which can be read two ways; {cure}")
        zoned = "zoned" in self._shapes
        if zoned and self._shapes & {"day", "naive"}:
            return Finding()
        moment = types.timestamp(9 if "fine" in self._shapes else 6, zoned=zoned)
        spelling = Spelling(date_format=self._formats[0] if self._example else "")
        return Finding(types.DATE if self._shapes == {"day"} else moment, spelling)


class Profile:
    """One column's evidence, batch by batch."""

    def __init__(self, *candidates: Evidence, passes_strays: bool = False) -> None:
        self.candidates = list(candidates)
        self._passes_strays = passes_strays
        self.has_values = False

    def see(self, values: pa.Array) -> None:
        values = pc.ascii_trim_whitespace(values.drop_null())
        for kind in self.candidates if self._passes_strays else ():
            values = kind.plausible(values)
        if len(values):
            self.has_values = True
            # The first value alone rules out most kinds.
            self.candidates = [kind for kind in self.candidates if kind.see(values[:1]) and kind.see(values)]

    def finding(self) -> Finding:
        return self.candidates[0].finding() if self.candidates and self.has_values else Finding()
