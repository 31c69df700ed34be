"""A workbook's sheets, and each sheet's cells as text."""

from __future__ import annotations

import io
import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from zipfile import BadZipFile, ZipFile

from popetl.connectors.base import ROW_BYTES
from popetl.connectors.file.reading import File
from popetl.model.errors import StepError
from popetl.model.schema import match_name, suggest

# Shared text and styles are held in memory, unlike the rows.
_MOST_PART_BYTES = 1 << 30
_MOST_COLUMNS = 16_384
# As many as LibreOffice's largest sheets have.
_MOST_ROWS = 1 << 24
_MOST_ELEMENTS = 1_000_000
# The formats that a workbook need not spell out, by number.
_BUILT_IN = {
    **dict.fromkeys((*range(14, 18), 22, *range(27, 37), *range(50, 59), *range(71, 75), 77, 81), "moment"),
    **dict.fromkeys((*range(18, 22), 45, 47, 75, 76, 78, 80), "clock"),
    **dict.fromkeys((46, 79), "duration"),
}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_MILLISECONDS_A_DAY = 86_400_000
_NO_RESULT = "is a formula with no saved result; open the file in a spreadsheet, recalculate it, and save it"


@dataclass(frozen=True)
class Row:
    number: int
    # By column, from 0. Dates are ISO text.
    values: dict[int, str] = field(default_factory=dict)
    # The columns whose cells are numbers or booleans.
    plain: set[int] = field(default_factory=set)
    # The columns whose cells are dates or times.
    dated: set[int] = field(default_factory=set)
    # The columns whose cells have no value to give, and why.
    faults: dict[int, str] = field(default_factory=dict)
    # What such cells hold instead.
    errors: dict[int, str] = field(default_factory=dict)


@contextmanager
def opened(file: File) -> Iterator[Workbook]:
    try:
        with file.reporting(), file.location.open() as stored:
            buffered = io.BufferedReader(stored, file.location.least_read or io.DEFAULT_BUFFER_SIZE)
            with ZipFile(buffered) as archive:
                yield Workbook(file, archive)
    except (BadZipFile, ParseError, zlib.error, LookupError, ArithmeticError, ValueError, EOFError) as error:
        raise StepError(f"{file.name} cannot be read as xlsx ({error}); save it as xlsx, with no password") from None


def _tag(element: Element) -> str:
    """Without its namespace, of which the format has two."""
    return element.tag.rpartition("}")[2]


class Workbook:
    def __init__(self, file: File, archive: ZipFile) -> None:
        self._file = file
        self.archive = archive
        (main,) = (path for kind, path in self._related("").values() if kind == "officeDocument")
        self._parts = self._related(main)
        # Charts too.
        self.sheet_count = sum(kind.endswith("sheet") for kind, _ in self._parts.values())
        self.sheets: dict[str, str] = {}
        self._hidden: set[str] = set()
        settings = {k: v for e in self._elements(main, "fileVersion", "workbookPr", "calcPr") for k, v in e.items()}
        self._starts_in_1904 = settings.get("date1904") in ("1", "true")
        self._is_libreoffice = settings.get("appName") == "Calc"
        # A library that cannot calculate asks the spreadsheet to, and may save 0 for each result.
        self._is_uncalculated = settings.get("fullCalcOnLoad") in ("1", "true")
        for element in self._elements(main, "sheet"):
            (link,) = (value for name, value in element.items() if name.endswith("}id"))
            if self._parts[link][0] == "worksheet":
                self.sheets[element.attrib["name"]] = self._parts[link][1]
                self._hidden |= {element.attrib["name"]} if element.get("state", "visible") != "visible" else set()

    def _elements(self, path: str, *tags: str) -> Iterator[Element]:
        """Each is dropped from the tree once it has been used."""
        if "row" not in tags and self.archive.getinfo(path).file_size > _MOST_PART_BYTES:
            raise StepError(f"{self._file.name} holds more than the {_MOST_PART_BYTES >> 20} MiB of text that it may")
        parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
        parents: list[Element] = []
        held_bytes = held_elements = 0
        with self.archive.open(path) as stream:
            piece = b" "
            while piece:
                if piece := stream.read(min(max(held_bytes, 16 << 10), 1 << 20)):
                    parser.feed(piece)
                else:  # the parser may have kept back the end
                    parser.close()
                held_bytes += len(piece)
                for event, element in cast("Iterator[tuple[str, Element]]", parser.read_events()):
                    if event == "start":
                        parents.append(element)
                        held_elements += 1
                    elif parents.pop() is element and parents:
                        is_wanted = _tag(element) in tags
                        if is_wanted:
                            yield element
                        if is_wanted or (len(parents) <= 2 and _tag(parents[-1]) not in tags):
                            parents[-1].remove(element)
                            held_bytes = held_elements = 0
                if held_bytes > ROW_BYTES or held_elements > _MOST_ELEMENTS:
                    raise StepError(
                        f"{self._file.name} has a row or a text larger than the {ROW_BYTES >> 20} MiB, "
                        f"in {_MOST_ELEMENTS:,} XML elements, that it may be"
                    )

    def _related(self, path: str) -> dict[str, tuple[str, str]]:
        """Each part's kind and path, by its id."""
        folder, name = posixpath.split(path)
        return {
            link.attrib["Id"]: (
                link.attrib["Type"].rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
            )
            for link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship")
        }

    def _of_kind(self, wanted: str, *tags: str) -> Iterator[Element]:
        for kind, path in self._parts.values():
            yield from self._elements(path, *tags) if kind == wanted else ()

    @cached_property
    def _strings(self) -> list[str]:
        return [_text(item) for item in self._of_kind("sharedStrings", "si")]

    @cached_property
    def _styles(self) -> list[str]:
        """For each: "moment", "clock", "duration" or ""."""
        kinds = dict(_BUILT_IN)
        styles: list[str] = []
        for listing in self._of_kind("styles", "numFmts", "cellXfs"):
            for entry in listing:
                number = int(entry.get("numFmtId", 0))
                if _tag(listing) == "cellXfs":
                    styles.append(kinds.get(number, ""))
                else:
                    kinds[number] = _format_kind(entry.attrib["formatCode"])
        return styles

    def sheet(self) -> str:
        """The one that the options name, else the first that shows."""
        wanted = self._file.options.sheet
        visible = [name for name in self.sheets if name not in self._hidden] or list(self.sheets)
        found = match_name(wanted, self.sheets) if wanted else visible[0]
        if found is None:
            raise StepError(f"{self._file.name} has no sheet {wanted!r}; {suggest(wanted, self.sheets)}")
        return found

    def rows(self) -> Iterator[Row]:
        number = 0
        for element in self._elements(self.sheets[self.sheet()], "row"):
            number = int(element.get("r", number + 1))
            if not 0 < number <= _MOST_ROWS:
                raise ValueError(f"it has a row {number}")
            row, column = Row(number), -1
            for cell in element:
                place = cell.get("r")
                column = _column(place.rstrip("0123456789")) if place else column + 1
                if len(cell):
                    self._read(cell, column, row)
            yield row

    def _read(self, cell: Element, column: int, row: Row) -> None:
        parts = {_tag(part): part for part in cell}
        kind, value = cell.get("t", "n"), parts["v"].text or "" if "v" in parts else None
        if "is" in parts:
            row.values[column] = _text(parts["is"])
        elif not value:
            # "" is the only way in which a formula can leave its cell blank.
            if "f" in parts and (value is None or kind != "str"):
                row.faults[column] = _NO_RESULT
        elif "f" in parts and value == "0" and kind == "n" and self._is_uncalculated:
            row.faults[column] = _NO_RESULT
        elif kind == "s":
            row.values[column] = self._strings[int(value)]
        elif kind == "e" and value not in self._file.options.null:
            row.faults[column] = f'shows the error {value}; correct it, or name it in the option "null"'
        elif kind not in ("n", "b"):
            row.values[column] = _unescaped(value)
        elif kind == "n" and (style := self._styles[int(cell.get("s", 0))] if self._styles else ""):
            try:
                row.values[column] = self._dated(Decimal(value), style)
                row.dated.add(column)
            except OverflowError:
                row.faults[column] = f"is formatted as a date, but {value} is none; correct it, or its format"
        else:
            row.plain.add(column)
            row.values[column] = ("false", "true")[int(value)] if kind == "b" else _number(value)
        if column in row.faults:
            row.errors[column] = f"={parts['f'].text or ''}" if row.faults[column] is _NO_RESULT else value or ""

    def _dated(self, days: Decimal, style: str) -> str:
        """A sheet keeps time to the millisecond."""
        span = timedelta(milliseconds=round(days * _MILLISECONDS_A_DAY))
        if style == "duration" or (span.days == 0 and (style == "clock" or not self._starts_in_1904)):
            clock = (datetime.min + abs(span)).time().isoformat()
            return f"{'-' * (days < 0)}{abs(span) // timedelta(hours=1):02}{clock[2:]}"
        # Excel counts a 29 February 1900, which never was. LibreOffice does not.
        is_shifted = 0 < days < 60 and not self._is_libreoffice
        start = datetime(1904, 1, 1) if self._starts_in_1904 else datetime(1899, 12, 30 + is_shifted)
        return (start + span).isoformat(" ").removesuffix(" 00:00:00")


def _format_kind(code: str) -> str:
    """A part with places for digits shows a number, whatever letters follow them, as in 0.00 USD."""
    parts = re.sub(r"[.,]0+|am/pm|a/p", "", _LITERALS.sub("", code.lower())).split(";")
    letters = "".join(part for part in parts if not re.search("[0#?]|general", part))
    if "[" in letters:
        return "duration"
    if re.search("[hs]", letters) and not re.search("[dy]", letters):
        return "clock"
    return "moment" * bool(re.search("[dmy]", letters))


@cache
def _column(letters: str) -> int:
    number = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters[:4])))
    if not 0 < number <= _MOST_COLUMNS:
        raise ValueError(f"it has a column {letters:.10}")
    return number - 1


def _number(written: str) -> str:
    """Excel writes 17 digits of a float, so 0.07 may stand as 7.0000000000000007E-2."""
    if written.lstrip("-").isdecimal():
        return written
    shortest = Decimal(repr(float(written)).removesuffix(".0"))
    return format(shortest, "f") if -20 < shortest.adjusted() < 38 else format(shortest, "e")


def _text(holder: Element) -> str:
    """Its runs, without the phonetic hints."""
    runs = (run for part in holder if _tag(part) != "rPh" for run in part.iter())
    return _unescaped("".join(run.text or "" for run in runs if _tag(run) == "t"))


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text).encode("utf-16", "surrogatepass").decode("utf-16")
